"""The alternation of H steps and W steps, over an explicit `State`.

After `starts.initialize`, each `step` is one epoch. A driver that has a loop of its own, as Lightning's Trainer has,
calls `begin_epoch`, then `h_step` for each batch, then `end_epoch`. Until then the basis and the stored codes are
those of the last whole epoch, unless learning is online.

On a GPU a step only queues work, so no code here may read a value from it. docs/devices.md lists the options that do.
"""

import dataclasses

import numpy as np
import torch
from torch import Tensor

from qnbmf import cells, optim
from qnbmf.core import coding, streams
from qnbmf.core.basis import group_of, minimise
from qnbmf.core.coding import Coding, Solver
from qnbmf.core.objective import stacked
from qnbmf.core.placement import may_hold, plain_torch, sent
from qnbmf.core.reseeding import drop_unprofitable, reseed
from qnbmf.core.schedule import Schedule
from qnbmf.core.starts import initialize
from qnbmf.core.state import Batch, Epoch, Passes, Settings, State, StoredCodes
from qnbmf.core.statistics import Statistics
from qnbmf.core.topk import TopK
from qnbmf.qubo import derive_seed

_NOISE = 1  # A stream of random numbers.


def step(state: State, settings: Settings, passes: Passes, annealer: Solver) -> Tensor:
    """Advance `state` by one epoch. Return each column's squared error after the W step."""
    begin_epoch(state, settings, passes)
    for batch in passes():
        h_step(state, settings, batch, annealer)
    return end_epoch(state, settings)


def learn_more(state: State, settings: Settings, batches: list[Batch], annealer: Solver) -> None:
    """Go on from a fit with `batches` of new rows, online: the statistics of the earlier rows fade, but stay."""
    state.codes = None
    step(
        state, dataclasses.replace(settings, online=True, warm_start=False, schedule=Schedule()), batches.copy, annealer
    )


@plain_torch
def begin_epoch(state: State, settings: Settings, passes: Passes) -> None:
    """Prepare for an epoch's H steps. Only a restart of the search makes a pass over the rows."""
    if (memory := state.search) is not None:
        if settings.schedule.restarts_at(state.epoch):
            initialize(state, settings, passes())
        elif state.epoch + 1 == settings.schedule.length and settings.schedule.restarts and not memory.is_leading:
            memory.recall(state.basis, state.offset)
            state.codes, state.statistics = None, None
    if not settings.online:
        state.statistics = None  # With missing cells they are large.
    state.current = Epoch(state.new_statistics(), [TopK(state.rank) for _ in range(state.blocks)])


@plain_torch
def h_step(state: State, settings: Settings, batch: Batch, annealer: Solver) -> Coding:
    """Find the codes of a batch, each against its own block, and add them to the epoch. Online, a W step follows."""
    epoch, device, rank = state.current, batch.rows.device, state.rank
    assert epoch is not None, "begin_epoch comes first."
    statistics = state.new_statistics() if settings.online else epoch.statistics
    result = Coding.zeros(len(batch), rank, device)
    stored = state.codes = None if state.codes is None else state.codes.to(device)
    previous = None if stored is None else stored.read(batch.first if stored.of_all else epoch.rows, len(batch), rank)
    indices = batch.first + np.arange(len(batch)) if batch.sources is None else batch.sources.cpu().numpy()
    draws, ahead = _noise(state, settings, batch), _extrapolated(state, settings).split(rank)
    for block, own in batch.by_block():
        rows, chosen = cells.selected(batch.rows, own), own if isinstance(own, slice) else own.cpu().numpy()
        found = coding.solve(
            rows,
            ahead[block],
            state.block(block)[1],
            settings.objective,
            annealer,
            seed=derive_seed(settings.seed, state.epoch),
            start=None if previous is None else previous[0][own],
            keep=previous[1][own] if previous is not None and settings.keep_better else None,
            noise=None if draws is None else coding.correlated_noise(draws[own], ahead[block], settings.objective),
            indices=indices[chosen],
            rounded=batch.rounded,
            is_complete=batch.is_complete,
        )
        result.codes[own], result.errors[own] = found.codes, found.errors
        result.solutions.extend(found.solutions)
        statistics.add(rows, found.codes, block, batch.rounded, batch.is_complete)
        if settings.reseed:
            epoch.worst[block].add(found.errors.float(), rows, found.codes)
    epoch.rows += len(batch)
    if settings.warm_start:
        epoch.codes.append(StoredCodes.of(result.codes, annealed=True))
    if settings.online:
        epoch.statistics = epoch.statistics.plus(statistics.all_reduce())
        w_step(state, settings, _with_history(statistics, state.statistics))
    return result


@plain_torch
def w_step(state: State, settings: Settings, statistics: Statistics) -> None:
    """Lower the loss over the basis and the offset, for the rows and codes behind `statistics`."""
    if state.optimizer is None:
        state.optimizer = settings.optimizer([state.basis])
    if state.search is not None:
        state.search.previous.copy_(state.basis)
    offset = minimise(settings.objective, statistics, state.basis, state.optimizer, settings.steps, settings.final_rate)
    if state.offset is not None and offset is not None:
        state.offset.copy_(offset)
    state.statistics = statistics


@plain_torch
def end_epoch(state: State, settings: Settings) -> Tensor:
    """Take the epoch's W step, and reseed idle parts. Return each column's squared error between the two."""
    epoch = state.current
    assert epoch is not None, "begin_epoch comes first."
    if not settings.online:
        w_step(state, settings, epoch.statistics.all_reduce())
    errors = epoch.statistics.column_errors(stacked(state.basis, state.offset, state.blocks))
    state.losses.append(settings.objective.loss(epoch.statistics, state.basis, state.offset, errors))
    state.codes = StoredCodes.joined(epoch.codes) if epoch.codes else None
    if (memory := state.search) is not None:
        weighted = (errors * settings.objective.weights(errors)).sum().clamp_min(0)
        memory.error.copy_((weighted / epoch.statistics.known.sum().clamp_min(1)).sqrt())
        if settings.schedule.restarts_at(state.epoch + 1) and memory.is_leading:
            memory.keep(state.basis, state.offset)
    if settings.reseed:
        _reseed(state, settings, epoch.worst)
    epoch.worst, epoch.codes = [], []
    state.epoch += 1
    return errors


def has_converged(state: State, settings: Settings) -> bool:
    """Whether the search is over, and the last epoch changed the loss by less than the tolerance."""
    if not settings.tolerance or state.epoch <= settings.schedule.length or len(state.losses) < 2:
        return False
    before, after = map(float, state.losses[-2:])
    return abs(before - after) <= settings.tolerance * abs(before)


def _reseed(state: State, settings: Settings, worst: list[TopK]) -> None:
    assert state.optimizer is not None
    assert state.statistics is not None
    bounds, weak = optim.bounds(group_of(state.optimizer, state.basis)), settings.schedule.is_on(state.epoch)
    for block, gram in enumerate(state.statistics.gram):
        renewed = reseed(*state.block(block), gram, worst[block], bounds, weak)
        if not may_hold(renewed):
            continue
        if settings.objective.penalty is not None:
            drop_unprofitable(state.basis, block * state.rank + renewed.nonzero()[:, 0], settings.objective)
        if settings.online:
            state.statistics.forget(block, renewed)
        if state.codes is not None and state.blocks == 1:  # A stored code does not tell its block.
            state.codes.switch_off(renewed)


def _noise(state: State, settings: Settings, batch: Batch) -> Tensor | None:
    """Return a normal draw for each row and part, with the deviation that the search puts on each cell."""
    if state.search is None or not (level := settings.schedule.noise_at(state.epoch)):
        return None
    draws = streams.uniform(batch.first, (len(batch), state.rank), settings.seed, state.epoch, _NOISE)
    return torch.special.ndtri(sent(draws, batch.rows.device).clamp_min_(1e-12)).mul_(
        level * state.search.error.double()
    )


def _extrapolated(state: State, settings: Settings) -> Tensor:
    """Return the basis that codes are solved against: during a search, further along the last W step."""
    basis = state.basis.detach()
    if state.search is None or not settings.schedule.is_on(state.epoch):
        return basis
    ahead = basis + settings.schedule.momentum * (basis - state.search.previous)
    return ahead if settings.objective.signed else ahead.clamp_min_(0)


def _with_history(new: Statistics, history: Statistics | None) -> Statistics:
    """Add the `history` to a batch's statistics. It fades, since its codes came from worse bases (Mairal et al. 2010).

    A sample's weight grows about linearly with the time at which it came.
    """
    if history is None:
        return new
    return new.plus(history, float(1 - new.count / (new.count + 2 * history.count).clamp_min(1)))
