"""Parallel tempering of one sparse QUBO, aᵀh + ½hᵀJh, with a replica in each lane.

`states` has shape (variables, 4, LANES), for 32 replicas. J is symmetric, in compressed rows, with no diagonal.
"""

from typing import Any

import numpy as np

from qnbmf.annealers.kernels.flips import next_draw
from qnbmf.annealers.kernels.lanes import LANES, device, load, put, scratch, spread, store
from qnbmf.annealers.kernels.running import kernel, over_rows
from qnbmf.qubo import Codes, Floats

REPLICAS = 4 * LANES

_TEMPERATURE, _ENERGY = range(2)
_NOISE = 1024  # The lanes of random numbers in the table, less four.
_QUENCH = 12  # Sweeps at no temperature, which end a run.


@device
def _draw(states: Any, i: int, group: int, field: Any, replicas: Any, noise: Any) -> None:
    """Set variable i of eight replicas, by Metropolis's rule."""
    old = load(states, (i, group))
    sign = 1.0 - 2.0 * old
    change = (sign * field < load(replicas, (_TEMPERATURE, group)) * noise) * sign
    store(states, (i, group), old + change)
    store(replicas, (_ENERGY, group), load(replicas, (_ENERGY, group)) + change * field)


@device
def _sweep(problem: Any, states: Any, replicas: Any, noise: Any, draw: int) -> int:
    linear, starts, columns, couplings = problem
    for i in range(len(linear)):
        a = b = c = d = spread(load(linear, i), states)
        for entry in range(load(starts, i), load(starts, i + 1)):
            j, coupling = load(columns, entry), load(couplings, entry)
            a += coupling * load(states, (j, 0))
            b += coupling * load(states, (j, 1))
            c += coupling * load(states, (j, 2))
            d += coupling * load(states, (j, 3))
        draw = next_draw(draw)
        first = (draw >> 16) % _NOISE
        _draw(states, i, 0, a, replicas, load(noise, first))
        _draw(states, i, 1, b, replicas, load(noise, first + 1))
        _draw(states, i, 2, c, replicas, load(noise, first + 2))
        _draw(states, i, 3, d, replicas, load(noise, first + 3))
    return draw


@kernel
def tempering(first: int, end: int, stop: Any, problem: Any, plan: Any, state: Any) -> None:
    (ladder, factors, noise, draw), (states, replicas, holders, best) = plan, state
    lowest = np.inf
    for sweep in range(len(factors) if first < end else 0):
        if stop[0]:
            return
        for rung in range(REPLICAS):
            put(replicas, (_TEMPERATURE, 0, holders[rung]), factors[sweep] * ladder[rung])
        draw = _sweep(problem, states, replicas, noise, draw)
        for replica in range(REPLICAS):
            if load(replicas, (_ENERGY, 0, replica)) < lowest:
                lowest = load(replicas, (_ENERGY, 0, replica))
                for i in range(len(best)):
                    put(best, i, load(states, (i, 0, replica)))
        for rung in range(sweep & 1, REPLICAS - 1, 2):  # Neighbours on the ladder may exchange their temperatures.
            colder, hotter = holders[rung], holders[rung + 1]
            gain = load(replicas, (_ENERGY, 0, hotter)) - load(replicas, (_ENERGY, 0, colder))
            if gain * (1 / ladder[rung] - 1 / ladder[rung + 1]) < factors[sweep] * load(
                noise, ((draw >> 16) % _NOISE, rung)
            ):
                holders[rung], holders[rung + 1] = hotter, colder


def temper(linear: Floats, couplings: Any, ladder: Floats, sweeps: int, rng: np.random.Generator) -> Codes:
    """Return the best state that was seen, and then each replica's last, quenched. Shape (1 + REPLICAS, variables).

    Args:
        linear: a.
        couplings: J, as a SciPy CSR array.
        ladder: The temperature of each replica, rising.
        sweeps: The passes over all variables.
        rng: For the starting states and the noise.
    """
    size, starts = len(linear), rng.integers(0, 2, (len(linear), REPLICAS))
    states, replicas, noise = scratch(size, 4), scratch(2, 4), scratch(_NOISE + 4)
    states.reshape(size, -1)[:], noise[:] = starts, rng.standard_exponential(noise.shape)
    replicas[_ENERGY].flat = (starts * (linear[:, None] + couplings @ starts / 2)).sum(axis=0)
    cooling = np.geomspace(3, 1, sweeps // 4)  # A quenched start would leave the cold replicas stuck.
    factors = np.concatenate([cooling, np.ones(sweeps - len(cooling)), np.zeros(_QUENCH)])
    problem = linear, couplings.indptr.astype(np.int64), couplings.indices.astype(np.int32), couplings.data
    best, seconds = np.zeros(size, np.uint8), len(factors) * (3e-8 * size + 3e-9 * couplings.nnz)
    arguments = (
        problem,
        (ladder, factors, noise, int(rng.integers(2**31))),
        (states, replicas, np.arange(REPLICAS), best),
    )
    over_rows(tempering, 1, lambda: arguments, seconds, seconds)
    return np.vstack([best, states.reshape(size, -1).T.astype(np.uint8)])
