"""How `factorize` and `BinaryFactorizer` fit each kind of data."""

from typing import Any

from qnbmf.models.groups import GroupNBMF
from qnbmf.models.recommended import Recipe, recommended_factorizer
from qnbmf.schema import Schema
from qnbmf.structure.kinds import GROUP_KINDS, Kind
from qnbmf.workflows.fitting import adjusted

_MOST_GROUP_EPOCHS = 30  # They end on convergence.
_SIGNED = {"signed": True, "offset": True}
# A search would only fit the few known cells more closely, and guess the others worse.
_RATINGS = {"shrinkage": 60.0, "start": "halves", "noise": 0.0, "momentum": 0.0, "reseed": False, "steps": 40}
_RATING_EPOCHS = 10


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
) -> Recipe:
    """Return the recipe for a number of `samples`, given the `cell_settings`. None asks for the default."""
    if kind in GROUP_KINDS:
        arguments = {"rank": rank, "kind": kind, "seed": seed} | ({} if n_init is None else {"n_init": n_init})
        return Recipe(GroupNBMF, arguments, epochs or _MOST_GROUP_EPOCHS)
    epochs = epochs or (_RATING_EPOCHS if kind == "ratings" else None)
    recipe = adjusted(recommended_factorizer(schema, samples, rank, seed), epochs, **settings)
    searches = n_init or 1
    arguments = recipe.arguments | ({"restarts": searches - 1} if searches > 1 else {})
    return Recipe(recipe.model, arguments, searches * (recipe.epochs - 1) + 1, recipe.data)
