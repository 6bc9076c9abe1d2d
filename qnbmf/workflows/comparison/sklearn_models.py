"""A scikit-learn estimator on a comparison's splits, under the metrics of our models."""

import pydoc
from typing import Any

import numpy as np
import torch

from qnbmf.datamodules import DataModule
from qnbmf.datamodules.samples import Samples
from qnbmf.errors import InputError
from qnbmf.metrics import Metrics, class_scores, cluster_scores
from qnbmf.models import Model


def estimator_of(spec: Any, seed: int) -> Any:
    """Return the estimator that `spec` names, or None if it names none. A list of them is a pipeline."""
    if isinstance(spec, list):
        from sklearn.pipeline import make_pipeline

        if not spec or None in (steps := [estimator_of(step, seed) for step in spec]):
            raise InputError(f"A list is a pipeline of scikit-learn estimators, named by their full paths: {spec!r}.")
        return make_pipeline(*steps)
    path, arguments = (spec.get("class_path"), spec.get("init_args", {})) if isinstance(spec, dict) else (spec, {})
    kind = pydoc.locate(path) if isinstance(path, str) and "." in path else None
    if not isinstance(kind, type) or issubclass(kind, Model):
        return None
    from sklearn.base import BaseEstimator

    if not issubclass(kind, BaseEstimator):
        raise InputError(f"{path} is neither one of our models nor a scikit-learn estimator.")
    estimator: Any = kind(**arguments)
    unseeded = estimator.get_params().get("random_state", 0) is None
    return estimator.set_params(random_state=seed) if unseeded else estimator


def fit_and_score(estimator: Any, data: DataModule) -> dict[str, float]:
    """Fit to the flattened training samples, in the data's units, and return the metrics of each split."""
    rows, labels = _arrays(data.splits["train"])
    estimator.fit(rows, labels)
    metrics: dict[str, float] = {}
    for split in ("train", "val", "test"):
        if len(data.splits[split]):
            scores = _score(estimator, *_arrays(data.splits[split]))
            metrics |= {f"{split}/{name}": value for name, value in scores.items()}
    return metrics


def _arrays(samples: Samples) -> tuple[Any, Any]:
    values, *labels = samples[:]
    return values.flatten(1).double().numpy(), labels[0].numpy() if labels else None


def _score(estimator: Any, rows: Any, labels: Any) -> dict[str, float]:
    from sklearn.base import is_classifier, is_clusterer

    if is_classifier(estimator):
        metrics = class_scores(labels, estimator.predict(rows))
        if hasattr(estimator, "predict_proba"):
            chances = estimator.predict_proba(rows)
            likelihoods = (chances * (estimator.classes_ == labels[:, None])).sum(axis=1)
            metrics["cross_entropy"] = float(-np.log(likelihoods.clip(min=1e-38)).mean())
        return metrics
    if is_clusterer(estimator) and hasattr(estimator, "predict"):
        return {} if labels is None else cluster_scores(labels, estimator.predict(rows))
    if not hasattr(estimator, "inverse_transform"):
        raise InputError(f"{type(estimator).__name__} neither classifies, assigns clusters nor reconstructs.")
    codes = estimator.transform(rows)
    errors = Metrics()
    errors.add_codes(torch.as_tensor(codes))
    errors.add_error(np.square(rows - estimator.inverse_transform(codes)).sum(), np.square(rows).sum(), rows.size)
    return errors.compute()
