"""A start that does most of a fit's work cheaply: the schedule's search, run on small subsets of the rows.

While the search's noise is high, neither more rows nor exact codes would give a better basis. So the first steps each
take one piece of a random pool of rows, and only the later ones take more. Every process holds the whole pool.
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor

from qnbmf import cells, distributed, optim
from qnbmf.annealers import AutoAnnealer, GreedyAnnealer
from qnbmf.core import alternation, coding, starts, streams
from qnbmf.core.drawing import check_not_empty, draw
from qnbmf.core.objective import Objective
from qnbmf.core.placement import plain_torch
from qnbmf.core.products import MOST_ROUNDED_ROWS, rounded
from qnbmf.core.schedule import SearchMemory
from qnbmf.core.state import Batch, Settings, State
from qnbmf.errors import InputError
from qnbmf.progress import tracked

# Is told a step's number within its round, the relative error on its subset, and whether its round led before it. The
# state meanwhile holds the factors after that step.
Watcher: TypeAlias = Callable[[int, float, bool], None]
_Piece: TypeAlias = list[Batch]

ONE_PIECE = MOST_ROUNDED_ROWS  # Up to this many rows, every step takes them all.

_POOL = 4  # A stream of random numbers.
_POOL_CELLS = 2**26
_POOL_ROWS_PER_PART, _FEWEST_POOL_ROWS = 128, 8192
_ROWS_PER_PART, _FEWEST_ROWS = 8, 1024  # In a piece.
_DOUBLINGS = (0.6, 0.88)  # After each of these fractions of a round, a step takes twice as many pieces.
_FEWEST_SWEEPS, _MOST_SWEEPS, _PARTS_PER_SWEEP = 4, 10, 12  # With more parts, the W step converges more slowly.
_CHEAP_RANK = 48  # Up to this, a narrow beam costs little more than a descent.
_DESCENT, _TRIAL_ROWS, _NEARLY = GreedyAnnealer(patience=10), 256, 1.08


@plain_torch
def initialize(state: State, settings: Settings, batches: Iterable[Batch], watch: Watcher | None = None) -> None:
    """Set the basis and the offset by `settings.start`, and take any steps on subsets, from one pass over the rows.

    After such steps, the parts are numbered by how many rows use them, the commonest first.
    """
    if not settings.schedule.subset_steps:
        starts.initialize(state, settings, batches)
        return
    if state.blocks > 1:
        raise InputError(
            "subset_steps needs a model with one basis, and this has one for each class. Use search_epochs."
        )
    size = min(ONE_PIECE, max(_FEWEST_ROWS, _ROWS_PER_PART * state.rank))
    wanted = max(_FEWEST_POOL_ROWS, _POOL_ROWS_PER_PART * state.rank)
    most = min(wanted, max(2 * state.rank, _POOL_CELLS // state.basis.shape[1]))
    drawn = draw(batches, most, settings.seed, _POOL)
    check_not_empty(drawn.total)
    pool = drawn.rows[0] if drawn.total > most else _shuffled_by_value(drawn.rows[0], settings.seed)
    with distributed.over(None):
        _search(state, settings, _pieces(pool, size, settings.objective), drawn.total, watch)


def _shuffled_by_value(rows: Tensor, seed: int) -> Tensor:
    """Return `rows` in a random order that depends on neither the order in which they came nor that of the columns."""
    values = cells.changed(rows.double(), torch.nan_to_num)
    keys = values @ cells.sums(cells.magnitudes(values), dim=0)[:, None]
    shuffle = streams.uniform(0, keys.shape, seed, _POOL)[:, 0].argsort()
    return cells.selected(rows, keys[:, 0].argsort(stable=True)[shuffle.to(rows.device)])


def _pieces(pool: Tensor, size: int, objective: Objective) -> list[_Piece]:
    count = 1 if len(pool) <= ONE_PIECE else -(-len(pool) // size)
    edges = [len(pool) * piece // count for piece in range(count + 1)]
    return [_piece(cells.selected(pool, slice(*span)), span[0], objective) for span in itertools.pairwise(edges)]


def _piece(rows: Tensor, first: int, objective: Objective) -> _Piece:
    """Dense rows with missing cells get a batch of their own, since they slow down all that share one with them."""
    if not cells.has_missing(rows):
        is_plain = objective.column_weights is None and not rows.is_sparse
        return [Batch(rows, first, rounded=rounded(rows) if is_plain else None, is_complete=True)]
    if rows.is_sparse or (has_gaps := rows.isnan().any(dim=1)).all():
        return [Batch(rows, first)]
    return [*_piece(whole := rows[~has_gaps], first, objective), Batch(rows[has_gaps], first + len(whole))]


def _search(state: State, settings: Settings, pieces: list[_Piece], total: int, watch: Watcher | None) -> None:
    """Run the alternation on the `pieces`, which were drawn from a `total` of rows."""
    schedule = settings.schedule.on_subsets()
    _, upper = optim.bounds(settings.optimizer([state.basis]).param_groups[0])
    settings = dataclasses.replace(
        settings,
        schedule=schedule,
        optimizer=functools.partial(optim.CoordinateDescent, upper=upper),
        steps=min(_MOST_SWEEPS, max(_FEWEST_SWEEPS, state.rank // _PARTS_PER_SWEEP)),
        online=False,
        keep_better=False,
        warm_start=len(pieces) == 1,
    )
    memory = SearchMemory(state.basis, state.offset)
    own, subsets = State(state.basis, state.offset, memory), list(_subsets(pieces, schedule.search_epochs))
    starts.initialize(own, settings, subsets[0])
    beam = AutoAnnealer(nodes=16 * state.rank, width=0, reads=0)
    may_descend = schedule.noise > 0 and _descent_suffices(own, settings.objective, pieces[0][0].rows, beam)
    for step in tracked(range(schedule.length), "Learning from subsets"):
        subset, was_leading = subsets[step % len(subsets)], watch is not None and memory.is_leading
        present = dataclasses.replace(
            settings, objective=_for_fraction(settings.objective, sum(map(len, subset)) / total)
        )
        if may_descend and step % len(subsets) < _DOUBLINGS[0] * len(subsets):
            from_zero = dataclasses.replace(present, warm_start=False)  # A descent would hardly leave the last codes.
            errors = alternation.step(own, from_zero, subset.copy, _DESCENT)
        else:
            errors = alternation.step(own, present, subset.copy, beam)
        assert own.statistics is not None
        if watch:
            error = (errors.sum() / own.statistics.squares.sum()).nan_to_num(posinf=0).clamp_min(0).sqrt()
            watch(step % len(subsets) + 1, float(error), was_leading)
    assert own.statistics is not None
    if len(settings.objective.bit_costs(state.rank, state.basis.device).unique()) == 1:  # No prior tells parts apart.
        state.basis.copy_(state.basis[_by_use(own.statistics.uses[0], state.basis)])


def _descent_suffices(state: State, objective: Objective, rows: Tensor, beam: AutoAnnealer) -> bool:
    """Whether the noisy steps can take a cheap descent, because it codes some `rows` nearly as well as the `beam`.

    It does where parts overlap little, as strokes do. Where they overlap much, a descent leaves most parts unused.
    """
    if state.rank <= _CHEAP_RANK or not rows.is_cpu:
        return False
    trial = functools.partial(coding.solve, cells.selected(rows, slice(_TRIAL_ROWS)), *state.block(0), objective)
    return bool(trial(_DESCENT).errors.sum() <= _NEARLY * trial(beam).errors.sum())


def _subsets(pieces: list[_Piece], steps: int) -> Iterator[list[Batch]]:
    """Yield the batches for each step of a round."""
    turns = itertools.cycle(pieces)
    for step in range(steps):
        count = 2 ** sum(step >= fraction * steps for fraction in _DOUBLINGS)
        yield [batch for piece in itertools.islice(turns, min(count, len(pieces))) for batch in piece]


def _by_use(uses: Tensor, basis: Tensor) -> Tensor:
    """Return the order of the parts: the most used first, and of equals, that whose largest entry comes first."""
    return torch.from_numpy(np.lexsort((basis.abs().argmax(dim=1).cpu().numpy(), -uses.cpu().numpy())))


def _for_fraction(objective: Objective, fraction: float) -> Objective:
    """Return the objective whose terms weigh on a `fraction` of the rows as those of `objective` do on all."""
    penalty = objective.penalty
    return dataclasses.replace(
        objective,
        alpha=fraction * objective.alpha,
        shrinkage=fraction * objective.shrinkage,
        penalty=None if penalty is None else lambda basis: fraction * penalty(basis),
    )
