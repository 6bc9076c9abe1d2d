"""Figures of clusters, and of the circuits that found them."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

COMPONENTS = ("component 1", "component 2")
_MOST_IN_LEGEND, _LONGEST_NAME = 12, 18


def clusters_figure(
    points: NDArray[Any],
    centres: NDArray[Any],
    clusters: NDArray[Any],
    axis_names: Sequence[str],
    labels: NDArray[Any] | None = None,
    class_names: Sequence[str] = (),
) -> Figure:
    """Draw `points` coloured by cluster, and beside that by class if there are `labels`.

    Points of more than two coordinates are shown in their two principal components.
    """
    project, axis_names = plane_of(points, axis_names)
    points, centres = project(points), project(centres)
    panels = [("Clusters", clusters, [str(cluster) for cluster in range(len(centres))])]
    if labels is not None:
        panels.append(("Classes", labels, list(class_names)))
    figure = Figure((5.5 * len(panels), 4.5), layout="constrained")
    for axes, (title, groups, names) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels, strict=True):
        _scatter(axes, points, groups, names, axis_names)
        axes.scatter(centres[:, 0], centres[:, 1], s=110, marker="X", color="black", edgecolor="white")
        axes.set_title(f"{title}, with the centres as crosses", fontsize="medium")
    return figure


def groups_figure(points: NDArray[Any], groups: NDArray[Any], names: list[str], axis_names: Sequence[str]) -> Figure:
    """Draw `points` of two coordinates, coloured by group, at a size that suits a phone."""
    figure = Figure((4.4, 3.4), layout="constrained")
    _scatter(figure.subplots(), points, groups, names, axis_names)
    return figure


def plane_of(
    points: NDArray[Any], axis_names: Sequence[str]
) -> tuple[Callable[[NDArray[Any]], NDArray[Any]], Sequence[str]]:
    """Return a map to the two coordinates in which to draw `points`, and their names."""
    if points.shape[1] <= 2:
        return lambda values: values @ np.eye(points.shape[1], 2), axis_names[: points.shape[1]]
    mean = points.mean(axis=0)
    plane = np.linalg.svd(points - mean, full_matrices=False).Vh[:2].T
    return lambda values: (values - mean) @ plane @ np.eye(plane.shape[1], 2), COMPONENTS


def circuit_figure(circuit: Any, title: str) -> Figure:
    """Draw a Qiskit circuit, without its idle qubits."""
    figure = circuit.draw("mpl", idle_wires=False, fold=20, scale=0.7)
    figure.set_figheight(figure.get_figheight() + 0.4)
    figure.set_figwidth(max(figure.get_figwidth(), 7))
    figure.suptitle(title, fontsize="medium")
    return figure


def _scatter(
    axes: Axes, points: NDArray[Any], groups: NDArray[Any], names: list[str], axis_names: Sequence[str]
) -> None:
    palette = colormaps["tab10" if len(names) <= 10 else "tab20"]
    size = 16 if len(points) < 1000 else 5
    colours = palette(groups % palette.N)
    axes.scatter(points[:, 0], points[:, 1], s=size, color=colours, alpha=0.75, linewidth=0, rasterized=True)
    for axis, name in zip((axes.xaxis, axes.yaxis), axis_names, strict=False):
        axis.set_label_text(name, parse_math=False)
    if len(names) <= _MOST_IN_LEGEND:
        marks = [axes.scatter([], [], s=25, color=palette(group)) for group in range(len(names))]
        legend = axes.legend(marks, [""] * len(names), loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
        for text, name in zip(legend.get_texts(), names, strict=True):
            text.set(text=name if len(name) <= _LONGEST_NAME else f"{name[:_LONGEST_NAME]}…", parse_math=False)
