from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score

from qnbmf.datamodules import ArrayDataModule, DigitsDataModule
from qnbmf.errors import InputError
from qnbmf.familiarity import Draw, Familiarity, held_out_errors
from qnbmf.models import NBMF, ClasswiseNBMF, Model
from qnbmf.proportions import Proportions
from qnbmf.training import silent_trainer
from tests.models.examples import SMALL_MODELS

ROW_MODELS = sorted(SMALL_MODELS.keys() - {"PatchNBMF", "ConceptNBMF"})


def fitted(model, data, labels=None, epochs=3):
    silent_trainer(max_epochs=epochs).fit(model, ArrayDataModule(data, labels))
    return model.eval()


@given(st.integers(0, 1000))
def test_the_leverage_gives_the_errors_of_refits_without_each_row(seed):
    rng = np.random.default_rng(seed)
    codes, rows = (rng.random((40, 4)) < 0.5).astype(float), rng.random((40, 6))

    def error(row, kept):
        parts = np.linalg.solve(codes[kept].T @ codes[kept] + np.eye(4), codes[kept].T @ rows[kept])
        return np.square(rows[row] - codes[row] @ parts).sum()

    inside = np.array([error(row, np.arange(40)) for row in range(40)])
    outside = np.array([error(row, np.arange(40) != row) for row in range(40)])
    found = held_out_errors(torch.tensor(inside), torch.tensor(codes)[:, None], 1.0, 1.0, torch.full((40,), 1e9))
    np.testing.assert_allclose(found, inside * (outside / inside) ** 2, rtol=1e-6)


def test_a_row_that_alone_decides_a_part_counts_with_twice_its_distance_from_the_mean():
    codes = torch.tensor([[1, 0], [1, 0], [1, 0], [0, 1]])[:, None]
    found = held_out_errors(torch.tensor([0.1, 0.1, 0.1, 0.0]), codes, 0.0, 1.0, torch.full((4,), 7.0))
    np.testing.assert_allclose(found, [0.1 * 1.5**4] * 3 + [14], rtol=1e-5)


@given(st.integers(0, 1000))
def test_the_tolerance_is_that_of_ranges_without_each_row(seed):
    rng = np.random.default_rng(seed)
    values = np.column_stack([rng.lognormal(0, 2, 30), rng.standard_t(2, 30), rng.poisson(1, 30) * rng.random(30)])
    values[rng.integers(30), 1] = np.nan

    def excess(row):
        worst = 0.05
        for value, others in zip(values[row], np.delete(values, row, axis=0).T, strict=True):
            low, high, least = np.nanmin(others), np.nanmax(others), others[others > 0].min()
            if low >= 0 and 0 < value < least:
                worst = max(worst, np.log(least / value) / np.log(high / least))
            elif not np.isnan(value):
                worst = max(worst, (value - high) / (high - low), (low - value) / (high - low))
        return worst

    (familiarity := Familiarity()).fit_ranges(torch.tensor(values), torch.tensor(values))
    assert float(familiarity.tolerance) == pytest.approx(2 * max(map(excess, range(30))), rel=1e-5)


@given(st.integers(0, 1000))
def test_the_proportions_residuals_are_those_of_ridge_regressions_without_each_row(seed):
    rng = np.random.default_rng(seed)
    logs = rng.normal(size=(12, 3)) @ rng.normal(size=(3, 3))
    values = np.column_stack([np.exp(logs), rng.normal(size=12) - 1, np.ones(12), np.arange(12) == 3])
    scores = (logs - logs.mean(axis=0)) / logs.std(axis=0)

    def residuals(column, kept):
        others = np.delete(scores, column, axis=1)
        regression = Ridge(12e-3, fit_intercept=False).fit(others[kept], scores[kept, column])
        return scores[:, column] - regression.predict(others)

    deviations = [np.sqrt(np.mean(residuals(column, np.arange(12)) ** 2)) for column in range(3)]
    held_out = [[residuals(column, np.arange(12) != row)[row] for column in range(3)] for row in range(12)]
    found = (proportions := Proportions()).fit(torch.tensor(values))
    np.testing.assert_allclose(found, np.abs(np.divide(held_out, deviations)).max(axis=1), rtol=1e-6)
    assert proportions.columns.tolist() == [0, 1, 2]


@pytest.mark.parametrize("factor", [0.01, 0.1, 10, 100])
def test_a_changed_unit_is_flagged_although_its_values_stay_in_range(factor):
    rng = np.random.default_rng(0)
    sizes = rng.lognormal(0, 4, (900, 1)) * rng.lognormal(0, 0.1, (900, 4)) * [1, 20, 3, 500]
    sizes[rng.random(sizes.shape) < 0.002] = 0
    model, new = fitted(NBMF(2, scaling="columns"), sizes[:600]), torch.tensor(sizes[600:])
    assert model.assess(new).unusual.float().mean() <= 0.05
    new[:, 2] *= factor
    found = model.assess(new)
    assert found.unusual.float().mean() >= 0.95
    assert (found.disproportionate == 2).float().mean() >= 0.8


def test_the_draw_does_not_depend_on_the_batches():
    samples, whole, pieces = torch.arange(3000.0)[:, None], Draw(1, 5), Draw(1, 5)
    whole.add(0, samples)
    for first in range(0, 3000, 700):
        pieces.add(first, samples[first : first + 700])
    assert torch.equal(whole.all_gather()[0], pieces.all_gather()[0])
    assert len(whole.all_gather()[0].unique()) == 1000


@pytest.mark.parametrize("name", ROW_MODELS)
def test_every_model_passes_ordinary_rows_and_flags_a_changed_unit(name):
    data, labels = load_breast_cancer(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(data))
    model, new = fitted(SMALL_MODELS[name](), data[order[:300]], labels[order[:300]], 2), data[order[300:]]
    assert model.assess(torch.tensor(new)).unusual.float().mean() <= 0.05
    for column, factor in [(3, 100), (4, 0.01)]:
        changed = torch.tensor(new)
        changed[:, column] *= factor
        found = model.assess(changed)
        assert found.unusual.float().mean() >= 0.95
        assert found.out_of_range.argmax() == column
        assert (found.worst_column == column).float().mean() >= 0.95


def test_unexplained_is_the_squared_error_over_the_variation_of_the_training_rows():
    data = load_digits().data[:400]
    model, new = fitted(NBMF(10, steps=20), data[:300]), torch.tensor(data[300:]).float()
    expected = (new - model.reconstruct(new)).square().sum(dim=1) / data[:300].var(axis=0).sum()
    np.testing.assert_allclose(model.assess(new).unexplained, expected, rtol=1e-4)


def test_a_class_that_was_left_out_is_less_explained():
    data, labels = load_digits(return_X_y=True)
    known = np.flatnonzero(labels[:1000] != 4)
    model = fitted(ClasswiseNBMF(8, steps=10), data[known], np.unique(labels[known], return_inverse=True)[1])
    assert roc_auc_score(labels[1000:] == 4, model.assess(torch.tensor(data[1000:])).unexplained) > 0.9


def test_a_few_samples_of_many_noisy_cells_do_not_make_the_next_ones_unusual():
    rng = np.random.default_rng(0)
    images = (rng.random(2500) + rng.uniform(0, 0.05, (60, 2500))).astype(np.float32).reshape(60, 1, 50, 50)
    assert fitted(NBMF(3), images[:30]).assess(torch.tensor(images[30:])).unusual.sum() <= 1


def test_outliers_widen_the_ranges_only_where_many_rows_have_them():
    rng = np.random.default_rng(0)
    heavy = rng.lognormal(0, 2, (500, 300))
    found = fitted(NBMF(2, scaling="columns"), heavy[:200]).assess(torch.tensor(heavy[200:]))
    assert (found.worst_column >= 0).float().mean() <= 0.05
    plain = rng.uniform(1, 2, (60, 4))
    plain[0, 0] = 99999
    assert fitted(NBMF(2, scaling="columns"), plain).familiarity.ends[1].max() < 2


@pytest.mark.parametrize("full_columns", [0, 3])
def test_sparse_batches_are_assessed_as_dense_ones(full_columns):
    counts = np.random.default_rng(0).uniform(-36, 9, (200, 30)).clip(0)
    counts[:, :full_columns] += 1
    model, new = fitted(NBMF(4, steps=10), counts[:150]), torch.tensor(counts[150:]).float()
    new[:5, 7] = 500
    for own, expected in zip(model.assess(new.to_sparse()), model.assess(new), strict=True):
        torch.testing.assert_close(own, expected)
    assert model.assess(new.to_sparse()).worst_column[:5].tolist() == [7] * 5


def test_the_reference_costs_no_call_of_the_annealer():
    rows = []

    def counting(batch):
        rows.append(len(batch))
        return NBMF().annealer(batch)

    silent_trainer(max_epochs=2).fit(model := NBMF(4, counting, steps=5), DigitsDataModule(train_size=50, val_size=0))
    assert sum(rows) == 100
    assert model.familiarity.is_fitted


def test_a_checkpoint_of_an_earlier_release_says_that_it_has_no_reference():
    model = Model.load_from_checkpoint(Path(__file__).parent / "models/format_2/NBMF.ckpt")
    with pytest.raises(InputError, match="cannot tell which samples are unusual"):
        model.assess(torch.zeros(1, *model.schema.shape))
