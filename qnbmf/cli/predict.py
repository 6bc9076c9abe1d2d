"""`qnbmf predict`. Lightning takes seconds to import, so the plain command on a model of tables does without it."""

import argparse
import sys
from pathlib import Path
from typing import Any

import numpy as np

from qnbmf import checkpoints
from qnbmf.cli.printing import print_results
from qnbmf.datamodules.new_samples import read_new
from qnbmf.output import ResultFolder
from qnbmf.predictor import Predictor
from qnbmf.progress import activity, tracked
from qnbmf.report.new_samples import Review
from qnbmf.report.predictions import PredictionFiles


def run(command: str, arguments: list[str]) -> None:
    """Run `predict`: here if the checkpoint and the options allow, and else under the Trainer, with the same result."""
    scanner = argparse.ArgumentParser("qnbmf predict", add_help=False, allow_abbrev=False)
    scanner.add_argument("--ckpt_path")
    scanner.add_argument("--out")
    scanner.add_argument("--overwrite", action="store_true")
    options, others = scanner.parse_known_args(arguments[1:])
    if arguments and not arguments[0].startswith("-") and options.ckpt_path and not others:
        checkpoint = checkpoints.read(path := checkpoints.located(options.ckpt_path))
        if (model := Predictor.restore(checkpoint)) is not None:
            folder = Path(options.out).expanduser() if options.out else _new_run()
            result = ResultFolder(folder, "predictions", options.overwrite, [path, arguments[0]])
            _predict(model, checkpoint, arguments[0], result)
            return
    with activity("Loading the libraries"):
        from qnbmf.cli import stages
    stages.run(command, arguments)


def _new_run() -> Path:
    """Return the folder that the Trainer's logger would take next."""
    taken = (path.name.removeprefix("version_") for path in Path("runs").glob("version_*"))
    return Path("runs", f"version_{max(map(int, filter(str.isdecimal, taken)), default=-1) + 1}").absolute()


def _predict(model: Predictor, checkpoint: dict[str, Any], source: str, result: ResultFolder) -> None:
    result.check([Review.FILE])
    new = read_new(source, checkpoint, model.schema, not model.inlet.nonnegative)
    samples, review = new.samples.suited_to(model.inlet), Review(model, new.new_categories)
    size, names = samples.large_batch, samples.names
    with result.writing() as stage:
        files = PredictionFiles(stage, result)
        for start in tracked(range(0, len(samples), size), "Predicting"):
            batch, ids = samples[start : start + size][0], names[start : start + size].tolist()
            outputs = model.predict(batch)
            files.add(ids, review.add(ids, start + np.arange(len(ids)), batch, outputs), outputs)
        review.finish(files, source, new.notes)
    sys.stderr.writelines(f"{note}\n" for note in [*new.notes, *review.findings])
    print_results({"wrote": " ".join(str(result.path / file) for file in files.names)})
