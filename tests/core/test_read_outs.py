"""Kernel ridge regression and calibration, against scikit-learn and brute force."""

import numpy as np
import pytest
import torch
from sklearn import kernel_ridge
from sklearn.metrics.pairwise import rbf_kernel
from torch.nn import functional

from qnbmf.features import Encoded
from qnbmf.heads import KernelRidge, Sizes
from qnbmf.heads.calibration import Calibration


@pytest.fixture
def problem():
    generator = torch.Generator().manual_seed(0)
    features = functional.normalize(torch.rand(30, 6, generator=generator))
    (head := KernelRidge(0.1)).build(Sizes(classes=2, features=6, width=6, rank=6, pooled=6))
    return features, torch.randn(30, 2, generator=generator).double(), head


def scores_of(head, features):
    return head(Encoded(features, features, features), None)


def test_ridge_and_its_held_out_scores_match_scikit_learn(problem):
    features, targets, ours = problem
    groups = torch.tensor([4, 0, 2, 1, 3]).repeat_interleave(torch.tensor([3, 1, 14, 3, 9]))
    held_out = ours.regress(features, targets, None, groups)
    theirs = kernel_ridge.KernelRidge(0.1, kernel="rbf", gamma=float(ours.gamma) / 2)
    np.testing.assert_allclose(scores_of(ours, features), theirs.fit(features, targets).predict(features), atol=1e-3)
    for own in groups == torch.arange(5)[:, None]:
        expected = theirs.fit(features[~own], targets[~own]).predict(features[own])
        np.testing.assert_allclose(held_out[own], expected, atol=1e-3)


def test_samples_beyond_the_landmarks_count_as_in_least_squares(problem, monkeypatch):
    monkeypatch.setattr("qnbmf.heads.kernel_ridge._STRIP", 5)
    features, targets, ours = problem
    rest = zip(features[12:].split(7), targets[12:].split(7), strict=True)
    held_out = ours.regress(features[:12], targets[:12], rest, torch.arange(12) // 2)
    kernel = rbf_kernel(features.double(), features[:12].double(), gamma=float(ours.gamma) / 2)

    def predictions(first):
        return kernel @ np.linalg.solve(
            kernel[first:].T @ kernel[first:] + 0.1 * kernel[:12], kernel[first:].T @ targets[first:].numpy()
        )

    np.testing.assert_allclose(scores_of(ours, features), predictions(0), atol=1e-3)
    np.testing.assert_allclose(held_out[:2], predictions(2)[:2], atol=1e-3)


def test_secant_gradients_give_the_whole_lead_over_the_rival(problem):
    features, targets, read_out = problem
    read_out.regress(features, targets, None, torch.arange(30))
    ones, lead = torch.ones(30, dtype=torch.long), torch.tensor([-1.0, 1]).double()
    terms = read_out.secant_gradients(features, ones, 1 - ones) * features
    baseline = (read_out.gamma * (features @ features.mean(dim=0) - 1)).exp() * (read_out.weights @ lead).sum()
    np.testing.assert_allclose(terms.sum(dim=1), scores_of(read_out, features) @ lead - baseline, atol=1e-4)


def test_the_temperature_and_the_bias_that_drew_the_labels_are_found():
    generator = torch.Generator().manual_seed(0)
    scores, bias = torch.randn(20_000, 4, generator=generator), torch.tensor([2.0, 0, -0.5, -1.5])
    labels = torch.multinomial((2.5 * scores + bias).softmax(dim=1), 1, generator=generator)[:, 0]
    (calibration := Calibration(4)).fit(scores, labels, labels.bincount())
    assert calibration.inverse_temperature == pytest.approx(2.5, rel=0.05)
    np.testing.assert_allclose(calibration.bias - calibration.bias.mean(), bias, atol=0.1)


def test_scores_that_say_nothing_give_the_classes_frequencies():
    labels, scores = torch.tensor([0] * 900 + [1] * 96 + [2] * 4), torch.randn(1000, 3, generator=torch.manual_seed(0))
    (calibration := Calibration(3)).fit(scores, labels, labels.bincount())
    np.testing.assert_allclose(calibration(scores).mean(dim=0), [0.9, 0.096, 0.004], atol=0.002)


def test_eight_right_answers_give_nine_tenths():
    scores, labels = torch.eye(2).repeat(4, 1), torch.arange(2).repeat(4)
    (calibration := Calibration(2)).fit(scores, labels, labels.bincount())
    assert calibration(scores)[0, 0] == pytest.approx(0.9, abs=1e-4)
