"""Checkpoints of every released format still open, whole. Never write the files in format_N again: migrate."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from qnbmf import checkpoints
from qnbmf.cli import main
from qnbmf.datamodules import DigitsDataModule
from qnbmf.models import Model, PatchNBMF, TableNBMF
from qnbmf.training import silent_trainer
from tests.models import stored_data
from tests.photos.examples import TINY, shared_weights, tiny_module

HERE = Path(__file__).parent
CHECKPOINTS, VARIANTS = sorted(HERE.glob("format_*/*.ckpt")), sorted(HERE.glob("format_*/variants/*.ckpt"))
CONFIGS = sorted(HERE.glob("format_*/configs/*.yaml"))


def short(path):
    return f"{path.parents[1].name}/{path.stem}"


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


def check_answers(model, path):
    """Compare the model's outputs, parts, reconstructions and reasons with those stored beside `path`."""
    expected = torch.load(path.with_name("outputs.pt"))[path.stem]
    samples = torch.tensor(stored_data.samples_and_options(path.stem.partition("-")[0])[0])
    found = model(samples if samples.ndim == 2 else samples[:8])
    assert all(values.dtype == expected[name].dtype for name, values in found.items())
    if "components" in expected:
        found["components"] = model.components
    if "reconstruction" in expected:
        found["reconstruction"] = model.reconstruct(samples[:8])
    if "explain/rival" in expected:
        found |= {f"explain/{name}": values for name, values in model.explain(samples[:8]).items()}
    found = {name: found[name] for name in expected}
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-4, check_dtype=False)


@pytest.mark.parametrize("path", VARIANTS, ids=short)
def test_a_stored_variant_answers_as_it_did_and_goes_on_into_the_present_format(path):
    unsaved = {"backbone": tiny_module()} if path.stem.endswith("concept") else {}
    check_answers(model := Model.load_from_checkpoint(path, **unsaved), path)
    data, steps = stored_data.datamodule(path.stem.partition("-")[0]), torch.load(path)["global_step"]
    (trainer := silent_trainer(max_epochs=6)).fit(model, data, ckpt_path=path)
    assert trainer.global_step > steps
    trainer.save_checkpoint("again.ckpt")
    samples = data.splits["train"][:8][0]
    torch.testing.assert_close(Model.load_from_checkpoint("again.ckpt", **unsaved)(samples), model.eval()(samples))


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("digits-patch", lambda: PatchNBMF(4, patch_size=3, side=8, cells=2)),
        ("table-blend", lambda: TableNBMF(3)),
    ],
)
def test_a_bare_state_dict_of_format_2_answers_as_it_did(name, make):
    path = HERE / "format_2" / "variants" / f"{name}.ckpt"
    (model := make()).load_state_dict(torch.load(path.with_suffix(".weights.pt")))
    check_answers(model, path)


@pytest.mark.parametrize("path", CONFIGS, ids=short)
def test_a_stored_config_still_trains(path):
    table = pd.DataFrame(np.nan_to_num(stored_data.groups(overlapping=False))[3:], columns=list("abcdefghijkl"))
    table.to_csv("counts.csv", index=False)
    table.assign(kind=np.array(list("xyz"))[stored_data.LABELS[3:]]).to_csv("labelled.csv", index=False)
    options = ["--trainer.max_epochs=1", "--trainer.callbacks=[]", "--trainer.default_root_dir=run"]
    if "Concept" in path.stem:
        options += [f"--model.backbone={TINY}", f"--model.weights={shared_weights()}", "--model.side=32"]
    if "Concept" in path.stem or "Patch" in path.stem:
        options += ["--model.rank=8"]
    main(["fit", f"--config={path}", *options])
    (saved,) = Path().rglob("last.ckpt")
    model = Model.load_from_checkpoint(saved)
    assert f".{type(model).__name__}\n" in path.read_text()
    assert all(len(values) == 2 for values in model(torch.ones(2, *model.schema.shape)).values())
