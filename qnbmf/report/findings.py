"""What a report tells, as plain values."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from qnbmf.datamodules.samples import Samples
from qnbmf.models.factorization import Factorization
from qnbmf.qubo import Floats
from qnbmf.report.annotations import Association
from qnbmf.report.listing import Listing
from qnbmf.report.usage import Usage
from qnbmf.structure.kinds import Kind
from qnbmf.structure.stability import STABLE
from qnbmf.structure.support import Support

_GRID_CLASSES, _MOST_MIXUPS = 30, 15


@dataclass(frozen=True)
class Trust:
    """How far each part of a fit can be trusted.

    Attributes:
        stability: From 0 to 1: the mean Jaccard index of a part's samples with those of its partner in each refit.
        support: Whether each part ties columns together.
        refits: The number of refits.
        samples: The number of samples that were looked at.
    """

    stability: Floats
    support: Support
    refits: int
    samples: int

    @property
    def verdicts(self) -> list[str]:
        """A few words on each part: "trusted" if it is supported and stable, and else what it lacks."""
        pairs = zip(self.support.verdicts, self.stability, strict=True)
        return [word if word != "supported" else "trusted" if own >= STABLE else "unstable" for word, own in pairs]


@dataclass(frozen=True)
class RankTrial:
    """How one rank did in refits to resampled rows.

    Attributes:
        rank: The number of parts.
        error: The median refit's squared error on the samples that it left out, as a fraction of the mean sample's.
        parts: For the most typical refit, each part's stability and whether it is supported.
    """

    rank: int
    error: float
    parts: tuple[tuple[float, bool], ...]

    @property
    def stability(self) -> float:
        """The parts' mean stability."""
        return sum(own for own, _ in self.parts) / self.rank

    @property
    def supported(self) -> int:
        """The number of supported parts."""
        return sum(supported for _, supported in self.parts)

    @property
    def trust(self) -> float:
        """The mean stability, with 0 for each part that is not supported."""
        return sum(own for own, supported in self.parts if supported) / self.rank


@dataclass(frozen=True)
class RankChoice:
    """A rank, and the grounds for it.

    Attributes:
        rank: The chosen rank. It is 1 if there is no structure.
        trials: All that were tried, in order of rank.
        closest: The rank with the least error, once each part has paid its `price`. For groups, `rank`.
        price: The fraction by which each part must cut the squared error. None for groups, where trust alone decides.
        seeds: The number of fits at each rank.
        trained: The number of samples in each fit.
        held_out: The number of samples that scored each.
        features: The number of features that they used.
        has_structure: Whether any rank had a supported part.
    """

    rank: int
    trials: tuple[RankTrial, ...]
    closest: int
    price: float | None
    seeds: int
    trained: int
    held_out: int
    features: int
    has_structure: bool


@dataclass(frozen=True)
class Score:
    """A classifier's result on held-out samples. `margin` is half a 95% interval of the balanced accuracy."""

    model: str
    balanced_accuracy: float
    margin: float
    auc: float
    accuracy: float
    seconds: float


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
    """

    scores: tuple[Score, ...]
    confusion: NDArray[np.int64]
    trained: int
    folds: int = 0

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
        kind: The kind of data that `factorize` took it for.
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
    kind: Kind | None = None
    trust: Trust | None = None
    titles: list[str] = field(default_factory=list)
    associations: list[list[Association]] = field(default_factory=list)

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
