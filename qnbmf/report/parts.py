"""What the report says of each part, and of the parts together."""

import functools
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from qnbmf.report.usage import EVERYONE, NO_PART, Usage
from qnbmf.schema import Schema

FEATURES = 6  # On a card.

_FAINT = 0.03  # A feature with less than this fraction of a part's largest weight is not on its card.
_MOST_CARDS, _MOST_IMAGE_CARDS = 240, 128
_MOST_COMBINATIONS = 8


@dataclass(frozen=True)
class Feature:
    """A line of a card. `weight`, from −1 to 1, is a fraction of the largest; the rest are in the user's units."""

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
        number: Its index in the basis.
        size: The number of samples that use it, if a code describes a whole sample.
        features: For a table, its largest features.
        favours: The class that it speaks for, or that is most over-represented among its users.
        fraction: The fraction of its users that are of that class, and `usual` that of all samples.
    """

    number: int
    size: int | None
    features: list[Feature]
    favours: str | None
    fraction: float | None
    usual: float | None


@functools.lru_cache(maxsize=1)
def feature_names(schema: Schema) -> tuple[str, ...]:
    """Return the name of each feature, or else one made of its index: feature_3, or pixel_CHANNEL_ROW_COLUMN."""
    kind = "pixel" if schema.is_image else "feature"
    return schema.feature_names or tuple("_".join([kind, *map(str, index)]) for index in np.ndindex(schema.shape))


def by_contrast(usage: Usage) -> bool:
    """Whether cards list what sets a part's users apart, in place of the part's largest weights.

    Weights say little where most cells are missing, as with ratings: every part adds much the same to every feature.
    And a classifier's part may stand for low values as well as high ones. A group's largest values are those that
    are large in every group.
    """
    is_mostly_missing = float(usage.cells[EVERYONE].mean()) < usage.count / 2
    return usage.explains.class_weights is not None or usage.explains.groups or is_mostly_missing


def is_directed(usage: Usage) -> bool:
    """Whether a part is told by its low values too. Among things that are counted, it is told by what it holds."""
    return not usage.explains.counts and (by_contrast(usage) or usage.has_negative_parts)


def prominence(usage: Usage) -> Tensor:
    """Return a factor on each feature's weights. A column that is seldom filled in says little about a part."""
    return (usage.cells[EVERYONE] / usage.cells[EVERYONE].max().clamp_min(1)).sqrt().float()


def cards(usage: Usage, are_images: bool) -> list[Card]:
    """Return a card for each part, or for the most used if there are many. A classifier's are in order of class."""
    weights, most = usage.explains.class_weights, _MOST_IMAGE_CARDS if are_images else _MOST_CARDS
    importance = np.array(usage.sizes[:NO_PART])
    if weights is None:
        kept = np.sort(np.argsort(-importance, kind="stable")[:most])
    else:
        importance = importance if usage.explains.samples else weights.abs().sum(dim=1).cpu().numpy()
        owners = weights.argmax(dim=1).cpu().numpy()
        order = np.lexsort((-importance, owners))
        order = order[importance[order] > 0]
        turns = np.arange(len(order)) - np.searchsorted(owners[order], owners[order])
        kept = order[np.sort(np.argsort(turns, kind="stable")[:most])]
    return [_card(usage, part, [] if are_images else features(usage, part)) for part in kept.tolist()]


def _card(usage: Usage, part: int, shown: list[Feature]) -> Card:
    size = usage.sizes[part] if usage.explains.samples else None
    inside, everyone = (counts / counts.sum().clamp_min(1) for counts in usage.classes[[part, EVERYONE]])
    label = None
    if (weights := usage.explains.class_weights) is not None:
        label = int(weights[part].argmax())
    elif inside.any():
        label = int((inside - everyone).argmax())
    favours = None if label is None else usage.model.schema.class_names[label]
    fractions = (float(inside[label]), float(everyone[label])) if label is not None and inside.any() else (None, None)
    return Card(part, size, shown, favours, *fractions)


def features(usage: Usage, part: int) -> list[Feature]:
    """Return the features on a part's card."""
    weights = usage.contrasts(part) if by_contrast(usage) else usage.model.parts[part].cpu() * prominence(usage)
    weights = weights if is_directed(usage) else weights.clamp_min(0)
    weights = weights / weights.abs().max().clamp_min(torch.finfo().tiny)
    order = weights.abs().argsort(descending=True, stable=True)[: int((weights.abs() >= _FAINT).sum())]
    columns = torch.stack([weights, usage.components[part], *usage.means(part)])
    return [_feature(usage, index, *columns[:, index].tolist()) for index in order[:FEATURES].tolist()]


def _feature(usage: Usage, index: int, weight: float, adds: float, inside: float, outside: float) -> Feature:
    name = feature_names(usage.model.schema)[index]
    return Feature(index, name, weight, adds, inside, outside, bool(usage.binary[index]))


def overlaps(usage: Usage, parts: list[int]) -> dict[int, dict[int, tuple[int, float]]]:
    """Return, for each pair of `parts`, how many samples use both, and what fraction of the first's users that is."""
    assert usage.together is not None
    together = usage.together.long().tolist()
    return {
        first: {
            other: (together[first][other], together[first][other] / (together[first][first] or 1)) for other in parts
        }
        for first in parts
    }


def combinations(usage: Usage) -> list[tuple[list[int], int]]:
    """Return the commonest sets of parts, each with its number of samples."""
    common = usage.combinations.most_common(_MOST_COMBINATIONS)
    return [(np.unpackbits(np.frombuffer(code, np.uint8)).nonzero()[0].tolist(), count) for code, count in common]


def idle_features(usage: Usage) -> list[Feature]:
    """Return the largest features of the samples in no part."""
    inside, outside = usage.means(NO_PART)
    order = (inside.nan_to_num() * prominence(usage)).argsort(descending=True, stable=True)[:FEATURES].tolist()
    means = ((index, float(inside[index]), float(outside[index])) for index in order)
    return [_feature(usage, index, 0, 0, mean, others) for index, mean, others in means if mean > 0]
