"""From a path to its table, by the file's format and the table's layout."""

import dataclasses
from pathlib import Path

import pandas as pd

from qnbmf.datamodules.table import matrices
from qnbmf.datamodules.table.baskets import are_baskets, read_baskets
from qnbmf.datamodules.table.clean import read_clean
from qnbmf.datamodules.table.columns import Frame
from qnbmf.datamodules.table.frames import frame_of
from qnbmf.datamodules.table.grid import Grid
from qnbmf.datamodules.table.header import find_frame
from qnbmf.datamodules.table.long import is_long, read_long
from qnbmf.datamodules.table.parquet import SUFFIXES, part_files, read_parquet
from qnbmf.datamodules.table.reading import Request, Table
from qnbmf.datamodules.table.text import is_one_column, read_bytes, read_text
from qnbmf.datamodules.table.wide import read_wide
from qnbmf.errors import InputError

_OTHER_FORMATS = {
    *(".xls", ".xlsb", ".ods", ".numbers", ".json", ".jsonl", ".pdf", ".zip", ".tar", ".feather", ".pkl"),
    *(".h5", ".loom", ".rds"),
}


def is_table_folder(path: Path) -> bool:
    """Whether a folder holds one table: a 10x matrix, or the parts of a Parquet file."""
    return bool(matrices.find_10x(path) or part_files(path))


def read_table(name: str, request: Request) -> Table:
    """Read the file or folder called `name`."""
    if not (path := Path(name).expanduser()).exists():
        raise InputError(f"There is no file {name}.")
    if path.is_dir() and not is_table_folder(path):
        raise InputError(f"{name} is a folder with neither the files of a 10x matrix nor only Parquet files.")
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in _OTHER_FORMATS and not path.is_dir():
        raise InputError(f"{name}: {suffix} files are not read. Save the table as CSV, .xlsx, Parquet or .h5ad.")
    if files := matrices.find_10x(path):
        return matrices.read_matrix(matrices.open_10x(name, *files), request)
    if suffix == ".h5ad":
        return matrices.read_matrix(matrices.open_h5ad(path, name, request.layer), request)
    if suffix == ".mtx":
        return matrices.read_matrix(matrices.open_market(path, name), request)
    if request.row_names or request.column_names:
        # The matrix is turned once it has its names.
        found = _open(path, name, suffix, dataclasses.replace(request, layout="wide"))
        assert isinstance(found, Frame)
        return matrices.read_matrix(matrices.matrix_of(found, request), request)
    return _read_layout(_open(path, name, suffix, request), request)


def read_frame(data: pd.DataFrame, name: str, request: Request) -> Table:
    """Read a data frame as its Parquet file would be read."""
    frame = frame_of(data, name, request.layout)
    return _read_layout(frame.grid if not frame.parsed and _holds_baskets(frame.grid, request) else frame, request)


def _read_layout(found: Frame | Grid, request: Request) -> Table:
    if isinstance(found, Grid):
        return read_baskets(found, request)
    if request.layout == "long" or (request.layout is None and is_long(found, request)):
        return read_long(found, request)
    return read_wide(found, request)


def _open(path: Path, name: str, suffix: str, request: Request) -> Frame | Grid:
    """Return the named columns of a file, or its grid if it holds baskets."""
    if suffix in SUFFIXES or path.is_dir():
        frame = frame_of(read_parquet(path, name), name, request.layout)
        return frame.grid if not frame.parsed and _holds_baskets(frame.grid, request) else frame
    if suffix in {".xlsx", ".xlsm"}:
        from qnbmf.datamodules.table.workbook import read_workbook  # openpyxl is slow to import.

        grid = read_workbook(path, name, request.sheet)
    else:
        content = read_bytes(name)
        if request.text_column and not request.separator and is_one_column(content, request.text_column):
            request = dataclasses.replace(request, separator="\x1f")  # Commas and semicolons are part of the text.
        if clean := read_clean(content, name, request):
            return clean
        grid = read_text(content, name, request.separator, request.encoding)
        del content
    if not grid.cells.any():
        raise InputError(f"{name} is empty.")
    return grid if _holds_baskets(grid, request) else find_frame(grid, request)


def _holds_baskets(grid: Grid, request: Request) -> bool:
    return request.layout == "baskets" or (request.layout is None and are_baskets(grid, request))
