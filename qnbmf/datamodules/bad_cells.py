"""Finding the cell of a data set that no fit can take."""

import math
from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from qnbmf.checks import first_bad_cell
from qnbmf.datamodules.samples import Samples, Source, dense
from qnbmf.datamodules.wording import quoted
from qnbmf.errors import InputError
from qnbmf.progress import tracked
from qnbmf.schema import Schema

_BLOCK_CELLS = 2**22
_SMALLEST = float(np.finfo(np.float32).smallest_normal)
_TOO_SMALL = "is the largest value, and too small for 32-bit floats. Multiply the data by a power of ten."


def check_cells(source: Source, allow_negative: bool, allow_nan: bool) -> tuple[Source, int]:
    """Name the first cell that no fit can take. Return `source` with NaN declared missing, and the count of NaN."""
    missing = 0
    for split, samples in source.sets.items():
        if samples.data.dtype.kind in "bu":
            continue
        for start, values in _blocks(samples):
            if bad := first_bad_cell(values, nonnegative=not allow_negative, missing=allow_nan):
                _refuse(source.schema, split, samples, start + bad[0], values[bad[0]], bad[1])
            missing += int(np.isnan(values).sum()) if allow_nan else 0
    return source.with_schema(has_missing=source.schema.has_missing or missing > 0), missing


def check_source(source: Source, origin: str, training: bool) -> None:
    """Refuse data that is empty, or that float32 cannot hold. `origin` is what an error calls it."""
    if not len(source.samples) or not source.schema.features:
        raise InputError(f"The data is empty: it has shape {source.samples.data.shape}.")
    try:
        _check_float32_range(source, training)
    except InputError as error:
        raise InputError(f"{origin}: {error}") from error


def _check_float32_range(source: Source, training: bool) -> None:
    """Refuse 64-bit data with a value that float32 makes infinite, or for `training` with only values that it loses."""
    if source.samples.data.dtype.kind != "f" or source.samples.data.dtype.itemsize <= 4:
        return
    check_cells(source, allow_negative=True, allow_nan=True)
    if not training:
        return
    cell, largest = 0, 0.0
    for start, values in _blocks(source.samples):
        sizes = np.nan_to_num(np.abs(values))
        if sizes.max(initial=0) >= _SMALLEST:
            return
        if sizes.max(initial=0) > abs(largest):
            cell, largest = start + int(sizes.argmax()), values[sizes.argmax()]
    if largest:
        _refuse(source.schema, "samples", source.samples, cell, largest, _TOO_SMALL)


def _blocks(samples: Samples) -> Iterator[tuple[int, NDArray[Any]]]:
    """Yield the stored values in flat blocks, each after the index of its first. Cells that are not observed are 0."""
    data, observed = samples.data, samples.observed
    if sparse.issparse(data):
        yield 0, data.data if observed is None or not data.nnz else _masked(data.data, observed[data.tocoo().coords])
        return
    width = math.prod(data.shape[1:])
    step = max(1, _BLOCK_CELLS // max(1, width))
    for start in tracked(range(0, len(data), step), "Checking blocks of samples"):
        values = data[start : start + step].ravel()
        yield start * width, values if observed is None else _masked(values, observed[start : start + step])


def _masked(values: NDArray[Any], observed: Any) -> NDArray[Any]:
    return np.where(dense(observed).ravel() != 0, values, 0)


def _refuse(schema: Schema, split: str, samples: Samples, cell: int, value: float, complaint: str) -> NoReturn:
    if sparse.issparse(samples.data):
        row, column = (int(axis[cell]) for axis in samples.data.tocoo().coords)
    else:
        row, column = divmod(cell, schema.features)
    sample = "sample" if split == "samples" else f"{split} sample"
    if schema.feature_names:
        name = f"{row} (from 0)" if samples.ids is None else quoted(samples.ids[row])
        where = f"{sample} {name}, feature {quoted(schema.feature_names[column])}"
    else:
        where = f"{sample} {row}, feature {column} (both from 0)"
    raise InputError(f"{where}: {value:g} {complaint}")
