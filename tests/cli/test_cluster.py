from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linear_sum_assignment
from sklearn import datasets, metrics
from sklearn.cluster import KMeans
from sklearn.preprocessing import scale

from qnbmf.cli import main
from qnbmf.models import Model
from tests.cli.results import SCRIPT

WINE = datasets.load_wine(as_frame=True)


def cluster(table, options="", clusters=3):
    table.to_csv("table.csv", index=False)
    main(["cluster", "table.csv", "--clusters", str(clusters), "--out", "out", *options.split()])
    return pd.read_csv("out/clusters.csv", dtype={"id": str}) if Path("out").exists() else None


def matched_accuracy(labels, clusters):
    table = metrics.confusion_matrix(labels, clusters)
    return table[linear_sum_assignment(table, maximize=True)].sum() / len(labels)


def test_wines_fall_into_their_cultivars_and_every_figure_can_be_worked_out(capsys):
    found = cluster(WINE.frame).cluster
    accuracy = matched_accuracy(WINE.target, found)
    assert accuracy > 0.9
    centres = pd.read_csv("out/centres.csv", index_col="cluster")
    pd.testing.assert_frame_equal(centres, WINE.data.groupby(found).mean(), rtol=1e-6)

    points = scale(WINE.data)
    peer = KMeans(3, n_init=10, random_state=0).fit(points)
    assert metrics.adjusted_rand_score(peer.labels_, pd.read_csv("out/sklearn_clusters.csv").cluster) == 1
    within = np.square(points - pd.DataFrame(points).groupby(found).transform("mean")).to_numpy().sum()
    silhouette, ari = metrics.silhouette_score(points, found), metrics.adjusted_rand_score(WINE.target, found)
    figures = [f"{1 - within / points.size:.1%}", f"{silhouette:.3f}", f"{accuracy:.1%}", f"{ari:.3f}"]
    assert ["Quantum", "k-means", *figures] in [line.split() for line in capsys.readouterr().out.splitlines()]
    assert all(figure in Path("out/report.html").read_text("utf-8") for figure in figures)

    WINE.data.iloc[::-1, ::-1].to_csv("new.csv", index=False)
    main(["predict", "new.csv", "--ckpt_path", "out", "--out", "new"])
    assert pd.read_csv("new/predictions.csv").cluster.tolist() == found[::-1].tolist()
    main(["fit", "--config", "out/config.yaml"])
    again = Model.load_from_checkpoint(next(Path().rglob("last.ckpt")))
    np.testing.assert_allclose(again.centres, centres, rtol=1e-5)


def test_units_signs_and_names_change_nothing():
    plain = cluster(WINE.data).cluster
    table = (WINE.data * np.logspace(-2, 3, 13) - 5).rename(columns={"proline": SCRIPT, "alcohol": "=SUM(A1)"})
    found = cluster(table.assign(id=["007", "=1+1", *map("w{}".format, range(176))]), "--overwrite")
    assert found.cluster.tolist() == plain.tolist()
    assert found.id[:2].tolist() == ["007", "'=1+1"]
    assert "'=SUM(A1)" in pd.read_csv("out/centres.csv")
    assert "<script" not in Path("out/report.html").read_text("utf-8")


def test_a_wild_cell_is_named_and_moves_no_centre(capsys):
    found = cluster(WINE.data.assign(hue=WINE.data.hue.mask(WINE.data.index == 5, 999999))).cluster
    assert 'column "hue": 999999' in capsys.readouterr().out
    assert matched_accuracy(WINE.target, found) > 0.9
    assert pd.read_csv("out/centres.csv").hue.max() < WINE.data.hue.max()


def test_columns_on_one_scale_are_not_standardized():
    rng, kinds = np.random.default_rng(0), np.arange(120) % 2
    usual, rare = rng.random((120, 4)) < np.where(kinds, 0.95, 0.05)[:, None], rng.random((120, 6)) < 0.02
    rare[0] = True  # Standardized, this one customer would outweigh the two kinds.
    table = pd.DataFrame(np.hstack([usual, rare, rare, rare]).astype(int)).add_prefix("item ")
    assert matched_accuracy(kinds, cluster(table, clusters=2).cluster) > 0.95


@pytest.mark.parametrize(
    "options",
    [
        "--backend Shots --backend.shots 512 --restarts 1",
        "--method interference",
        "--method negative_rotations --components 2 --backend NoisyAer --backend.shots=64 --epochs 2",
    ],
)
def test_other_methods_and_backends_find_the_cultivars_too(options):
    assert matched_accuracy(WINE.target[::4], cluster(WINE.data[::4], options).cluster) > 0.8


@pytest.mark.parametrize("text", ["a,b\n1.5,2.5\n1.5,2.5\n1.5,2.5\n", "a\n1.5\n2.5\n", "a,b,c\n1.5,2,0\n3.5,2,-1.5\n"])
def test_the_smallest_tables_get_a_report(text):
    Path("tiny.csv").write_text(text)
    main(["cluster", "tiny.csv", "--clusters", "2", "--out", "out"])
    assert pd.read_csv("out/clusters.csv").cluster.nunique() == len(set(text.splitlines()[1:]))
    assert ">nan" not in Path("out/report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("table", "options", "complaint"),
    [
        (WINE.data.assign(ash=WINE.data.ash.mask(WINE.data.index == 7)), "", 'missing in "ash"'),
        (WINE.data[:2], "", "cannot fill 3 clusters"),
        (WINE.data, "--clusters 1", "at least 2"),
        (WINE.data, "--clusters 5000", "at most 1,000"),
        (WINE.data, "--method euclid", "swap_test"),
        (WINE.data, "--method negative_rotations", "components"),
        (WINE.data, "--backend Nothing", "Nothing"),
        (WINE.data, "--backend.shots 5", "shots"),
    ],
)
def test_a_mistake_is_explained_and_leaves_nothing_behind(table, options, complaint):
    with pytest.raises(SystemExit, match=complaint):
        cluster(table, options)
    assert not Path("out").exists()
