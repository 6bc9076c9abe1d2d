"""The parser of text files, against Python's csv module and pandas."""

import csv
import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qnbmf import progress
from qnbmf.datamodules import TableDataModule, limits
from qnbmf.datamodules.table import formats, numbers, text
from qnbmf.datamodules.table.reading import Request
from qnbmf.errors import InputError
from tests.datamodules.table_files import read, text_of

CELLS = ["", "", "1", "2.50", "007", "NA", "tea", "é", "a, b", "a;b", '5" nail', '"so"', "one\ntwo", "2024-01-05"]


@settings(max_examples=60)
@given(
    st.lists(st.lists(st.sampled_from(CELLS), max_size=9), max_size=12),
    st.sampled_from(",;\t"),
    st.sampled_from(["\n", "\r\n"]),
)
def test_rows_of_any_lengths_give_the_cells_that_python_reads(rows, separator, end):
    content = text_of([*rows, ["last"]], separator, end)
    Path("t.csv").write_bytes(content.encode())
    grid = text.read_text("t.csv", Request(separator=separator, layout="wide"))
    parsed = csv.reader(io.StringIO(content, newline=""), delimiter=separator)
    expected = {number: row for number, row in enumerate(parsed, 1) if any(row)}
    found = zip(grid.file.lines[grid.rows], grid.text(), grid.file.lengths[grid.rows], strict=True)
    assert {number: row[:length].tolist() for number, row, length in found} == expected


@pytest.mark.parametrize("options", [{}, {"sep": ";", "decimal": ","}, {"sep": "\t", "header": False}])
@pytest.mark.parametrize("margins", [("", ""), ("Café sales\n\n", "\nSource: the till\n")])
def test_no_digit_is_lost_in_a_file_of_many_blocks(options, margins, monkeypatch):
    monkeypatch.setattr(numbers, "_PIECE", 1000)
    frame = pd.DataFrame(np.random.default_rng(0).lognormal(0, 9, (6000, 6)), columns=list("abcdef"))
    frame.iloc[1100, 2] = np.nan
    lines = frame.to_csv(index=False, **options).splitlines(keepends=True)
    content = "".join([margins[0], *lines[:5000], "\n", *lines[5000:], margins[1]])
    np.testing.assert_array_equal(read(content.encode("cp1252")).samples.data, frame)


def test_untidy_rows_send_no_other_cell_the_slow_way(monkeypatch):
    rows = [["a", "b"], *np.random.default_rng(0).random((900, 2)).tolist()]
    rows[400:400] = [[], [5], ["NA", 7]]
    read_any, seen = numbers._read_any, []
    monkeypatch.setattr(numbers, "_read_any", lambda texts, mark: seen.extend(texts.tolist()) or read_any(texts, mark))
    assert len(read(text_of(rows)).cells) == 902
    assert sorted(seen) == ["NA", "a", "b"]


def test_a_rare_mark_in_a_large_file_is_found_and_a_late_fault_is_placed():
    rows = [["a", "b"], *np.random.default_rng(0).integers(1, 999, (30_000, 2)).tolist()]
    rows[20_001][1] = "1.230"
    assert read(text_of(rows, ";")).cells[20_000, 1] == 1230
    rows[25_000:25_000] = [[], [1], [1, "lots"]]
    with pytest.raises(InputError, match='row 25003, column "b": "lots"'):
        read(text_of(rows, ";"))


@pytest.mark.parametrize("layout", [None, "baskets"])
def test_one_long_basket_does_not_pad_the_others(layout, monkeypatch):
    monkeypatch.setattr(text, "_SMALL", 0)
    monkeypatch.setattr(limits, "CELLS", 2000)
    rng = np.random.default_rng(0)
    baskets = [rng.choice(20, size, replace=False) + 2 for size in rng.integers(1, 6, 100)] + [range(2, 302)]
    table = read(text_of(baskets), layout=layout)
    np.testing.assert_array_equal(table.cells, [np.isin(range(2, 302), basket) for basket in baskets])


def test_reading_names_itself_for_the_status_line(monkeypatch):
    Path("t.csv").write_bytes(b"a,b\n1,2\n")
    labels = []
    monkeypatch.setattr(formats, "refuse_log", lambda *_: labels.append(progress.current()))
    TableDataModule("t.csv").setup()
    assert labels == ["Reading t.csv"]
