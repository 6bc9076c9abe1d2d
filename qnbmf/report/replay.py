"""Coordinates for the page's line charts, and the frames of its replay."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from matplotlib.ticker import MaxNLocator
from torch import Tensor

from qnbmf.report.findings import Findings
from qnbmf.report.parts import Card, feature_names
from qnbmf.report.pictures import mosaic, mosaic_uri, tiles

_MOST_IMAGES, _MOST_COLUMNS, _MOST_ROWS = 40, 10, 14
_WIDEST_MOSAIC = 640


@dataclass(frozen=True)
class Chart:
    """A line of `points`, each an x with its two positions, and ticks, each with its position. Those are in percent."""

    points: list[tuple[int, float, float]]
    x_ticks: list[tuple[int, float]]
    y_ticks: list[tuple[float, float]]


def chart(values: Mapping[int, float], top: float | None = None) -> Chart | None:
    """Lay out y by x, on axes that start at 0. None without values."""
    if not values:
        return None
    right = max(1, *values)
    levels = MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]).tick_values(0, top or max(1e-3, *values.values()))
    marks = map(int, MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]).tick_values(0, right))

    def along(value: float, end: float) -> float:
        return round(100 * float(value / end), 2)

    return Chart(
        [(x, along(x, right), along(y, levels[-1])) for x, y in sorted(values.items())],
        [(x, along(x, right)) for x in marks if x <= right],
        [(y, along(y, levels[-1])) for y in levels],
    )


def part_range(parts: Tensor, most: float = math.inf) -> tuple[float, float]:
    """Return black, and white up to `most`, for pictures of all `parts`. If any is signed, zero is mid grey."""
    peak = max(min(float(parts.abs().max()), most), 1e-30)
    return -peak if parts.min() < 0 else 0.0, peak


def frames(findings: Findings, cards: list[Card]) -> dict[str, Any]:
    """Return some parts at each recorded epoch: as one picture, or as the weights of their main features."""
    schema, most = findings.model.part_schema, _MOST_IMAGES if findings.shows_images else _MOST_COLUMNS
    cards = [cards[index] for index in np.linspace(0, len(cards) - 1, min(most, len(cards))).round().astype(int)]
    numbers = [card.number for card in cards]
    history = {epoch: parts[numbers] for epoch, parts in findings.replay.parts.items()}
    if findings.shows_images:
        columns = min(len(cards), math.ceil(math.sqrt(1.6 * len(cards))))
        black, white = part_range(history[max(history)])
        grids = (mosaic(tiles(parts - black, schema.shape, white - black), columns) for parts in history.values())
        uris = (mosaic_uri(grid, max(schema.shape), _WIDEST_MOSAIC) for grid in grids)
        return {"parts": numbers, "frames": dict(zip(history, uris, strict=True))}
    by_turn = sorted((turn, feature.index) for card in cards for turn, feature in enumerate(card.features))
    indices = sorted(list(dict.fromkeys(index for _, index in by_turn))[:_MOST_ROWS])
    weights = torch.stack([parts[:, indices].T for parts in history.values()])
    weights = (weights / part_range(weights[-1])[1]).clamp(-1, 1) if indices else weights
    names = [feature_names(schema)[index] for index in indices]
    return {"parts": numbers, "features": names, "frames": dict(zip(history, weights.tolist(), strict=True))}
