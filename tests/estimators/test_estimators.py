import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits, load_iris, make_blobs
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, check_estimator

from qnbmf.annealers import ExactSolver
from qnbmf.datamodules import PlantedDataModule
from qnbmf.estimators import BinaryFactorizer, PartsClassifier, QuantumClusterer
from qnbmf.models.patch import PatchNBMF

PLANTED = PlantedDataModule(120, 12, 3, noise=0.01)
QUICK = [BinaryFactorizer(2, max_iter=1), PartsClassifier(max_iter=1), QuantumClusterer(3)]


def factorizer(rank=3, **settings):
    return BinaryFactorizer(rank, random_state=0, max_iter=4, **settings)


@pytest.mark.parametrize("estimator", QUICK, ids=repr)
def test_scikit_learns_checks_pass(estimator, monkeypatch):
    monkeypatch.setattr("qnbmf.workflows.recipes._MOST_STEPS", 6)  # They make many fits, and judge the interface.
    monkeypatch.setattr("qnbmf.workflows.recipes._TABLE_SEARCH", (2, 6))
    results = check_estimator(estimator, on_skip=None)
    check_dataframe_column_names_consistency(type(estimator).__name__, estimator)
    assert sum(result["status"] == "passed" for result in results) > 40


@pytest.mark.parametrize("estimator", QUICK, ids=repr)
def test_estimators_print_nothing_and_leave_no_files(estimator, capfd, caplog, recwarn, tmp_path):
    fitted = pickle.loads(pickle.dumps(estimator)).fit(PLANTED.data, PLANTED.codes[:, 0])
    fitted.score(PLANTED.data, PLANTED.codes[:, 0])
    assert capfd.readouterr() == ("", "")
    assert not caplog.records
    assert not recwarn.list
    assert not list(tmp_path.iterdir())


def test_codes_do_not_depend_on_the_route_the_unit_or_the_container():
    X = np.random.default_rng(0).lognormal(size=(60, 7)) * np.geomspace(1, 1000, 7)
    codes = factorizer().fit_transform(X)
    assert set(np.unique(codes)) == {0, 1}
    assert np.array_equal(factorizer().fit(X).transform(X), codes)
    for same in (256 * X, sparse.coo_matrix(X), pd.DataFrame(X)):
        assert np.array_equal(factorizer().fit_transform(same), codes)
    named = pd.DataFrame(X, columns=list("abcdefg"))
    assert np.array_equal(factorizer().fit_transform(named), factorizer().fit_transform(named * 2.0 ** np.arange(7)))


def test_multiples_of_one_sample_are_reconstructed_in_their_own_units():
    X = np.array([[1, 3], [2, 6], [0, 0]])
    fitted = BinaryFactorizer(2, random_state=0).fit(X)
    codes = fitted.transform(X)
    assert codes @ fitted.components_ == pytest.approx(X, rel=0.01)
    assert fitted.inverse_transform(codes) == pytest.approx(X, rel=0.01)


def test_missing_cells_are_filled_in_even_if_training_had_none():
    gaps = np.random.default_rng(1).random(PLANTED.data.shape) < 0.15
    gapped = np.where(gaps, np.nan, PLANTED.data)
    for training in (gapped, PLANTED.data):
        fitted = factorizer().fit(training)
        guesses = fitted.inverse_transform(fitted.transform(gapped))
        assert np.abs(guesses - PLANTED.data)[gaps].mean() < 0.05


def test_the_score_is_minus_the_mean_squared_error():
    fitted = factorizer(2).fit(PLANTED.data)
    error = ((fitted.transform(PLANTED.data) @ fitted.components_ - PLANTED.data) ** 2).mean()
    assert fitted.score(PLANTED.data) == pytest.approx(-error, rel=1e-4)


def test_a_negative_cell_is_named_and_the_failed_fit_leaves_no_model():
    frame = pd.DataFrame({"Milk": [1.0, 2.0, 3.0], "Tea": [1.0, -4.0, 0.0]})
    fitted = factorizer(2, scaling="max").fit(frame.abs()[["Tea"]])
    with pytest.raises(ValueError, match='row 1, column "Tea" is -4'):
        fitted.fit(frame)
    with pytest.raises(NotFittedError):
        fitted.transform(frame.abs())
    for scaling in ("minmax", "auto"):
        signed = factorizer(3, scaling=scaling).fit(frame)
        assert signed.inverse_transform(signed.transform(frame)) == pytest.approx(frame.to_numpy(), abs=0.2)


@pytest.mark.parametrize(
    "settings",
    [{"n_components": 0}, {"n_components": 2.5}, {"max_iter": 0}, {"scaling": "?"}, {"kind": "?"}, {"n_init": 0}],
)
def test_a_bad_setting_is_named(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        BinaryFactorizer(**settings).fit(PLANTED.data)


def test_the_given_annealer_finds_the_codes():
    rows = []

    def annealer(batch):
        rows.append(len(batch))
        return ExactSolver()(batch)

    factorizer(annealer=annealer).fit(PLANTED.data).transform(PLANTED.data[:7])
    assert rows == [120] * 4 + [7]


def test_a_grid_search_over_a_pipeline_finds_the_planted_rank_and_survives_pickle():
    labels = PLANTED.codes @ [1, 2, 4]
    pipeline = make_pipeline(factorizer(), LogisticRegression(C=100))
    search = GridSearchCV(pipeline, {"binaryfactorizer__n_components": np.array([1, 3])}, cv=2)
    search.fit(PLANTED.data, labels)
    assert search.best_params_ == {"binaryfactorizer__n_components": 3}
    assert np.array_equal(pickle.loads(pickle.dumps(search)).predict(PLANTED.data), labels)


def test_a_pickle_holds_no_training_data():
    X = np.random.default_rng(0).random((2000, 50))
    assert len(pickle.dumps(factorizer().fit(X))) < X.nbytes / 10


def test_the_classifier_takes_standardized_tables_and_named_classes():
    iris = load_iris(as_frame=True)
    X, X_test, y, y_test = train_test_split(iris.data, iris.target_names[iris.target], random_state=0)
    pipeline = make_pipeline(StandardScaler(), PartsClassifier(random_state=0)).fit(X, y)
    assert pipeline.score(X_test, y_test) > 0.85


def test_flat_images_and_stacks_of_them_get_the_same_patch_classifier():
    digits = load_digits(n_class=3)
    settings = {"random_state": 0, "n_components": 16, "max_iter": 1}
    flat = PartsClassifier((8, 8), **settings).fit(digits.data[:30], digits.target[:30])
    stacked = PartsClassifier(**settings).fit(digits.images[:30], digits.target[:30])
    assert isinstance(flat.model_, PatchNBMF)
    assert flat.score(digits.data[30:130], digits.target[30:130]) > 0.9
    assert np.array_equal(flat.predict_proba(digits.data[30:50]), stacked.predict_proba(digits.images[30:50]))
    with pytest.raises(ValueError, match=r"not images of shape \(7, 7\)"):
        PartsClassifier((7, 7)).fit(digits.data, digits.target)


@pytest.mark.parametrize("offset", [0, 1e9])
def test_exact_circuits_give_lloyds_algorithm(offset):
    X = make_blobs(200, 3, centers=4, cluster_std=3, random_state=0)[0] + offset
    ours, theirs = QuantumClusterer(4, X[:4], tol=0).fit(X), KMeans(4, init=X[:4], tol=0).fit(X)
    assert np.array_equal(ours.labels_, theirs.labels_)
    assert ours.cluster_centers_ == pytest.approx(theirs.cluster_centers_, rel=0, abs=1e-4)
    assert ours.inertia_ == pytest.approx(theirs.inertia_, rel=1e-5)
    assert ours.transform(X) == pytest.approx(np.linalg.norm(X[:, None] - ours.cluster_centers_, axis=2), abs=1e-3)


def test_shots_add_noise_that_follows_the_seed():
    X = make_blobs(100, centers=3, random_state=0)[0]
    first, again, exact = (QuantumClusterer(3, X[:3], shots, 0).fit(X).labels_ for shots in (8, 8, None))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, exact)
