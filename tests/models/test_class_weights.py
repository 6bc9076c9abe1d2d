from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.utils.class_weight import compute_class_weight

from qnbmf.cli import main
from qnbmf.datamodules import ArrayDataModule
from qnbmf.errors import InputError
from qnbmf.estimators import PartsClassifier
from qnbmf.models import FCNN, NBMF, Model
from qnbmf.training import silent_trainer
from tests.models.examples import SMALL_MODELS

LABELS = np.repeat([0, 1, 2], [24, 8, 4])
IMAGES = np.random.default_rng(0).random((36, 1, 8, 8), np.float32) * (1 + LABELS[:, None, None, None] / 8) / 1.25


def overlapping(count, seed):
    """Return rows in which the rare class, a tenth of them, lies 1.5 deviations from the common one."""
    labels = (np.arange(count) % 10 == 0).astype(int)
    return np.random.default_rng(seed).normal(size=(count, 2)) + [[1.5, 0]] * labels[:, None], labels


@pytest.mark.parametrize("name", ["NBMFClassifier", "NMFClassifier", "TableNBMF", "PatchNBMF", "ConceptNBMF"])
def test_the_weights_multiply_the_probabilities_once_and_are_saved(name):
    found = []
    for class_weight in (None, "balanced"):
        model, trainer = SMALL_MODELS[name](class_weight=class_weight), silent_trainer(max_epochs=2)
        trainer.fit(model, ArrayDataModule(IMAGES, LABELS, val_size=0))
        trainer.save_checkpoint("model.ckpt")
        found.append(Model.load_from_checkpoint("model.ckpt")(torch.tensor(IMAGES))["probabilities"].numpy())
    expected = found[0] * compute_class_weight("balanced", classes=np.arange(3), y=LABELS)
    assert found[1] == pytest.approx(expected / expected.sum(axis=1, keepdims=True), abs=1e-5)


def test_balanced_classes_bring_the_rare_one_near_the_best_possible_recall():
    (X, y), (new, truth) = overlapping(600, 0), overlapping(4000, 1)
    plain, balanced, by_hand = (
        PartsClassifier(class_weight=weights, random_state=0, max_iter=2).fit(X, 1.0 * y).predict(new)
        for weights in (None, "balanced", {np.int64(1): 9})
    )
    assert (balanced == by_hand).all()
    assert plain[truth == 1].mean() < 0.4
    # The best rule cuts midway, and is right in Φ(0.75) = 77% of each class.
    assert [(balanced == truth)[truth == label].mean() for label in (0, 1)] == pytest.approx([0.77, 0.77], abs=0.08)


@pytest.mark.parametrize(
    ("class_weight", "message"),
    [("even", "must be None"), ({0: -1}, "at least 0"), ({"o": 2}, r"names \['o'\]"), ({0: 0, 1: 0}, "every class")],
)
def test_weights_that_mean_nothing_are_refused(class_weight, message):
    with pytest.raises(InputError, match=message):
        PartsClassifier(class_weight=class_weight).fit(*overlapping(40, 0))


@pytest.mark.parametrize(
    ("class_weight", "expected"), [("balanced", [1 / 3] * 3), ({2: 3}, [24 / 44, 8 / 44, 12 / 44])]
)
def test_a_network_that_sees_nothing_learns_the_weighted_frequencies(class_weight, expected):
    model = FCNN((), optimizer=lambda weights: torch.optim.SGD(weights, lr=1.0), class_weight=class_weight)
    silent_trainer(max_epochs=40).fit(model, ArrayDataModule(np.ones((36, 1)), LABELS, val_size=0, batch_size=36))
    assert model(torch.ones(1, 1))["probabilities"][0].tolist() == pytest.approx(expected, abs=0.01)


def test_a_model_without_classes_refuses_their_weights():
    with pytest.raises(InputError, match="gives no classes"):
        silent_trainer(max_epochs=1).fit(NBMF(2, class_weight="balanced"), ArrayDataModule(IMAGES, LABELS))


def test_the_command_weighs_the_baselines_too_and_leads_with_the_score_that_it_aims_at(capsys, monkeypatch):
    monkeypatch.setattr("qnbmf.workflows.baselines._NETWORK_STEPS", 200)
    X, y = overlapping(800, 0)
    pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "kind": np.array(["ok", "bad"])[y]}).to_csv("t.csv", index=False)
    scores, printed = [], []
    for out, option in (("plain", ""), ("even", "--balanced")):
        main(f"classify t.csv --label kind --epochs 1 --test-size 0.5 --out {out} {option}".split())
        scores.append(pd.read_csv(f"{out}/scores.csv")["balanced_accuracy"][:-1])
        printed.append(" ".join(capsys.readouterr().out.split()))
    assert (scores[1] > scores[0]).all()
    assert ["--balanced makes" in text for text in printed] == [True, False]
    assert ["held-out samples balanced accuracy" in text for text in printed] == [False, True]
    assert "class_weight: balanced" in Path("even/config.yaml").read_text()
