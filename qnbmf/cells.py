"""Operations on rows that may be a dense tensor or a coalesced sparse one, where torch has no one way for both."""

from collections.abc import Callable

import torch
from torch import Tensor


def stored(rows: Tensor) -> Tensor:
    """Return the cells that may differ from zero."""
    return rows.values() if rows.is_sparse else rows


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


def magnitudes(rows: Tensor) -> Tensor:
    """Return the absolute values of `rows`, with zeros for missing cells."""
    is_plain = not rows.is_sparse and rows.min() >= 0  # NaN is not. A copy would take longer than all that follows.
    return rows if is_plain else changed(rows, lambda values: values.abs().nan_to_num_())


def peaks(rows: Tensor) -> Tensor:
    """Return the largest cell of each column of nonnegative `rows`."""
    if not rows.is_sparse:
        return rows.amax(dim=0)
    return rows.values().new_zeros(rows.shape[1]).scatter_reduce_(0, rows.indices()[1], rows.values(), "amax")


def lengths(rows: Tensor) -> Tensor:
    """Return each row's Euclidean length."""
    if rows.is_sparse:
        return sums(changed(rows, torch.square), dim=1).sqrt().to(rows.dtype)
    return torch.linalg.vector_norm(rows, dim=1)


def selected(rows: Tensor, selection: slice | Tensor) -> Tensor:
    """Return `rows[selection]`. The selection is a slice, or indices."""
    if not rows.is_sparse:
        return rows[selection] if isinstance(selection, slice) else rows.index_select(0, selection.to(rows.device))
    if isinstance(selection, slice):
        if len(indices := range(len(rows))[selection]) == len(rows):
            return rows
        selection = torch.tensor(indices, dtype=torch.int64, device=rows.device)
    return rows.index_select(0, selection).coalesce()
