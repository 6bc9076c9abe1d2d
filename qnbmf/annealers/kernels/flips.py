"""Searches by single flips, for one row at a time, with the variables across the lanes.

`gram` is in blocks. `state` holds three vectors in blocks: the field 2(Gh − b), the sign 1 − 2h, and G's diagonal.
Flipping variable i changes the energy by Gᵢᵢ + signᵢ × fieldᵢ.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from qnbmf.annealers.kernels.lanes import LANES, device, in_blocks, load, scratch, spread, store
from qnbmf.annealers.kernels.running import kernel, over_rows
from qnbmf.qubo import Codes, Floats, QuboBatch

FIELD, SIGN, DIAGONAL, BARRED, NEXT, VECTORS = range(6)

_NOISE = 2**14  # A table of random numbers holds this many, and the rank more.
_COOLING = 1 / 200  # The last temperature of an anneal, as a fraction of the first.


@device
def next_draw(draw: int) -> int:
    """Advance a linear congruential generator of 31 bits, whose upper 15 choose offsets in tables of random numbers."""
    return (draw * 1103515245 + 12345) & 0x7FFFFFFF


@device
def _flip(gram: Any, state: Any, i: int) -> float:
    """Flip variable i, and return the change in energy."""
    block, lane = i >> 3, i & 7
    sign = load(state, (SIGN, block, lane))
    change = load(state, (DIAGONAL, block, lane)) + sign * load(state, (FIELD, block, lane))
    state[SIGN, block, lane] = -sign
    for other in range(state.shape[1]):
        store(state, (FIELD, other), load(state, (FIELD, other)) + 2 * sign * load(gram, (i, other)))
    return change


@device
def begin(gram: Any, correlation: Any, code: Any, state: Any) -> float:
    """Set `state` to `code`, and return its energy."""
    for i in range(len(code)):
        block, lane = i >> 3, i & 7
        state[FIELD, block, lane], state[SIGN, block, lane] = -2 * load(correlation, i), 1
        state[DIAGONAL, block, lane] = load(gram, (i, block, lane))
    for i in range(len(code), state.shape[1] * LANES):
        state[DIAGONAL, i >> 3, i & 7] = math.inf
    energy = 0.0
    for i in range(len(code)):
        if load(code, i):
            energy += _flip(gram, state, i)
    return energy


@device
def _write(state: Any, code: Any) -> None:
    for i in range(len(code)):
        code[i] = load(state, (SIGN, i >> 3, i & 7)) < 0


@device
def descend(gram: Any, state: Any, code: Any, energy: float, best: float, patience: int) -> float:
    """Take the best flip while one helps, and up to `patience` more in a row that do not, as a tabu search.

    A state below the energy `best` is written to `code`. Return the lowest energy. The longer a search has been idle,
    the more the time for which a flip is barred varies, which breaks cycles.
    """
    for block in range(state.shape[1]):
        store(state, (BARRED, block), 0.0)
    tenure, spare, idle = min(7, len(code) // 2), 1 + min(len(code) // 8, 8), 0
    for step in range(1, 20 * (len(code) + patience)):  # The bound matters only where rounding makes a cycle.
        least, where = spread(1e300, state), spread(0.0, state)
        for block in range(state.shape[1]):
            change = load(state, (DIAGONAL, block)) + load(state, (SIGN, block)) * load(state, (FIELD, block))
            if idle:
                change += 1e300 * (step < load(state, (BARRED, block)))
            where = max(where, (change < least) * block)
            least = min(change, least)
        store(state, (NEXT, 0), least)
        lane, lowest = 0, load(state, (NEXT, 0, 0))
        for other in range(1, LANES):
            value = load(state, (NEXT, 0, other))
            lane, lowest = (other if value < lowest else lane), min(value, lowest)
        if not lowest < 0:
            if energy < best:
                idle = 0 if best - energy > 1e-12 * abs(energy) else idle  # Rounding alone is no gain.
                best = energy
                _write(state, code)
            if idle >= patience or not lowest < 1e299:
                break
            idle += 1
        store(state, (NEXT, 0), where)
        block = int(load(state, (NEXT, 0, lane)))
        state[BARRED, block, lane] = step + 1 + tenure + (next_draw(step * step) >> 16) % min(1 + idle // 32, spare)
        energy += _flip(gram, state, block * LANES + lane)
    return best


@device
def anneal(gram: Any, correlation: Any, state: Any, code: Any, best: float, hot: float, plan: Any, stop: Any) -> None:
    """Once a read, cool a random state by Metropolis sweeps at `hot` times the schedule. Write one that ends below the
    energy `best` to `code`, after a descent if the plan says so.

    A flip is taken if it costs less than the temperature times an exponential random number. Each sweep reads those
    from `noise`, at its own offset. All rows see the same numbers, so a row's result depends on that row alone.
    """
    starts, schedule, noise, draw, polish = plan
    for read in range(len(starts)):
        energy = begin(gram, correlation, starts[read], state)
        for sweep in range(len(schedule)):
            if load(stop, 0):
                return
            draw = next_draw(draw)
            heat, first = hot * load(schedule, sweep), (draw >> 16) % _NOISE
            for i in range(len(code)):
                block, lane = i >> 3, i & 7
                pull = load(state, (SIGN, block, lane)) * load(state, (FIELD, block, lane))
                if load(state, (DIAGONAL, block, lane)) + pull < heat * load(noise, first + i):
                    energy += _flip(gram, state, i)
        if polish:
            best = descend(gram, state, code, energy, best, 0)
        elif energy < best:
            best = energy
            _write(state, code)


@kernel
def flip_search(first: int, end: int, stop: Any, problem: Any, plan: Any, patience: int, state: Any) -> None:
    grams, heats, correlations, codes = problem
    for row in range(first, end):
        if not stop[0]:
            own, code, best = 0 if len(grams) == 1 else row, codes[row], math.inf
            if plan[-1]:
                energy = begin(grams[own], correlations[row], code, state)
                best = descend(grams[own], state, code, energy, energy, patience)
            anneal(grams[own], correlations[row], state, code, best, heats[own], plan, stop)


def _run(batch: QuboBatch, heats: Floats, plan: tuple[Any, ...], patience: int) -> Codes:
    blocks, codes = in_blocks(batch.gram.reshape(-1, batch.rank, batch.rank)), batch.first_codes()
    problem = blocks, heats, batch.correlation, codes
    least = 3e-9 * (batch.rank * (1 + patience) + plan[0].size * len(plan[1]))

    def arguments() -> tuple[Any, ...]:
        return problem, plan, patience, scratch(VECTORS, blocks.shape[2])

    over_rows(flip_search, len(batch), arguments, least, least * batch.rank)
    return codes


def descended(batch: QuboBatch, patience: int) -> Codes:
    """Return the codes that steepest descent reaches from the batch's start."""
    no_reads = np.zeros((0, batch.rank), np.uint8), np.zeros(0), np.zeros(0), 0, True
    return _run(batch, np.zeros(len(batch)), no_reads, patience)


def annealed(
    batch: QuboBatch, reads: int, sweeps: int, seed: int, beta_range: Sequence[float] | None = None, *, polish: bool
) -> Codes:
    """Return the best of `reads` anneals of each row, cooled geometrically over a range of inverse temperatures.

    With `polish`, the batch's start competes too, and every candidate first descends to a local minimum.
    """
    grams, rng = batch.gram.reshape(-1, batch.rank, batch.rank), np.random.default_rng(seed)
    if beta_range is None:
        heats, cooling = np.sqrt(np.einsum("nij,nij->n", grams, grams) / batch.rank) / 2, _COOLING
    else:
        heats, cooling = np.full(len(grams), 1 / beta_range[0]), beta_range[0] / beta_range[1]
    schedule = cooling ** np.linspace(1, 0, sweeps)[::-1]  # A single sweep is cold.
    starts, noise = rng.integers(0, 2, (reads, batch.rank), np.uint8), rng.standard_exponential(_NOISE + batch.rank)
    return _run(batch, heats, (starts, schedule, noise, int(rng.integers(2**31)), polish), 0)
