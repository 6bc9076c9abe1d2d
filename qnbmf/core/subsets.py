"""A start that does most of a fit's work cheaply: the alternation on small subsets of the rows, with cheap codes.

While the search's noise is high, neither more rows nor exact codes would give a better basis. So the first steps each
take one piece of a random pool of rows, and only the later ones take more.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor

from qnbmf import cells, distributed, optim
from qnbmf.annealers import AutoAnnealer, GreedyAnnealer
from qnbmf.core import alternation, starts, streams
from qnbmf.core.coding import Solver
from qnbmf.core.objective import Objective
from qnbmf.core.products import MOST_ROUNDED_ROWS, rounded
from qnbmf.core.search import Search, SearchMemory
from qnbmf.core.state import Batch, Settings, State
from qnbmf.core.statistics import has_missing
from qnbmf.errors import InputError
from qnbmf.progress import tracked
from qnbmf.qubo import QuboBatch, Solution, derive_seed

# Is told a step's number and the relative error on its subset, while the state holds the factors after that step.
Watcher: TypeAlias = Callable[[int, float], None]

ONE_PIECE = MOST_ROUNDED_ROWS  # Up to this many rows, every step takes them all.
MOST_CELLS = 2**26  # In a dense pool.

_POOL = 4  # A stream of random numbers.
_PIECES, _ROWS_PER_PART, _FEWEST_ROWS = 8, 32, 1024  # In the pool, and in a piece.
_DOUBLINGS = (0.6, 0.88)  # After each of these fractions of the steps, a step takes twice as many pieces.
_SWEEPS = 4
_EASY_RANK, _TREE_RANK = 20, 48  # Up to these, a short tree search is nearly exact, and is better than a tabu search.
_EASY_SWEEPS = 8  # Of the relaxation, which are more where parts overlap more. Digits take 4, and faces 19.
_TABU = GreedyAnnealer(patience=10)


@dataclass(frozen=True)
class _Pool:
    """This process's rows of each of the `pieces`, and the `fractions` of all rows that the whole ones hold."""

    pieces: list[Batch]
    fractions: list[float]


@torch.no_grad()
def initialize(state: State, settings: Settings, batches: Iterable[Batch], watch: Watcher | None = None) -> None:
    """Set the basis and the offset by `settings.start`, and take any steps on subsets, from one pass over the rows.

    Of several searches the one with the least loss is kept. It is run again for `watch`, unless it was the last.
    """
    if not settings.search.subset_steps:
        starts.initialize(state, settings, batches)
        return
    if state.blocks > 1:
        raise InputError("subset_steps needs a model with one basis. Use search_epochs.")
    pool = _draw_pool(starts.not_empty(batches), state.rank, settings)
    solvers = _solvers(state.rank, len(pool.pieces)) * (settings.search.restarts + 1)
    factors = [values for values in state.block(0) if values is not None]

    def search(attempt: int) -> tuple[float, int, list[Tensor]]:
        own = dataclasses.replace(settings, seed=derive_seed(settings.seed, attempt))
        return _search(state, own, pool, solvers[attempt], watch), attempt, [values.clone() for values in factors]

    _, attempt, best = min(map(search, range(len(solvers))))
    if watch and attempt < len(solvers) - 1:
        search(attempt)
    for values, kept in zip(factors, best, strict=True):
        values.copy_(kept)


def _solvers(rank: int, pieces: int) -> list[Solver]:
    """Return a solver for each search to make.

    Few rows can afford better codes, and a second search: tabu from zero favours sparse codes and other minima.
    """
    tree = AutoAnnealer(nodes=16 * rank, width=0, reads=0)
    if pieces > 1:
        return [functools.partial(_tabu_unless_overlapping, tree) if rank <= _TREE_RANK else _TABU]
    return [tree] if rank <= _EASY_RANK else [_tabu_from_zero, tree if rank <= _TREE_RANK else _tabu_from_both]


def _tabu_unless_overlapping(tree: Solver, batch: QuboBatch) -> Solution:
    """Single flips are quicker than a `tree`, but stall where each part can nearly be made from the others."""
    from qnbmf.annealers.kernels.convex import Convex  # numba takes half a second to import.

    return tree(batch) if batch.shares_gram and Convex.of(batch.gram).sweeps > _EASY_SWEEPS else _TABU(batch)


def _tabu_from_zero(batch: QuboBatch) -> Solution:
    return _TABU(batch.starting_from(np.zeros((len(batch), batch.rank), np.uint8)))


def _tabu_from_both(batch: QuboBatch) -> Solution:
    cold, warm = _tabu_from_zero(batch), _TABU(batch)
    return Solution.of(batch, np.where((cold.energies < warm.energies)[:, None], cold.codes, warm.codes))


def _search(state: State, settings: Settings, pool: _Pool, solver: Solver, watch: Watcher | None) -> float:
    """Start the factors of `state` anew, take the steps, and return the loss on the last subset."""
    steps, (_, upper) = settings.search.subset_steps, optim.bounds(settings.optimizer([state.basis]).param_groups[0])
    settings = dataclasses.replace(
        settings,
        search=Search(steps, settings.search.noise, settings.search.momentum),
        optimizer=functools.partial(optim.CoordinateDescent, upper=upper),
        steps=_SWEEPS,
        online=False,
        keep_better=False,
        warm_start=len(pool.pieces) == 1,
    )
    own = State(state.basis, state.offset, SearchMemory(state.basis, state.offset))
    starts.initialize(own, settings, pool.pieces[:1])
    turns, loss = itertools.cycle(range(len(pool.pieces))), math.nan
    for step in tracked(range(steps), "Learning from subsets"):
        count = 2 ** sum(step >= fraction * steps for fraction in _DOUBLINGS)
        chosen = list(itertools.islice(turns, min(count, len(pool.pieces))))
        objective = _for_fraction(settings.objective, sum(pool.fractions[index] for index in chosen))
        subset = [pool.pieces[index] for index in chosen]
        errors = alternation.step(own, dataclasses.replace(settings, objective=objective), subset.copy, solver)
        assert own.current is not None
        loss, squares = own.current.loss, own.current.statistics.squares.sum()
        if watch:
            watch(step + 1, float((errors.sum() / squares).nan_to_num(posinf=0).clamp_min(0).sqrt()))
    return loss


def _for_fraction(objective: Objective, fraction: float) -> Objective:
    """Return the objective whose terms weigh on a `fraction` of the rows as those of `objective` do on all."""
    penalty = objective.penalty
    return dataclasses.replace(
        objective,
        alpha=fraction * objective.alpha,
        shrinkage=fraction * objective.shrinkage,
        penalty=None if penalty is None else lambda basis: fraction * penalty(basis),
    )


def _draw_pool(batches: Iterable[Batch], rank: int, settings: Settings) -> _Pool:
    """Return the rows with the least random keys, which depend neither on the batches nor on the processes."""
    size = min(ONE_PIECE, max(_FEWEST_ROWS, _ROWS_PER_PART * rank))
    held: list[tuple[Tensor, Tensor]] = []  # Keys and rows.
    most, count, total = _PIECES * size, 0, 0
    for batch in batches:
        keys = streams.uniform(batch.first, (len(batch), 1), settings.seed, _POOL)[:, 0].to(batch.rows.device)
        most = most if batch.rows.is_sparse else min(most, max(rank, MOST_CELLS // batch.rows.shape[1]))
        own = slice(None) if batch.blocks is None else (batch.blocks == 0).nonzero()[:, 0]
        held.append((keys := keys[own], cells.selected(batch.rows, own)))
        count, total = count + len(keys), total + len(keys)
        if count > 2 * most:
            last = torch.cat([keys for keys, _ in held]).kthvalue(most).values
            held, count = [_between(held, -1.0, float(last))], most
    keys = distributed.joined(torch.cat([keys for keys, _ in held])).sort().values[:most]
    groups = keys.tensor_split(1 if len(keys) <= ONE_PIECE else -(-len(keys) // size))
    pieces, first, total = [], 0, sum(distributed.all_gather(total))
    for low, high in itertools.pairwise([-1.0, *(float(group[-1]) if len(group) else 1.0 for group in groups)]):
        rows = _between(held, low, high)[1]
        counts, are_missing = zip(*distributed.all_gather((len(rows), has_missing(rows))), strict=True)
        is_plain = settings.objective.column_weights is None and not rows.is_sparse and not any(are_missing)
        pieces.append(
            Batch(rows, first + sum(counts[: distributed.rank()]), rounded=rounded(rows) if is_plain else None)
        )
        first += sum(counts)
    return _Pool(pieces, [len(group) / max(1, total) for group in groups])


def _between(held: list[tuple[Tensor, Tensor]], low: float, high: float) -> tuple[Tensor, Tensor]:
    """Return a copy of the keys above `low` and up to `high`, and of their rows, in the order in which they came."""
    chosen = [((low < keys) & (keys <= high)).nonzero()[:, 0] for keys, _ in held]
    keys, rows = (torch.cat(list(map(cells.selected, column, chosen))) for column in zip(*held, strict=True))
    return keys, rows.coalesce() if rows.is_sparse else rows
