"""Every score, from sums and counts that are exact over batches and processes."""

import math
from collections import Counter, defaultdict
from typing import Any

import numpy as np
import torch
from torch import Tensor

from qnbmf import distributed
from qnbmf.qubo import Solution


def class_scores(labels: Any, predicted: Any) -> dict[str, float]:
    """Return the accuracy, and the balanced accuracy: the mean recall of the classes that occur in `labels`."""
    classes, is_right = (
        np.unique(np.asarray(labels), return_inverse=True)[1],
        np.equal(*map(np.asarray, (labels, predicted))),
    )
    recalls = np.bincount(classes, is_right) / np.bincount(classes)  # scikit-learn takes a second to import.
    return {"accuracy": float(is_right.mean()), "balanced_accuracy": float(recalls.mean())}


def cluster_scores(labels: Any, clusters: Any) -> dict[str, float]:
    """Return the accuracy under the best one-to-one match of clusters to classes, and the adjusted Rand index."""
    from scipy.optimize import linear_sum_assignment
    from sklearn.metrics.cluster import adjusted_rand_score, contingency_matrix

    table = contingency_matrix(labels, clusters)
    matched = table[linear_sum_assignment(table, maximize=True)].sum() / table.sum()
    return {"matched_accuracy": float(matched), "ari": float(adjusted_rand_score(labels, clusters))}


class Metrics:
    """Collects one epoch of one stage. A metric is reported only if something was added for it."""

    def __init__(self) -> None:
        self._totals: defaultdict[str, float] = defaultdict(float)
        self._numerators: defaultdict[str, float] = defaultdict(float)
        self._denominators: defaultdict[str, float] = defaultdict(float)
        self._predictions: Counter[tuple[int, int]] = Counter()  # Of each pair of a label and an answer.
        self._clusters: Counter[tuple[int, int]] = Counter()

    def add_total(self, name: str, value: float) -> None:
        """Add to a metric that is a plain sum."""
        self._totals[name] += float(value)

    def add_ratio(self, name: str, numerator: float | Tensor, denominator: float | Tensor) -> None:
        """Add to a metric that is one sum divided by another."""
        self._numerators[name] += float(numerator)
        self._denominators[name] += float(denominator)

    def add_predictions(self, probabilities: Tensor, labels: Tensor) -> None:
        """Add class probabilities, shape (samples, classes), with the true labels."""
        self._predictions.update(zip(labels.tolist(), probabilities.argmax(dim=1).tolist(), strict=True))
        likelihoods = probabilities.detach().gather(1, labels[:, None]).double().clamp_min(1e-38)
        self.add_ratio("cross_entropy", -likelihoods.log().sum(), len(labels))

    def add_clusters(self, clusters: Tensor, labels: Tensor) -> None:
        """Add each sample's cluster, with the true labels."""
        self._clusters.update(zip(labels.tolist(), clusters.tolist(), strict=True))

    def add_error(
        self, squared_error: float | Tensor, squared_data: float | Tensor, cells: float | Tensor, unit: float = 1.0
    ) -> None:
        """Add ‖V − HW‖² and ‖V‖², taken over a number of known cells, which `unit` brings to the user's units."""
        self.add_ratio("rmse", float(squared_error) * unit**2, cells)
        self.add_ratio("relative_error", squared_error, squared_data)

    def add_codes(self, codes: Tensor) -> None:
        """Add codes, for their fraction of zeros."""
        self.add_ratio("zeros", codes.numel() - torch.count_nonzero(codes), codes.numel())

    def add_solutions(self, solutions: list[Solution]) -> None:
        """Add what an annealer reported."""
        for solution in solutions:
            rows = len(solution.tensors.codes) if solution.is_on_device else len(solution.codes)
            self.add_total("solver_seconds", solution.seconds)
            self.add_ratio("annealer/proven", solution.proven.sum(), rows)
            for name, value in solution.totals.items():
                self.add_total(f"annealer/{name}", value)
            for name, value in solution.means.items():
                self.add_ratio(f"annealer/{name}", value * rows, rows)

    def compute(self) -> dict[str, float]:
        """Return the metrics over all processes."""
        whole = Metrics()
        for own in distributed.all_gather(self):
            for name, value in own._totals.items():
                whole.add_total(name, value)
            for name, value in own._numerators.items():
                whole.add_ratio(name, value, own._denominators[name])
            whole._predictions += own._predictions
            whole._clusters += own._clusters
        values = {name: whole._numerators[name] / count for name, count in whole._denominators.items() if count > 0}
        for name in values.keys() & {"rmse", "relative_error", "features_error"}:
            values[name] = math.sqrt(max(values[name], 0))
        for pairs, scores in ((whole._predictions, class_scores), (whole._clusters, cluster_scores)):
            if pairs:
                values |= scores(*np.repeat(list(pairs), list(pairs.values()), axis=0).T)
        return values | whole._totals
