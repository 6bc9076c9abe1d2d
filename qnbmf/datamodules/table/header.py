"""Where a table's header and body lie, among titles, empty rows and footnotes."""

import dataclasses
import re
from typing import Any

import numpy as np

from qnbmf.datamodules import limits
from qnbmf.datamodules.table.columns import Frame
from qnbmf.datamodules.table.grid import Cells, Grid, distinct_names
from qnbmf.datamodules.table.numbers import MISSING, NUMBER, TEXT
from qnbmf.datamodules.table.reading import Request
from qnbmf.datamodules.wording import counted, listed, quoted
from qnbmf.errors import InputError

MARGIN = 50  # Titles and footnotes are looked for in this many rows.
_TOTAL = re.compile(r"(grand )?totals?:?|sum:?|summe|gesamt", re.IGNORECASE)


def find_frame(grid: Grid, request: Request) -> Frame:
    """Return the table in `grid`, with notes on the rows around it."""
    transposed = request.layout == "transposed"
    cells, lines, groups = _cut_margins(grid, request)
    lengths = grid.lengths[lines]
    if grid.separator and request.header is not False and _lacks_corner(cells, lengths):
        cells[0], lengths[0] = np.roll(cells[0], 1), lengths[0] + 1
        grid.notes.append(f"Took the first column of {grid.name} as row names, since the header is one cell short.")
    used = np.flatnonzero(cells.any(axis=0) | groups.any(axis=0))
    if empty := cells.shape[1] - len(used):
        grid.notes.append(f"Skipped {counted(empty, 'empty column')}.")
        cells, groups = cells[:, used], groups[:, used]
    if transposed:
        cells = cells.T
    limits.check(cells.shape[1], limits.FEATURES, grid.name, "columns", "Leave some out.")

    header = bool(len(groups)) or (_has_header(grid, cells, request) if request.header is None else request.header)
    titles = _titles(grid, groups, cells[0]) if header else None
    if request.header is None and not header:
        grid.notes.append(f"Read the first row of {grid.name} as data. If it holds the columns' names, pass --header.")
    if titles and not transposed:
        _check_overflow(grid, cells, lines, lengths, used)
        if (kept := (cells != cells[0]).any(axis=1)).sum() < len(cells) - 1 and TEXT in grid.values.kind[cells[0]]:
            grid.notes.append(f"Skipped {counted(len(cells) - 1 - int(kept.sum()), 'repeat')} of the header.")
            kept[0] = True
            cells, lines = cells[kept], lines[kept]
        # Below a header of several rows, pandas gives the name of the index a row of its own.
        names_index = len(groups) > 0 and len(cells) > 2 and not cells[1, 1:].any()
        if names_index:
            titles[0] = grid.text(cells[1, 0])[0]
        if names_index or _has_units(grid, cells):
            grid.notes.append(f"Skipped row {lines[1] + 1}, which holds units or remarks and no number.")
            cells, lines = np.delete(cells, 1, axis=0), np.delete(lines, 1)
        lines = lines[1:]
    if not len(cells := cells[int(header) :]):
        raise InputError(f"{grid.name} has a header and no rows below it.")
    names = distinct_names(titles or [""] * cells.shape[1], grid.notes)
    frame = Frame(grid, titles, names, cells, lines + 1, transposed, used.tolist(), {"header": header})
    if grid.lacks_results:
        _check_formulas(frame, request)
    return frame


def _cut_margins(grid: Grid, request: Request) -> tuple[Cells, Any, Cells]:
    """Return the rows from the header's last to the body's last, their indices, and the header's other rows."""
    lines = np.flatnonzero(grid.lengths).astype(np.int32)
    cells = dataclasses.replace(grid, lengths=grid.lengths[lines]).padded()
    if not (filled := cells.any(axis=1)).all():
        cells, lines = cells[filled], lines[filled]
    if empty := int(lines[-1] - lines[0]) + 1 - len(lines):
        grid.notes.append(f"Skipped {counted(empty, 'empty row')}.")
    first = top = 0
    if request.header is not False or request.layout == "transposed":
        first = top = _title_rows(grid, cells[:MARGIN])
    if request.header is not False and request.layout != "transposed":
        while first and _groups_next_row(grid, cells[first - 1 :][:MARGIN]):
            first -= 1
        while _groups_next_row(grid, cells[top:][:MARGIN]):
            top += 1
    end = len(lines) - _footer_rows(grid, cells[top], cells[top + 2 :][-MARGIN:])
    for side, skipped in {"above": cells[:first], "below": cells[end:]}.items():
        if len(skipped):
            starts = grid.text([row[row > 0][0] for row in skipped])
            grid.notes.append(f"Skipped {counted(len(skipped), 'row')} {side} the table: {listed(starts)}.")
    return cells[top:end], lines[top:end], cells[first:top]


def _groups_next_row(grid: Grid, head: Cells) -> bool:
    """Whether the first row names groups of columns, such as "milk", and the second their members, such as 2022."""
    if len(head) < 3:
        return False
    upper, lower, kinds = head[0], head[1], grid.values.kind[head]
    members = lower[lower > 0]
    spans = ((upper[1:] == upper[:-1]) & (upper[1:] > 0) & (lower[1:] != lower[:-1])).any()
    tells_apart = 1 < np.count_nonzero(upper) < len(members) and len(np.unique(members)) < len(members)
    numeric = (kinds[2:] == NUMBER).mean(axis=0) >= 0.5
    if not (spans or tells_apart) or not numeric.any():
        return False
    years = _are_years(grid.values.read["."][head[[1, -1]]])
    names = (kinds[1] == TEXT) | (years[0] & ~years[1])
    open_corner = not numeric[0] and lower[0] in {0, upper[0]} and head[2:, 0].all() and lower[numeric].all()
    return bool(open_corner or (lower[numeric].any() and names[numeric & (lower > 0)].all()))


def _titles(grid: Grid, groups: Cells, last: Cells) -> list[str]:
    """Return each column's title: its text in the header's `last` row, after its `groups` if it needs them."""
    if not len(groups):
        return grid.text(last)
    starts = np.maximum.accumulate(np.where((groups > 0) | (last == 0), np.arange(len(last)), 0), axis=1)
    rows = [*map(grid.text, np.take_along_axis(groups, starts, axis=1)), grid.text(last)]
    members = last[last > 0]
    if len(np.unique(members)) == len(members) and NUMBER not in grid.values.kind[members]:
        grid.notes.append(
            f"Skipped the names of groups above the header: {listed([*filter(None, dict.fromkeys(rows[0]))])}."
        )
        return [next(filter(None, parts[::-1]), "") for parts in zip(*rows, strict=True)]
    titles = [" ".join(dict.fromkeys(filter(None, parts))) for parts in zip(*rows, strict=True)]
    grid.notes.append(f"Joined the {len(rows)} rows of the header into names such as {quoted(titles[-1])}.")
    return titles


def _are_years(numbers: Any) -> Any:
    return (numbers >= 1900) & (numbers <= 2100) & (numbers == np.round(numbers))


def _title_rows(grid: Grid, head: Cells) -> int:
    """Count the first rows that are comments, far shorter than the table, or shorter than a header below them."""
    kinds, filled = grid.values.kind[head], np.count_nonzero(head, axis=1)
    wordy = (kinds == TEXT).sum(axis=1)
    starts = grid.text(head[np.arange(len(head)), (head > 0).argmax(axis=1)])
    for row in range(len(head) - 1):
        short = filled[row] * 2 <= filled.max() and (filled[row] == 1 or filled[row] < np.median(filled[row + 1 :]))
        below = slice(row + 1, row + 4)
        outdone = ((filled[below] > filled[row]) & (wordy[below] == filled[below])).any() and NUMBER in kinds[row + 2 :]
        comment = starts[row].startswith("#") and (filled[row] != filled[row + 1] or wordy[row + 1] == filled[row + 1])
        names_one_column = filled[row] == 1 and filled.max() == 2 and head[row, 0] == 0  # Beside an index.
        if not (wordy[row] and (short or outdone or comment)) or names_one_column:
            return row
    return 0


def _footer_rows(grid: Grid, header: Cells, tail: Cells) -> int:
    """Count the last rows that hold totals, one piece of text under a wider table, or a remark beside it."""
    for count, row in enumerate(tail[::-1]):
        first = row[row > 0][0]
        text = grid.text(first)[0]
        lone = np.count_nonzero(row) == 1 < np.count_nonzero(header) and grid.values.kind[first] == TEXT
        is_beside = not row[: np.flatnonzero(header)[-1] + 2].any()  # A remark off to the side.
        if not (
            is_beside
            or _TOTAL.fullmatch(text)
            or (lone and (len(text.split()) > 2 or re.search(r"^[#*(]|[:©]|^\W+$|^end\b", text, re.I)))
        ):
            return count
    return len(tail)


def _lacks_corner(cells: Cells, lengths: Any) -> bool:
    """Whether every row has a name of its own that the header has no cell for, as R writes a table."""
    is_longer = len(cells) > 1 and (lengths[1:] == lengths[0] + 1).all() and cells[1:, -1].any()
    return bool(is_longer and len(np.unique(cells[1:, 0])) == len(cells) - 1)


def _has_header(grid: Grid, cells: Cells, request: Request) -> bool:
    """Whether the first row holds names: text above numbers, or a series such as years or wavelengths."""
    first, body = grid.values.kind[cells[0]], grid.values.kind[cells[1:1000]]
    numeric = (body == NUMBER).sum(axis=0) >= np.maximum(1, (body == TEXT).sum(axis=0))
    if not numeric.any():
        # A name does not come again among its column's values, unless the whole header does.
        again = cells[1:1000] == cells[0]
        if (again[~again.all(axis=1)] & (cells[0] > 0)).any() or (NUMBER in first and len(cells) == 1):
            return False
        grid.notes.append(f"Took the first row of {grid.name} as the columns' names. If it is data, pass --no-header.")
        return True
    if 2 * (first[numeric] == TEXT).sum() >= max(1, (first[numeric] > MISSING).sum()):
        return True
    if (grid.text(cells[0, 0])[0].casefold() in {"", "id", "name"} and cells[1:, 0].all() and cells[0, 1:].all()) and (
        not numeric[0] or first[0] == TEXT
    ):
        return True
    if not cells[0, 0] and np.array_equal(grid.values.read["."][cells[1:20, 0]], range(len(cells[1:20]))):
        return True  # A data frame's index.
    if request.row_names or request.column_names:
        return False
    series = grid.values.read["."][cells[:4, numeric & (first == NUMBER)]]
    with np.errstate(invalid="ignore"):  # Infinite cells are refused later.
        steps = np.diff(series, axis=1)
    rising: Any = (steps > 0).all(axis=1) | (steps < 0).all(axis=1)
    years: Any = _are_years(series).all(axis=1)
    if series.shape[1] < 2 or not rising[0]:
        return False
    even = series.shape[1] >= 3 and np.ptp(steps[0]) == 0 and (series[0, :2] == (0, 1)).all()
    return bool((years[0] and not years[1]) or (not rising[1:].all() and (even or series.shape[1] >= 8)))


def _has_units(grid: Grid, cells: Cells) -> bool:
    """Whether the row below the header is all dashes, or has text in most of several columns of numbers."""
    kinds = grid.values.kind[cells[1:MARGIN]]
    if len(kinds) < 3 or NUMBER in kinds[0] or (numeric := (kinds[1:] == NUMBER).mean(axis=0) > 0.5).sum() < 2:
        return False
    return bool((kinds[0, numeric] == TEXT).mean() > 0.5 or set(grid.text(cells[1])) <= {"", "-", "–"})


def _check_overflow(grid: Grid, cells: Cells, lines: Any, lengths: Any, used: Any) -> None:
    """Refuse a row with a number past the end of the header, since a stray separator has shifted its cells."""
    beyond = cells[:, used >= lengths[0]]
    if grid.separator and (rows := (grid.values.kind[beyond] == NUMBER).any(axis=1)).any():
        row = rows.argmax()
        raise InputError(
            f"{grid.name}, row {lines[row] + 1} has {lengths[row]} cells, and the header has {lengths[0]}. Put quotes "
            f"around any cell that holds {grid.separator!r}. If each line is a basket, pass --layout baskets."
        )


def _check_formulas(frame: Frame, request: Request) -> None:
    """Refuse a column that needs the results of formulas which were never calculated."""
    ignored = {frame.require(name, "--ignore") for name in request.ignore}
    counts = frame.count_texts("(?s)=.*")
    for column in np.flatnonzero(counts).tolist():
        is_amount = frame.is_numeric(column) and column != frame.find(request.id_column or "")
        if column not in ignored and (is_amount or 2 * counts[column] > frame.numbers[column] + frame.texts[column]):
            row, text = next(cell for cell in enumerate(frame.strings(column)) if cell[1].startswith("="))
            raise InputError(
                f"{frame.where(row, column)}: {quoted(text)} is not a number, but a formula with no saved result. "
                "Open the workbook in Excel or LibreOffice and save it, or --ignore the column."
            )
