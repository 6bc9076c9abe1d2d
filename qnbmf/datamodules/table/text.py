"""Text files as grids."""

import csv
import gzip
import io
import itertools
import re
import zlib
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from pathlib import Path

from charset_normalizer import from_bytes

from qnbmf.datamodules import limits
from qnbmf.datamodules.table.grid import Grid
from qnbmf.datamodules.wording import counted
from qnbmf.errors import InputError

_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_32", "cp1252"]
_SEPARATORS = "\t;|,"  # Of two that fit alike the earlier wins, since a comma may be a decimal mark.
_GLANCE = 200  # The lines that tell the separator.
_FENCE = re.compile(r"\s*```\w*\s*")
_NUMBER = re.compile(r"\s*[-+]?[\d.,]*\d([eE][-+]?\d+)?\s*")


def read_bytes(name: str) -> bytes:
    """Return what a text file holds, unpacked if its name ends in .gz."""
    if not (path := Path(name).expanduser()).is_file():
        raise InputError(f"There is no file {name}.")
    advice = "Use fewer rows, or a .npy or .npz file."
    limits.check(path.stat().st_size, limits.TEXT_BYTES, name, "bytes", advice)
    if path.suffix.lower() != ".gz":
        return path.read_bytes()
    try:
        with gzip.open(path) as file:
            content = file.read(limits.TEXT_BYTES + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{name} is damaged, or no gzip file ({error}).") from error
    limits.check(len(content), limits.TEXT_BYTES, name, "bytes or more once unpacked", advice)
    return content


def find_encoding(content: bytes, name: str, encoding: str | None) -> str:
    """Return the encoding of `content`: the one that was named, else Unicode or Windows-1252."""
    # A table is no prose, so its marks and digits are not held against an encoding.
    allowed, tolerance = ([encoding], 99.0) if encoding else (_ENCODINGS, 1.0)
    readings = from_bytes(content, threshold=tolerance, cp_isolation=allowed, preemptive_behaviour=False)
    found = min(readings, key=lambda reading: reading.encoding == "cp1252", default=None)  # Unicode first.
    if found is None:
        raise InputError(f"{name} is not text in {encoding or 'Unicode or Windows-1252'}. Name its --encoding.")
    return "utf-8-sig" if found.encoding in {"ascii", "utf_8"} else found.encoding


def is_one_column(content: bytes, title: str) -> bool:
    """Whether the first line is nothing but `title`."""
    first = io.BytesIO(content).readline(1000).decode("utf-8-sig", "replace")
    return first.strip('" \r\n').casefold() == title.casefold()


def read_text(content: bytes, name: str, separator: str | None, encoding: str | None) -> Grid:
    """Return the cells of a file that holds `content`."""
    separator = "\t" if separator in {"tab", r"\t"} else separator
    if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
        raise InputError(f"The separator must be one character or 'tab', not {separator!r}.")
    used, notes = find_encoding(content, name, encoding), []
    if used == "cp1252" and not encoding:
        notes.append(f"Read {name} as Windows-1252, since it is not Unicode. If names look wrong, pass --encoding.")
    lines: Iterator[str] = io.TextIOWrapper(io.BytesIO(content), used, newline="")
    head = list(itertools.islice(lines, _GLANCE))
    if head and head[0].count("\0") > 1:
        raise InputError(f"{name} is not text, or is UTF-16 without a byte-order mark. Name its --encoding.")
    if head and (stated := re.fullmatch(r'\ufeff?"?sep=(.)"?\1*', head[0].rstrip("\r\n"))):  # Excel's hint.
        separator, head[0] = separator or stated[1], "\n"
    if any(map(_FENCE.fullmatch, head)):
        head, lines = list(_unfenced(head)), _unfenced(lines)
        notes.append(f"Skipped the code fence (```) in {name}.")
    separator = separator or _separator(head)
    grid = Grid.of_rows(name, _rows(itertools.chain(head, lines), separator, name, notes))
    grid.separator, grid.encoding, grid.notes = separator, used, notes
    return grid


def _unfenced(lines: Iterable[str]) -> Iterator[str]:
    return ("\n" if _FENCE.fullmatch(line) else line for line in lines)


def _rows(lines: Iterator[str], separator: str, name: str, notes: list[str]) -> Iterator[list[str]]:
    """Yield the cells of each row. A quotation mark that would swallow whole rows, or never closes, is plain text."""
    taken, again = list[str](), deque[str]()

    def feed() -> Iterator[str]:
        while line := again.popleft() if again else next(lines, ""):
            taken.append(line)
            yield line

    def reader() -> Iterator[list[str]]:
        return csv.reader(feed(), delimiter=separator, skipinitialspace=True, strict=True)

    rows, width, stray, broken = reader(), 2, [], []
    for number in itertools.count(1):
        taken.clear()
        try:
            if (row := next(rows, None)) is None:
                break
            is_stray = len(taken) > 1 and _are_rows(taken, separator, width)
        except csv.Error as error:
            if '"' not in taken[0] or taken[0].count(separator) + 1 not in {width, width + 1}:
                raise InputError(
                    f"{name}, row {number}: a quotation mark is out of place or never closed ({error})."
                ) from error
            row, is_stray = [], True
        if is_stray:
            again.extendleft(reversed(taken[1:]))
            row, rows = taken[0].split(separator), reader()
            stray.append(number)
        elif len(taken) > 1:
            broken.append(number)
        width = len(row) or width
        yield row
    for numbers, what in [(stray, "a stray quotation mark as text"), (broken, "several lines in quotes as one cell")]:
        if numbers:
            notes.append(f"Read {what} in {counted(len(numbers), 'row')} of {name}, first in row {numbers[0]}.")


def _are_rows(lines: list[str], separator: str, width: int) -> bool:
    """Whether each of `lines` is a whole row by itself: `width` cells, or one more, with numbers in the same column."""
    rows = [line.split(separator) for line in lines if line.strip()]
    if {len(row) for row in rows} not in ({width}, {width + 1}):
        return False
    numeric = [[bool(_NUMBER.fullmatch(cell)) for cell in column] for column in zip(*rows, strict=True)]
    return any(map(all, numeric)) or (width > 2 and not any(map(any, numeric)))


def _separator(lines: list[str]) -> str:
    """Return the separator that parts the most lines, and the most of them into one number of cells."""

    def split(separator: str) -> list[list[str]]:
        try:
            return list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
        except csv.Error:  # A whole line of a wide table is too long for one cell.
            return []

    def fit(separator: str) -> int:
        widths = Counter(len(row) for row in split(separator) if len(row) > 1)
        return widths.total() + max(widths.values(), default=0)

    lines = [line.strip(" \r\n") + "\n" for line in lines if line.strip() and not line.startswith("#")]
    fits = {separator: fit(separator) for separator in _SEPARATORS}
    best = max(fits, key=fits.__getitem__)
    if fits[best] < len(lines) and _are_spaced(split(" ")[1:], lines[-1]):
        return " "
    if fits[best] <= len(lines) / 10:  # One column, with some punctuation.
        return ","
    # A decimal comma stands in every line of a table that a title's own punctuation may upset: allow for a few lines.
    close = [separator for separator in _SEPARATORS if fits[separator] >= 0.9 * fits[best]]
    first = next(line for line in lines if best in line)
    return next(other for other in close if other in first)


def _are_spaced(rows: list[list[str]], line: str) -> bool:
    """Whether `rows` that were split at spaces are a table, as numpy.savetxt and R's write.table save one."""
    widths = {len(row) for row in rows}
    if max(widths, default=0) < 2:
        return False
    if all(_NUMBER.fullmatch(cell) or cell in {"nan", "NA"} for row in rows for cell in row):
        return True
    has_numbers = any(_NUMBER.fullmatch(cell) for cell in rows[-1])
    return len(widths) == 1 and (line.startswith('"') or (has_numbers and len(rows) > 1 and min(widths) > 2))
