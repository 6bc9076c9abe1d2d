"""What datamodules of files share, and NumPy files."""

import inspect
from pathlib import Path
from typing import Any

from qnbmf.datamodules.base import DataModule
from qnbmf.datamodules.numpy_files import read_numpy
from qnbmf.datamodules.samples import Source
from qnbmf.schema import Schema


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
    """A datamodule for a NumPy file, such as `NumpyDataModule("breastmnist.npz")`.

    A `.npy` file is memory-mapped, and so may be larger than memory. A `.npz` file holds one of these:

    - A single array, or a sparse matrix from `scipy.sparse.save_npz`.
    - An array called `data`, `images` or `x`, perhaps with one called `labels`, `y` or `target`.
    - Its own splits: those names with `train`, `val` and `test` before or after them, as in MedMNIST's `train_images`.

    Args:
        path: The file. If it is not found from the working folder, it is looked for in the data folder.
        labels: A `.npy` file with one label for each sample.
        root: The data folder. By default, the one that `QNBMF_DATA` names, or else the user's cache folder.
        nan_is_missing: Whether NaN marks a missing cell. Otherwise it is an error.
        allow_negative: Whether values may be negative. By default they may, unless the model cannot take them.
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
        self.notes = []
        return read_numpy(
            self.path,
            trained,
            self.notes,
            labels=self.labels,
            root=self.root,
            nan_is_missing=self.nan_is_missing,
            allow_negative=self.allows_negative(self.allow_negative),
        )
