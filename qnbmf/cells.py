"""Operations on rows that may be a dense tensor or a coalesced sparse one, where torch has no one way for both."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from qnbmf.qubo import is_recording

WHOLE_FLOAT32 = 2**24  # Beyond this, float32 skips whole numbers.


def stored(rows: Tensor) -> Tensor:
    """Return the cells that may differ from zero."""
    return rows.values() if rows.is_sparse else rows


def as_floats(rows: Tensor, exact: bool) -> Tensor:
    """Return `rows` in float32, unless they are float64, or are whole numbers that must stay `exact`."""
    keeps_digits = rows.dtype == torch.float64 or (exact and rows.dtype in (torch.int32, torch.int64))
    return rows.double() if keeps_digits else rows.float()


def changed(rows: Tensor, change: Callable[[Tensor], Tensor]) -> Tensor:
    """Apply `change`, which must leave zeros as they are, to each cell."""
    if not rows.is_sparse:
        return change(rows)
    values = change(rows.values())
    return torch.sparse_coo_tensor(rows.indices(), values, rows.shape, is_coalesced=True, check_invariants=False)


def divided(rows: Tensor, divisor: Tensor) -> Tensor:
    """Return `rows` / `divisor`, broadcast."""
    if rows.is_sparse:
        divisor = divisor.expand(rows.shape)[tuple(rows.indices())]
    return changed(rows, lambda values: values / divisor)


def multiplied(rows: Tensor, factors: Tensor) -> Tensor:
    """Return `rows` with each column multiplied by its entry of `factors`."""
    return changed(rows, lambda values: values * of_columns(rows, factors))


def of_columns(rows: Tensor, entries: Tensor) -> Tensor:
    """Return `entries`, one for each column, lined up with the `stored` cells of `rows`."""
    return entries[rows.indices()[1]] if rows.is_sparse else entries


def sums(rows: Tensor, dim: int) -> Tensor:
    """Add up along `dim`, in float64."""
    if not rows.is_sparse:
        return rows.sum(dim=dim, dtype=torch.float64)
    values = rows.values().double()
    return values.new_zeros(rows.shape[1 - dim]).index_add_(0, rows.indices()[1 - dim], values)


def counts(rows: Tensor, flags: Tensor) -> Tensor:
    """Count each column's `flags`, of which there is one for each `stored` cell of `rows`."""
    return rows.indices()[1][flags].bincount(minlength=rows.shape[1]) if rows.is_sparse else flags.sum(dim=0)


def has_missing(rows: Tensor) -> bool:
    """Whether any cell is NaN."""
    values = stored(rows)
    return bool(values.numel()) and bool(values.max().isnan())


def missing(rows: Tensor) -> Tensor:
    """Return 1 for each cell that is NaN, in float64. If `rows` are sparse, only those cells are stored."""
    if not rows.is_sparse:
        return rows.isnan().double()
    indices = rows.indices()[:, rows.values().isnan()]
    ones = indices.new_ones(indices.shape[1], dtype=torch.float64)
    return torch.sparse_coo_tensor(indices, ones, rows.shape, is_coalesced=True, check_invariants=False)


def means(rows: Tensor) -> Tensor:
    """Return the mean of each column's known cells in float64, or 0 where there are none."""
    known = len(rows) - counts(rows, stored(rows).isnan())
    return sums(changed(rows, torch.nan_to_num), dim=0) / known.clamp_min(1)


def filled(rows: Tensor, values: Tensor | None = None) -> Tensor:
    """Return a float64 copy of `rows`, with missing cells filled from their columns' `values`, or else their means."""
    if not is_recording() and not has_missing(rows):  # An export cannot first look for any.
        return rows.to(torch.float64, copy=True)
    values = of_columns(rows, means(rows) if values is None else values)
    return changed(rows.double(), lambda own: torch.where(own.isnan(), values, own))


def for_sklearn(rows: Tensor) -> Any:
    """Return `rows` on the CPU as an array, or as a CSR matrix if they are sparse."""
    from scipy import sparse

    if not rows.is_sparse:
        return rows.cpu().numpy()
    return sparse.csr_array((rows.values().cpu().numpy(), tuple(rows.indices().int().cpu().numpy())), rows.shape)


def magnitudes(rows: Tensor) -> Tensor:
    """Return the absolute values of `rows`, with zeros for missing cells."""
    is_plain = not rows.is_sparse and len(rows) and rows.min() >= 0  # NaN is not. That spares a slow copy.
    return rows if is_plain else changed(rows, lambda values: values.abs().nan_to_num_())


def peaks(rows: Tensor) -> Tensor:
    """Return the largest cell of each column of nonnegative `rows`."""
    if not rows.is_sparse:
        return rows.amax(dim=0)
    return rows.values().new_zeros(rows.shape[1]).scatter_reduce_(0, rows.indices()[1], rows.values(), "amax")


def ends(rows: Tensor) -> Tensor:
    """Return minus the lowest known cell of each column, and the highest: shape (2, features), −∞ if there is none."""
    if not rows.is_sparse and not has_missing(rows):  # That spares a slow copy.
        return torch.stack([-rows.amin(dim=0), rows.amax(dim=0)])
    signed = torch.stack([-stored(rows), stored(rows)]).nan_to_num_(-torch.inf)
    if not rows.is_sparse:
        return signed.amax(dim=1)
    columns = rows.indices()[1]
    has_zero = columns.bincount(minlength=rows.shape[1]) < len(rows)
    found = torch.where(has_zero, 0, -torch.inf).to(signed).repeat(2, 1)
    return found.scatter_reduce_(1, columns.expand_as(signed), signed, "amax")


def lengths(rows: Tensor) -> Tensor:
    """Return each row's Euclidean length."""
    if rows.is_sparse:
        return sums(changed(rows, torch.square), dim=1).sqrt().to(rows.dtype)
    return torch.linalg.vector_norm(rows, dim=1)


def joined(pieces: Sequence[Tensor]) -> Tensor:
    """Return the rows of all `pieces`, one after another."""
    rows = torch.cat(list(pieces))
    return rows.coalesce() if rows.is_sparse else rows


def selected(rows: Tensor, selection: slice | Tensor) -> Tensor:
    """Return `rows[selection]`. The selection is a slice, or indices."""
    if not rows.is_sparse:
        return rows[selection] if isinstance(selection, slice) else rows.index_select(0, selection.to(rows.device))
    if isinstance(selection, slice):
        if len(indices := range(len(rows))[selection]) == len(rows):
            return rows
        selection = torch.arange(indices.start, indices.stop, indices.step)
    # torch's index_select and coalesce would sort all cells, where those of each row are already together.
    samples, columns = rows.indices()
    selection = selection.to(rows.device)
    firsts = torch.searchsorted(samples, selection)
    sizes = torch.searchsorted(samples, selection, right=True) - firsts
    numbers = torch.repeat_interleave(sizes)
    kept = torch.arange(len(numbers), device=rows.device) + (firsts - sizes.cumsum(0) + sizes)[numbers]
    positions, shape = torch.stack([numbers, columns[kept]]), (len(selection), rows.shape[1])
    return torch.sparse_coo_tensor(positions, rows.values()[kept], shape, is_coalesced=True, check_invariants=False)
