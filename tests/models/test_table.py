import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import minmax_scale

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


def test_without_tabular_the_parts_add_up_to_the_scaled_columns():
    table, labels = np.random.default_rng(0).random((40, 5)), np.arange(40) % 2
    silent_trainer(max_epochs=1).fit(model := TableNBMF(2, tabular=False, steps=5), ArrayDataModule(table, labels))
    outputs = model(torch.tensor(table))
    residuals = minmax_scale(table) - (outputs["codes"].float() @ model.basis.detach()).numpy()
    errors = outputs["errors"][range(40), outputs["probabilities"].argmax(dim=1)]
    np.testing.assert_allclose(errors, (residuals**2).sum(axis=1), atol=1e-4)
