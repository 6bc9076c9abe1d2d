"""The stages of our two searches: which trees a row gets, and how far each is searched."""

import numpy as np

from qnbmf.annealers.kernels.convex import Convex
from qnbmf.annealers.kernels.exact import new_schedule
from qnbmf.annealers.kernels.trees import BEAM, BREADTH, DEPTH, Steps, search
from qnbmf.annealers.kernels.windows import Pass, Rows, Search
from qnbmf.qubo import Codes, Flags, Floats

WHOLE_RANK = 160  # Above this, the exact search starts from the beam search's codes, and only its last stage runs.
_SMALL_RANK = 24  # Up to this, the exact search costs little more than a beam.
_TEMPERATURE = 0.014  # Of a refined tree, as a fraction of the median diagonal entry.

_FIRST_WINDOW, _WINDOW = 48, 96  # Above `WHOLE_RANK`, the second is a third larger.
_NARROW, _FIRST_WIDTH, _WIDEST = 16, 64, 2**18  # The widest beam takes 160 MB.
_CHEAP_NODES = 7000  # A beam of so many costs about as much as to build its tree.
_FIRST_SWEEPS, _MORE_SWEEPS = new_schedule(10), new_schedule(16)


def _bent(window: int, width: int, sweeps: int, first: float, last: float, price: float = 0.0) -> Pass:
    """Return a pass whose relaxation bends from `first` to `last`, while a `price` on each part fades."""
    time = np.linspace(0, 1, sweeps)
    prices = price * (1 - 3 * time).clip(0) ** 2
    schedule = new_schedule(sweeps, first + (last - first) * time, prices, momentum=0.7, pace=1.3)
    return Pass(window, width, schedule, patience=sweeps)


_BENDS = [_bent(_WINDOW, 64, 80, 0, 0.25, price=0.2), _bent(_WINDOW, 64, 48, 0.25, 0.45)]
_AROUND = Pass(64, 32, new_schedule(3, bend=0.1), patience=8)
_QUICK_BEND = _bent(_FIRST_WINDOW, _NARROW, 16, 0.1, 0.4, price=0.2)


def _widths(widest: int) -> list[int]:
    """Return the widths of the beams after the first, each four times the last."""
    if widest < 512:
        return [widest] if widest else []
    return [*_widths(min(widest, _WIDEST) // 4), min(widest, _WIDEST)]


def _promising(batch: Search, rows: Rows, window: int, nodes: int) -> Rows:
    """Return those of `rows` that are likely to gain from a beam of so many `nodes`, after a pass on a `window`."""
    is_open = batch.prospects[rows] < min(1, _CHEAP_NODES / nodes) ** (1 / 15)
    # A code far from the rounded x may gain from the variables outside the window: the sooner, the more there are.
    if window < (rank := batch.codes.shape[1]):
        is_open |= (batch.codes[rows] != (batch.points[rows] > 0.5)).sum(axis=1) > 0.2 * window**2 / rank
    return rows[is_open & ~batch.proven[rows]]


def beam_search(convex: Convex, correlations: Floats, start: Codes, width: int) -> tuple[Codes, Flags]:
    """Return codes no worse than `start`, and which are proven. A row gets beams up to `width` while they pay."""
    batch = Search(convex, *convex.decided(correlations, start))
    rank, every = start.shape[1], np.arange(len(start))
    window = min(rank, _WINDOW) if rank <= WHOLE_RANK else _WINDOW * 4 // 3
    plan, rows = Pass(_FIRST_WINDOW, min(width, _FIRST_WIDTH) or _NARROW, _FIRST_SWEEPS), every
    batch.run(rows, plan)
    first_codes = batch.codes.copy()
    for wider in _widths(width):
        rows, plan = _promising(batch, rows, plan.window, wider * window), Pass(window, wider, _MORE_SWEEPS, patience=8)
        batch.run(rows, plan)
    doubtful = _promising(batch, every, window, 256 * window) if width and rank > _FIRST_WINDOW else every[:0]
    if rank > window:
        crowded = np.flatnonzero(((batch.points > 0) & (batch.points < 1)).sum(axis=1) > window)
        for plan in _BENDS if width else [_QUICK_BEND]:
            batch.run(crowded, plan)
            # Where neither a wider beam nor a bent relaxation has found anything better, little is left.
            settled = crowded[(batch.codes[crowded] == first_codes[crowded]).all(axis=1)]
            crowded, doubtful = np.setdiff1d(crowded, settled), np.setdiff1d(doubtful, settled)
    batch.points[doubtful] = batch.codes[doubtful]  # A tree around the best code differs much from one around x.
    batch.run(doubtful, _AROUND)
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
        width: A quarter of that of the beam on a refined tree. 0 leaves that tree out.
        last_nodes: The budget of a last, depth-first search.
    """
    (correlations, start), rank = convex.decided(correlations, start), start.shape[1]
    if rank > WHOLE_RANK:
        codes, proven = beam_search(convex, correlations, start, 4 * width)
    else:
        codes, level = start.copy(), level_width(nodes, rank)
        # A longer dive ends most easy rows, and costs less than a beam. It ends few where parts overlap much.
        dive = min(nodes, max(3 * rank, rank**3 // 400) if convex.sweeps <= 14 or rank < 24 else 1)
        proven = search(convex, correlations, codes, [(DEPTH, dive), (BEAM, min(level, 20)), (BREADTH, level)])
        if width:
            _refine(convex, correlations, codes, proven, [(BEAM, 32), (BREADTH, level), (BEAM, 4 * width)], 1)
    if last_nodes:
        steps = [(BEAM, 8 * width), (BREADTH, level_width(min(last_nodes, 20 * nodes), rank)), (DEPTH, last_nodes)]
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
