"""What a report tells, as plain values."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from qnbmf.models.factorization import Factorization
from qnbmf.qubo import Floats
from qnbmf.report.annotations import Association
from qnbmf.report.usage import Usage
from qnbmf.structure.kinds import Kind
from qnbmf.structure.stability import STABLE
from qnbmf.structure.support import Support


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
class Evaluation:
    """Our classifier's score, then the baselines'. `confusion[i, j]` counts samples of class i that we called j."""

    scores: tuple[Score, ...]
    confusion: NDArray[np.int64]
    trained: int


@dataclass(frozen=True)
class Filling:
    """The RMSE on known `cells` that were hidden from a fit to so many `samples`, and the column means'."""

    samples: int
    cells: int
    error: float
    column_error: float


@dataclass(frozen=True)
class Examples:
    """The samples that a reader can choose from, with their IDs, and their class numbers if they have any."""

    samples: Tensor
    names: list[str]
    labels: list[int] | None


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
        usage: How the samples use its parts.
        names: The ID of each sample in `usage`.
        notes: What the reader should know about how the data was read and used.
        sample_kind: What a sample of a table is called, such as "basket".
        feature_kind: What its features are, such as "movieId".
        kind: The kind of data that `factorize` took it for.
        titles: For a table that was factorized, the name of each part.
        associations: For each part, what the columns that were set aside say about it. Empty without such columns.
    """

    title: str
    model: Factorization
    usage: Usage
    names: NDArray[np.generic]
    replay: Replay
    notes: list[str]
    sample_kind: str = "row"
    feature_kind: str = "Feature"
    examples: Examples | None = None
    rank_choice: RankChoice | None = None
    evaluation: Evaluation | None = None
    filling: Filling | None = None
    kind: Kind | None = None
    trust: Trust | None = None
    titles: list[str] = field(default_factory=list)
    associations: list[list[Association]] = field(default_factory=list)
