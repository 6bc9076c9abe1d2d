"""Which model is trained for a request, and how. The commands and the estimators take all their defaults from here."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias, get_args

import torch

from qnbmf.annealers import Annealer, AutoAnnealer
from qnbmf.core import subsets
from qnbmf.errors import InputError
from qnbmf.features import Profiles
from qnbmf.heads import LogisticBlend
from qnbmf.heads.class_weights import ClassWeight
from qnbmf.models import NBMF, ConceptNBMF, GroupNBMF, PatchNBMF, TableNBMF
from qnbmf.optim import CoordinateDescent
from qnbmf.preprocessing.backbones import Backbone
from qnbmf.schema import WIDE, Schema

Kind: TypeAlias = Literal["plain", "counts", "baskets", "ratings"]

KINDS: dict[Kind, str] = {
    "plain": "Rows are compared by their amounts, and not by their proportions.",
    "counts": "Rows are compared by their proportions, so a large row and a small one with the same mix are alike.",
    "baskets": "Every column counts alike, however common, and a part is a set of columns that occur together.",
    "ratings": "Most cells are missing, and the parts raise or lower each column's usual level.",
}
PHOTO_SIDE = 96  # The shorter side from which all images are worth a pretrained backbone.
COLOUR_SIDE = 28  # That from which a classifier of colour images is better with one.
VOCABULARY = 100  # From so many columns on, a table is taken for counts of words, genes or products.
HIGH_RANK = 160  # Above this, the full solver takes many times as long as a narrow beam.

CPU = torch.device("cpu")

_SMALLEST_IMAGE = 8  # The side below which an image is treated as a table.
_AUGMENTED_IMAGES, _MOST_COPIES = 3600, 15
_AUGMENTED_CELLS = 2**27  # A datamodule keeps this many. Beyond, it makes the copies anew in every pass.
_SEARCHED_SAMPLES = 150_000  # A search on all rows takes about this many QUBOs.
_EPOCHS = 10  # Of plain alternation.
# Starts, and steps in each. A narrow table's parts are read one by one, so they should not depend on the start.
_SUBSET_SEARCH, _TABLE_SEARCH = (1, 32), (4, 200)
# The steps for other data. With few rows, in all and for each part, there are more poor minima, and steps are cheap.
_STEPS, _MOST_STEPS, _FEW_ROWS, _FEW_PER_PART = 28, 112, 1024, 26
# Least squares on n rows leaves a squared error that is higher by about rank/n than on any number of them.
_ROWS_PER_PART, _FEWEST_CELLS = 160, 2**23
_SIGNED = {"signed": True, "offset": True}
_RATINGS = {"scaling": "centred", "shrinkage": 60.0, "start": "halves", "reseed": False, "steps": 40}


@dataclass(frozen=True)
class Request:
    """What the user asks for. None asks for the default.

    Attributes:
        classify: Whether to learn the classes. Otherwise the data is factorized without them.
        rank: The number of parts. To factorize, it is by default chosen from refits.
        kind: How the rows of a table are compared, or "auto" for `kind_by_shape`.
        exclusive: Whether each row has exactly one part.
        starts: The number of starts, of which the best is kept.
        epochs: The most passes over the data that call the annealer.
        scaling: How samples are scaled.
        annealer: Finds the codes.
        backbone: The pretrained network for images, in any form that `ConceptNBMF` takes, if they get one.
        class_weight: How much a mistake on each class counts, as the classifiers take it.
        say: Is given each line of news.
        device: Where models are trained.
    """

    classify: bool = False
    rank: int | None = None
    kind: Kind | Literal["auto"] = "plain"
    exclusive: bool = False
    starts: int | None = None
    epochs: int | None = None
    scaling: str = "auto"
    annealer: Annealer | None = None
    backbone: Any = None
    class_weight: ClassWeight = None
    say: Callable[[str], Any] = len
    device: torch.device = CPU

    def __post_init__(self) -> None:
        if self.kind not in ("auto", *get_args(Kind)):
            raise InputError(f"kind must be one of {('auto', *get_args(Kind))}, not {self.kind!r}.")
        if self.scaling != "auto" and (self.kind not in {"auto", "plain"} or self.exclusive):
            own = "One part a row" if self.exclusive else f'The kind "{self.kind}"'
            raise InputError(f"{own} has a scaling of its own. Choose that or the scaling, not both.")
        if self.exclusive and self.kind == "ratings":
            raise InputError(
                'Exclusive parts need most cells of a row, and the kind "ratings" is for few. Leave one out.'
            )


@dataclass(frozen=True)
class Shape:
    """All that a recipe knows of the training data.

    Attributes:
        schema: The form of a sample.
        samples: Their number.
        is_signed: Whether any value is negative. The parts then may be too.
        layout: "wide" for an array or an ordinary table; "sparse" for a sparse matrix or a long table; "words",
            "baskets" or "ratings" for files of those.
    """

    schema: Schema
    samples: int
    is_signed: bool = False
    layout: str = "wide"


@dataclass(frozen=True)
class Recipe:
    """How to train a model.

    Attributes:
        model: The model's class.
        arguments: Its arguments, as plain data, classes, features or a head.
        epochs: The Trainer's `max_epochs`.
        data: Arguments for any datamodule, as plain data.
        objects: Further arguments that no config holds, such as the annealer.
        device: Where to train.
    """

    model: type[Any]
    arguments: dict[str, Any]
    epochs: int
    data: dict[str, Any] = field(default_factory=dict)
    objects: dict[str, Any] = field(default_factory=dict)
    device: torch.device = CPU

    def build(self, **overrides: Any) -> Any:
        """Return a new, untrained model. `overrides` replace or add arguments."""
        return self.model(**copy.deepcopy(self.arguments) | self.objects | overrides)


def are_photos(side: float, classify: bool, have_colour: Callable[[], bool]) -> bool:
    """Whether images of this shorter `side` get a backbone by default. `have_colour` is asked only if it decides."""
    return side >= PHOTO_SIDE or (classify and side >= COLOUR_SIDE and have_colour())


def has_patches(schema: Schema) -> bool:
    """Whether samples of `schema` are classified by their patches. Otherwise they are taken for a table's rows."""
    return schema.is_image and min(schema.shape[1:]) >= _SMALLEST_IMAGE and not schema.has_missing


def kind_by_shape(shape: Shape) -> Kind:
    """Return the kind that follows from a file's layout and a table's width. Of the values, only signs count."""
    if shape.layout == "ratings":
        return "ratings"
    if shape.schema.is_image or shape.is_signed:
        return "plain"
    if shape.layout == "baskets":
        return "baskets"
    if shape.layout == "words" or shape.schema.columns >= VOCABULARY:
        return "counts"
    return "baskets" if shape.schema.columns >= WIDE else "plain"


def recipe_for(request: Request, shape: Shape, seed: int, brief: bool = False) -> Recipe:
    """Return the recipe for a `request`, whose kind is settled. A `brief` one is for the many fits that only check."""
    if request.backbone is not None:
        recipe = _for_photos(request)
    elif request.classify:
        recipe = _classifier(shape)
    elif request.exclusive or request.kind in {"counts", "baskets"}:
        recipe = _for_groups(request, shape, brief)
    else:
        recipe = _for_cells(request, shape, brief)
    scaling = None if request.scaling == "auto" else request.scaling
    asked = {"rank": request.rank, "seed": seed, "scaling": scaling, "class_weight": request.class_weight}
    arguments = recipe.arguments | {name: value for name, value in asked.items() if value is not None}
    objects = recipe.objects | ({} if request.annealer is None else {"annealer": request.annealer})
    return Recipe(recipe.model, arguments, request.epochs or recipe.epochs, recipe.data, objects, request.device)


def _for_photos(request: Request) -> Recipe:
    """Return many parts to classify by, or else as few as a person will look at."""
    arguments: dict[str, Any] = {} if request.classify else {"rank": 32, "shrink": 1.0, "classify": False}
    if isinstance(network := request.backbone, Backbone):
        arguments |= {"backbone": network.source, "weights": network.weights, "side": network.side}
    return Recipe(ConceptNBMF, arguments, epochs=4, objects={"backbone": network})


def _classifier(shape: Shape) -> Recipe:
    schema = shape.schema
    if has_patches(schema):
        images = min(_AUGMENTED_IMAGES, _AUGMENTED_CELLS // schema.features)
        copies = min(_MOST_COPIES, images // max(1, shape.samples) - 1)
        return Recipe(PatchNBMF, {}, epochs=5, data={"augment": copies} if copies > 0 else {})
    per_class = -(-shape.samples // max(1, schema.classes))  # A class has no use for more parts than rows.
    arguments: dict[str, Any] = {"rank": min(schema.features + 2, 24, per_class)}
    if shape.layout in {"sparse", "words", "baskets"} and not shape.is_signed:  # `Columns` would fill every cell.
        arguments |= {"tabular": False, "scaling": "columns", "optimizer": CoordinateDescent, "steps": 5}
        arguments |= {"start": "samples", "features": [Profiles()], "head": LogisticBlend(standardise=False)}
    return Recipe(TableNBMF, arguments, epochs=5)


def _for_groups(request: Request, shape: Shape, brief: bool) -> Recipe:
    kind: str = request.kind
    if kind == "plain":
        kind = "measurements" if shape.schema.feature_names or shape.schema.features < WIDE else "embeddings"
    arguments = {"kind": kind, "exclusive": request.exclusive}
    if starts := request.starts or (2 if brief and (request.exclusive or kind == "baskets") else None):
        arguments["n_init"] = starts
    epochs = 2 if (request.rank or 0) > HIGH_RANK else _EPOCHS
    return Recipe(GroupNBMF, arguments, 1 if brief else epochs)


def _for_cells(request: Request, shape: Shape, brief: bool) -> Recipe:
    has_units = bool(shape.schema.feature_names) and not shape.schema.is_image
    annealer, starts = request.annealer or AutoAnnealer(), request.starts or 1
    arguments: dict[str, Any] = {"scaling": "auto"}
    if request.kind == "ratings":
        arguments = _RATINGS | _SIGNED
    elif request.scaling in {"standard", "centred"} or (shape.is_signed and request.scaling == "auto"):
        arguments = {"scaling": "standard" if has_units and shape.layout == "wide" else "auto"} | _SIGNED

    # On ratings, a search would only fit the few known cells more closely, and guess the others worse.
    if request.kind == "ratings" or (isinstance(annealer, Annealer) and annealer.is_paid):
        epochs = request.epochs or _EPOCHS * starts
        rounds = {"search_epochs": epochs, "restarts": starts - 1, "noise": 0.0, "momentum": 0.0}
        return Recipe(NBMF, arguments | (rounds if starts > 1 and epochs > 1 else {}), epochs)
    if not (isinstance(annealer, Annealer) and annealer.allows_stand_ins):
        length = max(2, request.epochs - 1) if request.epochs else min(40, max(10, _SEARCHED_SAMPLES // shape.samples))
        return Recipe(NBMF, arguments | {"search_epochs": length, "restarts": starts - 1}, starts * length + 1)

    rank = request.rank or 1
    is_high_rank = rank > HIGH_RANK
    search = 1, min(_MOST_STEPS, max(_STEPS, _STEPS * min(_FEW_ROWS, _FEW_PER_PART * rank) // shape.samples))
    if shape.samples > subsets.ONE_PIECE:
        search = _SUBSET_SEARCH
        arguments |= {"momentum": 0.3}  # It also carries forward what is peculiar to a subset.
    elif is_high_rank:
        arguments |= {"noise": 1.7}  # With few rows for each part, the codes are unsettled enough.
    starts, steps = _TABLE_SEARCH if has_units and shape.schema.columns < WIDE else search
    starts = request.starts or starts
    arguments |= {"subset_steps": steps, "restarts": starts - 1, "optimizer": CoordinateDescent, "steps": 10}
    if brief:
        return Recipe(NBMF, arguments | {"subset_steps": 12, "restarts": min(1, starts - 1)}, 1)
    enough = max(_ROWS_PER_PART * rank, _FEWEST_CELLS // shape.schema.features, subsets.ONE_PIECE + 1)
    if request.epochs is None and shape.samples > enough:
        return Recipe(NBMF, arguments, 1, {"train_size": enough})
    return Recipe(NBMF, arguments, 1 if is_high_rank else 2)
