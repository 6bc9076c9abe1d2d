"""A file with the items of one basket on each line."""

import dataclasses
import itertools
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from qnbmf.datamodules import limits
from qnbmf.datamodules.table.grid import Cells, Grid, indices_among
from qnbmf.datamodules.table.long import number_features
from qnbmf.datamodules.table.numbers import MISSING, NUMBER, TEXT
from qnbmf.datamodules.table.reading import Request, Table
from qnbmf.datamodules.wording import counted, listed, quoted
from qnbmf.errors import InputError

_GLANCE = 2**20  # The cells that tell whether lines are baskets.
_TITLES = 5  # The most lines that are taken for a title and a header.
_SLOT = re.compile(r"(item|product|article)[ _]?\d+", re.IGNORECASE)  # A header's names for a basket's places.


def are_baskets(grid: Grid, request: Request) -> bool:
    """Whether the lines are lists of items: names that move between the columns, or numbers in lines of any length."""
    if request.label_column or request.categories or request.numeric or request.feature_column or request.text_column:
        return False
    lengths = grid.lengths[grid.lengths > 0]
    head = dataclasses.replace(grid, lengths=lengths).padded(max(_TITLES * 4, _GLANCE // int(lengths.max())))
    head = np.where(np.logical_and.accumulate(grid.values.kind[head[:, ::-1]] <= MISSING, axis=1)[:, ::-1], 0, head)
    lengths, head = lengths[: len(head)][head.any(axis=1)], head[head.any(axis=1)]
    if len(head) < 2:
        return False
    if (corner := _numbered_header(grid)) is not None:
        items = head[1:, corner:]
        kinds = grid.values.kind[items]
        is_packed = ((items[:, 1:] > 0) <= (items[:, :-1] > 0)).all() and not items.all()
        return bool(is_packed and (kinds == TEXT).sum() > 20 * (kinds == NUMBER).sum() and _wander(items, 0.2, least=1))
    head, filled = head[:, head.any(axis=0)], np.count_nonzero(head, axis=1)
    body = slice(_TITLES if len(head) > 4 * _TITLES else 1, None)
    kinds = grid.values.kind[head[body, 1:]]  # The first column may hold IDs.
    numbers, texts = (kinds == NUMBER).sum(axis=0), (kinds == TEXT).sum(axis=0)
    if not (numbers + texts).any():
        return False
    packed = ((head[:, 1:] > 0) <= (head[:, :-1] > 0)).all(axis=1).mean() > 0.9  # Without gaps inside a line.
    if (numbers > texts).any() and (numbers.sum() > texts.sum() / 20):
        whole = not (np.modf(grid.values.read["."][head[body]])[0] > 0).any() and not texts.any()
        uneven = grid.separator is not None and np.bincount(lengths).max() < 0.7 * len(lengths)
        headed = (grid.values.kind[head[:_TITLES]] == TEXT).sum(axis=1).max() >= filled.max() - 1
        return bool(packed and whole and uneven and not headed)
    # A header's names do not come again below it, and its columns keep their values to themselves.
    top = int((filled[:_TITLES] * 2 > filled.max()).argmax())
    names = head[top][head[top] > 0]
    headed = len(names) >= filled.max() - 1 and not np.isin(names, head[top + 1 :]).any()
    uneven = np.bincount(filled).max() < 0.7 * len(filled)
    if headed:
        slots = all(map(_SLOT.fullmatch, grid.text(names[1:])))
        ragged = uneven and packed and (slots or np.ptp(lengths[top:]) > 0)
        return bool(ragged) or _wander(head[top + 1 :], 0.5, least=100)
    return bool(packed and (uneven or _wander(head, 0.2, least=2)))


def _numbered_header(grid: Grid) -> int | None:
    """If the first row is a data frame's 0, 1, 2 and no row is shorter, count the index columns before it."""
    lengths = grid.lengths[grid.lengths > 0]
    first = grid.cells[: lengths[0]]
    corner = int(first[0] == 0)
    counts = len(first) > corner + 1 and np.array_equal(
        grid.values.read["."][first[corner:]], range(len(first) - corner)
    )
    return corner if counts and (lengths == lengths[0]).all() else None


def _items(grid: Grid) -> tuple[Cells, NDArray[Any]]:
    """Return the cells that hold anything, and the line of each. Words such as "nan" that end a line only pad it."""
    filled = grid.cells > 0
    cells, lines = grid.cells[filled], np.repeat(np.arange(len(grid.lengths), dtype=np.int32), grid.lengths)[filled]
    real = grid.values.kind[cells] > MISSING
    last = np.full(len(grid.lengths), -1)
    last[lines[real]] = np.flatnonzero(real)
    if (padding := np.arange(len(cells)) > last[lines]).any():
        words = listed(grid.text(np.unique(cells[padding])))
        grid.notes.append(f"Skipped {words} where it pads a basket of {grid.name} to the length of the others.")
    if padding.all():
        raise InputError(f"{grid.name} has no items.")
    return cells[~padding], lines[~padding]


def _wander(cells: Cells, fraction: float, least: int) -> bool:
    """Whether more than `fraction` of the values that repeat, and at least `least`, stand in several columns."""
    rows, columns = np.nonzero(cells)
    values = cells[rows, columns].astype(np.int64)
    homes = np.unique(np.unique(values * cells.shape[1] + columns) // cells.shape[1], return_counts=True)[1]
    repeats = (np.unique(values, return_counts=True)[1] > 1).sum()
    return bool((homes > 1).sum() >= max(least, fraction * repeats))


def read_baskets(grid: Grid, request: Request) -> Table:
    """Return how often each basket holds each item, as a sparse matrix."""
    if request.label_column or request.group or request.categories or request.numeric:
        raise InputError(f"{grid.name} holds baskets, which have no columns but --id 1. Use a long table for more.")
    cells, lines = _items(grid)
    if (corner := None if request.header is False else _numbered_header(grid)) is not None and lines[0] < lines[-1]:
        grid.notes.append(f"Skipped the first row of {grid.name}, which numbers the columns. See --no-header.")
        cells, lines = cells[lines > lines[0]], lines[lines > lines[0]]
        request = dataclasses.replace(request, header=False, id_column="1" if corner else request.id_column)
    sizes = np.bincount(lines)
    sizes = sizes[sizes > 0]
    if empty := int(lines[-1] - lines[0]) + 1 - len(sizes):
        grid.notes.append(f"Skipped {counted(empty, 'empty row')}.")
    codes = grid.distinct(cells)[1]
    once = (np.bincount(codes) == 1)[codes]
    starts = sizes.cumsum() - sizes
    has_ids = request.id_column is not None or _begin_with_ids(grid, cells, starts, once, request)
    if has_ids and request.id_column not in {None, "1", *grid.text(cells[starts[:_TITLES]])}:
        raise InputError(f"{grid.name} holds baskets, whose IDs can only come first in each line. Pass --id 1.")
    if top := _title_rows(grid, cells, starts, once, lines[starts[: _TITLES + 1]], request):
        grid.notes.append(f"Skipped {counted(top, 'row')} above the baskets: {listed(grid.text(cells[starts[:top]]))}.")
        cells, sizes, starts = cells[starts[top] :], sizes[top:], starts[top:] - starts[top]
    ids = np.array(grid.text(cells[starts]), object) if has_ids else None
    if has_ids:
        cells, sizes = np.delete(cells, starts), sizes - 1
    rows = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)
    names, codes = grid.distinct(cells, source=grid.name)
    if request.ignore:
        if (unwanted := indices_among(request.ignore, names)).min() < 0:
            raise InputError(f"{grid.name} has no item {quoted(request.ignore[int(unwanted.argmin())])} to --ignore.")
        grid.notes.append(f"Set items aside as asked: {listed(request.ignore)}.")
        wanted = ~np.isin(codes, unwanted)
        rows, (names, codes) = rows[wanted], grid.distinct(cells[wanted])
    features, columns = number_features(grid, names, codes, request)
    limits.check_shape(len(sizes), len(features), grid.name)
    kept = columns >= 0
    data = sparse.csr_array((np.ones(kept.sum(), np.float32), (rows[kept], columns[kept])), (len(sizes), len(features)))
    grid.notes.append(
        f"Read each line as a basket{', after its ID' if has_ids else ''}: {counted(len(sizes), 'basket')}, "
        f"{counted(len(features), 'item')} and {counted(int(kept.sum()), 'purchase')}."
    )
    reading = {"layout": "baskets"} | ({"id_column": "1"} if has_ids else {})
    return Table(data, features, reading, ids, notes=grid.notes, form="baskets")


def _begin_with_ids(grid: Grid, cells: Cells, starts: NDArray[Any], once: NDArray[np.bool_], request: Request) -> bool:
    """Whether each line begins with something that occurs nowhere else, while most other cells come again."""
    if not once[starts].all() or len(cells) == len(starts):
        return False
    firsts, others = grid.text(cells[starts[-20:]]), grid.text(np.delete(cells, starts)[-20:])
    if (indices_among(firsts, request.known_features) >= 0).any():
        return False
    numbered = all(re.search(r"\d", text) for text in firsts[1:] or firsts) and not re.search(r"\d", "".join(others))
    return numbered or bool(len(starts) >= 20 and 2 * (once.sum() - len(starts)) < len(cells) - len(starts))


def _title_rows(
    grid: Grid, cells: Cells, starts: NDArray[Any], once: NDArray[np.bool_], lines: NDArray[Any], request: Request
) -> int:
    """Count the first lines that are comments, a header, or words that occur nowhere else.

    Such words count where that is rare, or where an empty line parts them from the rest, going by the first `lines`.
    """
    strange = np.logical_and.reduceat(once, starts)
    telling = len(starts) > 10 * _TITLES and strange[_TITLES:].mean() < 0.02
    gaps = np.flatnonzero(np.diff(lines) > 1)
    parted = gaps[0] + 1 if len(gaps) and strange[: gaps[0] + 1].all() else 0
    spans = [] if request.header is False else list(itertools.pairwise(starts[: _TITLES + 1]))
    for top, (start, end) in enumerate(spans):
        texts = grid.text(cells[start:end])
        slots = len(texts) > 1 and all(map(_SLOT.fullmatch, texts[1:])) and not _SLOT.match(grid.text(cells[-1])[0])
        known = (indices_among(texts, request.known_features) >= 0).any()
        stated = request.header and top == 0
        if not (
            stated
            or (not known and (slots or texts[0].startswith("# ") or (strange[top] and (telling or top < parted))))
        ):
            return top
    return len(spans)
