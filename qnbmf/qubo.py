"""A batch of QUBOs, and its solution."""

# ruff: noqa: RUF009  # `ReadAsArray` is a descriptor, and no default.

import contextlib
import copy
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Self, TypeAlias

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from qnbmf.errors import InputError
from qnbmf.fields import ReadAsArray, assign, given

Floats: TypeAlias = NDArray[np.float64]
Codes: TypeAlias = NDArray[np.uint8]
Flags: TypeAlias = NDArray[np.bool_]
Parts: TypeAlias = Literal["nonnegative", "signed"]

MAX_RANK = 1024
MAX_GPU_RANK = 4096  # A `QuboBatch` takes it on any device, so that what was trained on a GPU works without one.
_LARGEST = 1e100  # Squares of coefficients must not overflow.
_CHUNK_CELLS = 2**17  # `energies` works on pieces that stay in the CPU's cache.


def _array(values: ArrayLike | Tensor, dtype: type) -> NDArray[Any]:
    """Return `values` as an array whose memory torch and the kernels can share, copied only if need be."""
    if isinstance(values, Tensor):
        values = values.detach().cpu().double().numpy()  # NumPy has no bfloat16.
    array: NDArray[Any] = np.asarray(values, order="C").astype(dtype, copy=False)
    is_reversed = min(array.strides, default=0) < 0  # One reversed row counts as "C".
    return array.copy() if is_reversed or not array.flags.writeable else array


def _coefficients(name: str, values: ArrayLike | Tensor) -> Floats:
    array = _array(values, np.float64)
    if not -_LARGEST <= array.min(initial=0) <= array.max(initial=0) <= _LARGEST:
        index = np.argwhere(~(np.abs(array) <= _LARGEST))[0].tolist()
        raise InputError(f"{name} holds {array[tuple(index)]:g} at index {index}. It must lie within ±1e100.")
    return array


def _bits(name: str, values: ArrayLike | Tensor) -> Codes:
    array = _numpy(values)
    if not (array.max(initial=0) <= 1 if array.dtype == np.uint8 else ((array == 0) | (array == 1)).all()):
        raise InputError(f"{name} must hold only 0 and 1.")
    return _array(array, np.uint8)


def _numpy(values: ArrayLike | Tensor) -> NDArray[Any]:
    return values.detach().cpu().numpy() if isinstance(values, Tensor) else np.asarray(values)


def _is_on_device(values: object) -> bool:
    return isinstance(values, Tensor) and not values.is_cpu


def is_recording() -> bool:
    """Return whether torch is tracing or exporting. It then records only what tensors do."""
    return torch.jit.is_tracing() or torch.compiler._is_exporting_flag


def _tensor(values: NDArray[Any] | Tensor) -> Tensor:
    return values if isinstance(values, Tensor) else torch.from_numpy(values)


def _energies(gram: Tensor, correlation: Tensor, h: Tensor) -> Tensor:
    fields = h @ gram if gram.ndim == 2 else (h[:, None] @ gram)[:, 0]
    return fields.sub_(correlation, alpha=2).mul_(h).sum(dim=1)


class Terms(NamedTuple):
    """The `gram`, `correlation`, `offset` and `start` of a `QuboBatch`, as tensors on its device."""

    gram: Tensor
    correlation: Tensor
    offset: Tensor
    start: Tensor | None

    def energies(self, codes: Tensor) -> Tensor:
        """Return hᵀGh − 2bᵀh + c for each row h of `codes`, shape (rows,)."""
        with torch.autocast(codes.device.type, enabled=False):
            return _energies(self.gram, self.correlation, codes.to(self.gram.dtype)) + self.offset


class Found(NamedTuple):
    """The `codes` as uint8, their `energies`, and which are `proven` optimal, as tensors."""

    codes: Tensor
    energies: Tensor
    proven: Tensor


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


def _checked_terms(gram: Any, correlation: Any, offset: Any) -> tuple[Any, Any, Any]:
    """Return a symmetric G, b and c: as tensors if b lies on a device, and else as float64 arrays."""
    like = None
    if _is_on_device(correlation):
        like = correlation.new_empty(0, dtype=torch.promote_types(correlation.dtype, torch.float32))

    def placed(name: str, values: Any) -> Any:
        values = values if like is not None and _is_on_device(values) else _coefficients(name, values)
        return values if like is None else _tensor(values).detach().to(like)

    gram, correlation = placed("gram", gram), placed("correlation", correlation)
    shape = tuple(correlation.shape)
    if len(shape) != 2 or not 1 <= shape[1] <= MAX_GPU_RANK:
        raise InputError(f"correlation must have shape (rows, rank) with a rank from 1 to {MAX_GPU_RANK}, not {shape}.")
    rows, rank = shape
    if gram.shape not in {(rank, rank), (rows, rank, rank)}:
        raise InputError(f"gram must have shape {(rank, rank)} or {(rows, rank, rank)}, not {tuple(gram.shape)}.")
    if offset is None:
        offset = np.zeros(rows) if like is None else like.new_zeros(rows)
    elif (offset := placed("offset", offset)).shape != (rows,):
        raise InputError(f"offset must have shape {(rows,)}, not {tuple(offset.shape)}.")
    doubled = np.add(gram, gram.mT, order="C") if like is None else gram + gram.mT
    return doubled / 2, correlation, offset


@dataclass(frozen=True, init=False, eq=False)
class QuboBatch:
    """The problems that an annealer solves: for each of m rows, minimise hᵀGh − 2bᵀh + c over the codes h in {0, 1}ᵏ.

    Such a problem is a quadratic unconstrained binary optimization (QUBO), and its value is the *energy* of h. For a
    sample v and a basis W, choosing G = WWᵀ, b = Wv and c = ‖v‖² makes the energy the squared error ‖v − hW‖².

    The terms may be arrays or tensors. If `correlation` is a tensor on a GPU, the batch stays there, and `tensors`
    gives its terms without copying them. The attributes `gram`, `correlation` and `offset` always give float64 arrays,
    and `start` an array of uint8. For a batch on a GPU, the first such read copies the values and checks them.

    Args:
        gram: G, shape (k, k) if all rows share it, else (m, k, k). It is stored as (G + Gᵀ)/2.
        correlation: b, shape (m, k).
        offset: c, shape (m,). Zero if left out.
        start: Codes to start from, shape (m, k), such as those of the previous epoch.
        seed: Is mixed with the annealer's own seed. Models derive it from their seed and the epoch.
        indices: The index of the sample behind each row, shape (m,), for records. No result depends on it.
        parts: "nonnegative" or "signed" promises that G = WWᵀ for a basis W of that kind, so that G is positive
            semidefinite. An annealer on a GPU then need not stop to examine G.
    """

    gram: ReadAsArray[Floats] = ReadAsArray(_coefficients)
    correlation: ReadAsArray[Floats] = ReadAsArray(_coefficients)
    offset: ReadAsArray[Floats] = ReadAsArray(_coefficients)
    start: ReadAsArray[Codes | None] = ReadAsArray(_bits)
    seed: int = 0
    indices: NDArray[np.int64] | None = None
    parts: Parts | None = None

    def __init__(
        self,
        gram: ArrayLike | Tensor,
        correlation: ArrayLike | Tensor,
        offset: ArrayLike | Tensor | None = None,
        start: ArrayLike | Tensor | None = None,
        seed: int = 0,
        indices: ArrayLike | Tensor | None = None,
        parts: Parts | None = None,
    ) -> None:
        if is_recording():
            raise InputError(
                "An annealer cannot be traced or exported: the result would ignore its input. "
                "Give a BinaryCoder annealer=TensorSearch(), or use TensorSearch().module(gram)."
            )
        if parts not in (None, "nonnegative", "signed"):
            raise InputError(f'parts must be "nonnegative", "signed" or None, not {parts!r}.')
        gram, correlation, offset = _checked_terms(gram, correlation, offset)
        assign(self, gram=gram, correlation=correlation, offset=offset, seed=seed, parts=parts)
        assign(self, start=None if start is None else self._as_start(start))
        assign(self, indices=None if indices is None else _array(indices, np.int64).reshape(len(self)))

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
        return len(given(self, "correlation"))

    def __getitem__(self, rows: slice | NDArray[Any]) -> Self:
        """Return the batch of the given rows, on the host: a slice, indices or a mask."""
        rows = np.arange(len(self))[rows]
        start = None if self.start is None else self.start[rows]
        indices = None if self.indices is None else self.indices[rows]
        gram = self.gram if self.shares_gram else self.gram[rows]
        return type(self)(gram, self.correlation[rows], self.offset[rows], start, self.seed, indices, self.parts)

    @property
    def rank(self) -> int:
        """The number of variables in each QUBO."""
        return given(self, "correlation").shape[1]

    @property
    def shares_gram(self) -> bool:
        """Whether one Gram matrix serves all rows."""
        return given(self, "gram").ndim == 2

    @property
    def is_on_device(self) -> bool:
        """Whether the batch lies on a GPU or another device, and not on the host."""
        return _is_on_device(given(self, "correlation"))

    @property
    def tensors(self) -> Terms:
        """The terms as tensors, where they lie. On the host they share the arrays' memory."""
        gram, correlation, offset = (_tensor(given(self, name)) for name in ("gram", "correlation", "offset"))
        start = given(self, "start")
        return Terms(gram, correlation, offset, None if start is None else _tensor(start).to(gram.device, torch.uint8))

    def gram_of(self, row: int) -> Floats:
        """Return the Gram matrix of one row, shape (rank, rank)."""
        return self.gram if self.shares_gram else self.gram[row]

    def starting_from(self, codes: ArrayLike | Tensor) -> Self:
        """Return this batch with `codes` as its start."""
        batch = copy.copy(self)
        assign(batch, start=self._as_start(codes))
        return batch

    def first_codes(self) -> Codes:
        """Return a copy of the start, or zeros without one."""
        return np.zeros((len(self), self.rank), np.uint8) if self.start is None else self.start.copy()

    def as_codes(self, values: ArrayLike | Tensor, name: str = "codes") -> Codes:
        """Return `values` as one code for each row. Another shape, or anything but 0 and 1, is refused by `name`."""
        return _bits(name, self._shaped(_numpy(values), name))

    def energies(self, codes: ArrayLike) -> Floats:
        """Return hᵀGh − 2bᵀh + c for each row h of `codes`, shape (rows,)."""
        bits, energies, size = np.asarray(codes), self.offset.copy(), max(1, _CHUNK_CELLS // self.rank)
        gram = torch.from_numpy(self.gram)  # In torch, because NumPy's BLAS threads fight with torch's.
        for rows in (slice(first, first + size) for first in range(0, len(self), size)):
            h, correlation = torch.from_numpy(bits[rows].astype(np.float64)), torch.from_numpy(self.correlation[rows])
            energies[rows] += _energies(gram if self.shares_gram else gram[rows], correlation, h).numpy()
        return energies

    def _as_start(self, codes: Any) -> Codes | Tensor:
        stays = self.is_on_device and _is_on_device(codes)
        return self._shaped(codes.detach(), "start") if stays else self.as_codes(codes, "start")

    def _shaped(self, codes: Any, name: str) -> Any:
        if codes.shape != (len(self), self.rank):
            raise InputError(f"{name} must have shape {(len(self), self.rank)}, not {tuple(codes.shape)}.")
        return codes


@dataclass(frozen=True, eq=False)
class Solution:
    """An annealer's answer to a `QuboBatch` of m rows and k variables.

    `codes`, `energies` and `proven` always give arrays. An answer that was found on a GPU stays there until one of
    them is read, and `tensors` gives it without copying.

    Attributes:
        codes: The best code found for each row, of 0 and 1, shape (m, k).
        energies: The energy of each code, shape (m,). It is computed from the batch, and never taken from a service.
        proven: For each row, whether it is certain, up to rounding, that no other code has a lower energy.
        seconds: The wall time of the call. On a GPU, this is only the time that it took to queue the work.
        totals: Further figures that add up over batches, such as the number of calls or the time on a device.
        means: Further figures that are means over the rows, such as the fraction of broken chains.
    """

    codes: ReadAsArray[Codes] = ReadAsArray(_bits)
    energies: ReadAsArray[Floats] = ReadAsArray(lambda _, energies: _array(energies, np.float64))
    proven: ReadAsArray[Flags] = ReadAsArray(lambda _, flags: _numpy(flags))
    seconds: float = 0.0
    totals: Mapping[str, float] = field(default_factory=dict)
    means: Mapping[str, float] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        batch: QuboBatch,
        codes: ArrayLike | Tensor,
        proven: ArrayLike | Tensor = False,
        totals: Mapping[str, float] | None = None,
        means: Mapping[str, float] | None = None,
    ) -> Self:
        """Check `codes` against `batch`, and compute their energies.

        `proven` is one flag for all rows, or one for each. `totals` and `means` become the attributes of those names.
        A boolean tensor on the batch's device needs no check of its values, so it stays there.
        """
        if isinstance(codes, Tensor) and codes.dtype == torch.bool and batch.is_on_device and _is_on_device(codes):
            energies = batch.tensors.energies(batch._shaped(codes, "codes"))
            flags = _flags_beside(codes, proven)
            return cls(codes.to(torch.uint8), energies, flags, 0.0, totals or {}, means or {})
        checked = batch.as_codes(codes)
        proven = np.full(len(batch), _numpy(proven), dtype=np.bool_)
        return cls(checked, batch.energies(checked), proven, 0.0, totals or {}, means or {})

    @property
    def is_on_device(self) -> bool:
        """Whether the codes lie on a GPU or another device, and not on the host."""
        return _is_on_device(given(self, "codes"))

    @property
    def tensors(self) -> Found:
        """The codes, energies and proofs as tensors, where they were found."""
        return Found(*(_tensor(given(self, name)) for name in Found._fields))

    def timed(self, seconds: float, totals: Mapping[str, float]) -> Self:
        """Return this solution with other `seconds` and `totals`. Unlike `dataclasses.replace`, it moves nothing."""
        solution = object.__new__(type(self))
        vars(solution).update(vars(self), seconds=seconds, totals=totals)
        return solution


def _flags_beside(codes: Tensor, flags: Any) -> Tensor:
    if isinstance(flags, bool):  # Filling does not wait for the device, as a copy to it does.
        return codes.new_full((len(codes),), flags)
    return torch.as_tensor(flags, dtype=torch.bool, device=codes.device).expand(len(codes))


def derive_seed(*keys: int) -> int:
    """Mix `keys` into one seed below 2³¹, which every library takes."""
    return int(np.random.SeedSequence([len(keys), *(int(key) % 2**64 for key in keys)]).generate_state(1)[0] >> 1)
