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
    """Samples that are already in memory.

    Args:
        data: An array, tensor or sparse matrix of shape (samples, features), or images of shape (samples, height,
            width), with channels first or last if they have any. 8-bit and 16-bit images are brought to [0, 1].
        labels: One for each sample: numbers or names.
        observed: In the shape of `data`, false for each missing cell.
        feature_names: One for each feature; by default, a data frame's column names. For a model that was trained
            with names, features are matched by name.
        nan_is_missing: Whether NaN marks a missing cell. Otherwise models refuse it.
        groups: One for each sample, such as its patient. A group stays in one split and one fold.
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
    """Splits anew what another datamodule's `read` returned, without reading it again.

    Args:
        source: What `read` returned.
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
