"""A better tree for a hard row, at a cost that grows with the cube of the rank.

`moments` is in blocks. It holds the lower triangle of a symmetric matrix, then spare rows, a mean and a column.
"""

import math
from typing import Any

from qnbmf.annealers.kernels.blocks import add, entry
from qnbmf.annealers.kernels.exact import ORDER, PIVOT, RELAXED, SHIFT, SPARE_ROWS, TARGET
from qnbmf.annealers.kernels.lanes import LANES, device, load, put, scratch, store


def new_moments(rank: int) -> Any:
    """Return the scratch array of `refine`."""
    return scratch(rank + SPARE_ROWS + 2, -(-rank // LANES))


@device
def _eliminate(moments: Any, rank: int, i: int, weight: float, pull: float) -> None:
    """With v as column i of the matrix, take weight × vvᵀ from the matrix, and add pull × v to the mean."""
    mean, column = len(moments) - 2, len(moments) - 1
    add(moments, column, moments, i, 0.0, moments, i, i + 1)
    for j in range(i + 1, rank):
        put(moments, (column, 0, j), entry(moments, j, i))
    add(moments, mean, moments, mean, pull, moments, column, rank)
    for top in range(0, rank, 4):
        a, b = weight * entry(moments, column, top), weight * entry(moments, column, top + 1)
        c, d = weight * entry(moments, column, top + 2), weight * entry(moments, column, top + 3)
        for block in range((top >> 3) + 1):
            v = load(moments, (column, block))
            store(moments, (top, block), load(moments, (top, block)) - a * v)
            store(moments, (top + 1, block), load(moments, (top + 1, block)) - b * v)
            store(moments, (top + 2, block), load(moments, (top + 2, block)) - c * v)
            store(moments, (top + 3, block), load(moments, (top + 3, block)) - d * v)


@device
def _invert(moments: Any, gram: Any, work: Any, lane: int, rank: int) -> None:
    """Set the matrix to A⁻¹ and the mean to A⁻¹(b + d/2), by the sweep operator on −A."""
    mean, column = len(moments) - 2, len(moments) - 1
    for row in range(len(moments)):
        for block in range(moments.shape[1]):
            store(moments, (row, block), 0.0)
    for i in range(rank):
        shift = load(work, (SHIFT, i, lane))
        for j in range(i):
            put(moments, (i, 0, j), -load(gram, (i, j)))
        put(moments, (i, 0, i), -load(gram, (i, i)) - shift)
        put(moments, (mean, 0, i), -load(work, (TARGET, i, lane)) - shift / 2)
    for i in range(rank):
        weight = 1 / entry(moments, i, i)
        centre = entry(moments, mean, i) * weight
        _eliminate(moments, rank, i, weight, -centre)
        for j in range(rank):
            put(moments, (max(i, j), 0, min(i, j)), entry(moments, column, j) * weight)
        put(moments, (i, 0, i), -weight)
        put(moments, (mean, 0, i), centre)


@device
def refine(moments: Any, gram: Any, work: Any, lane: int, rank: int, temperature: float, sweeps: int) -> None:
    """Improve d, and choose the order, for one lane.

    The tree treats free variables as a Gaussian with mean c = A⁻¹(b + d/2) and covariance T·A⁻¹. Each dᵢ in turn is set
    so that this Gaussian has E[hᵢ²] = E[hᵢ], as binary variables do.
    """
    mean = len(moments) - 2
    _invert(moments, gram, work, lane, rank)
    for _ in range(sweeps):
        for i in range(rank):
            precision, lean = 1 / entry(moments, i, i), entry(moments, mean, i) - 0.5
            wanted = 2 * (temperature + math.sqrt(temperature**2 + (lean * precision) ** 2))
            work[SHIFT, i, lane] += wanted - precision
            weight = (wanted - precision) * (precision / wanted)
            _eliminate(moments, rank, i, weight, -weight * lean)
    for i in range(rank):
        work[RELAXED, i, lane], work[PIVOT, i, lane] = entry(moments, mean, i), 0
    for level in range(rank - 1, -1, -1):  # The variable of least variance comes next, and is then taken as known.
        chosen, variance = -1, math.inf
        for i in range(rank):
            if load(work, (PIVOT, i, lane)) == 0 and (chosen < 0 or entry(moments, i, i) < variance):
                chosen, variance = i, entry(moments, i, i)
        work[ORDER, level, lane], work[PIVOT, chosen, lane] = chosen, 1
        _eliminate(moments, rank, chosen, 1 / variance, 0.0)
