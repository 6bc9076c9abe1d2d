from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from scipy import sparse

from qnbmf.datamodules import limits
from qnbmf.errors import InputError
from tests.datamodules.table_files import read, text_of

NAMES = ["Milk", "Café", "Frozen goods"]
VALUES = np.random.default_rng(0).lognormal(7, 1.5, (30, 3)).round(2)
IDS = [f"{row:03}" for row in range(7, 37)]


def shop(number="{:.2f}".format, values=VALUES):
    return [["id", *NAMES], *([name, *map(number, row)] for name, row in zip(IDS, values, strict=True))]


def european(value):
    return f"{value:,.2f}".translate(str.maketrans(",.", ".,"))


SAVED = {
    "clean": text_of(shop()),
    "tabs": text_of(shop(), "\t"),
    "bars and old line ends": text_of(shop(), "|", "\r"),
    "semicolons and decimal commas": text_of(shop(lambda value: f"{value:.2f}".replace(".", ",")), ";", "\r\n"),
    "thousands commas": text_of(shop("{:,.2f}".format)),
    "thousands points": text_of(shop(european), ";"),
    "thousands spaces and euros": text_of(shop(lambda value: european(value).replace(".", "\xa0") + " €"), ";"),
    "dollars": text_of(shop("${:,.2f}".format)),
    "exponents": text_of(shop("{:.8e}".format)),
    "BOM": text_of(shop()).encode("utf-8-sig"),
    "UTF-16": text_of(shop(), "\t").encode("utf-16"),
    "Windows-1252": text_of(shop()).encode("cp1252"),
    "title": "Sales, by customer\n\n" + text_of(shop()),
    "title with a semicolon": "Sales; all customers\n" + text_of(shop()),
    "padded title": text_of([["Sales 2024", "", "", ""], ["Year:", 2024, "", ""], *shop()], ";"),
    "comments": "# from the till, by day, in euros, gross\n" + text_of(shop()),
    "stated separator": "sep=;\n" + text_of(shop(), ";"),
    "empty rows": text_of([[], *shop()[:9], [], [""] * 4, *shop()[9:], []]),
    "empty columns": text_of([["", *row, "", ""] for row in shop()]),
    "spaces": text_of(shop()).replace(",", " , "),
    "total and footnote": text_of([*shop(), ["Total", *VALUES.sum(axis=0)], ["Source: the till"]]),
    "units": text_of([shop()[0], ["", "l", "kg", "kg"], *shop()[1:]]),
    "accents apart": text_of(shop()).replace("é", "e\u0301"),
    "merged group names": text_of([["", "Dairy", "Other", "Other"], *shop()]),
    "code fence": f"```csv\n{text_of(shop())}```\n",
    "group names": text_of([["", "Dairy", "Other", ""], *shop()]),
    "header again": text_of([*shop()[:9], shop()[0], *shop()[9:]]),
}


@pytest.mark.parametrize("how", SAVED)
def test_a_table_reads_the_same_however_it_was_saved(how):
    table = read(SAVED[how])
    assert (table.schema.feature_names, table.ids) == (tuple(NAMES), IDS)
    np.testing.assert_array_equal(table.cells, VALUES.astype(np.float32))
    assert not table.schema.has_missing


@pytest.mark.parametrize(("separator", "mark"), [(",", ","), (";", "."), (";", ","), ("\t", ","), ("\t", ".")])
def test_thousands_are_told_from_fractions_without_any_decimals(separator, mark):
    table = read(text_of(shop(lambda value: f"{value:,.0f}".replace(",", mark), VALUES.round()), separator))
    np.testing.assert_array_equal(table.cells, VALUES.round())


def test_a_number_with_two_readings_is_asked_about_and_the_answer_travels():
    doubtful = "a;b\n1,234;2,345\n3,456;4,567\n"
    with pytest.raises(InputError, match=r'row 2, column "a": "1,234" is ambiguous.*--decimal'):
        read(doubtful)
    assert read(doubtful, decimal=".").cells[0, 0] == 1234
    trained = read("a;b\n1,5;2\n3;4\n")
    assert read(doubtful, trained, **trained.reading).cells[0, 0] == np.float32(1.234)
    assert read('a,b\n"1,234",5\n', trained, **trained.reading).cells[0, 0] == 1234


@given(
    st.lists(st.lists(st.integers(0, 10**8), min_size=3, max_size=3), min_size=1, max_size=8), st.sampled_from(",;\t")
)
@example([[10**8, 0, 0]], ",")
def test_any_prices_come_back_in_either_convention(cents, separator):
    prices = np.array(cents) / 100
    for number in ("{:,.2f}".format, european, "{:.2f}".format):
        table = read(text_of([NAMES, *(map(number, row) for row in prices)], separator))
        np.testing.assert_array_equal(table.cells, prices.astype(np.float32))


def test_workbooks_and_parquet_files_read_like_text():
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Sales")
    for row in [["Sales"], [], ["id", *NAMES], *([name, *row] for name, row in zip(IDS, VALUES, strict=True))]:
        sheet.append(row)
    book.save("t.xlsx")
    pd.DataFrame(VALUES, IDS, NAMES).to_parquet("t.parquet")
    for name in ("t.xlsx", "t.parquet"):
        table = read(None, name=name)
        assert (table.schema.feature_names, table.ids) == (tuple(NAMES), IDS)
        np.testing.assert_array_equal(table.cells, VALUES.astype(np.float32))
    with pytest.raises(InputError, match='no sheet "Costs"'):
        read(None, name="t.xlsx", sheet="Costs")


def test_a_formula_without_a_saved_result_is_not_taken_for_an_empty_cell():
    pd.DataFrame({"a": [1, "=A2*2", 3], "b": [4, 5, 6]}).to_excel("t.xlsx", index=False)
    with pytest.raises(InputError, match=r'row 3, column "a": .* is a formula with no saved result'):
        read(None, name="t.xlsx")


def test_parquet_types_keep_their_meaning():
    columns = {"x": [1.234, None, 2.345, 1.0], "n": [1.0, 2.0, None, 4.0], "on": [True, False, True, True]}
    pd.DataFrame(columns | {"kind": pd.Categorical(list("abab")), "day": pd.Timestamp(0), "no": None}).to_parquet(
        "t.pq"
    )
    table = read(None, name="t.pq")
    assert table.schema.feature_names == ("x", "n", "on", "kind=a", "kind=b")
    np.testing.assert_array_equal(table.cells[:, :3], pd.DataFrame(columns).to_numpy(np.float32))


def test_a_transposed_table_gives_the_same_samples_and_names_its_own_cells():
    turned = [list(column) for column in zip(*shop(), strict=True)]
    table = read("Sales\n" + text_of(turned), layout="transposed")
    assert (table.schema.feature_names, table.ids) == (tuple(NAMES), IDS)
    np.testing.assert_array_equal(table.cells, VALUES.astype(np.float32))
    turned[2][3] = "lots"
    with pytest.raises(InputError, match=r'row 3 \("Café"\), column "009": "lots"'):
        read(text_of(turned), layout="transposed")


@pytest.mark.parametrize(
    ("content", "names", "first"),
    [
        ("1,3\n2,6\n0,0\n", ("column 1", "column 2"), [1, 3]),
        ("1.0e+00 3.0e+00\n2.0e+00 6.0e+00\n", ("column 1", "column 2"), [1, 3]),
        ("2019,2020\n1,3\n2,6\n", ("2019", "2020"), [1, 3]),
        (",0,1\n0,1,3\n1,2,6\n", ("0", "1"), [1, 3]),
        ("0,1,2\n5,1,3\n1,7,6\n", ("0", "1", "2"), [5, 1, 3]),
        ("country,2019,2020\nPeru,1,3\nMali,2,6\n", ("2019", "2020"), [1, 3]),
        ("x\ty\nanna\t1\t3\nben\t2\t6\n", ("x", "y"), [1, 3]),
        ("x,x\n1,3\n2,6\n", ("x", "x (2)"), [1, 3]),
        ("x\n1\n2\n", ("x",), [1]),
        ("x,y\n12%,yes\n5%,no\n", ("x", "y"), [0.12, 1]),
    ],
)
def test_the_header_is_found(content, names, first):
    table = read(content)
    assert table.schema.feature_names == names
    np.testing.assert_allclose(table.cells[0], first)


def test_each_column_gets_a_role_and_each_dropped_one_a_reason():
    header = ["joined", "customerID", "Region", "size", "remark", "unused", "spent", "visits", "class"]
    rows = [
        [
            f"2024-01-{row % 9 + 1:02}",
            500 - row,
            row % 2 + 1,
            ["big", "Big", "small"][row % 3],
            "call back" * (row == 4),
            "",
            row * 1.5,
            row % 3,
            ["stay", "leave"][row % 2],
        ]
        for row in range(12)
    ]
    table = read(text_of([header, *rows]))
    assert table.schema.feature_names == ("Region=1", "Region=2", "size=big", "size=small", "spent", "visits")
    np.testing.assert_array_equal(table.cells[1], [0, 1, 1, 0, 1.5, 1])
    assert (table.ids[0], table.schema.class_names, table.samples.labels[:2].tolist()) == (
        "500",
        ("leave", "stay"),
        [1, 0],
    )
    for reason in ['dates: "joined"', 'free text: "remark"', 'no values: "unused"']:
        assert reason in " ".join(table.notes)
    asked = read(None, numeric=["region"], categories=["visits"], ignore=["size", 9], label_column="Joined")
    assert asked.schema.feature_names == ("Region", "spent", "visits=0", "visits=1", "visits=2")
    assert asked.schema.classes == 9


@pytest.mark.parametrize(
    ("name", "ids"), [("shop", ["007", "008", "007"]), ("ref", ["007", "=1+1", "120"]), ("customer", ["1", "A2", "3"])]
)
def test_ids_that_look_like_numbers_come_out_as_they_went_in(name, ids):
    table = read(text_of([[name, "a", "b"], *([own, 1, 2] for own in ids)]))
    assert (table.ids, table.schema.feature_names) == (ids, ("a", "b"))


def test_missing_cells_are_nan_and_never_zero():
    table = read("a,b,c\n1,,0\nNA,2,3\n4,5\n1,1,1\n")
    np.testing.assert_array_equal(table.cells[:3], [[1, np.nan, 0], [np.nan, 2, 3], [4, 5, np.nan]])
    assert table.schema.has_missing
    assert "3 missing cells" in table.notes[-1]


@pytest.mark.parametrize(
    ("cell", "complaint"),
    [
        ("-40", "is negative"),
        ("(40.00)", "is negative"),
        ("about 40", "is not a number"),
        ("#DIV/0!", "is not a number"),
        ("inf", "is not a number"),
        ("1e39", "is infinite, or too large"),
        ("40,5", 'is not a number where the decimal mark is "."'),
    ],
)
def test_a_bad_cell_is_reported_by_the_row_that_a_spreadsheet_shows(cell, complaint):
    rows = [["Sales"], [], *shop()]
    rows[16][1] = cell
    with pytest.raises(InputError) as caught:
        read(text_of(rows), allow_negative=False)
    assert f't.csv, row 17, column "Milk": "{cell}" {complaint}' in str(caught.value)


@pytest.mark.parametrize(
    ("content", "settings", "message"),
    [
        ("", {}, "is empty"),
        ("a,b\n", {}, "no rows below"),
        ("a,b\n1,12 kg\n2,14 kg\n", {}, 'row 2, column "b": "12 kg" is not a number'),
        ("a,b\n1,2\n".encode("utf-16-le"), {}, "--encoding"),
        ("a,b\n1,2\n1,200,3\n4,5\n6,7\n", {}, "row 3 has 3 cells, and the header has 2"),
        ('a,b\n1,"2\n3,4\n', {}, 'row 2, column "b": ""2" is not a number'),
        ("a,b\n1,2\n", {"label_column": "c"}, 'no column "c" for --label, only "a", "b"'),
        ("a,b\n1,x\n2,\n", {"label_column": "b"}, 'row 3, column "b": the label is empty'),
        ("a,b\n1,2\n", {"ignore": ["a", "b"]}, "no column of numbers"),
        ("a,b\n1,2\n", {"layout": "tall"}, "layout must be one of"),
        ("a,b\n1,2\n", {"encoding": "nothing"}, "--encoding"),
        (bytes(range(256)) * 9, {}, "is not text"),
        ("a,b\n1,2\n", {"name": "t.xlsx"}, "no .xlsx workbook"),
        ("a,b\n1,2\n", {"name": "t.parquet"}, "no Parquet file"),
        ("a,b\n1,2\n", {"name": "t.xls"}, "Save the table as"),
    ],
)
def test_a_file_that_cannot_be_used_says_why(content, settings, message):
    with pytest.raises(InputError, match=message):
        read(content, **settings)


def test_a_named_encoding_is_used():
    table = read("Молоко,Хлеб\n1,2\n3,4\n".encode("cp1251"), encoding="cp1251")
    assert table.schema.feature_names == ("Молоко", "Хлеб")
    assert read("Хлеб,Молоко\n1,2\n".encode("cp1251"), table, **table.reading).cells.tolist() == [[2, 1]]


def test_a_trained_model_gets_its_columns_by_name():
    trained = read("x,kind,y\n1,a,2\n3,b,4\n5,a,6\n7,b,8\n")
    new = read("extra,Y,kind,x\n9,2,b,1\n9,4,c,3\n", trained)
    np.testing.assert_array_equal(new.cells, [[1, 0, 1, 2], [3, 0, 0, 4]])
    assert 'never saw: "c"' in " ".join(new.notes)
    assert 'not trained on them: "extra"' in " ".join(new.notes)
    with pytest.raises(InputError, match='lacks columns that the model was trained on: "y"'):
        read("x,kind\n1,a\n", trained)


PAIRS = [("007", "tea", 2), ("007", "jam", 1), ("7", "tea", 4), ("8", "jam", 5), ("8", "egg", 3), ("7", "tea", 2)]


def test_a_long_table_of_purchases_adds_up_and_one_of_ratings_leaves_gaps():
    bought = read(text_of([("customer", "product", "quantity"), *PAIRS]))
    assert (bought.ids, bought.schema.feature_names) == (["007", "7", "8"], ("egg", "jam", "tea"))
    np.testing.assert_array_equal(bought.cells, [[0, 1, 2], [0, 0, 6], [3, 5, 0]])
    assert sparse.issparse(bought.samples.data)
    rated = read(text_of([("rating", "item", "user", "remark"), *((*pair[::-1], "ok") for pair in PAIRS)]))
    np.testing.assert_array_equal(rated.cells, [[np.nan, 1, 2], [np.nan, np.nan, 3], [3, 5, np.nan]])
    new = read("user,item,rating\n9,Tea,1\n9,ham,2\n", rated, **rated.reading)
    np.testing.assert_array_equal(new.cells, [[np.nan, np.nan, 1]])
    assert not read(text_of([("user", "item", "rating"), *PAIRS]), absent="zero").schema.has_missing


def test_a_long_table_takes_one_label_for_each_sample():
    rows = [("who", "what", "n", "kind"), *((*pair, "ab"[pair[0] == "8"]) for pair in PAIRS)]
    assert read(text_of(rows), layout="long", label_column="kind").samples.labels.tolist() == [0, 0, 1]
    with pytest.raises(InputError, match='row 8, column "kind": this sample\'s label was "a" before'):
        read(text_of([*rows, ("7", "egg", 1, "b")]), layout="long", label_column="kind")


@given(st.integers(0, 99))
def test_a_long_table_agrees_with_a_pivot(seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {"row": rng.integers(9, size=60), "column": rng.integers(12, size=60), "value": rng.random(60)}
    )
    pivot = frame.pivot_table("value", "row", "column", "sum", fill_value=0).loc[frame["row"].unique()]
    np.testing.assert_allclose(read(frame.to_csv(index=False)).cells, pivot, rtol=1e-6)


BASKETS = [["tea", "jam"], ["egg"], ["jam ", "Tea", "egg"], ["tea"], ["egg", "tea"]]


@pytest.mark.parametrize(
    "rows",
    [
        BASKETS,
        [[*basket, "", ""][:3] for basket in BASKETS],
        [["Item 1", "Item 2", "Item 3"], *([*basket, "", ""][:3] for basket in BASKETS)],
        [[f"T{row}", *basket] for row, basket in enumerate(BASKETS)],
        [["# till 3"], *BASKETS[:2], [], *BASKETS[2:]],
        [[{"egg": 1, "jam": 2, "tea": 10}[item.strip().lower()] for item in basket] for basket in BASKETS],
        [["Till 3"], [], *BASKETS],
        [["```"], *BASKETS, ["```"]],
        [[*basket, "nan", "None"][:3] for basket in BASKETS],
        [[0, 1, 2], *([*basket, "NA", "NA"][:3] for basket in BASKETS)],
    ],
    ids=[
        "plain",
        "padded",
        "header",
        "IDs",
        "comment and gap",
        "numbers",
        "title",
        "fence",
        "padded with words",
        "data frame",
    ],
)
def test_baskets_are_recognised(rows):
    table = read(text_of(rows, ";"))
    np.testing.assert_array_equal(table.cells, [[0, 1, 1], [1, 0, 0], [1, 1, 1], [0, 0, 1], [1, 0, 1]])
    assert table.ids[1] == ("T1" if rows[0][0] == "T0" else 1)


def test_a_first_basket_in_capitals_is_no_title():
    assert len(read(text_of([["TEA", "JAM"], *BASKETS * 12])).cells) == 61


def test_new_baskets_keep_their_lines_and_lose_only_unknown_items():
    trained = read(text_of(BASKETS))
    new = read("ham\ntea,ham\n", trained, **trained.reading)
    np.testing.assert_array_equal(new.cells, [[0, 0, 0], [0, 0, 1]])
    assert 'never saw: "ham"' in new.notes[0]
    assert read(text_of(BASKETS), ignore=["tea"]).schema.feature_names == ("egg", "jam")


def test_a_survey_of_words_is_not_taken_for_baskets():
    answers = np.random.default_rng(0).choice(["never", "often", "always"], (40, 3))
    assert read(text_of([["walk", "swim", "ride"], *answers])).schema.features == 9


def test_a_file_past_a_limit_is_refused_with_its_size(monkeypatch):
    with Path("big.csv").open("wb") as file:
        file.truncate(limits.TEXT_BYTES + 1)
    with pytest.raises(InputError, match="needs 1,000,000,001 bytes, and the limit is 1,000,000,000"):
        read(None, name="big.csv")
    monkeypatch.setattr(limits, "SPARSE_CELLS", 14)
    with pytest.raises(InputError, match=r"needs 15 cells \(5 × 3\)"):
        read(text_of(BASKETS))


def test_the_real_files(real_data):
    clean = pd.read_csv(real_data / "tables/wholesale_customers.csv")
    expected = pd.get_dummies(clean[["Channel", "Region"]].astype(str)).join(clean.iloc[:, 2:]).to_numpy(np.float32)
    clean.to_excel("t.xlsx", index=False)
    tables = [read(None, name=name) for name in ["t.xlsx", *real_data.glob("tables/wholesale*")]]
    for separator, mark, form in [(",", ",", "{:,}"), (";", ".", "{:,}"), (";", "", "{},00")]:
        text = clean.map(form.format).replace(",", mark or ",", regex=True).to_csv(sep=separator, index=False)
        tables += [read(("Spending\n\n" + text).encode(encoding)) for encoding in ("utf-8-sig", "utf-16")]
    for table in tables:
        np.testing.assert_array_equal(table.cells, expected)
    groceries = read(None, name=real_data / "tables/groceries.csv")
    assert (groceries.cells.shape, groceries.cells.sum()) == ((9835, 169), 43367)
    ratings = read(None, name=real_data / "tables/movielens/ratings.csv")
    assert (ratings.cells.shape, np.isfinite(ratings.cells).sum()) == ((671, 9066), 100_004)
