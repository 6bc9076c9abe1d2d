"""What a report tells, as plain values."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from qnbmf.datamodules.samples import Samples
from qnbmf.models.factorization import Factorization
from qnbmf.report.annotations import Association
from qnbmf.report.listing import Listing
from qnbmf.report.usage import Usage
from qnbmf.structure.trust import Trust

_GRID_CLASSES, _MOST_MIXUPS = 30, 15


@dataclass(frozen=True)
class RankTrial:
    """How one rank did in refits to resampled rows.

    Attributes:
        rank: The number of parts.
        error: The fraction of the variation that the median refit leaves unexplained in the rows that it left out.
        stability: The mean stability of the most typical refit's parts.
        supported: The number of those that are better than chance.
        reliability: 2s − 1, or else 0, where s is their mean stability with 0 for any no better than chance.
        score: (1 − `error`) × `reliability` × 0.99 for each part, rounded to two digits.
    """

    rank: int
    error: float
    stability: float
    supported: int
    reliability: float
    score: float


@dataclass(frozen=True)
class RankChoice:
    """A rank, and the grounds for it.

    Attributes:
        rank: The lowest of the ranks with the highest score. It is 1 if there is no structure.
        trials: All that were tried, in order of rank.
        seeds: The number of fits at each rank.
        trained: The number of samples in each fit.
        held_out: The number of samples that scored each.
        features: The number of features that they used.
        most: The highest rank that the search was allowed to try.
    """

    rank: int
    trials: tuple[RankTrial, ...]
    seeds: int
    trained: int
    held_out: int
    features: int
    most: int

    @property
    def has_structure(self) -> bool:
        """Whether any rank has a part that is better than chance."""
        return any(trial.score > 0 for trial in self.trials)

    @property
    def ranking(self) -> list[RankTrial]:
        """The trials, the best first."""
        return sorted(self.trials, key=lambda trial: -trial.score)


@dataclass(frozen=True)
class Score:
    """A classifier's result on held-out samples.

    `margin` is half a 95% interval of the balanced accuracy, and `accuracy_margin` that of the accuracy.
    """

    model: str
    balanced_accuracy: float
    margin: float
    auc: float
    accuracy: float
    seconds: float
    accuracy_margin: float = 0.0


@dataclass(frozen=True)
class Mixups:
    """The commonest of a `count` of kinds of mistake: the true class, the predicted one, and how often."""

    shown: list[tuple[int, int, int]]
    count: int


@dataclass(frozen=True)
class Evaluation:
    """Our classifier's score, then the baselines'.

    Attributes:
        confusion: At [i, j], the number of samples of class i that we called j.
        trained: The number of samples that the saved model trained on.
        folds: The number of folds behind the scores, or 0 if the saved model was itself scored.
        balanced: Whether the models decide as if all classes were equally common.
    """

    scores: tuple[Score, ...]
    confusion: NDArray[np.int64]
    trained: int
    folds: int = 0
    balanced: bool = False

    @property
    def headlines(self) -> list[tuple[str, float, float]]:
        """Each model's name, the score that its decisions aim at, and that score's margin of error."""
        if self.balanced:
            return [(own.model, own.balanced_accuracy, own.margin) for own in self.scores]
        return [(own.model, own.accuracy, own.accuracy_margin) for own in self.scores]

    def mixups(self) -> Mixups | None:
        """Return the commonest mistakes, if there are too many classes to show `confusion` whole."""
        if len(self.confusion) <= _GRID_CLASSES:
            return None
        wrong = self.confusion - np.diag(self.confusion.diagonal())
        count = int(np.count_nonzero(wrong))
        order = np.argsort(-wrong, axis=None, kind="stable")[: min(_MOST_MIXUPS, count)]
        return Mixups([(*divmod(int(index), len(wrong)), int(wrong.flat[index])) for index in order], count)


@dataclass(frozen=True)
class Filling:
    """The RMSE on known `cells` that were hidden from a fit to so many `samples`, and the column means'."""

    samples: int
    cells: int
    error: float
    column_error: float


@dataclass
class Replay:
    """A fit as it went: the parts after some of the epochs, and the relative training error after each.

    The first `subset_steps` epochs each took a random subset of the samples, and their errors are those on the subset.
    """

    parts: dict[int, Tensor] = field(default_factory=dict)
    errors: dict[int, float] = field(default_factory=dict)
    subset_steps: int = 0
    noisy_epochs: int = 0  # The first ones, steps on subsets included, that search with noise.


@dataclass(frozen=True)
class Photos:
    """What the report shows of photos whose parts lie in a backbone's features.

    Attributes:
        samples: The photos that the model trained on.
        aspect: The width of a typical photo over its height, before it was stretched.
        unexplained: The fraction of the tokens' variation that the parts leave.
    """

    samples: Samples
    aspect: float
    unexplained: float


@dataclass(frozen=True)
class Findings:
    """All that goes into one report.

    Attributes:
        title: The name of the data.
        model: The trained model.
        samples: Those that the result's files describe.
        usage: How they use the model's parts.
        listing: A line for each of them.
        notes: What the reader should know about how the data was read and used.
        sample_kind: What a sample of a table is called, such as "basket".
        feature_kind: What its features are, such as "movieId".
        kind: How `factorize` compared the rows.
        beside_kmeans: The variation that the parts leave unexplained in rows so compared, and that k-means leaves.
        judges: For the index of a sample that was held out, the model that scored it.
        titles: For a table that was factorized, the name of each part.
        associations: For each part, what the columns that were set aside say about it. Empty without such columns.
    """

    title: str
    model: Factorization
    samples: Samples
    usage: Usage
    listing: Listing
    replay: Replay
    notes: list[str]
    sample_kind: str = "row"
    feature_kind: str = "Feature"
    rank_choice: RankChoice | None = None
    evaluation: Evaluation | None = None
    filling: Filling | None = None
    kind: str | None = None
    beside_kmeans: tuple[float, float] | None = None
    photos: Photos | None = None
    judges: Mapping[int, Factorization] = field(default_factory=dict)
    trust: Trust | None = None
    titles: list[str] = field(default_factory=list)
    associations: list[list[Association]] = field(default_factory=list)

    @property
    def noun(self) -> str:
        """What a sample is called."""
        return "photo" if self.photos else "image" if self.model.schema.is_image else self.sample_kind

    @property
    def shows_images(self) -> bool:
        """Whether samples are drawn. A model that weighs each pixel by itself has taken them for a table."""
        return self.model.schema.is_image and self.usage.explains.decisions != "by_feature"

    @property
    def curve(self) -> dict[int, float]:
        """The unexplained variation after each epoch, ending with the result's. A classifier is not measured by it."""
        if self.evaluation or self.usage.unexplained is None or not self.replay.errors:
            return {}
        curve = {epoch: self.usage.unexplained_at(error) for epoch, error in self.replay.errors.items()}
        return curve | {max(curve): self.usage.unexplained}
