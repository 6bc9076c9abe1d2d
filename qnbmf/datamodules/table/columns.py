"""A table's named columns, and the numbers in them."""

import functools
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from qnbmf.datamodules.table.grid import Cells, Grid
from qnbmf.datamodules.table.numbers import MISSING, NUMBER, TEXT, TRUTH, decimal_mark, matches, number_text, unusable
from qnbmf.datamodules.table.reading import Request
from qnbmf.datamodules.wording import listed, quoted
from qnbmf.errors import InputError


def glance(width: int) -> int:
    """Return the number of first rows that tell what the columns of a table so wide hold."""
    return min(1000, max(30, 2**14 // width))


@dataclass(eq=False)
class Frame:
    """Named columns: cells of a grid, or numbers that a library has parsed already.

    Attributes:
        titles: Each column's text in the header. None without a header.
        names: A distinct name for each column.
        cells: The body, shape (rows, columns). Columns that are `parsed` are empty here.
        lines: The file's row number for each row, or if `transposed` for each column.
        positions: Each column's index in the rows of the grid.
        reading: What was found out about the file, as arguments of `TableDataModule`.
        parsed: For each column that is in `block`, its index there.
        block: Numbers, shape (rows, parsed columns), with NaN for a missing cell.
        decimal: The decimal mark that the text of `block` had, if any.
        stated: For columns of a typed source, the role that their type gives them.
        numbers, texts: How many of each the columns hold. In a column of names, "NA" and "yes" are names too.
    """

    grid: Grid
    titles: list[str] | None
    names: list[str]
    cells: Cells
    lines: Sequence[int] | NDArray[Any]
    transposed: bool = False
    positions: Sequence[int] = ()
    reading: dict[str, Any] = field(default_factory=dict)
    parsed: dict[int, int] = field(default_factory=dict)
    block: NDArray[np.float64] = field(default_factory=lambda: np.empty((0, 0)))
    decimal: str | None = None
    stated: dict[int, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        kind = self.grid.values.kind
        self.numbers, self.texts = self.count(kind == NUMBER), self.count(kind == TEXT)
        truths, nones = self.count_texts(TRUTH), self.count_texts("(?i)none")
        wordy = (self.texts > self.numbers) | ((truths == self.numbers) & (truths > 0) & (self.texts + nones > 0))
        self.texts[wordy] += (self.numbers + self.count(kind == MISSING))[wordy]
        self.numbers[wordy] = 0
        self.numbers[list(self.parsed)] = len(self) - np.isnan(self.block).sum(axis=0)
        self._loose = {_loosely(name): column for column, name in reversed(list(enumerate(self.names)))}
        self._exact = {name: column for column, name in enumerate(self.names)}

    def __len__(self) -> int:
        return len(self.cells)

    def count(self, chosen: NDArray[np.bool_], rows: int | None = None) -> NDArray[np.int64]:
        """Count each column's cells that are `chosen` among the grid's values, in the first `rows` or in all."""
        counts = np.zeros(len(self.names), np.int64)
        if chosen.any():
            written = [column for column in range(len(counts)) if column not in self.parsed]
            counts[written] = chosen[self.cells[:rows, written] if self.parsed else self.cells[:rows]].sum(axis=0)
        return counts

    def count_texts(self, pattern: str, rows: int | None = None) -> NDArray[np.int64]:
        """Count each column's cells whose text is `pattern`."""
        return self.count(self._matches(pattern), rows)

    def _matches(self, pattern: str) -> NDArray[np.bool_]:
        return np.pad(matches(self.grid.texts, pattern), (0, len(self.grid.floats)))

    @functools.cached_property
    def padded(self) -> NDArray[np.bool_]:
        """Whether each column has numbers such as 007 near its top, which are names rather than amounts."""
        return self.count_texts(r"0\d\d+", glance(len(self.names))) > 0

    @functools.cached_property
    def top(self) -> NDArray[np.float64]:
        """The numbers in the first rows, with NaN for any other cell."""
        top = self.grid.values.under_either_mark(self.cells[: glance(len(self.names))])
        if self.parsed:
            top[:, list(self.parsed)] = self.block[: len(top)]
        return top

    def is_numeric(self, column: int) -> bool:
        """Whether at least half of a column's values are numbers."""
        return bool(self.numbers[column])

    def find(self, name: str) -> int | None:
        """Return the column called `name`, whatever its letter case and spacing."""
        return self._exact.get(name, self._loose.get(_loosely(name)))

    def require(self, name: str, option: str) -> int:
        """Return the column that an `option` names, or numbers from 1."""
        if (column := self.find(name)) is not None:
            return column
        if name.isdecimal() and 1 <= int(name) <= len(self.names):
            return int(name) - 1
        raise InputError(f"{self.grid.name} has no column {quoted(name)} for {option}, only {listed(self.names)}.")

    def where(self, row: int, column: int) -> str:
        """Say where a cell lies in the file."""
        if self.transposed:
            sample = quoted(self.grid.text(self.cells[row, 0])[0])
            return f"{self.grid.name}, row {self.lines[column]} ({quoted(self.names[column])}), column {sample}"
        return f"{self.grid.name}, row {self.lines[row]}, column {quoted(self.names[column])}"

    def values(self, column: int) -> NDArray[np.float64]:
        """Return the numbers in a column without its other cells."""
        if column in self.parsed:
            numbers = self.block[:, self.parsed[column]]
            return numbers[~np.isnan(numbers)]
        cells = self.cells[:, column]
        return self.grid.values.under_either_mark(cells[self.grid.values.kind[cells] == NUMBER])

    def codes(self, column: int) -> NDArray[Any]:
        """Return a number for each row that is the same where the cells are."""
        return pd.factorize(self.block[:, self.parsed[column]] if column in self.parsed else self.cells[:, column])[0]

    def strings(self, column: int, rows: Any = slice(None)) -> list[str]:
        """Return the text of a column's cells in `rows`."""
        if column in self.parsed:
            return [number_text(number) for number in self.block[rows, self.parsed[column]].tolist()]
        return self.grid.text(self.cells[rows, column])

    def levels(self, column: int, exact: bool = False, noted: bool = True) -> tuple[list[str], NDArray[Any]]:
        """Return `Grid.distinct` of a column, with -1 for an empty cell."""
        if column in self.parsed:
            codes, numbers = pd.factorize(self.block[:, self.parsed[column]])
            return [number_text(number) for number in numbers.tolist()], codes
        cells, codes = self.cells[:, column], np.full(len(self), -1, np.int32)
        source = f"the column {quoted(self.names[column])}" if noted else None
        texts, codes[cells > 0] = self.grid.distinct(cells[cells > 0], exact, source)
        return texts, codes

    def keys(self, column: int, what: str, exact: bool = False) -> tuple[list[str], NDArray[Any]]:
        """Return the `levels` of a column in which every row needs a `what`."""
        texts, codes = self.levels(column, exact)
        if codes.min() < 0:
            raise InputError(f"{self.where(int(codes.argmin()), column)}: the {what} is empty. Fill it in.")
        return texts, codes

    def annotations(self, columns: list[int], rows: Any = slice(None)) -> pd.DataFrame:
        """Return those of `columns` that hold anything: amounts as floats, and all else as categories of text."""
        found: dict[str, Any] = {}
        for column in columns:
            if column in self.parsed and self.numbers[column]:
                found[self.names[column]] = self.block[rows, self.parsed[column]]
            elif self.numbers[column] and not self.texts[column] and not self.padded[column]:
                mark = decimal_mark(self.grid.values, self.cells[:, [column]], self.grid.separator, None)
                found[self.names[column]] = self.grid.values.read[mark or "."][self.cells[rows, column]]
            elif self.numbers[column] or self.texts[column]:
                texts, codes = self.levels(column, noted=False)
                found[self.names[column]] = pd.Categorical.from_codes(codes[rows], texts)
        return pd.DataFrame(found, pd.RangeIndex(len(self.cells[rows, 0])))

    def amounts(self, columns: list[int], request: Request) -> NDArray[np.float64]:
        """Return the numbers in `columns`, with NaN for a missing cell. Any other cell is an error."""
        parsed = np.array([column in self.parsed for column in columns], bool)
        written, mark = self._read_cells([column for column in columns if column not in self.parsed], request)
        if mark == ",":
            self.grid.notes.append("Read the comma as the decimal mark, and any point as a thousands separator.")
        if mark and self.grid.separator and (self.grid.separator, mark) != (",", "."):
            self.reading["usual_decimal"] = [self.grid.separator, mark]
        if not parsed.any():
            data = written
        elif columns == list(self.parsed):
            data = self.block
        else:
            data = self.block.take([self.parsed.get(column, 0) for column in columns], axis=1)
            data[:, ~parsed] = written
        if fault := unusable(data, request):
            row, index, complaint = fault
            text = quoted(self.strings(columns[index], [row])[0])
            raise InputError(f"{self.where(row, columns[index])}: {text} {complaint}")
        return data

    def _read_cells(self, columns: list[int], request: Request) -> tuple[NDArray[np.float64], str | None]:
        """Return the numbers in `columns` of cells, and the table's decimal mark if any number depends on it."""
        grid, cells = self.grid, self.cells.take(columns, axis=1)

        def refuse(faulty: NDArray[np.bool_], complaint: str) -> None:
            if faulty.any() and (faults := faulty[cells]).any():
                row, column = divmod(int(faults.argmax()), len(columns))
                text, count = quoted(grid.text(cells[row, column])[0]), int(faults.sum())
                more = f" {count:,} cells are like that." if count > 1 else ""
                raise InputError(f"{self.where(row, columns[column])}: {text} {complaint}{more}")

        if self.texts[columns].any():
            refuse(self._matches('".*'), "has a quotation mark that is never closed. Fix the cell.")
            advice = "Fix the cell, empty it if it is unknown, or --ignore the column."
            refuse(grid.values.kind == TEXT, f"is not a number. {advice}")
        point, comma = grid.values.read.values()
        if not (mark := self.decimal or self.find_decimal(cells, request)):
            twofold = (point != comma) & ~np.isnan(point) & ~np.isnan(comma)
            refuse(twofold, "can be a fraction or over a thousand. Name the decimal mark: --decimal . or --decimal ,")
        numbers = grid.values.read[mark or "."]
        refuse(
            np.isnan(numbers) & (grid.values.kind == NUMBER),
            f'is not a number where the decimal mark is "{mark}". Fix the cell, or name the mark with --decimal.',
        )
        return numbers[cells], mark if self.decimal or grid.values.marked[cells].any() else None

    def find_decimal(self, cells: Cells, request: Request) -> str | None:
        """Return the decimal mark that was asked for, else that of `cells`, or None if they read two ways."""
        saved = request.usual_decimal
        usual = saved[1] if saved and saved[0] == self.grid.separator else None
        return request.decimal or decimal_mark(self.grid.values, cells, self.grid.separator, usual)


def _loosely(name: str) -> str:
    return re.sub(r"[\s_\-]+", "", unicodedata.normalize("NFC", name).casefold())
