"""report.html for a factorization or a classifier without a backbone."""

import itertools
from typing import Any

import numpy as np
import torch

from qnbmf.datamodules.wording import counted
from qnbmf.report import parts, pictures, replay, verdicts
from qnbmf.report.browser import render_with_browser
from qnbmf.report.details import details_of
from qnbmf.report.findings import Findings
from qnbmf.report.formats import apart
from qnbmf.report.packing import pack
from qnbmf.report.titles import titles
from qnbmf.report.usage import NO_PART, Usage
from qnbmf.structure.edges import DEEP
from qnbmf.structure.stability import STABLE
from qnbmf.structure.trust import MEANINGS

_MOST_OVERLAPS = 16
_UNFOLDED, _UNFOLDED_IN_A_CLASS, _UNFOLDED_PATCHES = 40, 4, 11  # Cards that show without a click.
_LARGE_PICTURES = 40  # With more cards than this, their pictures are smaller.
_RISE = 0.002  # A smaller one does not show in the training curve.


def render(findings: Findings, files: dict[str, str]) -> str:
    """Return the page. `files` names each file of the result, with a line on what it holds."""
    model, usage, is_image = findings.model, findings.usage, findings.shows_images
    facts = {
        "noun": findings.noun,
        "feature": findings.feature_kind,
        "features": model.schema.features,
        "classes": model.schema.class_names,
        "parts": len(model.parts),
        "titles": [] if is_image else findings.titles or titles(usage, findings.feature_kind),
        "pictures": is_image,
        "multiplies": not model.scaler.is_additive,
        "has_offset": bool(model.intercept.any()),
        "search": None if is_image else pack(parts.search_index(usage)),
    }
    cards = parts.cards(usage, is_image)
    context = {
        "findings": findings,
        "usage": usage,
        "explains": usage.explains,
        "schema": model.schema,
        "is_image": is_image,
        "rank": len(model.parts),
        "sizes": usage.sizes,
        "idle": usage.sizes[NO_PART],
        "mixups": findings.evaluation.mixups() if findings.evaluation else None,
        "remarks": _remarks(findings),
        "files": files,
        "stable": STABLE,
        "deep": DEEP,
    }
    context |= _of_parts(findings, cards) | _of_training(findings, cards)
    return render_with_browser("report.html", findings.listing, details_of(findings), facts, **context)


def _of_parts(findings: Findings, cards: list[parts.Card]) -> dict[str, Any]:
    usage, carded = findings.usage, sorted(card.number for card in cards)
    context: dict[str, Any] = {"cards": cards, "carded": carded, "card_groups": {None: cards}, "unfolded": _UNFOLDED}
    if findings.evaluation:
        context["card_groups"] = {name: list(own) for name, own in itertools.groupby(cards, lambda card: card.favours)}
        context["unfolded"] = _UNFOLDED_IN_A_CLASS if usage.explains.samples else _UNFOLDED_PATCHES
    if findings.trust:
        context |= {"verdicts": findings.trust.verdicts, "meanings": MEANINGS, "steps": verdicts.next_steps(findings)}
    if findings.shows_images:
        return context | {"pictures": dict(zip(carded, _pictures(usage, carded), strict=True))}
    context["is_directed"] = parts.is_directed(usage)
    if usage.together is not None:
        largest = sorted(np.argsort(-np.array(usage.sizes[: usage.rank]), kind="stable")[:_MOST_OVERLAPS].tolist())
        context |= {
            "overlaps": parts.overlaps(usage, largest),
            "combinations": parts.combinations(usage),
            "idle_features": parts.idle_features(usage),
        }
    return context


def _pictures(usage: Usage, numbers: list[int]) -> list[Any]:
    """Draw each part as a patch; or else, by caption, itself and the mean image with it and without it."""
    shape, own = usage.model.part_schema.shape, usage.components[numbers]
    if not usage.explains.samples:
        return pictures.image_uris(own / own.abs().amax(dim=1, keepdim=True).clamp_min(1e-30), shape, (-1, 1))
    longest, drawn = 240 if len(numbers) <= _LARGE_PICTURES else 96, []
    limits = replay.part_range(usage.components, usage.shown_range[1])
    for part, row in zip(numbers, own, strict=True):
        (adds,) = pictures.image_uris(row, shape, limits, longest)
        means = pictures.image_uris(torch.stack(usage.means(part)), shape, usage.shown_range, longest)
        exist = usage.sizes[part] > 0, usage.sizes[part] < usage.count
        drawn.append(
            {"The part": adds} | dict(itertools.compress(zip(("Mean with", "Mean without"), means, strict=True), exist))
        )
    return drawn


def _of_training(findings: Findings, cards: list[parts.Card]) -> dict[str, Any]:
    curve = findings.curve
    return {
        "replay": replay.frames(findings, cards) if cards and len(findings.replay.parts) > 1 else None,
        "curve": curve,
        "curve_chart": replay.chart(curve),
        "rises": any(later > earlier + _RISE for earlier, later in itertools.pairwise(curve.values())),
    }


def _remarks(findings: Findings) -> list[str]:
    model = findings.model
    remarks = [f"The model is qnbmf’s {type(model).__name__}."]
    if findings.usage.explains.exclusive:
        remarks.append(f"It put each {findings.noun} into one group. Each part is the mean of its group.")
    elif findings.usage.explains.groups:
        remarks.append(
            f"It first decided which {findings.noun}s have each part. The amounts that the parts add were then fitted "
            "to your values by least squares."
        )
    if not findings.shows_images:
        scaled = "" if findings.evaluation else " The variation is measured after that scaling."
        remarks.append(f"{model.scaler.describe()}{scaled} The amounts on this page are in your own units.")
    if filling := findings.filling:
        error, column_error = apart(filling.error, filling.column_error)
        remarks.append(
            f"To test the estimates of missing values, {counted(filling.cells, 'known value')} in "
            f"{counted(filling.samples, findings.noun)} were hidden from a second fit. It estimated them with a "
            f"root-mean-square error (RMSE) of {error}. Filling in each column’s mean gives {column_error}."
        )
    return remarks
