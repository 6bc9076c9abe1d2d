"""The figure of an analysis."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from qnbmf.spending import Setup

_GROUP = ["annealer", "stage"]


def analysis_figure(
    problems: pd.DataFrame, reads: pd.DataFrame, summary: pd.DataFrame, annealers: Mapping[str, Setup]
) -> Figure:
    """Draw four panels, with a colour for each annealer and stage. `summary` has a row for each of their epochs."""
    figure = Figure((10, 7.5), layout="constrained")
    (success, time), (gap, chains) = figure.subplots(2, 2)
    by_epoch, legend = summary.reset_index(), []
    has_epochs = by_epoch.epoch.notna().any()
    if has_epochs:  # A test follows the fit.
        by_epoch["epoch"] = by_epoch.epoch.fillna(by_epoch.epoch.max() + 1)
    for number, (names, own) in enumerate(problems.groupby(_GROUP, sort=False)):
        colour, own_reads = f"C{number}", reads[reads.problem.isin(own.index)]
        epochs = by_epoch[(by_epoch[_GROUP] == list(names)).all(axis=1)]
        legend.append(Line2D([], [], color=colour, label=", ".join(filter(None, names))))
        _distribution(success, own.success_probability, colour)
        _distribution(gap, own_reads.gap, colour, own_reads.occurrences)
        _distribution(chains, own_reads.chain_breaks, colour, own_reads.occurrences)
        _times(time, epochs.epoch.to_numpy(float) if has_epochs else np.full(len(epochs), number), epochs, colour)
    success.set(
        title="Success probability", xlabel="fraction of reads at the optimum", ylabel="cumulative fraction of QUBOs"
    )
    gap.set(title="Gap", xlabel="energy above the optimum", ylabel="cumulative fraction of reads")
    chains.set(title="Chain breaks", xlabel="fraction of a read's chains", ylabel="cumulative fraction of reads")
    made_up = "\n(a mock's timings are made up)" if any(setup.mock for setup in annealers.values()) else ""
    time.set(title=f"Time to solution at 99%{made_up}", ylabel="seconds: median, 95% interval")
    time.set(xlabel="epoch" if has_epochs else "annealer", yscale="log")
    time.locator_params(axis="x", integer=True, min_n_ticks=1)
    if not has_epochs:
        time.set_xticks([])
    if np.isinf(summary.tts99).any():
        legend.append(
            Line2D([], [], color="grey", marker="^", linestyle="", label="lower bound: half were never solved")
        )
    for axes, lack in (
        (success, "no proven optimum"),
        (time, "no proven optimum, or no timing"),
        (chains, "no chains"),
    ):
        if not any(len(line.get_xdata()) for line in axes.lines):
            axes.text(0.5, 0.5, lack, ha="center", transform=axes.transAxes)
    figure.legend(handles=legend, loc="outside lower center", ncols=min(3, len(legend)), frameon=False)
    return figure


def _distribution(axes: Axes, values: pd.Series, colour: str, weights: pd.Series | None = None) -> None:
    if (known := values.notna()).any():
        axes.ecdf(values[known].to_numpy(), None if weights is None else weights[known].to_numpy(), color=colour)
    axes.set_ylim(0, 1.02)
    axes.locator_params(axis="x", nbins=5)


def _times(axes: Axes, x: np.ndarray, summary: pd.DataFrame, colour: str) -> None:
    median, low, high = (summary[name].to_numpy(float) for name in ("tts99", "tts99_low", "tts99_high"))
    finite, unbounded = np.isfinite(median), np.isinf(median)
    axes.plot(x[finite], median[finite], "o", color=colour)
    axes.vlines(x[finite], low[finite], high[finite], color=colour)
    axes.plot(x[unbounded], low[unbounded], "^", color=colour)
