"""The stages of our two searches: which trees a row gets, and how far each is searched."""

import numpy as np

from qnbmf.annealers.kernels.convex import Convex
from qnbmf.annealers.kernels.exact import new_schedule
from qnbmf.annealers.kernels.trees import BEAM, BREADTH, DEPTH, Steps, search
from qnbmf.annealers.kernels.windows import Pass, Search
from qnbmf.qubo import Codes, Flags, Floats

WHOLE_RANK = 160  # Above this, the exact search starts from the beam search's codes, and only its last stage runs.
_SMALL_RANK = 24  # Up to this, the exact search costs little more than a beam.
_TEMPERATURE = 0.014  # Of a refined tree, as a fraction of the median diagonal entry.

_FIRST_WINDOW, _WINDOW = 48, 96
_NARROW, _FIRST_WIDTH = 16, 64
_CHEAP_NODES = 9000  # A beam of so many costs about as much as to build its tree.
_WIDEST = 2**18  # Such a beam takes 128 MB.
_FIRST_SWEEPS, _MORE_SWEEPS = new_schedule(10), new_schedule(12)


def _bending(window: int, sweeps: int, first: float, last: float, price: float = 0.0) -> Pass:
    """Return a pass whose relaxation bends from `first` to `last`, while a `price` on each part fades."""
    time = np.linspace(0, 1, sweeps)
    prices = price * (1 - 3 * time).clip(0) ** 2
    schedule = new_schedule(sweeps, first + (last - first) * time, prices, momentum=0.7, pace=1.3)
    return Pass(window, 32, schedule, patience=sweeps)


_BENDS = [_bending(_WINDOW, 64, 0, 0.2, price=0.2), _bending(_WINDOW, 40, 0.2, 0.3), _bending(64, 40, 0.3, 0.45)]
_QUICK_BEND = _bending(_FIRST_WINDOW, 16, 0.1, 0.4, price=0.2)


def _widths(widest: int) -> list[int]:
    """Return the widths of the beams after the first, each four times the last."""
    if widest < 512:
        return [widest] if widest else []
    return [*_widths(min(widest, _WIDEST) // 4), min(widest, _WIDEST)]


def beam_search(convex: Convex, correlations: Floats, start: Codes, width: int) -> tuple[Codes, Flags]:
    """Return codes no worse than `start`, and which are proven. A row gets beams up to `width` while they pay."""
    batch, rank = Search(convex, *convex.decided(correlations, start)), start.shape[1]
    plan, rows = Pass(_FIRST_WINDOW, min(width, _FIRST_WIDTH) or _NARROW, _FIRST_SWEEPS), np.arange(len(start))
    prospects = batch.run(rows, plan)
    for wider in _widths(width):
        # The more the next beam costs, the more promising a node that the last one dropped has to be.
        is_open = prospects < min(1, _CHEAP_NODES / (wider * min(rank, _WINDOW))) ** (1 / 16)
        if plan.window < rank:  # A code far from the rounded x may gain from the variables outside the window.
            is_open |= (batch.codes[rows] != (batch.points[rows] > 0.5)).sum(axis=1) > plan.window / 10
        plan, rows = Pass(_WINDOW, wider, _MORE_SWEEPS, patience=8), rows[is_open & ~batch.proven[rows]]
        prospects = batch.run(rows, plan)
    if rank > _WINDOW:
        crowded = np.flatnonzero(((batch.points > 0) & (batch.points < 1)).sum(axis=1) > _WINDOW)
        for plan in _BENDS if width else [_QUICK_BEND]:
            batch.run(crowded, plan)
    return batch.codes, batch.proven


def level_width(nodes: int, rank: int) -> int:
    """Return the widest level that a breadth-first search of `nodes` may have, in at most half a gigabyte."""
    return min(nodes, 2**23) // rank


def _refine(convex: Convex, correlations: Floats, codes: Codes, proven: Flags, steps: Steps, sweeps: int) -> None:
    """Search refined trees of the rows that are still open."""
    if (rows := ~proven).any():
        own = codes[rows]
        proven[rows] = search(convex[rows], correlations[rows], own, steps, _TEMPERATURE, sweeps)
        codes[rows] = own


def exact_search(
    convex: Convex, correlations: Floats, start: Codes, nodes: int, width: int, last_nodes: int = 0
) -> tuple[Codes, Flags]:
    """Return codes no worse than `start`, and which of them are proven.

    Args:
        convex: The Gram matrices.
        correlations: Shape (rows, rank).
        start: Shape (rows, rank).
        nodes: The budget of each search of a row.
        width: Of the beam on a refined tree. 0 leaves that tree out.
        last_nodes: The budget of a last, depth-first search.
    """
    (correlations, start), rank = convex.decided(correlations, start), start.shape[1]
    if rank > WHOLE_RANK:
        codes, proven = beam_search(convex, correlations, start, width)
    else:
        codes, level = start.copy(), level_width(nodes, rank)
        # A longer dive ends most easy rows, and costs less than a beam. It ends few where parts overlap much.
        dive = min(nodes, max(3 * rank, rank**3 // 400) if convex.sweeps <= 14 or rank < 24 else 1)
        proven = search(convex, correlations, codes, [(DEPTH, dive), (BEAM, min(level, 20)), (BREADTH, level)])
        if width:
            _refine(convex, correlations, codes, proven, [(BEAM, min(width, 32)), (BREADTH, level), (BEAM, width)], 1)
    if last_nodes:
        steps = [(BEAM, 2 * width), (BREADTH, level_width(min(last_nodes, 20 * nodes), rank)), (DEPTH, last_nodes)]
        _refine(convex, correlations, codes, proven, steps, 4)
    return codes, proven


def solve(
    convex: Convex, correlations: Floats, start: Codes, nodes: int, width: int, *, exactly: bool
) -> tuple[Codes, Flags]:
    """Search `exactly` if asked, at a small rank, or where G is indefinite, and else by beams."""
    is_exact = convex.indefinite | (exactly or start.shape[1] <= _SMALL_RANK)
    if is_exact.all():
        return exact_search(convex, correlations, start, nodes, width)
    if not is_exact.any():
        return beam_search(convex, correlations, start, width)
    codes, proven = start.copy(), np.zeros(len(start), np.bool_)
    for rows in (is_exact, ~is_exact):
        codes[rows], proven[rows] = solve(convex[rows], correlations[rows], start[rows], nodes, width, exactly=False)
    return codes, proven
