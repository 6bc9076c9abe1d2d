"""The sufficient statistics of a W step."""

import copy
from typing import Self

import torch
from torch import Tensor

from qnbmf import cells, distributed
from qnbmf.core.products import Rounded, add_sums
from qnbmf.errors import InputError

_MAX_GAP_BYTES = 4e9
_OUTER_CELLS = 2**22  # Of the codes' outer products, built at a time.


def outer(vectors: Tensor) -> Tensor:
    """Return each row's outer product with itself, flattened: shape (n, k) gives (n, k²)."""
    return (vectors[:, :, None] * vectors[:, None, :]).flatten(1)


class Statistics:
    """The sums that are needed to fit the parts: HᵀH, HᵀV and ‖V‖², for codes H and rows V.

    Their size does not depend on the number of samples, so a fit can add them up batch by batch. They leave out missing
    cells. They are kept in float64, so that the order of the samples and their split over processes hardly matter.

    A basis may be a stack of *blocks* of `rank` parts, such as one for each class, and each block has its own rows. An
    offset counts as one more part, the last, which every code uses. In the shapes below, k is `rank` + 1 with an
    offset, and `rank` without.

    Args:
        basis: Gives the sizes and the device. Shape (blocks × rank, features).
        blocks: The number of blocks.
        offset: Whether there is an offset.

    Attributes:
        gram: HᵀH, shape (blocks, k, k).
        gaps: If cells are missing, the share of HᵀH that comes from the rows in which each column is missing. Shape
            (blocks, features, k, k).
        cross: HᵀV, shape (blocks, k, features).
        squares: Each column's sum of squares.
        known: Each column's number of known cells.
        count: The number of samples.
    """

    def __init__(self, basis: Tensor, blocks: int = 1, offset: bool = False) -> None:
        self.blocks, self.rank, self.features = blocks, len(basis) // blocks, basis.shape[1]
        size, zeros = self.rank + offset, basis.new_zeros((), dtype=torch.float64).new_zeros
        self.gram, self.cross = zeros(blocks, size, size), zeros(blocks, size, self.features)
        self.squares, self.known, self.count = zeros(self.features), zeros(self.features), zeros(())
        self.gaps: Tensor | None = None

    @property
    def uses(self) -> Tensor:
        """The number of samples that use each part, shape (blocks, rank)."""
        return self.gram.diagonal(dim1=1, dim2=2)[:, : self.rank]

    def add(
        self, rows: Tensor, codes: Tensor, block: int = 0, rounded: Rounded | None = None, is_complete: bool = False
    ) -> None:
        """Add rows of one block, with their codes. `rounded` and `is_complete` are as in `Batch`."""
        # float32 then gives HᵀH exactly, and twice as fast.
        is_countable = not codes.is_floating_point() and len(codes) <= cells.WHOLE_FLOAT32
        codes = codes.float() if is_countable else codes.double()
        codes = torch.nn.functional.pad(codes, (0, self.gram.shape[1] - self.rank), value=1)
        self.count += len(rows)
        self.known += len(rows)
        if not is_complete and cells.has_missing(rows):
            self._add_gaps(cells.missing(rows), codes.double(), block)
            rows = cells.changed(rows, torch.nan_to_num)
        self.gram[block] += (codes.T @ codes).double()
        add_sums(self.cross[block], self.squares, rows, codes, rounded)

    def plus(self, other: Self, weight: float = 1.0) -> Self:
        """Return these statistics with `weight` times the `other` ones added."""
        total = copy.deepcopy(self)
        if other.gaps is not None:
            total._allocated_gaps()
        for name, values in other.tensors().items():
            total.tensors()[name].add_(values.to(total.gram.device), alpha=weight)
        return total

    def all_reduce(self) -> Self:
        """Add the other processes' statistics to these, and return them."""
        if distributed.world_size() > 1:
            if any(distributed.all_gather(self.gaps is not None)):
                self._allocated_gaps()
            ours = self.tensors().values()
            totals = distributed.all_reduce(torch.cat([values.flatten() for values in ours]))
            for values, total in zip(ours, totals.split([values.numel() for values in ours]), strict=True):
                values.copy_(total.view_as(values))
        return self

    def forget(self, block: int, parts: Tensor) -> None:
        """Go on as if no sample had used the `parts` of `block` that a mask names."""
        parts = torch.nn.functional.pad(parts, (0, self.gram.shape[1] - self.rank))
        self.cross[block].masked_fill_(parts[:, None], 0)
        for products in [self.gram[block], *([] if self.gaps is None else [self.gaps[block]])]:
            products.masked_fill_(parts | parts[:, None], 0)

    def leave_device(self) -> None:
        """Move the statistics to the CPU."""
        vars(self).update({name: values.cpu() for name, values in self.tensors().items()})

    def tensors(self) -> dict[str, Tensor]:
        """Return the statistics by name."""
        return {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}

    def residual_products(self, factors: Tensor) -> Tensor:
        """Return Hᵀ(HW − V) over the known cells, for float64 `factors` W of shape (blocks, k, features)."""
        products = torch.baddbmm(self.cross, self.gram, factors, beta=-1)
        return products if self.gaps is None else products - (self.gaps @ factors.mT[..., None])[..., 0].mT

    def column_errors(self, factors: Tensor) -> Tensor:
        """Return ‖V − HW‖² over the known cells of each column, shape (features,), with `factors` as W."""
        return self.squares + (factors * (self.residual_products(factors) - self.cross)).sum(dim=(0, 1))

    def column_grams(self, rows: slice = slice(None)) -> Tensor:
        """Return the `rows` of each column's HᵀH, shape (blocks, features or 1 if all are alike, rows, k)."""
        shared = self.gram[:, None, rows]
        return shared if self.gaps is None else shared - self.gaps[:, :, rows]

    def _add_gaps(self, missing: Tensor, codes: Tensor, block: int) -> None:
        """Add what the `missing` cells, which hold 1, take away from their columns' HᵀH."""
        gaps = self._allocated_gaps()[block].flatten(1)
        chunk = max(1, _OUTER_CELLS // gaps.shape[1])
        self.known -= cells.sums(missing, dim=0)
        if missing.is_sparse:
            for samples, columns in missing.indices().split(chunk, dim=1):
                gaps.index_add_(0, columns, outer(codes[samples]))
        else:
            for some_missing, some_codes in zip(missing.split(chunk), codes.split(chunk), strict=True):
                gaps.addmm_(some_missing.T, outer(some_codes))

    def _allocated_gaps(self) -> Tensor:
        if self.gaps is None:
            if (needed := 8 * self.gram.numel() * self.features) > _MAX_GAP_BYTES:
                raise InputError(
                    f"With missing cells, {self.features} columns at rank {self.rank} need {needed / 1e9:.1f} GB, and "
                    f"the limit is {_MAX_GAP_BYTES / 1e9:.0f} GB. Lower the rank."
                )
            self.gaps = self.gram.new_zeros(self.blocks, self.features, *self.gram.shape[1:])
        return self.gaps
