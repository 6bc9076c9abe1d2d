"""The title of a part of a table: its strongest features."""

from collections import Counter
from collections.abc import Iterable

import torch
from torch import Tensor

from qnbmf.report.formats import amount, percent
from qnbmf.report.parts import FEATURES, Feature, features, is_directed
from qnbmf.report.usage import Usage

_NAMED = 3
_STRONG = 0.35  # Of a part's largest weight.
_CHUNK = 1024


def titles(usage: Usage, kind: str, batches: Iterable[Tensor] = ()) -> list[str]:
    """Give each part a title of its own. Bare numbers get the name of their `kind` in front.

    Features that a title names together meet in the rows of `batches` at least as often as chance would have it.
    """
    cards = (features(usage, part) for part in range(usage.rank))
    strong = [[feature for feature in card if abs(feature.weight) >= _STRONG] for card in cards]
    columns = torch.tensor([[feature.index for feature in own] + [0] * (FEATURES - len(own)) for own in strong])
    arrows, avoid = is_directed(usage), _avoid_each_other(columns, batches)
    choices = [_choices(part, _compatible(own, avoid[part]), arrows, kind) for part, own in enumerate(strong)]
    chosen = [own[0] for own in choices]
    for level in range(1, len(choices[0])):
        counts = Counter(chosen)
        chosen = [own[level] if counts[title] > 1 else title for title, own in zip(chosen, choices, strict=True)]
    return chosen


def _choices(part: int, strong: list[Feature], arrows: bool, kind: str) -> list[str]:
    """Return titles that tell a part from ever closer rivals: by more features, by an average, and by its number."""
    if not strong:
        return ["No feature stands out"] * 3 + [f"No feature stands out (part {part})"]
    short, first = _title(strong, arrows, kind, _NAMED), strong[0]
    average = f"in {percent(first.inside)}" if first.is_binary else f"averages {amount(first.inside)}"
    longer, subject = _title(strong, arrows, kind, _NAMED + 1), f"{first.name} " if len(strong) > 1 else ""
    return [short, longer, f"{short} ({subject}{average})", f"{short} (part {part})"]


def _avoid_each_other(columns: Tensor, batches: Iterable[Tensor]) -> Tensor:
    """Return, for each line of `columns`, which pairs of them are nonzero in one row less often than by chance."""
    both, first, known = torch.zeros(3, *columns.shape, columns.shape[1], dtype=torch.float64)
    for batch in batches:
        for chunk in batch.index_select(1, columns.flatten()).to_dense().split(_CHUNK):
            values = chunk.unflatten(1, columns.shape).transpose(0, 1)
            present, is_known = (values.abs() > 0).double(), (~values.isnan()).double()
            both += present.mT @ present
            first += present.mT @ is_known
            known += is_known.mT @ is_known
    return both * known < first * first.mT


def _compatible(strong: list[Feature], avoid: Tensor) -> list[Feature]:
    kept: list[int] = []
    for index, feature in enumerate(strong):
        if feature.weight < 0 or not any(avoid[index, other] for other in kept if strong[other].weight > 0):
            kept.append(index)
    return [strong[index] for index in kept]


def _title(strong: list[Feature], arrows: bool, kind: str, count: int) -> str:
    names = [feature.name + ((" ↑" if feature.weight > 0 else " ↓") if arrows else "") for feature in strong[:count]]
    prefix = f"{kind} " if all(feature.name.isdigit() for feature in strong) else ""
    return prefix + ", ".join(names + (["…"] if len(strong) > count else []))
