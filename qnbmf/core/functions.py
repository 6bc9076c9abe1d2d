"""`encode` and `factorize`: NBMF on arrays and tensors, without a Trainer."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from qnbmf import cells, distributed
from qnbmf.annealers import AutoAnnealer
from qnbmf.core import alternation, coding, starts, subsets
from qnbmf.core.coding import Solver
from qnbmf.core.objective import Objective
from qnbmf.core.placement import plain_torch
from qnbmf.core.state import Batch, Settings, State, check_rank
from qnbmf.errors import InputError, check_at_least
from qnbmf.preprocessing.checking import check_rows
from qnbmf.preprocessing.scaling import SHIFTING, Scaler, Scaling, check_sign
from qnbmf.qubo import derive_seed
from qnbmf.schema import Schema, large_batch

_EPOCHS = 10


@dataclass(frozen=True, eq=False)
class Factors:
    """What `factorize` returns: samples ≈ codes @ basis + offset.

    The factors are tensors if the samples were a tensor, and otherwise NumPy arrays.

    Attributes:
        codes: Which parts each sample uses, as floats that are 0 or 1. Shape (samples, rank).
        basis: The parts, one in each row, in the units of the samples. Shape (rank, features).
        offset: What every sample has beside its parts, shape (features,). It is zero unless you asked for an offset, or
            for a scaling that shifts the columns.
        losses: The loss after each epoch, measured on the scaled samples.
    """

    codes: Any
    basis: Any
    offset: Any
    losses: list[float]


@plain_torch
def encode(samples: Any, basis: Any, annealer: Solver | None = None, *, offset: Any = None, **options: Any) -> Any:
    """Find the binary codes of `samples` for parts that you already have.

    Each sample v gets the code h that minimises ‖v − offset − h @ basis‖². The codes are returned as floats, with shape
    (samples, rank).

    Args:
        samples: An array, a tensor or a sparse matrix, shape (samples, features). NaN marks a missing cell.
        basis: The parts, shape (rank, features). They may have negative entries.
        annealer: The solver that finds the codes. `AutoAnnealer()` by default.
        offset: What every sample has beside its parts, shape (features,). By default nothing.
        **options: `sparsity`, `prior` and `column_weights`, as in `Objective`.
    """
    rows, parts, objective = _as_tensor(samples, "samples"), _as_tensor(basis, "basis").to_dense(), Objective(**options)
    check_rank(len(parts))
    objective.check_sizes(*parts.shape)
    check_rows(rows, Schema(parts.shape[1:]), nonnegative=False, missing=True)
    if offset is not None and (offset := torch.as_tensor(offset).to(rows.device)).shape != parts.shape[1:]:
        raise InputError(f"offset must have shape {tuple(parts.shape[1:])}, not {tuple(offset.shape)}.")
    exact = parts.to(rows.device, torch.float64)
    codes = _codes(_chunks(rows, None), exact, offset, objective, annealer or AutoAnnealer(), seed=0).to(parts.dtype)
    return codes if isinstance(samples, Tensor) else codes.numpy()


@plain_torch
def factorize(
    samples: Any,
    rank: int,
    *,
    epochs: int | None = None,
    annealer: Solver | None = None,
    scaling: Scaling = "max",
    batch_size: int | None = None,
    initial_codes: Any = None,
    group: Any = None,
    **options: Any,
) -> Factors:
    """Learn `rank` parts from `samples`, and the binary codes that say which parts add up to each sample.

    This is NBMF as one function, without a Trainer. The model `NBMF` finds the same factors from the same settings.

    Args:
        samples: An array, a tensor or a sparse matrix, shape (samples, features). NaN marks a missing cell.
        rank: The number of parts.
        epochs: The most epochs, each of which finds all codes and then updates the parts. By default 10, or as many as
            `search_epochs` and its restarts need if that is more. A search is shortened to fit a number that you give.
        annealer: The solver that finds the codes. `AutoAnnealer()` by default.
        scaling: How the samples are scaled for the fit. The parts are returned in the original units.
        batch_size: How many samples are coded at a time. It changes the result only with `online=True`.
        initial_codes: Codes to start from, shape (samples, rank). The first parts are then those that fit them best.
        group: A `torch.distributed` process group, whose processes then factorize their samples together. By default
            each process factorizes its own.
        **options: `seed`, `tolerance`, `signed`, `offset`, `penalty`, `optimizer` and the other arguments of `NBMF`.
    """
    check_at_least(0, epochs=epochs)
    check_at_least(1, batch_size=batch_size)
    data, settings = _as_tensor(samples, "samples", exact=scaling in SHIFTING), Settings.of(**options).within(epochs)
    epochs, annealer = max(_EPOCHS, settings.schedule.length) if epochs is None else epochs, annealer or AutoAnnealer()
    check_rank(rank, data.device)
    scaler = Scaler(scaling, schema := Schema(data.shape[1:])).to(data.device)
    check_sign(scaling, settings.objective.needs_nonnegative)
    if data.is_sparse and scaler.shifts:
        raise InputError(f"scaling={scaling!r} shifts the zeros of a sparse matrix. Choose another, or make it dense.")
    check_rows(data, schema, nonnegative=settings.objective.needs_nonnegative and not scaler.shifts, missing=True)
    with distributed.over(group):
        batches = _scaled_batches(list(_chunks(data, batch_size)), scaler)
        state = State.zeros(settings, rank, schema.features, like=scaler.divisor)
        if initial_codes is None:
            subsets.initialize(state, settings, batches)
        else:
            _start_from(torch.as_tensor(initial_codes), state, settings, batches)
        while state.epoch < epochs and not alternation.has_converged(state, settings):
            alternation.step(state, settings, lambda: batches, annealer)

    basis, offset = state.block(0)
    rows = (batch.rows for batch in batches)
    codes = _codes(rows, basis, offset, settings.objective, annealer, derive_seed(settings.seed))
    origin = scaler.inverse((torch.zeros_like(basis[0]) if offset is None else offset).double())
    factors = [values.to(data.dtype) for values in (codes, scaler.in_user_units(basis), origin)]
    results: list[Any] = factors if isinstance(samples, Tensor) else [values.numpy() for values in factors]
    return Factors(results[0], results[1], results[2], list(map(float, state.losses)))


def _scaled_batches(chunks: list[Tensor], scaler: Scaler) -> list[Batch]:
    scaler.fit(chunks.copy)
    earlier = distributed.all_gather(sum(map(len, chunks)))[: distributed.rank()]
    firsts = itertools.accumulate(map(len, chunks), initial=sum(earlier))
    return [Batch(scaler(chunk), first).examined() for chunk, first in zip(chunks, firsts, strict=False)]


def _start_from(codes: Tensor, state: State, settings: Settings, batches: list[Batch]) -> None:
    if codes.shape != (shape := (sum(map(len, batches)), state.rank)):
        raise InputError(f"initial_codes must have shape {shape}, not {tuple(codes.shape)}.")
    statistics = state.new_statistics()
    for batch, own in zip(batches, codes.split(list(map(len, batches))), strict=True):
        statistics.add(batch.rows, own.to(batch.rows.device))
    starts.from_statistics(state, settings, statistics.all_reduce())


def _codes(
    chunks: Iterator[Tensor], basis: Tensor, offset: Tensor | None, objective: Objective, annealer: Solver, seed: int
) -> Tensor:
    return torch.cat([coding.solve(rows, basis, offset, objective, annealer, seed=seed).codes for rows in chunks])


def _chunks(rows: Tensor, size: int | None) -> Iterator[Tensor]:
    size = size or large_batch(cells.stored(rows).numel() / max(1, rows.shape[0]))
    return (cells.selected(rows, slice(first, first + size)) for first in range(0, max(1, rows.shape[0]), size))


def _as_tensor(values: Any, name: str, exact: bool = False) -> Tensor:
    """Return a matrix of floats, coalesced if it is sparse, without a copy where none is needed.

    Whole numbers become float64 if they must stay `exact`, or if they are so large that float32 would round them.
    """
    if scipy.sparse.issparse(values):
        matrix = scipy.sparse.coo_array(values)
        values = torch.sparse_coo_tensor(
            torch.tensor(np.array(matrix.coords)), matrix.data, matrix.shape, check_invariants=True
        )
    elif not isinstance(values, Tensor):
        if (array := np.asarray(values)).dtype.kind not in "biuf":
            raise InputError(f"{name} must hold real numbers, not {array.dtype}.")
        values = torch.from_numpy(np.require(array, requirements=["C", "W"]))
    if values.ndim != 2 or not values.shape[1]:
        raise InputError(f"{name} must be a matrix with a column for each feature, not of shape {tuple(values.shape)}.")
    values = values.detach() if values.layout == torch.strided else values.detach().to_sparse_coo().coalesce()
    if not exact and values.dtype in (torch.int32, torch.int64):
        exact = bool((cells.stored(values).float().abs() >= cells.WHOLE_FLOAT32).any())
    return cells.as_floats(values, exact)
