"""Charts of a comparison: each model's mean over the seeds, with its confidence interval."""

import functools
import re
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from qnbmf.records.plotting import STYLE, add_legend, label_logarithmic, mark_unsolved, unsolved_key
from qnbmf.records.record import CLOCKS
from qnbmf.records.statistics import mean_interval

_COLOURS = [*colormaps["tab10"](range(10)), *colormaps["tab20"](range(1, 20, 2))]
_MARKERS = "osDP*Xph"  # No triangle, which marks what was not solved.
_PHONE_INCHES, _PHONE_LETTERS = 3.7, 36
_WORDS = {
    "train/": "training ",
    "val/": "validation ",
    "rmse": "RMSE",
    "tts99": "time to solution at 99% (s)",
    "annealer/anneal_seconds": "annealing time as reported (s)",
    "annealer/access_seconds": "billed device time (s)",
    "seconds": "wall time (s)",
    "/": " ",
    "_": " ",
}


@dataclass(frozen=True)
class Chart:
    """A panel for each metric in `y`, against `x`, which is an axis, "epoch" or "model".

    Attributes:
        log: The directions with a logarithmic scale: "x", "y" or "xy".
        together: Whether all metrics share one panel.
        label: What that panel measures.
        without: Models to leave out.
        names: What to call some of the metrics.
        deviation: Whether to show one standard deviation, in place of the 95% confidence interval.
    """

    x: str
    y: Sequence[str]
    title: str = ""
    log: str = ""
    together: bool = False
    label: str = ""
    without: Sequence[str] = ()
    names: Mapping[str, str] = field(default_factory=dict)
    deviation: bool = False

    def name(self, metric: str) -> str:
        """Return `metric` in words."""
        return self.names.get(metric, in_words(metric))


def in_words(metric: str) -> str:
    """Return the name of a metric as it is spoken: "validation accuracy" for val/accuracy."""
    words = functools.reduce(lambda text, pair: text.replace(*pair), _WORDS.items(), metric)
    words = re.sub(r"^best epoch (.*)", r"\1 at the best epoch", words)
    words = re.sub(r"^(\w+) record (.*)", r"\2, \1 QUBOs", words)
    words = re.sub(r"gap (\d+)", r"energy gap, \1th percentile", words)
    return re.sub(r"\bari$", "adjusted Rand index", words)


def is_record_time(metric: str) -> bool:
    """Whether `metric` is a time by the clock of a run's record, which differs between annealers."""
    return "/record/tts99" in metric or metric.endswith("/record/read_seconds")


def is_about_qubos(metric: str) -> bool:
    """Whether `metric` describes an annealer's work, and so depends on the QUBOs that its model posed."""
    return any(mark in metric for mark in ("/record/", "/annealer/", "/solver_seconds"))


@rc_context(STYLE)
def chart_figure(chart: Chart, rows: pd.DataFrame, axes: Sequence[str], narrow: bool = False) -> Figure:
    """Draw `chart` from `rows`, which have the columns "model", `axes` and the metrics.

    There is a series for each model and value of the other axes. A model that ignores `chart.x` has "" there.
    A `narrow` figure suits a phone: its panels lie below each other, and long names take several lines.
    """
    others = [axis for axis in axes if axis != chart.x and len(set(rows[axis]) - {""}) > 1]
    settings = [", ".join(f"{axis} {row[axis]}" for axis in others if row[axis] != "") for _, row in rows.iterrows()]
    names = rows["model"] + [f" ({setting})" if setting else "" for setting in settings]
    rows = rows.assign(series=names)
    metrics = [name for name in chart.y if name in rows and rows[name].notna().any()]
    notes = _notes(chart, rows, metrics)
    panels = [metrics] if chart.together else [[name] for name in metrics]
    lying = chart.x == "model"
    if chart.together and not lying:  # Each metric of each model is a series.
        lead = names + ": " if names.nunique() > 1 else ""
        each = [rows.assign(series=lead + chart.name(name), value=rows[name]) for name in metrics]
        rows, panels = pd.concat(each), [["value"]]
    letters = _PHONE_LETTERS if narrow else 3 * _PHONE_LETTERS
    if lying:
        rows = rows.assign(series=[textwrap.fill(name, letters // 2) for name in rows.series])
    lines = max(len(textwrap.wrap(name, letters // 2 if lying else letters)) for name in rows.series)
    count = rows.series.nunique()
    if lying:
        height = 1.4 + count * max(0.3 * len(panels[0]) ** 0.7, 0.18 * lines)
        size = (_PHONE_INCHES, height * len(panels)) if narrow else (max(7.5, 1.5 + 3.3 * len(panels)), height)
    elif narrow:
        size = _PHONE_INCHES, 0.4 + 2.4 * len(panels) + count * (0.08 + 0.16 * lines)
    else:
        size = max(7.5, 1.5 + 3.3 * len(panels)), 3.6 + 0.07 * count
    figure = Figure((size[0], min(size[1] + 0.3 * len(notes), 60 if narrow else 30)), layout="constrained")
    grid = figure.subplots(*((len(panels), 1) if narrow else (1, len(panels))), squeeze=False, sharey=lying)
    entries: dict[str, Any] = {}  # For the legend. matplotlib's own list would skip a name that begins with "_".
    first: dict[str, Axes] = {}  # Panels of one quantity share their scale.
    for panel, shown in zip(grid.flat, panels, strict=True):
        if lying:
            entries |= _model_bars(panel, rows, chart, shown)
        else:
            if (twin := first.setdefault(shown[0].rpartition("/")[2], panel)) is not panel:
                panel.sharey(twin)
            entries |= _against(panel, rows, chart, shown[0])
        panel.set_axisbelow(True)
    is_unsolved = np.isinf(rows[metrics].to_numpy(float)).any() and not lying
    add_legend(figure, entries | (unsolved_key() if is_unsolved else {}), notes, round(11.5 * size[0]))
    if chart.title:
        figure.suptitle(textwrap.fill(chart.title, letters))
    return figure


def _notes(chart: Chart, rows: pd.DataFrame, metrics: Sequence[str]) -> list[str]:
    """Return what a reader of the figure alone must be told."""
    notes, seeds = [], rows.seed.nunique()
    if seeds > 1:
        spread = "one standard deviation" if chart.deviation else "95% confidence intervals"
        notes.append(f"Means over {seeds} seeds, with {spread}.")
    elif any(f"{name}_low" in rows for name in metrics):
        notes.append("One seed, with 95% confidence intervals over its QUBOs.")
    if any(map(is_record_time, metrics)):
        notes.append(f"Times to solution are by the {CLOCKS.get(rows.clock.iloc[0], 'solver')}.")
    if rows.model.nunique() > 1 and any(map(is_about_qubos, metrics)):
        notes.append("The annealers got different QUBOs, each from its own fit.")
    return notes


def _estimates(rows: pd.DataFrame, by: str, metric: str, chart: Chart) -> pd.DataFrame:
    """Return the `mean` of `metric` for each value of `by`, between `low` and `high`.

    A record's statistic has an interval in each run, and gets the one that holds them all.
    """
    groups = rows.groupby(by, sort=False)
    means = groups[metric].mean()
    if chart.deviation:
        low, high = means - groups[metric].std(), means + groups[metric].std()
    elif f"{metric}_low" in rows:
        low, high = groups[f"{metric}_low"].min(), groups[f"{metric}_high"].max()
    else:
        _, low, high = np.transpose([mean_interval(values.dropna()) for _, values in groups[metric]])
    ends = pd.DataFrame({"mean": means, "low": low, "high": high})
    return ends.fillna({"low": means, "high": means})


def _whiskers(ends: pd.DataFrame) -> Any:
    return np.nan_to_num(np.abs([ends["mean"] - ends.low, ends.high - ends["mean"]]))


def _model_bars(panel: Axes, rows: pd.DataFrame, chart: Chart, metrics: Sequence[str]) -> dict[str, Any]:
    """Draw a bar for each model and metric, and return the legend's entries."""
    entries = {}
    width = 0.8 / len(metrics)
    for index, name in enumerate(metrics):
        ends = _estimates(rows, "series", name, chart)
        means, bounded = ends["mean"], ends.mask(np.isinf(ends))
        indices = np.arange(len(means)) + (index - (len(metrics) - 1) / 2) * width
        log = bool(chart.log) and bounded["mean"].max() > 0
        bars = panel.barh(indices, bounded["mean"], width, xerr=_whiskers(bounded), log=log)
        entries[chart.name(name)] = bars
        values = [f"{mean:.3g}" + (", no upper bound" if np.isinf(high) else "") for mean, _, high in ends.to_numpy()]
        panel.bar_label(bars, np.where(np.isfinite(means), values, ""), padding=3, fontsize=8)
        for place in indices[np.isinf(means)]:
            panel.text(0.01, place, "not solved", transform=panel.get_yaxis_transform(), va="center", fontsize=8)
    panel.set_yticks(range(len(means)), means.index)
    label = textwrap.fill(chart.label if chart.together else chart.name(metrics[0]), 40 if chart.together else 24)
    panel.set(ylim=(len(means) - 0.5, -0.5), xlabel=label, xmargin=0.2)
    if panel.get_xscale() == "log":
        label_logarithmic(panel.xaxis)
    else:
        panel.xaxis.set_major_formatter("{x:g}")  # Its usual factor in the corner would collide with the label.
        panel.locator_params(axis="x", nbins=4)
    return entries if chart.together else {}


def _against(panel: Axes, rows: pd.DataFrame, chart: Chart, metric: str) -> dict[str, Any]:
    """Draw each series against `chart.x`, and return the legend's entries."""
    entries: dict[str, Any] = {}
    labels = [label for label in rows[chart.x].unique() if label != ""]
    numeric = not any(isinstance(label, str) for label in labels)
    labels = sorted(labels) if numeric else labels
    series = rows.groupby("series", sort=False)
    open_ended = []  # The intervals without an upper end, which run to the frame once that is known.
    for index, (name, own) in enumerate(series):
        if (own := own.dropna(subset=metric)).empty:
            continue
        ends, style = _estimates(own, chart.x, metric, chart), {"color": _COLOURS[index % len(_COLOURS)]}
        if "" in ends.index:
            level = f"{name} (at the end)" if chart.x == "epoch" else f"{name} (any {chart.x})"
            entries[level] = panel.axhline(ends["mean"][""], linestyle=(3 * (index % 2), (3, 3)), **style)
            continue
        ends = ends.reindex(labels)
        bounded, known = ends.mask(np.isinf(ends)), ends["mean"].notna().to_numpy()
        if numeric:
            x, marker = np.array(labels, float), _MARKERS[index % len(_MARKERS)] if known.sum() <= 15 else None
            # Hollow, and of different sizes, so that equal results do not hide each other.
            hollow: dict[str, Any] = {"marker": marker, "markersize": 4 + 2 * (index % 4), "fillstyle": "none"}
            (entries[str(name)],) = panel.plot(x[known], bounded["mean"][known], **hollow, **style)
            panel.fill_between(x[known], bounded.low[known], bounded.high[known], alpha=0.15, lw=0, **style)
        else:
            width = 0.8 / len(series)
            x = np.arange(len(labels)) + (index - (len(series) - 1) / 2) * width
            entries[str(name)] = panel.bar(x, bounded["mean"], width, yerr=_whiskers(bounded), **style)
            panel.set_xticks(range(len(labels)), map(str, labels))
        mark_unsolved(panel, x[np.isinf(ends["mean"])], style["color"])
        open_ended += [(x[at], ends.low.iloc[at], style["color"]) for at in np.flatnonzero(np.isinf(ends.high))]
    panel.set(xlabel=chart.x, ylabel=textwrap.fill(chart.label if chart.together else chart.name(metric), 32))
    panel.grid(axis="y", alpha=0.3)
    if "y" in chart.log and (rows[metric] > 0).any():
        panel.set_yscale("log")
        label_logarithmic(panel.yaxis)
    if open_ended:
        places, lows, colours = zip(*open_ended, strict=True)
        panel.update_datalim([(place, low) for place, low in zip(places, lows, strict=True) if low > 0])
        panel.autoscale_view()
        bottom, top = panel.set_ylim(panel.get_ylim())
        panel.vlines(places, np.maximum(lows, bottom), top, colours, linewidth=0.9)
    if numeric and "x" in chart.log:
        panel.set_xscale("log")
        label_logarithmic(panel.xaxis)
    if numeric and 0 < len(labels) <= 10:
        panel.set_xticks(labels, [f"{label:g}" for label in labels])
        panel.set_xticks([], minor=True)
    elif chart.x == "epoch" and "x" not in chart.log:
        panel.locator_params(axis="x", integer=True, min_n_ticks=1)
    return entries
