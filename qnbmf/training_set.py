"""The training data, as features and heads see it."""

import dataclasses
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol, Self

from torch import Tensor

from qnbmf import cells, distributed


class Census(Protocol):
    """Counts and groups of the training samples of all processes. Every process must ask at the same time."""

    @property
    def total(self) -> int:
        """The number of samples."""

    @property
    def views(self) -> int:
        """The length of each run of samples that are distorted copies of one."""

    def class_counts(self, classes: int) -> Tensor:
        """Return the number of samples of each class, without copies."""

    def groups(self, seed: int) -> Tensor:
        """Return a number for each sample. Cross-validation holds out together the samples that share one."""

    def shuffled_order(self, seed: int) -> Tensor:
        """Return each sample's position in a random order that keeps groups together."""


@dataclass(frozen=True)
class TrainingSet:
    """Iterating makes one pass over this process's batches, and yields `rows, labels, first` for each.

    `labels` is None if the data has none, and `first` is the index of the batch's first sample.

    Attributes:
        passes: Makes such a pass.
        census: Counts the samples.
        seed: The source of all randomness.
        epoch: The epoch under way, or None before the first.
    """

    passes: Callable[[], Iterator[tuple[Tensor, Any, int]]]
    census: Census
    seed: int
    epoch: int | None = None

    def __iter__(self) -> Iterator[tuple[Tensor, Any, int]]:
        return self.passes()

    def entries(self) -> int:
        """Return the number of cells that the batches of all processes store."""
        return sum(distributed.all_gather(sum(cells.stored(rows).numel() for rows, _, _ in self)))

    def through(self, step: Callable[[Tensor], Tensor]) -> Self:
        """Return this set with `step` applied to its rows."""
        return dataclasses.replace(self, passes=lambda: ((step(rows), labels, first) for rows, labels, first in self))
