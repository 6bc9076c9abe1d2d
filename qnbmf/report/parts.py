"""What the report says of each part, and of the parts together."""

import functools
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from qnbmf.models.groups import GroupNBMF
from qnbmf.report.usage import EVERYONE, NO_PART, Usage
from qnbmf.schema import Schema

FEATURES = 6  # On a card.

_FAINT = 0.03  # A feature with less than this fraction of a part's largest weight is not on its card.
_MOST_CARDS = {"table": (24, 4), "image": (100, 10)}  # In all, and for one class.
_MOST_COMBINATIONS = 8


@dataclass(frozen=True)
class Feature:
    """A line of a card. `weight`, from −1 to 1, is a share of the largest; the rest are in the user's units."""

    index: int
    name: str
    weight: float
    adds: float
    inside: float
    outside: float
    is_binary: bool


@dataclass(frozen=True)
class Card:
    """One part.

    Attributes:
        number: Its place in the basis.
        size: The number of samples that use it, if samples have codes.
        features: For a table, its largest features.
        more: How many further features have a weight that is not faint.
        favours: The class that it speaks for, or that is most over-represented among its users.
        share: The share of its users that are of that class, and `usual` the share of all samples.
    """

    number: int
    size: int | None
    features: list[Feature]
    more: int
    favours: str | None
    share: float | None
    usual: float | None


@functools.lru_cache(maxsize=1)
def feature_names(schema: Schema) -> tuple[str, ...]:
    """Return the name of each feature, or else one made of its place: feature_3, or pixel_CHANNEL_ROW_COLUMN."""
    kind = "pixel" if schema.is_image else "feature"
    return schema.feature_names or tuple("_".join([kind, *map(str, place)]) for place in np.ndindex(schema.shape))


def by_contrast(usage: Usage) -> bool:
    """Whether cards list what sets a part's users apart, in place of the part's largest weights.

    Weights say little where most cells are missing, as with ratings: every part adds much the same to every feature.
    And a classifier's part may stand for low values as well as high ones. A group's largest values are those that
    are large in every group.
    """
    model = usage.model
    return model.needs_labels or isinstance(model, GroupNBMF) or float(usage.cells[EVERYONE].mean()) < usage.count / 2


def is_directed(usage: Usage) -> bool:
    """Whether a part is told by its low values too. Among things that are counted, it is told by what it holds."""
    if isinstance(usage.model, GroupNBMF):
        return usage.model.kind not in {"counts", "words", "baskets"}
    return by_contrast(usage) or usage.has_negative_parts


def prominence(usage: Usage) -> Tensor:
    """Return a factor on each feature's weights. A column that is seldom filled in says little about a part."""
    return (usage.cells[EVERYONE] / usage.cells[EVERYONE].max().clamp_min(1)).sqrt().float()


def cards(usage: Usage) -> list[Card]:
    """Return a card for each part, or for the most used if there are many. A classifier's are in order of class."""
    model, weights = usage.model, getattr(usage.model, "class_weights", None)
    if usage.has_codes:
        importance = np.array(usage.sizes[:NO_PART])
    else:
        importance = np.zeros(len(model.parts)) if weights is None else weights.abs().sum(dim=1).cpu().numpy()
    order = np.argsort(-importance, kind="stable")
    most, most_of_a_class = _MOST_CARDS["image" if model.schema.is_image else "table"]
    if weights is None:
        return [card(usage, int(part)) for part in sorted(order[:most])]
    owners, each = weights.argmax(dim=1).cpu().numpy(), min(most_of_a_class, max(1, most // model.schema.classes))
    order = order[importance[order] > 0]
    kept = [part for label in range(model.schema.classes) for part in order[owners[order] == label][:each]]
    return [card(usage, int(part)) for part in kept[:most]]


def card(usage: Usage, part: int) -> Card:
    """Describe one part."""
    model = usage.model
    shown, more = ([], 0) if model.schema.is_image else features(usage, part)
    size = usage.sizes[part] if usage.has_codes else None
    inside, everyone = (counts / counts.sum().clamp_min(1) for counts in usage.classes[[part, EVERYONE]])
    label = None
    if (weights := getattr(model, "class_weights", None)) is not None:
        label = int(weights[part].argmax())
    elif inside.any():
        label = int((inside - everyone).argmax())
    favours = None if label is None else model.schema.class_names[label]
    shares = (float(inside[label]), float(everyone[label])) if label is not None and inside.any() else (None, None)
    return Card(part, size, shown, more, favours, *shares)


def features(usage: Usage, part: int) -> tuple[list[Feature], int]:
    """Return the features on a part's card, and how many more have a weight that is not faint."""
    model, contrasted = usage.model, by_contrast(usage)
    weights = usage.contrasts(part) if contrasted else model.parts[part].cpu() * prominence(usage)
    weights = weights if is_directed(usage) else weights.clamp_min(0)
    weights = weights / weights.abs().max().clamp_min(torch.finfo().tiny)
    order = weights.abs().argsort(descending=True, stable=True)[: int((weights.abs() >= _FAINT).sum())]
    columns = torch.stack([weights, usage.components[part], *usage.means(part)])
    shown = [_feature(usage, place, *columns[:, place].tolist()) for place in order[:FEATURES].tolist()]
    return shown, 0 if contrasted else len(order) - len(shown)


def _feature(usage: Usage, place: int, weight: float, adds: float, inside: float, outside: float) -> Feature:
    name = feature_names(usage.model.schema)[place]
    return Feature(place, name, weight, adds, inside, outside, bool(usage.binary[place]))


def overlaps(usage: Usage, parts: list[int]) -> list[list[tuple[int, float]]]:
    """Return, for each pair of `parts`, how many samples use both, and what share of the first one's users that is."""
    assert usage.together is not None
    together = usage.together[parts][:, parts]
    shares = together / together.diagonal().clamp_min(1)[:, None]
    return [list(zip(*pair, strict=True)) for pair in zip(together.long().tolist(), shares.tolist(), strict=True)]


def combinations(usage: Usage) -> list[tuple[list[int], int]]:
    """Return the commonest sets of parts, each with its number of samples."""
    common = usage.combinations.most_common(_MOST_COMBINATIONS)
    return [(np.unpackbits(np.frombuffer(code, np.uint8)).nonzero()[0].tolist(), count) for code, count in common]


def idle_features(usage: Usage) -> list[Feature]:
    """Return the largest features of the samples in no part."""
    inside, outside = usage.means(NO_PART)
    order = (inside.nan_to_num() * prominence(usage)).argsort(descending=True, stable=True)[:FEATURES].tolist()
    means = ((place, float(inside[place]), float(outside[place])) for place in order)
    return [_feature(usage, place, 0, 0, mean, others) for place, mean, others in means if mean > 0]
