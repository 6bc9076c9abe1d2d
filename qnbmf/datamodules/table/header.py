"""Where a table's header and body lie, among titles and footnotes."""

import dataclasses
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qnbmf.datamodules.table.columns import Frame
from qnbmf.datamodules.table.grid import Grid
from qnbmf.datamodules.table.numbers import EMPTY, MISSING, NUMBER, TEXT, TRUTH
from qnbmf.datamodules.table.reading import Request
from qnbmf.datamodules.wording import counted, listed, quoted
from qnbmf.errors import InputError

_MARGIN = 50  # Titles and footnotes are looked for in this many rows.
_TOTAL = re.compile(r"(grand )?totals?:?|sum:?|summe|gesamt", re.IGNORECASE)
_REMARK = re.compile(r"^[#*(]|[:©]|^\W+$|^end\b|\s.*\s", re.IGNORECASE)


def find_frame(grid: Grid, request: Request) -> Frame:
    """Return the table in `grid`, with notes on the rows around it."""
    file, transposed = grid.file, request.layout == "transposed"
    top = _title_rows(grid[:_MARGIN]) if request.header is not False or transposed else 0
    may_join = request.header is not False and not transposed
    while may_join and _groups_next_row(grid[top:_MARGIN]):
        top += 1
    titles, first = _joined_titles(grid[: top + 1] if may_join else grid[top], top)
    end = len(grid) - _footer_rows(grid[top], grid[top + 2 :][-_MARGIN:])
    for side, skipped in {"above": grid[:first], "below": grid[end:]}.items():
        if len(skipped):
            file.notes.append(f"Skipped {counted(len(skipped), 'row')} {side} the table: {listed(_starts(skipped))}.")
    body, width = grid[top + 1 : end], file.lengths[grid.rows[top]]

    is_longer = request.header is not False and len(body) and (file.lengths[body.rows] == width + 1).all()
    if is_longer and body.kinds[:, width].any() and len(body[:, 0].encoded()[0]) == len(body):  # As R writes a table.
        file.notes.append(f"Took the first column of {file.name} as row names, since the header is one cell short.")
        grid.rows[top] -= len(file.lines)  # Each of its cells moves one column to the right.
        titles, width, request = np.roll(titles, 1), width + 1, dataclasses.replace(request, header=True)
    if not (used := body.kinds.any(axis=0) | (titles != "")).all():
        file.notes.append(f"Skipped {counted(int((~used).sum()), 'empty column')}.")
        grid, body, titles, width = grid[:, used], body[:, used], titles[used], used[:width].sum()
    if transposed:
        return _transposed(grid[top:end], titles, request)
    if not (first < top or _has_header(grid[top:end], request)):
        return Frame(grid[top:end], None)
    if len(shifted := body.rows[(body.kinds[:, width:] >= TRUTH).any(axis=1)]):
        raise InputError(
            f"{file.name}, row {file.lines[shifted[0]]} has {file.lengths[shifted[0]]} cells, and the header has "
            f"{width}. Put quotes around any cell that holds {file.separator!r}. If each line is a basket, pass "
            "--layout baskets."
        )
    has_index = not titles[0]
    frame = Frame(_without_remarks(grid[top], body, titles, first < top), titles.tolist())
    frame.stated = {0: "id"} if has_index and titles[0] else {}
    return frame


def _transposed(table: Grid, samples: NDArray[Any], request: Request) -> Frame:
    """Return the columns of `table` as rows. `samples` is the text of its first row."""
    if len(samples) > 2 and not samples[0] and (table[1:, 1].kinds == TEXT).all():
        table.file.notes.append(f"Skipped the first column of {table.file.name}, since the second holds the names.")
        table, samples = table[:, 1:], samples[1:]
    if not _has_header(table.transposed(), request):
        return Frame(table.transposed(), None, transposed=True)
    return Frame(table[:, 1:].transposed(), [samples[0], *table[1:, 0].text()[:, 0]], transposed=True)


def _starts(rows: Grid) -> NDArray[Any]:
    """Return the first text in each row."""
    return Grid(rows.file, rows.rows + rows.columns[(rows.kinds > EMPTY).argmax(axis=1)], np.zeros(1, int)).text()[:, 0]


def _are_years(numbers: Any) -> Any:
    return (numbers >= 1900) & (numbers <= 2100) & (numbers == np.round(numbers))


def _title_rows(head: Grid) -> int:
    """Count the first rows that are comments, far shorter than the table, or shorter than a header below them."""
    kinds, starts = head.kinds, _starts(head)
    filled, wordy = np.count_nonzero(kinds, axis=1), (kinds == TEXT).sum(axis=1)
    for row in range(len(head) - 1):
        short = filled[row] * 2 <= filled.max() and (filled[row] == 1 or filled[row] < np.median(filled[row + 1 :]))
        below = slice(row + 1, row + 4)
        outdone = ((filled[below] > filled[row]) & (wordy[below] == filled[below])).any() and NUMBER in kinds[row + 2 :]
        comment = starts[row].startswith("#") and (filled[row] != filled[row + 1] or wordy[row + 1] == filled[row + 1])
        names_one_column = filled[row] == 1 and filled.max() == 2 and not kinds[row, 0]  # Beside an index.
        if not (wordy[row] and (short or outdone or comment)) or names_one_column:
            return row
    return 0


def _groups_next_row(head: Grid) -> bool:
    """Whether the first row names groups of columns, such as "milk", and the second their members, such as 2022."""
    kinds = head.kinds
    if len(head) < 3 or not (members := ((kinds[2:] == NUMBER).mean(axis=0) >= 0.5) & (kinds[1] > EMPTY)).any():
        return False
    years = _are_years(head[[1, -1]].numbers())
    has_open_corner = kinds[1, 0] == EMPTY and (kinds[2:, 0] == TEXT).all()
    are_names = has_open_corner or ((kinds[1] == TEXT) | (years[0] & ~years[1]))[members].all()
    return bool(are_names and TEXT in kinds[0] and len(head[0, members].distinct(exact=True)[0]) < members.sum())


def _joined_titles(head: Grid, last: int) -> tuple[NDArray[Any], int]:
    """Return the `last` row's titles, after the rows above it that tell them apart, and the first of those rows."""
    titles, first = head[-1].text()[0], last
    for row in reversed(range(len(head) - 1)):
        groups = head[row].text()[0]
        groups = groups[np.maximum.accumulate(np.where((groups != "") | (titles == ""), np.arange(len(groups)), 0))]
        joined = [" ".join(filter(None, dict.fromkeys(pair))) for pair in zip(groups, titles, strict=True)]
        if len(set(np.array(joined)[titles != ""])) == len(set(titles) - {""}):
            break
        titles, first = np.array(joined, object), row
    if first < last:
        head.file.notes.append(
            f"Joined the {last - first + 1} rows of the header into names such as {quoted(titles[-1])}."
        )
    return titles, first


def _footer_rows(header: Grid, tail: Grid) -> int:
    """Count the last rows that hold totals, one piece of text under a wider table, or a remark beside it."""
    named = np.flatnonzero(header.kinds)
    for count, (kinds, text) in enumerate(zip(tail.kinds[::-1], _starts(tail)[::-1], strict=True)):
        is_lone = np.count_nonzero(kinds) == 1 < len(named) and TEXT in kinds
        if not (_TOTAL.fullmatch(text) or (is_lone and _REMARK.search(text)) or not kinds[: named[-1] + 2].any()):
            return count
    return len(tail)


def _has_header(table: Grid, request: Request) -> bool:
    """Whether the first row holds names: as the `request` says, or else as it looks, with a note if that is unsure."""
    if request.header is not None:
        return request.header
    head, name, notes = table[: min(1000, max(20, 2**16 // len(table.columns)))], table.file.name, table.file.notes
    first, body = head.kinds[0], head.kinds[1:]
    if request.layout == "baskets" and head[0].match(".*[,;|].*").any():  # A list of items.
        return False
    if (numeric := (body >= TRUTH).sum(axis=0) >= np.maximum(1, (body == TEXT).sum(axis=0))).any():
        is_text = 2 * (first[numeric] == TEXT).sum() >= max(1, (first[numeric] > MISSING).sum())
        if is_text or _is_numbered_header(head, numeric, request):
            return True
    else:  # A name does not come again among its column's values, unless the whole header does.
        again = head[1:].text() == head[0].text()
        if not (again[~again.all(axis=1)] & (first > EMPTY)).any() and not (NUMBER in first and len(head) == 1):
            notes.append(f"Took the first row of {name} as the columns' names. If it is data, pass --no-header.")
            return True
    notes.append(f"Read the first row of {name} as data. If it holds the columns' names, pass --header.")
    return False


def _is_numbered_header(head: Grid, numeric: NDArray[np.bool_], request: Request) -> bool:
    """Whether numbers in the first row are names: they stand beside a corner, or are a series such as years."""
    kinds, numbers, corner = head.kinds, head.numbers(), head[0, 0].text().item().casefold()
    has_names_below = kinds[1:, 0].all() and kinds[0, 1:].all() and (corner or not numeric[0])
    if corner in {"", "id", "name"} and (has_names_below or np.array_equal(numbers[1:, 0], range(len(head) - 1))):
        return True
    series = np.nan_to_num(numbers[:4, numeric & (kinds[0] == NUMBER)], posinf=0, neginf=0)
    steps, years = np.diff(series, axis=1), _are_years(series).all(axis=1)
    rising: Any = (steps > 0).all(axis=1) | (steps < 0).all(axis=1)
    if request.row_names or request.column_names or series.shape[1] < 2 or not rising[0]:
        return False
    counts_columns = series.shape[1] >= 3 and np.array_equal(series[0], range(series.shape[1]))
    return bool((years[0] and not years[1]) or (not rising[1:].all() and (counts_columns or series.shape[1] >= 8)))


def _without_remarks(header: Grid, body: Grid, titles: NDArray[Any], is_joined: bool) -> Grid:
    """Return `body` without repeats of the `header` and without a row of units. `titles` may gain names."""
    notes, column = body.file.notes, int(body.kinds[:_MARGIN].sum(axis=0).argmax())
    again = np.flatnonzero(body.kinds[:, column] == TEXT)
    again = again[body[again, column].text()[:, 0] == titles[column]]
    if len(again) and len(again := again[(body[again].text() == titles).all(axis=1)]):
        notes.append(f"Skipped {counted(len(again), 'repeat')} of the header.")
        body = body[np.delete(np.arange(len(body)), again)]
    if len(kinds := body[:_MARGIN].kinds) < 3 or kinds[0].max() >= TRUTH:
        return body
    texts, numeric = body[0].text()[0], (kinds[1:] >= TRUTH).mean(axis=0) > 0.5
    if is_joined and np.array_equal(texts != "", header.kinds[0] == EMPTY):  # pandas names its index in such a row.
        titles[texts != ""] = texts[texts != ""]
        return body[1:]
    if numeric.sum() > 1 and ((kinds[0, numeric] == TEXT).mean() > 0.5 or set(texts) <= {"", "-", "–"}):
        notes.append(f"Skipped row {body.file.lines[body.rows[0]]}, which holds units or remarks and no number.")
        return body[1:]
    return body
