"""What `BinaryFactorizer` finds in tables of each kind, and which parts it trusts."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, sparse
from sklearn.datasets import load_digits, load_wine

from qnbmf.annealers import ExactSolver
from qnbmf.core import factorize
from qnbmf.datamodules import PlantedDataModule, samples
from qnbmf.estimators import BinaryFactorizer, PartsClassifier
from qnbmf.structure.stability import matched_jaccard
from tests.structure.tables import baskets, f1, grouped_counts, marked_counts


def fit(X, rank=3, **settings):
    return BinaryFactorizer(rank, 0, **settings).fit(X)


def clustered(X, rank=3, **settings):
    return fit(X, rank, **{"kind": "counts", "exclusive": True, "n_init": 3} | settings)


def test_the_default_is_nbmf_with_several_parts_in_a_row_and_no_offset():
    X = load_digits().data
    codes = (fitted := fit(X, 16)).transform(X)
    assert np.linalg.norm(X - codes @ fitted.components_) < 0.335 * np.linalg.norm(X)
    assert fitted.components_.min() >= 0
    assert codes.sum(axis=1).mean() > 4


@pytest.mark.parametrize(("shape", "noise"), [((300, 30, 4), 0.2), ((200, 8, 6), 0.05), ((600, 80, 24), 0.05)])
@pytest.mark.parametrize("shift", [0, -1])
def test_planted_sums_come_back(shape, noise, shift):
    planted = PlantedDataModule(*shape, noise=noise)
    codes = fit(planted.data + shift, shape[2]).transform(planted.data + shift)
    agreement = np.abs(np.corrcoef(codes.T, planted.codes.T)[: shape[2], shape[2] :])  # With an offset, 0 may mean 1.
    assert agreement.max(axis=0).min() > 0.85
    assert agreement.max(axis=0).mean() > 0.97


@pytest.mark.parametrize("overlap", [0.05, 0.2, 0.5])
def test_profiles_find_rows_in_two_groups(overlap):
    X, groups = marked_counts(overlap)
    assert f1(fit(X, 6, kind="counts").transform(X), groups) > 0.99


@pytest.mark.parametrize("seed", range(2))
def test_separate_groups_come_back_whatever_the_rows_totals_and_their_means_are_the_parts(seed):
    X, groups = grouped_counts(seed)
    X[0] = groups[0] = 0
    codes = (fitted := clustered(X)).transform(X)
    assert matched_jaccard(groups, codes).min() == 1
    assert np.array_equal(fitted.transform(X * np.geomspace(0.1, 1, len(X))[:, None]), codes)
    assert fitted.components_ == pytest.approx(codes.T @ X / codes.sum(axis=0)[:, None], abs=1e-3)
    assert not fitted.intercept_.any()
    assert fitted.verdicts_ == ["trusted"] * 3
    assert fitted.n_iter_ < 5


def test_overlapping_groups_come_back_and_the_parts_are_the_nonnegative_least_squares_fit():
    X, groups = marked_counts(0.3, rank=4)
    codes = (fitted := fit(X, 4, kind="counts")).transform(X)
    assert matched_jaccard(groups, codes).min() > 0.9
    best = np.array([optimize.nnls(np.column_stack([codes, np.ones(len(X))]), column)[0] for column in X.T]).T
    assert np.vstack([fitted.components_, fitted.intercept_]) == pytest.approx(best, abs=0.02)
    assert fitted.inverse_transform(codes) == pytest.approx(codes @ fitted.components_ + fitted.intercept_)


def test_baskets_give_habits_and_not_the_bestseller_and_shuffled_ones_give_nothing():
    X, habits = baskets()
    fitted = fit(X, kind="baskets")
    assert matched_jaccard(habits, fitted.transform(X)).min() > 0.75
    assert fitted.supported_.all()
    assert not fit(np.random.default_rng(0).permuted(X, axis=0), kind="baskets").supported_.any()


def test_measurements_in_any_units_give_the_cultivars_and_a_wild_cell_changes_no_other_row():
    X, cultivars = load_wine(return_X_y=True)
    codes = fit(X, exclusive=True).transform(X)
    assert matched_jaccard(np.eye(3)[cultivars], codes).min() > 0.85
    moved = (X - 100) * np.geomspace(0.1, 10, 13)
    assert np.array_equal(fit(moved, exclusive=True).transform(moved), codes)
    X[5, 8] = 999999
    assert (fitted := fit(X, exclusive=True)).notes_[0].startswith("Sample 5, column 8: 999999")
    assert matched_jaccard(codes, fitted.transform(X)).min() > 0.97


@pytest.mark.parametrize("exclusive", [False, True])
def test_sparse_batches_give_the_same_groups(monkeypatch, exclusive):
    X = np.pad(grouped_counts()[0], [(0, 0), (0, 900)])
    dense = fit(X, kind="counts", exclusive=exclusive)
    monkeypatch.setattr(samples, "_DENSE_CELLS", 0)
    found = fit(sparse.csr_array(X), kind="counts", exclusive=exclusive)
    assert np.array_equal(found.transform(sparse.csr_array(X)), dense.transform(X))
    assert found.components_ == pytest.approx(dense.components_, abs=1e-3)


def test_a_stray_negative_count_is_named():
    X = pd.DataFrame(grouped_counts()[0]).add_prefix("gene ")
    X.iloc[17, 2] = -40
    with pytest.raises(ValueError, match='Sample 17, column "gene 2": -40 is negative'):
        fit(X, kind="counts")
    assert fit(X, kind="auto").kind_ == "plain"


def test_only_the_epochs_call_the_given_annealer_and_a_pickle_keeps_the_verdicts():
    X, rows = grouped_counts()[0], []
    fitted = clustered(X, annealer=lambda batch: rows.append(len(batch)) or ExactSolver()(batch))
    assert fitted.stability_.min() > 0.9
    assert rows == [len(X)] * fitted.n_iter_
    assert np.array_equal(pickle.loads(pickle.dumps(clustered(X))).stability_, fitted.stability_)


def test_groups_learn_from_further_batches():
    X, groups = grouped_counts(samples=300)
    codes = (fitted := clustered(X[:100]).partial_fit(X[100:])).transform(X)
    assert matched_jaccard(groups, codes).min() == 1
    assert fitted.components_ == pytest.approx(codes.T @ X / codes.sum(axis=0)[:, None], abs=1e-3)


def test_restarts_of_a_plain_fit_do_no_worse():
    X = np.random.default_rng(0).random((60, 12))
    once, thrice = (fit(X, 5, kind="plain", n_init=starts, max_iter=4) for starts in (1, 3))
    assert (once.n_iter_, thrice.n_iter_) == (4, 4)
    assert thrice.score(X) >= once.score(X)


@pytest.mark.parametrize("start", ["kmeans", "nmf"])
def test_a_start_finds_separate_groups_before_any_epoch(start):
    X, groups = grouped_counts()
    found = factorize(X / X.sum(axis=1, keepdims=True), 3, start=start, epochs=0)
    assert matched_jaccard(groups, found.codes).min() > 0.95


def test_data_frames_with_text_are_read_as_files_are():
    X, groups = load_wine(return_X_y=True, as_frame=True)
    X = X.assign(id=[f"w{row}" for row in range(len(X))], colour=np.where(X["hue"] > 1, "light", "dark"))
    fitted = fit(X)
    assert list(fitted.feature_names_[-2:]) == ["colour=dark", "colour=light"]
    assert fitted.components_.shape == (3, 15)
    assert np.array_equal(fitted.transform(X.iloc[:5, ::-1]), fitted.transform(X)[:5])
    assert PartsClassifier(random_state=0).fit(X, groups).score(X.iloc[:, ::-1], groups) > 0.9


def guesses_and_means(X, fraction, rank, **settings):
    hidden = np.random.default_rng(1).random(X.shape) < fraction
    fitted = fit(shown := np.where(hidden, np.nan, X), rank, **settings)
    guesses = fitted.inverse_transform(fitted.transform(shown))
    return fitted, guesses, [np.sqrt(np.mean((own - X)[hidden] ** 2)) for own in (guesses, np.nanmean(shown, axis=0))]


def test_guesses_for_noise_are_as_good_as_the_means_and_all_are_in_range():
    X = np.random.default_rng(0).random((300, 6))
    _, _, (ours, means) = guesses_and_means(X, 0.15, 6)
    assert ours < 1.03 * means
    X = PlantedDataModule(200, 10, 5, noise=0.2).data.clip(max=2)
    _, guesses, (ours, means) = guesses_and_means(X, 0.3, 5)
    assert 0 <= guesses.min() < guesses.max() <= 2
    assert ours < 0.8 * means


def test_ratings_beat_a_model_of_biases():
    rng = np.random.default_rng(0)
    biases = 3 + rng.normal(0, 0.4, (400, 1)) + rng.normal(0, 0.4, 100)
    X = biases + rng.choice([-0.6, 0.6], (400, 1)) * rng.choice([-1, 1], 100) + rng.normal(0, 0.3, biases.shape)
    _, _, (ours, _) = guesses_and_means(X, 0.7, 4, kind="ratings")
    assert ours < 0.75 * np.sqrt(np.mean((X - biases) ** 2))
