"""Estimates of missing cells, and how good they are.

Estimates of missing values tend to be too extreme, so they are shrunk toward the column's mean and kept within its
range. A second fit, with some known cells hidden, shows how far to shrink them.
"""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor

from qnbmf import cells
from qnbmf.datamodules.samples import Samples
from qnbmf.models import Model
from qnbmf.preprocessing import outliers
from qnbmf.progress import activity
from qnbmf.report.findings import Filling
from qnbmf.report.parts import feature_names
from qnbmf.report.spreadsheet import write_csv
from qnbmf.schema import Schema
from qnbmf.workflows.analysis import Result
from qnbmf.workflows.fitting import at_most, batches, train_recipe
from qnbmf.workflows.recipes import Recipe, recipe_for

_HIDDEN, _FEWEST_HIDDEN = 0.1, 10
_MOST_SAMPLES, _MOST_CELLS = 5000, 2**23
_MOST_LINES, _LARGEST = 10**6, 20  # Past so many missing cells, only so many guesses are written for each sample.
_FEW_RATINGS = 20  # With fewer, a column's own range says nothing about the scale that it shares with the others.
_POOLED = 10.0  # The weight of all columns' slope in each one's, in hidden cells of one standard deviation.


@dataclass(frozen=True)
class Columns:
    """Each column's mean, standard deviation and range over its known, ordinary cells, in float64."""

    means: Tensor
    deviations: Tensor
    lows: Tensor
    highs: Tensor

    @classmethod
    def of(cls, samples: Samples, model: Model) -> Self:
        """Look at the `samples` that `model` was trained on."""
        sums = torch.zeros(3, model.schema.features, dtype=torch.float64)
        ends = torch.full_like(sums[:2], -torch.inf)
        for batch in batches(samples.suited_to(model)):
            rows = outliers.clamped(model.unscaled_rows(batch), model.scaler.limits).double()
            known = cells.changed(rows, torch.nan_to_num)
            sums[0] += len(rows) - cells.counts(rows, cells.stored(rows).isnan())
            sums[1:] += torch.stack([cells.sums(known, dim=0), cells.sums(cells.changed(known, torch.square), dim=0)])
            ends = ends.maximum(cells.ends(rows))
        is_own = sums[0] >= (_FEW_RATINGS if model.scaling == "centred" else 1)
        means = torch.where(sums[0] > 0, sums[1] / sums[0], sums[1].sum() / sums[0].sum().clamp_min(1))
        ends = torch.where(is_own, ends, ends.amax(dim=1, keepdim=True)).nan_to_num(neginf=0.0)
        deviations = (sums[2] / sums[0].clamp_min(1) - means.square()).clamp_min(0).sqrt()
        return cls(means, torch.where(is_own, deviations, ends.sum(dim=0) / 4), -ends[0], ends[1])

    def guesses(self, decoded: Tensor, slopes: Tensor | float = 1.0) -> Tensor:
        """Return `decoded` rows, brought toward the means by each column's factor in `slopes`, and into range."""
        return (self.means + slopes * (decoded.flatten(1) - self.means)).clamp(self.lows, self.highs)


@dataclass(frozen=True)
class Guesser:
    """Estimates missing cells by shrinking what `model` reconstructs. `score` is the error on hidden cells."""

    model: Model
    columns: Columns
    slopes: Tensor | float
    score: Filling | None

    @classmethod
    def of(cls, result: Result, samples: Samples, seed: int, own: bool = False) -> Self:
        """Return the guesser for the training `samples` of `result`. It calls no annealer but the local one.

        Parts that ignore a row's size make poor guesses. Unless their `own` are wanted, a plain fit stands in.
        """
        request = dataclasses.replace(result.request, annealer=None, starts=1)
        schema, model = result.shape.schema, result.model
        if stands_in := model.explains.groups and not own:
            request = dataclasses.replace(request, kind="plain", exclusive=False)
        recipe = recipe_for(request, result.shape, seed)
        model = train_recipe(recipe, schema, samples) if stands_in else model
        score, slopes = _check_filling(recipe, schema, samples, seed)
        return cls(model, Columns.of(samples, model), slopes, score)


def _check_filling(
    recipe: Recipe, schema: Schema, samples: Samples, seed: int
) -> tuple[Filling | None, Tensor | float]:
    """Hide a tenth of the known cells, and fit `recipe` to the rest. Return the score, and the slopes for `guesses`.

    Each half of the hidden cells is scored with the slopes of the other half. With too few cells there is no score.
    """
    values = at_most(samples, _MOST_SAMPLES, _MOST_CELLS, seed).exact()[:][0]
    draws = torch.rand(values.shape, generator=torch.Generator().manual_seed(seed))
    hidden = ~values.isnan() & (draws < _HIDDEN)
    if hidden.sum() < _FEWEST_HIDDEN:
        return None, 1.0
    shown = values.masked_fill(hidden, torch.nan)
    with activity("Checking the guesses on hidden cells"):
        model = train_recipe(dataclasses.replace(recipe, data={}), schema, subset := Samples(shown.numpy()))
    columns, decoded = Columns.of(subset, model), model.reconstruct(shown).flatten(1)
    truth, hidden = outliers.clamped(values.flatten(1), model.scaler.limits), hidden.flatten(1)
    halves, errors = (draws.flatten(1) < _HIDDEN / 2, draws.flatten(1) >= _HIDDEN / 2), np.zeros(2)
    for scored, others in (halves, halves[::-1]):
        guesses = columns.guesses(decoded, _slopes(columns, decoded, truth, hidden & others)), columns.means
        errors += [float((guess - truth)[hidden & scored].square().sum()) for guess in guesses]
    filling = Filling(len(values), int(hidden.sum()), *np.sqrt(errors / int(hidden.sum())).tolist())
    return filling, _slopes(columns, decoded, truth, hidden)


def _slopes(columns: Columns, decoded: Tensor, truth: Tensor, hidden: Tensor) -> Tensor:
    """Regress the `hidden` cells on their guesses, both measured from the column's mean. Return slopes from 0 to 1."""
    column = hidden.nonzero()[:, 1]
    guess, true = (
        ((values[hidden] - columns.means[column]) / columns.deviations[column]).nan_to_num(0, 0, 0)
        for values in (columns.guesses(decoded), truth)
    )
    products, squares = (column.bincount(terms, len(columns.means)) for terms in (guess * true, guess.square()))
    pooled = (products.sum() + 1e-9) / (squares.sum() + 1e-9)
    return ((products + _POOLED * pooled) / (squares + _POOLED)).clamp(0, 1)


def write_guesses(path: Path, guesser: Guesser, samples: Samples) -> list[str]:
    """Write each missing cell's sample, feature and guessed value. Return a note if there are too many for that."""
    model, names = guesser.model, samples.names
    gaps = [
        cells.sums(cells.missing(rows if rows.is_sparse else rows.flatten(1)), 1)
        for rows in batches(samples.kept_sparse())
    ]
    missing, gapped = int(torch.cat(gaps).sum()), torch.cat(gaps).nonzero()[:, 0].numpy()
    features, done = feature_names(model.schema), 0
    write_csv(path, [("id", "feature", "value")])
    for batch in batches(samples.subset(gapped).exact()):
        guesses, wanted = guesser.columns.guesses(model.reconstruct(batch), guesser.slopes), batch.isnan().flatten(1)
        if missing > _MOST_LINES:
            largest = guesses.masked_fill(~wanted, -torch.inf).topk(min(_LARGEST, len(features))).indices
            wanted &= torch.zeros_like(wanted).scatter_(1, largest, True)
        # In the data's own precision, a guess at the end of its column's range is written with the digits of that cell.
        found = zip(wanted.nonzero().tolist(), guesses[wanted].to(batch.dtype).numpy(), strict=True)
        write_csv(path, ((names[gapped[done + row]], features[column], x) for (row, column), x in found), append=True)
        done += len(batch)
    note = f"So many cells are missing that {path.name} holds only each sample's {_LARGEST} largest estimates."
    return [note] if missing > _MOST_LINES else []
