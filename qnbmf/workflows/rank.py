"""The choice of rank, from held-out error and stability across seeds.

More parts rebuild even unseen samples better, since each gives every sample one more bit. A bit spent on pure noise in
d known features shrinks the squared error by at most the factor 4^(−1/d), so that is a part's price. To keep the parts
few enough to read it is at least 3%, except where most cells are missing and filling them in is the point. What is
left after paying is a rank's gain over a single part. Of the ranks up to the one that gains most, the choice has the
largest gain × √stability: parts that change with the seed count for less.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from qnbmf.datamodules.samples import Samples
from qnbmf.datamodules.splitting import take
from qnbmf.errors import InputError
from qnbmf.models.recommended import recommended_factorizer
from qnbmf.qubo import derive_seed
from qnbmf.report.findings import RankChoice, RankTrial
from qnbmf.schema import Schema
from qnbmf.workflows.fitting import adjusted, at_most, batches, train_recipe

RANKS = (1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 24, 32)
_SEEDS, _EPOCHS, _DRAWN = 3, 6, 0.8
_FEWEST_SAMPLES, _MOST_SAMPLES, _MOST_FEATURES, _MOST_CELLS = 8, 2000, 1024, 2**20
_LEAST_PRICE = 0.03
_EXACT = 5e-3  # An error below this counts as none.
_PATIENCE = 2  # The search ends after so many ranks in a row that do not pay for their parts.


def choose_rank(
    schema: Schema, samples: Samples, seed: int, scaling: str = "auto", report: Callable[[RankTrial], Any] = id
) -> RankChoice:
    """Fit growing ranks to three quarters of `samples`, and score them on the rest.

    `report` is called with each trial as it ends.
    """
    if len(samples) < _FEWEST_SAMPLES:
        raise InputError(f"Choosing a rank takes {_FEWEST_SAMPLES} samples, and there are {len(samples)}. Give --rank.")
    schema, samples = _reduced(schema, samples, seed)
    held_out, train = take(samples, len(samples) // 4, np.random.default_rng(seed), "The held-out set")
    unseen = held_out[:][0]
    known = max(1.0, float((~unseen.isnan()).sum()) / len(unseen))
    price = max(_LEAST_PRICE if known > schema.features / 2 else 0, 1 - 4 ** (-1 / known))
    trials: dict[int, RankTrial] = {}

    def attempt(rank: int) -> None:
        runs = [_run(schema, train, unseen, rank, derive_seed(seed, run), scaling) for run in range(_SEEDS)]
        (error, codes), *others = sorted(runs, key=lambda run: run[0])
        trials[rank] = RankTrial(rank, error, max(agreement(codes, other) for _, other in others))
        report(trials[rank])

    def cost(rank: int) -> float:
        return math.log(max(trials[rank].error, _EXACT)) - rank * math.log1p(-price)

    def worth(rank: int) -> float:
        return (cost(1) - cost(rank)) * math.sqrt(trials[rank].stability)

    most = min(len(train) // 2, max(2, schema.features - 1))  # A part for every feature would be no summary.
    for rank in (rank for rank in RANKS if rank <= most):
        attempt(rank)
        if sum(tried > min(trials, key=cost) for tried in trials) >= _PATIENCE:
            break
    while (below := min(trials, key=cost) - 1) and below not in trials:  # The steps of RANKS may have passed the best.
        attempt(below)

    best = min(trials, key=cost)
    chosen = max(sorted(rank for rank in trials if rank <= best), key=worth)
    ordered, drawn = tuple(trials[rank] for rank in sorted(trials)), round(_DRAWN * len(train))
    return RankChoice(chosen, ordered, best, price, _SEEDS, drawn, len(held_out), schema.features)


def _reduced(schema: Schema, samples: Samples, seed: int) -> tuple[Schema, Samples]:
    """Return a random subset that dozens of fits can afford: a wide table's fullest columns, or random pixels."""
    count = min(_MOST_SAMPLES, _MOST_CELLS // min(schema.features, _MOST_FEATURES))
    samples = at_most(samples, count, count * schema.features, seed)
    if schema.features <= _MOST_FEATURES:
        return schema, samples
    order = torch.from_numpy(np.random.default_rng(seed).permutation(schema.features))
    if not schema.is_image:
        entries = sum((batch.abs() > 0).sum(dim=0) for batch in batches(samples))
        order = order[torch.as_tensor(entries)[order].argsort(descending=True, stable=True)]
    rows = torch.cat([batch.flatten(1)[:, order[:_MOST_FEATURES]] for batch in batches(samples)])
    shape = (1, 1, _MOST_FEATURES) if schema.is_image else (_MOST_FEATURES,)
    return Schema(shape, has_missing=schema.has_missing), Samples(rows.reshape(-1, *shape).numpy())


def _run(schema: Schema, train: Samples, unseen: Tensor, rank: int, seed: int, scaling: str) -> tuple[float, Tensor]:
    """Fit once, briefly. Return the squared error on `unseen` as a share of the mean sample's, and their codes.

    The start follows from the data more than from the seed, so each seed also leaves out its own fifth of `train`.
    """
    train, _ = take(train, round(_DRAWN * len(train)), np.random.default_rng(seed), "The draw")
    recipe = adjusted(
        recommended_factorizer(schema, len(train), rank, seed), _EPOCHS, scaling, search_epochs=0, steps=50
    )
    model = train_recipe(recipe, schema, train)
    rows, outputs, seen = model.rows(unseen), model(unseen), model.rows(train[:][0])
    mean = seen.nanmean(dim=0).nan_to_num(float(seen.nanmean()))
    error, variance = (float((rows - guess).square().nansum()) for guess in (model.decode(outputs), mean))
    return error / (variance or 1.0), outputs["codes"]


def agreement(first: Tensor, second: Tensor) -> float:
    """Return the mean correlation between the columns of two sets of codes, paired up so as to make it largest.

    Two columns that are constant count as 1 if they are equal.
    """
    a, b = (torch.nn.functional.normalize(codes.double() - codes.double().mean(0), dim=0) for codes in (first, second))
    equal = torch.cdist(first.T.double(), second.T.double(), p=1) == 0
    correlations = torch.where(equal, 1.0, a.T @ b).clamp(0, 1).numpy()
    return float(correlations[linear_sum_assignment(correlations, maximize=True)].mean())
