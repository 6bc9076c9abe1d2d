"""What all heads are."""

import dataclasses
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple, TypeAlias

from torch import Tensor

from qnbmf.coder import Coder
from qnbmf.core import Batch, Settings, Statistics
from qnbmf.features import Encoded, Steps
from qnbmf.pieces import Piece
from qnbmf.training_set import TrainingSet

HeldOut: TypeAlias = tuple[Tensor, Tensor]  # The class scores of samples that a fit left out, and their labels.


class Sizes(NamedTuple):
    """What a head sizes its buffers by.

    Attributes:
        classes: The number of classes.
        features: The length of a sample.
        width: The length of a row that is factorized.
        rank: The number of parts, in each block if there are several.
        pooled: The length of `Encoded.pooled`.
        windows: The number of equal runs in it, each of which begins with an entry for every part.
    """

    classes: int
    features: int
    width: int
    rank: int
    pooled: int
    windows: int = 1


class Contest(NamedTuple):
    """For each sample, the `predicted` class and its `rival`.

    Attributes:
        margin: The logarithm of the ratio of their probabilities.
        bias: What the calibration adds to that margin for these two classes.
        slope: The calibration's factor on the head's scores.
    """

    predicted: Tensor
    rival: Tensor
    margin: Tensor
    bias: Tensor
    slope: Tensor


@dataclass(frozen=True)
class Encoder:
    """All that comes before a head. Calling it on scaled samples gives their `Encoded`.

    Attributes:
        features: Make the rows.
        coder: Finds their codes.
        settings: Those of the alternation.
        statistics: During a fit, those of the last epoch.
    """

    features: Steps
    coder: Coder
    settings: Settings = dataclasses.field(default_factory=Settings)
    statistics: Statistics | None = None

    def __call__(self, samples: Tensor, with_maps: bool = False) -> Encoded:
        encoded = self.features.last.encode(self.features.before_last(samples), self.coder, with_maps)
        return dataclasses.replace(encoded, samples=samples)


class Head(Piece, ABC):
    """Gives class scores for encoded samples. A subclass implements `forward`, and as it needs `build` and `fit`.

    Attributes:
        classifies: Whether it gives class scores, and so needs labels to train.
        takes_sparse: Whether samples and rows may be sparse tensors.
        decisions: Among what `explain` divides the margin of a decision, if it does.
        blocks: The number of bases that it needs, each for rows of its own.
        columns: The number of columns that it appends to the training rows.
    """

    classifies: ClassVar[bool] = True
    takes_sparse: ClassVar[bool] = False
    decisions: ClassVar[Literal["by_feature", "by_part"] | None] = None
    blocks = 1
    columns = 0

    def build(self, sizes: Sizes) -> None:
        """Create any buffers, by `sizes`."""

    def fit(self, data: TrainingSet, encode: Encoder) -> HeldOut | None:
        """Fit to the scaled training `data`, whose codes `encode` finds. It runs before each validation and at the end.

        Return cross-validated scores with their labels, and the model calibrates its probabilities on them. With None,
        the probabilities are the softmax of the scores.
        """
        return None

    @abstractmethod
    def forward(self, encoded: Encoded, coder: Coder) -> Tensor:
        """Return the class scores of `encoded` samples, shape (samples, classes). `coder` holds the basis."""

    @property
    def is_fitted(self) -> bool:
        """Whether it has been fitted to the present basis."""
        return True

    def training_batch(self, batch: Batch, labels: Tensor) -> Batch:
        """Return what is factorized for the `batch` of rows that the features made of samples with these `labels`."""
        return batch

    def begin_epoch(self, data: TrainingSet) -> None:
        """Prepare for an epoch on `data`."""

    def observe(self, samples: Tensor, labels: Tensor | None, first: int, codes: Tensor) -> None:
        """See the training `samples` from the index `first` on, any `labels`, and the `codes` of their rows."""

    def end_epoch(self) -> None:
        """Take note that the basis has changed."""

    def end_fit(self) -> None:
        """Let go of any training samples."""

    def chosen(self, codes: Tensor, classes: Tensor) -> Tensor:
        """Return the `codes` that go with the given `classes` of their samples."""
        return codes

    def class_weights(self, coder: Coder) -> Tensor | None:
        """Return how much each part of `coder` speaks for each class, shape (parts, classes), if that can be said."""
        return None

    def explain(self, encoded: Encoded, coder: Coder, contest: Contest) -> dict[str, Tensor]:
        """Divide the margins of a `contest` between `encoded` samples' classes, which `coder` found the codes of.

        A head that decides "by_part" gives each entry of `encoded.pooled` its "credit".
        """
        return {}

    def qubo_counts(self, samples: int, data: TrainingSet, features: Steps) -> list[int]:
        """Return the most rows in each H step of `fit`, for a batch of `samples` of `data` and its `features`."""
        return features.last.qubo_counts(samples, None) * self.blocks

    def factors(self) -> tuple[Tensor, Tensor] | None:
        """Return parts and an offset that add up to the samples, if the head has its own."""
        return None


class NoHead(Head):
    """The codes are the answer."""

    classifies = False
    takes_sparse = True

    def forward(self, encoded: Encoded, coder: Coder) -> Tensor:
        return encoded.codes

    def qubo_counts(self, samples: int, data: TrainingSet, features: Steps) -> list[int]:
        return []
