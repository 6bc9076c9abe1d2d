"""The schedule that the estimator and the command share."""

import dataclasses
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from qnbmf.annealers import Audited, AutoAnnealer, ExactSolver, Recorded
from qnbmf.callbacks.recording import ReplayRecorder
from qnbmf.cli import main
from qnbmf.core import Schedule
from qnbmf.datamodules import ArrayDataModule, PlantedDataModule
from qnbmf.estimators import BinaryFactorizer
from qnbmf.models import NBMF, Model
from qnbmf.optim import ClampedRMSprop
from qnbmf.workflows import recipes
from qnbmf.workflows.fitting import running

TABLE = PlantedDataModule(9000, features=12, rank=3, density=0.4, noise=0.01).data.round(3)


@pytest.fixture
def counts_as_large(monkeypatch):
    monkeypatch.setattr(recipes, "_FEWEST_CELLS", 0)


@pytest.mark.usefixtures("counts_as_large")
def test_a_large_table_gives_one_model_by_command_config_and_estimator(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(TABLE).add_prefix("c").to_csv("in.csv", index=False)
    main(["factorize", "in.csv", "--rank", "3", "--out", "out"])
    assert "a random 4,097 of the samples" in capsys.readouterr().out
    codes, parts = (pd.read_csv(f"out/{name}.csv", index_col=0).to_numpy() for name in ("codes", "parts"))
    assert codes @ parts == pytest.approx(TABLE, abs=0.06)
    main(["fit", "--config", "out/config.yaml"])
    first, again = map(Model.load_from_checkpoint, ("out/model.ckpt", next(Path().rglob("last.ckpt"))))
    assert torch.equal(first.parts, again.parts)
    assert torch.equal(first.parts, BinaryFactorizer(3, 0).fit(pd.read_csv("in.csv")).model_.parts)


@pytest.mark.usefixtures("counts_as_large")
def test_wild_cells_are_named_whether_or_not_their_rows_were_drawn():
    table = TABLE.copy()
    table[[10, 20, 30, 8990, 8999], 2] = 999_999
    notes = BinaryFactorizer(3, 0, n_init=1).fit(pd.DataFrame(table).add_prefix("c")).notes_
    assert [note.split(",")[0] for note in notes] == [f"Sample {row}" for row in (10, 20, 30, 8990, 8999)]


@dataclasses.dataclass(frozen=True)
class Counted(ExactSolver):
    """Notes each call, and says whether it is paid for."""

    is_paid: bool = False
    calls: list = dataclasses.field(default_factory=list)

    def solve(self, batch):
        self.calls.append(len(batch))
        return super().solve(batch)


@pytest.mark.parametrize("is_paid", [False, True])
@pytest.mark.parametrize(("max_iter", "n_init"), [(5, 3), (2, 3), (1, 2), (2, None), (9, 2)])
@pytest.mark.parametrize("missing", [0, 0.1])
def test_max_iter_is_the_most_passes_that_call_an_annealer(is_paid, max_iter, n_init, missing):
    table = np.where(np.random.default_rng(0).random((50, 12)) < missing, np.nan, TABLE[:50])
    fitted = BinaryFactorizer(3, 0, max_iter=max_iter, n_init=n_init, annealer=Counted(is_paid=is_paid)).fit(table)
    assert fitted.annealer.calls == [50] * max_iter


def test_a_paid_annealer_gets_plain_alternation_and_a_free_one_a_search_of_its_own():
    paid, free = (BinaryFactorizer(3, 0, annealer=Counted(is_paid=own)).fit(TABLE[:50]).model_ for own in (True, False))
    assert (paid.settings.schedule, paid.make_optimizer, paid.state.epoch) == (Schedule(), ClampedRMSprop, 10)
    assert 0 == free.settings.schedule.subset_steps < free.settings.schedule.length < free.state.epoch


@pytest.mark.parametrize("kind", ["plain", "counts"])
def test_watching_an_annealer_changes_no_factor(kind):
    annealers = None, Audited(AutoAnnealer()), Recorded(AutoAnnealer(), record="calls.sqlite")
    bare, *wrapped = (BinaryFactorizer(3, 0, kind=kind, annealer=own).fit(TABLE[:200]) for own in annealers)
    assert all(np.array_equal(own.components_, bare.components_) for own in wrapped)


@pytest.mark.parametrize("restarts", [0, 2])
def test_the_replay_counts_the_best_rounds_steps_on_subsets_as_epochs(restarts):
    model, recorder = NBMF(3, subset_steps=6, restarts=restarts), ReplayRecorder()
    with running(max_epochs=2, callbacks=[recorder]) as trainer:
        trainer.fit(model, ArrayDataModule(TABLE[:200]))
    replay, rows = recorder.replay, torch.tensor(TABLE[:200]).float()
    assert list(replay.errors) == list(replay.parts) == list(range(1, 9))
    assert torch.equal(replay.parts[8], model.parts)
    assert torch.allclose(replay.parts[5], model.parts, atol=0.05)
    error = float((rows - model.reconstruct(rows)).norm() / rows.norm())
    assert replay.errors[6] == pytest.approx(error, rel=0.05)
