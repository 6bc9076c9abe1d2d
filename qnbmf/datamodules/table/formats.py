"""From a path or a data frame to its table, by the file's format and the table's layout."""

import dataclasses
from pathlib import Path

import numpy as np
import pandas as pd

from qnbmf.datamodules.table import matrices, parquet
from qnbmf.datamodules.table.baskets import are_baskets, holds_lists, read_baskets, read_lists
from qnbmf.datamodules.table.frames import frame_of
from qnbmf.datamodules.table.grid import Grid
from qnbmf.datamodules.table.header import find_frame
from qnbmf.datamodules.table.long import is_long, read_long, refuse_log
from qnbmf.datamodules.table.reading import Request, Table
from qnbmf.datamodules.table.text import read_text
from qnbmf.datamodules.table.wide import read_wide
from qnbmf.datamodules.table.workbook import read_workbook
from qnbmf.errors import InputError

_OTHER_FORMATS = {
    *(".xls", ".xlsb", ".ods", ".numbers", ".json", ".jsonl", ".pdf", ".zip", ".tar", ".feather", ".pkl"),
    *(".h5", ".loom", ".rds"),
}


def is_table_folder(path: Path) -> bool:
    """Whether a folder holds one table: a 10x matrix, or the parts of a Parquet file."""
    return bool(matrices.find_10x(path) or parquet.part_files(path))


def read_table(name: str, request: Request, data: pd.DataFrame | None = None) -> Table:
    """Read the file or folder called `name`, or else `data`, as its Parquet file would be read."""
    path = Path(name).expanduser()
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if data is None:
        if not path.exists():
            raise InputError(f"There is no file {name}.")
        if path.is_dir() and not is_table_folder(path):
            raise InputError(f"{name} is a folder with neither the files of a 10x matrix nor Parquet files.")
        if suffix in _OTHER_FORMATS and not path.is_dir():
            raise InputError(f"{name}: {suffix} files are not read. Save the table as CSV, .xlsx, Parquet or .h5ad.")
        if matrix := matrices.open_matrix(path, name, suffix, request):
            return matrices.read_matrix(matrix, request)
        if suffix in parquet.SUFFIXES or path.is_dir():
            data = parquet.read_parquet(path, name)

    has_names = request.row_names or request.column_names
    plain = dataclasses.replace(request, layout="wide") if has_names else request  # It is turned once it has its names.
    frame = None if data is None else frame_of(data, name, plain)
    if frame is not None:
        grid = Grid(frame.file, np.arange(1 + len(frame)), frame.body.columns)
    else:
        grid = read_workbook(path, name, plain) if suffix in {".xlsx", ".xlsm"} else read_text(name, plain)
    if plain.layout == "baskets" and (request.feature_column or (not request.trained and holds_lists(grid))):
        return read_lists(frame or find_frame(grid, plain), request)
    if plain.layout == "baskets" or (plain.layout is None and are_baskets(grid, request)):
        return read_baskets(grid, request)
    frame = frame or find_frame(grid, plain)
    if has_names:
        return matrices.read_matrix(matrices.matrix_of(frame, request), request)
    if request.layout == "long" or (request.layout is None and is_long(frame, request)):
        return read_long(frame, request)
    refuse_log(frame, request)
    return read_wide(frame, request)
