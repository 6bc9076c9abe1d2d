"""Figures of a factorization, for TensorBoard and the report alike."""

import base64
import io
import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm
from matplotlib.figure import Figure
from numpy.typing import ArrayLike, NDArray

from qnbmf.report.pictures import mosaic, tiles
from qnbmf.schema import Schema

_MISSING_GLYPHS = "Glyph .* missing|Matplotlib currently does not support"  # Its warnings about a script.
_NO_METADATA = {"Date": None, "Creator": None}
_MOST_NAMES = 40  # Beyond this many, an axis shows numbers.


@rc_context({"svg.fonttype": "none"})
def figure_uri(figure: Figure) -> str:
    """Return `figure` as an SVG image whose text the browser draws, since that has fonts for every script."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", _MISSING_GLYPHS)
        figure.savefig(file := io.BytesIO(), format="svg", dpi=150, transparent=True, metadata=_NO_METADATA)
    return f"data:image/svg+xml;base64,{base64.b64encode(file.getvalue()).decode()}"


def parts_figure(parts: ArrayLike, schema: Schema) -> Figure:
    """Draw the parts, shape (rank, features): as images, each at its own brightness, or else as a table."""
    parts = np.asarray(parts)
    if not schema.is_image:
        return table_figure(parts.T, schema.feature_names, "feature", "Weight of each feature in each part")
    columns = min(len(parts), math.ceil(math.sqrt(2.5 * len(parts))))
    grid = mosaic(_part_tiles(parts, schema.shape), columns)
    figure = Figure((9, min(12, 0.4 + 9 * grid.shape[0] / grid.shape[1])), layout="constrained")
    _show(figure.subplots(), grid, f"{len(parts)} parts, numbered from 0 along the rows")
    return figure


def reconstructions_figure(
    samples: ArrayLike, reconstructed: ArrayLike, codes: ArrayLike, parts: ArrayLike, schema: Schema
) -> Figure:
    """Draw each image beside its reconstruction and all the parts, with those that it uses framed."""
    peak = float(np.nanmax(samples))
    originals, copies = tiles(samples, schema.shape, peak), tiles(reconstructed, schema.shape, peak)
    pieces = _part_tiles(np.asarray(parts), schema.shape)
    figure = Figure((9, 0.3 + 1.7 * len(originals)), layout="constrained")
    axes = figure.subplots(len(originals), 3, squeeze=False, width_ratios=(1, 1, 4))
    for row, original, copy, code in zip(axes, originals, copies, np.asarray(codes) > 0, strict=True):
        _show(row[0], original, "sample")
        _show(row[1], copy, "reconstruction")
        grid = mosaic(pieces, math.ceil(len(pieces) / math.ceil(math.sqrt(len(pieces) / 4))), code)
        _show(row[2], grid, f"{code.sum()} of {len(code)} parts used")
    return figure


def table_figure(values: ArrayLike, names: Sequence[str], kind: str, title: str) -> Figure:
    """Draw `values` as a heat map with a column for each part, and a row for each of the `names` of one `kind`."""
    values = np.asarray(values)
    figure = Figure((9, 1.5 + 0.22 * min(len(values), _MOST_NAMES)), layout="constrained")
    axes = figure.subplots()
    colours: dict[str, Any] = (
        {"cmap": "RdBu", "norm": CenteredNorm()} if (values < 0).any() else {"cmap": "Blues", "vmin": 0}
    )
    figure.colorbar(axes.imshow(values, aspect="auto", interpolation="nearest", **colours))
    axes.set(xlabel="part", ylabel=kind, title=title)
    axes.locator_params(integer=True)
    if 0 < len(names) <= _MOST_NAMES:
        axes.set_yticks(range(len(names)), names, parse_math=False)
    return figure


def _part_tiles(parts: NDArray[Any], shape: tuple[int, ...]) -> NDArray[np.float64]:
    """Return each part at its own brightness. If any is signed, zero is grey."""
    if not (parts < 0).any():
        return tiles(parts, shape)
    return tiles(parts / np.abs(parts).max(axis=1, keepdims=True).clip(min=1e-12) + 1, shape, peak=2)


def _show(axes: Axes, image: NDArray[Any], title: str) -> None:
    axes.imshow(image, interpolation="nearest")
    axes.set_title(title, fontsize="medium")
    axes.set_axis_off()
