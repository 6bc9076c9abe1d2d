"""What all features are, and a sequence of them."""

import contextlib
import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from qnbmf.coder import Coder
from qnbmf.core import Batch
from qnbmf.errors import InputError
from qnbmf.pieces import Piece
from qnbmf.qubo import is_recording
from qnbmf.schema import Schema
from qnbmf.training_set import TrainingSet


def runs(values: Tensor, size: int) -> tuple[Tensor, ...]:
    """Split `values` into runs of `size`, to save memory. An export takes any number, and keeps them whole."""
    return (values,) if is_recording() else values.split(size)


@dataclass(frozen=True, eq=False)
class Encoded:
    """A batch of samples with their codes: all that a head may look at.

    Attributes:
        samples: Flattened and scaled, shape (samples, features).
        codes: Shape (samples, blocks × rank). Where each patch has a code, the fraction of patches that use each part.
        pooled: One vector of numbers for each sample: the codes, or a summary of its patches' codes.
        rows: What was factorized, unless that is patches.
        errors: The squared error of each of those rows in each block of the basis. Where each patch has a code, the
            fraction of the image that is unexplained, shape (samples, 1).
        maps: Where each patch has a code, what was pooled: shape (samples, patches, channels). It may be left out.
        emphasis: The logarithm of a weight on each use of a part, summed like `codes`, if some patches matter more.
        error_maps: Where each patch has a code, the unexplained fraction of each, shape (samples, rows, columns).
        worst: If `pooled` ends in the mean of a few patches: their places (samples, few) and their rows.
    """

    samples: Tensor
    codes: Tensor
    pooled: Tensor
    rows: Tensor | None = None
    errors: Tensor | None = None
    maps: Tensor | None = None
    emphasis: Tensor | None = None
    error_maps: Tensor | None = None
    worst: tuple[Tensor, Tensor] | None = None


class Features(Piece, ABC):
    """A step from samples to rows. A subclass implements `forward`, and as it needs `build`, `fit` and `inverse`.

    Attributes:
        takes_sparse: Whether `forward` takes a sparse tensor.
        needs_nonnegative: Whether it refuses negative values. None leaves that to what follows.
        is_signed: Whether its rows have negative values, so that nonnegative parts alone cannot fit them.
        mixes_columns: Whether a column of a row stands for no single column of the sample.
        counts: Whether it takes the columns for counts of things, so that a part is told by what it holds.
        is_local: Whether a sample gives many rows, one for each patch. Only the last step can be so.
        limits: The lowest and the highest value that it takes, if it refuses others.
        repeats_rows: Whether every epoch factorizes the same rows, so that their codes are worth keeping.
    """

    takes_sparse: ClassVar[bool] = False
    needs_nonnegative: ClassVar[bool | None] = None
    is_signed: ClassVar[bool] = False
    mixes_columns: ClassVar[bool] = False
    counts: ClassVar[bool] = False
    is_local: ClassVar[bool] = False
    limits: ClassVar[tuple[float, float]] = (-math.inf, math.inf)
    repeats_rows: ClassVar[bool] = True

    def build(self, schema: Schema, rank: int) -> Schema:
        """Create any buffers for samples of `schema` and a basis of `rank` parts. Return the schema of a row."""
        return schema

    def fit(self, data: TrainingSet) -> None:
        """Set the buffers from the training `data`, once, before the first epoch."""

    @abstractmethod
    def forward(self, samples: Tensor) -> Tensor:
        """Return the rows for flat `samples`, shape (samples, features)."""

    def inverse(self, rows: Tensor) -> Tensor | None:
        """Return the samples that `rows` stand for, or None if there is no way back."""
        return None

    def fitting(self) -> contextlib.AbstractContextManager[Any]:
        """Return a context that lasts for a whole fit."""
        return contextlib.nullcontext()

    def training_batch(self, samples: Tensor, first: int, data: TrainingSet) -> Batch:
        """Return what an epoch factorizes for the `samples` of `data` from the index `first` on."""
        return Batch(self(samples), first)

    def encode(self, samples: Tensor, coder: Coder, with_maps: bool = False) -> Encoded:
        """Find the codes of new `samples` through `coder`. `with_maps` asks for what `attribute` needs."""
        codes, errors = coder(rows := self(samples))
        return Encoded(samples, codes, codes.to(coder.basis.dtype), rows, errors)

    def pooled_shape(self, rank: int) -> tuple[int, int]:
        """Return the number of windows in `Encoded.pooled`, and the length of each, for a basis of `rank` parts."""
        return 1, rank

    def remember(self, pooled: Tensor, groups: Tensor) -> None:
        """See the `pooled` codes that a head has found for the training samples, in a random order and without copies.

        Samples that share a number in `groups` are held out together. Every process is given the same.
        """

    def attribute(self, encoded: Encoded, credit: Tensor) -> dict[str, Tensor]:
        """Turn the `credit` that a head gives to each entry of `encoded.pooled` into reasons for its decision."""
        return {"contributions": credit}

    def qubo_counts(self, samples: int, data: TrainingSet | None) -> list[int]:
        """Return the most rows in each H step for a batch of `samples`: of the training `data`, or else new ones."""
        return [samples]


class Cells(Features):
    """The scaled samples as they are."""

    takes_sparse = True

    def forward(self, samples: Tensor) -> Tensor:
        return samples

    def inverse(self, rows: Tensor) -> Tensor:
        return rows


class LocalFeatures(Features):
    """Gives each patch of an image a row. Parts are learnt from a draw of those, and reconstruct no whole image.

    Attributes:
        per_epoch: The size of the draw.
        positions: The number of patches in an image.
        at_once: The number of images whose patches go into one H step.
        part_schema: The form in which a part is shown.
    """

    needs_nonnegative = False
    is_local = True

    per_epoch: int
    positions: int
    at_once: int
    part_schema: Schema

    def shown(self, basis: Tensor) -> Tensor:
        """Return the parts of `basis` in the form of `part_schema`."""
        return basis

    def held_out_errors(self, data: TrainingSet) -> Tensor | None:
        """Return the `Encoded.errors` that images of `data` would have if the model had been fitted without them.

        It is called after the head's fit. Every process returns the errors of all. With None, the model cannot tell
        which images are unusual.
        """
        return None

    def drawn_before(self, index: int, data: TrainingSet) -> int:
        """Return the number of patches that an epoch draws from the images before `index`. All give about as many."""
        total = data.census.total
        return -(-index * min(self.per_epoch, total * self.positions) // max(1, total))

    def sources(self, first: int, count: int, data: TrainingSet) -> Tensor:
        """Return the image of each patch that is drawn from the `count` images from the index `first` on."""
        size, total = self.drawn_before(data.census.total, data), data.census.total
        return (
            torch.arange(self.drawn_before(first, data), self.drawn_before(first + count, data)) * total // max(1, size)
        )

    def qubo_counts(self, samples: int, data: TrainingSet | None) -> list[int]:
        if data is not None:
            return [self.drawn_before(samples, data)]
        whole, rest = divmod(samples, self.at_once)
        return [images * self.positions for images in [self.at_once] * whole + [rest]]


class Steps(nn.ModuleList):
    """Features that are applied one after another. The last one makes the rows.

    Args:
        steps: The features, in order. By default, `Cells`.
    """

    def __init__(self, steps: list[Features] | None = None) -> None:
        super().__init__(steps or [Cells()])
        if any(step.is_local for step in self.earlier):
            raise InputError("Features that cut images into patches must come last.")
        for step, following in itertools.pairwise(self.all):
            if step.is_signed and following.needs_nonnegative:
                raise InputError(
                    f"{type(step).__name__} gives negative values, which {type(following).__name__} refuses."
                )

    @property
    def earlier(self) -> list[Features]:
        """All steps but the last."""
        return list(self)[:-1]  # type: ignore[return-value]

    @property
    def last(self) -> Features:
        """The step that makes the rows."""
        return self[-1]  # type: ignore[return-value]

    @property
    def all(self) -> list[Features]:
        """All steps."""
        return [*self.earlier, self.last]

    @property
    def change_nothing(self) -> bool:
        """Whether the rows are the samples."""
        return all(type(step) is Cells for step in self)

    def build(self, schema: Schema, rank: int) -> Schema:
        """Build each step for `rank` parts, from `schema` or what the one before it gives. Return a row's schema."""
        for step in self.all:
            schema = step.build(schema, rank)
        return schema

    def fit(self, data: TrainingSet) -> None:
        """Fit each step to what those before it make of `data`."""
        for step in self.all:
            step.fit(data)
            data = data.through(step)

    @contextlib.contextmanager
    def fitting(self) -> Iterator[None]:
        """Enter each step's context for a fit."""
        with contextlib.ExitStack() as stack:
            for step in self.all:
                stack.enter_context(step.fitting())
            yield

    def before_last(self, samples: Tensor) -> Tensor:
        """Return what the last step is given for `samples`."""
        for step in self.earlier:
            samples = step(samples)
        return samples

    def inverse(self, rows: Tensor) -> Tensor | None:
        """Return the samples that `rows` stand for, or None if a step has no way back."""
        for step in reversed(self.all):
            if (earlier := step.inverse(rows)) is None:
                return None
            rows = earlier
        return rows
