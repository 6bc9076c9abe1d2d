"""Ordinary classifiers to set beside ours: the same splits, with settings chosen inside the training data.

Their time and memory are bounded: past the limits below they get fewer samples or features, and a note says so.
"""

import contextlib
import math
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC
from torch import Tensor
from torch.nn import functional

from qnbmf import cells
from qnbmf.datamodules import DataModule
from qnbmf.datamodules.augmentation import Augmented
from qnbmf.datamodules.samples import Samples
from qnbmf.heads.class_weights import ClassWeight
from qnbmf.models import FCNN
from qnbmf.preprocessing import outliers
from qnbmf.preprocessing.backbones import Backbone, probe_features
from qnbmf.preprocessing.scaling import origins
from qnbmf.progress import activity, tracked
from qnbmf.report.findings import Score
from qnbmf.schema import Schema
from qnbmf.workflows.fitting import at_most, batches, fit, labels_of, predict
from qnbmf.workflows.scores import score

Matrix = NDArray[np.float32]
Labels = NDArray[np.int64]
Judge = Callable[[Matrix], NDArray[np.floating]]  # From prepared rows to evidence for each class.

_MOST_SAMPLES, _MOST_FEATURES, _MOST_CELLS = 30_000, 3 * 64 * 64, 2**25
_SPARSE_FEATURES = 2048  # The baselines fill every cell of a sparse table.
_MOST_PRODUCTS = 2**30  # Samples × features × classes: the work in one step of a linear model.
_KERNEL_SAMPLES = 6000  # The SVM's memory grows with their square.
_MOST_CLASSES = 100  # The SVM has a model for each pair of classes, and boosting a tree for each class in each round.
_BOOSTED_FEATURES, _BOOSTED_TREES, _BOOSTED_ROUNDS = 200, 2000, 100
_TUNING_SAMPLES, _TUNING_CELLS, _FOLDS = 1000, 2**20, 3
_NETWORK_STEPS, _NETWORK_BATCH, _NETWORK_WIDTH = 800, 64, 100
_JUDGED_AT_ONCE = 1024
_THUMBNAIL = 32  # The side at which photos are compared by their pixels.


def score_baselines(data: DataModule, weights: ClassWeight = None) -> tuple[list[Score], list[str]]:
    """Train each baseline on the training split of `data`. Return their scores on its test split, and any notes.

    With "balanced" class `weights`, they weigh every class alike, and are tuned for balanced accuracy.
    """
    schema, seed = data.schema, data.seed
    originals, test = (
        data.splits[name] if schema.is_image else data.splits[name].exact() for name in ("train", "test")
    )
    with activity("Preparing the baselines"), _quiet_solvers():
        narrow, shape, notes = _narrowing(schema, originals)
        most = min(_MOST_SAMPLES, _MOST_CELLS // math.prod(shape), _MOST_PRODUCTS // math.prod(shape) // schema.classes)
        chosen = at_most(originals, max(most, 2 * schema.classes), originals.data.shape[0] * schema.features, seed)
        train = Samples(
            torch.cat([narrow(batch) for batch in batches(chosen.kept_sparse())]).numpy(), labels_of(chosen)
        )
        views = min(data.augment + 1, max(1, min(most, _KERNEL_SAMPLES) // len(train)))
        tuning_rows, tuning_labels = _matrix(at_most(train, _TUNING_SAMPLES, _TUNING_CELLS, seed))
        prepare = _preparation(tuning_rows, tuning_labels, schema, seed, weights)
        rows, labels = _matrix(Augmented(train, views, seed) if views > 1 else train)
        prepared = Samples(prepare(rows), labels)

    def tuned(candidates: list[Any], samples: Samples) -> Judge:
        model = _best(candidates, prepare(tuning_rows), tuning_labels, seed, weights)
        return _judge_of(model.fit(*_matrix(samples)), schema.classes)

    makers: dict[str, Callable[[], Judge]] = {
        "Logistic regression": lambda: tuned([_logistic(c, weights) for c in (1, 0.01, 100)], prepared),
        "RBF SVM": lambda: tuned(_svms(weights), at_most(prepared, _KERNEL_SAMPLES, _MOST_CELLS, seed)),
        "Gradient boosting": lambda: _boosting(prepared, schema.classes, seed, weights),
        "FCNN": lambda: _network(prepared, schema, seed, weights),
        "Commonest class": lambda: _commonest(labels_of(originals), schema.classes),
    }
    if schema.is_image:
        del makers["Gradient boosting"]
    if schema.classes > _MOST_CLASSES:
        slow = [name for name in ("RBF SVM", "Gradient boosting") if makers.pop(name, None)]
        notes.append(f"With over {_MOST_CLASSES} classes, these baselines would take too long: {', '.join(slow)}.")
    elif len(prepared) > _KERNEL_SAMPLES:
        notes.append(f"The SVM trained on {_KERNEL_SAMPLES:,} samples, to save time.")
    scores = []
    for name, make in makers.items():
        began = time.perf_counter()
        with activity(f"Training a baseline, {name}"), _quiet_solvers():
            judge = make()
            pieces = (narrow(batch).flatten(1) for batch in batches(test.kept_sparse(), _JUDGED_AT_ONCE))
            evidence = np.concatenate([judge(prepare(piece.numpy())) for piece in pieces])
        scores.append(score(name, labels_of(test), evidence, time.perf_counter() - began))
    return scores, notes + _notes(len(train), len(originals), views - 1, data.augment)


def score_photo_baselines(
    backbone: Backbone,
    rows: Callable[[Tensor], Tensor],
    schema: Schema,
    splits: list[tuple[Samples, Samples]],
    seed: int,
    weights: ClassWeight = None,
) -> list[Score]:
    """Return each baseline's score over the held-out photos of all `splits`, which are pairs of training and held-out.

    `rows` brings a batch of photos to flat pixels from 0 to 1. `weights` are as in `score_baselines`.
    """

    def described(photos: Samples, describe: Callable[[Tensor], Tensor]) -> Matrix:
        return torch.cat([describe(rows(batch).reshape(batch.shape)) for batch in batches(photos)]).numpy()

    def thumbnails(images: Tensor) -> Tensor:
        return functional.adaptive_avg_pool2d(images, _THUMBNAIL).flatten(1)

    def pixel_svm(pixels: Matrix, labels: Labels, classes: int, seed: int, weights: ClassWeight) -> Judge:
        return _tuned_on_centred(_svms(weights), pixels, labels, classes, seed, weights)

    methods: dict[str, tuple[Callable[[Tensor], Tensor], Callable[..., Judge], int]] = {
        "Linear probe": (lambda images: probe_features(backbone(images)), linear_probe, _MOST_SAMPLES)
    }
    if schema.classes <= _MOST_CLASSES:
        methods["RBF SVM on pixels"] = (thumbnails, pixel_svm, _KERNEL_SAMPLES)
    truth, scores = np.concatenate([labels_of(test) for _, test in splits]), []
    for name, (describe, method, most) in methods.items():
        began, evidence = time.perf_counter(), []
        for train, test in tracked(splits, f"Training a baseline, {name}"):
            train = at_most(train, most, most * schema.features, seed)
            judge = method(described(train, describe), labels_of(train), schema.classes, seed, weights)
            evidence.append(judge(described(test, describe)))
        scores.append(score(name, truth, np.concatenate(evidence), time.perf_counter() - began))
    trained = np.concatenate([labels_of(train) for train, _ in splits])
    return [*scores, score("Commonest class", truth, _commonest(trained, schema.classes)(truth), 0.0)]


def linear_probe(features: Matrix, labels: Labels, classes: int, seed: int, weights: ClassWeight = None) -> Judge:
    """Return logistic regression on `features`, with any class `weights`, and a penalty chosen by cross-validation."""
    candidates = [_logistic(c / features.shape[1], weights) for c in (100, 10, 1000)]
    return _tuned_on_centred(candidates, features, labels, classes, seed, weights)


def _tuned_on_centred(
    candidates: list[Any], rows: Matrix, labels: Labels, classes: int, seed: int, weights: ClassWeight
) -> Judge:
    prepare = _centring(rows)
    with _quiet_solvers():
        tuning = _matrix(at_most(Samples(prepare(rows), labels), _TUNING_SAMPLES, _TUNING_CELLS, seed))
        judge = _judge_of(_best(candidates, *tuning, seed, weights).fit(prepare(rows), labels), classes)
    return lambda values: judge(prepare(values))


def _centring(rows: Matrix) -> Callable[[Matrix], Matrix]:
    """Return a map that centres each column of `rows`, and brings their mean variance to 1."""
    mean, spread = rows.mean(axis=0), np.sqrt(rows.var(axis=0).mean()) or 1
    return lambda values: (values - mean) / spread


def _logistic(c: float, weights: ClassWeight) -> Any:
    return LogisticRegression(C=c, max_iter=200, class_weight=weights)


def _svms(weights: ClassWeight) -> list[Any]:
    return [SVC(C=c, kernel=rbf_kernel, break_ties=True, class_weight=weights) for c in (10, 1, 100)]


@contextlib.contextmanager
def _quiet_solvers() -> Iterator[None]:
    """Hide scikit-learn's warnings about step limits, rare classes and constant columns, which users cannot act on."""
    with warnings.catch_warnings(), np.errstate(divide="ignore", invalid="ignore"):
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", message=r"The number of unique classes|Features \[")
        yield


def _judge_of(model: Any, classes: int) -> Judge:
    """Return the evidence of a fitted scikit-learn `model` for each of the `classes`, some of which it may not know."""

    def judge(rows: Matrix) -> NDArray[np.floating]:
        values = model.decision_function(rows) if isinstance(model, SVC) else model.predict_proba(rows)
        evidence = np.full((len(rows), classes), -np.inf)
        evidence[:, model.classes_] = np.column_stack([-values, values]) if values.ndim == 1 else values
        return evidence

    return judge


def _commonest(labels: Labels, classes: int) -> Judge:
    """Return the judge that always names the commonest class among `labels`."""
    return lambda rows: np.tile(np.bincount(labels, minlength=classes), (len(rows), 1))


def _matrix(samples: Samples | Augmented) -> tuple[Matrix, Labels]:
    values, labels = samples[:]
    return values.flatten(1).numpy(), labels.numpy()


def _notes(used: int, available: int, copies: int, our_copies: int) -> list[str]:
    notes = []
    if our_copies:
        theirs = "the baselines too" if copies == our_copies else f"the baselines, to save time, on {copies}"
        notes.append(f"The classifier also trained on {our_copies} slightly distorted copies of each image; {theirs}.")
    if used < available:
        notes.append(f"The baselines trained on {used:,} of the {available:,} training samples, to save time.")
    return notes


def _narrowing(schema: Schema, train: Samples) -> tuple[Callable[[Tensor], Tensor], tuple[int, ...], list[str]]:
    """Return a map from batches to batches of affordable width, the shape of a sample after it, and a note on it."""
    most = min(_MOST_FEATURES, max(64, _MOST_PRODUCTS // (min(len(train), _KERNEL_SAMPLES) * schema.classes)))
    if schema.is_image:
        if schema.features <= most:
            return lambda batch: batch, schema.shape, []
        height, width = (max(1, int(side * math.sqrt(most / schema.features))) for side in schema.shape[1:])
        note = f"The baselines saw the images at {height}×{width} pixels, to save time."
        return lambda batch: _shrunk(batch, (height, width)), (schema.shape[0], height, width), [note]
    most = min(most, _SPARSE_FEATURES) if train.kept_sparse().stays_sparse else most
    variances, levels = _relative_variances(train)
    kept = variances.topk(min(most, schema.features)).indices.sort().values
    notes = [f"The baselines saw the {most:,} of {schema.features:,} features that vary most, to save time."]

    def narrow(batch: Tensor) -> Tensor:
        return (batch.index_select(1, kept).to_dense() - levels[kept]).float()

    return narrow, (len(kept),), notes if schema.features > most else []


def _shrunk(images: Tensor, size: tuple[int, int]) -> Tensor:
    """Return the mean of the known pixels in each cell of a coarser grid."""
    sums, known = (functional.adaptive_avg_pool2d(own, size) for own in (images.nan_to_num(), 1.0 * ~images.isnan()))
    return sums / known


def _relative_variances(samples: Samples) -> tuple[Tensor, Tensor]:
    """Return each column's variance over its squared range, and the origin from which a table's cells are measured."""
    ends = torch.stack([cells.ends(batch).double() for batch in batches(samples.kept_sparse())]).amax(dim=0)
    lowest, highest = -ends[0].nan_to_num(neginf=0), ends[1].nan_to_num(neginf=0)
    sums, squares = torch.zeros(2, len(lowest), dtype=torch.float64)
    for batch in batches(samples.kept_sparse()):
        values = cells.changed(batch if batch.is_sparse else batch - lowest, torch.nan_to_num)
        sums += cells.sums(values, dim=0)
        squares += cells.sums(cells.changed(values, torch.square), dim=0)
    variances = (squares / len(samples) - (sums / len(samples)).square()) / (highest - lowest).square()
    return variances.nan_to_num(0, 0, 0), origins(lowest, highest) - origins(-highest, -lowest)


def _preparation(
    rows: Matrix, labels: Labels, schema: Schema, seed: int, weights: ClassWeight
) -> Callable[[Matrix], Matrix]:
    """Return a map to rows of variance 1 without gaps or outliers. A table goes on a log scale if it helps."""
    fill = SimpleImputer(keep_empty_features=True).fit(rows).transform if schema.has_missing else np.asarray
    rows = fill(rows)
    if schema.is_image:
        centre = _centring(rows)
        return lambda values: centre(fill(values))
    limits = outliers.find_limits(lambda: [torch.from_numpy(rows)], rows.shape[1], centred=True)

    def tamed(values: Matrix) -> Matrix:
        return outliers.clamped(torch.from_numpy(values), limits).numpy()

    rows = tamed(rows)
    knee = np.abs(rows).mean(axis=0) / 10 + np.finfo(np.float32).tiny ** 0.25
    scales = [FunctionTransformer(), FunctionTransformer(lambda values: np.arcsinh(values / knee))]
    candidates = [make_pipeline(scale, StandardScaler(), _logistic(1, weights)) for scale in scales]
    steps = _best(candidates, rows, labels, seed, weights)[:-1].fit(rows)
    return lambda values: steps.transform(tamed(fill(values)))


def _best(candidates: list[Any], rows: Matrix, labels: Labels, seed: int, weights: ClassWeight) -> Any:
    """Return the candidate that cross-validates best, or the first if too few samples can tell."""
    common = np.bincount(labels)[labels] >= _FOLDS
    if len(np.unique(labels[common])) < 2:
        return candidates[0]
    scoring = "accuracy" if weights is None else "balanced_accuracy"
    folds = {"cv": StratifiedKFold(_FOLDS, shuffle=True, random_state=seed % 2**32), "scoring": scoring}
    scores = [
        cross_val_score(model, rows[common], labels[common], **folds).mean()
        for model in tracked(candidates, "Tuning a baseline")
    ]
    return candidates[int(np.argmax(scores))]


def _boosting(samples: Samples, classes: int, seed: int, weights: ClassWeight) -> Judge:
    rounds = min(_BOOSTED_ROUNDS, _BOOSTED_TREES // classes)
    trees = HistGradientBoostingClassifier(
        learning_rate=0.1 * math.sqrt(_BOOSTED_ROUNDS / rounds),
        max_iter=rounds,
        min_samples_leaf=min(20, max(1, len(samples) // (5 * classes))),
        l2_regularization=1.0,  # Without it, a rare class's leaves diverge.
        early_stopping=False,
        class_weight=weights,
        random_state=seed % 2**32,
    )
    selection = SelectKBest(k=min(_BOOSTED_FEATURES, samples.data.shape[1]))
    return _judge_of(make_pipeline(selection, trees).fit(*_matrix(samples)), classes)


def _network(samples: Samples, schema: Schema, seed: int, weights: ClassWeight) -> Judge:
    model = FCNN(hidden=(_NETWORK_WIDTH,), scaling="none", seed=seed, class_weight=weights)
    epochs = min(200, math.ceil(_NETWORK_STEPS / math.ceil(len(samples) / _NETWORK_BATCH)))
    fit(model, Schema(samples.data.shape[1:], schema.class_names), samples, epochs, batch_size=_NETWORK_BATCH)
    return lambda values: predict(model, Samples(values))["probabilities"].numpy()
