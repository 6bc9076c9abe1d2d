"""What `factorize` and `classify` share: train a recipe, and write the files of a result."""

import itertools
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from numpy.typing import NDArray

from qnbmf import __version__
from qnbmf.callbacks import PredictionWriter
from qnbmf.callbacks.recording import ReplayRecorder, UsageRecorder
from qnbmf.datamodules import DataModule
from qnbmf.datamodules.samples import Samples
from qnbmf.models.factorization import Factorization
from qnbmf.models.recommended import Recipe
from qnbmf.report.findings import Examples, Findings
from qnbmf.report.page import render
from qnbmf.report.parts import feature_names
from qnbmf.report.spreadsheet import write_csv
from qnbmf.training import CONFIG_FORMAT
from qnbmf.workflows.fitting import adjusted, running
from qnbmf.workflows.folder import FILES

EXAMPLES = 40
_SAMPLE_KINDS = {"baskets": "basket", "long": "sample", "transposed": "sample"}  # By a table's layout.


@dataclass(frozen=True)
class Job:
    """One run of `factorize` or `classify`.

    Attributes:
        title: The name of the data, for the report.
        data: A datamodule that has a `config` and is not set up yet. Its seed is that of the whole job.
        out: The folder of the result.
        overwrite: Whether an earlier result there may be replaced.
        rank: The number of parts. By default it is chosen.
        epochs: By default, the recipe's.
        scaling: How samples are scaled.
        say: Is given each line of news.
    """

    title: str
    data: DataModule
    out: Path
    overwrite: bool = False
    rank: int | None = None
    epochs: int | None = None
    scaling: str = "auto"
    say: Callable[[str], Any] = print

    def read(self) -> list[str]:
        """Read the data, and tell and return what the reader noted."""
        self.data.setup()
        notes = list(getattr(self.data, "notes", ()))
        for note in notes:
            self.say(note)
        return notes

    def adjusted(self, recipe: Recipe) -> Recipe:
        """Return `recipe` with the settings that were asked for in place of its own."""
        return adjusted(recipe, self.epochs, self.scaling, rank=self.rank)


def train(job: Job, recipe: Recipe, folder: Path, notes: list[str], **sizes: float) -> Findings:
    """Train, predict, and write the checkpoint, the config, the parts and the outputs to `folder`.

    `sizes` go into the config, beside those that the datamodule was given. The findings have no examples yet.
    """
    model, data, replay, usage = recipe.build(), job.data, ReplayRecorder(), UsageRecorder()
    for name, value in recipe.data.items():
        setattr(data, name, value)
    settings = {"callbacks": [replay], "enable_progress_bar": sys.stderr.isatty(), "limit_val_batches": 0}
    with running(max_epochs=recipe.epochs, **settings) as trainer:
        trainer.fit(model, datamodule=data)
        trainer.save_checkpoint(folder / "model.ckpt", weights_only=False)
    with running(callbacks=[PredictionWriter(folder), usage]) as trainer:
        trainer.predict(model.eval(), dataloaders=data.predict_dataloader(), return_predictions=False)
    _write_parts(folder / "parts.csv", model)
    write_config(folder / "config.yaml", recipe, data, sizes)
    reading = getattr(data, "reading", {})
    kinds = _SAMPLE_KINDS.get(reading.get("layout", ""), "row"), reading.get("feature_column") or "Feature"
    return Findings(job.title, model, usage.usage, data.splits["predict"].names, replay.replay, notes, *kinds)


def examples_of(samples: Samples, indices: NDArray[np.int64]) -> Examples:
    """Return the `samples` at `indices`, in that order."""
    values, *labels = samples[indices]
    return Examples(values, list(map(str, samples.names[indices])), labels[0].tolist() if labels else None)


def write_report(findings: Findings, folder: Path) -> None:
    """Write report.html, which lists the files of `folder`."""
    files = {name: summary for name, summary in FILES.items() if (folder / name).exists()}
    if not findings.usage.has_codes:
        files["codes.csv"] = "Each image's ID, then the share of its patches that use each part."
        files["parts.csv"] = "One line for each part: how much brighter or darker it makes each pixel of a patch."
    elif findings.evaluation:
        files["parts.csv"] = "One line for each part, shown on its own. Each class owns an equal run of them, in order."
    (folder / "report.html").write_text(render(findings, files), "utf-8")


def _write_parts(path: Path, model: Factorization) -> None:
    schema = model.part_schema
    parts = model.scaler.in_user_units(model.parts) if schema == model.schema else model.parts
    lines = ([f"part_{part}", *(float(f"{value:.6g}") for value in row.tolist())] for part, row in enumerate(parts))
    write_csv(path, itertools.chain([["part", *feature_names(schema)]], lines))


def write_config(path: Path, recipe: Recipe, data: Any, sizes: dict[str, float]) -> None:
    given = {name: getattr(data, name) for name in ("train_size", "val_size", "test_size", "seed")}
    described = data.config()
    settings = described["init_args"] | {name: value for name, value in given.items() if value is not None}
    settings["path"] = (
        str(Path(settings["path"]).expanduser().resolve()) if Path(settings["path"]).exists() else settings["path"]
    )
    config = {
        "format": CONFIG_FORMAT,
        "model": {"class_path": f"{recipe.model.__module__}.{recipe.model.__name__}", "init_args": recipe.arguments},
        "data": described | {"init_args": settings | sizes | recipe.data},
        "trainer": {"max_epochs": recipe.epochs, "check_val_every_n_epoch": recipe.epochs},
    }
    text = yaml.safe_dump(config, sort_keys=False, allow_unicode=True)
    path.write_text(
        f"# Written by qnbmf {__version__}. To train again: qnbmf fit --config config.yaml\n{text}", "utf-8"
    )
