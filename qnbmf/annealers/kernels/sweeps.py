"""Coordinate descent on the W step, in which each column of the basis is a least-squares problem of its own."""

from typing import Any

import numpy as np

from qnbmf.annealers.kernels.lanes import in_blocks, load, put, store
from qnbmf.annealers.kernels.running import kernel, over_rows
from qnbmf.qubo import Floats

_ENTRY = 2e-10  # Seconds, roughly.
_FLAT = 1e-9  # A part stays as it is if its curvature is below this fraction of the column's largest.


@kernel
def coordinate_descent(first: int, end: int, stop: Any, problem: Any, bounds: Any, sweeps: int, rates: Any) -> None:
    values, gradients, hessians, weights, ridges = problem
    for column in range(first, end):
        own, weight, ridge, largest = 0 if len(hessians) == 1 else column, weights[column], ridges[column], 0.0
        for part in range(len(rates)):
            put(rates, part, weight * load(hessians, (own, part, 0, part)) + ridge)
            largest = max(largest, load(rates, part))
        for part in range(len(rates)):
            put(rates, part, 1 / load(rates, part) if load(rates, part) > _FLAT * largest else 0.0)
        for _ in range(sweeps):
            for part in range(len(rates)):
                old = load(values, (column, part))
                new = min(max(old - load(gradients, (column, 0, part)) * load(rates, part), bounds[0]), bounds[1])
                if new != old:
                    put(values, (column, part), new)
                    for block in range(gradients.shape[1]):
                        change = weight * (new - old) * load(hessians, (own, part, block))
                        store(gradients, (column, block), load(gradients, (column, block)) + change)
                    put(gradients, (column, 0, part), load(gradients, (column, 0, part)) + ridge * (new - old))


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
    (rank, features), values = basis.shape, np.array(basis.T, np.float64, order="C")
    problem = values, in_blocks(gradient.T), in_blocks(hessians), np.array(weights), np.array(ridges)
    limits, seconds = (float(bounds[0]), float(bounds[1])), _ENTRY * sweeps * rank * (rank + 32)
    over_rows(coordinate_descent, features, lambda: (problem, limits, sweeps, np.empty(rank)), seconds, seconds)
    return values.T
