"""The tree of a QUBO, built for one row in each lane, and its depth-first search.

On binary h, hᵢ² = hᵢ. So for any d, A = G + diag(d) and b + d/2 give the same energies as G and b. If A = LLᵀ, the
energy is ‖Lᵀh − y‖² less a constant, with y = L⁻¹(b + d/2): a sum of squares, one more for each variable fixed, from
the last to the first. A partial sum is a bound. The choice of d and of the order costs time, never correctness.

Arrays end in the lane axis. `matrix` has shape (rank + SPARE_ROWS, rank, lanes), and `work` holds the vectors below.
They are float64 for the exact search, and float32 for the beam search, which shares `prepare` and `factorize`.
"""

import math
from typing import Any

import numpy as np

from qnbmf.annealers.kernels.lanes import device, load, put, scratch, spread, store
from qnbmf.qubo import Floats

# By variable: b; the starting code; the relaxed solution x; x a sweep earlier; half its gradient; d; 1/Aᵢᵢ.
TARGET, START, RELAXED, PREVIOUS, GRADIENT, SHIFT, INVERSE = range(7)
# By level of the tree: what is left of Aᵢᵢ; the variable; the rounded x; the starting code; one column of A. Last, the
# cost to beat.
PIVOT, ORDER, ROUNDED, BEST, COLUMN, BOUND, VECTORS = range(7, 14)
_ORIGIN = GRADIENT  # A factorization no longer needs the gradient.

SPARE_ROWS = 6  # Below a matrix, for y and because rows are taken six at a time.
LEVEL_BITS = 12  # A level fits in so many.


def new_schedule(sweeps: int, bend: Any = 0.0, price: Any = 0.0, momentum: float = 0.5, pace: float = 1.0) -> Floats:
    """Return the settings of each sweep of `relax`, and of a last one that only measures the gradient.

    Args:
        sweeps: The passes over all variables.
        bend: The fraction of Aᵢᵢ that is taken off the curvature, below 1. It drives x to the corners.
        price: A cost for each xᵢ, as a fraction of Aᵢᵢ. It favours sparse codes.
        momentum: The fraction of the last sweep's move that is repeated before the next.
        pace: Above 1, each move overshoots.
    """
    schedule = np.zeros((sweeps + 1, 4))
    schedule[2 : sweeps - 1, 0] = momentum
    schedule[:sweeps, 1], schedule[:sweeps, 2], schedule[:sweeps, 3] = pace, bend, price
    return schedule


def new_tree(rank: int) -> tuple[Any, ...]:
    """Return `matrix`, `work`, and the stack and costs of a depth-first search."""
    stack = np.zeros((2, rank + 1), np.int32)
    return scratch(rank + SPARE_ROWS, rank), scratch(VECTORS, rank + SPARE_ROWS), stack, np.zeros(rank + 1)


@device
def six_dots(matrix: Any, row: int, vectors: Any, vector: int, length: int) -> Any:
    """Return the products of six rows of `matrix`, from `row` on, with the first `length` entries of one vector."""
    a = b = c = d = e = f = spread(0.0, vectors)
    for j in range(length):
        x = load(vectors, (vector, j))
        a += load(matrix, (row, j)) * x
        b += load(matrix, (row + 1, j)) * x
        c += load(matrix, (row + 2, j)) * x
        d += load(matrix, (row + 3, j)) * x
        e += load(matrix, (row + 4, j)) * x
        f += load(matrix, (row + 5, j)) * x
    return a, b, c, d, e, f


@device
def _sweep(gram: Any, work: Any, rank: int, pace: float, bend: float, price: float) -> None:
    for top in range(0, rank, 6):
        a, b, c, d, e, f = six_dots(gram, top, work, RELAXED, rank)
        for i in range(top, min(top + 6, rank)):
            x, rate = load(work, (RELAXED, i)), pace * load(work, (INVERSE, i))
            gradient = a + (load(work, (SHIFT, i)) * (x - 0.5) - load(work, (TARGET, i)))
            moved = min(max(x + pace * (bend * (x - 0.5) - price) - gradient * rate, 0.0), 1.0)
            store(work, (RELAXED, i), moved)
            store(work, (GRADIENT, i), gradient)
            step = moved - x
            a = b + load(gram, (i + 1, i)) * step
            b = c + load(gram, (i + 2, i)) * step
            c = d + load(gram, (i + 3, i)) * step
            d = e + load(gram, (i + 4, i)) * step
            e = f + load(gram, (i + 5, i)) * step


@device
def relax(grams: Any, matrix: Any, work: Any, schedule: Any) -> None:
    """Move x towards the minimum of the shifted energy over [0, 1]ᵏ by coordinate descent. Leave half its gradient."""
    rank = grams.shape[2]
    for sweep in range(len(schedule)):
        momentum, bend, price = load(schedule, (sweep, 0)), load(schedule, (sweep, 2)), load(schedule, (sweep, 3))
        for i in range(rank):
            x = load(work, (RELAXED, i))
            store(work, (RELAXED, i), min(max(x + momentum * (x - load(work, (PREVIOUS, i))), 0.0), 1.0))
            store(work, (PREVIOUS, i), x)
        pace = load(schedule, (sweep, 1)) / (1 - bend)
        if len(grams) == 1:
            _sweep(grams[0], work, rank, pace, bend, price)
        else:
            _sweep(matrix, work, rank, pace, bend, price)


@device
def tighten(work: Any, rank: int) -> None:
    """Add to d what leaving its bound costs each variable. The tree then stays centred on x, and is far steeper."""
    for i in range(rank):
        x = load(work, (RELAXED, i))
        pull = 2.0 * abs(load(work, (GRADIENT, i))) * (x * (1.0 - x) < 1e-9)
        store(work, (SHIFT, i), load(work, (SHIFT, i)) + pull)
        store(work, (ORDER, i), i)


@device
def _four_lanes(work: Any, vector: int, i: int, lane: int) -> tuple[int, int, int, int]:
    a, b = load(work, (vector, i, lane)), load(work, (vector, i, lane + 1))
    return int(a), int(b), int(load(work, (vector, i, lane + 2))), int(load(work, (vector, i, lane + 3)))


@device
def _place(grams: Any, first: int, last: int, matrix: Any, work: Any, rank: int, level: int) -> None:
    """Bring to `level` each lane's variable from the level in `_ORIGIN`. Write its column of A, with b + d/2 below.

    The lanes have the matrices from `first` to `last`. They are taken four at a time, since the loops are short.
    """
    for lane in range(work.shape[2]):
        origin = int(load(work, (_ORIGIN, 0, lane)))
        for vector in range(PIVOT, ORDER + 1):
            held = load(work, (vector, level, lane))
            put(work, (vector, level, lane), load(work, (vector, origin, lane)))
            put(work, (vector, origin, lane), held)
        variable = int(load(work, (ORDER, level, lane)))
        put(work, (COLUMN, rank, lane), load(work, (TARGET, variable, lane)) + load(work, (SHIFT, variable, lane)) / 2)
    for lane in range(0, work.shape[2], 4):
        origins, variables = _four_lanes(work, _ORIGIN, 0, lane), _four_lanes(work, ORDER, level, lane)
        for j in range(level):
            for n in range(4):
                held = load(matrix, (level, j, lane + n))
                put(matrix, (level, j, lane + n), load(matrix, (origins[n], j, lane + n)))
                put(matrix, (origins[n], j, lane + n), held)
        for i in range(level + 1, rank):
            others = _four_lanes(work, ORDER, i, lane)
            for n in range(4):
                put(work, (COLUMN, i, lane + n), load(grams, (min(first + lane + n, last), variables[n], others[n])))


@device
def restate(matrix: Any, work: Any, rank: int) -> None:
    """Restate L and y in flips u of the rounded x, so that the cost is ‖Lᵀu − y‖², and set the bound to the start's."""
    for level in range(rank):
        for lane in range(work.shape[2]):
            variable = int(load(work, (ORDER, level, lane)))
            put(work, (ROUNDED, level, lane), load(work, (RELAXED, variable, lane)) > 0.5)
            put(work, (BEST, level, lane), load(work, (START, variable, lane)))
    cost = spread(0.0, work)
    for j in range(rank):
        rounded = start = load(matrix, (rank, j))
        for i in range(j, rank):
            entry, bit = load(matrix, (i, j)), load(work, (ROUNDED, i))
            rounded -= bit * entry
            start -= load(work, (BEST, i)) * entry
            store(matrix, (i, j), entry - 2.0 * bit * entry)
        store(matrix, (rank, j), rounded)
        cost += start * start
    store(work, (BOUND, 0), cost)


@device
def factorize(grams: Any, first: int, end: int, matrix: Any, work: Any, rank: int, sort: bool) -> None:
    """Write to `matrix` each lane's L for the first `rank` variables of its order, with y as a last row.

    With `sort`, the smallest pivot is taken first, which leaves the best determined variables for the root.
    """
    last = 0 if len(grams) == 1 else end - 1
    for lane in range(work.shape[2]):
        own = min(first + lane, last)
        for i in range(rank):
            variable = int(load(work, (ORDER, i, lane)))
            put(work, (PIVOT, i, lane), load(grams, (own, variable, variable)) + load(work, (SHIFT, variable, lane)))
    for j in range(rank):
        least, origin = load(work, (PIVOT, j)), spread(j, work)
        for i in range(j + 1, rank if sort else 0):
            origin = max(origin, (load(work, (PIVOT, i)) < least) * i)
            least = min(load(work, (PIVOT, i)), least)
        store(work, (_ORIGIN, 0), origin)
        _place(grams, first, last, matrix, work, rank, j)
        root = math.sqrt(least)
        store(matrix, (j, j), root)
        inverse = 1.0 / root
        for top in range(j + 1, rank + 1, 6):
            dots = six_dots(matrix, top, matrix, j, j)
            for n in range(6):
                store(matrix, (top + n, j), (load(work, (COLUMN, top + n)) - dots[n]) * inverse)
        for i in range(j + 1, rank):
            store(work, (PIVOT, i), load(work, (PIVOT, i)) - load(matrix, (i, j)) * load(matrix, (i, j)))


@device
def keep(work: Any, flips: Any, count: int, code: Any, lane: int) -> None:
    """Write to `code` the rounded x with the first `count` levels of `flips` flipped."""
    for level in range(len(code)):
        code[int(load(work, (ORDER, level, lane)))] = load(work, (ROUNDED, level, lane)) > 0.5
    for t in range(count):
        code[int(load(work, (ORDER, load(flips, t), lane)))] ^= 1


@device
def search(matrix: Any, work: Any, lane: int, stack: Any, costs: Any, code: Any, nodes: int, stop: Any) -> bool:
    """Search depth first, the cheaper child first, for a better code than `code`. Return whether the search ended.

    `stack[0]` lists the flipped levels on the path. `stack[1]` and `costs` hold the children not yet visited.
    """
    rank, flips, waiting = len(code), stack[0], stack[1]
    best = load(work, (BOUND, 0, lane))
    level, cost, count, top = rank - 1, 0.0, 0, 0
    while True:
        nodes -= level
        while level >= 0:
            miss = load(matrix, (rank, level, lane))
            for t in range(count):
                miss -= load(matrix, (load(flips, t), level, lane))
            other = miss - load(matrix, (level, level, lane))
            kept, flipped = cost + miss * miss, cost + other * other
            flip = flipped < kept
            cost, dearer = (flipped, kept) if flip else (kept, flipped)
            if not cost < best:
                break
            put(waiting, top, (count << LEVEL_BITS | level) << 1 | (not flip))
            put(costs, top, dearer)
            top += dearer < best
            put(flips, count, level)
            count += flip
            level -= 1
        nodes += level - 1
        if level < 0:
            best = work[BOUND, 0, lane] = cost
            keep(work, flips, count, code, lane)
        while top > 0 and not load(costs, top - 1) < best:
            top -= 1
        if top == 0 or nodes <= 0 or load(stop, 0):
            return top == 0
        top -= 1
        entry, cost = load(waiting, top), load(costs, top)
        level, count = entry >> 1 & (1 << LEVEL_BITS) - 1, entry >> 1 + LEVEL_BITS
        put(flips, count, level)
        count += entry & 1
        level -= 1


@device
def prepare(problem: Any, first: int, end: int, matrix: Any, work: Any) -> None:
    """Load the rows from `first` on into the lanes, and relax them. Lanes past `end` repeat the last row."""
    grams, shifts, correlations, codes, schedule = problem
    rank, shared = correlations.shape[1], len(grams) == 1
    for lane in range(work.shape[2]):
        row = min(first + lane, end - 1)
        own = 0 if shared else row
        for i in range(rank):
            put(work, (TARGET, i, lane), load(correlations, (row, i)))
            put(work, (START, i, lane), load(codes, (row, i)))
            put(work, (SHIFT, i, lane), load(shifts, (own, i)))
            put(work, (INVERSE, i, lane), load(grams, (own, i, i)))
            for j in range(0 if shared else rank):
                put(matrix, (i, j, lane), load(grams, (row, i, j)))
    for i in range(rank):
        store(work, (RELAXED, i), load(work, (START, i)))
        store(work, (INVERSE, i), 1.0 / (load(work, (INVERSE, i)) + load(work, (SHIFT, i))))
    relax(grams, matrix, work, schedule)
