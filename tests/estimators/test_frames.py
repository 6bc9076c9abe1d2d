"""A data frame gets the roles that the commands give its file."""

import numpy as np
import pandas as pd
import pytest

from qnbmf.datamodules import TableDataModule
from qnbmf.errors import InputError
from qnbmf.estimators import BinaryFactorizer, PartsClassifier

ANSWERS = pd.DataFrame(np.random.default_rng(0).integers(1, 7, (24, 4))).add_prefix("q")


def factorizer():
    return BinaryFactorizer(2, kind="plain", n_init=1, max_iter=3, random_state=0)


@pytest.mark.parametrize("name", ["id", "rownames"])
def test_a_column_of_numbered_ids_is_no_feature(name):
    frame = pd.concat([pd.DataFrame({name: 50_000 + 7 * np.arange(24)}), ANSWERS], axis=1)
    frame.to_csv("t.csv", index=False)
    (saved := TableDataModule("t.csv")).setup()
    fitted = factorizer().fit(frame)
    assert tuple(fitted.feature_names_) == saved.schema.feature_names == tuple(ANSWERS)
    assert f'Took "{name}" as the samples\' IDs' in saved.notes[0]
    assert fitted.notes_[: len(saved.notes)] == saved.notes
    np.testing.assert_array_equal(fitted.transform(frame.iloc[:, ::-1]), factorizer().fit_transform(ANSWERS))
    assert PartsClassifier(random_state=0, max_iter=1).fit(frame, ANSWERS["q0"] > 3).notes_[0] == saved.notes[0]


def test_a_long_table_is_refused_with_the_call_that_makes_it_wide():
    ratings = ANSWERS.rename_axis(index="userId", columns="movieId").stack().reset_index(name="rating")
    with pytest.raises(InputError, match=r"pivot_table\(index='userId', columns='movieId', values='rating'\)"):
        factorizer().fit(ratings)
    wide = ratings.pivot_table(index="userId", columns="movieId", values="rating")
    assert factorizer().fit_transform(wide).shape == (24, 2)


def test_a_log_of_transactions_is_refused_with_advice_for_pandas():
    log = ANSWERS.set_axis(["customer", "product", "quantity", "price"], axis=1)
    with pytest.raises(InputError, match=r"log of transactions.*pivot the columns with pandas"):
        factorizer().fit(log)
