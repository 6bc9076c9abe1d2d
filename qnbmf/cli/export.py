"""`qnbmf export`: write a trained model as an ONNX file, and compare that file's answers with the model's."""

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml

from qnbmf import checkpoints, datamodules
from qnbmf.datamodules import DataModule, Samples
from qnbmf.datamodules.new_samples import read_new
from qnbmf.datamodules.wording import listed
from qnbmf.errors import InputError, QnbmfError, check_at_least, require
from qnbmf.export.graphs import check_free, export_onnx
from qnbmf.export.portable import check_exportable
from qnbmf.models import Model
from qnbmf.parsing import read_config
from qnbmf.progress import activity, tracked
from qnbmf.training import quiet, silent_trainer

_AT_ONCE = 16
_SAME = 0.01  # Codes that are not bits count as the same within this fraction of their length.


def run(command: str, arguments: list[str]) -> None:
    """Run `export`."""
    options = _parser().parse_args(arguments)
    check_at_least(1, **{"--samples": options.samples})
    check_free(out := Path(options.out).expanduser(), options.overwrite)
    path = checkpoints.located(options.result)
    if out.exists() and path.exists() and out.samefile(path):
        raise InputError(f"{out} is the checkpoint itself. Choose another name for --out.")
    with quiet():
        checkpoint = checkpoints.read(path)
        if options.weights:
            _name_weights(checkpoint, options.weights)
        model = checkpoints.restore(checkpoint, Model).eval()  # type: ignore[type-abstract]
        check_exportable(model, options.missing)
        model.missing_allowed |= options.missing
        samples, origin = _samples(model, checkpoint, path, options)
        expected = [] if samples is None else _predictions(model, samples, origin)
        with activity("Exporting"):
            metadata = export_onnx(model, out, overwrite=options.overwrite)
    session = require("onnxruntime", "onnx").InferenceSession(out)
    print(f"Wrote {out}: {metadata['model']}, {out.stat().st_size / 1e6:,.1f} MB.")
    print(f"  samples: {metadata['samples']}")
    for output in session.get_outputs():
        print(f"  {output.name}: float32 (batch, {output.shape[1]})")
    for name in ("feature_names", "class_names"):
        if names := json.loads(metadata[name]):
            print(f"  {name}, in the file's metadata: {listed(names)}")
    if samples is None:
        print(f"The file was not compared with qnbmf predict: {origin} Name some samples with --data.")
    else:
        agreement = _agreement(session, samples, expected)
        print(f"On {len(samples):,} {origin}, ONNX Runtime and qnbmf predict give {agreement}.")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "qnbmf export",
        description="Write a trained model as one ONNX file, which runs without torch or qnbmf. The file includes the "
        "scaling and any pretrained network. The command then runs the file on some samples, and says how often it "
        "agrees with qnbmf predict.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("result", metavar="RESULT", help="the trained model: a checkpoint, or the folder that a command wrote")
    add("--out", default="model.onnx", metavar="FILE", help="the file to write; model.onnx by default")
    add("--overwrite", action="store_true", help="replace that file if it exists")
    text = "the samples on which to compare the file with the model; by default, those that its config.yaml names"
    add("--data", metavar="PATH", help=text)
    add("--samples", type=int, default=500, metavar="N", help="compare on at most this many samples; 500 by default")
    add("--missing", action="store_true", help="let NaN mark a missing cell, even if the training data had none")
    add("--weights", metavar="FILE", help="where the pretrained network's weights are now, if their file has moved")
    return parser


def _name_weights(checkpoint: dict[str, Any], weights: str) -> None:
    """Put `weights` wherever `checkpoint` names a backbone: among the model's arguments, or those of its features."""
    features = checkpoints.record(checkpoint).get("pieces", {}).get("features", [])
    described = [checkpoint.get("hyper_parameters", {}), *(step["arguments"] for step in features)]
    if not (owners := [arguments for arguments in described if "backbone" in arguments]):
        raise InputError("--weights is for a backbone, and this model has none.")
    for arguments in owners:
        arguments["weights"] = weights


def _samples(model: Model, checkpoint: Any, path: Path, options: argparse.Namespace) -> tuple[Samples | None, str]:
    """Return the samples to compare on and where they are from, or else None and the reason."""
    if options.data:
        with activity("Reading the samples"):
            samples = read_new(options.data, checkpoint, model.schema, not model.inlet.nonnegative).samples
        origin = f"samples of {options.data}"
    else:
        config = (path.parent.parent if path.parent.name == "checkpoints" else path.parent) / "config.yaml"
        if not config.is_file():
            return None, f"there is no {config}."
        try:
            data = _read(yaml.safe_load(read_config(config))["data"], model, checkpoint)
        except (QnbmfError, OSError, yaml.YAMLError, LookupError, TypeError) as error:
            return None, f"the data of {config} cannot be read ({error})."
        if len(data.splits["test"]):
            samples, origin = data.splits["test"], f"held-out samples of the data in {config}"
        else:
            samples, origin = data.splits["predict"], f"samples of the training data in {config}"
    chosen = np.linspace(0, len(samples), min(options.samples, len(samples)), endpoint=False).astype(np.int64)
    return samples.subset(chosen).exact(), origin


def _read(described: dict[str, Any], model: Model, checkpoint: dict[str, Any]) -> DataModule:
    """Read data in the form of `model`, as a Trainer would. Only our own datamodules are made: none is imported."""
    module, _, name = described["class_path"].rpartition(".")
    kind = getattr(datamodules, name, None)
    if module.partition(".")[0] not in {"", "qnbmf"} or not (isinstance(kind, type) and issubclass(kind, DataModule)):
        raise InputError(f"{described['class_path']} is not one of qnbmf's datamodules")
    data = kind(**described.get("init_args", {}))
    data.trainer = silent_trainer(accelerator="cpu")
    data.trainer.strategy.connect(model)
    if name in checkpoint:
        data.load_state_dict(checkpoint[name])
    with activity("Reading the samples"):
        data.prepare_data()
        data.setup("predict")
    return data


def _batches(samples: Samples) -> list[slice]:
    return [slice(first, first + _AT_ONCE) for first in range(0, len(samples), _AT_ONCE)]


@torch.no_grad()
def _predictions(model: Model, samples: Samples, origin: str) -> list[dict[str, torch.Tensor]]:
    try:
        return [model(samples[span][0]) for span in tracked(_batches(samples), "Predicting")]
    except InputError as error:
        raise InputError(f"The model cannot take the {origin}. {error}") from error


def _agreement(session: Any, samples: Samples, expected: list[dict[str, torch.Tensor]]) -> str:
    """Say for how many of the `samples` the file's `session` gives each of the model's `expected` outputs."""
    dtype = np.float64 if session.get_inputs()[0].type == "tensor(double)" else np.float32
    batches = tracked(_batches(samples), "Running the file")
    found = [session.run(None, {"samples": samples[span][0].numpy().astype(dtype)}) for span in batches]
    phrases = []
    for output, pieces in zip(session.get_outputs(), zip(*found, strict=True), strict=True):
        theirs, ours = np.concatenate(pieces), torch.cat([own[output.name] for own in expected])
        if output.name == "probabilities":
            what, is_same = "the same class", (theirs.argmax(axis=1) == ours.numpy().argmax(axis=1))
        elif ours.is_floating_point():
            gaps = np.linalg.norm(theirs - ours.numpy(), axis=1)
            what, is_same = f"codes within {_SAME:.0%} of each other", gaps <= _SAME * ours.norm(dim=1).numpy()
        else:
            what, is_same = "the same code", (theirs == ours.numpy()).all(axis=1)
        is_same &= ~np.isnan(theirs).any(axis=1)
        phrases.append(f"{what} for {is_same.sum():,} ({is_same.mean():.1%})")
    return ", and ".join(reversed(phrases))
