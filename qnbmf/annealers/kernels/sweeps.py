"""Coordinate descent on the W step, in which each column of the basis is a least-squares problem of its own.

The columns lie in groups, one in each lane. The gradient is the first one, plus the Hessian times the moves so far.
"""

from typing import Any

import numpy as np

from qnbmf.annealers.kernels.exact import SPARE_ROWS, six_dots
from qnbmf.annealers.kernels.lanes import device, if_less, in_blocks, load, scratch, spread, store
from qnbmf.annealers.kernels.running import kernel, over_rows
from qnbmf.qubo import Floats

_MOVE, _RATE, _VECTORS = range(3)
_ENTRY = 3e-10  # Seconds, roughly.
_FLAT = 1e-9  # A part stays as it is if its curvature is below this fraction of the column's largest.


@device
def _begin(hessian: Any, weight: Any, ridge: Any, work: Any) -> None:
    """Set the moves to zero, and each part's rate to the inverse of its curvature."""
    largest = zero = spread(0.0, work)
    for part in range(work.shape[1]):
        largest = max(largest, weight * load(hessian, (part, part)) + ridge)
    for part in range(work.shape[1]):
        curvature = weight * load(hessian, (part, part)) + ridge
        store(work, (_RATE, part), if_less(_FLAT * largest, curvature, 1.0 / curvature, zero))
        store(work, (_MOVE, part), zero)


@kernel
def coordinate_descent(first: int, end: int, stop: Any, problem: Any, bounds: Any, sweeps: int, work: Any) -> None:
    values, gradients, hessians, weights, ridges = problem
    rank = len(values)
    for group in range(first, end):
        hessian, weight, ridge = hessians[0 if len(hessians) == 1 else group], load(weights, group), load(ridges, group)
        _begin(hessian, weight, ridge, work)
        for sweep in range(sweeps):
            for top in range(0, rank, 6):
                a, b, c, d, e, f = six_dots(hessian, top, work, _MOVE, rank if sweep else top)
                for part in range(top, min(top + 6, rank)):
                    old, move = load(values, (part, group)), load(work, (_MOVE, part))
                    gradient = load(gradients, (part, group)) + weight * a + ridge * move
                    new = min(bounds[1], max(bounds[0], old - gradient * load(work, (_RATE, part))))
                    step = new - old
                    store(values, (part, group), new)
                    store(work, (_MOVE, part), move + step)
                    a = b + load(hessian, (part + 1, part)) * step
                    b = c + load(hessian, (part + 2, part)) * step
                    c = d + load(hessian, (part + 3, part)) * step
                    d = e + load(hessian, (part + 4, part)) * step
                    e = f + load(hessian, (part + 5, part)) * step


def _by_group(hessians: Floats, groups: int) -> Floats:
    """Return the `hessians` with spare rows below: one for all columns, or one for each lane of each group."""
    count, rank, _ = hessians.shape
    if count == 1:
        return np.concatenate([hessians, np.zeros((1, SPARE_ROWS, rank))], axis=1)
    grouped = scratch(groups, rank + SPARE_ROWS, rank)
    for lane in range(lanes := grouped.shape[-1]):
        own = hessians[lane::lanes]
        grouped[: len(own), :rank, :, lane] = own
    return grouped


def swept(
    basis: Floats,
    gradient: Floats,
    hessians: Floats,
    weights: Floats,
    ridges: Floats,
    bounds: tuple[float, float],
    sweeps: int,
) -> Floats:
    """Return `basis`, shape (rank, features), after `sweeps` in which each entry in turn gets its best value.

    The Hessian of column j is `weights`[j] × `hessians`[j] + `ridges`[j] × I. One of `hessians` may serve all columns.
    """
    (rank, features), values = basis.shape, in_blocks(basis)
    groups = values.shape[1]
    problem = values, in_blocks(gradient), _by_group(hessians, groups), in_blocks(weights), in_blocks(ridges)
    limits, seconds = (float(bounds[0]), float(bounds[1])), _ENTRY * sweeps * rank * (rank + 32)

    def arguments() -> tuple[Any, ...]:
        return problem, limits, sweeps, scratch(_VECTORS, rank)

    over_rows(coordinate_descent, groups, arguments, seconds, seconds, together=1)
    return values.reshape(rank, -1)[:, :features]
