import itertools

import numpy as np
import pytest

from qnbmf.annealers import ExactSolver
from qnbmf.callbacks import racing
from qnbmf.datamodules import DigitsDataModule, PlantedDataModule
from qnbmf.errors import InputError
from qnbmf.models import NBMF
from qnbmf.qubo import QuboBatch, Solution
from qnbmf.training import silent_trainer
from tests.models.examples import SMALL_MODELS


@pytest.mark.parametrize("name", ["gurobi", "tabu", "default"])
def test_a_rival_stops_at_the_brute_force_minimum(name):
    rng = np.random.default_rng(0)
    basis, rows = rng.random((8, 12)), 2 * rng.random((4, 12))
    batch, every = QuboBatch(basis @ basis.T, rows @ basis.T), np.array(list(itertools.product((0, 1), repeat=8)))
    least = (((every @ basis)[:, None] - rows) ** 2 - rows**2).sum(axis=2).min(axis=0)
    codes = racing._RIVALS[name](batch, least + 1e-7, 20)
    np.testing.assert_allclose(batch.energies(codes), least)


def test_targets_are_the_annealers_own_energies(monkeypatch):
    seen = []

    def annealer(batch):
        solution = ExactSolver()(batch)
        seen.append(solution.energies - batch.offset)
        return Solution.of(batch, solution.codes)

    def idle(batch, targets, limit):
        np.testing.assert_allclose(targets, seen[-1], rtol=1e-5)
        return np.zeros((len(batch), batch.rank))

    monkeypatch.setattr(racing, "clock", itertools.count(step=2).__next__)
    monkeypatch.setitem(racing._RIVALS, "tabu", idle)
    trainer = silent_trainer(max_epochs=2, callbacks=[racing.TimeToTarget(["tabu", "default"])])
    trainer.fit(NBMF(5, annealer, keep_better=False), PlantedDataModule(30, 9, 5, density=1, batch_size=10))
    logged = {name.rpartition("/")[2]: float(value) for name, value in trainer.callback_metrics.items()}
    assert (logged["tabu_seconds"], logged["tabu_missed"], logged["default_missed"]) == (6, 1, 0)


@pytest.mark.parametrize("name", SMALL_MODELS)
def test_every_model_is_raced_or_told_that_it_has_no_annealer(name):
    model, data = SMALL_MODELS[name](), DigitsDataModule(train_size=40)
    trainer = silent_trainer(max_epochs=2, callbacks=[racing.TimeToTarget(["default"])])
    if annealer := getattr(model, "annealer", None):
        trainer.fit(model, data)
        assert trainer.callback_metrics["train/to_target/default_seconds"] > 0
        assert trainer.callback_metrics["train/to_target/default_missed"] == 0
        assert model.annealer is annealer
    else:
        with pytest.raises(InputError, match=f"{type(model).__name__} has none"):
            trainer.fit(model, data)


def test_a_failed_fit_leaves_the_model_its_annealer():
    def broken(batch):
        raise ConnectionError

    model = NBMF(2, broken)
    with pytest.raises(ConnectionError):
        silent_trainer(callbacks=[racing.TimeToTarget()]).fit(model, PlantedDataModule())
    assert model.annealer is broken
