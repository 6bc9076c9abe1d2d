"""The figures of a benchmark: each measure against rank, with a series for each annealer."""

import numpy as np
import pandas as pd
from matplotlib import rc_context
from matplotlib.figure import Figure

from qnbmf.records.plotting import STYLE, add_legend, draw_estimates, fix_scale, series_style, unsolved_key
from qnbmf.records.record import CLOCKS


def figures_of(summary: pd.DataFrame) -> dict[str, Figure]:
    """Return the figures by name. Each clock has a figure of its own, and they share one scale."""
    figures = {"gap": _figure(summary, summary, "mean_gap", "Gap of a read (energy above the optimum)")}
    if summary.success_probability.notna().any():
        figures["success"] = _figure(summary, summary, "success_probability", "Success probability of a read")
    for clock, rows in summary.dropna(subset="tts99").groupby("clock"):
        figures[f"time_{clock}"] = _figure(summary, rows, "tts99", f"Time to solution at 99% (s)\n{CLOCKS[clock]}")
    return figures


@rc_context(STYLE)
def _figure(summary: pd.DataFrame, rows: pd.DataFrame, measure: str, label: str) -> Figure:
    """Draw `rows`. The whole `summary` decides the scales and the colours."""
    figure = Figure((5.6, 4.4), layout="constrained")
    axes, columns = figure.subplots(), [measure, f"{measure}_low", f"{measure}_high"]
    fix_scale(axes, summary[columns], log=measure == "tts99")

    ranks = summary.groupby("set", sort=False)["rank"].first()
    is_series = (ranks.index == "rank " + ranks.astype(str)).all()  # Files need not be of one family.
    places = ranks if is_series else pd.Series(range(len(ranks)), ranks.index)
    ticks = ranks if is_series else [f"{name}\n({rank})" for name, rank in ranks.items()]
    span = np.ptp(places) or 1
    axes.set_xticks(places, ticks)
    axes.set(xlabel="Rank (variables of a QUBO)" if is_series else "File (variables of a QUBO)", ylabel=label)
    axes.set_xlim(places.min() - span / 10, places.max() + span / 10)

    entries, names = {}, list(summary.annealer.unique())
    for name, own in rows.dropna(subset=measure).groupby("annealer", sort=False):
        index = names.index(name)
        x = places[own.set] + (index - (len(names) - 1) / 2) * span / max(80, 10 * len(names))  # Apart, to be seen.
        style = series_style(index) | {"linestyle": "-" if is_series else ""}
        entries[name] = draw_estimates(axes, x, *own[columns].to_numpy(float).T, **style)
    add_legend(figure, entries | (unsolved_key() if np.isinf(rows[measure]).any() else {}), _notes(rows, measure), 70)
    return figure


def _notes(rows: pd.DataFrame, measure: str) -> list[str]:
    counts = " to ".join(f"{count:,}" for count in sorted({rows.qubos.min(), rows.qubos.max()}))
    kind = "Medians" if measure == "tts99" else "Means"
    notes = [f"{kind} over the same {counts} QUBOs, with 95% confidence intervals."]
    if (rows.effort != "").any():
        notes.append("Efforts were chosen on other QUBOs.")
    if np.isinf(rows[f"{measure}_high"]).any():
        notes.append("A bar without a cap has no bound.")
    if len(unproven := rows.set[rows.proven < 1].unique()):
        fate = "count against the best energy known" if measure == "mean_gap" else "are left out"
        notes.append(f"QUBOs without a proven optimum {fate} ({', '.join(unproven)}).")
    return notes
