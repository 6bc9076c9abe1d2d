"""Reduced-cost fixing: a good starting code proves that most variables stay as they are, and the tree leaves them out.

With x the relaxed point, g half the gradient there and δ = h − x, the energy is f(x) + 2gᵀδ + δᵀAδ. Given δᵢ, the last
term is at least δᵢ²/(A⁻¹)ᵢᵢ, and each other 2gⱼδⱼ is at least its value at the better of hⱼ's two ends. If that bound
with variable i flipped is no lower than the start's energy, no better code flips it.
"""

from typing import Any

from qnbmf.annealers.kernels.exact import (
    COLUMN,
    GRADIENT,
    LEVELS,
    ORDER,
    PREVIOUS,
    RELAXED,
    SHIFT,
    START,
    TARGET,
    four_dots,
)
from qnbmf.annealers.kernels.lanes import LANES, device, load, put, spread, store

_FREE = PREVIOUS  # Whether a better code may flip each variable. The relaxation no longer needs this vector.
_HUGE = 1e200  # As a fixed variable's d, it keeps that variable from touching the others' part of the tree.


@device
def _multiply(gram: Any, work: Any, vector: int) -> None:
    """Set the column in `work` to G times another of its vectors."""
    rank = gram.shape[1]
    for top in range(0, rank, 4):
        a, b, c, d = four_dots(gram, top, work, vector, rank)
        store(work, (COLUMN, top), a)
        store(work, (COLUMN, top + 1), b)
        store(work, (COLUMN, top + 2), c)
        store(work, (COLUMN, top + 3), d)


@device
def price_flips(gram: Any, curvatures: Any, work: Any) -> None:
    """Mark the variables that a better code may flip, after the relaxation. `curvatures` are at most 1/(A⁻¹)ᵢᵢ."""
    _multiply(gram, work, START)
    gap = spread(0.0)  # From the lower bound up to the start's energy.
    for i in range(len(curvatures)):
        x, start, gradient = load(work, (RELAXED, i)), load(work, (START, i)), load(work, (GRADIENT, i))
        at_start = load(work, (COLUMN, i)) + load(work, (SHIFT, i)) * (start - 0.5) - load(work, (TARGET, i))
        least, flipped = 2.0 * (min(gradient, 0.0) - gradient * x), 1.0 - start - x
        gap += (start - x) * (gradient + at_start) - least
        store(work, (_FREE, i), (2.0 * gradient + load(curvatures, i) * flipped) * flipped - least)
    for i in range(len(curvatures)):
        store(work, (_FREE, i), load(work, (_FREE, i)) < gap)


@device
def fix_variables(gram: Any, work: Any) -> int:
    """Move the fixed variables into b, and to the end of the order. Return the most levels that a lane has left."""
    rank, most = gram.shape[1], 0
    for lane in range(LANES):
        front, back = 0, rank - 1
        for i in range(rank):
            is_free = load(work, (_FREE, i, lane)) > 0
            put(work, (ORDER, front, lane), i)
            put(work, (ORDER, back, lane), i)
            front, back = front + is_free, back - (not is_free)
        put(work, (LEVELS, 0, lane), front)
        most = max(most, front)
    for i in range(rank):
        store(work, (GRADIENT, i), (1.0 - load(work, (_FREE, i))) * load(work, (START, i)))
    _multiply(gram, work, GRADIENT)
    for i in range(rank):
        free = load(work, (_FREE, i))
        shift = _HUGE * (1.0 - free)
        store(work, (TARGET, i), free * (load(work, (TARGET, i)) - load(work, (COLUMN, i))) - shift / 2.0)
        store(work, (SHIFT, i), free * load(work, (SHIFT, i)) + shift)
        store(work, (START, i), free * load(work, (START, i)))
        store(work, (RELAXED, i), free * load(work, (RELAXED, i)))
    return most
