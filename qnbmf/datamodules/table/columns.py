"""A table's named columns, and the numbers in them."""

import re
import unicodedata
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from qnbmf.checks import first_bad_cell
from qnbmf.datamodules import limits
from qnbmf.datamodules.table.grid import Grid, distinct_names
from qnbmf.datamodules.table.numbers import DOUBT, MISSING, NUMBER, TEXT
from qnbmf.datamodules.table.reading import Request
from qnbmf.datamodules.wording import listed, quoted
from qnbmf.errors import InputError

_SMALLEST = float(np.finfo(np.float32).tiny)


class Frame:
    """Named columns: the `body` of a table, below its `titles` if it has a header.

    Attributes:
        stated: For columns of a typed source, the role that their type gives them.
        reading: What was found out about the file, as arguments of `TableDataModule`.
        names: A distinct name for each column.
        numeric: Whether at least half of each column's values are numbers.
        filled: How many values each column holds. In a column of names, "NA" and "yes" are names too.
        top: The numbers in the first rows, which rule out roles at little cost.
        padded: Whether each column has numbers such as 007 in those rows, which are names rather than amounts.
    """

    def __init__(self, body: Grid, titles: list[str] | None, transposed: bool = False) -> None:
        self.body, self.file, self.titles, self.transposed = body, body.file, titles, transposed
        if not len(self):
            raise InputError(f"{self.file.name} has a header and no rows below it.")
        limits.check(len(body.columns), limits.FEATURES, self.file.name, "columns", "Leave some out.")
        self.names = distinct_names(titles or [""] * len(body.columns), self.file.notes)
        self.reading: dict[str, Any] = {"header": titles is not None}
        self.stated: dict[int, str] = {}
        counts = np.zeros((NUMBER + 1, len(self.names)), int)
        rows, columns = np.divmod(np.flatnonzero(body.kinds != NUMBER), len(self.names))
        np.add.at(counts, (body.kinds[rows, columns], columns), 1)
        numbers, (_, missing, texts, truths, _) = len(self) - counts.sum(axis=0), counts
        self.numeric, self.has_text = numbers + truths >= np.maximum(1, texts), texts > 0
        are_answers = self.numeric & (numbers == 0) & (texts + missing > 0)  # Yes, no, and something else.
        for column in np.flatnonzero(are_answers).tolist():
            self.numeric[column] = not texts[column] and "none" not in map(str.lower, self.levels(column, True)[0])
        self.filled = texts + truths + numbers + np.where(~self.numeric & (texts + truths > 0), missing, 0)
        top = body[: min(1000, max(10, 2**13 // len(self.names)))]
        self.top, self.padded = top.numbers(), np.logical_or.reduce(top.match(r" *0\d\d+ *"))
        self._loose = {_loosely(name): column for column, name in reversed(list(enumerate(self.names)))}
        self._exact = {name: column for column, name in enumerate(self.names)}

    def __len__(self) -> int:
        return len(self.body)

    def find(self, name: str) -> int | None:
        """Return the column called `name`, whatever its letter case and spacing."""
        return self._exact.get(name, self._loose.get(_loosely(name)))

    def require(self, name: str, option: str) -> int:
        """Return the column that an `option` names, or numbers from 1."""
        if (column := self.find(name)) is not None:
            return column
        if name.isdecimal() and 1 <= int(name) <= len(self.names):
            return int(name) - 1
        raise InputError(f"{self.file.name} has no column {quoted(name)} for {option}, only {listed(self.names)}.")

    def where(self, row: int, column: int) -> str:
        """Say where a cell lies in the file."""
        name, file = quoted(self.names[column]), self.file
        if self.transposed:
            sample = quoted(self.strings(0)[row])
            return f"{file.name}, row {file.lines[self.body.columns[column]]} ({name}), column {sample}"
        return f"{file.name}, row {file.lines[self.body.rows[row]]}, column {name}"

    def values(self, column: int) -> NDArray[np.float64]:
        """Return the numbers in a column, without its other cells."""
        numbers = self.body[:, column].numbers()
        return numbers[~np.isnan(numbers)]

    def strings(self, column: int) -> NDArray[Any]:
        """Return the text of a column's cells."""
        return self.body[:, column].text()[:, 0]

    def levels(self, column: int, exact: bool = False, noted: bool = False) -> tuple[list[str], NDArray[Any]]:
        """Return `Grid.distinct` of a column."""
        return self.body[:, column].distinct(exact, f"the column {quoted(self.names[column])}" if noted else None)

    def keys(self, column: int, what: str) -> tuple[list[str], NDArray[Any]]:
        """Return the `levels` of a column in which every row needs a `what`."""
        texts, codes = self.levels(column, noted=True)
        if codes.min() < 0:
            raise InputError(f"{self.where(int(codes.argmin()), column)}: the {what} is empty. Fill it in.")
        return texts, codes

    def annotations(self, columns: list[int]) -> pd.DataFrame:
        """Return those of `columns` that hold anything: amounts as floats, and all else as categories of text."""
        found: dict[str, Any] = {}
        for column in columns:
            cells = self.body[:, column]
            if (cells.kinds == NUMBER).any() and not self.has_text[column] and not self.padded[column]:
                found[self.names[column]] = cells.numbers()[:, 0]
            elif self.filled[column]:
                texts, codes = self.levels(column)
                found[self.names[column]] = pd.Categorical.from_codes(codes, texts)
        return pd.DataFrame(found, pd.RangeIndex(len(self)))

    def amounts(self, columns: list[int], request: Request) -> NDArray[np.float64]:
        """Return the numbers in `columns`, with NaN for a missing cell. Any other cell is an error."""
        file, cells = self.file, self.body[:, columns]
        data = cells.numbers()

        def refuse(cell: Any, complaint: str) -> NoReturn:
            row, column = divmod(int(cell), len(columns))
            if (text := cells[row, column].text().item()).startswith("="):
                complaint = "is a formula with no saved result. Save the workbook in Excel, or --ignore the column."
            raise InputError(f"{self.where(row, columns[column])}: {quoted(text)} {complaint}")

        is_short = data.size - np.count_nonzero(np.isnan(data)) < self.filled[columns].sum()
        if is_short and len(faults := np.flatnonzero(np.isnan(data) & (cells.kinds > MISSING))):
            more = f" {len(faults):,} cells are like that." if len(faults) > 1 else ""
            if cells.kinds.flat[faults[0]] == TEXT:
                refuse(faults[0], f"is not a number. Fix it, empty it if it is unknown, or --ignore the column.{more}")
            if file.mark != DOUBT:
                refuse(faults[0], f'is not a number where the decimal mark is "{file.mark}". See --decimal.{more}')
        if file.mark == DOUBT and (marked := cells.match(".*[.,].*") & (cells.kinds == NUMBER)).any():
            advice = "Name the decimal mark: --decimal . or --decimal ,"
            refuse(marked.argmax(), f"is ambiguous: it may have a decimal mark or a thousands separator. {advice}")
        if fault := first_bad_cell(data, nonnegative=not request.allow_negative, missing=True):
            refuse(*fault)
        # A value too small for float32 is a harmless zero, unless training would lose its whole column.
        faint = np.flatnonzero(~(np.abs(data[:100]) >= _SMALLEST).any(axis=0))
        sizes = np.nan_to_num(np.abs(data[:, faint]))
        if not request.trained and (lost := sizes.any(axis=0) & (sizes < _SMALLEST).all(axis=0)).any():
            cell = sizes[:, lost.argmax()].argmax() * len(columns) + faint[lost.argmax()]
            refuse(cell, "is too small for 32-bit floats, like all of its column. Use a smaller unit, or --ignore it.")
        if file.mark == ",":
            file.notes.append("Read the comma as the decimal mark, and any point as a thousands separator.")
        if file.separator and file.mark in {".", ","} and (file.separator, file.mark) != (",", "."):
            self.reading["usual_decimal"] = [file.separator, file.mark]
        return data


def _loosely(name: str) -> str:
    return re.sub(r"[\s_\-]+", "", unicodedata.normalize("NFC", name).casefold())
