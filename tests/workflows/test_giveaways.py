"""Naming a column that gives the label away."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import datasets

from qnbmf.datamodules import ArrayDataModule, TableDataModule
from qnbmf.workflows.giveaways import giveaway_notes


def notes_on(data):
    data.setup()
    return giveaway_notes(data.splits["train"], data.schema, data.seed)


def customers(seed, left=0.3):
    rng = np.random.default_rng(seed)
    has_left = np.sort(rng.random(600) < left)  # Sorted by class, as files often are.
    columns = {"age": rng.integers(20, 70, 600), "plan": rng.choice(["a", "b"], 600), "same": 1.0}
    return pd.DataFrame(columns | {"calls": rng.normal(3 * has_left + 9), "label": has_left}), has_left, rng


LEAKS = {
    "amount": lambda left, rng: left * rng.uniform(5, 50, len(left)),
    "far from zero": lambda left, rng: 1.7e9 + 20 * left + 10 * rng.random(len(left)),
    "missing": lambda left, rng: np.where(left, rng.random(len(left)), np.nan),
    "category": lambda left, rng: np.array(["new", "moved", "old", "quit"])[left + 2 * rng.integers(2, size=len(left))],
    "nearly": lambda left, rng: left ^ (np.arange(len(left)) == 7),
}


@pytest.mark.parametrize("left", [0.1, 0.5])
@pytest.mark.parametrize("leak", LEAKS.values(), ids=list(LEAKS))
def test_only_the_column_that_tells_the_class_is_named(leak, left):
    frame, has_left, rng = customers(0, left)
    assert notes_on(TableDataModule.from_frame(frame)) == []
    (note,) = notes_on(TableDataModule.from_frame(frame.assign(refund=leak(has_left, rng))))
    assert note.startswith('The column "refund" alone tells the class')


def test_a_rare_class_does_not_make_every_column_look_right():
    assert notes_on(TableDataModule.from_frame(customers(1, left=0.025)[0])) == []


def test_the_columns_of_a_sparse_array_are_named_by_number():
    labels = np.arange(60) % 2
    data = sparse.csr_array(np.column_stack([np.arange(60) % 3, labels, 5 * labels]))
    (note,) = notes_on(ArrayDataModule(data, labels))
    assert note.startswith('Each of the columns "feature_1", "feature_2" alone tells the class of 100%')


@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer"])
def test_a_strong_but_honest_column_is_not_named(name):
    samples, labels = getattr(datasets, f"load_{name}")(return_X_y=True)
    assert not any(notes_on(ArrayDataModule(samples, labels, test_size=0.25, seed=seed)) for seed in range(20))
