"""What the report says of each part, and of the parts together."""

import dataclasses
import functools
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from qnbmf.report.packing import Columns
from qnbmf.report.usage import EVERYONE, NO_PART, Usage
from qnbmf.schema import Schema

FEATURES = 6  # On a card.

_FAINT = 0.03  # A feature with less than this fraction of a part's largest weight is not on its card.
_MOST_CARDS, _MOST_IMAGE_CARDS = 240, 128
_MOST_COMBINATIONS = 8
_CANDIDATES = 100  # For the lines of a card, of which some may repeat others.
_MOST_SEARCHED, _MOST_SEARCHED_WEIGHTS, _FOUND_PARTS = 20_000, 2**22, 3


@dataclass(frozen=True)
class Feature:
    """A line of a card. `weight`, from −1 to 1, is a fraction of the largest; the means are in the user's units.

    `alike` counts further categories with the same figures, as when several columns all say "No internet service".
    """

    index: int
    name: str
    weight: float
    adds: float
    inside: float
    outside: float
    is_binary: bool
    alike: int = 0


@dataclass(frozen=True)
class Card:
    """One part.

    Attributes:
        number: Its index in the basis.
        size: The number of samples that use it, if a code describes a whole sample.
        features: For a table, the features that describe it best.
        favours: The class that it speaks for, or that is most over-represented among its users.
        fraction: In the second case, the fraction of its users that are of that class. `usual` is that of all samples.
        peers: If its users are compared with the other samples that were given its class, the size of that class.
    """

    number: int
    size: int | None
    features: list[Feature]
    favours: str | None
    fraction: float | None = None
    usual: float | None = None
    peers: int | None = None


@functools.lru_cache(maxsize=1)
def feature_names(schema: Schema) -> tuple[str, ...]:
    """Return the name of each feature, or else one made of its index: feature_3, or pixel_CHANNEL_ROW_COLUMN."""
    kind = "pixel" if schema.is_image else "feature"
    return schema.feature_names or tuple("_".join([kind, *map(str, index)]) for index in np.ndindex(schema.shape))


def by_contrast(usage: Usage) -> bool:
    """Whether cards go only by what sets a part's users apart, whatever the part's own weights are.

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
    """Return a card for each part, or for the main ones if there are many. A classifier's are in order of class."""
    weights, most = usage.explains.class_weights, _MOST_IMAGE_CARDS if are_images else _MOST_CARDS
    sizes = np.array(usage.sizes)
    importance = sizes[: usage.rank]
    if weights is None:
        kept = np.sort(np.argsort(-importance, kind="stable")[:most])
    else:
        owners = weights.argmax(dim=1).cpu().numpy()
        if usage.explains.samples:  # A part that nearly all of its class have says as little as a rare one.
            importance = importance * (1 + sizes[usage.rank + owners] - importance)
        else:
            importance = weights.abs().sum(dim=1).cpu().numpy()
        order = np.lexsort((-importance, owners))
        order = order[importance[order] > 0]
        turns = np.arange(len(order)) - np.searchsorted(owners[order], owners[order])
        kept = order[np.sort(np.argsort(turns, kind="stable")[:most])]
    return [_card(usage, part, [] if are_images else features(usage, part)) for part in kept.tolist()]


def _card(usage: Usage, part: int, shown: list[Feature]) -> Card:
    size, names = usage.sizes[part] if usage.explains.samples else None, usage.model.schema.class_names
    if (weights := usage.explains.class_weights) is not None:
        peers = None if usage.peers(part) == EVERYONE else usage.sizes[usage.peers(part)]
        return Card(part, size, shown, names[int(weights[part].argmax())], peers=peers)
    inside, everyone = (counts / counts.sum().clamp_min(1) for counts in usage.classes[[part, EVERYONE]])
    if not inside.any():
        return Card(part, size, shown, None)
    label = int((inside - everyone).argmax())
    return Card(part, size, shown, names[label], float(inside[label]), float(everyone[label]))


def features(usage: Usage, part: int) -> list[Feature]:
    """Return the features on a part's card."""
    return _strongest(usage, part, _weights(usage, part), usage.components[part])


def idle_features(usage: Usage) -> list[Feature]:
    """Return the features that most clearly set apart the samples in no part."""
    contrasts = usage.contrasts(NO_PART)
    return _strongest(usage, NO_PART, _relative(usage, contrasts), torch.zeros_like(contrasts))


def _weights(usage: Usage, part: int) -> Tensor:
    """Return how well each feature describes a part, from −1 to 1.

    Where the part's own weights count, it takes both: a weight, and a difference from the other samples in the same
    direction. What nearly all samples have is a large weight of every part, and describes none.
    """
    weights = usage.contrasts(part)
    if not by_contrast(usage):
        own = usage.model.parts[part].cpu() * prominence(usage)
        both = own.sign() * (own * weights).clamp_min(0).sqrt()
        weights = both if both.any() else own
    return _relative(usage, weights if is_directed(usage) else weights.clamp_min(0))


def _relative(usage: Usage, weights: Tensor) -> Tensor:
    """Return `weights` as fractions of the largest. That a category is rare says less than which one is common."""
    weights = torch.where(usage.binary & _names_a_value(usage.model.schema), weights.clamp_min(0), weights)
    return weights / weights.abs().max().clamp_min(torch.finfo().tiny)


@functools.lru_cache(maxsize=1)
def _names_a_value(schema: Schema) -> Tensor:
    """Return whether each feature is called "column=value"."""
    return torch.tensor(["=" in name[1:] for name in feature_names(schema)])


def _strongest(usage: Usage, group: int, weights: Tensor, adds: Tensor) -> list[Feature]:
    count = min(_CANDIDATES, int((weights.abs() >= _FAINT).sum()))
    order = weights.abs().argsort(descending=True, stable=True)[:count]
    figures = torch.stack([own[order].double() for own in (weights, adds, *usage.means(group))], dim=1)
    names, is_category = feature_names(usage.model.schema), usage.binary & _names_a_value(usage.model.schema)
    found: dict[int | bytes, Feature] = {}
    for index, (weight, added, inside, outside) in zip(order.tolist(), figures.tolist(), strict=True):
        key = usage.totals[:, index].numpy().tobytes() if is_category[index] else index
        if key in found:
            found[key] = dataclasses.replace(found[key], alike=found[key].alike + 1)
        elif len(found) < FEATURES:
            found[key] = Feature(index, names[index], weight, added, inside, outside, bool(usage.binary[index]))
    return list(found.values())


def search_index(usage: Usage) -> Columns:
    """Return each feature's "name" and the "parts" that it describes best, or −1, with its means for each.

    Of a very wide table, it holds the features whose sums are largest.
    """
    most = min(_MOST_SEARCHED, _MOST_SEARCHED_WEIGHTS // usage.rank)
    kept = usage.totals[EVERYONE].abs().argsort(descending=True, stable=True)[:most]
    each = [[own[kept].float() for own in (_weights(usage, part), *usage.means(part))] for part in range(usage.rank)]
    weights, inside, outside = (torch.stack(column, dim=1) for column in zip(*each, strict=True))
    strength, best = weights.abs().topk(min(_FOUND_PARTS, usage.rank))
    names = feature_names(usage.model.schema)
    return {
        "name": [names[index] for index in kept.tolist()],
        "binary": usage.binary[kept].numpy(),
        "parts": best.where(strength >= _FAINT, -1).numpy(),
        "inside": inside.gather(1, best).numpy(),
        "outside": outside.gather(1, best).numpy(),
    }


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
