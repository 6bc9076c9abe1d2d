"""Arrays in memory."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qnbmf.datamodules.array_source import source_of
from qnbmf.datamodules.bad_cells import check_cells
from qnbmf.datamodules.base import DataModule
from qnbmf.datamodules.matching import matched
from qnbmf.datamodules.samples import Source
from qnbmf.errors import InputError
from qnbmf.schema import Schema


class ArrayDataModule(DataModule):
    """A datamodule for samples that are already in memory, such as `ArrayDataModule(X, y, test_size=0.2)`.

    Args:
        data: An array, tensor or sparse matrix of shape (samples, features). Images have the shape (samples, height,
            width), with any channels first or last. The pixels of 8-bit and 16-bit images are brought to [0, 1].
        labels: The class of each sample, as a number or a name.
        observed: A mask in the shape of `data`, which is false for each missing cell.
        feature_names: The name of each feature. By default, a data frame's column names. If the model was trained with
            names, the features are matched to it by name.
        nan_is_missing: Whether NaN marks a missing cell. Otherwise the models refuse NaN.
        groups: The group of each sample, such as its patient. All samples of a group stay in one split and one fold.
    """

    def __init__(
        self,
        data: Any,
        labels: Any = None,
        observed: Any = None,
        feature_names: Sequence[str] = (),
        nan_is_missing: bool = False,
        groups: Any = None,
        **settings: Any,
    ) -> None:
        super().__init__(**settings)
        self.data, self.labels, self.observed, self.groups = data, labels, observed, groups
        columns = getattr(data, "columns", ())
        if not len(feature_names) and all(isinstance(name, str) for name in columns):
            feature_names = columns
        self.feature_names, self.nan_is_missing = tuple(map(str, feature_names)), nan_is_missing

    def read(self, trained: Schema | None) -> Source:
        by_name = trained and trained.feature_names and self.feature_names and not trained.is_image
        source = source_of({"samples": (self.data, self.labels)}, None if by_name else trained, self.observed)
        if len(self.feature_names) not in {0, source.schema.features}:
            raise InputError(f"{source.schema.features} features need one name each, not {len(self.feature_names)}.")
        groups = None if self.groups is None else _groups(self.groups, len(source.samples))
        source = source.changed(lambda own: dataclasses.replace(own, groups=groups), feature_names=self.feature_names)
        source = matched(source, trained, self.notes)
        return check_cells(source, allow_negative=True, allow_nan=True)[0] if self.nan_is_missing else source


class SourceDataModule(DataModule):
    """A datamodule for data that has been read already, so that it can be split again without a second reading.

    Args:
        source: What another datamodule's `read` returned.
    """

    def __init__(self, source: Source, **settings: Any) -> None:
        super().__init__(**settings)
        self.given = source

    def read(self, trained: Schema | None) -> Source:
        return matched(self.given, trained, self.notes)


def _groups(groups: Any, samples: int) -> NDArray[Any]:
    groups = np.asarray(groups)
    if groups.shape != (samples,):
        raise InputError(f"{samples} samples need one group each, and the groups have shape {groups.shape}.")
    return groups.astype(str) if groups.dtype == object else groups
