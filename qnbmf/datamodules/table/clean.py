"""The fast way through a large text file whose rows are all alike.

The first and last lines are read with every check. They tell where the body lies and which columns are plain amounts.
pyarrow then reads the body. At anything that those lines did not show, such as an empty row or a word among numbers,
this gives up and the whole file is read cell by cell. Both ways give the same table.
"""

import dataclasses
import io
import itertools
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import csv

from qnbmf.datamodules import limits
from qnbmf.datamodules.table.baskets import are_baskets
from qnbmf.datamodules.table.columns import Frame, glance
from qnbmf.datamodules.table.grid import Grid
from qnbmf.datamodules.table.header import MARGIN, find_frame
from qnbmf.datamodules.table.long import has_key_name, is_long
from qnbmf.datamodules.table.numbers import MISSING_WORDS, NUMBER, compute
from qnbmf.datamodules.table.reading import Request
from qnbmf.datamodules.table.roles import guess_role
from qnbmf.datamodules.table.text import read_text
from qnbmf.errors import InputError

_NULLS = ["", "NaN", *{spell(word) for word in MISSING_WORDS for spell in (str.lower, str.upper, str.title)}]
_TEXT = pa.dictionary(pa.int32(), pa.string())


def read_clean(content: bytes, name: str, request: Request) -> Frame | None:
    """Return the table in `content`, or None if it is small or needs a closer look."""
    if request.layout in {"baskets", "transposed"} or not (ends := _ends(content, name, request)):
        return None
    plain = _plain_columns(ends, request)
    cells = ends.cells[:, plain]
    if not (mark := ends.find_decimal(cells, request)):
        return None
    is_marked = bool(ends.grid.values.marked[cells].any())
    # Where no mark has been seen, a later 1.234 may be a thousand and more.
    is_certain = is_marked or request.decimal or (ends.grid.separator, mark) == (",", ".")
    try:
        block, texts = _body(content, ends, plain, pa.float64() if is_certain else pa.int64(), mark)
    except (pa.ArrowException, UnicodeError):
        return None
    expected, top = ends.grid.values.read[mark][cells], glance(len(ends.names))
    if len(block) < len(ends) or not np.array_equal(block[np.r_[:top, -1]], expected[np.r_[:top, -1]], equal_nan=True):
        return None
    grid = Grid.of_columns(name, texts, len(block))
    grid.separator, grid.notes = ends.grid.separator, ends.grid.notes
    cells = np.zeros((len(block), len(ends.names)), np.int32, order="F")
    cells[:, np.setdiff1d(range(len(ends.names)), plain)] = grid.padded()
    frame = dataclasses.replace(
        ends,
        grid=grid,
        cells=cells,
        lines=range(ends.lines[0], ends.lines[0] + len(block)),
        parsed={column: index for index, column in enumerate(plain)},
        block=block,
        decimal=mark if is_marked else None,
    )
    return frame if _is_tidy(frame) else None


def _ends(content: bytes, name: str, request: Request) -> Frame | None:
    """Return the table in the first and last lines, if there are more and its rows follow each other without a gap."""
    lines = io.BytesIO(content)
    first = list(itertools.islice(lines, MARGIN))
    width = 1 + max(map(first[-1].count, b",;|\t")) if first else 1
    first += itertools.islice(lines, glance(width))
    if (last := _start_of_last(content, MARGIN)) <= lines.tell() or b"\0" in first[0]:
        return None
    try:
        grid = read_text(b"".join([*first, content[last:]]), name, request.separator, request.encoding)
        if not grid.cells.any() or (request.layout is None and are_baskets(grid, request)):
            return None
        ends = find_frame(grid, request)
    except InputError:  # The whole file may tell otherwise.
        return None
    is_whole = ends.lines[-1] - ends.lines[0] + 1 == len(ends) > glance(len(ends.names))
    return ends if is_whole and ends.numbers[min(1, len(ends.names) - 1) :].any() else None


def _start_of_last(content: bytes, lines: int) -> int:
    """Return where the last `lines` begin."""
    start = len(content)
    for _ in range(lines):
        start = content.rfind(b"\n", 0, max(0, start - 1)) + 1
    return start


def _plain_columns(ends: Frame, request: Request) -> list[int]:
    """Return the columns of bare numbers whose text will not be needed, as that of an ID or a category is."""
    if request.layout == "long" or is_long(ends, request) or (ends.titles is None and len(ends.names) <= 4):
        return []
    named = [request.id_column, request.label_column, request.group, request.text_column, *request.categories]
    named += [feature.partition("=")[0] for feature in request.known_features if "=" in feature]
    numbered = {int(name) - 1 for name in named if name and name.isdecimal()}
    needed = numbered | {ends.find(name) for name in named if name}
    is_bare = ends.count_texts(r"-?\d*[.,]?\d+([eE][-+]?\d+)?") == ends.count(ends.grid.values.kind >= NUMBER)
    return [
        column
        for column in np.flatnonzero(is_bare).tolist()
        if column not in needed and not has_key_name(ends, column) and guess_role(ends, column) == "amount"
    ]


def _body(content: bytes, ends: Frame, plain: list[int], kind: Any, mark: str) -> tuple[NDArray[Any], list[Any]]:
    """Return the numbers in the `plain` columns, and for each other column its pieces of text."""
    grid, first = ends.grid, ends.lines[0] - 1
    names = [str(position) for position in range(max(grid.lengths[first], ends.positions[-1] + 1))]
    numbers = [names[ends.positions[column]] for column in plain]
    others = [names[ends.positions[column]] for column in np.setdiff1d(range(len(ends.names)), plain)]
    end = _start_of_last(content, len(grid.lengths) - ends.lines[-1])
    batches = csv.open_csv(
        pa.BufferReader(pa.py_buffer(content).slice(0, end)),
        csv.ReadOptions(
            use_threads=False,
            block_size=min(2**26, max(2**18, 2**13 * len(names))),
            skip_rows=first,
            column_names=names,
            encoding=grid.encoding.removesuffix("-sig"),
        ),
        csv.ParseOptions(delimiter=grid.separator, ignore_empty_lines=False),
        csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.null()) | dict.fromkeys(numbers, kind) | dict.fromkeys(others, _TEXT),
            null_values=_NULLS,
            decimal_point=mark,
        ),
    )
    most = content.count(b"\n", 0, end) + 1 - first
    limits.check(most * len(ends.names), limits.CELLS, grid.name, "cells", "Use fewer rows, or a .npy or .npz file.")
    block, texts, done = np.empty((most, len(plain))), [list[Any]() for _ in others], 0
    for batch in batches:
        if done + len(batch) > most:
            raise pa.ArrowInvalid("Lines end in more than one way.")
        if plain:
            block[done : done + len(batch)] = batch.select(numbers).to_tensor(null_to_nan=True, row_major=False)
        for pieces, name in zip(texts, others, strict=True):
            pieces.append(batch[name])
        done += len(batch)
    return block[:done], texts


def _is_tidy(frame: Frame) -> bool:
    """Whether the body has no odd quotation mark, second header or empty row."""
    texts = frame.grid.texts
    titles = pa.array([title for title in frame.titles or () if title], texts.type)
    if compute.is_in(texts, titles).true_count or compute.match_substring_regex(texts, r'["\r\n]|^```').true_count:
        return False
    if (frame.numbers + frame.texts).max() == len(frame):
        return True
    return bool((frame.grid.padded().any(axis=1) | ~np.isnan(frame.block).all(axis=1)).all())
