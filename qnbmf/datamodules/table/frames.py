"""pandas data frames. Their columns have names and types, so no title, header or footnote is looked for."""

import datetime
import numbers
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api import types

from qnbmf.datamodules import limits
from qnbmf.datamodules.table.columns import Frame
from qnbmf.datamodules.table.grid import Grid, distinct_names
from qnbmf.datamodules.table.reading import Request, Table
from qnbmf.datamodules.table.roles import LEVELS, OPAQUE
from qnbmf.datamodules.table.wide import read_wide
from qnbmf.errors import InputError
from qnbmf.schema import Schema

_EXACT = 2**53  # Floats hold every whole number up to here.


def read_data_frame(frame: pd.DataFrame, trained: Schema | None = None, **options: Any) -> Table:
    """Return one sample for each row of `frame`, with the roles that its columns would get in a file.

    Args:
        frame: Its index names the samples.
        trained: The schema of a trained model, whose features are then matched by name.
        options: Arguments of `TableDataModule` for a wide table, such as `categories`. For new samples, the `reading`
            of the training data's table.
    """
    options.setdefault("labelled", trained is None)
    request = Request(trained=trained, **options)
    return read_wide(frame_of(frame, "The data frame"), request)


def frame_of(data: pd.DataFrame, name: str, layout: str | None = None) -> Frame:
    """Return the columns of `data`, after those of its index. The grid holds those that are not parsed."""
    if layout == "transposed" and data.size:
        is_named = _has_own_index(data) or types.is_numeric_dtype(data.dtypes.iloc[0])
        data = (data if is_named else data.set_index(data.columns[0])).T
    if not data.size:
        raise InputError(f"{name} is empty: it has shape {data.shape}.")
    limits.check(data.shape[1], limits.FEATURES, name, "columns", "Leave some out.")
    levels = [level for level, title in enumerate(data.index.names) if title is None or title not in list(data.columns)]
    index = [pd.Series(data.index.get_level_values(level)) for level in levels] if _has_own_index(data) else []
    titles = [_title(label) for label in (*(level.name for level in index), *data.columns)]
    stated = dict.fromkeys(range(len(index)), "id")

    data = data.infer_objects()
    amounts = [] if layout == "baskets" else _amounts(data)
    parsed = {len(index) + column: position for position, column in enumerate(amounts)}
    written = [column for column in range(len(titles)) if column not in parsed]
    pieces = []
    for column in written:
        values = index[column] if column < len(index) else data.iloc[:, column - len(index)]
        piece, role = _texts(values)
        pieces.append([pa.array([titles[column]]).dictionary_encode(), piece])
        if role:
            stated.setdefault(column, role)
    grid = Grid.of_columns(name, pieces, len(data) + 1)
    cells = np.zeros((len(data), len(titles)), np.int32, order="F")
    cells[:, written] = grid.padded()[1:]
    block = np.array(data.iloc[:, amounts].to_numpy(np.float64, na_value=np.nan), order="C")
    names, lines = distinct_names(titles, grid.notes), range(1, len(data) + 1)
    reading = {"layout": layout} if layout == "transposed" else {}
    return Frame(grid, titles, names, cells, lines, reading=reading, parsed=parsed, block=block, stated=stated)


def _has_own_index(data: pd.DataFrame) -> bool:
    return data.index.name is not None or not data.index.equals(pd.RangeIndex(len(data)))


def _title(label: Any) -> str:
    parts = label if isinstance(label, tuple) else [label]
    return " ".join(str(part) for part in parts if part is not None).strip()


def _amounts(data: pd.DataFrame) -> list[int]:
    """Return the columns of real numbers, less those of whole numbers too long for a float, which are IDs."""

    def is_amount(column: int, dtype: Any) -> bool:
        if types.is_integer_dtype(dtype):
            return not (data.iloc[:, column].abs() > _EXACT).any()
        if types.is_object_dtype(dtype):
            return types.infer_dtype(data.iloc[:, column]) in {"decimal", "floating", "mixed-integer-float"}
        return bool(types.is_float_dtype(dtype))

    return [column for column, dtype in enumerate(data.dtypes) if is_amount(column, dtype)]


def _texts(values: pd.Series) -> tuple[pa.DictionaryArray, str | None]:
    """Return a column as a piece for `Grid.of`, and the role that its type gives it, if any."""
    try:
        codes, distinct = pd.factorize(values)
    except (TypeError, pa.ArrowException):  # Lists and records.
        return pa.repeat("…", len(values)).dictionary_encode(), OPAQUE
    distinct = distinct.tolist()
    texts = [value.hex() if isinstance(value, bytes) else str(value).removesuffix(" 00:00:00") for value in distinct]
    piece = pa.DictionaryArray.from_arrays((codes + 1).astype(np.int32), pa.array(["", *texts], pa.large_string()))
    if not all(isinstance(value, str | numbers.Real | np.bool_ | datetime.date | pd.Interval) for value in distinct):
        return piece, OPAQUE
    return piece, "category" if isinstance(values.dtype, pd.CategoricalDtype) and len(texts) <= LEVELS else None
