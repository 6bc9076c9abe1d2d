import functools

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from qnbmf.models import NBMF
from qnbmf.report import parts, replay
from qnbmf.report.formats import amount, apart, percent, rounded
from qnbmf.report.titles import titles
from qnbmf.report.usage import Usage
from qnbmf.schema import Schema

close = functools.partial(pytest.approx, rel=1e-3, abs=1e-4, nan_ok=True)


def usage_of(values, codes, basis, batch=7):
    model = NBMF(len(basis), scaling="none")
    model.adopt(Schema(values.shape[1:], feature_names=tuple("abcd"), has_missing=True))
    model.basis.data = torch.tensor(basis).float()
    usage = Usage(model)
    for some, own in zip(torch.tensor(values).float().split(batch), torch.tensor(codes).split(batch), strict=True):
        usage.add(some, None, {"codes": own})
    return usage


@given(st.integers(0, 10**6), st.integers(1, 40))
def test_sums_over_batches_give_what_pandas_finds_in_the_whole_table(seed, batch):
    rng = np.random.default_rng(seed)
    codes, basis = (rng.random((30, 3)) < 0.4).astype(np.uint8), rng.random((3, 4))
    values = np.where(rng.random((30, 4)) < 0.2, np.nan, codes @ basis + rng.random((30, 4)))
    usage, frame, users = usage_of(values, codes, basis, batch), pd.DataFrame(values), codes[:, 1] == 1

    inside, outside = frame[users], frame[~users]
    assert torch.stack(usage.means(1)).numpy() == close(np.array([inside.mean(), outside.mean()]))
    errors = frame.std(ddof=0) * np.sqrt(1 / inside.count() + 1 / outside.count())
    assert usage.contrasts(1).numpy() == close(((inside.mean() - outside.mean()) / errors).fillna(0).to_numpy())
    errors, variation = (np.nansum((frame - guess) ** 2) for guess in (codes @ basis, frame.mean()))
    assert usage.unexplained == close(errors / variation)
    assert usage.unexplained_at(np.sqrt(errors / np.nansum(values**2))) == close(errors / variation)
    assert np.array_equal(usage.codes, codes)
    overlaps = parts.overlaps(usage, [0, 1, 2]).values()
    assert [[count for count, _ in line.values()] for line in overlaps] == (codes.T @ codes).tolist()
    for used, count in parts.combinations(usage):
        assert (codes == np.isin(range(3), used)).all(axis=1).sum() == count


def test_a_part_that_every_sample_has_explains_nothing():
    values = np.random.default_rng(0).random((30, 4))
    usage = usage_of(values, np.ones((30, 1), np.uint8), values.mean(axis=0, keepdims=True))
    assert usage.unexplained == close(1)


def test_a_card_names_the_features_that_its_part_adds():
    basis, codes = np.array([[0, 5, 0, 9], [3, 0, 0, 0]]), np.array([[1, 0], [1, 1], [0, 1], [1, 0]])
    usage = usage_of(codes @ basis, codes, basis)
    card = parts.cards(usage, are_images=False)[0]
    assert (card.size, titles(usage, "Feature")[0]) == (3, "d, b")
    assert [(line.name, line.adds, line.inside, line.outside) for line in card.features] == [
        ("d", 9, 9, 0),
        ("b", 5, 5, 0),
    ]


def test_parts_of_the_same_features_get_titles_of_their_own():
    basis = np.array([[0, 5, 0, 9], [0, 10, 0, 18], [3, 0, 0, 0], [3, 0, 0, 0], [0, 0, 0, 0], [0, 0, 0, 0]])
    codes = np.eye(6, dtype=np.uint8)
    assert titles(usage_of(basis, codes, basis), "Feature") == [
        "d, b (d averages 9)",
        "d, b (d averages 18)",
        "a (part 2)",
        "a (part 3)",
        "No feature stands out (part 4)",
        "No feature stands out (part 5)",
    ]


@given(st.integers(0, 10**6))
def test_rounding_for_the_page_keeps_the_digits_that_it_shows(seed):
    values = np.random.default_rng(seed).normal(size=12) * 10.0 ** np.arange(-6, 6)
    for value, short in zip(values.tolist(), rounded(values).tolist(), strict=True):
        assert float(amount(short).replace(",", "")) == float(amount(value).replace(",", ""))


def test_dark_images_are_all_brightened_by_one_factor():
    model = NBMF(1, scaling="none")
    model.adopt(Schema((1, 4, 4), unit_pixels=True))
    (usage := Usage(model)).add(torch.full((3, 1, 4, 4), 0.1), None, {"codes": torch.ones(3, 1)})
    assert (usage.brightening, usage.shown_range) == (5, (0, 0.2))


def test_figures_are_never_rounded_to_none_or_all():
    assert [percent(fraction) for fraction in (0, 0.001, 0.5, 0.999, 1)] == ["0%", "<1%", "50%", ">99%", "100%"]
    assert [amount(value) for value in (12669.4, 99.99, 4.2, 3, 2e-7, np.nan)] == [
        "12,669",
        "100",
        "4.20",
        "3",
        "2.00e-07",
        "–",
    ]


def test_what_every_row_has_describes_no_part():
    basis, codes = np.array([[9, 2, 0, 0], [9, 0, 2, 0]]), np.tile(np.eye(2, dtype=np.uint8), (5, 1))
    assert titles(usage_of(codes @ basis, codes, basis), "Feature") == ["b", "c"]


def test_the_rows_in_no_part_are_told_by_their_real_contrast_and_not_by_their_largest_values():
    rng, codes = np.random.default_rng(0), np.arange(400)[:, None] % 2
    years, friends = rng.integers(2006, 2010, 400), rng.integers(100, size=400)
    values = np.column_stack(
        [years, friends, rng.random(400) + codes[:, 0], 2010 - rng.random(400) * (1 + codes[:, 0])]
    )
    found = parts.idle_features(usage_of(values, codes, np.ones((1, 4)), batch=400))
    assert [(line.name, line.weight > 0) for line in found[:2]] == [("c", False), ("d", True)]


@given(st.floats(1e-3, 1e5), st.floats(1e-4, 1))
def test_rounding_two_compared_values_never_more_than_doubles_their_difference(value, fraction):
    first, second = (float(text.replace(",", "")) for text in apart(value, value * (1 + fraction)))
    assert 0 <= second - first <= 2.001 * value * fraction


def test_close_values_keep_the_decimals_that_tell_them_apart():
    assert apart(2007.49, 2007.51) == ("2,007.49", "2,007.51")
    assert apart(0.004, 0.001, are_fractions=True) == ("0.4%", "0.1%")
    assert (apart(1700, 879.3), apart(3, 3), apart(0, np.nan)) == (("1,700", "879"), ("3", "3"), ("0", "–"))


def test_a_replay_keeps_only_frames_that_differ():
    start, end = torch.zeros(2, 3), torch.ones(2, 3)
    assert list(replay.changes({0: end, 1: end + 0.01, 2: end})) == [2]
    assert list(replay.changes({0: start, 1: end / 2, 2: end - 0.01, 3: end})) == [0, 1, 3]
