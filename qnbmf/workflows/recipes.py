"""How `factorize` and `BinaryFactorizer` fit each kind of data."""

from typing import Any

from qnbmf.core import subsets
from qnbmf.models import NBMF
from qnbmf.models.groups import GroupNBMF
from qnbmf.models.recommended import Recipe, recommended_factorizer
from qnbmf.optim import CoordinateDescent
from qnbmf.schema import Schema
from qnbmf.structure.kinds import GROUP_KINDS, Kind
from qnbmf.workflows.fitting import adjusted

_MOST_GROUP_EPOCHS = 30  # They end on convergence.
_SIGNED = {"signed": True, "offset": True}
# A search would only fit the few known cells more closely, and guess the others worse.
_RATINGS = {"shrinkage": 60.0, "start": "halves", "noise": 0.0, "momentum": 0.0, "reseed": False, "steps": 40}
_RATING_EPOCHS = 10
_POOLED_PER_PART = 32
# Least squares on n rows leaves a squared error that is higher by about rank/n than on any number of them.
_ROWS_PER_PART, _FEWEST_CELLS = 400, 2**23


def cell_settings(kind: Kind, has_negative: bool, scaling: str) -> dict[str, Any]:
    """Return the arguments of `NBMF` for a kind whose cells are fitted. An asked `scaling` wins."""
    if scaling != "auto":
        return {"scaling": scaling} | (_SIGNED if scaling in {"standard", "centred"} else {})
    if kind == "ratings":
        return {"scaling": "centred"} | _SIGNED | _RATINGS
    if has_negative:
        return {"scaling": "max" if kind == "sums" else "standard"} | _SIGNED
    return {"scaling": "max" if kind == "sums" else "auto"}


def factorizer_recipe(
    kind: Kind,
    settings: dict[str, Any],
    schema: Schema,
    samples: int,
    rank: int,
    seed: int,
    n_init: int | None = None,
    epochs: int | None = None,
    quick: bool = True,
) -> Recipe:
    """Return the recipe for a number of `samples`, given the `cell_settings`. None asks for the default.

    If `quick`, the search for a fit of the cells is made on subsets where they can stand for the data.
    """
    if kind in GROUP_KINDS:
        arguments = {"rank": rank, "kind": kind, "seed": seed} | ({} if n_init is None else {"n_init": n_init})
        return Recipe(GroupNBMF, arguments, epochs or _MOST_GROUP_EPOCHS)
    fits_in_pool = min(samples, _POOLED_PER_PART * rank) * schema.features <= subsets.MOST_CELLS
    if quick and fits_in_pool and rank < samples and not schema.has_missing:
        arguments = {"rank": rank, "seed": seed} | settings | ({"restarts": n_init - 1} if n_init else {})
        return _on_subsets(arguments, samples, schema.features, epochs)
    epochs = epochs or (_RATING_EPOCHS if kind == "ratings" else None)
    recipe = adjusted(recommended_factorizer(schema, samples, rank, seed), epochs, **settings)
    searches = n_init or 1
    arguments = recipe.arguments | ({"restarts": searches - 1} if searches > 1 else {})
    return Recipe(recipe.model, arguments, searches * (recipe.epochs - 1) + 1, recipe.data)


def _on_subsets(arguments: dict[str, Any], samples: int, features: int, epochs: int | None) -> Recipe:
    """Return a search on subsets, followed by `epochs` on all samples, or by default by a little work on enough."""
    # Momentum also carries forward what is peculiar to a subset.
    search = {"subset_steps": 48} if samples <= subsets.ONE_PIECE else {"subset_steps": 28, "momentum": 0.3}
    arguments = arguments | search | {"optimizer": CoordinateDescent, "steps": 10}
    enough = max(_ROWS_PER_PART * arguments["rank"], _FEWEST_CELLS // features, subsets.ONE_PIECE + 1)
    if epochs is None and samples > enough:
        return Recipe(NBMF, arguments, 1, {"train_size": enough})
    return Recipe(NBMF, arguments, epochs or 2)
