"""One sheet of an .xlsx workbook as a grid."""

import array
import itertools
import re
import warnings
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import openpyxl
from openpyxl.cell.read_only import EMPTY_CELL
from openpyxl.utils import range_boundaries

from qnbmf.datamodules import limits
from qnbmf.datamodules.table.grid import Grid
from qnbmf.datamodules.wording import counted, listed, quoted
from qnbmf.errors import InputError

_GLANCE = 200  # The rows that tell whether a sheet holds a table.
_MERGED = re.compile(rb'mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')
_STRICT = b"purl.oclc.org/ooxml"


def read_workbook(path: Path, name: str, wanted: str | None) -> Grid:
    """Read the `wanted` sheet. A formula gives its saved result, or else its own text."""
    floats, unsaved = array.array("d"), list[str]()
    try:
        with zipfile.ZipFile(path) as archive:
            unpacked = sum(entry.file_size for entry in archive.infolist())
            limits.check(unpacked, limits.TEXT_BYTES, name, "bytes once unpacked", "Save it as CSV.")
            if any(_STRICT in archive.read(part) for part in archive.namelist() if part.endswith("workbook.xml")):
                raise InputError(f'{name} is in the Strict Open XML format. Save it as "Excel Workbook", or as CSV.')
        with warnings.catch_warnings(action="ignore"), path.open("rb") as file:
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            sheet, notes = _choose_sheet(book.worksheets, name, wanted)
            with sheet._get_source() as source:  # Only openpyxl's slow mode, which holds every cell, lists them.
                merged = [found.decode("ascii") for found in _MERGED.findall(source.read())]
            rows = _unmerged(_values(sheet, _formulas(path, sheet.title), unsaved), merged)
            grid = Grid.of_rows(name, ([_text(value, floats) for value in row] for row in rows), floats)
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, KeyError, ValueError, SyntaxError, TypeError) as error:
        raise InputError(f"{name} is damaged, locked by a password, or no .xlsx workbook ({error}).") from error
    if merged:
        notes.append(f"Gave each cell its range's value in {counted(len(merged), 'merged range')}: {listed(merged)}.")
    grid.notes, grid.lacks_results = notes, bool(unsaved)
    return grid


def _formulas(path: Path, title: str) -> Iterator[tuple[int, tuple[Any, ...]]]:
    """Yield each row's number and its cells as they were typed. The file is opened again only if this is used."""
    with path.open("rb") as file:
        sheet = openpyxl.load_workbook(file, read_only=True)[title]
        sheet.reset_dimensions()
        yield from enumerate(sheet.iter_rows(values_only=True))


def _values(sheet: Any, formulas: Iterator[tuple[int, tuple[Any, ...]]], unsaved: list[str]) -> Iterator[list[Any]]:
    """Yield each row up to its last value, as texts and fractions. Formulas without a result join `unsaved`."""
    for number, row in enumerate(sheet.iter_rows()):
        values = [_value(cell) for cell in row]
        if blanks := [cell for cell in row if cell.value is None and cell is not EMPTY_CELL and cell.data_type == "n"]:
            typed = next(cells for index, cells in formulas if index == number)
            for cell in blanks:
                if formula := typed[cell.column - 1]:
                    values[cell.column - 1] = str(getattr(formula, "text", formula))  # That of an array is an object.
                    unsaved.append(cell.coordinate)
        while values and values[-1] == "":
            values.pop()
        yield values


def _value(cell: Any) -> str | float:
    value = cell.value
    if isinstance(value, float) and not (value.is_integer() and abs(value) < 1e20):
        return value
    if isinstance(value, int | float) and not isinstance(value, bool):
        shown = cell.number_format or ""
        return str(int(value)).zfill(0 if shown.strip("0") else len(shown))  # The format 000 shows 7 as 007.
    return "" if value is None else str(value).removesuffix(" 00:00:00")


def _unmerged(rows: Iterator[list[Any]], merged: list[str]) -> Iterator[list[Any]]:
    """Yield `rows` with the value of each `merged` range in all of its cells. A title stays one cell."""
    starting = defaultdict(list)
    for left, top, right, bottom in map(range_boundaries, merged):
        starting[top].append((left - 1, right, bottom))
    spans: list[tuple[int, int, int, Any]] = []
    for number, row in enumerate(rows, 1):
        spans = [span for span in spans if span[2] >= number]
        for left, right, bottom in starting.get(number, ()):
            is_title = right > left + 1 and len(row) - row.count("") == 1 and not spans
            if left < len(row) and row[left] != "" and not is_title:
                spans.append((left, right, bottom, row[left]))
        for left, right, _, value in spans:
            row += [""] * (right - len(row))
            row[left:right] = [value] * (right - left)
        yield row


def _text(value: str | float, floats: Any) -> str | None:
    """Return a text, or add a fraction to `floats`."""
    if isinstance(value, str):
        return value
    floats.append(value)
    return None


def _choose_sheet(sheets: list[Any], name: str, wanted: str | None) -> tuple[Any, list[str]]:
    """Return the `wanted` sheet, else the first visible one that is more than a cover or a page of notes."""

    def has_table(sheet: Any) -> bool:
        rows = itertools.islice(sheet.iter_rows(values_only=True), _GLANCE)
        filled = [[value for value in row if value is not None] for row in rows]
        return sum(len(row) > 1 and any(isinstance(value, int | float) for value in row) for row in filled) > 1

    if not sheets:
        raise InputError(f"{name} has no sheet of cells.")
    for sheet in sheets:
        sheet.reset_dimensions()  # Some programs state wrong ones, which would cut the table short.
    if wanted is not None:
        if not (named := [sheet for sheet in sheets if sheet.title.casefold() == wanted.casefold()]):
            raise InputError(f"{name} has no sheet {quoted(wanted)}, only {listed([own.title for own in sheets])}.")
        return named[0], []
    visible = [sheet for sheet in sheets if sheet.sheet_state == "visible"] or sheets
    chosen = next(filter(has_table, visible), visible[0]) if len(visible) > 1 else visible[0]
    others = [sheet.title for sheet in sheets if sheet is not chosen]
    note = f"Read the sheet {quoted(chosen.title)}, and not {listed(others)}. --sheet picks one."
    return chosen, [note] if others else []
