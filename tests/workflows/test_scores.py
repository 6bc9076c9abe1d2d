import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from qnbmf.datamodules import ArrayDataModule
from qnbmf.workflows.baselines import score_baselines
from qnbmf.workflows.scores import score


@given(st.integers(0, 10**6), st.integers(2, 5))
def test_scores_are_those_of_scikit_learn(seed, classes):
    rng = np.random.default_rng(seed)
    labels = np.concatenate([np.arange(classes), rng.choice(classes, 40, p=rng.dirichlet(np.ones(classes)))])
    evidence = rng.integers(4, size=(len(labels), classes)) + np.eye(classes)[labels]  # With ties.
    ours = score("model", labels, evidence, 0)
    assert ours.balanced_accuracy == pytest.approx(metrics.balanced_accuracy_score(labels, evidence.argmax(axis=1)))
    assert ours.accuracy == pytest.approx(metrics.accuracy_score(labels, evidence.argmax(axis=1)))
    assert ours.auc == pytest.approx(metrics.roc_auc_score(np.eye(classes)[labels], evidence))


def test_the_margin_covers_the_true_balanced_accuracy_about_19_times_in_20():
    rng, labels = np.random.default_rng(0), np.repeat([0, 1], [80, 25])
    draws = (np.where(rng.random(105) < np.where(labels, 0.7, 0.9), labels, 1 - labels) for _ in range(400))
    scores = [score("model", labels, np.eye(2)[guesses], 0) for guesses in draws]
    assert 0.91 < np.mean([abs(found.balanced_accuracy - 0.8) < found.margin for found in scores]) < 0.98


def test_baselines_learn_what_they_can_despite_gaps_and_a_class_of_one():
    rng = np.random.default_rng(0)
    points = rng.uniform(-1, 1, (400, 3))
    labels = np.where(points[:, 0] * points[:, 1] > 0, "even", "odd")  # No line parts these.
    labels[0], points[::7, 2] = "lone", np.nan
    data = ArrayDataModule(points * [1, 1000, 1], labels, nan_is_missing=True, test_size=0.25)
    data.setup()
    scores = {found.model: found.balanced_accuracy for found in score_baselines(data)[0]}
    assert min(scores["RBF SVM"], scores["FCNN"], scores["Gradient boosting"]) > 0.85
    assert scores["Logistic regression"] < 0.7
    assert scores["Commonest class"] == 0.5


def baselines(samples, labels, monkeypatch, **settings):
    monkeypatch.setattr("qnbmf.workflows.baselines._NETWORK_STEPS", 1)
    data = ArrayDataModule(samples, labels, test_size=0.25, **settings)
    data.setup()
    scores, notes = score_baselines(data)
    return {found.model: found.accuracy for found in scores}, " ".join(notes)


def test_baselines_that_grow_with_the_classes_are_left_out_for_very_many(monkeypatch):
    rng, labels = np.random.default_rng(0), np.arange(480) % 120
    scores, notes = baselines(rng.random((120, 20))[labels] + 0.01 * rng.random((480, 20)), labels, monkeypatch)
    assert list(scores) == ["Logistic regression", "FCNN", "Commonest class"]
    assert scores["Logistic regression"] > 0.9
    assert "RBF SVM, Gradient boosting" in notes


def test_baselines_see_large_images_shrunk(monkeypatch):
    labels, images = np.arange(16) % 2, np.random.default_rng(0).random((16, 3, 128, 256), np.float32) / 2
    images[labels == 1, :, :40] += 0.3
    scores, notes = baselines(images, labels, monkeypatch, augment=1)
    assert scores["RBF SVM"] == 1
    assert "at 45×90 pixels" in notes


def test_baselines_see_the_columns_of_a_wide_table_that_vary_most_in_any_unit(monkeypatch):
    monkeypatch.setattr("qnbmf.workflows.baselines._MOST_FEATURES", 3)
    labels, table = np.arange(80) % 2, 1000.0 * (np.random.default_rng(0).random((80, 50)) < 0.05)
    table[:, 31] = 0.001 * labels
    scores, notes = baselines(table, labels, monkeypatch)
    assert scores["Logistic regression"] == 1
    assert "3 of 50 features" in notes
