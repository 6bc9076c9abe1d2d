"""The figure of an analysis."""

import numpy as np
import pandas as pd
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from qnbmf.records.plotting import STYLE, add_legend, draw_estimates, fix_scale, series_style, unsolved_key
from qnbmf.records.record import CLOCKS

_GROUP = ["annealer", "stage"]
_TIMES = ["tts99", "tts99_low", "tts99_high"]


@rc_context(STYLE)
def analysis_figure(problems: pd.DataFrame, reads: pd.DataFrame, summary: pd.DataFrame) -> Figure:
    """Draw four panels, with a colour for each annealer and stage. `summary` has a row for each of their epochs."""
    figure = Figure((8, 6.6), layout="constrained")
    (success, time), (gap, chains) = figure.subplots(2, 2)
    by_epoch, entries = summary.reset_index(), {}
    groups = problems.groupby(_GROUP, sort=False)
    has_epochs = by_epoch.epoch.notna().any()
    if has_epochs:  # A test follows the fit.
        by_epoch["epoch"] = by_epoch.epoch.fillna(by_epoch.epoch.max() + 1)
    clock, *others = problems.clock.unique()
    if others:
        by_epoch[_TIMES] = np.nan
    fix_scale(time, by_epoch[_TIMES], log=True)
    for number, (names, own) in enumerate(groups):
        style, own_reads = series_style(number), reads[reads.problem.isin(own.index)]
        entries[", ".join(filter(None, names))] = Line2D([], [], **style)
        _distribution(success, own.success_probability, style["color"])
        _distribution(gap, own_reads.gap, style["color"], own_reads.occurrences)
        _distribution(chains, own_reads.chain_breaks, style["color"], own_reads.occurrences)
        epochs = by_epoch[(by_epoch[_GROUP] == list(names)).all(axis=1)]
        x = epochs.epoch + 0.4 * ((number + 0.5) / len(groups) - 0.5) if has_epochs else [number]
        draw_estimates(time, x, *epochs[_TIMES].to_numpy(float).T, **style)

    success.set(xlabel="Success probability of a read", ylabel="Cumulative fraction of QUBOs")
    gap.set(xlabel="Gap: energy above the optimum", ylabel="Cumulative fraction of reads")
    chains.set(xlabel="Fraction of broken chains in a read", ylabel="Cumulative fraction of reads")
    chains.set_xlim(-0.005, max(0.1, chains.get_xlim()[1]))  # If no chain broke, it would be centred on 0.
    time.set(xlabel="Epoch" if has_epochs else "Annealer", ylabel=f"Time to solution at 99% (s)\n{CLOCKS[clock]}")
    time.locator_params(axis="x", integer=True, min_n_ticks=1)
    if not has_epochs:
        time.set(xticks=[], xlim=(-0.5, len(groups) - 0.5))
    if problems.success_probability.isna().all():
        _blank(success, "No success probability:\nno proven optimum, or no independent reads")
    if by_epoch.tts99.isna().all():
        _blank(time, "No time to solution:\n" + ("the clocks differ" if others else "no success probability or timing"))
    if reads.chain_breaks.isna().all():
        _blank(chains, "No chains")

    notes = ["Times are medians over the QUBOs, with 95% confidence intervals."]
    if problems.groupby("annealer").qubo.agg(frozenset).nunique() > 1:
        notes.append("The annealers were given different QUBOs.")
    add_legend(figure, entries | (unsolved_key() if np.isinf(by_epoch.tts99).any() else {}), notes, 100)
    return figure


def _distribution(axes: Axes, values: pd.Series, colour: str, weights: pd.Series | None = None) -> None:
    if (known := values.notna()).any():
        axes.ecdf(values[known].to_numpy(), None if weights is None else weights[known].to_numpy(), color=colour)
    axes.set_ylim(0, 1.02)
    axes.locator_params(axis="x", nbins=5)


def _blank(axes: Axes, reason: str) -> None:
    axes.set_axis_off()
    axes.text(0.5, 0.5, reason, ha="center", transform=axes.transAxes)
