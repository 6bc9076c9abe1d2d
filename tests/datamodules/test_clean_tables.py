"""pyarrow's way through a clean file gives what reading it cell by cell gives."""

from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy import sparse

from qnbmf import progress
from qnbmf.datamodules import TableDataModule
from qnbmf.datamodules.table import formats, grid
from qnbmf.datamodules.table.clean import read_clean
from qnbmf.datamodules.table.reading import Request
from qnbmf.errors import InputError
from tests.datamodules.table_files import read, text_of

ROWS = 1200
COLUMNS = {
    "price": lambda rng: [f"{value:.2f}" for value in rng.lognormal(5, 2, ROWS)],
    "count": lambda rng: rng.poisson(2, ROWS).tolist(),
    "weight": lambda rng: [f"{value:.3f}" for value in rng.uniform(1, 9, ROWS)],
    "signal": lambda rng: [repr(value) for value in (rng.normal(size=ROWS) * 1e-7).tolist()],
    "gaps": lambda rng: rng.choice(["", "NA", "1.5", "2", "nan"], ROWS).tolist(),
    "dollars": lambda rng: [f"${value}" for value in rng.integers(99, size=ROWS)],
    "id": lambda rng: [f"{row:05}" for row in range(ROWS)],
    "n": lambda rng: list(range(ROWS)),
    "region": lambda rng: rng.integers(1, 4, ROWS).tolist(),
    "label": lambda rng: rng.choice(["None", "Mild", "very, very"], ROWS).tolist(),
    "unused": lambda rng: [""] * ROWS,
}
CELLS = ["", "n/a", "lots", "1,5", "1.234", "-3", "1e39", "inf", " 7 ", "+7", "007", '"', "a\nb", "yes", "é", "5%"]
ROW_CHANGES = {
    "none": lambda rows, at: rows,
    "title": lambda rows, at: [["Sales"], [], *rows],
    "total": lambda rows, at: [*rows, ["Total", *rows[at][1:]], [], ["Source: the till"]],
    "blank end": lambda rows, at: [*rows, *[[""] * len(rows[0])] * (at % 70)],
    "empty row": lambda rows, at: [*rows[:at], [], *rows[at:]],
    "short row": lambda rows, at: [*rows[:at], rows[at][:-1], *rows[at:]],
    "header again": lambda rows, at: [*rows[:at], rows[0], *rows[at:]],
    "no header": lambda rows, at: rows[1:],
    "trailing separator": lambda rows, at: [[*row, ""] for row in rows],
}


def outcome(request):
    """Return all that reading t.csv gives, or the place that its error names."""
    try:
        table = formats.read_table("t.csv", request)
    except InputError as error:
        return str(error).partition(": ")[0]
    data = table.data.toarray() if sparse.issparse(table.data) else table.data
    known = None if table.annotations is None else table.annotations.to_csv()
    return (
        data.tobytes(),
        table.features,
        *(np.asarray(own).tolist() for own in (table.ids, table.labels)),
        known,
        table.notes,
    )


@settings(max_examples=80)
@given(
    st.lists(st.sampled_from(list(COLUMNS)), min_size=1, max_size=6, unique=True),
    st.sampled_from([(",", "."), (";", "."), (";", ","), ("\t", ".")]),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(list(ROW_CHANGES)),
    st.none() | st.sampled_from(CELLS),
    st.integers(1050, 1140) | st.integers(1, ROWS),
)
@example(["price", "count"], (",", "."), "\n", "short row", None, 1)
def test_both_ways_agree(names, marks, end, change, cell, at):
    rng, (separator, decimal) = np.random.default_rng(at), marks
    columns = [[str(value).replace(".", decimal) for value in COLUMNS[name](rng)] for name in names]
    rows = [names, *map(list, zip(*columns, strict=True))]
    if cell is not None:
        rows[at][at % len(names)] = cell
    Path("t.csv").write_bytes(text_of(ROW_CHANGES[change](rows, at), separator, end).encode())
    request = Request(allow_negative="signal" in names)
    fast = outcome(request)
    with mock.patch.object(formats, "read_clean", return_value=None):
        assert fast == outcome(request)


@pytest.mark.parametrize("options", [{}, {"sep": ";", "decimal": ","}, {"sep": "\t", "header": False}])
@pytest.mark.parametrize("margins", [("", ""), ("Café sales\n\n", "\nSource: the till\n")])
def test_clean_files_take_the_fast_way_and_lose_no_digit(options, margins):
    frame = pd.DataFrame(np.random.default_rng(0).lognormal(0, 9, (ROWS, 6)), columns=list("abcdef"))
    frame.iloc[1100, 2] = np.nan
    content = (margins[0] + frame.to_csv(index=False, **options) + margins[1]).encode("cp1252")
    assert len(read_clean(content, "t.csv", Request()).parsed) == 6
    np.testing.assert_array_equal(read(content).samples.data, frame)


def test_measurements_that_are_not_hashed_come_back(monkeypatch):
    monkeypatch.setattr(grid, "_MANY", 5)
    monkeypatch.setattr(grid, "_PIECE", 40)
    frame = pd.DataFrame(np.random.default_rng(0).random((30, 3)), columns=list("abc")).assign(kind=["x", "y"] * 15)
    np.testing.assert_array_equal(read(frame.to_csv(index=False)).samples.data, pd.get_dummies(frame).astype(float))


def test_reading_names_itself_for_the_status_line(monkeypatch):
    Path("t.csv").write_bytes(b"a,b\n1,2\n")
    labels = []
    monkeypatch.setattr(formats, "read_clean", lambda *_: labels.append(progress.current()))
    TableDataModule("t.csv").setup()
    assert labels == ["Reading t.csv"]
