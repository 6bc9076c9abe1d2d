import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from qnbmf.structure.stability import matched_jaccard
from qnbmf.structure.support import SupportTest
from tests.structure.tables import baskets


@given(st.integers(0, 10**6), st.integers(1, 4))
def test_parts_are_paired_as_trying_every_order_would(seed, rank):
    first, second = np.random.default_rng(seed).random((2, 30, rank)) < 0.4
    orders = (second[:, order] for order in itertools.permutations(range(rank)))
    best = max(((first & other).sum(axis=0) / (first | other).sum(axis=0).clip(min=1)).sum() for other in orders)
    assert matched_jaccard(first, second).sum() == pytest.approx(best)


def test_each_verdict_is_given_to_its_part():
    table, habits = baskets()
    rows = np.arange(len(table))
    parts = [habits[:, 0], table[:, -1], rows == 7, rows < 0, rows >= 0]
    verdicts = ("supported", "one column", "one sample", "unused", "all samples")
    assert SupportTest(table, 0)(np.column_stack(parts)).verdicts == verdicts
    assert SupportTest(table, 0)(table[:, 15:20].any(axis=1, keepdims=True)).verdicts == ("not supported",)


def test_the_tie_of_two_columns_is_their_rank_correlation():
    rng = np.random.default_rng(0)
    table = rng.standard_normal((4000, 2)) + rng.standard_normal((4000, 1))
    (tie,) = SupportTest(np.exp(table), 0)(table.sum(axis=1, keepdims=True) > 0).ties
    assert tie == pytest.approx(stats.spearmanr(table).statistic, abs=0.01)


@pytest.mark.parametrize("shape", [(30, 600), (400, 8), (200, 60)])
def test_the_best_split_of_independent_columns_is_not_supported(shape):
    false_alarms = 0
    for seed in range(10):
        table = np.random.default_rng(seed).poisson(1.0, shape).astype(float)
        strongest = np.linalg.svd(stats.zscore(table), full_matrices=False)[0][:, :3]
        false_alarms += SupportTest(table, seed)(strongest > 0).supported.any()
    assert false_alarms == 0


def test_the_columns_of_one_category_do_not_support_each_other():
    rng = np.random.default_rng(0)
    table = np.hstack([np.eye(levels)[rng.integers(levels, size=500)] for levels in (2, 4, 3)])
    assert not SupportTest(table, 0)(table[:, [0, 2, 6]]).supported.any()
    table[:, 6:] = np.eye(3)[table[:, 2:6].argmax(axis=1) % 3]
    assert SupportTest(table, 0)(table[:, [3]]).supported.all()
