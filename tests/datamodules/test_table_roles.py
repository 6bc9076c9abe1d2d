"""A column's role turns on neither units, order nor a few empty cells."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from qnbmf.datamodules import TableDataModule
from tests.datamodules.table_files import read

FEATURES = {"Region": 3, "gender": 2, "plan": 2, "spent": 1, "visits": 1, "sex": 1, "member": 1}


def customers(rng, rows=200):
    return pd.DataFrame(
        {
            "customerID": 5000 + 3 * np.arange(rows),
            "name": [f"person {row}" for row in range(rows)],
            "joined": rng.choice(["2024-01-05", "2024-02-06"], rows),
            "Region": rng.integers(1, 4, rows),
            "gender": rng.integers(0, 2, rows),
            "plan": rng.choice(["basic", "full"], rows),
            "spent": rng.uniform(250, 550, rows).round(2),  # In cents, these are the size of a spreadsheet's dates.
            "visits": rng.poisson(4, rows),
            "sex": rng.geometric(0.6, rows) - 1,  # How often a text has that word.
            "member": rng.choice(["yes", "no"], rows),
            "class": rng.integers(1, 4, rows),
        }
    )


@given(
    st.integers(0, 99),
    st.sampled_from([1, 100, 0.5, 0.01, 1 / 3, 2.54]),
    st.sampled_from([None, "spent", "Region", "sex"]),
    st.sampled_from([0, 0.06]),
)
def test_roles_survive_a_factor_a_new_order_and_empty_cells(seed, factor, column, emptied):
    frame = customers(rng := np.random.default_rng(seed))
    frame[[column] if column else frame.select_dtypes("number").columns] *= factor
    frame = frame.iloc[rng.permutation(len(frame)), rng.permutation(frame.shape[1])].reset_index(drop=True)
    frame = frame.mask(rng.random(frame.shape) < emptied)
    saved, given_as_frame = read(frame.to_csv(index=False)), TableDataModule.from_frame(frame)
    assert pd.Series([name.partition("=")[0] for name in saved.features]).value_counts().to_dict() == FEATURES
    assert {name: len(own) for name, own in saved.category_features.items()} == {"Region": 3, "gender": 2, "plan": 2}
    assert all(saved.features[index].startswith("plan=") for index in saved.category_features["plan"])
    assert saved.reading["id_column"] == "customerID"
    assert given_as_frame.read(None).schema.feature_names == saved.features
    assert given_as_frame.notes == saved.notes


@pytest.mark.parametrize("first", [0, 1])
def test_one_column_that_numbers_the_rows_names_them_wherever_it_stands(first):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"a": rng.random(30), "Kunde": first + rng.permutation(30), "b": rng.random(30)})
    assert read(frame.to_csv(index=False)).features == ("a", "b")
    assert read(frame.rank().to_csv(index=False)).features == ("a", "Kunde", "b")
