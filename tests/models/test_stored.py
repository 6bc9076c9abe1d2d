"""Checkpoints of every released format still open, whole. Never write the files in format_N again: migrate."""

from pathlib import Path

import pytest
import torch

from qnbmf import checkpoints
from qnbmf.datamodules import DigitsDataModule
from qnbmf.models import Model
from qnbmf.training import silent_trainer

CHECKPOINTS = sorted(Path(__file__).parent.glob("format_*/*.ckpt"))


def test_every_format_is_stored():
    assert {path.parent.name for path in CHECKPOINTS} == {f"format_{n + 1}" for n in range(checkpoints.FORMAT_VERSION)}


@pytest.mark.parametrize("path", CHECKPOINTS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_stored_checkpoint_predicts_as_it_did_and_resumes(path):
    data, model = DigitsDataModule(train_size=60), Model.load_from_checkpoint(path)
    data.setup()
    expected = torch.load(path.with_name("outputs.pt"))[path.stem]
    torch.testing.assert_close(model(data.splits["predict"][:8][0]), expected, rtol=1e-3, atol=1e-4)
    (trainer := silent_trainer(max_epochs=3)).fit(model, data, ckpt_path=path)
    assert trainer.global_step > torch.load(path)["global_step"]
