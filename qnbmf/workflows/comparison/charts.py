"""Charts of a comparison: each model's mean over the seeds, with the standard deviation."""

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
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

_COLOURS = [*colormaps["tab10"](range(10)), *colormaps["tab20"](range(1, 20, 2))]
_MARKERS = "osD^vP*X"
_PHONE_INCHES, _PHONE_LETTERS = 3.7, 36
_WORDS = {
    "best_epoch/": "best epoch's ",
    "train/": "training ",
    "val/": "validation ",
    "rmse": "RMSE",
    "seconds": "time in seconds",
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
    """

    x: str
    y: Sequence[str]
    title: str = ""
    log: str = ""
    together: bool = False
    label: str = ""
    without: Sequence[str] = ()
    names: Mapping[str, str] = field(default_factory=dict)

    def name(self, metric: str) -> str:
        """Return `metric` in words."""
        return self.names.get(metric, in_words(metric))


def in_words(metric: str) -> str:
    """Return the name of a metric as it is spoken: "validation accuracy" for val/accuracy."""
    words = functools.reduce(lambda text, pair: text.replace(*pair), _WORDS.items(), metric)
    return re.sub(r"\bari$", "adjusted Rand index", words)


@rc_context({"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False})
def chart_figure(chart: Chart, rows: pd.DataFrame, axes: Sequence[str], narrow: bool = False) -> Figure:
    """Draw `chart` from `rows`, which have the columns "model", `axes` and the metrics.

    There is a series for each model and value of the other axes. A model that ignores `chart.x` has "" there.
    A `narrow` figure suits a phone: its panels lie below each other, and long names take several lines.
    """
    others = [axis for axis in axes if axis != chart.x and len(set(rows[axis]) - {""}) > 1]
    names = rows["model"]
    for axis in others:
        names = names + rows[axis].map(lambda label, axis=axis: f", {axis} {label}" if label != "" else "")
    rows = rows.assign(series=names)
    metrics = [name for name in chart.y if name in rows and rows[name].notna().any()]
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
    figure = Figure((size[0], min(size[1], 60 if narrow else 30)), layout="constrained")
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
    if entries:
        columns = 1 if narrow else 2 if max(map(len, entries)) > 28 else 3
        blanks = [""] * len(entries)
        legend = figure.legend(entries.values(), blanks, loc="outside lower center", ncols=columns, frameon=False)
        for text, label in zip(legend.get_texts(), entries, strict=True):
            text.set_text(textwrap.fill(label, letters))
    if chart.title:
        figure.suptitle(textwrap.fill(chart.title, letters))
    return figure


def _logarithmic(axis: Axis) -> None:
    """Label a logarithmic axis in plain numbers: its usual labels need the math parser, which is off."""
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter(NullFormatter())


def _model_bars(panel: Axes, rows: pd.DataFrame, chart: Chart, metrics: Sequence[str]) -> dict[str, Any]:
    """Draw a bar for each model and metric, and return the legend's entries."""
    entries = {}
    groups, width, log = rows.groupby("series", sort=False), 0.8 / len(metrics), bool(chart.log)
    for index, name in enumerate(metrics):
        means, deviations = groups[name].mean(), groups[name].std().fillna(0)
        indices = np.arange(len(means)) + (index - (len(metrics) - 1) / 2) * width
        bars = panel.barh(indices, means.mask(np.isinf(means), 0), width, xerr=deviations, log=log and means.max() > 0)
        entries[chart.name(name)] = bars
        panel.bar_label(bars, [f"{mean:.3g}" if pd.notna(mean) else "" for mean in means], padding=3, fontsize=8)
    panel.set_yticks(range(len(means)), means.index)
    panel.set(
        ylim=(len(means) - 0.5, -0.5), xlabel=chart.label if chart.together else chart.name(metrics[0]), xmargin=0.2
    )
    if log:
        _logarithmic(panel.xaxis)
    return entries if chart.together else {}


def _against(panel: Axes, rows: pd.DataFrame, chart: Chart, metric: str) -> dict[str, Any]:
    """Draw each series against `chart.x`, and return the legend's entries."""
    entries: dict[str, Any] = {}
    labels = [label for label in rows[chart.x].unique() if label != ""]
    numeric = not any(isinstance(label, str) for label in labels)
    labels = sorted(labels) if numeric else labels
    series = rows.groupby("series", sort=False)
    for index, (name, own) in enumerate(series):
        if (own := own.dropna(subset=metric)).empty:
            continue
        groups, style = own.groupby(chart.x, sort=False)[metric], {"color": _COLOURS[index % len(_COLOURS)]}
        means, deviations = groups.mean(), groups.std().fillna(0)
        if "" in means.index:
            level = f"{name}, at the end" if chart.x == "epoch" else f"{name}, any {chart.x}"
            entries[level] = panel.axhline(means[""], linestyle=(3 * (index % 2), (3, 3)), **style)
            continue
        means, deviations = means.reindex(labels), deviations.reindex(labels)
        if numeric:
            x, known = np.array(labels, float), means.notna().to_numpy()
            marker = _MARKERS[index % len(_MARKERS)] if known.sum() <= 15 else None
            # Hollow, and of different sizes, so that equal results do not hide each other.
            hollow: dict[str, Any] = {"marker": marker, "markersize": 4 + 2 * (index % 4), "fillstyle": "none"}
            (entries[str(name)],) = panel.plot(x[known], means[known], **hollow, **style)
            panel.fill_between(
                x[known], (means - deviations)[known], (means + deviations)[known], alpha=0.15, lw=0, **style
            )
        else:
            width = 0.8 / len(series)
            indices = np.arange(len(labels)) + (index - (len(series) - 1) / 2) * width
            entries[str(name)] = panel.bar(indices, means, width, yerr=deviations, **style)
            panel.set_xticks(range(len(labels)), map(str, labels))
    panel.set(xlabel=chart.x, ylabel=chart.label if chart.together else chart.name(metric))
    panel.grid(axis="y", alpha=0.3)
    if "y" in chart.log and (rows[metric] > 0).any():
        panel.set_yscale("log")
        _logarithmic(panel.yaxis)
    if numeric and "x" in chart.log:
        panel.set_xscale("log")
        _logarithmic(panel.xaxis)
    if numeric and 0 < len(labels) <= 10:
        panel.set_xticks(labels)
    elif chart.x == "epoch" and "x" not in chart.log:
        panel.locator_params(axis="x", integer=True, min_n_ticks=1)
    return entries
