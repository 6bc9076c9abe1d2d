"""Data frames, Parquet, matrices with their names beside them, and raw text."""

import datetime
import decimal
import gzip
import uuid
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet
from scipy import io, sparse

from qnbmf.datamodules.table.frames import read_data_frame
from qnbmf.errors import InputError
from qnbmf.schema import Schema
from tests.datamodules.table_files import read, text_of

RNG = np.random.default_rng(0)
SHOP = pd.DataFrame(
    {
        "customerID": range(100, 112),
        "spent": RNG.random(12),
        "Region": [1, 2, 3] * 4,
        "size": ["big", "small", None, "big"] * 3,
        "member": [True, False] * 6,
        "joined": pd.to_datetime(["2024-01-05", "2024-02-06"] * 6),
        "age": RNG.integers(20, 70, 12),
        "label": ["x", "y"] * 6,
    }
)
COUNTS = RNG.poisson(1, (5, 4))
CELLS, GENES = [f"AAC{row}-1" for row in range(5)], ["CD3E", "LYZ", "NKG7", "MS4A1"]


def test_a_data_frame_is_read_as_its_file_is():
    table, saved = read_data_frame(SHOP, ignore=["age"]), read(SHOP.to_csv(index=False), ignore=["age"])
    assert (tuple(table.features), table.ids.tolist()) == (saved.features, saved.ids)
    assert saved.features == ("spent", "Region=1", "Region=2", "Region=3", "size=big", "size=small", "member")
    np.testing.assert_array_equal(table.data, saved.samples.data)
    for annotations in table.annotations, saved.annotations:
        assert list(annotations) == ["joined", "age", "label"]
        assert annotations["age"].tolist() == SHOP["age"].tolist()
        assert annotations["label"].tolist() == SHOP["label"].tolist()


def test_a_new_data_frame_is_matched_by_name_and_keeps_every_row():
    table = read_data_frame(SHOP)
    trained = Schema((len(table.features),), feature_names=tuple(table.features))
    new = SHOP.iloc[[7, 2], ::-1].drop(columns=["customerID", "label"]).reindex([7, 2, "Total"])
    found = read_data_frame(new, trained, **table.reading)
    np.testing.assert_array_equal(found.data, [*table.data[[7, 2]], np.full(len(table.features), np.nan)])
    with pytest.raises(InputError, match='lacks columns that the model was trained on: "spent"'):
        read_data_frame(SHOP.drop(columns="spent"), trained)


def test_the_types_of_a_data_frame_count():
    frame = pd.DataFrame(
        {
            "tier": pd.Categorical([10, 20, 10]),
            "n": pd.array([1, None, 3], "Int64"),
            "cost": [decimal.Decimal("1.234"), None, decimal.Decimal(2)],
            "key": [2**60 + 1, 2**60 + 2, 2**60 + 3],
        }
    )
    table = read_data_frame(frame, id_column="key")
    assert (table.features, table.ids[0]) == (["tier=10", "tier=20", "n", "cost"], str(2**60 + 1))
    np.testing.assert_array_equal(table.data, [[1, 0, 1, 1.234], [0, 1, np.nan, np.nan], [1, 0, 3, 2]])
    with pytest.raises(InputError, match='row 2, column "a": "inf" is infinite'):
        read_data_frame(pd.DataFrame({"a": [1, np.inf]}))


@pytest.mark.parametrize("index", [pd.Index([7, 3, 9], name="shop"), pd.RangeIndex(3, name="shop")])
def test_a_named_index_names_the_samples(index):
    pd.DataFrame({"a": [1, 2, 3]}, index).to_parquet("t.parquet")
    table = read(None, name="t.parquet")
    assert (table.features, table.ids) == (("a",), list(map(str, index)))


@pytest.mark.parametrize(
    "odd",
    [
        pa.array([uuid.UUID(int=2**127 + n).bytes for n in range(4)], pa.binary(16)),
        pa.array([b"\xff\x00", b"\xfe", b"\xff\x00", b"\xfe"]),
        pa.array([[1], [2, 3], [], None]),
        pa.array([datetime.timedelta(n) for n in range(4)]),
        pd.period_range("2024-01", periods=4, freq="M"),
    ],
    ids=["UUID", "binary", "lists", "durations", "periods"],
)
def test_a_parquet_column_of_another_type_is_set_aside(odd):
    columns = {"a": [1.5, 2, 3, 4], "odd": odd}
    parquet.write_table(pa.table(columns if isinstance(odd, pa.Array) else pd.DataFrame(columns)), "t.parquet")
    table = read(None, name="t.parquet")
    assert (table.features, table.cells[:, 0].tolist()) == (("a",), [1.5, 2, 3, 4])
    assert 'neither numbers nor text: "odd"' in table.said


def test_a_folder_of_parquet_parts_is_one_table():
    Path("parts").mkdir()
    Path("parts/_SUCCESS").touch()
    for part in range(12):
        pd.DataFrame({"a": [part, part]} | ({"b": 0.5} if part else {})).to_parquet(f"parts/part.{part}.parquet")
    np.testing.assert_array_equal(read(None, name="parts").cells, np.c_[np.arange(24) // 2, [np.nan] * 2 + [0.5] * 22])
    pd.DataFrame({"a": [1, 2, 3, 4], "shop": list("xxyy")}).to_parquet("hive", partition_cols=["shop"])
    assert read(None, name="hive").cells.tolist() == [[1, 1, 0], [2, 1, 0], [3, 0, 1], [4, 0, 1]]


def test_a_transposed_parquet_file():
    pd.DataFrame(COUNTS.T, pd.Index(GENES, name="gene"), CELLS).reset_index().to_parquet("t.parquet")
    table = read(None, name="t.parquet", layout="transposed")
    assert (table.ids, table.features, table.cells.tolist()) == (CELLS, tuple(GENES), COUNTS.tolist())


def test_a_long_table_keeps_what_describes_a_whole_sample():
    rows = [("a", "tea", 1, "Oslo", 9), ("b", "tea", 2, "Rome", 8), ("a", "jam", 3, "Oslo", 7)]
    table = read(text_of([("user", "item", "n", "town", "till"), *rows]), layout="long", value_column="n")
    assert table.annotations.to_dict("list") == {"town": ["Oslo", "Rome"]}


@pytest.mark.parametrize("form", [np.array, sparse.csr_matrix, sparse.csc_matrix])
def test_anndata_gives_counts_names_labels_and_annotations(form):
    anndata = pytest.importorskip("anndata")
    cells = pd.DataFrame({"kind": pd.Categorical(list("TBTBT")), "depth": COUNTS.sum(axis=1)}, CELLS)
    data = anndata.AnnData(form(-1.0 * COUNTS), cells, pd.DataFrame(index=GENES), layers={"counts": form(COUNTS)})
    data.write_h5ad("t.h5ad")
    table = read(None, name="t.h5ad", layer="counts", label_column="kind")
    assert (table.ids, table.features, table.cells.tolist()) == (CELLS, tuple(GENES), COUNTS.tolist())
    assert table.samples.labels.tolist() == [1, 0, 1, 0, 1]
    assert table.annotations["depth"].tolist() == COUNTS.sum(axis=1).tolist()
    data[:, ::-1].copy().write_h5ad("new.h5ad")
    np.testing.assert_array_equal(read(None, table, "new.h5ad", **table.reading).cells, COUNTS)
    row, column = np.argwhere(COUNTS)[0]
    with pytest.raises(InputError, match=f'sample "{CELLS[row]}", feature "{GENES[column]}": -. is negative'):
        read(None, name="t.h5ad", allow_negative=False)
    with pytest.raises(InputError, match='no matrix "raw" for --layer, only "X", "counts"'):
        read(None, name="t.h5ad", layer="raw")
    with pytest.raises(InputError, match=r"no \.h5ad file"):
        read("a,b\n", name="t.h5ad")


def write_10x(folder, prefix, features, packed):
    Path(folder).mkdir()
    io.mmwrite("m.mtx", sparse.coo_array(COUNTS.T))
    kinds = ["Gene Expression"] * 3 + ["Antibody Capture"]
    genes = [
        [f"ENSG{n}", gene, kind][: 2 if features == "genes" else 3]
        for n, (gene, kind) in enumerate(zip(GENES, kinds, strict=True))
    ]
    contents = {
        "matrix.mtx": Path("m.mtx").read_bytes(),
        "barcodes.tsv": "\n".join(CELLS).encode(),
        f"{features}.tsv": text_of(genes, "\t").encode(),
    }
    for name, content in contents.items():
        Path(folder, prefix + name + (".gz" if packed else "")).write_bytes(
            gzip.compress(content) if packed else content
        )


def test_10x_folders_of_either_age_give_cells_by_genes():
    write_10x("old", "", "genes", packed=False)
    write_10x("new", "GSM1_", "features", packed=True)
    for name, genes in {"old": 4, "old/matrix.mtx": 4, "new": 3}.items():
        table = read(None, name=name)
        assert (table.ids, table.features) == (CELLS, tuple(GENES[:genes]))
        np.testing.assert_array_equal(table.cells, COUNTS[:, :genes])
    assert "Antibody Capture" in table.said
    Path("old/barcodes.tsv").unlink()
    with pytest.raises(InputError, match=r"lacks barcodes\.tsv"):
        read(None, name="old")


@pytest.mark.parametrize("name", ["m.mtx", "m.txt"])
def test_files_of_names_name_the_rows_and_columns_of_the_file(name):
    io.mmwrite("m.mtx", sparse.coo_array(COUNTS.T))
    np.savetxt("m.txt", COUNTS.T, "%d", "\t")
    Path("genes.txt").write_bytes(text_of([("Name", "About"), *((gene, "a, b") for gene in GENES)], "\t").encode())
    Path("cells.csv").write_bytes(text_of([("cell", "kind"), *zip(CELLS, "TBTBé", strict=True)]).encode())
    names = {"row_names": "genes.txt", "column_names": "cells.csv"}
    table = read(None, name=name, layout="transposed", label_column="kind", **names)
    assert (table.ids, table.features, table.cells.tolist()) == (CELLS, tuple(GENES), COUNTS.tolist())
    assert table.schema.class_names == ("B", "T", "é")
    assert read(None, name=name, **names).ids == GENES
    with pytest.raises(InputError, match=r"cells\.csv has 6 names, and the matrix has 4 rows"):
        read(None, name=name, row_names="cells.csv")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a b\n1 2\n", "no Matrix Market file"),
        ("%%MatrixMarket matrix coordinate real general\n% a, b\n2 2 1\n1 1 2,5\n", "commas among"),
        ("%%MatrixMarket matrix coordinate real general\n2 2 1\n3 1 1\n", "damaged"),
        ("%%MatrixMarket matrix coordinate real general\n2 2000000 1\n1 1 1\n", "the limit is 1,000,000"),
        ("%%MatrixMarket matrix coordinate complex general\n2 2 1\n1 1 1 1\n", "real numbers"),
    ],
)
def test_a_matrix_that_cannot_be_used_says_why(content, message):
    with pytest.raises(InputError, match=message):
        read(content, name="m.mtx")


def test_a_column_of_text_becomes_counts_of_words():
    words = ["prize", "lunch", "cash", "café", "tonight"]
    messages = [f'The {", ".join(RNG.choice(words, 7))}; "once{row}"' for row in range(9)]
    table = read(text_of([("kind", "message"), *zip("aab" * 3, messages, strict=True)]), label_column="kind")
    assert table.features == tuple(sorted(words))
    counted = [Counter(message[4:].partition(";")[0].split(", ")) for message in messages]
    np.testing.assert_array_equal(table.cells, [[counts[word] for word in table.features] for counts in counted])
    new = read("message\nCASH cash now; or never\nhello\n", table, labelled=False, **table.reading)
    assert new.cells.tolist() == [[0, 2, 0, 0, 0], [0] * 5]
    rated = read(text_of([("stars", "message"), *enumerate(messages)]), text_column="message", max_words=2)
    assert (len(rated.features), rated.annotations["stars"].tolist()) == (2, list(range(9)))


def test_the_real_matrices_and_messages(real_data):
    stem = f"{real_data}/tables/ALL_AML/ALL_AML"
    names = {"row_names": f"{stem}_genes.txt", "column_names": f"{stem}_samples.txt"}
    table = read(None, name=f"{stem}_data.txt", layout="transposed", **names)
    np.testing.assert_array_equal(table.cells, np.loadtxt(f"{stem}_data.txt", encoding="ascii").T)
    assert (table.ids[0], table.features[0]) == ("ALL_19769_B-cell", "M12759_at")
    assert len(read(None, name=real_data / "tables/sms_spam.csv", label_column="type").cells) == 5574
