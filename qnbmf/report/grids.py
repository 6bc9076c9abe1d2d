"""An .npz file with an array for each image, under its ID. It is written a batch at a time."""

import io
import zipfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from torch import Tensor


def append(path: Path, ids: Iterable[object], grids: Tensor) -> None:
    """Add the `grids` of a batch, one for each of the `ids`."""
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        for name, own in zip(ids, grids.cpu().contiguous().numpy(), strict=True):
            with archive.open(f"{name}.npy", "w") as entry:
                np.save(entry, own)


def join(path: Path, others: Iterable[bytes]) -> None:
    """Add the entries of `others`, which are whole files of this kind."""
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        for theirs in (zipfile.ZipFile(io.BytesIO(other)) for other in others if other):
            for entry in theirs.infolist():
                archive.writestr(entry, theirs.read(entry))
