"""masks.npz: for each image, under its ID, whether each part is in each cell. It is written a batch at a time."""

import io
import zipfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from torch import Tensor

FILE = "masks.npz"


def append(path: Path, ids: Iterable[object], masks: Tensor) -> None:
    """Add the `masks` of a batch, shape (samples, rank, rows, columns)."""
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        for name, own in zip(ids, masks.cpu().contiguous().numpy(), strict=True):
            with archive.open(f"{name}.npy", "w") as entry:
                np.save(entry, own)


def join(path: Path, others: Iterable[bytes]) -> None:
    """Add the entries of `others`, which are whole files of this kind."""
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        for theirs in (zipfile.ZipFile(io.BytesIO(other)) for other in others if other):
            for entry in theirs.infolist():
                archive.writestr(entry, theirs.read(entry))
