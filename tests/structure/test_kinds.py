import numpy as np
import pytest
from scipy import ndimage
from sklearn.datasets import load_wine, make_blobs

from qnbmf.datamodules import PlantedDataModule
from qnbmf.structure.kinds import detect_kind, summed_parts
from tests.structure.tables import baskets, grouped_counts

RNG = np.random.default_rng(0)
PLANTED = PlantedDataModule(200, 20, 4, noise=0.05).data
PICTURES = ndimage.gaussian_filter(RNG.random((100, 14, 14)), (0, 1, 1)).reshape(100, -1)
TABLES = [
    ("counts", grouped_counts()[0]),
    ("amounts", RNG.lognormal(7, 1, (100, 6))),
    ("words", 1.0 * RNG.poisson(0.03, (100, 500))),
    ("baskets", baskets()[0]),
    ("measurements", load_wine().data),
    ("measurements", RNG.permutation(PICTURES, axis=1)),
    ("embeddings", RNG.standard_normal((100, 64))),
    ("sums", PLANTED),
    ("sums", PLANTED - 1),
    ("ratings", np.where(RNG.random((60, 80)) < 0.8, np.nan, RNG.integers(1, 6, (60, 80)))),
    ("plain", np.where(RNG.random(PLANTED.shape) < 0.7, np.nan, PLANTED * np.geomspace(1, 1e4, 20))),
    ("plain", PICTURES),
    ("plain", np.ones((100, 5))),
]


@pytest.mark.parametrize(("kind", "table"), TABLES, ids=[kind for kind, _ in TABLES])
def test_the_values_tell_the_kind_in_any_order_of_the_rows(kind, table):
    assert detect_kind(table) == detect_kind(table[::-1]) == kind


@pytest.mark.parametrize(("shape", "noise"), [((300, 30, 4), 0.5), ((200, 8, 6), 0.05), ((600, 80, 24), 0.05)])
def test_planted_parts_are_counted_even_in_noise(shape, noise):
    assert summed_parts(PlantedDataModule(*shape, noise=noise).data) == shape[2]


@pytest.mark.parametrize("deviation", [1, 4])
@pytest.mark.parametrize("features", [20, 50])
@pytest.mark.parametrize("clusters", [3, 4, 5, 12])
def test_separate_clusters_are_no_sums(clusters, features, deviation):
    table = make_blobs(300, features, centers=clusters, cluster_std=deviation, random_state=clusters)[0]
    assert detect_kind(table) in {"measurements", "embeddings"}
