import itertools
import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from qnbmf.cli import analyse, main
from qnbmf.datamodules import PlantedDataModule
from qnbmf.report.annotations import associations
from qnbmf.structure.stability import matched_jaccard
from qnbmf.workflows.recipes import KINDS
from tests.cli.results import result
from tests.structure.tables import baskets, grouped_counts


@pytest.mark.parametrize("missing", [0, 0.1])
def test_values_near_the_largest_float32_put_no_infinity_in_the_result(tmp_path, capsys, missing):
    rng = np.random.default_rng(0)
    values = np.where(rng.random((60, 5)) < missing, np.nan, 2e38 * rng.random((60, 5)))
    pd.DataFrame(values, columns=list("abcde")).to_csv(tmp_path / "huge.csv", index=False)
    main(["factorize", str(tmp_path / "huge.csv"), "--rank", "2", "--epochs", "2", "--out", str(tmp_path / "out")])
    texts = [path.read_text("utf-8") for path in (tmp_path / "out").iterdir() if path.suffix in {".html", ".csv"}]
    assert not re.search(r"\b(inf|nan)\b", " ".join([capsys.readouterr().out, *texts]))


def run(table, tmp_path, *options):
    table.to_csv(tmp_path / "in.csv", index=False)
    main(["factorize", str(tmp_path / "in.csv"), "--out", str(tmp_path / "out"), "--overwrite", *options])
    return {path.stem: pd.read_csv(path, index_col=0) for path in (tmp_path / "out").glob("*.csv")}


def test_the_command_offers_every_kind():
    assert f"{{auto,{','.join(KINDS)}}}" in analyse._parser("factorize").format_help()


def test_trust_and_the_columns_set_aside_agree_with_the_codes(tmp_path_factory):
    source, out = result("groups", tmp_path_factory)
    codes, trust, found = (pd.read_csv(out / f"{name}.csv", index_col=0) for name in ("codes", "trust", "annotations"))
    assert trust["samples"].tolist() == codes.sum().tolist()
    assert trust["verdict"].tolist() == ["trusted"] * 3
    assert found["column"].tolist() == ["tissue"] * 3  # Not "day", which has nothing to do with them.
    tissues = pd.read_csv(source)["tissue"].replace("=skin", "'=skin")
    for part, line in found.iterrows():
        inside, has = codes[part].to_numpy(bool), tissues == line["value"]
        assert (line["inside"], line["outside"]) == (has[inside].mean(), has[~inside].mean()) == (1, 0)
        assert line["p_value"] == pytest.approx(stats.fisher_exact(pd.crosstab(inside, has), "greater")[1], rel=1e-4)


def test_an_association_with_numbers_is_mann_and_whitneys():
    rng = np.random.default_rng(0)
    codes = (rng.random((300, 2)) < [0.3, 0]).astype(np.uint8)
    ages = np.where(rng.random(300) < 0.1, np.nan, rng.integers(30, size=300) + 10.0 * codes[:, 0])
    (found,), unused = associations(pd.DataFrame({"age": ages}), codes)
    inside, outside = (ages[(codes[:, 0] == bit) & ~np.isnan(ages)] for bit in (1, 0))
    expected = stats.mannwhitneyu(inside, outside, use_continuity=False).pvalue
    assert (found.inside, found.outside, found.p_value) == pytest.approx(
        (inside.mean(), outside.mean(), expected), 1e-6, 0
    )
    assert not unused


@pytest.mark.parametrize("kind", ["baskets", "plain"])
def test_a_title_never_joins_goods_that_avoid_each_other(tmp_path, kind):
    table, habits = baskets(samples=600)
    cheap = np.arange(len(table)) % 2  # Those who have the first habit buy one brand or the other.
    table[:, 0], table[:, 1] = habits[:, 0] * cheap, habits[:, 0] * (1 - cheap)
    table = pd.DataFrame(table).add_prefix("good ")
    titles = run(table, tmp_path, "--rank", "3", "--kind", kind, "--epochs", "5")["trust"]["title"]
    pairs = [pair for title in titles for pair in itertools.combinations(re.findall(r"good \d+", title), 2)]
    assert len(pairs) >= (4 if kind == "plain" else 6)  # A plain fit may spend a part on one common good.
    assert all((table[a] * table[b]).mean() >= table[a].mean() * table[b].mean() for a, b in pairs)


def test_signed_data_adds_up_with_its_offset(tmp_path):
    table = pd.DataFrame(PlantedDataModule(100, 10, 3, noise=0.005).data * np.tile([1, -1], 5) - 0.5).add_prefix("c")
    files = run(table, tmp_path, "--rank", "3", "--epochs", "5")
    reconstructed = files["codes"].to_numpy() @ files["parts"].to_numpy() + files["offset"].to_numpy()
    assert reconstructed == pytest.approx(table.to_numpy(), abs=0.03)


def test_noise_is_called_so(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("qnbmf.workflows.rank._FEW_PARTS", 2)
    files = run(pd.DataFrame(np.random.default_rng(0).random((60, 5))).add_prefix("c"), tmp_path)
    assert "Found no structure" in capsys.readouterr().out
    assert "No structure was found" in (tmp_path / "out/report.html").read_text("utf-8")
    assert not files["trust"]["supported"].any()


def test_without_a_trusted_part_the_page_says_what_to_try_and_how_far_it_searched(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("qnbmf.workflows.rank._FEW_PARTS", 2)
    rng = np.random.default_rng(0)
    table = rng.poisson(rng.lognormal(0, 0.7, (300, 1)), (300, 8))  # Baskets differ only in size, by degrees.
    files = run(pd.DataFrame(table).add_prefix("item "), tmp_path, "--kind", "baskets")
    assert set(files["trust"]["verdict"]) == {"no clear edge"}
    page = " ".join(re.sub("<[^>]*>", "", (tmp_path / "out/report.html").read_text("utf-8")).split())
    assert "try --exclusive" in page.partition("What to try next")[2].partition("How your data")[0]
    assert "try --exclusive" in capsys.readouterr().out
    assert f"The search was limited to {files['ranks'].index.max()} parts" in page


@pytest.mark.parametrize("kind", ["counts", "baskets", "plain"])
def test_a_wild_cell_is_named_and_changes_neither_the_other_rows_nor_the_fit(tmp_path, capsys, kind):
    values = PlantedDataModule(150, 60, 3, noise=0.05).data if kind == "plain" else grouped_counts()[0]
    table = pd.DataFrame(values).add_prefix("gene ").rename(index="s{}".format).reset_index(names="id")
    table["visits"] = np.random.default_rng(0).poisson(1.0, len(table)).clip(max=3)
    options = "--rank", "3", "--kind", kind, "--numeric", "visits", "--n-init", "1", "--epochs", "8"
    clean = run(table, tmp_path, *options)["codes"].drop("s9")
    table.loc[9, "visits"] = 999999
    wild = run(table, tmp_path, *options)["codes"].drop("s9")
    assert matched_jaccard(clean.to_numpy(), wild.to_numpy()).min() > 0.9
    printed = capsys.readouterr().out
    before, after = map(int, re.findall(r"At rank 3, the parts explain (\d+)%", printed))
    assert abs(before - after) <= 1
    assert printed.count('Sample s9, column "visits": 999999') == 1
