"""First guesses for the alternation. None calls an annealer."""

from collections.abc import Iterable, Iterator

import torch
from torch import Tensor

from qnbmf import cells, distributed
from qnbmf.core import streams
from qnbmf.core.basis import least_squares, minimise
from qnbmf.core.first_codes import halved_codes, kmeans_codes, nmf_codes
from qnbmf.core.rotation import rotated_codes
from qnbmf.core.state import Batch, Settings, State, StoredCodes
from qnbmf.core.statistics import Statistics
from qnbmf.core.topk import TopK
from qnbmf.errors import InputError
from qnbmf.qubo import derive_seed

_SUBSET = 2  # A stream of random numbers.
_SUBSET_CELLS = 2**25


@torch.no_grad()
def initialize(state: State, settings: Settings, batches: Iterable[Batch], *, restart: bool = False) -> None:
    """Set the basis and the offset as `settings.start` says, from one pass over the training rows."""
    state.codes, state.statistics, batches = None, None, not_empty(batches)
    if settings.start == "random":
        _from_random_codes(state, settings, batches, (settings.seed, state.epoch) if restart else (settings.seed,))
        return
    subsets = _subsets(state, settings, batches)
    if settings.start == "random_parts":
        state.basis.copy_(streams.uniform(0, state.basis.shape, settings.seed, state.epoch))
    elif settings.start == "samples":
        _from_samples(state, settings, subsets)
    else:
        statistics, seed = state.new_statistics(), derive_seed(settings.seed, state.epoch, _SUBSET)
        generator, roots = torch.Generator().manual_seed(seed), settings.objective.weights(state.basis).sqrt().cpu()
        for block, rows in subsets.items():
            weighted = _filled(rows).mul_(roots)
            if settings.start == "kmeans":
                codes = kmeans_codes(weighted, state.rank, 1, seed)
            elif settings.start == "nmf":
                codes = nmf_codes(weighted, state.rank, seed)
            elif settings.start == "halves":
                codes = halved_codes(rows.double().nan_to_num().mul_(roots), state.rank, generator)
            else:
                codes = rotated_codes(weighted, state.rank, settings.objective, generator)
            del weighted
            statistics.add(rows.to(state.basis.device), codes.to(state.basis.device), block)
        if settings.start == "halves":  # Unshrunk least squares would blow up a column of a few cells.
            state.basis.zero_()
            _improve(state, settings, statistics)
        else:
            from_statistics(state, settings, statistics)


@torch.no_grad()
def from_statistics(state: State, settings: Settings, statistics: Statistics) -> None:
    """Set the basis and the offset to those that fit the rows and the codes behind `statistics`."""
    state.basis.copy_(least_squares(settings.objective, statistics))
    _improve(state, settings, statistics)


def _improve(state: State, settings: Settings, statistics: Statistics) -> None:
    """Take a W step with an optimizer of its own, so that the one in training starts without a history."""
    optimizer = settings.optimizer([state.basis])
    offset = minimise(settings.objective, statistics, state.basis, optimizer, settings.steps, settings.final_rate)
    if state.offset is not None and offset is not None:
        state.offset.copy_(offset)


def not_empty(batches: Iterable[Batch]) -> Iterator[Batch]:
    """Yield the `batches`, and refuse them at the end if no process had a row."""
    count = 0
    for batch in batches:
        count += len(batch)
        yield batch
    if not sum(distributed.all_gather(count)):
        raise InputError("The training set is empty.")


def _from_random_codes(state: State, settings: Settings, batches: Iterable[Batch], keys: tuple[int, ...]) -> None:
    statistics, stored = state.new_statistics(), []
    for batch in batches:
        codes = streams.uniform(batch.first, (len(batch), state.rank), *keys).to(batch.rows.device) < 0.5
        for block, own in batch.by_block():
            statistics.add(cells.selected(batch.rows, own), codes[own], block)
        stored.append(StoredCodes.of(codes, annealed=False))
    statistics.all_reduce()
    level = statistics.cross / statistics.gram.sum(dim=2, keepdim=True).clamp_min(1)
    state.basis.copy_(level[:, : state.rank].flatten(0, 1))
    _improve(state, settings, statistics)
    state.codes = StoredCodes.joined(stored) if settings.warm_start and stored else None


def _from_samples(state: State, settings: Settings, subsets: dict[int, Tensor]) -> None:
    state.basis.zero_()
    for block, rows in subsets.items():
        (parts, offset), rows = state.block(block), _filled(rows)
        if offset is not None:
            origin = rows.mean(dim=0) if settings.objective.signed else rows.amin(dim=0)
            offset.copy_(origin)
            rows -= origin
        parts.copy_(rows[torch.arange(state.rank) % len(rows)] * settings.sample_fraction)


def _subsets(state: State, settings: Settings, batches: Iterable[Batch]) -> dict[int, Tensor]:
    """Return a random subset of the rows of each block that has any, alike in every process."""
    features = state.basis.shape[1]
    wanted = 2**23 if settings.start == "halves" else 2**20  # Cells. Mostly missing ones say less.
    size = max(min(4 * state.rank, _SUBSET_CELLS // features), min(2048, wanted // features))
    subsets = [TopK(size) for _ in range(state.blocks)]
    for batch in batches:
        keys = streams.uniform(batch.first, (len(batch), 1), settings.seed, state.epoch, _SUBSET)[:, 0]
        for block, own in batch.by_block():
            subsets[block].add(keys.to(batch.rows.device)[own], cells.selected(batch.rows, own))
    return {block: rows for block, subset in enumerate(subsets) for rows in subset.all_gather()}


def _filled(rows: Tensor) -> Tensor:
    """Return a copy of `rows` in float64, with the column's mean in each missing cell."""
    rows = rows.double()
    return torch.where(rows.isnan(), rows.nanmean(dim=0).nan_to_num(), rows)
