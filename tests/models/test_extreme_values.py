"""Wild cells, values at the ends of float32's range, and classes of very different sizes."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import adjusted_rand_score, log_loss
from sklearn.model_selection import train_test_split

from qnbmf.core import factorize
from qnbmf.datamodules import ArrayDataModule
from qnbmf.errors import InputError
from qnbmf.estimators import PartsClassifier
from qnbmf.models import NBMF, QuantumKMeans
from qnbmf.preprocessing.outliers import find_limits
from qnbmf.training import silent_trainer


def table(seed=0):
    rng = np.random.default_rng(seed)
    return rng.integers(0, 2, (200, 3)) @ rng.random((3, 6)) + 0.01 * rng.random((200, 6))


@pytest.mark.parametrize("scaling", ["max", "auto", "columns", "rows", "log", "minmax"])
def test_a_wild_cell_leaves_the_other_rows_fit_and_is_named(scaling):
    def error_and_notes(samples):
        data = ArrayDataModule(samples, feature_names=list("abcdef"), batch_size=64)
        silent_trainer(max_epochs=5).fit(model := NBMF(3, scaling=scaling), data)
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
