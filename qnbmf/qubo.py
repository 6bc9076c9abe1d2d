"""A batch of QUBOs, and its solution."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self, TypeAlias

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from qnbmf.errors import InputError

Floats: TypeAlias = NDArray[np.float64]
Codes: TypeAlias = NDArray[np.uint8]
Flags: TypeAlias = NDArray[np.bool_]

MAX_RANK = 1024
_LARGEST = 1e100  # Squares of coefficients must not overflow.
_CHUNK_CELLS = 2**17  # `energies` works on pieces that stay in the CPU's cache.


def _viewed(values: ArrayLike, dtype: type | None = None) -> Tensor:
    """Return `values` as a tensor, copied only if torch cannot share their memory."""
    array: NDArray[Any] = np.require(values, dtype, ["C", "W", "E"])
    return torch.from_numpy(array.copy() if min(array.strides, default=0) < 0 else array)  # One reversed row is "C".


def _tensor(name: str, values: ArrayLike | Tensor, device: torch.device) -> Tensor:
    given = values.detach() if isinstance(values, Tensor) else _viewed(values, np.float64)
    if given.numel() and not all(abs(float(end)) <= _LARGEST for end in torch.aminmax(given)):
        index = (~(given.double().abs() <= _LARGEST)).nonzero()[0].tolist()
        raise InputError(f"{name} holds {given[tuple(index)]:g} at index {index}. It must lie within ±1e100.")
    return given.to(device, torch.float64).contiguous()


@dataclass(frozen=True, init=False, eq=False)
class QuboBatch:
    """One QUBO for each of m rows: minimise hᵀGh − 2bᵀh + c over h in {0, 1}ᵏ.

    For a sample v and a basis W, G = WᵀW, b = Wᵀv and c = vᵀv make this ‖v − Wh‖².

    `gram`, `correlation` and `offset` read back as float64 arrays. `tensors` holds the same three on the device that
    `correlation` came from, where `energies` is computed.

    Args:
        gram: G, shape (k, k) if all rows share it, else (m, k, k). It is stored as (G + Gᵀ)/2.
        correlation: b, shape (m, k).
        offset: c, shape (m,). Zero if left out.
        start: Codes to start from, shape (m, k), such as those of the previous epoch.
        seed: Joins the annealer's own seed. Models derive it from their seed and the epoch.
        indices: The index of the sample behind each row, shape (m,), for records. No result depends on it.
    """

    tensors: tuple[Tensor, Tensor, Tensor]
    start: Codes | None
    seed: int
    indices: NDArray[np.int64] | None

    def __init__(
        self,
        gram: ArrayLike | Tensor,
        correlation: ArrayLike | Tensor,
        offset: ArrayLike | Tensor | None = None,
        start: ArrayLike | Tensor | None = None,
        seed: int = 0,
        indices: ArrayLike | None = None,
    ) -> None:
        device = correlation.device if isinstance(correlation, Tensor) else torch.device("cpu")
        gram, correlation = _tensor("gram", gram, device), _tensor("correlation", correlation, device)
        if correlation.ndim != 2 or not 1 <= correlation.shape[1] <= MAX_RANK:
            shape = tuple(correlation.shape)
            raise InputError(f"correlation must have shape (rows, rank) with a rank from 1 to {MAX_RANK}, not {shape}.")
        rows, rank = correlation.shape
        if gram.shape not in {(rank, rank), (rows, rank, rank)}:
            raise InputError(f"gram must have shape {(rank, rank)} or {(rows, rank, rank)}, not {tuple(gram.shape)}.")
        offset = correlation.new_zeros(rows) if offset is None else _tensor("offset", offset, device)
        if offset.shape != (rows,):
            raise InputError(f"offset must have shape {(rows,)}, not {tuple(offset.shape)}.")
        vars(self).update(tensors=(((gram + gram.mT) / 2).contiguous(), correlation, offset), seed=seed)
        vars(self).update(start=None if start is None else self.as_codes(start, "start"))
        vars(self).update(indices=None if indices is None else np.asarray(indices, np.int64).reshape(rows))

    def __len__(self) -> int:
        return len(self.tensors[1])

    def __getitem__(self, rows: slice | NDArray[Any]) -> Self:
        """Return the batch of the given rows: a slice, indices or a mask."""
        gram, correlation, offset = self.tensors
        rows = np.arange(len(self))[rows].copy()
        start = None if self.start is None else self.start[rows]
        indices = None if self.indices is None else self.indices[rows]
        gram = gram if self.shares_gram else gram[rows]
        return type(self)(gram, correlation[rows], offset[rows], start, self.seed, indices)

    @cached_property
    def gram(self) -> Floats:
        """G, shape (rank, rank) or (rows, rank, rank)."""
        return self.tensors[0].cpu().numpy()

    @cached_property
    def correlation(self) -> Floats:
        """b, shape (rows, rank)."""
        return self.tensors[1].cpu().numpy()

    @cached_property
    def offset(self) -> Floats:
        """c, shape (rows,)."""
        return self.tensors[2].cpu().numpy()

    @property
    def rank(self) -> int:
        """The number of variables in each QUBO."""
        return self.tensors[1].shape[1]

    @property
    def shares_gram(self) -> bool:
        """Whether one Gram matrix serves all rows."""
        return self.tensors[0].ndim == 2

    def gram_of(self, row: int) -> Floats:
        """Return the Gram matrix of one row, shape (rank, rank)."""
        return self.gram if self.shares_gram else self.gram[row]

    def on_cpu(self) -> Self:
        """Return this batch with its tensors on the CPU."""
        if self.tensors[1].is_cpu:
            return self
        return type(self)(self.gram, self.correlation, self.offset, self.start, self.seed, self.indices)

    def starting_from(self, codes: ArrayLike | Tensor) -> Self:
        """Return this batch with `codes` as its start."""
        batch = copy.copy(self)
        vars(batch).update(start=self.as_codes(codes, "start"))
        return batch

    def first_codes(self) -> Codes:
        """Return a copy of the start, or zeros without one."""
        return np.zeros((len(self), self.rank), np.uint8) if self.start is None else self.start.copy()

    def as_codes(self, values: ArrayLike | Tensor, name: str = "codes") -> Codes:
        """Return `values` as one code for each row, refusing another shape or anything but 0 and 1."""
        array = values.detach().cpu().numpy() if isinstance(values, Tensor) else np.asarray(values)
        if array.shape != (len(self), self.rank):
            raise InputError(f"{name} must have shape {(len(self), self.rank)}, not {array.shape}.")
        if not (array.max(initial=0) <= 1 if array.dtype == np.uint8 else ((array == 0) | (array == 1)).all()):
            raise InputError(f"{name} must hold only 0 and 1.")
        return _viewed(array, np.uint8).numpy()

    def energies(self, codes: ArrayLike) -> Floats:
        """Return hᵀGh − 2bᵀh + c for each row h of `codes`, shape (rows,)."""
        gram, correlation, offset = self.tensors  # In torch, because NumPy's BLAS threads fight with torch's.
        given, energies = _viewed(codes).to(gram.device), offset.clone()
        size = max(1, _CHUNK_CELLS // self.rank if gram.is_cpu else len(self))
        for rows in (slice(first, first + size) for first in range(0, len(self), size)):
            h = given[rows].double()
            fields = h @ gram if self.shares_gram else (h[:, None] @ gram[rows])[:, 0]
            energies[rows] += fields.sub_(correlation[rows], alpha=2).mul_(h).sum(dim=1)
        return energies.cpu().numpy()


@dataclass(frozen=True, eq=False)
class Solution:
    """The answer to a `QuboBatch` of m rows and k variables.

    Attributes:
        codes: Shape (m, k), of 0 and 1.
        energies: Shape (m,), computed by `QuboBatch.energies` and never taken from a service.
        proven: Shape (m,): whether no other code has a lower energy, rounding apart.
        seconds: Wall time.
        totals: Further figures that add up over batches, such as calls or device time.
        means: Further figures that are means over the rows, such as the share of broken chains.
    """

    codes: Codes
    energies: Floats
    proven: Flags
    seconds: float = 0.0
    totals: Mapping[str, float] = field(default_factory=dict)
    means: Mapping[str, float] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        batch: QuboBatch,
        codes: ArrayLike,
        proven: ArrayLike = False,
        totals: Mapping[str, float] | None = None,
        means: Mapping[str, float] | None = None,
    ) -> Self:
        """Check `codes` against `batch`, and compute their energies."""
        checked = batch.as_codes(codes)
        flags = np.full(len(batch), proven, dtype=np.bool_)
        return cls(checked, batch.energies(checked), flags, 0.0, totals or {}, means or {})


def derive_seed(*keys: int) -> int:
    """Mix `keys` into one seed below 2³¹, which every library takes."""
    return int(np.random.SeedSequence([len(keys), *(int(key) % 2**64 for key in keys)]).generate_state(1)[0] >> 1)
