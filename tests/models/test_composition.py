"""Features and heads in pairs that no preset has."""

import itertools
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from sklearn.datasets import load_digits
from sklearn.neighbors import NearestCentroid

from qnbmf import features, heads
from qnbmf.cli import main
from qnbmf.core import Batch, factorize
from qnbmf.datamodules import ArrayDataModule, DigitsDataModule
from qnbmf.errors import InputError
from qnbmf.models import NBMF, Model
from qnbmf.training import Trainer, silent_trainer
from tests.photos.examples import TINY, shared_weights

DIGITS = load_digits()
IMAGES, LABELS = DIGITS.images[DIGITS.target < 3][:120], DIGITS.target[DIGITS.target < 3][:120]
NEW, NEW_LABELS = torch.tensor(IMAGES[90:]), torch.tensor(LABELS[90:])


class Powers(features.Features):
    def __init__(self, exponent=1.0):
        super().__init__()
        self.exponent = exponent

    def forward(self, samples):
        return samples**self.exponent

    def inverse(self, rows):
        return rows ** (1 / self.exponent)


class NearestCode(heads.Head):
    def build(self, sizes):
        self.register_buffer("means", torch.zeros(sizes.classes, sizes.pooled))

    def fit(self, data, encode):
        codes, labels = map(torch.cat, zip(*((encode(rows).pooled, labels) for rows, labels, _ in data), strict=True))
        self.means.copy_(torch.stack([codes[labels == label].mean(dim=0) for label in range(len(self.means))]))

    def forward(self, encoded, coder):
        return -torch.cdist(encoded.pooled, self.means)


FEATURES = {
    "cells": lambda: None,
    "profiles": features.Profiles,
    "embedding": features.Embedding,
    "columns": features.Columns,
    "blurred powers": lambda: [features.Blur(0.5), Powers(0.5)],
    "patches": lambda: features.Patches(3, 500, side=8, windows=2),
    "tokens": lambda: features.Tokens(TINY, shared_weights(), side=32),
}
HEADS = {
    "none": lambda: None,
    "ridge": heads.Ridge,
    "kernel": heads.KernelRidge,
    "nearest": NearestCode,
    "labels": lambda: heads.LabelColumns(2.0),
    "residual": heads.ClassResidual,
    "blend": heads.LogisticBlend,
    "least squares": heads.LeastSquares,
}
OF_WHOLE_SAMPLES = ["labels", "residual", "blend", "least squares"]
REFUSED = dict.fromkeys(itertools.product(["patches", "tokens"], OF_WHOLE_SAMPLES), "one row for each sample")
REFUSED["embedding", "blend"] = "keep the columns apart"


def composed(step, head):
    signed = step in {"embedding", "tokens"}
    return NBMF(6, steps=10, features=FEATURES[step](), head=HEADS[head](), signed=signed)


def fit(model, epochs=2, path=None):
    (trainer := silent_trainer(max_epochs=epochs)).fit(model, ArrayDataModule(IMAGES[:90], LABELS[:90]), ckpt_path=path)
    trainer.save_checkpoint(f"{epochs}.ckpt")
    return model


@pytest.mark.parametrize(("step", "head"), [pair for pair in itertools.product(FEATURES, HEADS) if pair not in REFUSED])
def test_any_pair_trains_loads_and_explains(step, head):
    outputs = (model := fit(composed(step, head)))(NEW)
    torch.testing.assert_close((loaded := Model.load_from_checkpoint("2.ckpt"))(NEW), outputs, rtol=0, atol=0)
    assert loaded.components.shape == (outputs["codes"].shape[1], loaded.part_schema.features)
    assert ("probabilities" in outputs) == model.head.classifies
    if "probabilities" in outputs and step != "tokens":  # That backbone is not trained.
        assert (outputs["probabilities"].argmax(dim=1) == NEW_LABELS).float().mean() > 0.6
    told = loaded.explain(NEW)
    assert ("margin" in told) == (loaded.explains.decisions is not None)
    if "margin" in told:
        terms = [told[name] for name in ("contributions", "brightness", "by_value", "by_parts", "bias") if name in told]
        first, second = outputs["probabilities"].double().topk(2).values.T
        total = sum(term.reshape(len(NEW), -1).sum(dim=1) for term in terms)
        np.testing.assert_allclose(total, (first / second).log(), atol=1e-3)


@pytest.mark.parametrize(
    ("step", "head"), [("patches", "ridge"), ("cells", "ridge"), ("profiles", "kernel"), ("blurred powers", "nearest")]
)
def test_a_pair_resumes_exactly_and_the_command_predicts_with_it(step, head):
    fit(composed(step, head), 1)
    whole, resumed = fit(composed(step, head)), fit(Model.load_from_checkpoint("1.ckpt"), path="1.ckpt")
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=0)
    np.save("new.npy", NEW)
    main(["predict", "new.npy", "--ckpt_path", "2.ckpt", "--out", "answers"])
    written = pd.read_csv("answers/predictions.csv").iloc[:, -3:]
    np.testing.assert_allclose(written, whole(NEW)["probabilities"], atol=1e-3)


def test_a_users_features_and_head_do_what_the_steps_do_by_hand():
    model = fit(NBMF(6, steps=10, features=Powers(0.5), head=NearestCode()))
    roots = (torch.tensor(IMAGES[:90]).float().flatten(1) / 16) ** 0.5
    factors = factorize(roots, 6, epochs=2, steps=10, scaling="none")
    torch.testing.assert_close(model.basis.detach(), factors.basis)
    outputs = model(NEW)
    expected = NearestCentroid().fit(factors.codes, LABELS[:90]).predict(outputs["codes"].float())
    assert outputs["probabilities"].argmax(dim=1).tolist() == expected.tolist()
    torch.testing.assert_close(
        model.reconstruct(NEW).flatten(1).float(), 16 * (outputs["codes"].float() @ factors.basis) ** 2
    )


@pytest.mark.parametrize(("step", "head"), REFUSED)
def test_a_pair_that_cannot_work_is_refused(step, head):
    with pytest.raises(InputError, match=REFUSED[step, head]):
        fit(composed(step, head))


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (lambda: {"features": [features.Patches(), features.Blur()]}, "must come last"),
        (lambda: {"features": features.Embedding()}, "signed=True"),
        (lambda: {"features": features.Columns(), "scaling": "none"}, "minmax"),
        (lambda: {"features": [features.Embedding(), features.Profiles()], "signed": True}, "negative"),
        (lambda: {"head": heads.ClassResidual(), "offset": True}, "no offset"),
        (lambda: {"head": heads.ClassResidual(), "subset_steps": 4}, "one basis"),
        (lambda: {"features": features.Embedding(), "head": heads.LogisticBlend()}, "columns apart"),
        (lambda: {"features": features.Profiles}, "instance"),
        (lambda: {"head": torch.nn.Linear(6, 3)}, "Head"),
        (lambda: {"features": Powers(torch.nn.Identity())}, "plain data"),
    ],
)
def test_other_mistakes_are_named_before_any_training(arguments, complaint):
    def annealer(batch):
        pytest.fail("The annealer was called.")

    with pytest.raises(InputError, match=complaint):
        Trainer(max_epochs=1).fit(NBMF(annealer=annealer, **arguments()), ArrayDataModule(IMAGES, LABELS))


def test_a_config_names_features_and_a_head():
    steps = [{"class_path": "qnbmf.features.Blur", "init_args": {"sigma": 0.5}}, "qnbmf.features.Profiles"]
    arguments = {"rank": 6, "steps": 10, "features": steps, "head": {"class_path": "Ridge", "init_args": {"ridge": 2}}}
    data = {"class_path": "DigitsDataModule", "init_args": {"train_size": 60, "val_size": 0, "seed": 0}}
    config = {"model": {"class_path": "NBMF", "init_args": arguments | {"seed": 0}}, "data": data}
    Path("pair.yaml").write_text(yaml.safe_dump(config))
    main(["fit", "--config=pair.yaml", "--trainer.max_epochs=1"])
    (saved,) = Path().rglob("last.ckpt")
    main(["fit", f"--config={saved.parents[1] / 'config.yaml'}", f"--ckpt_path={saved}", "--trainer.max_epochs=2"])
    model = NBMF(6, steps=10, features=[features.Blur(0.5), features.Profiles()], head=heads.Ridge(2), seed=0)
    silent_trainer(max_epochs=2).fit(model, DigitsDataModule(**data["init_args"]))
    torch.testing.assert_close(Model.load_from_checkpoint(max(Path().rglob("last.ckpt")))(NEW), model(NEW))


@pytest.mark.parametrize("name", ["planted.Powers", "planted", "Linear"])
def test_a_checkpoint_never_imports_the_features_that_it_names(name, monkeypatch):
    fit(composed("blurred powers", "none"), 1)
    Path("planted.py").write_text("open('imported', 'w').close()")
    monkeypatch.syspath_prepend(".")
    (checkpoint := torch.load("1.ckpt"))["qnbmf"]["pieces"]["features"][1]["name"] = name
    checkpoint["hyper_parameters"]["head"] = {"class_path": "planted.Head"}
    torch.save(checkpoint, "other.ckpt")
    with pytest.raises(InputError, match="has been imported"):
        Model.load_from_checkpoint("other.ckpt")
    np.save("new.npy", NEW)
    with pytest.raises(SystemExit):
        main(["predict", "new.npy", "--ckpt_path", "other.ckpt", "--out", "answers"])
    assert "planted" not in sys.modules
    assert not Path("imported").exists()


def test_a_subclass_that_makes_its_own_rows_logs_their_error_under_its_own_tag():
    class RootNBMF(NBMF):
        def training_batch(self, rows, labels, first):
            return Batch(rows.sqrt(), first)

        def infer(self, rows):
            return super().infer(rows.sqrt())

        def decode(self, outputs):
            return super().decode(outputs).square()

    data, trainer = DigitsDataModule(train_size=300, test_size=50), silent_trainer(max_epochs=3)
    trainer.fit(model := RootNBMF(rank=16), data)
    assert "train/features_error" in trainer.callback_metrics
    assert "train/relative_error" not in trainer.callback_metrics
    samples = data.splits["test"][:][0]
    error = float((samples - model.reconstruct(samples)).norm() / samples.norm())
    assert trainer.test(model, data, verbose=False)[0]["test/relative_error"] == pytest.approx(error, rel=1e-4)
    assert error < 0.4
