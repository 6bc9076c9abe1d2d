"""What the figures of records, benchmarks and comparisons share: a style, points with intervals, and files."""

import textwrap
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike

# Names are the user's text, and never formulas.
STYLE: Any = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}
UNSOLVED = "not solved: half of the QUBOs or more had no optimal read"

# Okabe and Ito's colours, which readers with any colour vision tell apart. In grey the markers do.
_COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#555555"]
_MARKERS = "osDXP*ph"
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


def series_style(index: int) -> dict[str, Any]:
    """Return the colour and the marker of a figure's series."""
    return {"color": _COLOURS[index % len(_COLOURS)], "marker": _MARKERS[index % len(_MARKERS)]}


def draw_estimates(
    axes: Axes, x: ArrayLike, values: ArrayLike, low: ArrayLike, high: ArrayLike, **style: Any
) -> Line2D:
    """Draw `values` with their intervals, and return their line. An interval without an end runs to the frame.

    Call `fix_scale` first. An infinite value gets the mark of `mark_unsolved`, with a line down to its lower bound.
    """
    x, values, low, high = (np.asarray(column, np.float64) for column in (x, values, low, high))
    bottom, top = axes.get_ylim()
    (line,) = axes.plot(x, np.where(np.isinf(values), np.nan, values), markersize=4.5, linewidth=1.2, **style)
    axes.vlines(x, low.clip(bottom, top), high.clip(bottom, top), color=style["color"], linewidth=0.9)
    for end in (low, high):
        caps = np.where((bottom < end) & (end < top), end, np.nan)
        axes.scatter(x, caps, s=20, color=style["color"], marker="_", linewidths=0.9)
    mark_unsolved(axes, x[np.isinf(values)], style["color"])
    return line


def mark_unsolved(axes: Axes, x: ArrayLike, colour: Any) -> None:
    """Put a hollow triangle on the upper edge of `axes` at each `x`."""
    if count := np.size(x):
        axes.plot(x, np.ones(count), transform=axes.get_xaxis_transform(), clip_on=False, **_triangle(colour))


def unsolved_key() -> dict[str, Line2D]:
    """Return the legend's entry for the mark of `mark_unsolved`."""
    return {UNSOLVED: Line2D([], [], **_triangle("black"))}


def _triangle(colour: Any) -> dict[str, Any]:
    return {"color": colour, "marker": "^", "markerfacecolor": "white", "markersize": 7, "linestyle": ""}


def fix_scale(axes: Axes, values: ArrayLike, log: bool) -> None:
    """Give the vertical axis room for all finite `values`: in whole decades if it is `log`, and else from zero."""
    known = np.ravel(np.asarray(values, np.float64))
    known = known[np.isfinite(known) & (known > 0)]
    least, most = (known.min(), known.max()) if len(known) else (1.0, 1.0)
    if log:
        axes.set(yscale="log", ylim=(10 ** np.floor(np.log10(least / 1.1)), 10 ** np.ceil(np.log10(most * 1.1))))
        label_logarithmic(axes.yaxis)
    else:
        axes.set_ylim(-0.04 * most, 1.06 * most)
    axes.grid(axis="y", alpha=0.3)


def label_logarithmic(axis: Axis) -> None:
    """Label a logarithmic axis in plain text, since its usual labels need the parser of formulas."""

    def label(value: float, _: Any) -> str:
        low, high = axis.get_view_interval()
        digit, power = f"{value:.0e}".split("e")
        if digit not in ("1235" if high < 20 * low else "1"):  # A short axis needs more labels than the powers of ten.
            return ""
        if low >= 1e-3 and high <= 1e5:
            return f"{value:g}"
        return f"{digit}·10".removeprefix("1·") + str(int(power)).translate(_SUPERSCRIPTS)

    axis.set_major_formatter(label)
    axis.set_minor_formatter(label)


def add_legend(figure: Figure, entries: Mapping[str, Any], notes: list[str], letters: int) -> None:
    """Put a legend below `figure`, with `notes` below that, for a figure that is as wide as so many `letters`."""
    columns = max(1, min(4, letters // (8 + max(map(len, entries), default=0))))
    blanks = [""] * len(entries)  # matplotlib would skip a name that begins with "_".
    legend = figure.legend(entries.values(), blanks, loc="outside lower center", ncols=columns, frameon=False)
    for text, label in zip(legend.get_texts(), entries, strict=True):
        text.set_text(textwrap.fill(label, letters))
    if notes:
        legend.set_title(textwrap.fill(" ".join(notes), round(1.2 * letters)))
        legend.get_title().set_fontsize("small")


@rc_context({"pdf.fonttype": 42})  # Journals ask for embedded TrueType fonts.
def save_figure(figure: Figure, folder: Path, name: str) -> None:
    """Write `figure` as PNG, PDF and SVG. A script that matplotlib's font lacks is left blank."""
    folder.mkdir(exist_ok=True)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        for suffix in ("png", "pdf", "svg"):
            figure.savefig(folder / f"{name}.{suffix}", dpi=130)
            figure.set_layout_engine("none")  # Laying it out takes most of the time, and once is enough.
