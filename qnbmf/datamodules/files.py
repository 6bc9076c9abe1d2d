"""What datamodules of files share, and NumPy files."""

import inspect
import os
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
from scipy import sparse

from qnbmf.datamodules.arrays import source_of
from qnbmf.datamodules.bad_cells import check_cells
from qnbmf.datamodules.base import DataModule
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


class FileDataModule(DataModule):
    """The base of datamodules that read a path of the user's.

    Attributes:
        reading: Once it is read, the arguments with which to read new samples alike. Checkpoints keep them.
    """

    def __init__(self, path: str | Path, **settings: Any) -> None:
        super().__init__(**settings)
        self.path = str(path)
        self.reading: dict[str, Any] = {}

    @property
    def origin(self) -> str:
        return self.path

    def config(self) -> dict[str, Any]:
        """Return the `data` section of a config that reads the same file, without the sizes of splits and the seed."""
        parameters = inspect.signature(type(self)).parameters
        given = {name: getattr(self, name) for name in parameters if name != "settings"}
        changed = {
            name: list(value) if isinstance(value, tuple) else value
            for name, value in given.items()
            if value != parameters[name].default
        }
        return {"class_path": type(self).__name__, "init_args": changed}

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"reading": self.reading}

    def allows_negative(self, choice: bool | None) -> bool:
        """Return `choice`, else whether the model that is being run takes negative values."""
        if choice is not None:
            return choice
        return not getattr(self._module, "needs_nonnegative", False) or self._module.scaling == "minmax"


class NumpyDataModule(FileDataModule):
    """A `.npy` file, which is memory-mapped and may be larger than memory, or a `.npz` file.

    A `.npz` file holds a single array; or `data`, `images` or `x`, perhaps with `labels`, `y` or `target`; or those
    names with `train`, `val` and `test` before or after them, such as MedMNIST's `train_images` and `train_labels`.
    It may also be a sparse matrix from `scipy.sparse.save_npz`.

    Args:
        path: The file. One that is not found from the working folder is looked for in the data folder.
        labels: A `.npy` file with one label for each sample.
        root: The data folder. By default `QNBMF_DATA`, else the user's cache folder.
        nan_is_missing: Whether NaN marks a missing cell. Otherwise it is an error.
        allow_negative: Whether values may be negative. By default, unless the model cannot take them.
    """

    def __init__(
        self,
        path: str | Path,
        labels: str | None = None,
        root: str | None = None,
        nan_is_missing: bool = False,
        allow_negative: bool | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(path, **settings)
        self.labels, self.root, self.allow_negative = labels, root, allow_negative
        self.nan_is_missing = nan_is_missing
        self.reading = {"nan_is_missing": nan_is_missing}

    def read(self, trained: Schema | None) -> Source:
        arrays = self._load(self.path)
        found = {
            split: (_pick(arrays, _DATA_NAMES, word), _pick(arrays, _LABEL_NAMES, word))
            for split, word in [("samples", "train"), ("val", "val"), ("test", "test")]
        }
        if found["samples"][0] is None:
            data = next(iter(arrays.values())) if len(arrays) == 1 else _pick(arrays, _DATA_NAMES)
            if data is None:
                raise InputError(f"{self.path} holds {list(arrays)}. Name the samples one of {list(_DATA_NAMES)}.")
            found = {"samples": (data, _pick(arrays, _LABEL_NAMES) if len(arrays) > 1 else None)}
        used = {id(array) for pair in found.values() if pair[0] is not None for array in pair}
        unused = [name for name, array in arrays.items() if id(array) not in used]
        if self.labels is not None:
            found["samples"] = (found["samples"][0], next(iter(self._load(self.labels).values()), ()))
        try:
            source = source_of({split: pair for split, pair in found.items() if pair[0] is not None}, trained)
            source, missing = check_cells(source, self.allows_negative(self.allow_negative), self.nan_is_missing)
        except InputError as error:
            raise InputError(f"{self.path}: {error}") from error
        self.notes = [missing_note(missing)] if missing else []
        if unused:
            self.notes.append(f"Did not use {counted(len(unused), 'array')} of {self.path}: {listed(unused)}.")
        return source

    def _load(self, name: str) -> dict[str, Any]:
        path = Path(name).expanduser()
        if not path.is_file():
            folder = data_folder(self.root)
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
