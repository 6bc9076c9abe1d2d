"""Coordinates for the page's line chart, and the frames of its replay."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator
from torch import Tensor

from qnbmf.report.findings import Findings
from qnbmf.report.parts import Card, feature_names
from qnbmf.report.pictures import mosaic, mosaic_uri, tiles

_MOST_IMAGES, _MOST_COLUMNS, _MOST_ROWS = 40, 10, 14
_WIDEST_MOSAIC = 640
_VISIBLE = 0.05  # A weight must change by this fraction of the largest for the eye to notice.


@dataclass(frozen=True)
class Chart:
    """A line of `points`, each an x with its two positions, and ticks, each with its position. Those are in percent."""

    points: list[tuple[int, float, float]]
    x_ticks: list[tuple[int, float]]
    y_ticks: list[tuple[float, float]]


def chart(values: Mapping[int, float]) -> Chart | None:
    """Lay out y by x, on axes that start at 0. None without values."""
    if not values:
        return None
    right = max(1, *values)
    levels = MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]).tick_values(0, max(1e-3, *values.values()))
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


def frames(findings: Findings, cards: list[Card]) -> dict[str, Any] | None:
    """Return some parts at the epochs that changed them, as one picture or as their main weights. None if none did."""
    schema, most = findings.model.part_schema, _MOST_IMAGES if findings.shows_images else _MOST_COLUMNS
    cards = [cards[index] for index in np.linspace(0, len(cards) - 1, min(most, len(cards))).round().astype(int)]
    numbers = [card.number for card in cards]
    by_turn = sorted((turn, feature.index) for card in cards for turn, feature in enumerate(card.features))
    indices = sorted(list(dict.fromkeys(index for _, index in by_turn))[:_MOST_ROWS])
    if not (indices or findings.shows_images):
        return None
    shown = slice(None) if findings.shows_images else indices
    history = changes({epoch: parts[numbers][:, shown] for epoch, parts in findings.replay.parts.items()})
    if len(history) < 2:
        return None
    black, white = part_range(history[max(history)])
    if findings.shows_images:
        columns = min(len(cards), math.ceil(math.sqrt(1.6 * len(cards))))
        grids = (mosaic(tiles(parts - black, schema.shape, white - black), columns) for parts in history.values())
        uris = (mosaic_uri(grid, max(schema.shape), _WIDEST_MOSAIC) for grid in grids)
        return {"parts": numbers, "frames": dict(zip(history, uris, strict=True))}
    weights = {epoch: (parts.T / white).clamp(-1, 1).tolist() for epoch, parts in history.items()}
    return {"parts": numbers, "features": [feature_names(schema)[index] for index in indices], "frames": weights}


def changes(history: dict[int, Tensor]) -> dict[int, Tensor]:
    """Return the last of the parts in `history`, and each earlier one that looks unlike the next that is kept."""
    kept = [max(history)]
    least = _VISIBLE * history[kept[0]].abs().max()
    for epoch in sorted(history, reverse=True):
        if (history[epoch] - history[kept[-1]]).abs().max() > least:
            kept.append(epoch)
    return {epoch: history[epoch] for epoch in reversed(kept)}
