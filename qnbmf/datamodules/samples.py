"""A set of samples that stays in its own form until it is a batch."""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor
from torch.utils.data import Dataset

from qnbmf.datamodules.wording import counted, listed, quoted
from qnbmf.schema import Schema, large_batch

_DENSE_CELLS = 2**24  # A table of up to this many cells is fast enough in dense batches.


@dataclass(frozen=True, eq=False)
class Samples(Dataset[tuple[Tensor, ...]]):
    """One split of a data set, as a torch `Dataset`. It keeps the data in its own form until a batch is asked for.

    Indexing it gives `(samples, labels)` as float and int64 tensors, or `(samples,)` if there are no labels.

    Attributes:
        data: An array, a memory map, a CSR matrix or a lazy array, whose first axis runs over the samples.
        labels: Each sample's class number.
        ids: Each sample's name. Without them, a sample is named by its index in `data`.
        groups: Each sample's group, such as its patient. All samples of a group stay in one split.
        observed: A mask in the shape of `data`, which is false for a missing cell. Such a cell is yielded as NaN.
        divisor: A number by which dense values are divided, such as 255 for 8-bit pixels.
        chosen: The indices in `data` of the samples that belong to this set. None means all of them.
        stays_sparse: Whether the batches of sparse `data` are sparse tensors.
        dtype: The type of the batches' values.
    """

    data: Any
    labels: NDArray[np.int64] | None = None
    ids: NDArray[Any] | None = None
    groups: NDArray[Any] | None = None
    observed: Any = None
    divisor: float = 1.0
    chosen: NDArray[np.int64] | None = None
    stays_sparse: bool = False
    dtype: type[np.floating[Any]] = np.float32

    def __len__(self) -> int:
        return self.data.shape[0] if self.chosen is None else len(self.chosen)

    def __getitem__(self, index: int | slice | NDArray[np.int64]) -> tuple[Tensor, ...]:
        """Return one sample, or a whole batch for a slice or an array of indices."""
        if isinstance(index, int | np.integer):
            return tuple(values[0] for values in self[np.array([index])])
        rows = index if self.chosen is None else self.chosen[index]
        with np.errstate(over="ignore"):  # Models name the value that became infinite.
            is_copy = isinstance(self.data, np.ndarray) and not isinstance(rows, slice)
            values = self._tensor(self.data[rows], is_copy)
        if self.observed is not None:
            values[torch.from_numpy(dense(self.observed[rows]) == 0)] = torch.nan
        return (values,) if self.labels is None else (values, torch.from_numpy(np.array(self.labels[rows], np.int64)))

    def _tensor(self, block: Any, is_copy: bool) -> Tensor:
        """Return `block` as a tensor that shares no memory with the data. If it `is_copy`, it need not be copied."""
        if not sparse.issparse(block):
            if self.divisor == 1 and block.dtype in (np.float32, np.float64) and block.flags.carray:
                if is_copy and block.dtype == self.dtype:
                    return torch.from_numpy(block)
                # torch copies on all its threads, and NumPy allocates faster.
                return torch.from_numpy(np.empty(block.shape, self.dtype)).copy_(torch.from_numpy(block))
            return torch.from_numpy(np.divide(block, self.divisor, dtype=self.dtype, order="C", subok=False))
        if not self.stays_sparse:
            return torch.from_numpy(block.astype(self.dtype).toarray())
        (block := block.astype(self.dtype)).sum_duplicates()  # It also sorts each row.
        indices, values = torch.from_numpy(np.array(block.tocoo().coords, np.int64)), torch.from_numpy(block.data)
        return torch.sparse_coo_tensor(indices, values, block.shape, is_coalesced=True, check_invariants=False)

    def suited_to(self, model: Any) -> Self:
        """Return this set with the batches that `model` can take.

        They are float64 if `model.takes_float64`, or if the data is and `model.centres_samples`. They are sparse if
        `model.takes_sparse` and the data is large and mostly empty.
        """
        suited = self.exact() if getattr(model, "centres_samples", False) else self
        suited = dataclasses.replace(self, dtype=np.float64) if getattr(model, "takes_float64", False) else suited
        return suited.kept_sparse() if getattr(model, "takes_sparse", False) else suited

    def exact(self) -> Self:
        """Return this set with batches of float64, if its data has that many digits."""
        return self if np.can_cast(self.data.dtype, np.float32) else dataclasses.replace(self, dtype=np.float64)

    def kept_sparse(self) -> Self:
        """Return this set with sparse batches, if its data is large and mostly empty."""
        if not sparse.issparse(self.data) or self.observed is not None:
            return self
        return dataclasses.replace(
            self, stays_sparse=math.prod(self.data.shape) > max(_DENSE_CELLS, 20 * self.data.nnz)
        )

    @property
    def large_batch(self) -> int:
        """The number of samples in a batch that is large enough to keep all threads busy."""
        return large_batch(self.data.nnz / self.data.shape[0] if self.stays_sparse else math.prod(self.data.shape[1:]))

    @property
    def indices(self) -> NDArray[np.int64]:
        """The index in `data` of each sample of this set."""
        return np.arange(len(self)) if self.chosen is None else self.chosen

    @property
    def names(self) -> NDArray[Any]:
        """The ID of each sample of this set."""
        return self.indices if self.ids is None else self.ids[self.indices]

    @property
    def group_names(self) -> NDArray[Any] | None:
        """The group of each sample of this set, if there are groups."""
        return None if self.groups is None else self.groups[self.indices]

    def subset(self, indices: NDArray[np.int64]) -> Self:
        """Return the samples at `indices`, in their order in the data, without copying it."""
        return self if len(indices) == len(self) else dataclasses.replace(self, chosen=self.indices[np.sort(indices)])


@dataclass(frozen=True, eq=False)
class NewCategories:
    """Values of one category column that a trained model never saw.

    Attributes:
        column: The column's name.
        values: The new values, the commonest first.
        rows: The indices of the samples that have one of them.
    """

    column: str
    values: tuple[str, ...]
    rows: NDArray[np.int64]

    @property
    def sentence(self) -> str:
        """What to tell the user."""
        return (
            f"In {counted(len(self.rows), 'row')}, {quoted(self.column)} has a value that the model never saw: "
            f"{listed(self.values)}. Such a row counts as having none of the column's known values, so its result may "
            "be wrong. If a value was renamed, give it its old name."
        )


@dataclass(frozen=True)
class Source:
    """A data set as a datamodule's `read` returns it, before it is split.

    Args:
        schema: The shape of a sample, and the names of the features and classes.
        samples: All samples, or only the training split if the data set comes with splits of its own.
        val: Its own validation split, if it has one.
        test: Its own test split, if it has one.
        new_categories: For a table that was read for a trained model, an entry for each column that has values which
            the model never saw.
    """

    schema: Schema
    samples: Samples
    val: Samples | None = None
    test: Samples | None = None
    new_categories: tuple[NewCategories, ...] = ()

    @property
    def sets(self) -> dict[str, Samples]:
        """Those of `samples`, `val` and `test` that exist, by name."""
        found = {"samples": self.samples, "val": self.val, "test": self.test}
        return {name: samples for name, samples in found.items() if samples is not None}

    def changed(self, change: Callable[[Samples], Samples], **schema: Any) -> "Source":
        """Return this source with `change` applied to each set, and with new values in its `schema`."""
        sets: dict[str, Any] = {name: change(samples) for name, samples in self.sets.items()}
        return dataclasses.replace(self.with_schema(**schema), **sets)

    def with_schema(self, **changes: Any) -> "Source":
        """Return this source with `changes` to its schema."""
        return dataclasses.replace(self, schema=dataclasses.replace(self.schema, **changes))


def dense(values: Any) -> NDArray[Any]:
    """Return a sparse matrix as an array, and an array as it is."""
    return values.toarray() if sparse.issparse(values) else values
