"""The kernels of the exact search, and their calls from Python."""

from typing import Any

import numpy as np

from qnbmf.annealers.kernels import exact
from qnbmf.annealers.kernels.beam import beam, descend, new_room, write_leaf
from qnbmf.annealers.kernels.convex import Convex
from qnbmf.annealers.kernels.lanes import LANES
from qnbmf.annealers.kernels.refining import new_moments, refine
from qnbmf.annealers.kernels.running import kernel, over_rows
from qnbmf.qubo import Codes, Flags, Floats

# A step is a way and a size: depth first within a number of nodes; a beam of a width; or breadth first, giving up on a
# level that is wider.
DEPTH, BEAM, BREADTH = range(3)
Steps = list[tuple[int, int]]

_NODE = 5e-9  # Seconds, roughly.


@kernel
def tree_search(first: int, end: int, stop: Any, problem: Any, plan: Any, proven: Any, tree: Any, rooms: Any) -> None:
    grams, _, correlations, codes, _ = problem
    steps, temperatures, sweeps = plan
    (matrix, work, stack, costs), (room, moments) = tree, rooms
    rank = correlations.shape[1]
    for row in range(first, end, LANES):
        exact.prepare(problem, row, end, matrix, work)
        exact.tighten(work, rank)
        for lane in range(min(LANES, end - row) if sweeps else 0):
            own = 0 if len(grams) == 1 else row + lane
            refine(moments, grams[own], work, lane, rank, temperatures[own], sweeps)
        exact.factorize(grams, row, end, matrix, work, rank, sweeps == 0)
        exact.restate(matrix, work, rank)
        for lane in range(min(LANES, end - row)):
            code = codes[row + lane]
            for step in range(len(steps)):
                way, size = steps[step, 0], steps[step, 1]
                if stop[0]:
                    return
                if way == DEPTH:
                    proven[row + lane] = exact.search(matrix, work, lane, stack, costs, code, size, stop)
                else:
                    proven[row + lane] = beam(matrix, work, lane, size, way == BEAM, room, stack[0], code)
                if proven[row + lane]:
                    break


@kernel
def enumeration(first: int, end: int, stop: Any, problem: Any, plan: Any, found: Any, tree: Any, room: Any) -> None:
    (margin, width, persist), (leaves, outcome), (matrix, work, stack, _) = plan, found, tree
    rank = leaves.shape[1]
    for row in range(first, end):  # There is one, in the first lane.
        exact.prepare(problem, row, end, matrix, work)
        exact.tighten(work, rank)
        exact.factorize(problem[0], row, end, matrix, work, rank, True)
        exact.restate(matrix, work, rank)
        outcome[0], outcome[1] = descend(matrix, row, rank, work[exact.BOUND, 0, row] + margin, width, persist, room)
        for leaf in range(outcome[0]):
            write_leaf(room, leaf, work, stack[0], leaves[leaf], row)


@kernel
def relaxation(first: int, end: int, stop: Any, problem: Any, points: Any, tree: Any) -> None:
    matrix, work, _, _ = tree
    for row in range(first, end, LANES):
        if not stop[0]:
            exact.prepare(problem, row, end, matrix, work)
            for lane in range(min(LANES, end - row)):
                for i in range(points.shape[1]):
                    points[row + lane, i] = work[exact.RELAXED, i, lane]


def _problem(convex: Convex, correlations: Floats, codes: Codes, sweeps: int) -> tuple[Any, ...]:
    return convex.grams, convex.shifts, correlations, codes, exact.new_schedule(sweeps)


def search(
    convex: Convex, correlations: Floats, codes: Codes, steps: Steps, temperature: float = 0.0, sweeps: int = 0
) -> Flags:
    """Improve `codes` in place by taking each row through `steps` until one proves it. Return which rows are proven.

    With `sweeps`, the tree is refined first, at a `temperature` that is a fraction of the median diagonal entry.
    """
    (rows, rank), problem = codes.shape, _problem(convex, correlations, codes, convex.sweeps)
    steps = [(way, size if way == DEPTH else min(size, 16 << rank)) for way, size in steps if size > 0]
    temperatures = temperature * np.median(convex.diagonals, axis=1) if sweeps else np.zeros(0)
    plan = np.array(steps, np.int64).reshape(-1, 2), temperatures, sweeps
    proven = np.zeros(rows, np.bool_)
    width = max((size for way, size in steps if way != DEPTH), default=1)

    def arguments() -> tuple[Any, ...]:
        return problem, plan, proven, exact.new_tree(rank), (new_room(rank, width), new_moments(rank if sweeps else 0))

    least = 2e-9 * rank**2 + 1e-10 * (sweeps and sweeps + 2) * rank**3
    nodes = sum(min(2 << rank, size * (1 if way == DEPTH else rank)) for way, size in steps)
    over_rows(tree_search, rows, arguments, least, least + 1e-10 * rank**3 + _NODE * nodes)
    return proven


def codes_near(
    convex: Convex, correlation: Floats, code: Codes, margin: float, width: int, *, persist: bool
) -> tuple[Codes, bool]:
    """Return codes of one QUBO whose energy is less than `margin` above that of `code`, and whether that is all.

    `width` and `persist` are those of the breadth-first search.
    """
    rank, problem = len(code), _problem(convex, correlation[None], code[None].copy(), convex.sweeps)
    leaves, outcome = np.empty((2 * width, rank), np.uint8), np.zeros(2, np.int64)
    arguments = problem, (float(margin), width, persist), (leaves, outcome), exact.new_tree(rank), new_room(rank, width)
    over_rows(enumeration, 1, lambda: arguments, _NODE * rank, _NODE * rank * width)
    return leaves[: outcome[0]], bool(outcome[1])


def relax(convex: Convex, correlations: Floats, codes: Codes, sweeps: int) -> Floats:
    """Descend from `codes` towards the minimum over [0, 1]ᵏ. Return the points that are reached."""
    (rows, rank), problem = codes.shape, _problem(convex, correlations, codes, sweeps)
    points, seconds = np.empty((rows, rank)), 1e-10 * (sweeps + 1) * rank**2
    over_rows(relaxation, rows, lambda: (problem, points, exact.new_tree(rank)), seconds, 4 * seconds)
    return points
