"""Well-known data sets."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from qnbmf.datamodules.array_source import source_of
from qnbmf.datamodules.base import DataModule
from qnbmf.datamodules.matching import matched
from qnbmf.datamodules.numpy_files import data_folder
from qnbmf.datamodules.samples import Source
from qnbmf.errors import InputError
from qnbmf.progress import activity
from qnbmf.schema import Schema


class MNISTDataModule(DataModule):
    """MNIST through torchvision, which downloads it if it is not there. The test set is the official one.

    Args:
        root: The data folder. By default `QNBMF_DATA`, else the user's cache folder.
        classes: Keep only the classes of these numbers.
    """

    dataset: ClassVar[str] = "MNIST"

    def __init__(self, root: str | None = None, classes: Sequence[int] | None = None, **settings: Any) -> None:
        super().__init__(**settings)
        self.root, self.classes = root, classes

    def _open(self, train: bool) -> Any:
        from torchvision import datasets  # It takes a second to import.

        folder = data_folder(self.root)
        try:
            with activity(f"Reading {self.dataset}"):
                return getattr(datasets, self.dataset)(folder, train=train, download=True)
        except (RuntimeError, OSError, AssertionError) as error:
            raise InputError(
                f"{self.dataset} could not be read from {folder}, nor downloaded to it. Point --data.root or "
                f"QNBMF_DATA at the folder that holds {self.dataset}/raw."
            ) from error

    def prepare_data(self) -> None:
        if self._source is None:
            self._open(train=False)

    def read(self, trained: Schema | None) -> Source:
        sets = {"samples": self._open(train=True), "test": self._open(train=False)}
        names = np.array([name.split(" - ")[0] for name in sets["samples"].classes])  # MNIST's read "0 - zero".
        arrays = {split: (own.data.numpy(), own.targets.numpy()) for split, own in sets.items()}
        if self.classes is None:
            return _named(arrays, names, trained)
        kept = sorted(set(self.classes))
        if not kept or kept[0] < 0 or kept[-1] >= len(names):
            raise InputError(f"classes must hold numbers from 0 to {len(names) - 1}, not {list(self.classes)}.")
        for split, (data, labels) in arrays.items():
            chosen = np.isin(labels, kept)
            arrays[split] = data[chosen], np.searchsorted(kept, labels[chosen])
        return _named(arrays, names[kept], trained)


class FashionMNISTDataModule(MNISTDataModule):
    """Fashion-MNIST through torchvision."""

    dataset = "FashionMNIST"


class KMNISTDataModule(MNISTDataModule):
    """Kuzushiji-MNIST through torchvision."""

    dataset = "KMNIST"


class DigitsDataModule(DataModule):
    """The 1,797 digits of 8×8 pixels, from 0 to 16, that come with scikit-learn."""

    default_fractions = (0.15, 0.15)

    def read(self, trained: Schema | None) -> Source:
        from sklearn.datasets import load_digits  # It takes a second to import.

        digits = load_digits()
        return _named({"samples": (digits.images, digits.target)}, digits.target_names, trained)


class IrisDataModule(DataModule):
    """The 150 irises that come with scikit-learn."""

    default_fractions = (0.2, 0.2)

    def read(self, trained: Schema | None) -> Source:
        from sklearn.datasets import load_iris

        iris = load_iris()
        source = _named({"samples": (iris.data, iris.target)}, iris.target_names, trained)
        source = source.with_schema(feature_names=tuple(iris.feature_names))
        reordered = trained and set(trained.feature_names) == set(iris.feature_names)
        return matched(source, trained, self.notes) if reordered else source


def _named(arrays: dict[str, tuple[Any, Any]], names: Any, trained: Schema | None) -> Source:
    """Make a source whose label i is called `names[i]`."""
    by_name = {split: (data, names[labels]) for split, (data, labels) in arrays.items()}
    return source_of(by_name, trained, class_names=tuple(map(str, names)))
