"""One pass of the beam search, in float32: relax each row, and search a tree of its least decided variables."""

import math
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from qnbmf.annealers.kernels import exact, flips, lockstep
from qnbmf.annealers.kernels.convex import Convex
from qnbmf.annealers.kernels.exact import BEST, COLUMN, GRADIENT, INVERSE, ORDER, PIVOT, RELAXED, SHIFT, TARGET
from qnbmf.annealers.kernels.lanes import LANES, device, in_blocks, load, put, scratch, spread, store
from qnbmf.annealers.kernels.running import kernel, over_rows
from qnbmf.qubo import Codes, Floats

Rows: TypeAlias = NDArray[np.intp]

_ROWS = 2 * LANES  # At a time.
_TINY = 1e-12  # The least d, as a fraction of A's largest entry.
_ROUNDING = 4 * 2.0**-24  # Times (Σ √Aᵢᵢ)², this is about 100 times the most that a cost was seen to lose.
_ONLY_GRADIENT = exact.new_schedule(0)


@dataclass(frozen=True)
class Pass:
    """One relaxation and one tree for each row.

    Attributes:
        window: The most variables in the tree. The others are rounded.
        width: Of the beam.
        schedule: Of the relaxation, which goes on from the last pass's point.
        patience: Of the tabu search of all variables that follows the beam.
    """

    window: int
    width: int
    schedule: Floats
    patience: int = 0

    @property
    def bend(self) -> float:
        """The bend at which the relaxation ends."""
        return float(self.schedule[-2, 2])


@device
def _weigh(work: Any, rank: int, bend: float) -> Any:
    """Set each variable's firmness in `COLUMN`, and its d in `BEST`. Return a bound on the rounding of a cost.

    As in `exact.tighten`, d holds what leaving its bound costs a variable. It also grows as x comes near a bound.
    """
    length = spread(0.0, work)
    for i in range(rank):
        lean, least = load(work, (RELAXED, i)) - 0.5, load(work, (SHIFT, i))
        diagonal, at_bound = 1.0 / load(work, (INVERSE, i)), abs(lean) > 0.49999
        pull = -4.0 * lean * load(work, (GRADIENT, i))
        pressure = max(pull, 0.0) * at_bound
        shift = pressure + min(0.3 * pressure, 5.0 * least) + least * (0.6 + 45.0 * (lean * lean) * (lean * lean))
        store(work, (COLUMN, i), max(pull + bend * diagonal, 0.0) * at_bound / least + 15.0 * abs(lean))
        store(work, (BEST, i), shift)
        store(work, (SHIFT, i), 0.0)
        length += math.sqrt(diagonal + shift)
    return _ROUNDING * length * length


@device
def _frame(work: Any, rank: int, window: int) -> None:
    """Put the `window` least firm variables first in the order. Set x to zero in those, and round it in the others."""
    for i in range(rank):  # A variable's place is the number of those that are less firm.
        place, firmness = spread(i, work), load(work, (COLUMN, i))
        for j in range(i if window < rank else 0):
            passes = firmness < load(work, (COLUMN, j))
            place -= passes
            store(work, (PIVOT, j), load(work, (PIVOT, j)) + passes)
        store(work, (PIVOT, i), place)
    for i in range(rank):
        for lane in range(_ROWS):
            put(work, (ORDER, int(load(work, (PIVOT, i, lane))), lane), i)
        store(work, (RELAXED, i), (load(work, (PIVOT, i)) > window - 1) * (load(work, (RELAXED, i)) > 0.5))


@kernel
def window_search(first: int, end: int, stop: Any, problem: Any, original: Any, plan: Any, out: Any, room: Any) -> None:
    (grams, _, _, points, _), (blocks, correlations, codes), (proven, prospects) = problem, original, out
    (shape, only_gradient, bend, patience), (matrix, work, nodes, state, trial) = plan, room
    rank, window = points.shape[1], len(shape[0])
    for top in range(first, end, _ROWS):
        exact.prepare(problem, top, end, matrix, work)
        for lane in range(min(_ROWS, end - top)):
            for i in range(rank):
                put(points, (top + lane, i), load(work, (RELAXED, i, lane)))
        rounding = _weigh(work, rank, bend)
        _frame(work, rank, window)
        if window < rank:  # Move the rounded variables into b.
            exact.relax(grams, matrix, work, only_gradient)
            for i in range(rank):
                store(work, (TARGET, i), 0.0 - load(work, (GRADIENT, i)))
        for i in range(rank):
            store(work, (SHIFT, i), load(work, (BEST, i)))
        exact.factorize(grams, top, end, matrix, work, window, window > 0)
        cost, bound, likely = lockstep.descend(matrix, work, nodes, shape, stop)
        if stop[0]:
            return
        store(work, (COLUMN, 0), 1.0001 * cost + rounding < bound)
        store(work, (COLUMN, 1), likely / cost)
        for lane in range(min(_ROWS, end - top)):
            row = top + lane
            for i in range(rank):
                put(trial, i, load(work, (RELAXED, i, lane)))
            for level in range(window):
                put(trial, int(load(work, (ORDER, level, lane))), load(work, (BEST, level, lane)))
            gram = blocks[0 if len(blocks) == 1 else row]
            best = flips.begin(gram, correlations[row], codes[row], state)
            flips.descend(gram, state, codes[row], flips.begin(gram, correlations[row], trial, state), best, patience)
            proven[row] = window == rank and load(work, (COLUMN, 0, lane)) > 0
            prospects[row] = load(work, (COLUMN, 1, lane))


class Search:
    """A batch between passes. Codes are compared in float64, so none gets worse.

    Attributes:
        codes: The best so far, shape (rows, rank).
        proven: Whether a tree of all variables has shown that a code is the best by more than float32's rounding.
        prospects: The least that the nodes which the last beam dropped were likely to cost, over what its leaf did.
        points: The relaxation's x, shape (rows, rank). It starts at the best point whose entries are all equal, which
            saves most sweeps where parts overlap.
    """

    def __init__(self, convex: Convex, correlations: Floats, start: Codes) -> None:
        rank = start.shape[1]
        scales = convex.diagonals.max(axis=1, keepdims=True)
        # The d of an indefinite G is large, and is moved into G, but for a little that the trees may vary.
        moved = np.where(convex.indefinite[:, None], convex.shifts - 0.01 * convex.diagonals, 0)
        shifts = (convex.shifts - moved) / scales
        targets = (correlations + moved / 2 if moved.any() else correlations) / scales
        if convex.lone.any():  # Those variables are decided, and so must be the firmest.
            shifts, targets = np.where(convex.lone, 0, shifts), np.where(convex.lone, np.sign(targets), targets)
        self._shifts = shifts.clip(_TINY).astype(np.float32)
        self._targets = np.empty(targets.shape, np.float32)
        targets.clip(-2 * rank, 2 * rank, out=self._targets)  # Beyond, a variable is decided anyway.
        self._grams = np.divide(convex.grams, scales[:, None], out=np.empty(convex.grams.shape, np.float32))
        self._grams[:, range(rank), range(rank)] = (convex.grams.diagonal(axis1=1, axis2=2) + moved) / scales
        self._blocks, self._correlations = in_blocks(convex.grams[:, :rank]), correlations
        coupled = self._targets * ~convex.lone if convex.lone.any() else self._targets
        level = coupled.sum(axis=1) / self._grams.sum(axis=2).sum(axis=1).clip(_TINY)
        self.points = np.repeat(level.clip(0, 1)[:, None], rank, axis=1)
        self.codes, self.proven = start.copy(), np.zeros(len(start), np.bool_)
        self.prospects = np.zeros(len(start))

    def run(self, rows: Rows, plan: Pass) -> None:
        """Take some rows, in rising order, through a pass."""
        if not len(rows):
            return
        rank, is_shared = self.codes.shape[1], len(self._grams) == 1
        window, side = min(plan.window, rank), min(plan.window, rank) if is_shared else rank
        taken = slice(None) if len(rows) == len(self.codes) else rows  # A slice copies nothing.
        own = slice(None) if is_shared else taken
        grams, blocks = self._grams[own], self._blocks[own]
        points, codes = self.points[taken], self.codes[taken]
        problem = grams, self._shifts[own], self._targets[taken], points, plan.schedule
        original, out = (blocks, self._correlations[taken], codes), (self.proven[taken], np.empty(len(rows)))
        steps = lockstep.shape_of_beam(window, plan.width), _ONLY_GRADIENT, plan.bend, plan.patience

        def arguments() -> tuple[Any, ...]:
            matrix = scratch(side + exact.SPARE_ROWS, side | 1, dtype=np.float32)  # Odd rows spread over the cache.
            work, state = scratch(exact.VECTORS, rank + 8, dtype=np.float32), scratch(flips.VECTORS, blocks.shape[2])
            room = matrix, work, lockstep.new_nodes(window, plan.width), state, np.zeros(rank, np.uint8)
            return problem, original, steps, out, room

        seconds = 2e-11 * (len(plan.schedule) * rank**2 + window**3) + 1e-9 * window * (30 + plan.width)
        over_rows(window_search, len(rows), arguments, seconds, 4 * seconds, together=_ROWS)
        self.points[taken], self.codes[taken] = points, codes
        self.proven[taken], self.prospects[taken] = out
