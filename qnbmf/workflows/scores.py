"""Held-out scores of a classifier."""

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata

from qnbmf.datamodules.wording import listed
from qnbmf.errors import InputError
from qnbmf.metrics import class_scores
from qnbmf.report.findings import Score

_Z = 1.96
_FEWEST = 3  # The samples that a class needs, to be both learnt and scored.
_FEW_HELD_OUT = 5


def check_scorable(classes: tuple[str, ...], trained: NDArray[np.int64], tested: NDArray[np.int64]) -> list[str]:
    """Refuse counts of training and held-out samples by class that give no meaningful score. Return any warnings."""
    names = np.array(classes, object)
    usable = (trained > 0) & (tested > 0) & (trained + tested >= _FEWEST)
    if usable.sum() < 2:
        rare = np.flatnonzero(~usable)[np.argmax((trained + tested)[~usable])]
        raise InputError(
            f'Class "{classes[rare]}" has {trained[rare]:,} to train on and {tested[rare]:,} held out. Scores need two '
            f"classes with {_FEWEST} samples or more, some on each side. Give more samples, or another --test-size."
        )
    lacks = [
        (trained == 0, "No training sample, so never predicted"),
        (tested == 0, "No held-out sample, so left out of the scores"),
        ((tested > 0) & (tested < _FEW_HELD_OUT), f"Under {_FEW_HELD_OUT} held-out samples, so scored only roughly"),
    ]
    return [f"{lack}: class {listed(names[lacking].tolist())}." for lacking, lack in lacks if lacking.any()]


def confusion_of(labels: NDArray[np.int64], predicted: NDArray[np.int64], classes: int) -> NDArray[np.int64]:
    """Count the samples of each true class (rows) that were given each class (columns)."""
    return np.bincount(labels * classes + predicted, minlength=classes**2).reshape(classes, classes)


def score(model: str, labels: NDArray[np.int64], evidence: NDArray[np.floating], seconds: float) -> Score:
    """Score `evidence`, shape (samples, classes), in which the largest entry of a row names the predicted class.

    Balanced accuracy is the mean recall of the classes that occur, and AUC the mean of each one against the rest.
    """
    guesses = evidence.argmax(axis=1)
    confusion, scores = confusion_of(labels, guesses, evidence.shape[1]), class_scores(labels, guesses)
    present = np.flatnonzero(confusion.sum(axis=1))
    right, counts = confusion.diagonal()[present], confusion.sum(axis=1)[present]
    ranks = rankdata(evidence, axis=0)  # Evidence may be infinite.
    rank_sums = np.bincount(labels, ranks[np.arange(len(labels)), labels])[present]
    areas = (rank_sums / counts - (counts + 1) / 2) / (len(labels) - counts)  # Mann and Whitney's U, as a fraction.
    return Score(
        model,
        balanced_accuracy=scores["balanced_accuracy"],
        margin=_margin(right, counts),
        auc=float(np.mean(areas)),
        accuracy=scores["accuracy"],
        seconds=seconds,
        accuracy_margin=_margin(right.sum(keepdims=True), counts.sum(keepdims=True)),
    )


def _margin(right: NDArray[np.int64], counts: NDArray[np.int64]) -> float:
    """Return half a 95% interval for the mean of the fractions `right`/`counts`.

    Their variances follow Agresti and Coull, so that the margin of a perfect score is not 0.
    """
    extra = _Z**2 / len(counts)
    shrunk = (right + extra / 2) / (counts + extra)
    return float(_Z * np.sqrt((shrunk * (1 - shrunk) / (counts + extra)).sum()) / len(counts))
