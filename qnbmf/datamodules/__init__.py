"""Datamodules, which read a data set, split it and serve it in batches. They work with any LightningModule."""

import importlib
from typing import TYPE_CHECKING, Any

from qnbmf.datamodules.samples import Samples, Source

if TYPE_CHECKING:
    from qnbmf.datamodules.arrays import ArrayDataModule, SourceDataModule
    from qnbmf.datamodules.base import DataModule
    from qnbmf.datamodules.clusters import ClustersDataModule
    from qnbmf.datamodules.files import NumpyDataModule
    from qnbmf.datamodules.images import ImageFolderDataModule
    from qnbmf.datamodules.named import (
        DigitsDataModule,
        FashionMNISTDataModule,
        IrisDataModule,
        KMNISTDataModule,
        MNISTDataModule,
    )
    from qnbmf.datamodules.planted import PlantedDataModule
    from qnbmf.datamodules.tables import TableDataModule

__all__ = [
    "ArrayDataModule",
    "ClustersDataModule",
    "DataModule",
    "DigitsDataModule",
    "FashionMNISTDataModule",
    "ImageFolderDataModule",
    "IrisDataModule",
    "KMNISTDataModule",
    "MNISTDataModule",
    "NumpyDataModule",
    "PlantedDataModule",
    "Samples",
    "Source",
    "SourceDataModule",
    "TableDataModule",
]
_MODULES = ("arrays", "base", "clusters", "files", "images", "named", "planted", "tables")


def __getattr__(name: str) -> Any:
    """Import the datamodules on first use, so that the readers in this package can be used without Lightning.

    They are imported together, since a config may name any subclass of `DataModule` without its module.
    """
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    modules = [vars(importlib.import_module(f"{__name__}.{module}")) for module in _MODULES]
    return next(module[name] for module in modules if name in module)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
