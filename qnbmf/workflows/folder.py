"""The folder in which a command leaves a trained model, with its tables and its report."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from qnbmf.output import ResultFolder

FILES = {
    "report.html": "The report.",
    "codes.csv": "Each sample's ID, then 1 for each part that it uses and 0 for the others.",
    "parts.csv": "One line for each part: what it adds to each feature.",
    "offset.csv": "What every sample starts from. Add its parts to this line to get its reconstruction.",
    "fit.csv": "How well the parts fit each sample, and the factor by which any very large one was scaled down.",
    "patch_fit.csv": "The fraction of the variation between patches that the parts leave unexplained.",
    "epochs.csv": "The fraction of the variation that was unexplained after each epoch of training.",
    "ranks.csv": "The score of each number of parts that was tried.",
    "trust.csv": "One line for each part: its verdict, and the results of the checks behind it.",
    "annotations.csv": "How each part's samples differ from the rest in the columns that were left out of the fit.",
    "filled.csv": "The model's estimate of each missing value, one a line.",
    "filled_score.csv": "How well the model estimated known values that were hidden from it.",
    "predictions.csv": "Each sample's ID, its predicted class, and the probability of each class.",
    "held_out.csv": "The samples that were kept out of training, with their true and predicted classes.",
    "decisions.csv": "Each sample's ID, true and predicted class, the probability, and whether it was held out.",
    "evidence.csv": "For each photo that the report explains: its probabilities, and the evidence behind them.",
    "scores.csv": "Each model's scores on the held-out samples.",
    "masks.npz": "For each photo's ID, whether each part is in each patch: an array (parts, rows, columns).",
    "unexplained.npz": "For each photo's ID, how much of each patch is unexplained: an array (rows, columns).",
    "model.ckpt": "The trained model.",
    "config.yaml": "The settings, with which qnbmf fit --config trains the same model again.",
}
_SHARED = ("report.html", "model.ckpt", "config.yaml")
# The files that each command is sure to write.
_WRITTEN = {
    "factorize": (*_SHARED, "codes.csv", "parts.csv", "trust.csv", "fit.csv"),
    "classify": (*_SHARED, "codes.csv", "parts.csv", "predictions.csv", "held_out.csv", "decisions.csv", "scores.csv"),
    "cluster": (*_SHARED, "clusters.csv", "centres.csv", "sklearn_clusters.csv"),
}


def check_folder(folder: Path, overwrite: bool, inputs: Any, command: str) -> None:
    """Refuse, before any work, a `folder` that cannot take the result of `command`. `inputs` are its options."""
    ResultFolder(folder, "model", overwrite, [inputs]).check(_WRITTEN[command])


def staged(folder: Path, overwrite: bool) -> AbstractContextManager[Path]:
    """Return a context with an empty folder to write to, whose files become the result in `folder` at its end."""
    return ResultFolder(folder, "model", overwrite).writing(_SHARED)
