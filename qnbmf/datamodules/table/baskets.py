"""A file with the items of one basket on each line, or in one cell of each row."""

import re
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from qnbmf.datamodules import limits
from qnbmf.datamodules.table.columns import Frame
from qnbmf.datamodules.table.grid import Cells, Grid, indices_among, unified
from qnbmf.datamodules.table.long import number_features
from qnbmf.datamodules.table.numbers import MISSING, TEXT, TRUTH
from qnbmf.datamodules.table.reading import Request, Table
from qnbmf.datamodules.table.roles import guess_role, named_column, named_roles
from qnbmf.datamodules.table.wide import LIST_SIGN, describe_samples
from qnbmf.datamodules.wording import counted, listed
from qnbmf.errors import InputError

_TITLES = 5  # The most lines that are taken for a title and a header.
_SLOT = re.compile(r"(?:item|product|article|[vx])?[ _]?(\d+)", re.IGNORECASE)  # A header's name for a basket's place.


def _head(grid: Grid) -> Grid:
    head = grid[: max(20, 2**16 // len(grid.columns))]
    return head[:, head.kinds.any(axis=0)]


def are_baskets(grid: Grid, request: Request) -> bool:
    """Whether the lines are lists of items: names that move between the columns, or numbers in lines of any length."""
    if request.label_column or request.categories or request.numeric or request.feature_column or request.text_column:
        return False
    if min((head := _head(grid)).kinds.shape) < 2:  # Very uneven lines come as one column.
        return bool((np.diff(grid.file.lines[grid.rows]) == 0).any())
    kept = np.logical_or.accumulate(head.kinds[:, ::-1] > MISSING, axis=1)[:, ::-1]  # A final "nan" only pads a line.
    kinds, lengths = head.kinds * kept, grid.file.lengths[head.rows]
    filled = np.count_nonzero(kinds, axis=1)
    is_packed = (filled == kept.sum(axis=1))[1:].mean() > 0.9  # Without gaps inside a line.
    body = slice(_TITLES if len(head) > 4 * _TITLES else 1, None)
    numbers, texts = (kinds[body, 1:] >= TRUTH).sum(axis=0), (kinds[body, 1:] == TEXT).sum(axis=0)  # After any IDs.
    if not texts.any() or ((numbers > texts).any() and 20 * numbers.sum() > texts.sum()):
        is_headed = (kinds[:_TITLES] == TEXT).sum(axis=1).max() >= filled.max() - 1
        is_list = is_packed and not texts.any() and not is_headed and np.bincount(lengths).max() < 0.7 * len(head)
        return bool(is_list and not (np.modf(head[body].numbers())[0] > 0).any())
    # A header's names do not come again below it, and its columns keep their values to themselves.
    codes = np.where(kept, head.distinct(exact=True)[1].reshape(kept.shape), -1)
    top, is_uneven = int((filled[:_TITLES] * 2 > filled.max()).argmax()), np.bincount(filled).max() < 0.7 * len(head)
    if filled[top] < filled.max() - 1 or np.isin(codes[top][codes[top] >= 0], codes[top + 1 :]).any():
        return bool(is_packed and (is_uneven or _wander(codes, 0.2, least=2)))
    if is_packed and _are_slots(head[top].text()[0]) and len(set(filled[top + 1 :])) > 1:
        return _wander(codes[top + 1 :], 0.2, least=1)
    return bool(is_uneven and is_packed and np.ptp(lengths[top:]) > 0) or _wander(codes[top + 1 :], 0.5, least=100)


def _wander(codes: NDArray[Any], fraction: float, least: int) -> bool:
    """Whether more than `fraction` of the values that repeat, and at least `least`, stand in several columns."""
    columns = pd.Series(np.nonzero(codes >= 0)[1]).groupby(codes[codes >= 0])
    return bool((columns.nunique() > 1).sum() >= max(least, fraction * (columns.size() > 1).sum()))


def _are_slots(titles: Any) -> bool:
    """Whether `titles` number a basket's places, as 0, 1, 2 or V1, V2 or "Item 1" do, perhaps after a title for IDs."""
    slots = [_SLOT.fullmatch(title) for title in titles if title]
    numbers = [int(slot[1]) if slot else -1 for slot in (slots if all(slots) else slots[1:])]
    return len(numbers) > 1 and numbers[0] in {0, 1} and bool((np.diff(numbers) == 1).all())


def read_baskets(grid: Grid, request: Request) -> Table:
    """Return how often each line holds each item."""
    file = grid.file
    if request.label_column or request.group or request.categories or request.numeric:
        raise InputError(
            f"{file.name} holds baskets, which have no columns for --label, --group, --category or --numeric to name. "
            "To give samples a label or a group, save the data as a long table."
        )
    texts, codes, lines = _items(grid, request)
    starts = np.flatnonzero(np.diff(lines, prepend=-1))
    if request.id_column not in {None, "1", *texts[codes[starts[:_TITLES]]]}:
        raise InputError(f"{file.name} holds baskets, whose IDs can only come first in each line. Pass --id 1.")
    if top := _title_rows(texts, codes, lines, starts, request):
        file.notes.append(f"Skipped {counted(top, 'row')} above the baskets: {listed(texts[codes[starts[:top]]])}.")
        codes, starts = codes[starts[top] :], starts[top:] - starts[top]
    ids, sizes = None, np.diff(starts, append=len(codes))
    if request.id_column is not None or _begin_with_ids(texts, codes, starts, request):
        ids, codes, sizes = texts[codes[starts]], np.delete(codes, starts), sizes - 1
    codes, used = pd.factorize(codes)
    table = _count_items(file, sizes, texts[used], codes, request)
    table.ids, table.reading = ids, table.reading | ({} if ids is None else {"id_column": "1"})
    return table


def _items(grid: Grid, request: Request) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """Return the `Grid.encoded` cells that hold anything, and their lines, without words that pad lines to a length."""
    rows, columns = np.nonzero(grid.kinds)
    items = Grid(grid.file, grid.rows[rows] + grid.columns[columns], np.zeros(1, int))
    (texts, codes), lines, doubtful = items.encoded(), grid.file.lines[grid.rows[rows]], items.kinds[:, 0] == MISSING
    sizes, precedes_item = np.bincount(lines), np.append((lines[1:] == lines[:-1]) & ~doubtful[1:], False)
    padding = np.setdiff1d(codes[doubtful], codes[doubtful & precedes_item])
    padding = padding[indices_among(texts[padding], request.known_features) < 0]
    if not len(padding) or doubtful.all() or np.median(sizes[sizes > 0]) < sizes.max():
        return texts, codes, lines
    grid.file.notes.append(f"Skipped {listed(texts[padding])} where it pads a basket to the length of the others.")
    return texts, codes[kept := ~np.isin(codes, padding)], lines[kept]


def _title_rows(texts: Any, codes: Any, lines: Any, starts: Any, request: Request) -> int:
    """Count the first lines that are comments, a header, or words that occur nowhere else.

    Such words count where that is rare, or where an empty line parts them from the rest.
    """
    items = unified(texts, codes, None, [])[1]
    strange = np.logical_and.reduceat((np.bincount(items) == 1)[items], starts)
    is_rare = len(starts) > 10 * _TITLES and strange[_TITLES:].mean() < 0.02
    gaps = np.flatnonzero(np.diff(lines[starts[: _TITLES + 1]]) > 1)
    parted = gaps[0] + 1 if len(gaps) and strange[: gaps[0] + 1].all() else 0
    most = 0 if request.header is False else min(_TITLES, len(starts) - 1)
    for top in range(1 if request.header else 0, most):
        own = texts[codes[starts[top] : starts[top + 1]]]
        is_header = _are_slots(own) and not _SLOT.fullmatch(texts[codes[-1]])
        is_title = is_header or own[0].startswith(("# ", "sep=")) or (strange[top] and (is_rare or top < parted))
        if not is_title or indices_among(own, request.known_features).max() >= 0:
            return top
    return most


def _begin_with_ids(texts: Any, codes: Any, starts: Any, request: Request) -> bool:
    """Whether each line begins with something that occurs nowhere else, while most other cells come again."""
    once, others, firsts = np.bincount(codes) == 1, np.delete(codes, starts), texts[codes[starts[-20:]]]
    if not once[codes[starts]].all() or not len(others) or indices_among(firsts, request.known_features).max() >= 0:
        return False
    numbered = all(re.search(r"\d", text) for text in firsts[1:].tolist() or firsts)
    return (numbered and not re.search(r"\d", "".join(texts[others[-20:]]))) or (
        len(starts) >= 20 and once[others].mean() < 0.5
    )


def holds_lists(grid: Grid) -> bool:
    """Whether the lines have equally many cells, and those of just one column are lists such as "tea, jam"."""
    head = _head(grid)[1:]
    is_even = len(head) > 1 and head.kinds.all(axis=1).mean() > 0.8 and np.diff(grid.file.lines[head.rows]).all()
    return bool(is_even and (head.match(f".*{LIST_SIGN.pattern}.*").mean(axis=0) > 0.1).sum() == 1)


def read_lists(frame: Frame, request: Request) -> Table:
    """Return how often the list in one column of each row holds each item."""
    columns, roles = range(len(frame.names)), named_roles(frame, request)
    if (items := named_column(frame, request.feature_column, "--feature", request)) is None:
        items = max(columns, key=lambda column: len(LIST_SIGN.findall("".join(frame.strings(column)))))
    lists = [[*filter(None, map(str.strip, LIST_SIGN.split(text)))] for text in frame.strings(items)]
    codes, names = pd.factorize(np.array([item for own in lists for item in own], object))
    table = _count_items(frame.file, np.array(list(map(len, lists))), names, codes, request)
    table.reading |= frame.reading | {"feature_column": frame.names[items]}
    if roles.id is None:
        roles.id = next((column for column in columns if column != items and guess_role(frame, column) == "id"), None)
    describe_samples(table, frame, roles, set(columns) - {items}, request)
    return table


def _count_items(file: Cells, sizes: NDArray[Any], texts: Any, codes: NDArray[Any], request: Request) -> Table:
    """Return the table of baskets of these `sizes`, whose items are `texts[codes]`, one basket after another."""
    names, codes = unified(texts, codes, file.name, file.notes)
    features, columns = number_features(names, request.ignore, file.name, request, file.notes)
    limits.check_shape(len(sizes), len(features), file.name)
    rows, columns = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes), columns[codes]
    rows, columns = rows[columns >= 0], columns[columns >= 0]
    data = sparse.csr_array((np.ones(len(rows), np.float32), (rows, columns)), (len(sizes), len(features)))
    file.notes.append(
        f"Read each line as a basket: {counted(len(sizes), 'basket')}, {counted(len(features), 'item')} and "
        f"{counted(len(rows), 'purchase')}."
    )
    return Table(data, features, {"layout": "baskets"}, notes=file.notes, form="baskets")
