"""A column's role turns on neither units, order nor a few empty cells."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from qnbmf.datamodules import TableDataModule
from qnbmf.datamodules.table.frames import read_data_frame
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


def cities(counts):
    """Return a table in which the city "city 7" has `counts[7]` rows."""
    names = [f"city {number}" for number, count in enumerate(counts) for _ in range(count)]
    return pd.DataFrame({"spent": np.arange(len(names)) / 8, "city": names})


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("form", ["file", "frame", "categorical"])
def test_a_category_with_many_values_keeps_its_commonest(form, seed):
    counts = np.random.default_rng(seed).permutation(np.r_[3:33, [2] * 20, [1] * 40])
    frame = cities(counts).sample(frac=1, random_state=seed, ignore_index=True)
    if form == "file":
        features, cells = (table := read(frame.to_csv(index=False))).features, table.cells
    else:
        table = read_data_frame(frame.astype({"city": "category"}) if form == "categorical" else frame)
        features, cells = table.features, table.data
    kept = frame.city.isin(frame.city.value_counts().index[:30])
    expected = pd.get_dummies(frame.city.where(kept, "(other values)")).add_prefix("city=")
    assert set(features) == {"spent", *expected}
    np.testing.assert_array_equal(cells[:, 1:], expected[list(features[1:])])
    assert 'Read "city" as a category with 90 values. The 30 commonest, in 87% of the rows' in " ".join(table.notes)


def test_new_rows_give_rare_and_unseen_values_of_a_large_category_one_feature():
    old = read(cities([5] * 30 + [1] * 10).to_csv(index=False))
    new = read("city,spent\ncity 3,1\ncity 35,1\nAtlantis,1\n,1\n", old)
    assert new.features == old.features
    assert [new.features[1 + row.argmax()] for row in new.cells[:3, 1:]] == [
        "city=city 3",
        *["city=(other values)"] * 2,
    ]
    assert np.isnan(new.cells[3, 1:]).all()
    assert 'In 2 rows, "city" has a value that was rare or absent in training' in new.said
    assert 'Found 1 missing cell. A missing cell is never read as zero. They are in "city".' in new.said
    assert "never saw" not in new.said


def test_a_named_category_keeps_every_value():
    assert len(read(cities([2] * 40).to_csv(index=False), categories=["city"]).features) == 41


def test_postcodes_that_repeat_are_a_category_and_names_and_remarks_are_not():
    frame = pd.DataFrame({"spent": np.arange(200) / 8, "zip": 10_000 + np.arange(200) % 50})
    frame["customer id"] = [f"C{number % 50}" for number in range(200)]
    frame["contact"] = [f"person {number % 170}" for number in range(200)]
    frame["remark"] = [f"we rang them twice about order {number % 50} and heard nothing" for number in range(200)]
    assert {name.partition("=")[0] for name in read(frame.to_csv(index=False)).features} == {"spent", "zip"}


def test_answers_that_are_set_aside_keep_their_words():
    table = read("spent,churn\n1.5,Yes\n2.5,No\n3,No\n", ignore=["churn"])
    assert table.annotations["churn"].tolist() == ["Yes", "No", "No"]
