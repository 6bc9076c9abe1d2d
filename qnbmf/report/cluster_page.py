"""What `qnbmf cluster` found, and its report.html."""

import functools
import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from qnbmf.models.kmeans import QuantumKMeans
from qnbmf.report.clusters import COMPONENTS, groups_figure, plane_of
from qnbmf.report.figures import figure_uri
from qnbmf.report.formats import apart, percent
from qnbmf.report.parts import feature_names
from qnbmf.report.standalone import render_template

_MOST_CARDS, _MOST_FEATURES = 60, 6


@dataclass(frozen=True)
class ClusterScore:
    """How good one method's clusters are.

    Attributes:
        explained: The fraction of the points' variance that lies between the clusters.
        matched_accuracy: With `ari`, their agreement with the data's labels, if it has any.
    """

    name: str
    explained: float
    silhouette: float
    matched_accuracy: float | None = None
    ari: float | None = None


@dataclass(frozen=True)
class Clustering:
    """A clustering, beside scikit-learn's of the same points.

    Attributes:
        values: The samples in the user's units, shape (samples, features).
        points: What the circuits compared, for the samples at the indices `sampled`.
        clusters: Each sample's cluster. `baseline` has scikit-learn's, numbered alike where the two agree.
    """

    title: str
    model: QuantumKMeans
    values: NDArray[Any]
    points: NDArray[np.float64]
    sampled: NDArray[np.int64]
    clusters: NDArray[np.int64]
    baseline: NDArray[np.int64]
    labels: NDArray[np.int64] | None
    scores: tuple[ClusterScore, ...]
    notes: list[str] = field(default_factory=list)

    @functools.cached_property
    def sizes(self) -> NDArray[np.int64]:
        """The number of samples in each cluster."""
        return np.bincount(self.clusters, minlength=self.model.references)

    @functools.cached_property
    def centres(self) -> NDArray[np.float64]:
        """The mean of each cluster's samples in the user's units, shape (clusters, features)."""
        return cluster_means(self.values, self.clusters, self.model.references)

    def table(self) -> list[list[str]]:
        """Return the scores as a header and rows of text."""
        rows = [["", "variance explained", "silhouette", "matched accuracy", "adjusted Rand index"]]
        for score in self.scores:
            silhouette = "–" if math.isnan(score.silhouette) else f"{score.silhouette:.3f}"
            rows.append([score.name, percent(score.explained, 1), silhouette])
            if score.matched_accuracy is not None:
                rows[-1] += [percent(score.matched_accuracy, 1), f"{score.ari:.3f}"]
        return [row[: len(rows[-1])] for row in rows]


def cluster_means(values: NDArray[Any], clusters: NDArray[np.int64], count: int) -> NDArray[np.float64]:
    """Return the mean of the `values` in each of `count` clusters. That of an empty one is NaN."""
    sizes = np.bincount(clusters, minlength=count)
    weights = sparse.csr_array((1 / sizes[clusters], (clusters, np.arange(len(clusters)))), (count, len(clusters)))
    return np.where(sizes[:, None] > 0, weights @ values, np.nan)


def render_clusters(result: Clustering) -> str:
    """Return the page."""
    return render_template(
        "clusters.html",
        result=result,
        model=result.model,
        backend=type(result.model.backend).__name__,
        agreeing=float(np.mean(result.clusters == result.baseline)),
        cards=_cards(result),
        figures=_figures(result),
    )


def _cards(result: Clustering) -> list[dict[str, Any]]:
    """Describe the largest clusters by the features in which they lie most standard deviations from the mean."""
    schema, names = result.model.schema, feature_names(result.model.schema)
    mean, deviation = result.values.mean(axis=0, dtype=np.float64), result.values.std(axis=0, dtype=np.float64)
    largest = np.argsort(-result.sizes, kind="stable")[: min(_MOST_CARDS, np.count_nonzero(result.sizes))]
    is_binary = ((result.values == 0) | (result.values == 1)).all(axis=0)
    cards = []
    for number in sorted(largest):
        shifts = (result.centres[number] - mean) / np.where(deviation > 0, deviation, np.inf)
        shown = np.argsort(-np.abs(shifts), kind="stable")[:_MOST_FEATURES]
        features = [
            (names[index], apart(result.centres[number, index], mean[index], is_binary[index]), shifts[index])
            for index in shown
        ]
        cards.append({"number": number, "size": int(result.sizes[number]), "features": features, "commonest": None})
        if result.labels is not None:
            counts = np.bincount(result.labels[result.clusters == number])
            cards[-1]["commonest"] = schema.class_names[counts.argmax()], int(counts.max())
    return cards


def _figures(result: Clustering) -> dict[str, str]:
    """Draw the same points by our clusters, by scikit-learn's, and by class."""
    model, numbers = result.model, [str(number) for number in range(result.model.references)]
    groupings = {result.scores[0].name: (result.clusters, numbers), result.scores[1].name: (result.baseline, numbers)}
    if result.labels is not None:
        groupings["The true classes"] = result.labels, list(model.schema.class_names)
    features = [f"{name}, scaled" for name in feature_names(model.schema)[:2]]
    project, axes = plane_of(result.points, COMPONENTS if model.components else features)
    return {
        title: figure_uri(groups_figure(project(result.points), groups[result.sampled], names, axes))
        for title, (groups, names) in groupings.items()
    }
