"""What `factorize` and `classify` share: train a recipe, and write the files of a result."""

import dataclasses
import itertools
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from lightning.pytorch import Callback

from qnbmf import __version__
from qnbmf.callbacks import PredictionWriter
from qnbmf.callbacks.recording import ReplayRecorder, UsageRecorder
from qnbmf.datamodules import DataModule, limits
from qnbmf.models.factorization import Factorization
from qnbmf.models.recommended import Recipe
from qnbmf.progress import activity
from qnbmf.report.findings import Findings
from qnbmf.report.listing import Listing
from qnbmf.report.page import render
from qnbmf.report.parts import feature_names
from qnbmf.report.spreadsheet import short, write_csv
from qnbmf.training import CONFIG_FORMAT
from qnbmf.workflows.fitting import adjusted, labels_of, running, wild_cell_notes
from qnbmf.workflows.folder import FILES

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
        backbone: For images: a timm name or a file of weights; None for none; or "auto" to choose by their size.
        weights: A local file of weights for the backbone.
    """

    title: str
    data: DataModule
    out: Path
    overwrite: bool = False
    rank: int | None = None
    epochs: int | None = None
    scaling: str = "auto"
    say: Callable[[str], Any] = print
    backbone: str | None = "auto"
    weights: str | None = None

    def read(self) -> list[str]:
        """Read the data, and tell and return what the reader noted."""
        self.data.setup()
        limits.check(
            self.data.schema.features, limits.FEATURES, self.title, "features", "Choose a smaller --image-size."
        )
        notes = list(self.data.notes)
        for note in notes:
            self.say(note)
        return notes

    def use_training_split(self, done: str = "factorized") -> list[str]:
        """Leave out any held-out splits that the data came with. Tell and return a note on what is `done`."""
        splits = self.data.splits
        if splits["predict"] is not splits["test"] and not len(splits["val"]):
            return []
        splits["predict"] = splits["train"]
        self.say(note := f"The data has splits of its own. Only the training split was {done}.")
        return [note]

    def adjusted(self, recipe: Recipe) -> Recipe:
        """Return `recipe` with the settings that were asked for in place of its own."""
        return adjusted(recipe, self.epochs, self.scaling, rank=self.rank)


def train_and_write(
    job: Job,
    recipe: Recipe,
    model: Factorization,
    folder: Path,
    notes: list[str],
    fit_callbacks: Sequence[Callback] = (),
    predict_callbacks: Sequence[Callback] = (),
    sizes: dict[str, float] | None = None,
) -> dict[str, float]:
    """Train the `model` of `recipe`, predict, and write the checkpoint, the config, the parts and the outputs.

    The model's own notes are told, and join `notes`. `sizes` go into the config, beside those that the datamodule was
    given. Return the metrics of the last epoch.
    """
    data = job.data
    for name, value in recipe.data.items():
        setattr(data, name, value)
    if count := recipe.data.get("train_size"):
        data.shrink_training_split(count)
        notes.append(f"The parts were learnt from a random {count:,} of the samples. --epochs learns from all.")
        job.say(notes[-1])
    settings = {"callbacks": list(fit_callbacks), "enable_progress_bar": sys.stderr.isatty(), "limit_val_batches": 0}
    with running(max_epochs=recipe.epochs, **settings) as trainer:
        trainer.fit(model, datamodule=data)
        trainer.save_checkpoint(folder / "model.ckpt", weights_only=False)
        metrics = {name: float(value) for name, value in trainer.callback_metrics.items()}
    predicted = data.splits["predict"]
    has_unseen_rows = not data.schema.is_image and len(predicted) > len(data.splits["train"])
    for note in wild_cell_notes(model, predicted) if has_unseen_rows else model.notes:
        job.say(note)
        notes.append(note)
    with activity("Finding the codes"), running(callbacks=[PredictionWriter(folder), *predict_callbacks]) as trainer:
        trainer.predict(model.eval(), dataloaders=data.predict_dataloader(), return_predictions=False)
    _write_parts(folder / "parts.csv", model)
    write_config(folder / "config.yaml", recipe, data, sizes or {})
    return metrics


def train(job: Job, recipe: Recipe, folder: Path, notes: list[str], **sizes: float) -> Findings:
    """Do `train_and_write`, and return the findings."""
    model, data, replay, recorder = recipe.build(), job.data, ReplayRecorder(), UsageRecorder()
    train_and_write(job, recipe, model, folder, notes, [replay], [recorder], sizes)
    samples, usage = data.splits["predict"], recorder.usage
    listing = Listing(
        samples.names,
        usage.packed_codes,
        has_fractions=not usage.explains.samples,
        label=None if samples.labels is None else labels_of(samples),
        unexplained=None if model.needs_labels else usage.unexplained_by_sample,
        size=np.asarray(usage.size_factors) if usage.size_factors else None,
    )
    reading = getattr(data, "reading", {})
    kinds = _SAMPLE_KINDS.get(reading.get("layout", ""), "row"), reading.get("feature_column") or "Feature"
    return Findings(job.title, model, samples, usage, listing, replay.replay, notes, *kinds)


def files_in(folder: Path) -> dict[str, str]:
    """Return the name of each file of the result in `folder`, with a line on what it holds."""
    return {name: summary for name, summary in FILES.items() if (folder / name).exists()}


def write_report(findings: Findings, folder: Path) -> None:
    """Write the figures of the report that no other file of `folder` holds, and then report.html."""
    write_csv(folder / findings.listing.file, findings.listing.lines(findings.model.schema.class_names))
    if curve := findings.curve:
        write_csv(folder / "epochs.csv", [("epoch", "unexplained"), *((x, round(y, 6)) for x, y in curve.items())])
    if choice := findings.rank_choice:
        trials = ((own.rank, round(own.error, 6), round(own.stability, 6), own.supported) for own in choice.trials)
        write_csv(folder / "ranks.csv", [("rank", "unexplained", "stability", "supported"), *trials])
    if filling := findings.filling:
        header = "samples", "hidden_cells", "rmse", "rmse_of_column_means"
        write_csv(folder / "filled_score.csv", [header, dataclasses.astuple(filling)])
    files = files_in(folder)
    if not findings.usage.explains.samples:
        files["codes.csv"] = "Each image's ID, then the fraction of its patches that use each part."
        files["parts.csv"] = "One line for each part: how much brighter or darker it makes each pixel of a patch."
    elif findings.evaluation:
        files["parts.csv"] = "One line for each part, shown on its own. Each class owns an equal run of them, in order."
    with activity("Writing the report"):
        (folder / "report.html").write_text(render(findings, files), "utf-8")


def _write_parts(path: Path, model: Factorization) -> None:
    parts = enumerate(model.components)
    lines = ([f"part_{part}", *map(short, row.tolist())] for part, row in parts)
    write_csv(path, itertools.chain([["part", *feature_names(model.part_schema)]], lines))


def write_config(path: Path, recipe: Recipe, data: Any, sizes: dict[str, float]) -> None:
    given = {name: getattr(data, name) for name in ("train_size", "val_size", "test_size", "seed")}
    described = data.config()
    settings = described["init_args"] | {name: value for name, value in given.items() if value is not None}
    settings["path"] = (
        str(Path(settings["path"]).expanduser().resolve()) if Path(settings["path"]).exists() else settings["path"]
    )
    arguments = {name: _path(value) if isinstance(value, type) else value for name, value in recipe.arguments.items()}
    config = {
        "format": CONFIG_FORMAT,
        "model": {"class_path": _path(recipe.model), "init_args": arguments},
        "data": described | {"init_args": settings | sizes | recipe.data},
        "trainer": {"max_epochs": recipe.epochs, "check_val_every_n_epoch": recipe.epochs},
    }
    text = yaml.safe_dump(config, sort_keys=False, allow_unicode=True)
    path.write_text(
        f"# Written by qnbmf {__version__}. To train again: qnbmf fit --config config.yaml\n{text}", "utf-8"
    )


def _path(kind: type) -> str:
    return f"{kind.__module__}.{kind.__name__}"
