"""Where a name, a word or a mark could mean two things, the values decide and a note says so."""

import re
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from openpyxl.styles import Font

from qnbmf.errors import InputError
from tests.datamodules.table_files import read, text_of

RNG = np.random.default_rng(0)


def beside_amounts(name, values):
    return text_of([["x", name], *([row + 0.5, value] for row, value in enumerate(values))])


@pytest.mark.parametrize("asked", [(), ["kind"]])
@pytest.mark.parametrize(
    "values",
    [["yes", "none"], ["NA", "NA", "EU"], ["None"] * 8 + ["bank", "stores"], ["yes", "no", "maybe"], ["null", "alt"]],
    ids=str,
)
def test_words_for_missing_are_categories_among_names(values, asked):
    table = read(beside_amounts("kind", values * 3), categories=asked)
    expected = pd.get_dummies(pd.Series(values * 3), prefix="kind", prefix_sep="=")
    assert set(table.features[1:]) == set(expected)
    np.testing.assert_array_equal(table.cells[:, 1:], expected[list(table.features[1:])])


def test_words_for_missing_are_missing_among_numbers_and_the_column_is_named():
    assert 'They are in "kind"' in read(beside_amounts("kind", [1.5, "None", 2, "NA"])).said
    table = read(beside_amounts("kind", [1, "none", 2, "NA"]), categories=["kind"])
    assert table.features == ("x", "kind=1", "kind=2", "kind=NA", "kind=none")
    trained = read(beside_amounts("kind", [1, 2, "NA"]), categories=["kind"])
    np.testing.assert_array_equal(read("x,kind\n1,NA\n", trained).cells, [[1, np.nan, np.nan]])


def test_a_class_may_be_called_none():
    table = read(beside_amounts("label", ["None", "Mild", "Severe"] * 3))
    assert (table.features, table.schema.class_names) == (("x",), ("Mild", "None", "Severe"))


@pytest.mark.parametrize("name", ["sex", "group", "code", "id", "date", "class", "zip code"])
@pytest.mark.parametrize("values", [[0, 0, 1, 2, 45, 114], [0] * 60 + [1] * 12 + [2] * 3 + [3], [0.5, 1.5] * 3])
def test_counts_and_fractions_are_amounts_under_any_name(name, values):
    table = read(beside_amounts(name, values))
    assert table.features == ("x", name)
    np.testing.assert_array_equal(table.cells[:, 1], values)
    assert f'Read "{name}" as amounts' in table.said


@pytest.mark.parametrize("values", [[0, 1] * 5, [0, 1, 2] * 4, [1] * 30 + [2, 3, 3], [10115, 20095, 80331] * 3])
def test_codes_under_such_a_name_are_categories(values):
    assert read(beside_amounts("region", values)).features[1:] == tuple(f"region={n}" for n in sorted(set(values)))


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("joined", [36000, 45296, 41000, 45100]),
        ("order date", [45296.25, 45297.5, 45300.75]),
        ("Datum", [45296, 45337, 45376, 45308, 45414, 45473]),
        ("Datum", [20240105, 20231231, 20220617, 20240229, 20240301]),
    ],
)
def test_dates_stored_as_numbers_are_no_amounts(name, values):
    table = read(beside_amounts(name, values))
    assert table.features == ("x",)
    assert re.search(f'dates as numbers.*--numeric.*"{name}"', table.said)
    assert read(None, numeric=[name]).features == ("x", name)


def test_amounts_of_the_size_of_dates_stay_amounts():
    table = read(beside_amounts("salary", [31250, 48731, 52000, 39999, 45296]))
    assert table.features == ("x", "salary")
    assert re.search('"salary" as amounts.*serial numbers', table.said)
    assert read(beside_amounts("id", range(45001, 45009))).ids[0] == "45001"
    level = pd.DataFrame(RNG.integers(45000, 45500, (9, 3)), columns=list("abc"))
    assert read(level.to_csv(index=False)).features == tuple("abc")


def test_merged_spellings_are_named():
    assert (
        'Read "Big" as "big" in the column "size"' in read(beside_amounts("size", ["big", "big", "Big", "s"] * 2)).said
    )


@pytest.mark.parametrize("separator", "\t,;")
@pytest.mark.parametrize("remarks", [['"bent', "fine", 'pipe 12"', "ok"], ["a", '"open', "b", "c"], ['"a" b', *"cde"]])
def test_stray_quotation_marks_swallow_no_row(remarks, separator):
    rows = [
        ["id", "remark", "a", "b"],
        *([f"s{n}", text, str(2 * n), str(2 * n + 1)] for n, text in enumerate(remarks)),
    ]
    table = read("".join(separator.join(row) + "\n" for row in rows))
    assert table.ids == ["s0", "s1", "s2", "s3"]
    np.testing.assert_array_equal(table.cells, np.arange(8).reshape(4, 2))
    assert ("stray quotation mark" in table.said) == (remarks[0] != '"a" b')


def test_a_cell_of_several_lines_stays_one_cell():
    table = read(text_of([["id", "a", "remark"], ["s0", 1, "one\nand, two, three"], ["s1", 2, ""], ["s2", 3, ""]]))
    assert (table.ids, table.annotations["remark"][0]) == (["s0", "s1", "s2"], "one\nand, two, three")


@pytest.mark.parametrize("separator", " \t")
@pytest.mark.parametrize("quote", ['"', ""])
@pytest.mark.parametrize("ids", [["c1", "c2", "c3"], ["2", "5", "9"]])
def test_what_r_writes_is_read(ids, quote, separator):
    values = [["0", "2", "1.5"], ["3", "NA", "1"], ["1", "1", "5"]]
    rows = [[f"{quote}G{n}{quote}" for n in range(3)]]
    rows += [[quote + name + quote, *row] for name, row in zip(ids, values, strict=True)]
    table = read("".join(separator.join(row) + "\n" for row in rows))
    assert (table.ids, table.features) == (ids, ("G0", "G1", "G2"))
    np.testing.assert_array_equal(table.cells, [[0, 2, 1.5], [3, np.nan, 1], [1, 1, 5]])


@pytest.mark.parametrize("prefix", ["", "u"])
def test_ratings_with_timestamps_need_no_header(prefix):
    ratings = RNG.integers(2, 6, (9, 8))
    cells = [(user, film, rating) for (user, film), rating in np.ndenumerate(ratings)][1:]
    table = read(
        text_of([(f"{prefix}{u + 1}", f"{prefix}{f + 20}", r, 880_000_000 + u * f) for u, f, r in cells], "\t")
    )
    np.testing.assert_array_equal(table.cells.ravel(), [np.nan, *ratings.ravel()[1:]])


def test_without_a_header_no_sample_is_lost_or_a_note_says_how():
    assert len(read(text_of([(f"s{row}", "CD"[row % 2]) for row in range(6)], "\t")).cells) == 6
    assert "--no-header" in read(text_of([(f"s{row}", kind) for row, kind in enumerate("ECDCD")])).said
    assert "--layout long" in read("7,40,1\n7,11,3\n3,40,5\n").said


@pytest.mark.parametrize("index", [True, False])
@pytest.mark.parametrize("padding", ["", "nan", "None"])
def test_baskets_saved_from_a_data_frame(index, padding):
    baskets = [["tea", "oil", "rice", "jam"], ["tea"], ["oil", "jam"], ["rice", "tea"], ["jam", "oil", "tea"]] * 3
    frame = pd.DataFrame([dict(enumerate(basket)) for basket in baskets])
    frame.rename(columns=str).to_parquet("t.parquet", index=index)
    for table in read(frame.to_csv(index=index, na_rep=padding)), read(None, name="t.parquet"):
        assert table.features == ("jam", "oil", "rice", "tea")
        np.testing.assert_array_equal(table.cells, [[item in basket for item in table.features] for basket in baskets])


@pytest.mark.parametrize("name", ["t.xlsx", "t.csv"])
@pytest.mark.parametrize("index", [None, "shop"])
@pytest.mark.parametrize("levels", [[["milk", "tea"], [2022, 2023]], [["in", "out"], ["milk", "tea"], ["Q1", "Q2"]]])
def test_a_header_of_several_rows_is_joined(levels, index, name):
    columns = pd.MultiIndex.from_product(levels)
    frame = pd.DataFrame(RNG.integers(9, size=(6, len(columns))), pd.Index(list("abcdef"), name=index), columns)
    (frame.to_excel if name == "t.xlsx" else frame.to_csv)(name)
    table = read(None, name=name)
    assert (table.features, table.ids) == (tuple(" ".join(map(str, parts)) for parts in columns), list("abcdef"))
    np.testing.assert_array_equal(table.cells, frame)


def test_merged_cells_repeat_their_value_but_a_merged_title_is_a_title():
    index = pd.MultiIndex.from_product(
        [["C0", "C1", "C2", "C3"], ["oil", "rice", "tea"]], names=["customer", "product"]
    )
    with pd.ExcelWriter("t.xlsx", engine="openpyxl") as writer:
        pd.DataFrame({"quantity": range(1, 13)}, index).to_excel(writer, startrow=1)
        writer.book.active["A1"] = "Sales"
        writer.book.active.merge_cells("A1:C1")
    table = read(None, name="t.xlsx")
    np.testing.assert_array_equal(table.cells, np.arange(1, 13).reshape(4, 3))
    assert "4 merged ranges" in table.said


def workbook(rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    return book


def test_a_formatted_cell_far_away_is_no_part_of_the_table():
    book = workbook([["a", "b"], [1, 2], [3, 4]])
    book.active["XFD20000"].font = Font(bold=True)
    book.active["ZZ900"] = "checked"
    book.save("t.xlsx")
    assert read(None, name="t.xlsx").cells.tolist() == [[1, 2], [3, 4]]


def test_a_column_of_formulas_without_results_is_named():
    workbook([["a", "twice"], *([row, f"=A{row}*2"] for row in range(2, 8))]).save("t.xlsx")
    with pytest.raises(InputError, match=r'row 2, column "twice".*formula with no saved result'):
        read(None, name="t.xlsx")
    assert read(None, name="t.xlsx", ignore=["twice"]).features == ("a",)


def test_strict_open_xml_is_read():
    workbook([["a"], [1]]).save("usual.xlsx")
    usual, strict = b"schemas.openxmlformats.org/spreadsheetml/2006/main", b"purl.oclc.org/ooxml/spreadsheetml/main"
    with zipfile.ZipFile("usual.xlsx") as source, zipfile.ZipFile("t.xlsx", "w") as target:
        for part in source.namelist():
            target.writestr(part, source.read(part).replace(usual, strict))
    assert read(None, name="t.xlsx").cells.tolist() == [[1]]


def test_values_keep_their_precision_or_are_refused():
    assert read("t,u\n1700000000,1\n1700000001,1\n").samples.data[:, 0].tolist() == [1_700_000_000, 1_700_000_001]
    trained = read("a,p\n1,1e-50\n2,0.5\n")
    assert read("a,p\n1,1e-50\n", trained).cells.tolist() == [[1, 0]]
    with pytest.raises(InputError, match='row 3, column "p": "2e-50" is too small'):
        read("a,p\n1,0\n2,2e-50\n")
    with pytest.raises(InputError, match='row 2, column "n": "1e-50" is too small'):
        read("user,item,n\n1,a,1e-50\n1,b,1e-50\n2,a,1e-50\n")


def test_the_real_files_keep_all_their_columns(real_data):
    credit = read(None, name=real_data / "tables/credit.csv")
    expected = pd.get_dummies(pd.read_csv(real_data / "tables/credit.csv", keep_default_na=False), prefix_sep="=")
    expected["foreign_worker"] = expected.pop("foreign_worker=yes") & ~expected.pop("foreign_worker=no")
    assert set(credit.features) == set(expected)
    np.testing.assert_array_equal(credit.cells, expected[list(credit.features)].to_numpy(float))
    teenagers = Path(real_data, "tables/snsdata.csv")
    table = read(None, name=teenagers)
    np.testing.assert_array_equal(table.cells[:, table.features.index("sex")], pd.read_csv(teenagers)["sex"])
