"""Reading .npy and .npz files."""

import os
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
from scipy import sparse

from qnbmf.datamodules.array_source import source_of
from qnbmf.datamodules.bad_cells import check_cells
from qnbmf.datamodules.samples import Source
from qnbmf.datamodules.wording import counted, listed, missing_note
from qnbmf.errors import InputError
from qnbmf.progress import activity
from qnbmf.schema import Schema

_DATA_NAMES = ("data", "images", "x")
_LABEL_NAMES = ("labels", "y", "target")


def data_folder(root: str | None) -> Path:
    """Return where named data sets lie: `root`, else `QNBMF_DATA`, else the user's cache folder."""
    if named := root or os.environ.get("QNBMF_DATA"):
        if not (folder := Path(named).expanduser()).is_dir():
            raise InputError(f"The data folder {named} does not exist. Create it, or name another with --data.root.")
        return folder
    # On macOS and Windows, downloads may already lie where they would on Linux.
    earlier = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "qnbmf" / "data"
    return earlier if earlier.is_dir() else platformdirs.user_cache_path("qnbmf", appauthor=False) / "data"


def read_numpy(
    path: str,
    trained: Schema | None,
    notes: list[str],
    labels: str | None = None,
    root: str | None = None,
    nan_is_missing: bool = False,
    allow_negative: bool = True,
) -> Source:
    """Return the samples of a NumPy file, and add to `notes`. The arguments are those of `NumpyDataModule`."""
    arrays = _load(path, root)
    found = {
        split: (_pick(arrays, _DATA_NAMES, word), _pick(arrays, _LABEL_NAMES, word))
        for split, word in [("samples", "train"), ("val", "val"), ("test", "test")]
    }
    if found["samples"][0] is None:
        data = next(iter(arrays.values())) if len(arrays) == 1 else _pick(arrays, _DATA_NAMES)
        if data is None:
            raise InputError(f"{path} holds {list(arrays)}. Name the samples one of {list(_DATA_NAMES)}.")
        found = {"samples": (data, _pick(arrays, _LABEL_NAMES) if len(arrays) > 1 else None)}
    used = {id(array) for pair in found.values() if pair[0] is not None for array in pair}
    unused = [name for name, array in arrays.items() if id(array) not in used]
    if labels is not None:
        found["samples"] = (found["samples"][0], next(iter(_load(labels, root).values()), ()))
    try:
        source = source_of({split: pair for split, pair in found.items() if pair[0] is not None}, trained)
        source, missing = check_cells(source, allow_negative, nan_is_missing)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    if missing:
        notes.append(missing_note(missing))
    if unused:
        notes.append(f"Did not use {counted(len(unused), 'array')} of {path}: {listed(unused)}.")
    return source


def _load(name: str, root: str | None) -> dict[str, Any]:
    path = Path(name).expanduser()
    if not path.is_file():
        folder = data_folder(root)
        if not (path := folder / path).is_file():
            raise InputError(f"There is no file {name}, here or in the data folder {folder}.")
    try:
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return {"data": loaded}
        with loaded, activity(f"Reading {path.name}"):
            if {"format", "shape", "data"} <= loaded.keys():
                matrix = sparse.csr_array(sparse.load_npz(path))
                matrix.check_format()  # Indices out of range would crash the interpreter.
                return {"data": matrix}
            return {key.lower(): loaded[key] for key in loaded}
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is damaged, or is not a .npy or .npz file of plain arrays.") from error


def _pick(arrays: dict[str, Any], names: tuple[str, ...], split: str | None = None) -> Any:
    keys = [key for name in names for key in ([f"{split}_{name}", f"{name}_{split}"] if split else [name])]
    return next((arrays[key] for key in keys if key in arrays), None)
