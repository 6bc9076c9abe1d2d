"""What must not change a command's answer, and what decides how a table is viewed."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.datasets import load_iris

from qnbmf.cli import main
from qnbmf.datamodules import samples
from qnbmf.estimators import BinaryFactorizer, PartsClassifier
from tests.structure.tables import baskets, customers, f1, marked_counts


def run(table, *options, command="factorize", file="codes.csv"):
    table.to_csv("in.csv", index=False)
    main([command, "in.csv", "--out", "out", "--overwrite", *options])
    return pd.read_csv(Path("out", file), index_col=0)


def table_of(kind, seed=0):
    """Return a table that the command views as `kind`, and its groups."""
    if kind == "plain":
        return customers(seed)
    values, groups = marked_counts(0.2, seed, 200, 3) if kind == "counts" else baskets(seed, 600)
    rest = np.random.default_rng(seed).poisson(0.05, (len(values), 90 if kind == "counts" else 5))
    return pd.DataFrame(np.hstack([values, rest]) * 1.5).add_prefix("item "), groups


@pytest.mark.parametrize("kind", ["plain", "counts", "baskets"])
def test_order_a_common_factor_and_some_empty_cells_leave_the_codes(kind, capsys):
    @settings(max_examples=2, database=None)
    @given(st.integers(0, 1000))
    def check(seed):
        (table, groups), rng = table_of(kind, seed), np.random.default_rng(seed)
        codes, order = run(table, "--rank", "3").to_numpy(), rng.permutation(len(table))
        assert f1(codes, groups) > 0.8
        shuffled = table.iloc[order, rng.permutation(table.shape[1])]
        numbers = table.select_dtypes("number").columns
        shuffled = shuffled.assign(**{name: 100 * shuffled[name] for name in numbers})
        assert f1(run(shuffled, "--rank", "3"), codes[order]) > 0.97
        assert f1(run(table.mask(rng.random(table.shape) < 0.06), "--rank", "3"), codes) > 0.9
        assert set(re.findall(r"Kind: (\w+)", capsys.readouterr().out)) == {kind}

    check()


def test_a_columns_unit_and_origin_change_no_code_of_a_narrow_table():
    table, _ = customers()
    table["opened"] = 30 * table["soap"].rank(pct=True) - 30 / len(table)
    codes = run(table, "--rank", "3", "--numeric", "opened")
    changed = table.assign(milk=100 * table["milk"], opened=table["opened"] + 1.7e9)
    assert run(changed, "--rank", "3", "--numeric", "opened").equals(codes)


def test_the_parts_are_numbered_by_size_in_any_order_of_the_rows():
    table, habits = customers()
    assert np.array_equal(run(table, "--rank", "3"), habits)
    assert np.array_equal(run(table[::-1], "--rank", "3"), habits[::-1])


@pytest.mark.parametrize(
    ("command", "options", "file"),
    [
        ("factorize", "--ignore species", "codes.csv"),
        ("factorize", "--ignore species --rank 3 --exclusive", "codes.csv"),
        ("factorize", "--ignore species --rank 2 --kind counts", "codes.csv"),
        ("classify", "--label species --rank 3", "held_out.csv"),
        ("cluster", "--ignore species --clusters 3", "clusters.csv"),
    ],
)
def test_the_last_bits_of_the_input_change_no_answer(command, options, file, monkeypatch):
    monkeypatch.setattr("qnbmf.workflows.baselines._NETWORK_STEPS", 1)
    monkeypatch.setattr("qnbmf.workflows.rank.RANKS", (1, 2, 3, 4))
    table, species = load_iris(return_X_y=True, as_frame=True)
    # Some ten million of float64's last bits, which is one of float32's.
    jittered = table * (1 + 6e-8 * np.random.default_rng(0).uniform(-1, 1, table.shape))
    first, second = (
        run(own.assign(species="s" + species.astype(str)), *options.split(), command=command, file=file)
        for own in (table, jittered)
    )
    assert first.equals(second)


def test_values_far_from_zero_are_classified_as_if_shifted(monkeypatch):
    monkeypatch.setattr("qnbmf.workflows.baselines._NETWORK_STEPS", 200)
    rng, labels = np.random.default_rng(0), np.arange(200) % 2
    table = pd.DataFrame({"t": 1.7e9 + 20 * labels + 10 * rng.random(200), "u": rng.random(200), "label": labels})
    scores = run(table, "--label", "label", "--numeric", "t", command="classify", file="scores.csv")
    assert scores["accuracy"].drop("Commonest class").min() > 0.97


def test_a_repeated_code_is_named_and_does_not_hide_the_signal(monkeypatch, capsys):
    monkeypatch.setattr("qnbmf.workflows.baselines._NETWORK_STEPS", 1)
    rng, labels = np.random.default_rng(0), np.arange(200) % 2
    values = np.where(np.arange(200) < 10, 99999, labels + 0.8 * rng.random(200))
    table = pd.DataFrame({"x": values, "u": rng.random(200), "label": labels})
    scores = run(table, "--label", "label", command="classify", file="scores.csv")["accuracy"]
    assert scores[["TableNBMF", "Logistic regression", "RBF SVM"]].min() > 0.9
    assert 'column "x": 99999' in capsys.readouterr().out


@pytest.mark.parametrize(
    ("columns", "change", "kind"),
    [(31, 0, "plain"), (32, 0, "baskets"), (99, 0, "baskets"), (100, 0, "counts"), (100, -9, "plain")],
)
def test_the_width_and_the_sign_decide_the_kind_at_any_rank(columns, change, kind):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.random((40, columns - 1)) + change).add_prefix("c").assign(town=list("abcd") * 10)
    kinds = {BinaryFactorizer(rank, 0, kind="auto", n_init=1, max_iter=1).fit(table).kind_ for rank in (2, 33)}
    assert kinds == {kind}


def test_files_of_baskets_words_and_ratings_get_their_own_kinds(capsys):
    rng = np.random.default_rng(0)
    goods = np.array(["tea", "milk", "rice", "soap", "salt", "figs"])
    Path("baskets.csv").write_text("\n".join(",".join(rng.permutation(goods)[: rng.integers(1, 5)]) for _ in range(60)))
    pd.DataFrame({"text": [" ".join(rng.choice(goods, 12)) for _ in range(60)]}).to_csv("words.csv", index=False)
    pairs = rng.permutation(30 * 40)[:400]
    ratings = {"userId": pairs // 40, "movieId": pairs % 40, "rating": rng.integers(1, 6, 400)}
    pd.DataFrame(ratings).to_csv("ratings.csv", index=False)
    for name, options in (("baskets", ""), ("words", "--text text"), ("ratings", "")):
        main(f"factorize {name}.csv --rank 2 --epochs 1 {options}".split())
    assert re.findall(r"Kind: (\w+)", capsys.readouterr().out) == ["baskets", "counts", "ratings"]


def test_a_sparse_table_is_never_made_dense_as_a_whole(monkeypatch):
    values, groups = marked_counts(0, samples=120, rank=3)
    table = sparse.hstack([np.where(values > 20, values, 0), sparse.csr_array((120, 2000))], format="csr")
    monkeypatch.setattr(samples, "_DENSE_CELLS", 0)
    densified, toarray = [], sparse.csr_array.toarray
    monkeypatch.setattr(sparse.csr_array, "toarray", lambda own: densified.append(own.shape) or toarray(own))
    monkeypatch.setattr("qnbmf.workflows.giveaways._MOST_CELLS", 0)
    labels = groups.argmax(axis=1)
    assert PartsClassifier(random_state=0, n_components=3).fit(table, labels).score(table, labels) == 1
    assert densified == [(50, table.shape[1])]  # The few rows in which a column is checked for giving the label away.
    table.data[5] = np.nan
    monkeypatch.setattr("qnbmf.workflows.filling._MOST_SAMPLES", 60)
    for kind in ("plain", "counts"):
        assert f1(BinaryFactorizer(3, 0, kind=kind).fit_transform(table), groups) > 0.98
    assert max(rows for rows, columns in densified if columns == table.shape[1]) <= 60  # The check of the guesses.


def test_real_tables_with_the_defaults(real_data):
    """Three appliances' power is a true sum, and a price in cents is the same price."""
    file = np.load(real_data / "groups/appliances.npz")
    table = pd.DataFrame(file["data"], columns=file["feature_names"])
    assert f1(run(table, "--rank", "3"), file["groups"]) > 0.95
    assert f1(BinaryFactorizer(3, 0).fit_transform(table), file["groups"]) > 0.95
    telco = pd.read_csv(real_data / "tables/telco.csv", na_values=" ")[:2000]
    cents = telco.assign(MonthlyCharges=100 * telco["MonthlyCharges"], TotalCharges=100 * telco["TotalCharges"])
    assert f1(run(telco, "--rank", "4"), run(cents, "--rank", "4")) > 0.99


def test_the_tabletops_objects_are_recovered(real_data):
    """Each photo shows any of four objects. So many photos have each, as qnbmf 0.2 found too."""
    main(["factorize", str(real_data / "photos/tabletop"), "--rank", "5", "--out", "out"])
    uses, trust = pd.read_csv("out/codes.csv", index_col=0).sum(), pd.read_csv("out/trust.csv", index_col=0)
    assert {42, 50, 56, 57} <= set(uses[trust["verdict"] == "trusted"])
    assert pd.read_csv("out/fit.csv")["unexplained"].mean() < 0.08
