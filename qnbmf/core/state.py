"""What the alternation is told, what it is given, and what it carries from one step to the next."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, Self, TypeAlias, get_args

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.optim import Optimizer

from qnbmf import cells, distributed
from qnbmf.core.objective import Objective
from qnbmf.core.products import Rounded
from qnbmf.core.schedule import Schedule, SearchMemory
from qnbmf.core.statistics import Statistics
from qnbmf.core.topk import TopK
from qnbmf.errors import InputError, check_at_least
from qnbmf.optim import ClampedRMSprop
from qnbmf.qubo import MAX_GPU_RANK, MAX_RANK

Start: TypeAlias = Literal["rotation", "samples", "kmeans", "nmf", "halves", "random", "random_parts"]
Selection: TypeAlias = slice | Tensor  # Some rows of a batch.

MAX_BASIS_CELLS = 2**25  # A fit holds about a hundred bytes for each.


@dataclass(frozen=True, eq=False)
class Settings:
    """All settings of a fit, apart from the rank and the annealer. `NBMF` describes them at more length.

    Args:
        objective: The loss.
        schedule: The search for a better minimum. By default there is none.
        optimizer: A function that makes the optimizer of the W step from its parameters.
        start: How the factors are initialized.
        steps: The number of optimizer steps in each W step.
        final_rate: Within each W step, the learning rate falls to this fraction of its first value.
        online: Whether to update the parts after each batch, and not only after each epoch.
        keep_better: Whether a sample keeps its previous code when the new one is worse.
        reseed: Whether to replace a part that no sample uses, or that duplicates another, with the residual of a poorly
            fitted sample.
        warm_start: Whether to give the annealer each sample's previous code. The same samples must then come in every
            epoch, in the same order.
        shrink: A factor on the initial parts. By default it is 0.2 for start="samples", and otherwise 1.
        tolerance: The fit ends once an epoch after the search changes the loss by less than this fraction.
        seed: The source of all randomness.
    """

    objective: Objective = field(default_factory=Objective)
    schedule: Schedule = field(default_factory=Schedule)
    optimizer: Callable[[Iterable[Any]], Optimizer] = ClampedRMSprop
    start: Start = "rotation"
    steps: int = 100
    final_rate: float = 0.002
    online: bool = False
    keep_better: bool = True
    reseed: bool = True
    warm_start: bool = True
    shrink: float | None = None
    tolerance: float = 0.0
    seed: int = 0

    def __post_init__(self) -> None:
        check_at_least(1, steps=self.steps)
        check_at_least(1e-6, shrink=self.shrink)
        check_at_least(0, final_rate=self.final_rate, tolerance=self.tolerance, seed=self.seed)
        if self.start not in get_args(Start):
            raise InputError(f"start must be one of {get_args(Start)}, not {self.start!r}.")

    @classmethod
    def of(cls, **options: Any) -> Self:
        """Return the settings for `options` that are named as the arguments of `NBMF` are."""
        objective, schedule = (
            {entry.name: options.pop(entry.name) for entry in dataclasses.fields(kind) if entry.name in options}
            for kind in (Objective, Schedule)
        )
        return cls(Objective(**objective), Schedule(**schedule), **options)

    def within(self, epochs: int | None) -> Self:
        """Return these settings with a schedule that ends within so many `epochs`. None sets no limit."""
        return dataclasses.replace(self, schedule=self.schedule.within(epochs))


@dataclass(frozen=True, eq=False)
class Batch:
    """Some of the rows that a fit factorizes.

    Attributes:
        rows: Shape (samples, features). They may be sparse, and NaN marks a missing cell.
        first: The index of the first row among the training rows of all processes.
        blocks: If the basis is a stack of several, such as one for each class, the one that factorizes each row. A row
            with −1 is left out. By default all rows use the first.
        sources: If the rows are not the samples themselves, but for example their patches, the index of the sample that
            each row comes from.
        rounded: Set by the search on subsets, for rows that it has rounded so that float32 gives their products
            exactly.
        is_complete: A promise that no cell is missing. It spares a step the check, which on a GPU would make it wait.
    """

    rows: Tensor
    first: int = 0
    blocks: Tensor | None = None
    sources: Tensor | None = None
    rounded: Rounded | None = None
    is_complete: bool = False

    def __len__(self) -> int:
        return self.rows.shape[0]

    def examined(self) -> Self:
        """Return this batch with `is_complete` found out."""
        return dataclasses.replace(self, is_complete=not cells.has_missing(self.rows))

    def by_block(self) -> Iterator[tuple[int, Selection]]:
        """Yield each block that has rows here, with those rows."""
        if self.blocks is None:
            yield 0, slice(None)
            return
        for block in self.blocks[self.blocks >= 0].unique().tolist():
            yield block, (self.blocks == block).nonzero()[:, 0]


Passes: TypeAlias = Callable[[], Iterable[Batch]]  # Each call is one pass over this process's training rows.


@dataclass(frozen=True, eq=False)
class StoredCodes:
    """This process's training codes, in order.

    Attributes:
        bits: The codes, with eight parts in a byte.
        annealed: Whether each code is one that the annealer gave. No other is kept in place of a new one.
        of_all: Whether they are those of several processes, as after a resume, which may share out the rows anew.
    """

    bits: Tensor
    annealed: Tensor
    of_all: bool = False

    @classmethod
    def of(cls, codes: Tensor, annealed: bool) -> Self:
        """Pack `codes`, shape (samples, rank)."""
        return cls(_packed(codes), codes.new_full((len(codes),), annealed, dtype=torch.bool))

    @classmethod
    def joined(cls, pieces: list[Self]) -> Self:
        """Return the codes of all `pieces`, one after another."""
        return cls(torch.cat([own.bits for own in pieces]), torch.cat([own.annealed for own in pieces]))

    def to(self, device: torch.device) -> Self:
        """Return these codes on `device`."""
        return type(self)(self.bits.to(device), self.annealed.to(device), self.of_all)

    def read(self, first: int, count: int, rank: int) -> tuple[Tensor, Tensor]:
        """Return `count` codes and whether they are annealed. Past the end, there are new samples: they get zeros."""
        bits, annealed = self.bits[first : first + count], self.annealed[first : first + count]
        if new := count - len(bits):
            bits, annealed = functional.pad(bits, (0, 0, 0, new)), functional.pad(annealed, (0, new))
        return _unpacked(bits, rank), annealed

    def switch_off(self, parts: Tensor) -> None:
        """Clear, in every code, the bits of the `parts` in a mask."""
        mask = _packed(parts[None])
        self.annealed.logical_and_((self.bits & mask).amax(dim=1) == 0)
        self.bits.bitwise_and_(~mask)


def _packed(codes: Tensor) -> Tensor:
    if codes.is_cpu:  # NumPy is many times faster.
        return torch.from_numpy(np.packbits(codes.numpy(), axis=1))
    octets = functional.pad(codes.byte(), (0, -codes.shape[1] % 8)).unflatten(1, (-1, 8))
    return (octets << _places(codes.device)).sum(dim=2, dtype=torch.uint8)


def _unpacked(bits: Tensor, rank: int) -> Tensor:
    if bits.is_cpu:
        return torch.from_numpy(np.unpackbits(bits.numpy(), axis=1, count=rank))
    return (bits[..., None] >> _places(bits.device) & 1).flatten(1)[:, :rank].contiguous()


def _places(device: torch.device) -> Tensor:
    return torch.arange(7, -1, -1, device=device).byte()


@dataclass(eq=False)
class Epoch:
    """What the H steps of one epoch have gathered: statistics, each block's worst fitted rows, and the new codes."""

    statistics: Statistics
    worst: list[TopK]
    codes: list[StoredCodes] = field(default_factory=list)
    rows: int = 0


@dataclass(eq=False)
class State:
    """Everything that changes during a fit. The tensors are updated in place, so a torch module may own them.

    Attributes:
        basis: The parts W, shape (blocks × rank, features).
        offset: The offset μ, shape (blocks, features), if the objective has one.
        search: What a search remembers from one epoch to the next, such as its best basis so far.
        blocks: The number of bases that are stacked in `basis`, such as one for each class.
        optimizer: The optimizer of the W step.
        epoch: The number of finished epochs.
        codes: The training codes of the last finished epoch, if they still belong to the basis.
        statistics: The sums of samples and codes that the last W step was fitted to.
        current: What the present epoch has gathered so far, or what the last one gathered.
        losses: The loss after each finished epoch, for that epoch's codes and the basis that was fitted to them.
    """

    basis: Tensor
    offset: Tensor | None = None
    search: SearchMemory | None = None
    blocks: int = 1
    optimizer: Optimizer | None = None
    epoch: int = 0
    codes: StoredCodes | None = None
    statistics: Statistics | None = None
    current: Epoch | None = None
    losses: list[Tensor | float] = field(default_factory=list)

    @classmethod
    def zeros(
        cls, settings: Settings, rank: int, features: int, blocks: int = 1, like: Tensor | None = None
    ) -> "State":
        """Return a state for `settings` before its start, with `blocks` bases of shape (`rank`, `features`).

        It has the type and the device of the tensor `like`.
        """
        basis = zero_basis(rank, features, blocks, like)
        settings.objective.check_sizes(rank, features)
        offset = basis.new_zeros(blocks, features) if settings.objective.offset else None
        return cls(basis, offset, SearchMemory(basis, offset) if settings.schedule.search_epochs else None, blocks)

    @property
    def rank(self) -> int:
        """The number of parts in one block."""
        return len(self.basis) // self.blocks

    def block(self, block: int) -> tuple[Tensor, Tensor | None]:
        """Return views of one block's basis and offset."""
        parts = self.basis.detach().narrow(0, block * self.rank, self.rank)
        return parts, None if self.offset is None else self.offset[block]

    def new_statistics(self) -> Statistics:
        """Return the statistics of no rows."""
        return Statistics(self.basis, self.blocks, self.offset is not None)

    def leave_device(self) -> None:
        """Move to the CPU what no module owns, so that a trained model can be pickled for a machine without a GPU."""
        self.losses = list(map(float, self.losses))
        if self.codes is not None:
            self.codes = self.codes.to(torch.device("cpu"))
        if self.statistics is not None:
            self.statistics.leave_device()

    def history(self, settings: Settings) -> dict[str, Any]:
        """Return what an exact resume under `settings` needs beside the weights: all codes, and the statistics."""
        history: dict[str, Any] = {"losses": list(map(float, self.losses[-1:]))}
        if self.codes is not None:
            for name, values in (("codes", self.codes.bits), ("annealed", self.codes.annealed)):
                history[name] = values.cpu().clone() if self.codes.of_all else distributed.joined(values)
        if settings.online and self.statistics is not None:
            history["statistics"] = self.statistics.tensors()
        return history

    def restore_history(self, history: dict[str, Any]) -> None:
        """Undo `history`, with any number of processes."""
        self.losses = list(history.get("losses", ()))
        if "codes" in history:
            bits, annealed = (history[name].cpu().clone() for name in ("codes", "annealed"))
            self.codes = StoredCodes(bits, annealed, of_all=distributed.world_size() > 1)
        if "statistics" in history:
            self.statistics = self.new_statistics()
            vars(self.statistics).update(history["statistics"])


def check_rank(rank: int, device: torch.device | None = None) -> None:
    """Refuse a rank that no annealer takes, or that is too high to train on `device`, if one is given."""
    most = MAX_RANK if device is not None and device.type == "cpu" else MAX_GPU_RANK
    if not 1 <= rank <= most or rank != int(rank):
        raise InputError(f"rank must be from 1 to {MAX_RANK}, or to {MAX_GPU_RANK} on a GPU, not {rank}.")


def zero_basis(rank: int, features: int, blocks: int = 1, like: Tensor | None = None) -> torch.nn.Parameter:
    """Return a basis of zeros, shape (blocks × rank, features), or refuse one that no fit could hold in memory."""
    check_rank(rank)
    if (needed := blocks * rank * features) > MAX_BASIS_CELLS:
        parts = f"{rank} parts" if blocks == 1 else f"{blocks:,} classes with {rank} parts"
        advice = "use fewer features" if blocks == 1 else "check that the labels name classes and not samples"
        raise InputError(
            f"{parts} of {features:,} values each need {needed:,} values, and the limit is {MAX_BASIS_CELLS:,}. "
            f"Lower the rank, or {advice}."
        )
    shape = (blocks * rank, features)
    return torch.nn.Parameter(
        torch.zeros(shape) if like is None else torch.zeros(shape, dtype=like.dtype).to(like.device)
    )
