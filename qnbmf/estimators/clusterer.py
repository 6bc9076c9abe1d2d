"""Quantum k-means as a clusterer."""

import math
import warnings
from array import array
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_array

from qnbmf.datamodules.samples import Samples
from qnbmf.errors import InputError
from qnbmf.estimators.base import Estimator, NewValues, check_counts
from qnbmf.models.kmeans import QuantumKMeans
from qnbmf.quantum import Shots
from qnbmf.workflows.fitting import batches, fit, predict

_EUCLIDEAN = "destructive_interference"
_STEPS_AN_EPOCH = 30


class QuantumClusterer(ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin, Estimator):
    """A scikit-learn clusterer: k-means in which a simulated quantum circuit decides which centre is nearest.

    With the default settings it is ordinary k-means, like `sklearn.cluster.KMeans`. Set `shots` or `method` to see how
    a quantum circuit changes the result. For noisy simulators and real devices, use `qnbmf.models.QuantumKMeans`.

    Args:
        n_clusters: The number of clusters.
        init: "k-means++" to choose the starting centres from the samples, or your own centres, shape (n_clusters,
            features).
        shots: How many measurements of the circuit each distance is estimated from. With None, distances are exact.
        random_state: A seed, a `RandomState`, or None for NumPy's global generator.
        n_init: The number of starts from k-means++. The result with the lowest inertia is kept.
        max_iter: The most steps of k-means from one start.
        tol: A start has converged once the squared movements of its centres in one step add up to no more than this
            fraction of the features' mean variance.
        method: The circuit that measures the distances. Only the default gives Euclidean ones; the others compare
            directions.

    Attributes:
        cluster_centers_: The centres, shape (n_clusters, features).
        labels_: The cluster of each training sample.
        inertia_: The sum of the squared distances from the training samples to their centres.
        n_iter_: The number of steps that the best start took.
        model_: The trained `QuantumKMeans`. Subtract `origin_` from samples before you give them to it.
        origin_: What was subtracted from the samples, so that float32 does not round away small differences between
            large values. It is the training mean for dense data and the default method, and otherwise 0.
    """

    _takes_missing = False

    def __init__(
        self,
        n_clusters: int = 8,
        init: Any = "k-means++",
        shots: int | None = None,
        random_state: Any = None,
        *,
        n_init: int = 4,
        max_iter: int = 300,
        tol: float = 1e-4,
        method: str = _EUCLIDEAN,
    ) -> None:
        self.n_clusters, self.init, self.shots, self.random_state = n_clusters, init, shots, random_state
        self.n_init, self.max_iter, self.tol, self.method = n_init, max_iter, tol, method

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the clusters of `X`, shape (samples, features). `y` is ignored."""
        check_counts(n_clusters=self.n_clusters or 0, shots=self.shots, n_init=self.n_init, max_iter=self.max_iter)
        X = self._validated(X, reset=True)
        if X.shape[0] < self.n_clusters:
            raise InputError(f"n_samples={X.shape[0]} cannot fill n_clusters={self.n_clusters}. Ask for fewer.")
        centred = self.method == _EUCLIDEAN and not sparse.issparse(X)
        self.origin_ = X.mean(axis=0, dtype=np.float64) if centred else np.zeros(X.shape[1])
        steps = max(steps for steps in range(1, _STEPS_AN_EPOCH + 1) if self.max_iter % steps == 0)
        model = QuantumKMeans(
            int(self.n_clusters),
            self._start(),
            int(self.n_init),
            steps,
            self.tol,
            method=self.method,
            backend=None if self.shots is None else Shots(int(self.shots)),
            seed=self._seed(),
        )
        samples = self._centred(X)
        fit(model, self._schema(X), samples, math.ceil(self.max_iter / steps))
        self.model_, self.n_iter_ = model, int(model.steps_taken[model.best])
        self.cluster_centers_ = model.centres.numpy() + self.origin_
        self.labels_, self.inertia_ = self._assign(samples)
        if (found := len(np.unique(self.labels_))) < self.n_clusters:
            message = f"Only {found} of {self.n_clusters} clusters have samples. X may have too few distinct rows."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    def predict(self, X: Any) -> NDArray[np.int64]:
        """Return the cluster of each sample of `X`."""
        return self._assign(self._centred(self._validated(X, reset=False)))[0]

    def transform(self, X: Any) -> NDArray[np.float64]:
        """Return the circuit's distance from each sample of `X` to every centre, shape (samples, n_clusters)."""
        samples = self._centred(self._validated(X, reset=False))
        return predict(self.model_, samples)["distances"].numpy()

    def score(self, X: Any, y: Any = None) -> float:
        """Return minus the sum of squared distances from the samples of `X` to their centres. `y` is ignored."""
        return -self._assign(self._centred(self._validated(X, reset=False)))[1]

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def _start(self) -> Any:
        if isinstance(self.init, str):
            return self.init
        centres, shape = check_array(self.init, dtype=np.float64), (self.n_clusters, self.n_features_in_)
        if centres.shape != shape:
            raise InputError(f"init must hold centres of shape {shape}, not {centres.shape}.")
        return (centres - self.origin_).tolist()

    def _new_samples(self, X: Any) -> tuple[Samples, NewValues]:
        X, new_categories = self._read(X, reset=False)
        return self._centred(X), new_categories

    def _centred(self, X: Any) -> Samples:
        return Samples(X - self.origin_ if self.origin_.any() else X)

    def _assign(self, samples: Samples) -> tuple[NDArray[np.int64], float]:
        """Return the clusters of centred `samples`, and their inertia."""
        clusters, inertia, centres = array("q"), 0.0, self.model_.centres
        for batch in batches(samples):
            nearest = self.model_(batch)["clusters"]
            clusters.frombytes(nearest.numpy().tobytes())
            inertia += float((batch - centres[nearest]).square().sum())
        return np.array(clusters), inertia
