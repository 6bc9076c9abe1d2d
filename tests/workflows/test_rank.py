import numpy as np
import pytest

from qnbmf.datamodules import PlantedDataModule
from qnbmf.errors import InputError
from qnbmf.estimators import BinaryFactorizer
from tests.structure.tables import grouped_counts, marked_counts


def chosen(table, **settings):
    return BinaryFactorizer("auto", random_state=0, **settings).fit(table).rank_choice_


def test_the_planted_rank_is_chosen_beside_weak_noise_and_has_the_highest_score():
    noise = 0.05 * np.random.default_rng(0).random((160, 6))
    choice = chosen(np.hstack([PlantedDataModule(160, 14, 4, noise=0.03).data, noise]))
    trials = {trial.rank: trial for trial in choice.trials}
    assert choice.rank == 4
    assert trials[3].error > 10 * trials[4].error
    assert all(trial.score < trials[4].score for rank, trial in trials.items() if rank != 4)


def test_parts_that_are_not_found_again_earn_no_score():
    rng = np.random.default_rng(0)
    cloud = rng.normal(size=(300, 3)) @ rng.normal(size=(3, 8))  # Any cut through it explains some more.
    choice = chosen(cloud + 0.3 * rng.normal(size=cloud.shape))
    loose = [trial for trial in choice.trials if trial.stability < 0.5]
    assert loose
    assert all(trial.score == 0 and trial.rank != choice.rank for trial in loose)


def test_a_rank_between_two_of_the_steps_is_found():
    assert chosen(marked_counts(0.2, rank=7)[0], kind="counts").rank == 7


def test_separate_groups_are_counted_and_shuffled_columns_have_no_structure():
    table, _ = grouped_counts(rank=4)
    real = chosen(table, kind="counts", exclusive=True)
    shuffled = chosen(np.random.default_rng(0).permuted(table, axis=0), kind="counts")
    assert (real.rank, real.has_structure) == (4, True)
    assert (shuffled.rank, shuffled.has_structure) == (1, False)


def test_baskets_get_fewer_parts_than_would_be_one_item_each():
    rng = np.random.default_rng(0)
    table = rng.poisson(0.3 * rng.lognormal(0, 1, (2000, 1)), (2000, 36))  # Only the size of a basket ties its items.
    choice = chosen(table, kind="baskets")
    assert max(trial.rank for trial in choice.trials) <= choice.most == 9


def test_a_very_wide_table_is_judged_on_its_fullest_columns():
    table = np.zeros((60, 3000))
    table[:, 2000:] = PlantedDataModule(60, 1000, 2, noise=0.01).data
    assert BinaryFactorizer(2, 0).fit(table).verdicts_ == ["trusted"] * 2


def test_too_few_samples_ask_for_a_rank():
    with pytest.raises(InputError, match="Give --rank"):
        chosen(np.ones((3, 2)))
