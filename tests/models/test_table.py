import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression

from qnbmf.datamodules import ArrayDataModule
from qnbmf.models import TableNBMF
from qnbmf.training import silent_trainer


def trained(table, labels):
    model = TableNBMF(6, steps=20)
    silent_trainer(max_epochs=2).fit(model, ArrayDataModule(table, labels, nan_is_missing=True))
    return model.eval()


def accuracy(model, table, labels):
    return (model(torch.tensor(table))["probabilities"].argmax(dim=1).numpy() == labels).mean()


def test_many_weak_trends_are_read_as_well_as_by_logistic_regression():
    rng = np.random.default_rng(0)
    table = rng.normal(size=(2400, 20)) + rng.normal(size=(2400, 1)) * 3
    labels = (table @ np.tile([1, -1], 10) > 0).astype(int)
    peer = LogisticRegression().fit(table[:400], labels[:400]).score(table[400:], labels[400:])
    assert accuracy(trained(table[:400], labels[:400]), table[400:], labels[400:]) > peer - 0.02


def test_values_that_count_only_together_are_found_and_named_and_add_up_to_the_margin():
    rng = np.random.default_rng(0)
    signs = rng.choice([-1, 1], (400, 2))
    table = np.column_stack([signs + 0.2 * rng.normal(size=(400, 2)), 100 * rng.random(400)])
    labels, table[::9, 2] = (signs[:, 0] == signs[:, 1]).astype(int), np.nan
    model = trained(table[:300], labels[:300])
    assert accuracy(model, table[300:], labels[300:]) > 0.9
    told = model.explain(new := torch.tensor(table[300:]))
    by_feature, likeliest = told["by_value"] + told["by_parts"], model(new)["probabilities"].double().topk(2).values
    margins = (likeliest[:, 0] / likeliest[:, 1]).log()
    assert (by_feature.sum(dim=1) + told["bias"]).numpy() == pytest.approx(margins.numpy(), abs=1e-3)
    assert by_feature.abs().mean(dim=0).argmin() == 2
    assert not by_feature[new.isnan()].any()
