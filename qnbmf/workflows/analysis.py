"""From data and a request to a trained model. The commands and the estimators all go this way."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from lightning.pytorch import Callback
from scipy import sparse

from qnbmf import cells, distributed
from qnbmf.checks import first_bad_cell
from qnbmf.datamodules import DataModule, TableDataModule
from qnbmf.datamodules.samples import Samples
from qnbmf.errors import InputError
from qnbmf.models import NBMF
from qnbmf.preprocessing.checking import check_rows
from qnbmf.progress import activity
from qnbmf.report.findings import RankChoice
from qnbmf.schema import Schema
from qnbmf.workflows.fitting import batches, kept_on, outlier_notes, running
from qnbmf.workflows.giveaways import giveaway_notes
from qnbmf.workflows.rank import choose_rank
from qnbmf.workflows.recipes import KINDS, Recipe, Request, Shape, kind_by_shape, recipe_for
from qnbmf.workflows.survey import Survey

_OTHER_VIEWS = {
    "plain": "--kind counts compares the rows' proportions instead.",
    "counts": "--kind plain compares the rows' amounts instead.",
    "baskets": "--kind plain compares the rows' amounts, and --kind counts their proportions.",
    "ratings": "--absent zero reads the missing pairs as zeros.",
}


@dataclass(frozen=True)
class Result:
    """A trained model, and how it came about.

    Attributes:
        request: What was asked for, with the kind and any chosen rank filled in.
        shape: What the recipe went by.
        notes: What the user of a command should know about the fit.
        outliers: Those of the notes that name extreme outliers.
        giveaways: Any note on a column that alone tells the class.
        metrics: Those of the last epoch, if a checkpoint was written.
        survey: Judges the parts of a table or of whole images. None for a classifier and for photos.
    """

    model: NBMF
    request: Request
    shape: Shape
    recipe: Recipe
    notes: list[str]
    outliers: list[str]
    giveaways: list[str]
    metrics: dict[str, float]
    survey: Survey | None = None
    rank_choice: RankChoice | None = None


@distributed.over(None)
def analyse(
    data: DataModule, request: Request, checkpoint: Path | None = None, callbacks: Sequence[Callback] = ()
) -> Result:
    """Train the model that suits `request` on the training split of `data`, and save it to any `checkpoint`."""
    data.setup()
    schema, samples, notes = data.schema, data.splits["train"], []

    def note(text: str) -> None:
        notes.append(text)
        request.say(text)

    request, shape = _settled(request, data)
    for text in (giveaways := giveaway_notes(samples, schema, data.seed) if request.classify else []):
        note(text)
    survey = choice = None
    if not request.classify and request.backbone is None:
        if not schema.is_image:
            note(f"Kind: {request.kind}. {KINDS[request.kind]} {_OTHER_VIEWS[request.kind]}")  # type: ignore[index]
        survey = Survey(samples, shape, request, data.seed)
        if request.rank is None:
            choice = choose_rank(survey, request.say)
            request = dataclasses.replace(request, rank=choice.rank)
    recipe = recipe_for(request, shape, data.seed)
    for name, value in recipe.data.items():
        setattr(data, name, value)
    if count := recipe.data.get("train_size"):
        data.shrink_training_split(count)
        note(f"The parts were learnt from a random {count:,} of the samples. --epochs learns from all.")
    model, metrics = _train(recipe, data, checkpoint, callbacks)
    everyone = data.splits["predict"]
    has_unseen_rows = bool(schema.feature_names) and len(everyone) > len(data.splits["train"])
    for text in (outliers := outlier_notes(model, everyone) if has_unseen_rows else model.notes):
        note(text)
    return Result(model, request, shape, recipe, notes, outliers, giveaways, metrics, survey, choice)


def _train(
    recipe: Recipe, data: DataModule, checkpoint: Path | None, callbacks: Sequence[Callback]
) -> tuple[NBMF, dict[str, float]]:
    model, settings = recipe.build(), {"barebones": True} if checkpoint is None else {"limit_val_batches": 0}
    with running(recipe.device, max_epochs=recipe.epochs, callbacks=list(callbacks), **settings) as trainer:
        with kept_on(recipe.device, data):
            trainer.fit(model, datamodule=data)
        if checkpoint is not None:
            trainer.save_checkpoint(checkpoint, weights_only=False)
    if checkpoint is None:
        model.trainer = None  # It holds the data.
    return model.eval(), {name: float(value) for name, value in trainer.callback_metrics.items()}


def _settled(request: Request, data: DataModule) -> tuple[Request, Shape]:
    """Return the request with its kind filled in, and the shape of the data. Refuse a pair that does not fit."""
    schema, samples = data.schema, data.splits["train"]
    negative = None if request.backbone is not None else _first_negative(samples, schema)
    shape = Shape(schema, len(samples), negative is not None, _layout(data))
    if request.kind == "auto":
        kind = kind_by_shape(shape) if request.scaling == "auto" else "plain"
        request = dataclasses.replace(request, kind=kind)
    if negative and request.kind in {"counts", "baskets"}:
        raise InputError(f'{negative}, and {request.kind} cannot be. Fix the cell, or choose the kind "plain".')
    return request, shape


def _layout(data: DataModule) -> str:
    samples, form = data.splits["train"], data.form if isinstance(data, TableDataModule) else "wide"
    if form in {"words", "baskets"}:
        return form
    if form == "long" and samples.observed is not None:
        return "ratings"
    return "sparse" if sparse.issparse(samples.data) else "wide"


def _first_negative(samples: Samples, schema: Schema) -> str | None:
    """Check every cell, so that a bad one is named before the slow work. Name the first negative one, if any."""
    values: Any = samples.data.data if sparse.issparse(samples.data) else samples.data
    if schema.unit_pixels and not isinstance(values, np.ndarray):
        return None
    if isinstance(values, np.ndarray) and not first_bad_cell(values, nonnegative=True, missing=schema.has_missing):
        return None
    found, done = None, 0
    with activity("Looking at the data"):
        for batch in batches(samples.kept_sparse()):
            rows = batch if batch.is_sparse else batch.flatten(1)
            check_rows(rows, schema, nonnegative=False, missing=schema.has_missing)
            if found is None and (negative := cells.stored(rows) < 0).any():
                row, column = (rows.indices().T[negative] if rows.is_sparse else negative.nonzero())[0].tolist()
                name = f'"{schema.feature_names[column]}"' if schema.feature_names else column
                found = f"Sample {samples.names[done + row]}, column {name}: {rows[row, column]:g} is negative"
            done += len(rows)
    return found
