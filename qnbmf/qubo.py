"""A batch of QUBOs, and its solution."""

import contextlib
import copy
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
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


def _array(values: ArrayLike | Tensor, dtype: type) -> NDArray[Any]:
    """Return `values` as an array whose memory torch and the kernels can share, copied only if need be."""
    if isinstance(values, Tensor):
        values = values.detach().cpu().double()  # NumPy has no bfloat16.
    array: NDArray[Any] = np.require(np.asarray(values), dtype, ["C", "W", "E"])
    return array.copy() if min(array.strides, default=0) < 0 else array  # One reversed row counts as "C".


def _coefficients(name: str, values: ArrayLike | Tensor) -> Floats:
    array = _array(values, np.float64)
    if not -_LARGEST <= array.min(initial=0) <= array.max(initial=0) <= _LARGEST:
        index = np.argwhere(~(np.abs(array) <= _LARGEST))[0].tolist()
        raise InputError(f"{name} holds {array[tuple(index)]:g} at index {index}. It must lie within ±1e100.")
    return array


def in_order(labels: Iterable[Hashable]) -> list[Any]:
    """Return each label once: sorted if they can be, and else as they came."""
    distinct: list[Any] = list(dict.fromkeys(labels))
    with contextlib.suppress(TypeError):
        return sorted(distinct)
    return distinct


def binary_terms(bqm: Any, labels: Sequence[Hashable]) -> tuple[Floats, tuple[Any, Any, Floats], float]:
    """Return a dimod model over bits, in the order of `labels`: linear terms, couplings (i, j, value) and offset."""
    linear, (first, second, values), offset = bqm.to_numpy_vectors(labels)
    linear, values = _coefficients("The list of linear biases", linear), _coefficients("The list of couplings", values)
    if bqm.vartype.name == "BINARY":
        return linear, (first, second, values), float(offset)
    sums = np.bincount(first, values, len(linear)) + np.bincount(second, values, len(linear))  # A spin is 2h − 1.
    return 2 * (linear - sums), (first, second, 4 * values), float(offset) + values.sum() - linear.sum()


def _check_rank(rank: int) -> None:
    if not 1 <= rank <= MAX_RANK:
        raise InputError(f"A QUBO must have from 1 to {MAX_RANK:,} variables, not {rank:,}.")


@dataclass(frozen=True, init=False, eq=False)
class QuboBatch:
    """One QUBO for each of m rows: minimise hᵀGh − 2bᵀh + c over h in {0, 1}ᵏ.

    For a sample v and a basis W, G = WWᵀ, b = Wv and c = ‖v‖² make this ‖v − hW‖².

    Arrays and tensors of any device are taken. `gram`, `correlation` and `offset` read back as float64 arrays.

    Args:
        gram: G, shape (k, k) if all rows share it, else (m, k, k). It is stored as (G + Gᵀ)/2.
        correlation: b, shape (m, k).
        offset: c, shape (m,). Zero if left out.
        start: Codes to start from, shape (m, k), such as those of the previous epoch.
        seed: Joins the annealer's own seed. Models derive it from their seed and the epoch.
        indices: The index of the sample behind each row, shape (m,), for records. No result depends on it.
    """

    gram: Floats
    correlation: Floats
    offset: Floats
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
        gram, correlation = _coefficients("gram", gram), _coefficients("correlation", correlation)
        if correlation.ndim != 2 or not 1 <= correlation.shape[1] <= MAX_RANK:
            shape = correlation.shape
            raise InputError(f"correlation must have shape (rows, rank) with a rank from 1 to {MAX_RANK}, not {shape}.")
        rows, rank = correlation.shape
        if gram.shape not in {(rank, rank), (rows, rank, rank)}:
            raise InputError(f"gram must have shape {(rank, rank)} or {(rows, rank, rank)}, not {gram.shape}.")
        offset = np.zeros(rows) if offset is None else _coefficients("offset", offset)
        if offset.shape != (rows,):
            raise InputError(f"offset must have shape {(rows,)}, not {offset.shape}.")
        vars(self).update(gram=np.add(gram, gram.mT, order="C") / 2, correlation=correlation, offset=offset, seed=seed)
        vars(self).update(start=None if start is None else self.as_codes(start, "start"))
        vars(self).update(indices=None if indices is None else np.asarray(indices, np.int64).reshape(rows))

    @classmethod
    def from_qubo(cls, qubo: ArrayLike | Tensor | Mapping[tuple[Any, Any], float]) -> Self:
        """Return the batch that minimises hᵀQh.

        Args:
            qubo: Q, as a square matrix, as a stack of them for several rows, or as a mapping from pairs of labels to
                coefficients. Labels become columns in sorted order or, if they cannot be sorted, as they come.
        """
        if isinstance(qubo, Mapping):
            columns = {label: i for i, label in enumerate(in_order(label for pair in qubo for label in pair))}
            _check_rank(len(columns))
            entries, qubo = qubo, np.zeros((len(columns), len(columns)))
            for (first, second), value in entries.items():
                qubo[columns[first], columns[second]] = value
        matrices = _coefficients("Q", qubo)
        if matrices.ndim not in (2, 3) or matrices.shape[-1] != matrices.shape[-2] or not matrices.size:
            raise InputError(f"Q must be a square matrix or a stack of them, not of shape {matrices.shape}.")
        _check_rank(rank := matrices.shape[-1])
        matrices = matrices.reshape(-1, rank, rank)
        return cls._from_terms(matrices.diagonal(axis1=1, axis2=2), matrices * (1 - np.eye(rank)))

    @classmethod
    def from_bqms(cls, bqms: Iterable[Any], variables: Sequence[Hashable] | None = None) -> Self:
        """Return one row for each `dimod.BinaryQuadraticModel`, with the same energies. A spin of −1 is a 0.

        Args:
            bqms: Models of the same variables.
            variables: The label of each column. By default sorted or, if they cannot be, as in the first model.
        """
        models = list(bqms)
        if not models:
            raise InputError("There are no models to make a batch of.")
        labels = in_order(models[0].variables) if variables is None else list(variables)
        _check_rank(rank := len(labels))
        linear, offset = np.empty((len(models), rank)), np.empty(len(models))
        quadratic: list[Floats] = []
        for row, model in enumerate(models):
            if len(model.variables) != rank or set(model.variables) != set(labels):
                raise InputError(f"Model {row} must have each of the batch's {rank} variables once, and no other.")
            linear[row], (first, second, values), offset[row] = binary_terms(model, labels)
            couplings = np.zeros((rank, rank))
            couplings[first, second] = couplings[second, first] = values / 2
            quadratic.append(quadratic[0] if row and np.array_equal(couplings, quadratic[0]) else couplings)
        return cls._from_terms(linear, quadratic, offset)

    @classmethod
    def _from_terms(cls, linear: Floats, quadratic: Any, offset: Floats | None = None) -> Self:
        """Return the rows aᵀh + hᵀQh + c, with one Gram matrix if their Q is the same."""
        shared = all(np.array_equal(own, quadratic[0]) for own in quadratic[1:])
        return cls(quadratic[0] if shared else quadratic, linear / -2, offset)

    def __len__(self) -> int:
        return len(self.correlation)

    def __getitem__(self, rows: slice | NDArray[Any]) -> Self:
        """Return the batch of the given rows: a slice, indices or a mask."""
        rows = np.arange(len(self))[rows]
        start = None if self.start is None else self.start[rows]
        indices = None if self.indices is None else self.indices[rows]
        gram = self.gram if self.shares_gram else self.gram[rows]
        return type(self)(gram, self.correlation[rows], self.offset[rows], start, self.seed, indices)

    @property
    def rank(self) -> int:
        """The number of variables in each QUBO."""
        return self.correlation.shape[1]

    @property
    def shares_gram(self) -> bool:
        """Whether one Gram matrix serves all rows."""
        return self.gram.ndim == 2

    def gram_of(self, row: int) -> Floats:
        """Return the Gram matrix of one row, shape (rank, rank)."""
        return self.gram if self.shares_gram else self.gram[row]

    def starting_from(self, codes: ArrayLike | Tensor) -> Self:
        """Return this batch with `codes` as its start."""
        batch = copy.copy(self)
        vars(batch).update(start=self.as_codes(codes, "start"))
        return batch

    def first_codes(self) -> Codes:
        """Return a copy of the start, or zeros without one."""
        return np.zeros((len(self), self.rank), np.uint8) if self.start is None else self.start.copy()

    def as_codes(self, values: ArrayLike | Tensor, name: str = "codes") -> Codes:
        """Return `values` as one code for each row. Another shape, or anything but 0 and 1, is refused by `name`."""
        array = values.detach().cpu().numpy() if isinstance(values, Tensor) else np.asarray(values)
        if array.shape != (len(self), self.rank):
            raise InputError(f"{name} must have shape {(len(self), self.rank)}, not {array.shape}.")
        if not (array.max(initial=0) <= 1 if array.dtype == np.uint8 else ((array == 0) | (array == 1)).all()):
            raise InputError(f"{name} must hold only 0 and 1.")
        return _array(array, np.uint8)

    def energies(self, codes: ArrayLike) -> Floats:
        """Return hᵀGh − 2bᵀh + c for each row h of `codes`, shape (rows,)."""
        given, energies, size = np.asarray(codes), self.offset.copy(), max(1, _CHUNK_CELLS // self.rank)
        gram = torch.from_numpy(self.gram)  # In torch, because NumPy's BLAS threads fight with torch's.
        for rows in (slice(first, first + size) for first in range(0, len(self), size)):
            h = torch.from_numpy(given[rows].astype(np.float64))
            fields = h @ gram if self.shares_gram else (h[:, None] @ gram[rows])[:, 0]
            energies[rows] += fields.sub_(torch.from_numpy(self.correlation[rows]), alpha=2).mul_(h).sum(dim=1).numpy()
        return energies


@dataclass(frozen=True, eq=False)
class Solution:
    """The answer to a `QuboBatch` of m rows and k variables.

    Attributes:
        codes: Shape (m, k), of 0 and 1.
        energies: Shape (m,), computed by `QuboBatch.energies` and never taken from a service.
        proven: Shape (m,): whether no other code has a lower energy, rounding apart.
        seconds: Wall time.
        totals: Further figures that add up over batches, such as calls or device time.
        means: Further figures that are means over the rows, such as the fraction of broken chains.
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
        """Check `codes` against `batch`, and compute their energies.

        `proven` is one flag for all rows, or one for each. `totals` and `means` become the attributes of those names.
        """
        checked = batch.as_codes(codes)
        flags = np.full(len(batch), proven, dtype=np.bool_)
        return cls(checked, batch.energies(checked), flags, 0.0, totals or {}, means or {})


def derive_seed(*keys: int) -> int:
    """Mix `keys` into one seed below 2³¹, which every library takes."""
    return int(np.random.SeedSequence([len(keys), *(int(key) % 2**64 for key in keys)]).generate_state(1)[0] >> 1)
