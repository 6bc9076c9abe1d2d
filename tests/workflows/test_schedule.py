"""The schedule that the estimator and the command share."""

from pathlib import Path

import pandas as pd
import pytest
import torch

from qnbmf.annealers import ExactSolver
from qnbmf.callbacks.recording import ReplayRecorder
from qnbmf.cli import main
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
    main(["factorize", "in.csv", "--rank", "3", "--kind", "sums", "--out", "out"])
    assert "a random 4,097 of the samples" in capsys.readouterr().out
    codes, parts = (pd.read_csv(f"out/{name}.csv", index_col=0).to_numpy() for name in ("codes", "parts"))
    assert codes @ parts == pytest.approx(TABLE, abs=0.06)
    main(["fit", "--config", "out/config.yaml"])
    first, again = map(Model.load_from_checkpoint, ("out/model.ckpt", next(Path().rglob("last.ckpt"))))
    assert torch.equal(first.parts, again.parts)
    assert torch.equal(first.parts, BinaryFactorizer(3, 0, kind="sums").fit(TABLE).model_.parts)


@pytest.mark.usefixtures("counts_as_large")
def test_wild_cells_are_named_whether_or_not_their_rows_were_drawn():
    table = TABLE.copy()
    table[[10, 20, 30, 8990, 8999], 2] = 999_999
    notes = BinaryFactorizer(3, 0, kind="plain").fit(table).notes_
    assert [note.split(",")[0] for note in notes] == [f"Sample {row}" for row in (10, 20, 30, 8990, 8999)]


def test_another_annealer_keeps_the_plain_alternation():
    model = BinaryFactorizer(3, 0, kind="plain", max_iter=3, annealer=ExactSolver()).fit(TABLE[:50]).model_
    assert (model.settings.search.subset_steps, model.make_optimizer) == (0, ClampedRMSprop)


def test_the_replay_counts_the_steps_on_subsets_as_epochs():
    model, recorder = NBMF(3, subset_steps=6), ReplayRecorder()
    with running(max_epochs=2, callbacks=[recorder]) as trainer:
        trainer.fit(model, ArrayDataModule(TABLE[:200]))
    replay, rows = recorder.replay, torch.tensor(TABLE[:200]).float()
    assert list(replay.errors) == list(replay.parts) == list(range(1, 9))
    assert torch.equal(replay.parts[8], model.parts)
    error = float((rows - model.reconstruct(rows)).norm() / rows.norm())
    assert replay.errors[6] == pytest.approx(error, rel=0.05)
