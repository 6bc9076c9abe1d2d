"""The stages of the exact search: which trees a row gets, and how far each is searched."""

import numpy as np

from qnbmf.annealers.kernels.convex import Convex
from qnbmf.annealers.kernels.trees import BEAM, BREADTH, CONFIRM, DEPTH, Steps, relax, search
from qnbmf.qubo import Codes, Flags, Floats

WHOLE_RANK = 160  # Above this, a tree holds only a row's `_WINDOW` least decided variables.
_WINDOW = 128
_ROUNDS = 5  # The most windows after the first.
_WINDOW_ROWS = 256  # At a time, since each has a Gram matrix of its own.
_TEMPERATURE = 0.014  # Of a refined tree, as a fraction of the median diagonal entry.


def level_width(nodes: int, rank: int) -> int:
    """Return the widest level that a breadth-first search of `nodes` may have, in at most half a gigabyte."""
    return min(nodes, 2**23) // rank


def _continue(
    convex: Convex, correlations: Floats, codes: Codes, proven: Flags, rows: Flags, steps: Steps, sweeps: int
) -> None:
    """Search refined trees of those of the `rows` that are still open."""
    if (rows := rows & ~proven).any():
        own = codes[rows]
        proven[rows] = search(convex[rows], correlations[rows], own, steps, _TEMPERATURE, sweeps)
        codes[rows] = own


def _search_whole(
    convex: Convex, correlations: Floats, start: Codes, nodes: int, width: int, warm: bool = False
) -> tuple[Codes, Flags]:
    rank, codes = start.shape[1], start.copy()
    level = level_width(nodes, rank)
    # A longer dive ends most easy rows, and costs less than a beam. It ends few where parts overlap much.
    dive = min(nodes, max(3 * rank, rank**3 // 400) if convex.sweeps <= 14 or rank < 24 else 1)
    plain = [(DEPTH, dive), (CONFIRM, level), (BEAM, min(level, 20)), (BREADTH, level)]
    proven = search(convex.for_good_starts() if warm else convex, correlations, codes, plain)
    if width and not proven.all():
        unbeaten = (codes == start).all(axis=1)  # Such a start is mostly the optimum, so half the effort loses little.
        for rows, first, last in [(unbeaten, 0, width // 2), (~unbeaten, min(width, 32), width)]:
            _continue(convex, correlations, codes, proven, rows, [(BEAM, first), (BREADTH, level), (BEAM, last)], 1)
    return codes, proven


def _half_gradients(convex: Convex, correlations: Floats, codes: Codes) -> Floats:
    """Return Gh − b, summed in an order that neither the batch nor the threads change."""
    return relax(convex, correlations, codes, 0)[1] - convex.shifts * (codes - 0.5)


def _energies(convex: Convex, correlations: Floats, codes: Codes) -> Floats:
    return (codes * (_half_gradients(convex, correlations, codes) - correlations)).sum(axis=1)


def _search_window(
    convex: Convex, correlations: Floats, start: Codes, firmness: Floats, nodes: int, width: int
) -> tuple[Codes, Flags]:
    """Search each row's least firm variables, with the others fixed at `start`. Say where that search ended."""
    sparse_ones = (start == 1) & (start.sum(axis=1, keepdims=True) <= _WINDOW // 2)
    window = np.argsort(np.where(sparse_ones, -np.inf, firmness), axis=1, kind="stable")[:, :_WINDOW]
    inside, codes = (np.arange(len(start))[:, None], window), start.copy()
    codes[inside] = 0
    remaining = -_half_gradients(convex, correlations, codes)[inside]
    codes[inside], ended = _search_whole(convex.restricted(window), remaining, start[inside], nodes, width // 4)
    return codes, ended


def _search_windows(convex: Convex, correlations: Floats, start: Codes, nodes: int, width: int) -> tuple[Codes, Flags]:
    """A large neighbourhood search: first around the relaxation, and then around the best code so far."""
    points, gradients = relax(convex, correlations, start, convex.sweeps)
    rounded, proven = (points > 0.5).astype(np.uint8), np.zeros(len(start), np.bool_)
    pressures = np.maximum(gradients * (1.0 - 2 * rounded), 0)  # Of each variable against its bound.
    codes, ended = _search_window(convex, correlations, rounded, pressures, nodes, width)
    worse = _energies(convex, correlations, start) < _energies(convex, correlations, codes)
    codes[worse] = start[worse]
    if (easy := (codes == rounded).all(axis=1)).any():  # Only here is a proof likely to repay a tree of all variables.
        codes[easy], proven[easy] = _search_whole(convex[easy], correlations[easy], codes[easy], nodes, 0)

    # A row stops after two windows running that gain nothing, or after one if all its searches have ended.
    idle = (codes == start).all(axis=1).astype(int)
    for turn in range(_ROUNDS):
        patience = np.where(ended, 1, 2) if turn else 2
        if not (rows := ~proven & (idle < patience)).any():
            break
        own, before = convex[rows], codes[rows]
        pulls, norms = 2 * _half_gradients(own, correlations[rows], before) * (1.0 - 2 * before), np.sqrt(own.diagonals)
        # The parts that best match the residual; those that are cheapest to flip; those that nearly left their bound.
        firmness = (pulls / norms, pulls + own.diagonals - own.shifts, pressures[rows] / norms)[turn % 3]
        codes[rows], also_ended = _search_window(own, correlations[rows], before, firmness, nodes, width)
        ended[rows] &= also_ended
        idle[rows] = (idle[rows] + 1) * (codes[rows] == before).all(axis=1)
    return codes, proven


def solve(
    convex: Convex,
    correlations: Floats,
    start: Codes,
    nodes: int,
    width: int,
    last_nodes: int = 0,
    *,
    warm: bool = False,
) -> tuple[Codes, Flags]:
    """Return codes no worse than `start`, and which of them are proven.

    Args:
        convex: The Gram matrices.
        correlations: Shape (rows, rank).
        start: Shape (rows, rank).
        nodes: The budget of each exact search of a row.
        width: Of the beam on a refined tree. 0 leaves that tree out.
        last_nodes: The budget of a last, depth-first search of all variables.
        warm: Whether `start` is likely to be optimal, as last epoch's codes are. It changes only the time of a proof.
    """
    correlations, start = convex.decided(correlations, start)
    rows, rank = start.shape
    if rank <= WHOLE_RANK:
        codes, proven = _search_whole(convex, correlations, start, nodes, width, warm)
    else:
        chunks = (slice(first, first + _WINDOW_ROWS) for first in range(0, rows, _WINDOW_ROWS))
        answers = [_search_windows(convex[own], correlations[own], start[own], nodes, width) for own in chunks]
        codes, proven = map(np.concatenate, zip(*answers, strict=True))
    if last_nodes:
        steps = [(BEAM, 2 * width), (BREADTH, level_width(min(last_nodes, 20 * nodes), rank)), (DEPTH, last_nodes)]
        _continue(convex, correlations, codes, proven, ~proven, steps, 4)
    return codes, proven
