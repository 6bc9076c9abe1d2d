"""Forms that other programs save: each reads rightly, or is refused with its cause."""

import re
import shlex
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer

from qnbmf.cli.sources import open_data
from qnbmf.datamodules import TableDataModule
from qnbmf.errors import InputError
from tests.cli.test_sources import options
from tests.datamodules.table_files import read, text_of

BASKETS = [["tea", "oil", "rice", "jam"], ["tea"], ["oil", "jam"], ["rice", "tea"], ["jam", "oil", "tea"]] * 3


def assert_baskets(table, baskets=BASKETS):
    assert (table.form, set(table.features)) == ("baskets", {item for basket in baskets for item in basket})
    np.testing.assert_array_equal(table.cells, [[item in basket for item in table.features] for basket in baskets])


@pytest.mark.parametrize(
    "words",
    [
        "पानी नदी किताब न",
        "தண்ணீர் புத்தகம் வீடு பூ",
        "জল নদী বই মা",
        "كِتَابٌ مَاءٌ بَيْتٌ قَلَمٌ",
        "山 河 火车 朋友",
        "ปลา บ้าน แมว หนังสือ",
    ],
    ids=["Hindi", "Tamil", "Bengali", "Arabic", "Chinese", "Thai"],
)
def test_words_of_any_script_stay_whole(words):
    lines = np.random.default_rng(0).choice(words.split(), (12, 5)).tolist()
    table = read(text_of([["text"], *([" ".join(line) + "."] for line in lines)]), text_column="text")
    assert (table.form, set(table.features)) == ("words", set(words.split()))
    np.testing.assert_array_equal(table.cells, [[Counter(line)[word] for word in table.features] for line in lines])


@pytest.mark.parametrize(
    "line", ["我们坐火车去看朋友，山下有一条河。", "わたしは毎日本を読みます。", "ฉันชอบอ่านหนังสือที่บ้าน"]
)
def test_text_without_spaces_is_named(line):
    with pytest.raises(InputError, match="no spaces between its words"):
        read("text\n" + f"{line}\n" * 4, text_column="text")


@pytest.mark.parametrize("log", ["_delta_log/00000.json", ".hoodie/1.commit", "metadata/v1.metadata.json"])
def test_a_table_with_a_log_of_deletions_is_refused(log):
    Path("lake", log).parent.mkdir(parents=True)
    Path("lake", log).write_text("{}")
    pd.DataFrame({"a": [1, 2]}).to_parquet("lake/part-0.parquet")
    with pytest.raises(InputError, match="also hold deleted rows"):
        read(None, name="lake")


def test_parquet_parts_with_a_filtered_one_and_a_readme():
    frame = pd.DataFrame(np.random.default_rng(0).random((12, 2)), columns=["a", "b"])
    parts = [frame[:6], frame.iloc[[6, 7, 11]]]
    Path("parts").mkdir()
    Path("parts/README.md").write_text("Two parts.")
    for number, part in enumerate(parts):
        part.to_parquet(f"parts/{number}.parquet")
    table = open_data("parts", options())
    table.setup()
    assert table.schema.feature_names == ("a", "b")
    np.testing.assert_array_equal(table.splits["train"].data, pd.concat(parts))


@pytest.mark.parametrize("repeats_key", [False, True], ids=["pandas", "polars"])
def test_the_keys_of_parquet_folders_stay_text(repeats_key):
    for site in ["01", "1"]:
        Path(f"parts/site={site}").mkdir(parents=True)
        part = pd.DataFrame({"a": [0.5, 2]} | ({"site": site} if repeats_key else {}))
        part.to_parquet(f"parts/site={site}/0.parquet")
    table = read(None, name="parts", label_column="site")
    assert (table.schema.class_names, table.samples.labels.tolist()) == (("01", "1"), [0, 0, 1, 1])
    assert read(None, name="parts").features == ("a", "site=01", "site=1")


@pytest.mark.parametrize("name", ["m.mtx", "corpus.mm"])
def test_a_matrix_market_file_of_integers_keeps_other_values(name):
    content = "%%MatrixMarket matrix coordinate integer general\n2 3 3   \n1 1 2.5\n1 3 nan\n2 2 1e+05\n"
    table = read(content, name=name)
    assert (table.form, table.samples.data.nnz) == ("matrix", 3)
    np.testing.assert_array_equal(table.cells, [[2.5, 0, np.nan], [0, 1e5, 0]])
    with pytest.raises(InputError, match=r"ends in \.mtx"):
        read(content, name="m.txt")


def test_the_hidden_copies_of_macos_are_no_matrices():
    Path("cells").mkdir()
    for name, content in {
        "matrix.mtx": "%%MatrixMarket matrix coordinate integer general\n2 1 1\n2 1 7\n",
        "._matrix.mtx.gz": "\0",
        "barcodes.tsv": "AAC\n",
        "genes.tsv": "E1\tLYZ\nE2\tCD3E\n",
    }.items():
        Path("cells", name).write_text(content)
    assert read(None, name="cells").cells.tolist() == [[0, 7]]


def test_an_h5ad_of_a_newer_encoding_gets_one_message():
    anndata, h5py = pytest.importorskip("anndata"), pytest.importorskip("h5py")
    anndata.AnnData(np.ones((2, 2))).write_h5ad("t.h5ad")
    with h5py.File("t.h5ad", "r+") as file:
        file["obs"].attrs["encoding-version"] = "9.0.0"
    with pytest.raises(InputError, match="newer anndata"):
        read(None, name="t.h5ad")


@pytest.mark.parametrize("index", [True, False])
def test_padded_baskets_from_excel_r_and_a_data_frame(index):
    frame = pd.DataFrame(BASKETS)
    frame.to_excel("t.xlsx", index=index)
    assert_baskets(read(None, name="t.xlsx"))
    in_r = frame.rename(index=lambda row: row + 1, columns=lambda column: f"V{column + 1}")
    assert_baskets(table := read(in_r.to_csv(index=index, na_rep="NA")))
    assert table.ids[0] == ("1" if index else 0)
    (data := TableDataModule.from_frame(frame)).setup()
    np.testing.assert_array_equal(data.splits["train"][:][0], table.cells)


@pytest.mark.parametrize("padding", [0, 3])
@pytest.mark.parametrize("last", ["Na", "None"])
def test_a_last_item_may_look_like_a_missing_cell(last, padding):
    baskets = [["Ca", "K", last], ["K", last], ["K"], ["Mg", "Ca"], ["Mg", last], ["Ca"]]
    assert_baskets(read(text_of([basket + [""] * (padding - len(basket)) for basket in baskets])), baskets)


@pytest.mark.parametrize("sign", [", ", ";", "|"])
def test_a_basket_in_one_cell(sign):
    rows = [("Order", "Day", "Items"), *((100 + n, "Monday", sign.join(own)) for n, own in enumerate(BASKETS))]
    table = read(text_of(rows), layout="baskets")
    assert_baskets(table)
    assert table.ids[0] == "100"
    assert_baskets(read(text_of([row[2:] for row in rows[1:]]), layout="baskets", separator=","))
    assert read("Items\ntea\n", table, **table.reading).cells.tolist() == [[0, 0, 0, 1]]
    with pytest.raises(InputError, match="--layout baskets"):
        read(text_of(rows))


@pytest.mark.parametrize("name", ["t.xlsx", "t.csv"])
def test_two_index_columns_under_two_header_rows(name):
    index = pd.MultiIndex.from_product([["north", "south"], ["a", "b", "c"]], names=["region", "shop"])
    columns = pd.MultiIndex.from_product([["tea", "jam"], ["Q1", "Q2"]])
    frame = pd.DataFrame(np.random.default_rng(0).integers(99, size=(6, 4)), index, columns)
    (frame.to_excel if name == "t.xlsx" else frame.to_csv)(name)
    table = read(None, name=name)
    assert table.features == ("shop=a", "shop=b", "shop=c", "tea Q1", "tea Q2", "jam Q1", "jam Q2")
    assert table.ids == ["north"] * 3 + ["south"] * 3
    np.testing.assert_array_equal(table.cells, np.c_[pd.get_dummies(index.to_frame()["shop"]), frame])


@pytest.mark.parametrize("separator", [None, "::"])
def test_double_colons(separator):
    ratings = np.random.default_rng(0).integers(2, 6, (7, 6))
    lines = [f"{user}::{film}::{rating}::978300760\n" for (user, film), rating in np.ndenumerate(ratings)]
    np.testing.assert_array_equal(read("".join(lines), name="t.dat", separator=separator).cells, ratings)


@pytest.mark.parametrize("corner", ["", '""\t'])
def test_a_transposed_table_with_numbered_rows_and_a_column_of_names(corner):
    table = read(corner + '"Gene"\t"a"\t"b"\n"1"\t"LYZ"\t1\t3\n"2"\t"CD3E"\t0\t5\n', layout="transposed")
    assert (table.ids, table.features, table.cells.tolist()) == (["a", "b"], ("LYZ", "CD3E"), [[1, 0], [3, 5]])


def test_a_log_of_transactions_becomes_customers_by_items_with_the_options_that_it_names():
    rng = np.random.default_rng(0)
    log = pd.DataFrame(
        {
            "Invoice": np.arange(90) // 3,
            "Stock Code": rng.choice(["A1", "B2", "C3", "D4"], 90),
            "Price": rng.random(90),
            "Quantity": rng.integers(-6, 9, 90) | 1,
            "CustomerID": rng.choice([11, 12, 13, 14, 15, np.nan], 90),
        }
    )
    with pytest.raises(InputError, match="log of transactions") as caught:
        read(log.to_csv(index=False))
    table = open_data("t.csv", options(*shlex.split(re.search(r"pass (--id.*?)\. ", str(caught.value))[1])))
    table.setup()
    sums = log.pivot_table("Quantity", "CustomerID", "Stock Code", "sum", fill_value=0)
    samples = table.splits["train"]
    assert sparse.issparse(samples.data)
    assert (sums < 0).any(axis=None)
    np.testing.assert_array_equal(samples.data.toarray(), sums.loc[samples.ids.astype(float)].clip(lower=0))
    assert f"Left out {log['CustomerID'].isna().sum()} rows" in table.notes[0]
    assert "as returns" in " ".join(table.notes)
    assert read(None, **table.reading | {"returns": False}).cells.min() == sums.min(axis=None)
    assert len(read(None, layout="wide").cells) == 90


@pytest.mark.parametrize("seed", range(3))
def test_words_are_counted_as_scikit_learn_counts_them(seed):
    rng = np.random.default_rng(seed)
    words = ["The", "and", "Tea", "tea", "x", *(f"word{number}" for number in range(60))]
    old, new = ([" ".join(rng.choice(words, rng.integers(1, 9))) for _ in range(30)] for _ in range(2))
    vectorizer = CountVectorizer(stop_words="english", min_df=2).fit(old)
    trained = read(text_of([["text"], *zip(old)]), text_column="text")
    assert trained.features == tuple(vectorizer.get_feature_names_out())
    for texts, table in [(old, trained), (new, read(text_of([["text"], *zip(new)]), trained, text_column="text"))]:
        np.testing.assert_array_equal(table.cells, vectorizer.transform(texts).toarray())
