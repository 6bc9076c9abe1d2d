"""pandas data frames. Their columns have names and types, so no title, header or footnote is looked for."""

import datetime
import numbers
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from pandas.api import types

from qnbmf.datamodules.table.columns import Frame
from qnbmf.datamodules.table.grid import Cells, Grid
from qnbmf.datamodules.table.reading import Request, Table
from qnbmf.datamodules.table.roles import OPAQUE
from qnbmf.datamodules.table.wide import read_wide
from qnbmf.errors import InputError
from qnbmf.schema import Schema

_EXACT = 2**53  # Floats hold every whole number up to here.


def read_data_frame(frame: pd.DataFrame, trained: Schema | None = None, **options: Any) -> Table:
    """Return one sample for each row of `frame`, with the roles that its columns would get in a wide table's file.

    Args:
        frame: Its index names the samples.
        trained: The schema of a trained model, whose features are then matched by name.
        options: Arguments of `TableDataModule` for a wide table, such as `categories`. For new samples, the `reading`
            of the training data's table.
    """
    options.setdefault("labelled", trained is None)
    request = Request(trained=trained, **options)
    return read_wide(frame_of(frame, "The data frame", request), request)


def frame_of(data: pd.DataFrame, name: str, request: Request) -> Frame:
    """Return the columns of `data`, after those of its index. Row 0 of their cells holds the titles of text."""
    if request.layout == "transposed" and data.size:
        is_named = _has_own_index(data) or types.is_numeric_dtype(data.dtypes.iloc[0])
        data = (data if is_named else data.set_index(data.columns[0])).T
    if not data.size:
        raise InputError(f"{name} is empty: it has shape {data.shape}.")
    levels = [level for level, title in enumerate(data.index.names) if title is None or title not in list(data.columns)]
    index = [pd.Series(data.index.get_level_values(level)) for level in levels] if _has_own_index(data) else []
    titles = [_title(label) for label in (*(level.name for level in index), *data.columns)]
    stated = dict.fromkeys(range(len(index)), "id")

    data = data.infer_objects()
    amounts = np.array([column for column, dtype in enumerate(data.dtypes) if _is_amount(data, column, dtype)], int)
    written = np.setdiff1d(range(len(titles)), len(index) + amounts)
    texts, stored = [pa.array([], pa.string())], np.full((len(titles), 1 + len(data)), np.nan)
    stored[len(written) :, 1:] = data.iloc[:, amounts].to_numpy(np.float64, na_value=np.nan).T
    for column in written.tolist():
        own, codes, role = _texts(index[column] if column < len(index) else data.iloc[:, column - len(index)])
        texts.append(pa.array([titles[column], "", *own]).take(np.append(0, codes + 2)))
        if role:
            stated.setdefault(column, role)
    cells = Cells(name, pa.concat_arrays(texts), np.arange(1 + len(data)), request, stored.ravel())
    starts = np.argsort(np.append(written, len(index) + amounts)) * (1 + len(data))
    frame = Frame(Grid(cells, np.arange(1, 1 + len(data)), starts), titles)
    frame.stated, frame.reading = stated, {}
    return frame


def _has_own_index(data: pd.DataFrame) -> bool:
    return data.index.name is not None or not data.index.equals(pd.RangeIndex(len(data)))


def _title(label: Any) -> str:
    parts = label if isinstance(label, tuple) else [label]
    return " ".join(str(part) for part in parts if part is not None).strip()


def _is_amount(data: pd.DataFrame, column: int, dtype: Any) -> bool:
    """Whether a column holds real numbers. Whole numbers that are too long for a float are IDs."""
    if types.is_integer_dtype(dtype):
        return not (data.iloc[:, column].abs() > _EXACT).any()
    if types.is_object_dtype(dtype):
        return types.infer_dtype(data.iloc[:, column]) in {"decimal", "floating", "mixed-integer-float"}
    return bool(types.is_float_dtype(dtype))


def _texts(values: pd.Series) -> tuple[list[str], NDArray[Any], str | None]:
    """Return a column's distinct texts, each cell's index among them or -1, and any role that its type gives it."""
    try:
        codes, distinct = pd.factorize(values)
    except (TypeError, pa.ArrowException):  # Lists and records.
        return ["…"], np.zeros(len(values), int), OPAQUE
    distinct = distinct.tolist()
    texts = [value.hex() if isinstance(value, bytes) else str(value).removesuffix(" 00:00:00") for value in distinct]
    if not all(isinstance(value, str | numbers.Real | np.bool_ | datetime.date | pd.Interval) for value in distinct):
        return texts, codes, OPAQUE
    return texts, codes, "category" if isinstance(values.dtype, pd.CategoricalDtype) else None
