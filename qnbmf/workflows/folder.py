"""The folder in which a command leaves a trained model, with its tables and its report."""

from contextlib import AbstractContextManager
from pathlib import Path

from qnbmf.output import ResultFolder

FILES = {
    "report.html": "The report.",
    "codes.csv": "Each sample's ID, then 1 for each part that it uses and 0 for the others.",
    "parts.csv": "One line for each part: what it adds to each feature.",
    "offset.csv": "What every sample has beside its parts: codes times parts, plus this line, approximate the data.",
    "trust.csv": "One line for each part: its stability, and whether it is supported.",
    "annotations.csv": "What the columns that were set aside say about each part.",
    "filled.csv": "The model's guesses for the missing cells, one a line.",
    "predictions.csv": "Each sample's ID, its predicted class, and the probability of each class.",
    "held_out.csv": "The samples kept out of training, with their true and predicted classes.",
    "scores.csv": "Each model's scores on the held-out samples.",
    "masks.npz": "For each photo's ID, whether each part is in each patch: an array (parts, rows, columns).",
    "model.ckpt": "The trained model.",
    "config.yaml": "The settings, with which qnbmf fit --config trains the same model again.",
}
_SHARED = ("report.html", "model.ckpt", "config.yaml")
# The files that each command is sure to write.
_WRITTEN = {
    "factorize": (*_SHARED, "codes.csv", "parts.csv", "trust.csv"),
    "classify": (*_SHARED, "codes.csv", "parts.csv", "predictions.csv", "held_out.csv", "scores.csv"),
    "cluster": (*_SHARED, "clusters.csv", "centres.csv", "sklearn_clusters.csv"),
}


def check_folder(folder: Path, overwrite: bool, source: Path, command: str) -> None:
    """Refuse, before any work, a `folder` that cannot take what `command` makes of `source`."""
    ResultFolder(folder, "model", overwrite, [source]).check(_WRITTEN[command])


def staged(folder: Path, overwrite: bool) -> AbstractContextManager[Path]:
    """Return a context with an empty folder to write to, whose files become the result in `folder` at its end."""
    return ResultFolder(folder, "model", overwrite).writing(_SHARED)
