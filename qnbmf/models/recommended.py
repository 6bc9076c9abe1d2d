"""The model and the settings that suit a kind of data. Commands and estimators take their defaults from here."""

from dataclasses import dataclass, field
from typing import Any

from qnbmf.models.concept import ConceptNBMF
from qnbmf.models.factorization import Factorization
from qnbmf.models.nbmf import NBMF
from qnbmf.models.patch import PatchNBMF
from qnbmf.models.table import TableNBMF
from qnbmf.schema import CHANNELS, Schema

PHOTO_SIDE = 96  # The shorter side from which images are worth a pretrained backbone.

_SMALLEST_IMAGE = 8  # The side below which an image is treated as a table.
_AUGMENTED_IMAGES, _MOST_COPIES = 3600, 15
_AUGMENTED_CELLS = 2**27  # A datamodule keeps this many. Beyond, it makes the copies anew in every pass.
_SEARCHED_SAMPLES = 150_000  # A search takes about this many QUBOs.


@dataclass(frozen=True)
class Recipe:
    """How to train a model.

    Attributes:
        model: The model's class.
        arguments: Its arguments, as plain data or classes.
        epochs: The Trainer's `max_epochs`.
        data: Arguments for any datamodule, as plain data.
    """

    model: type[Factorization]
    arguments: dict[str, Any]
    epochs: int
    data: dict[str, Any] = field(default_factory=dict)

    def build(self, **overrides: Any) -> Factorization:
        """Return a new, untrained model. `overrides` replace or add arguments, such as the annealer."""
        return self.model(**self.arguments | overrides)


def is_photo(schema: Schema) -> bool:
    """Whether samples of `schema` are images that a pretrained backbone suits."""
    is_whole_image = schema.is_image and schema.shape[0] in CHANNELS and not schema.has_missing
    return is_whole_image and min(schema.shape[1:]) >= PHOTO_SIDE


def recommended_for_photos(classify: bool, seed: int | None = None) -> Recipe:
    """Return the settings for parts on a backbone: many to `classify` by, or else as few as a person will look at."""
    arguments = {} if classify else {"rank": 32, "shrink": 1.0, "classify": False}
    return Recipe(ConceptNBMF, arguments | {"seed": seed}, epochs=4)


def recommended_classifier(schema: Schema, samples: int, seed: int | None = None) -> Recipe:
    """Return the most accurate of our classifiers without a backbone, for a number of `samples` of `schema`."""
    if schema.is_image and min(schema.shape[1:]) >= _SMALLEST_IMAGE and not schema.has_missing:
        images = min(_AUGMENTED_IMAGES, _AUGMENTED_CELLS // schema.features)
        copies = min(_MOST_COPIES, images // max(1, samples) - 1)
        return Recipe(PatchNBMF, {"seed": seed}, epochs=5, data={"augment": copies} if copies > 0 else {})
    return Recipe(TableNBMF, {"rank": min(schema.features + 2, 24), "seed": seed}, epochs=5)


def recommended_factorizer(schema: Schema, samples: int, rank: int, seed: int | None = None) -> Recipe:
    """Return the settings that factorize a number of `samples` of `schema` well in a short time."""
    search = min(40, max(10, _SEARCHED_SAMPLES // max(1, samples)))
    return Recipe(NBMF, {"rank": rank, "search_epochs": search, "scaling": "auto", "seed": seed}, epochs=search + 1)
