"""Outliers, values at the ends of float32's range, and classes of very different sizes."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import adjusted_rand_score, log_loss
from sklearn.model_selection import train_test_split

from qnbmf import models
from qnbmf.core import factorize
from qnbmf.datamodules import ArrayDataModule
from qnbmf.errors import InputError
from qnbmf.estimators import BinaryFactorizer, PartsClassifier
from qnbmf.models import NBMF, QuantumKMeans
from qnbmf.preprocessing.outliers import find_limits
from qnbmf.preprocessing.scaling import Scaler
from qnbmf.schema import Schema
from qnbmf.training import silent_trainer


def table(seed=0):
    rng = np.random.default_rng(seed)
    return rng.integers(0, 2, (200, 3)) @ rng.random((3, 6)) + 0.01 * rng.random((200, 6))


@pytest.mark.parametrize("scaling", ["max", "auto", "columns", "rows", "log", "minmax"])
def test_a_wild_cell_leaves_the_other_rows_fit_and_is_named(scaling):
    def error_and_notes(samples):
        data = ArrayDataModule(samples, feature_names=list("abcdef"), batch_size=64)
        model = NBMF(3, scaling=scaling, subset_steps=8, restarts=3)  # So that no luck of one start is compared.
        silent_trainer(max_epochs=5).fit(model, data)
        return (model.reconstruct(others := torch.tensor(table()[:150])) - others).norm() / others.norm(), model.notes

    (wild := table())[170, 2] = 999_999
    (clean_error, no_notes), (error, (note,)) = error_and_notes(table()), error_and_notes(wild)
    assert error < clean_error + 0.02
    assert not no_notes
    assert note.startswith('Sample 170, column "c": 999999 ')


@given(
    st.integers(0, 100),
    st.lists(st.sampled_from([-1e6, 3e3, 999_999.0, 1e30]), min_size=1, max_size=3),
    st.sampled_from(["from zero", "sparse", "centred", "centred on a level"]),
)
def test_the_limits_are_the_range_of_the_ordinary_cells(seed, wild, form):
    ordinary = torch.tensor(table(seed)) + (1000 if form == "centred on a level" else 0)
    rows = ordinary.clone()
    rows[: len(wild), 4] = torch.tensor(wild).double()
    batches = [batch.to_sparse() if form == "sparse" else batch for batch in rows.split(70)]
    limits = find_limits(lambda: batches, 6, centred="centred" in form)
    lowest = ordinary[len(wild) :, 4].min() if "centred" in form else 0
    assert limits[:, 4].tolist() == [lowest, ordinary[len(wild) :, 4].max()]
    assert limits.isfinite().sum() == 2


@pytest.mark.parametrize("centred", [False, True])
def test_heavy_tails_rare_flags_and_groups_of_large_values_are_not_wild(centred):
    rng = np.random.default_rng(0)
    columns = [rng.lognormal(0, 1.5, 500), np.arange(500) == 7, rng.random(500) + 1000 * (np.arange(500) % 10 == 0)]
    assert find_limits(lambda: [torch.tensor(np.stack(columns, axis=1))], 3, centred=centred) is None


def test_a_wild_cell_does_not_hide_the_column_that_tells_the_class():
    rng, labels = np.random.default_rng(0), np.arange(300) % 2
    samples = rng.random((300, 4)) * 3
    samples[:, 0] = 2 * labels + rng.random(300)
    samples[5, 0] = 999_999
    assert PartsClassifier(random_state=0).fit(samples[:200], labels[:200]).score(samples[200:], labels[200:]) >= 0.99


@pytest.mark.parametrize("scaling", ["max", "auto", "minmax"])
@pytest.mark.parametrize("unit", [1e-30, 1e38])
def test_the_unit_changes_no_code_within_float32s_range(unit, scaling):
    expected, found = (factorize(table() * factor, 3, scaling=scaling) for factor in (1, unit))
    assert (found.codes == expected.codes).mean() > 0.99
    np.testing.assert_allclose(found.basis / unit, expected.basis, atol=0.02)


def test_values_that_float32_would_lose_are_refused():
    with pytest.raises(InputError, match="too small"):
        silent_trainer().fit(NBMF(3), torch.utils.data.DataLoader(torch.tensor(table() * 1e-50), 50))


def test_clusters_at_a_large_common_level_are_told_apart():
    labels = np.arange(90) % 3
    samples = 1.7e9 + 10.0 * labels[:, None] + np.random.default_rng(0).normal(size=(90, 2))
    silent_trainer().fit(model := QuantumKMeans(3), ArrayDataModule(samples))
    assert adjusted_rand_score(labels, model(torch.tensor(samples))["clusters"]) == 1


def test_the_probabilities_of_wine_grades_beat_their_frequencies(real_data):
    wines = pd.read_csv(real_data / "tables" / "whitewines.csv")
    grades = wines.pop("quality").to_numpy()
    train, test, known, unknown = train_test_split(wines.to_numpy(), grades, stratify=grades, random_state=0)
    classifier = PartsClassifier(random_state=0).fit(train, known)
    frequencies = np.unique(known, return_counts=True)[1] / len(known)
    assert log_loss(unknown, classifier.predict_proba(test)) < log_loss(unknown, np.tile(frequencies, (len(test), 1)))
    assert classifier.score(test, unknown) > frequencies.max()


def far_classes(level, dtype):
    """Return a table whose two columns of whole numbers tell three classes, and lie near `level`."""
    labels = np.arange(90) % 3
    return (level + 10 * np.eye(3, 2)[labels] + np.random.default_rng(0).integers(0, 3, (90, 2))).astype(dtype), labels


CENTRING = {
    "minmax": partial(NBMF, 2, scaling="minmax", steps=20),
    "standard": partial(NBMF, 2, scaling="standard", signed=True, offset=True, steps=20),
    "centred": partial(NBMF, 2, scaling="centred", offset=True, steps=20),
    "NMF": partial(models.NMF, 2, scaling="minmax"),
    "NBMFClassifier": partial(models.NBMFClassifier, 3, scaling="minmax", steps=20),
    "TableNBMF": partial(models.TableNBMF, 2, steps=5),
    "GroupNBMF": partial(models.GroupNBMF, 3, "measurements", n_init=1, exclusive=True),
    "FCNN": partial(models.FCNN, hidden=[4], scaling="standard"),
    "DistanceClassifier": partial(models.DistanceClassifier, 1),
    "QuantumKMeans": partial(QuantumKMeans, 3),
}


@pytest.mark.parametrize("dtype", [np.float64, np.int64])
@pytest.mark.parametrize("make", CENTRING.values(), ids=list(CENTRING))
def test_a_model_that_centres_takes_a_large_common_level_as_if_it_were_not_there(make, dtype):
    outputs = []
    for level in (0, 1.7e9):
        samples, labels = far_classes(level, dtype)
        silent_trainer(max_epochs=2).fit(model := make(), ArrayDataModule(samples, labels))
        outputs.append(model.eval()(torch.tensor(samples)))
    torch.testing.assert_close(*outputs, atol=1e-3, rtol=0)


@pytest.mark.parametrize("level", [1e5, 1.7e9, -1.7e9])
@pytest.mark.parametrize(("columns", "exclusive"), [(2, False), (40, True)])
def test_an_array_far_from_zero_gives_its_groups_by_default(level, columns, exclusive):
    samples, labels = far_classes(level, np.float64)
    samples = np.tile(samples, columns // 2)
    factorizer = BinaryFactorizer(3 if exclusive else 2, random_state=0, exclusive=exclusive).fit(samples)
    codes = factorizer.transform(samples)
    assert adjusted_rand_score(labels, np.unique(codes, axis=0, return_inverse=True)[1]) == 1
    assert np.abs(codes @ factorizer.components_ + factorizer.intercept_ - samples).max() < 3


def test_an_array_of_sums_keeps_zero_as_its_origin():
    (scaler := Scaler("max", Schema((3,)))).fit(lambda: [torch.tensor([[20.0, 5, 0], [24, 5, 3]])])
    assert scaler(torch.tensor([[12.0, 6, 0]])).tolist() == [[0.5, 0.25, 0]]


@pytest.mark.parametrize("dtype", [np.float64, np.int64])
@pytest.mark.parametrize("scaling", ["minmax", "standard", "centred"])
def test_factorize_puts_a_large_common_level_into_the_offset_alone(scaling, dtype):
    near, far = (factorize(far_classes(level, dtype)[0], 2, scaling=scaling, offset=True) for level in (0, 1.7e9))
    np.testing.assert_array_equal(far.codes, near.codes)
    np.testing.assert_allclose(far.basis, near.basis, atol=1e-3)
    np.testing.assert_allclose(far.offset - 1.7e9, near.offset, atol=1e-3)


@given(
    st.integers(0, 100),
    st.lists(st.sampled_from([99_999.0, -999.0]), min_size=1, max_size=2, unique=True),
    st.integers(10, 80),
    st.sampled_from(["ages", "flags"]),
    st.sampled_from(["from zero", "sparse", "centred", "centred on a level"]),
)
def test_a_repeated_code_is_left_out_of_its_columns_range(seed, codes, count, column, form):
    rows = torch.tensor(table(seed))
    rows[:, 4] = torch.tensor(np.random.default_rng(seed).integers(0, 100 if column == "ages" else 2, 200))
    rows[:, 4] += 5000 * (form == "centred on a level")
    rows[:count, 4] = torch.tensor(np.resize(codes, count))
    if form == "centred on a level" and len(codes) > 1:
        rows[:count, 4] = codes[0]  # Each would lie within the other's gap.
    batches = [batch.to_sparse() if form == "sparse" else batch for batch in rows.split(70)]
    limits = find_limits(lambda: batches, 6, centred="centred" in form)
    assert limits[:, 4].tolist() == [rows[count:, 4].min() if "centred" in form else 0, rows[count:, 4].max()]
    assert limits.isfinite().sum() == 2


@pytest.mark.parametrize(("scaling", "code"), [("max", 99_999), ("auto", 99_999), ("minmax", -999)])
@pytest.mark.parametrize("count", [10, 80])
def test_a_repeated_code_is_named_and_does_not_set_the_scale(scaling, code, count):
    (samples := table())[:count, 2] = code
    silent_trainer(max_epochs=1).fit(
        model := NBMF(3, scaling=scaling), ArrayDataModule(samples, feature_names=list("abcdef"))
    )
    assert model.notes[0].startswith(f'Sample 0, column "c": {code} ')
    assert model.notes[-1].startswith(f"In all, {count} cells")
    assert model.rows(torch.tensor(samples))[count:, 2].max() > 0.3


@given(st.integers(0, 100), st.sampled_from([1, 100, 999, 99_999]), st.booleans(), st.booleans())
def test_on_off_columns_and_planted_sums_hold_no_code(seed, unit, centred, shared_unit):
    rng = np.random.default_rng(seed)
    codes = rng.random((200, 3)) < 0.3
    rows = unit * torch.tensor(np.c_[codes, codes @ (rng.random((3, 6)) * np.c_[[1, 0.01, 0.001]])])
    assert find_limits(lambda: [rows], 9, centred=centred, shared_unit=shared_unit and not centred) is None
