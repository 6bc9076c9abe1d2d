"""Text files as grids. pyarrow parses them."""

import gzip
import math
import re
import zlib
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from charset_normalizer import from_bytes
from pyarrow import csv

from qnbmf.datamodules import limits
from qnbmf.datamodules.table.grid import Cells, Grid
from qnbmf.datamodules.table.numbers import compute
from qnbmf.datamodules.table.reading import Request
from qnbmf.datamodules.wording import counted
from qnbmf.errors import InputError

_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_SEPARATORS = ["\t", ";", "|", "::", ","]  # Of two that fit alike the earlier wins: a comma may be a decimal mark.
_UNUSED = "\x1f"  # A separator that no table holds.
_SMALL = 2**20  # So many cells cost little, padded or not.
_NUMBER = re.compile(r"\s*[-+]?[\d.,]*\d([eE][-+]?\d+)?\s*")


def read_bytes(name: str, limit: int = limits.TEXT_BYTES) -> bytes:
    """Return what a file holds, unpacked if its name ends in .gz."""
    if not (path := Path(name).expanduser()).is_file():
        raise InputError(f"There is no file {name}.")
    advice = "Use fewer rows, or a .npy or .npz file."
    limits.check(path.stat().st_size, limit, name, "bytes", advice)
    if path.suffix.lower() != ".gz":
        return path.read_bytes()
    try:
        with gzip.open(path) as file:
            content = file.read(limit + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{name} is damaged, or no gzip file ({error}).") from error
    limits.check(len(content), limit, name, "bytes or more once unpacked", advice)
    return content


def read_text(name: str, request: Request) -> Grid:
    """Return the cells of the file called `name`."""
    notes: list[str] = []
    content, separator, width = _tidied(_as_utf8(read_bytes(name), name, request.encoding, notes), name, request, notes)
    delimiter = separator if len(separator.encode()) == 1 else _UNUSED
    content = content.replace(separator.encode(), _UNUSED.encode()) if delimiter != separator else content
    quotes = content[: content.rfind(b'"') + 1].translate(None, bytes({*range(256)} - {*b'"\n'}))
    if spans_lines := b'"' in quotes.replace(b'""', b""):
        content = _without_stray_quotes(content, name, delimiter, width, notes)
    table, uneven = _parse(content, name, delimiter, width, spans_lines)
    is_spaced = f"{delimiter} ".encode() in content[: 2**16]
    del content

    # pyarrow takes rows of one length, so the others are padded to a power of two, and parsed in those groups.
    lengths, groups = np.full(len(table) + len(uneven), width), defaultdict(list)
    for row in uneven:
        lengths[row.number - 1] = row.actual_columns
        groups[2 ** (row.actual_columns - 1).bit_length()].append(row)
    parts = [(np.flatnonzero(lengths == width) + 1, table)]
    for size, rows in groups.items():
        padded = "".join(f"{row.text}{delimiter * (size - row.actual_columns)}\n" for row in rows).encode()
        parts.append((np.array([row.number for row in rows]), _parse(padded, name, delimiter, size, spans_lines)[0]))
    del table
    is_ragged = len(uneven) > 0.3 * len(lengths) and 2 * lengths[:5].max() < lengths.max()  # And without a header.
    are_baskets = request.layout == "baskets" or (request.layout is None and is_ragged)
    texts, lines = _joined(parts, int(lengths.max()), are_baskets, name)
    pa.default_memory_pool().release_unused()
    texts = compute.ascii_trim_whitespace(texts) if is_spaced else texts
    cells = Cells(name, texts, lines, request, separator=separator)
    cells.lengths, cells.notes = lengths[lines - 1], notes
    return cells.grid()


def _joined(parts: list[tuple[Any, pa.Table]], width: int, are_baskets: bool, name: str) -> tuple[pa.Array, Any]:
    """Return the texts of all `parts` column after column, and each row's line, and empty the list.

    Baskets that would be mostly padding become one column, in which a line comes once for each of its cells.
    """
    lines, count = np.concatenate([own for own, _ in parts]), sum(math.prod(table.shape) for _, table in parts)
    if are_baskets and len(lines) * width > max(_SMALL, 2 * count):
        lines = np.concatenate([np.tile(own, table.num_columns) for own, table in parts])
        columns = [column for _, table in parts for column in table.columns]
    else:
        limits.check(count := len(lines) * width, limits.CELLS, name, "cells", "For baskets, pass --layout baskets.")
        blank = pa.chunked_array([pa.repeat("", len(lines))])
        columns = [own[at] if at < own.num_columns else blank[: len(own)] for at in range(width) for _, own in parts]
    limits.check(count, limits.CELLS, name, "cells", "Use fewer rows.")
    parts.clear()
    return pa.concat_arrays([piece for column in columns for piece in column.chunks]), lines


def _as_utf8(content: bytes, name: str, encoding: str | None, notes: list[str]) -> bytes:
    """Return `content`, which is in the named `encoding`, or else in Unicode or Windows-1252."""
    if encoding or not content.isascii():
        # A table is no prose, so its marks and digits are not held against an encoding.
        allowed, tolerance = ([encoding], 99.0) if encoding else (_ENCODINGS, 1.0)
        readings = from_bytes(content, threshold=tolerance, cp_isolation=allowed, preemptive_behaviour=False)
        if (found := min(readings, key=lambda reading: reading.encoding == "cp1252", default=None)) is None:
            raise InputError(f"{name} is not text in {encoding or 'Unicode or Windows-1252'}. Name its --encoding.")
        if found.encoding == "cp1252" and not encoding:
            notes.append(f"Read {name} as Windows-1252, since it is not Unicode. If names look wrong, pass --encoding.")
        content = content.decode(found.encoding).removeprefix("\ufeff").encode()
    if content[:100].count(0) > 1:
        raise InputError(f"{name} is not text, or is UTF-16 without a byte-order mark. Name its --encoding.")
    return content


def _tidied(content: bytes, name: str, request: Request, notes: list[str]) -> tuple[bytes, str, int]:
    """Return `content` as pyarrow needs it, its separator, and the commonest number of cells in its first lines."""
    separator = "\t" if request.separator in {"tab", r"\t"} else request.separator
    if separator is not None and (not separator or re.search(r'["\r\n]', separator)):
        raise InputError(f"The separator must be 'tab' or characters such as ';' or '::', not {separator!r}.")
    content = content if b"\n" in content else content.replace(b"\r", b"\n")
    content = content if content.endswith(b"\n") else content + b"\n"
    if b"```" in content[: 2**16]:
        content = re.sub(rb"(?m)^ *```\w* *\r?$", b"", content)
        notes.append(f"Skipped the code fence (```) in {name}.")
    if content.startswith(b"%%MatrixMarket"):
        raise InputError(f"{name} is a Matrix Market file. Rename it so that it ends in .mtx.")
    head = content[: content.find(b"\n", min(2**16, len(content) - 1))].decode()
    lines = [line.strip(" \r") for line in head.split("\n")[:200] if line.strip() and not line.startswith("#")]
    if not separator and lines and lines[0].strip('"').casefold() == (request.text_column or "\n").casefold():
        separator = _UNUSED  # In a single column of text, commas and semicolons are part of it.
    lines = [re.sub(r'"[^"]*"', '""', line) for line in lines]
    separator = separator or _separator(lines)
    if separator == " ":  # Several part two cells as one does.
        while b"  " in content:
            content = content.replace(b"  ", b" ")
        content = content.removeprefix(b" ").replace(b"\n ", b"\n").replace(b" \n", b"\n").replace(b" \r", b"\r")
    elif f'{separator} "' in head:  # pyarrow knows a quotation mark only at the very start of a cell.
        content = re.sub(rb'(%s) +(?="[^"])' % re.escape(separator.encode()), rb"\1", content)
    widths = Counter(len(line.split(None if separator == " " else separator)) for line in reversed(lines))
    return content, separator, max(widths, key=widths.__getitem__, default=1)


def _separator(lines: list[str]) -> str:
    """Return the separator that parts the most `lines`, and the most of them into one number of cells."""

    def fit(separator: str) -> int:
        widths = Counter(line.count(separator) for line in lines if separator in line)
        return widths.total() + max(widths.values(), default=0)

    fits = {separator: fit(separator) for separator in _SEPARATORS}
    best = max(fits, key=fits.__getitem__)
    if fits[best] < len(lines) and _are_spaced([re.split(" +", line) for line in lines[1:] or lines]):
        return " "
    if fits[best] <= len(lines) / 10:  # One column, with some punctuation.
        return ","
    # A decimal comma stands in every line of a table that a title's own punctuation may upset: allow for a few lines.
    first = next(line for line in lines if best in line)
    return next(other for other in _SEPARATORS if fits[other] >= 0.9 * fits[best] and other in first)


def _are_spaced(rows: list[list[str]]) -> bool:
    """Whether `rows` that were split at spaces are a table, as numpy.savetxt and R's write.table save one."""
    widths = {len(row) for row in rows}
    if all(_NUMBER.fullmatch(cell) or cell in {"nan", "NA", '""'} for row in rows for cell in row):
        return max(widths) > 1
    return len(widths) == 1 and len(rows) > 1 and min(widths) > 2 and any(map(_NUMBER.fullmatch, rows[-1]))


def _parse(content: bytes, name: str, delimiter: str, width: int, spans_lines: bool) -> tuple[pa.Table, list[Any]]:
    """Return the rows that have `width` cells or none, as text, and the other rows."""
    names, uneven = list(map(str, range(width))), list[csv.InvalidRow]()

    def keep(row: csv.InvalidRow) -> str:
        uneven.append(row)
        return "skip"

    reading = csv.ReadOptions(use_threads=False, block_size=min(2**26, max(2**19, 2**12 * width)), column_names=names)
    parsing = csv.ParseOptions(
        delimiter=delimiter, newlines_in_values=spans_lines, ignore_empty_lines=False, invalid_row_handler=keep
    )
    as_text = csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, pa.string()))
    try:
        return csv.read_csv(pa.BufferReader(content), reading, parsing, as_text), uneven
    except pa.ArrowInvalid as error:
        raise InputError(f"{name} is no table, or has a row of over {reading.block_size:,} bytes ({error}).") from error


def _without_stray_quotes(content: bytes, name: str, delimiter: str, width: int, notes: list[str]) -> bytes:
    """Put a space before each quotation mark that would swallow whole rows or never closes, which makes it text."""
    text, after = content.decode(), rf"[{re.escape(delimiter)}\r\n]"
    quoted = re.compile(rf'"(?<![^{re.escape(delimiter)}\r\n]")[^"]*(?:""[^"]*)*(" *(?={after}))?')
    strays, position = [], 0
    while cell := quoted.search(text, position):
        position = cell.end()
        if "\n" in cell[0]:
            lines = text[text.rfind("\n", 0, cell.start()) + 1 : text.find("\n", position)].split("\n")
            if not cell[1] or _are_rows([line.split(delimiter) for line in lines if line.strip()], width):
                strays.append(cell.start())
                position = cell.start() + 1
    if strays:
        first = text.count("\n", 0, strays[0]) + 1
        notes.append(f"Read {counted(len(strays), 'stray quotation mark')} in {name} as text, first in line {first}.")
    return " ".join(text[start:end] for start, end in zip([0, *strays], [*strays, None], strict=True)).encode()


def _are_rows(rows: list[list[str]], width: int) -> bool:
    """Whether each line that a quotation spans is a whole row by itself, with numbers in the same column."""
    if {len(row) for row in rows} != {width}:
        return False
    numeric = [[bool(_NUMBER.fullmatch(cell)) for cell in column] for column in zip(*rows, strict=True)]
    return any(map(all, numeric)) or (width > 2 and not any(map(any, numeric)))
