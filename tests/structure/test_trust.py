import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from qnbmf.estimators import BinaryFactorizer
from qnbmf.structure.edges import valley_depths
from qnbmf.structure.stability import matched_jaccard
from qnbmf.structure.support import SupportTest
from qnbmf.structure.trust import Trust
from tests.structure.tables import baskets


@given(st.integers(0, 10**6), st.integers(1, 4))
def test_parts_are_paired_as_trying_every_order_would(seed, rank):
    first, second = np.random.default_rng(seed).random((2, 30, rank)) < 0.4
    orders = (second[:, order] for order in itertools.permutations(range(rank)))
    best = max(((first & other).sum(axis=0) / (first | other).sum(axis=0).clip(min=1)).sum() for other in orders)
    assert matched_jaccard(first, second).sum() == pytest.approx(best)


def judged(table, codes, stability=1.0):
    codes = np.asarray(codes, np.uint8)
    tests = SupportTest(table, 0)(codes), valley_depths(torch.from_numpy(table), codes)
    return Trust(np.broadcast_to(stability, codes.shape[1]), *tests, codes.sum(axis=0), len(table), 5, True)


def test_each_verdict_is_given_to_its_part():
    table, habits = baskets()
    level = np.random.default_rng(0).standard_normal((len(table), 1))
    table = np.hstack([table, level + 0.5 * np.random.default_rng(1).standard_normal((len(table), 4))])
    rows = np.arange(len(table))
    parts = [habits[:, 0], habits[:, 1], level[:, 0] > 0, table[:, 29], rows == 7, rows < 0, rows >= 0]
    assert judged(table, np.column_stack(parts), [1, 0.6, 1, 1, 1, 1, 1]).verdicts == [
        "trusted",
        "unstable group",
        "no clear edge",
        "no better than chance",
        "too few rows to tell",
        "unused",
        "in every row",
    ]
    assert judged(table[:40], level[:40] > 0).verdicts == ["too few rows to tell"]


def test_the_score_of_two_columns_is_their_correlation():
    rng = np.random.default_rng(0)
    table = rng.standard_normal((8000, 2)) + rng.standard_normal((8000, 1))
    (score,) = SupportTest(table * [1, 1000], 0)(table.sum(axis=1, keepdims=True) > 0).scores
    assert score == pytest.approx(np.corrcoef(table.T)[0, 1], abs=0.01)


def test_a_valley_is_as_deep_as_its_counts_say():
    values = np.repeat([0.0, 1, 2, 3, 4], [400, 60, 30, 60, 200])[:, None]
    assert valley_depths(torch.from_numpy(values), values > 2) == pytest.approx((200 - 30) / 231**0.5)


@pytest.mark.parametrize("margin", [lambda z: z, np.exp, stats.norm.cdf], ids=["normal", "lognormal", "uniform"])
def test_slices_of_one_correlated_cloud_are_real_but_not_trusted(margin):
    verdicts = []
    for seed in range(3):
        rng = np.random.default_rng(seed)
        cloud = rng.standard_normal((400, 2)) @ rng.standard_normal((2, 6)) + 0.6 * rng.standard_normal((400, 6))
        table = margin(stats.zscore(cloud))
        verdicts += BinaryFactorizer(4, seed).fit(table).verdicts_
        verdicts += BinaryFactorizer(3, seed, exclusive=True).fit(table).verdicts_
    assert verdicts.count("trusted") <= len(verdicts) / 20
    assert verdicts.count("no clear edge") > len(verdicts) / 2


@pytest.mark.parametrize("settings", [{}, {"kind": "counts"}, {"exclusive": True}], ids=str)
def test_groups_that_have_one_marker_each_are_trusted_until_the_columns_are_shuffled(settings):
    rng = np.random.default_rng(0)
    table = 1.0 * rng.poisson(5 + 300 * np.eye(6)[np.arange(600) % 6])
    assert BinaryFactorizer(6, 0, **settings).fit(table).verdicts_ == ["trusted"] * 6
    assert not BinaryFactorizer(6, 0, **settings).fit(rng.permuted(table, axis=0)).supported_.any()


def test_the_donors_of_real_cells_are_trusted(real_data):
    counts = np.load(real_data / "groups/hashtags.npz")["data"]
    assert BinaryFactorizer(8, 0, kind="counts").fit(counts).verdicts_.count("trusted") >= 6


@pytest.mark.parametrize("shape", [(30, 600), (400, 8), (200, 60)])
def test_the_best_split_of_independent_columns_is_not_supported(shape):
    false_alarms = 0
    for seed in range(10):
        table = np.random.default_rng(seed).poisson(1.0, shape).astype(float)
        strongest = np.linalg.svd(stats.zscore(table), full_matrices=False)[0][:, :3]
        false_alarms += judged(table, strongest > 0).supported.any()
    assert false_alarms == 0


def test_the_columns_of_one_category_do_not_support_each_other():
    rng = np.random.default_rng(0)
    table = np.hstack([np.eye(levels)[rng.integers(levels, size=500)] for levels in (2, 4, 3)])
    assert not judged(table, table[:, [0, 2, 6]]).supported.any()
    table[:, 6:] = np.eye(3)[table[:, 2:6].argmax(axis=1) % 3]
    assert judged(table, table[:, [3]]).supported.all()
