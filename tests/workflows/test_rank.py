import numpy as np
import pytest

from qnbmf.datamodules import PlantedDataModule
from qnbmf.datamodules.samples import Samples
from qnbmf.errors import InputError
from qnbmf.estimators import BinaryFactorizer
from qnbmf.report.findings import RankTrial
from qnbmf.schema import Schema
from qnbmf.workflows import rank
from qnbmf.workflows.rank import choose_rank
from qnbmf.workflows.survey import Survey
from tests.structure.tables import grouped_counts


def survey(table, kind="auto"):
    return Survey(Schema(table.shape[1:]), Samples(table), 0, None, kind)


def test_the_planted_rank_is_chosen_beside_weak_noise_and_the_grounds_are_kept():
    table = np.hstack(
        [PlantedDataModule(160, 14, 4, noise=0.03).data, 0.05 * np.random.default_rng(0).random((160, 6))]
    )
    fitted = BinaryFactorizer("auto", random_state=0, max_iter=2).fit(table)
    trials = {trial.rank: trial for trial in fitted.rank_choice_.trials}
    assert fitted.components_.shape == (4, 20)
    assert trials[3].error > 10 * trials[4].error
    assert trials[4].trust > 0.99


def test_groups_are_counted_and_shuffled_columns_have_no_structure(monkeypatch):
    monkeypatch.setattr(rank, "_FEW_GROUPS", 4)
    table, _ = grouped_counts(rank=4)
    real, shuffled = (choose_rank(survey(own)) for own in (table, np.random.default_rng(0).permuted(table, axis=0)))
    assert (real.rank, real.has_structure) == (4, True)
    assert (shuffled.rank, shuffled.has_structure) == (1, False)


def choose(monkeypatch, kind, trial):
    monkeypatch.setattr(rank, "try_rank", lambda _, k: RankTrial(k, *trial(k)))
    return choose_rank(survey(np.random.default_rng(0).random((100, 200)), kind)).rank


@pytest.mark.parametrize(
    ("error", "unstable", "expected"),
    [
        (lambda k: max(0.01, 1 - k / 7), (), 7),  # Between two steps of RANKS.
        (lambda k: 0.99**k, (), 1),  # No part pays its price.
        (lambda k: 0.5 ** min(k, 3) * 0.96 ** (k > 3), (), 4),
        (lambda k: 0.5 ** min(k, 3) * 0.96 ** (k > 3), (4,), 3),  # A small lead does not make up for instability.
        (lambda k: 0.9**k if k < 4 else 0.006, (4,), 4),  # A large one does, and stability never adds a part.
    ],
)
def test_error_and_trust_decide_for_cells(monkeypatch, error, unstable, expected):
    assert choose(monkeypatch, "plain", lambda k: (error(k), ((0.3 if k in unstable else 1, True),) * k)) == expected


@pytest.mark.parametrize(
    ("part", "expected"),
    [
        (lambda k, part: (1 - abs(k - 9) / 10, True), 9),  # Past many unstable ranks, and between two steps.
        (lambda k, part: (1.0, part < 3), 3),  # Stable parts that are not supported add nothing.
    ],
)
def test_trust_decides_for_groups(monkeypatch, part, expected):
    assert choose(monkeypatch, "counts", lambda k: (1 / k, tuple(part(k, own) for own in range(k)))) == expected


def test_a_wide_table_is_searched_on_its_fullest_columns():
    table = np.zeros((40, 3000))
    table[:, 2000:] = 1
    assert survey(table).refitter.rows.sum(dim=1).tolist() == [1000] * 40


def test_too_few_samples_ask_for_a_rank():
    with pytest.raises(InputError, match="Give --rank"):
        choose_rank(survey(np.ones((3, 2))))
