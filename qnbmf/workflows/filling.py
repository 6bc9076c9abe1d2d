"""Guesses for missing cells, and how good they are."""

from pathlib import Path

import torch

from qnbmf.datamodules.samples import Samples
from qnbmf.models import Model
from qnbmf.models.recommended import Recipe
from qnbmf.report.findings import Filling
from qnbmf.report.parts import feature_names
from qnbmf.report.spreadsheet import write_csv
from qnbmf.schema import Schema
from qnbmf.workflows.fitting import at_most, batches, train_recipe

_HIDDEN = 0.1
_MOST_SAMPLES, _MOST_CELLS = 5000, 2**23
_MOST_LINES, _LARGEST = 10**6, 20  # Past so many missing cells, only so many guesses are written for each sample.


def write_guesses(path: Path, model: Model, samples: Samples) -> list[str]:
    """Write each missing cell's sample, feature and guessed value. Return a note if there are too many for that."""
    missing = sum(int(batch.isnan().sum()) for batch in batches(samples))
    features, names, done = feature_names(model.schema), samples.names, 0
    write_csv(path, [("id", "feature", "value")])
    for batch in batches(samples):
        guesses, wanted = model.reconstruct(batch).flatten(1), batch.isnan().flatten(1)
        if missing > _MOST_LINES:
            largest = guesses.masked_fill(~wanted, -torch.inf).topk(min(_LARGEST, len(features))).indices
            wanted &= torch.zeros_like(wanted).scatter_(1, largest, True)
        cells = zip(wanted.nonzero().tolist(), guesses[wanted].tolist(), strict=True)
        lines = ((names[done + row], features[column], float(f"{value:.6g}")) for (row, column), value in cells)
        write_csv(path, lines, append=True)
        done += len(batch)
    return [f"{path.name} holds only each sample's {_LARGEST} largest guesses."] if missing > _MOST_LINES else []


def check_filling(recipe: Recipe, schema: Schema, samples: Samples, seed: int) -> Filling | None:
    """Hide a tenth of the known cells, fit `recipe` to the rest, and score its guesses. None if too few are known."""
    values = at_most(samples, _MOST_SAMPLES, _MOST_CELLS, seed)[:][0]
    hidden = ~values.isnan() & (torch.rand(values.shape, generator=torch.Generator().manual_seed(seed)) < _HIDDEN)
    if hidden.sum() < 10:
        return None
    shown = values.masked_fill(hidden, torch.nan)
    model = train_recipe(recipe, schema, Samples(shown.numpy()))
    known = shown.double()  # Sums and squares of large float32 values overflow.
    column_means = known.nanmean(dim=0).nan_to_num(float(known.nanmean()))
    guesses = model.reconstruct(shown).double(), column_means
    errors = [float((guess - values)[hidden].square().mean().sqrt()) for guess in guesses]
    return Filling(len(values), int(hidden.sum()), *errors)
