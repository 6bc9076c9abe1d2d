import json
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch

from qnbmf import models
from qnbmf.annealers import GreedyAnnealer
from qnbmf.annealers.tensor_search import descend
from qnbmf.cli import main
from qnbmf.datamodules import ArrayDataModule, DigitsDataModule
from qnbmf.errors import InputError
from qnbmf.export import Portable, export_onnx, export_program
from qnbmf.export.graphs import TRIED_TORCH
from qnbmf.features import Features
from qnbmf.qubo import QuboBatch
from qnbmf.training import silent_trainer
from tests.models.examples import SMALL_MODELS

pytestmark = pytest.mark.skipif(torch.__version__ < TRIED_TORCH, reason="the exporter of this torch is too old")

MODELS = SMALL_MODELS | {
    "coordinate NMF": partial(models.NMFClassifier, rank=3, encoding_steps=20),
    "exclusive": partial(models.GroupNBMF, rank=3, n_init=1, exclusive=True),
    "blurred": partial(models.ClasswiseNBMF, rank=3, steps=5, blur=1.0),
    "every option": partial(
        models.NBMF, 6, steps=5, offset=True, prior=0.9, sparsity=0.1, column_weights=[1, 2] * 32, scaling="log"
    ),
}
QUANTUM = ["QuantumKMeans", "DistanceClassifier"]


def trained(make, data=None, dtype=torch.float32):
    data = data or DigitsDataModule(train_size=100, val_size=0, test_size=100)
    silent_trainer(max_epochs=1).fit(model := make(), data)
    return model.eval().requires_grad_(False), data.splits["test"].suited_to(model)[:][0].to(dtype)


def table(gaps=0.0, level=0.0):
    rng = np.random.default_rng(0)
    values = rng.integers(2, size=(200, 3)) @ rng.random((3, 6)) * [1, 10, 100, 1, 1, 1] + rng.random((200, 6))
    values[:, 0] += level
    values[:4, 1:] *= 8
    return np.where(rng.random(values.shape) < gaps, np.nan, values)


def run(path, samples):
    session = onnxruntime.InferenceSession(path)
    found = session.run(None, {"samples": samples.numpy()})
    return {output.name: torch.from_numpy(values) for output, values in zip(session.get_outputs(), found, strict=True)}


def assert_agree(found, expected):
    assert found.keys() == expected.keys() - {"errors", "error_maps"}
    for name, values in found.items():
        assert ((values - expected[name]).abs().amax(dim=1) < 0.01).float().mean() >= 0.99


@pytest.mark.parametrize("name", [name for name in MODELS if name not in QUANTUM])
def test_the_portable_module_gives_the_models_outputs(name):
    model, samples = trained(MODELS[name])
    assert_agree(Portable(model)(samples), model(samples))


@pytest.mark.parametrize("name", ["exclusive", "PatchNBMF", "ConceptNBMF", "coordinate NMF"])
def test_onnx_runtime_gives_the_models_outputs_at_any_batch_size(name):
    model, samples = trained(MODELS[name])
    export_onnx(model, "model.onnx")
    for size in (1, 100):
        assert_agree(run("model.onnx", samples[:size]), model(samples[:size]))
    assert [path.name for path in Path().glob("*onnx*")] == ["model.onnx"]
    assert str(Path(models.__file__).parents[1]).encode() not in Path("model.onnx").read_bytes()


@pytest.mark.parametrize("name", ["blurred", "CodeClassifier", "FCNN"])
def test_an_exported_program_gives_the_models_outputs_at_any_batch_size(name):
    model, samples = trained(partial(MODELS[name], **({"rank": 2} if name != "FCNN" else {})))
    program = export_program(model).module()
    for size in (1, 100):
        assert_agree(program(samples[:size]), model(samples[:size]))


def test_missing_cells_are_left_out_and_a_large_level_keeps_its_digits():
    values = table(gaps=0.2, level=1e9)
    data = ArrayDataModule(values, observed=~np.isnan(values), test_size=100)
    model, samples = trained(partial(models.NBMF, 3, steps=5, scaling="standard", offset=True), data, torch.float64)
    assert export_onnx(model, "model.onnx")["samples"].startswith("float64 (batch, 6)")
    assert samples.isnan().any()
    assert_agree(run("model.onnx", samples), model(samples))


@pytest.mark.parametrize(("name", "value"), [("NBMF", -1), ("NBMF", np.nan), ("FCNN", np.inf), ("ConceptNBMF", 255)])
def test_a_sample_that_the_model_refuses_gets_nan_and_harms_no_other(name, value):
    model, samples = trained(MODELS[name])
    samples[0, 0, 0, 0] = value
    with pytest.raises(InputError):
        model(samples)
    found = Portable(model)(samples)
    assert all(values[0].isnan().all() for values in found.values())
    assert_agree({name: values[1:] for name, values in found.items()}, model(samples[1:]))


def test_descent_in_tensors_finds_the_greedy_annealers_codes():
    basis, rows = torch.randn(30, 12, dtype=torch.float64), 3 * torch.randn(200, 12, dtype=torch.float64)
    expected = GreedyAnnealer()(QuboBatch(basis @ basis.T, rows @ basis.T)).codes
    assert np.array_equal(descend(basis @ basis.T, rows @ basis.T).numpy(), expected)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", SMALL_MODELS)
def test_a_trace_is_refused_or_follows_its_input(name):
    model, samples = trained(MODELS[name])
    if name == "FCNN":
        traced = torch.jit.trace(model, samples[:3], strict=False)
        assert_agree(traced(samples[3:]), model(samples[3:]))
    else:
        with pytest.raises(InputError, match="cannot be traced"):
            torch.jit.trace(model, samples[:3], strict=False)


class Branching(Features):
    def forward(self, samples):
        return samples if samples.sum() > 0 else samples + 1


def test_what_cannot_be_exported_is_refused_and_leaves_no_file():
    for make, message in [
        *((MODELS[name], "quantum circuits") for name in QUANTUM),
        (partial(models.NBMF, 2, steps=1, features=Branching()), "must not branch"),
    ]:
        with pytest.raises(InputError, match=message):
            export_onnx(trained(make)[0], "model.onnx")
    with pytest.raises(InputError, match="not trained"):
        export_onnx(models.NBMF(2), "model.onnx")
    assert not list(Path().glob("*onnx*"))


def test_the_command_reports_only_an_agreement_that_it_measured(capsys, monkeypatch):
    rows = [f"{'ab'[int(row[3] > row[4])]}," + ",".join(map(str, row)) for row in table()]
    Path("table.csv").write_text("\n".join(["class,größe,b,c,d,e,f", *rows]), "utf-8")
    main(["classify", "table.csv", "--label", "class", "--rank", "2", "--epochs", "1", "--out", "result"])
    main(["export", "result"])
    assert "On 50 held-out samples" in (printed := capsys.readouterr().out)
    assert "the same class for 50 (100.0%)" in printed
    metadata = onnxruntime.InferenceSession("model.onnx").get_modelmeta().custom_metadata_map
    assert json.loads(metadata["feature_names"]) == ["größe", *"bcdef"]
    assert json.loads(metadata["class_names"]) == ["a", "b"]
    with pytest.raises(SystemExit, match="--overwrite"):
        main(["export", "result"])

    monkeypatch.setattr("qnbmf.cli.export.export_onnx", lambda *_, **__: metadata)  # The file stays as it is.
    Path("table.csv").rename("new.csv")
    main(["export", "result", "--overwrite"])
    assert "was not compared" in (printed := capsys.readouterr().out)
    assert "%" not in printed
    main(["export", "result", "--overwrite", "--data", "new.csv", "--samples", "70"])
    assert "the same class for 70 (100.0%)" in capsys.readouterr().out
    checkpoint = torch.load("result/model.ckpt")
    checkpoint["state_dict"]["calibration.inverse_temperature"] *= -100  # The model now gives the other class.
    torch.save(checkpoint, "other.ckpt")
    main(["export", "other.ckpt", "--overwrite", "--data", "new.csv", "--samples", "70"])
    assert "the same class for 70" not in capsys.readouterr().out
