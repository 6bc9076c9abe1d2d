"""One sheet of an .xlsx workbook as a grid. python-calamine reads it."""

import html
import re
import zipfile
import zlib
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from qnbmf.datamodules import limits
from qnbmf.datamodules.table.grid import Cells, Grid
from qnbmf.datamodules.table.reading import Request
from qnbmf.datamodules.wording import counted, listed, quoted
from qnbmf.errors import InputError

_CELL = rb'<(?:\w+:)?c r="([A-Z]+)(\d+)"'
_FILLED = re.compile(_CELL + rb"[^>/]*>(?!</)")
_UNSAVED = re.compile(_CELL + rb'(?![^>]*t="str")[^>/]*><f[^>]*?(?:/>|>([^<]*)</f>)(?:<v ?/>|<v></v>)?</c>')


def read_workbook(path: Path, name: str, request: Request) -> Grid:
    """Read the sheet that was asked for, else the first visible one that is more than a cover or a page of notes."""
    try:
        with zipfile.ZipFile(path) as archive, CalamineWorkbook.from_path(path) as book:
            unpacked = sum(entry.file_size for entry in archive.infolist())
            limits.check(unpacked, limits.TEXT_BYTES, name, "bytes once unpacked", "Save it as CSV.")
            sheets = {own.name: own.visible for own in book.sheets_metadata if own.typ == SheetTypeEnum.WorkSheet}
            titles = [title for title in sheets if sheets[title] == SheetVisibleEnum.Visible] or list(sheets)
            if request.sheet is not None:
                titles = [title for title in sheets if title.casefold() == request.sheet.casefold()]
            if not titles:
                raise InputError(
                    f"{name} has no sheet {quoted(request.sheet or 'of cells')}, only {listed([*sheets])}."
                )
            for title in [*titles, titles[0]] if len(titles) > 1 else titles:
                values, merged = _read_sheet(book, archive, title, name)
                if sum(float in map(type, row) and np.count_nonzero(row != "") > 1 for row in values[:200]) > 1:
                    break
    except InputError:
        raise
    except (CalamineError, zipfile.BadZipFile, zlib.error, KeyError, SyntaxError) as error:
        raise InputError(f"{name} is damaged, locked by a password, or no .xlsx workbook ({error}).") from error

    flat = values.ravel("F")
    is_number = np.array([type(value) in (float, int) for value in flat], bool)
    texts = [own.value if isinstance(own, CellError) else str(own) for own in np.where(is_number, "", flat)]
    stored = np.where(is_number, flat, np.nan).astype(float)
    grid = Cells(name, pa.array(texts), 1 + np.arange(len(values)), request, stored).grid()
    if request.sheet is None and (others := [other for other in sheets if other != title]):
        grid.file.notes.append(f"Read the sheet {quoted(title)}, and not {listed(others)}. --sheet picks one.")
    if merged:
        grid.file.notes.append(f"Copied the value into every cell of {counted(merged, 'merged range')}.")
    return grid


def _read_sheet(book: CalamineWorkbook, archive: zipfile.ZipFile, title: str, name: str) -> tuple[np.ndarray, int]:
    """Return the cells of a sheet from A1 on, and how many merged ranges were filled. A title stays one cell."""
    # calamine allocates the whole range at once, and gives a formula without a result as an empty cell.
    source, letters, height = archive.read(_part(archive, title)), {b"A"}, 1
    for cell in _FILLED.finditer(source):
        letters.add(cell[1])
        height = int(cell[2])
    width = max(map(_column, letters))
    limits.check(height * width, limits.CELLS, name, "cells", "Delete the cells that lie far from the table.")
    sheet = book.get_sheet_by_name(title, load_merged_cells=True)
    found = np.array(sheet.to_python(skip_empty_area=False, preserve_errors=True) or [[""]], object)
    values = np.full(np.maximum(found.shape, (height, width)), "", object)
    values[: found.shape[0], : found.shape[1]] = found
    for column, row, formula in _UNSAVED.findall(source):
        values[int(row) - 1, _column(column) - 1] = "=" + html.unescape(formula.decode() or "…")
    merged = 0
    for (top, left), (bottom, right) in sheet.merged_cell_ranges:
        if (block := values[top : bottom + 1, left : right + 1]).size and (left == right or sum(values[top] != "") > 1):
            block[:], merged = block[0, 0], merged + 1
    return values, merged


def _column(letters: bytes) -> int:
    return sum((letter - ord("@")) * 26**place for place, letter in enumerate(reversed(letters)))


def _part(archive: zipfile.ZipFile, title: str) -> str:
    """Return the name of the file in the `archive` that holds a sheet."""
    sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
    link = next(
        value for own in sheets if own.get("name") == title for key, value in own.items() if key.endswith("}id")
    )
    links = {own.get("Id"): own.attrib for own in ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))}
    return "xl/" + links[link]["Target"].removeprefix("/xl/")
