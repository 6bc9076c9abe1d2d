"""LightningDataModules. They yield plain tensors, and work with any LightningModule."""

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
from qnbmf.datamodules.samples import Samples, Source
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
