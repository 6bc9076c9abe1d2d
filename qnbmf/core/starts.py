"""First guesses for the alternation. None calls an annealer."""

from collections.abc import Iterable

import torch
from torch import Tensor

from qnbmf import cells, distributed
from qnbmf.core import first_codes, streams
from qnbmf.core.basis import least_squares, minimise
from qnbmf.core.drawing import check_not_empty, draw
from qnbmf.core.placement import plain_torch
from qnbmf.core.state import Batch, Settings, State, StoredCodes
from qnbmf.core.statistics import Statistics
from qnbmf.qubo import derive_seed

_SUBSET = 2  # A stream of random numbers.
_SAMPLE_FRACTION = 0.2  # A sample then takes several parts.
_ROWS, _CELLS, _MOST_CELLS = 2048, 2**20, 2**25  # Of the subset that a start looks at.
_FOR_EMPTY_TABLES = 16  # Starts for tables of mostly zero or missing cells, which say less, get this many times more.


@plain_torch
def initialize(state: State, settings: Settings, batches: Iterable[Batch]) -> None:
    """Set the basis and the offset as `settings.start` says, from one pass over the training rows."""
    state.codes, state.statistics = None, None
    (_from_random_codes if settings.start == "random" else _from_subset)(state, settings, batches)
    state.basis.mul_(settings.shrink or (_SAMPLE_FRACTION if settings.start == "samples" else 1))


def _from_subset(state: State, settings: Settings, batches: Iterable[Batch]) -> None:
    more, features = _FOR_EMPTY_TABLES if settings.start in {"halves", "nmf"} else 1, state.basis.shape[1]
    count = max(min(4 * state.rank, _MOST_CELLS // features), more * min(_ROWS, _CELLS // features), 1)
    drawn = draw(batches, count, settings.seed, state.epoch, _SUBSET)
    check_not_empty(drawn.seen)
    subsets = {block: rows.to_dense() for block, rows in drawn.rows.items()}
    if settings.start == "random_parts":
        state.basis.copy_(streams.uniform(0, state.basis.shape, settings.seed, state.epoch))
    elif settings.start == "samples":
        _from_samples(state, settings, subsets)
    else:
        statistics = state.new_statistics()
        for block, rows in subsets.items():
            statistics.add(rows, _first_codes(state, settings, rows), block)
        if settings.start == "halves":  # Unshrunk least squares would blow up a column of a few cells.
            state.basis.zero_()
            _improve(state, settings, statistics)
        else:
            from_statistics(state, settings, statistics)


@plain_torch
def from_statistics(state: State, settings: Settings, statistics: Statistics) -> None:
    """Set the basis and the offset to those that fit the rows and the codes behind `statistics`."""
    state.basis.copy_(least_squares(settings.objective, statistics))
    _improve(state, settings, statistics)


@distributed.over(None)  # Every process holds the same rows.
def _first_codes(state: State, settings: Settings, rows: Tensor) -> Tensor:
    seed, roots = derive_seed(settings.seed, state.epoch, _SUBSET), settings.objective.weights(rows).sqrt()
    if settings.start == "halves":
        return first_codes.halved_codes(rows.double().nan_to_num().mul_(roots), state.rank, seed)
    weighted = cells.filled(rows).mul_(roots)
    if settings.start == "kmeans":
        return first_codes.kmeans_codes(weighted, state.rank, 1, seed)
    if settings.start == "nmf":
        return first_codes.nmf_codes(weighted, state.rank, seed, at_random=state.epoch > 0)
    return first_codes.rotated_codes(weighted, state.rank, settings.objective, seed)


def _improve(state: State, settings: Settings, statistics: Statistics) -> None:
    """Take a W step with an optimizer of its own, so that the one in training starts without a history."""
    optimizer = settings.optimizer([state.basis])
    offset = minimise(settings.objective, statistics, state.basis, optimizer, settings.steps, settings.final_rate)
    if state.offset is not None and offset is not None:
        state.offset.copy_(offset)


def _from_random_codes(state: State, settings: Settings, batches: Iterable[Batch]) -> None:
    statistics, stored = state.new_statistics(), []
    keys = (settings.seed, state.epoch) if state.epoch else (settings.seed,)
    for batch in batches:
        codes = streams.uniform(batch.first, (len(batch), state.rank), *keys).to(batch.rows.device) < 0.5
        for block, own in batch.by_block():
            statistics.add(cells.selected(batch.rows, own), codes[own], block)
        stored.append(StoredCodes.of(codes, annealed=False))
    check_not_empty(float(statistics.all_reduce().count))
    level = statistics.cross / statistics.gram.sum(dim=2, keepdim=True).clamp_min(1)
    state.basis.copy_(level[:, : state.rank].flatten(0, 1))
    _improve(state, settings, statistics)
    state.codes = StoredCodes.joined(stored) if settings.warm_start and stored else None


def _from_samples(state: State, settings: Settings, subsets: dict[int, Tensor]) -> None:
    state.basis.zero_()
    for block, rows in subsets.items():
        (parts, offset), rows = state.block(block), cells.filled(rows)
        if offset is not None:
            origin = rows.mean(dim=0) if settings.objective.signed else rows.amin(dim=0)
            offset.copy_(origin)
            rows -= origin
        parts.copy_(rows[torch.arange(state.rank) % len(rows)])
