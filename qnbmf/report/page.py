"""report.html: one file that needs no network. Templates escape all text, and the script only shows and hides."""

import math
from typing import Any

import jinja2
import numpy as np

from qnbmf import __version__
from qnbmf.datamodules.wording import counted
from qnbmf.models.groups import GroupNBMF
from qnbmf.report import parts, replay
from qnbmf.report.examples import explain
from qnbmf.report.findings import Evaluation, Findings
from qnbmf.report.pictures import data_uri, part_tiles
from qnbmf.report.titles import titles
from qnbmf.report.usage import NO_PART
from qnbmf.structure.stability import STABLE

_MOST_OVERLAPS, _MOST_IDLE, _MOST_MIXUPS = 16, 100, 15


def render(findings: Findings, files: dict[str, str]) -> str:
    """Return the page. `files` names each file of the result, with a line on what it holds."""
    return fill("report.html", **_context(findings), files=files)


def fill(template: str, **context: Any) -> str:
    """Return the page that one of our templates makes of `context`."""
    loader = jinja2.PackageLoader("qnbmf.report")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"amount": amount, "percent": percent, "counted": counted, "signed": with_sign}
    return environment.get_template(template).render(context, version=__version__)


def amount(value: float) -> str:
    """Write a value with three figures or as a whole number. A missing one is a dash."""
    if math.isnan(value):
        return "–"
    if value and not 1e-4 <= abs(value) < 1e12:
        return f"{value:.2e}"
    return f"{value:,.0f}" if abs(value) >= 99.95 or value == round(value) else f"{value:#.3g}"


def with_sign(value: float) -> str:
    """Write a contribution with its sign and two decimals."""
    return f"{value:+z.2f}".replace("-", "−")


def percent(share: float, decimals: int = 0) -> str:
    """Write a share, never rounded to none or to all."""
    if math.isnan(share):
        return "–"
    step = 10.0 ** -(decimals + 2)
    if 0 < share < step / 2:
        return f"<{step:.{decimals}%}"
    return f">{1 - step:.{decimals}%}" if 1 - step / 2 <= share < 1 else f"{share:.{decimals}%}"


def _context(findings: Findings) -> dict[str, Any]:
    model, usage = findings.model, findings.usage
    cards = parts.cards(usage)
    examples = explain(usage, findings.examples) if findings.examples else []
    mentioned = {card.number for card in cards}
    mentioned |= {part for example in examples for part in [*example.parts, *dict(example.contributions)]}
    signed = not usage.has_codes
    context = {
        "findings": findings,
        "usage": usage,
        "schema": model.schema,
        "model": type(model).__name__,
        "method": "patches" if signed else "classwise" if len(model.parts) > model.rank else "shared",
        "noun": "image" if model.schema.is_image else findings.sample_kind,
        "rank": len(model.parts),
        "finds_groups": isinstance(model, GroupNBMF),
        "is_exclusive": isinstance(model, GroupNBMF) and model.is_exclusive,
        "cards": cards,
        "examples": examples,
        "replay": replay.frames(findings.replay, usage, cards, signed) if cards else None,
        "curve": replay.chart(findings.replay.errors),
        "mixups": mixups(findings.evaluation) if findings.evaluation else [],
    }
    if model.schema.is_image:
        images = part_tiles(model.parts[sorted(mentioned)].cpu(), model.part_schema.shape, signed)
        context["pictures"] = {part: data_uri(image, 64) for part, image in zip(sorted(mentioned), images, strict=True)}
    else:
        context["titles"] = dict(enumerate(findings.titles or titles(usage, findings.feature_kind)))
        context |= {"by_contrast": parts.by_contrast(usage), "is_directed": parts.is_directed(usage)}
    if findings.trust:
        context |= {"verdicts": findings.trust.verdicts, "stable": STABLE, "has_offset": bool(model.intercept.any())}
    if choice := findings.rank_choice:
        context["rank_errors"] = replay.chart({trial.rank: trial.error for trial in choice.trials})
        context["rank_stability"] = replay.chart({trial.rank: trial.stability for trial in choice.trials}, top=1)
    if usage.together is not None:
        largest = sorted(card.number for card in sorted(cards, key=lambda card: -(card.size or 0))[:_MOST_OVERLAPS])
        context |= {
            "per_sample": sum(usage.sizes[:NO_PART]) / usage.count,
            "overlap_parts": largest,
            "overlaps": parts.overlaps(usage, largest),
            "combinations": parts.combinations(usage),
            "idle_names": findings.names[usage.idle[:_MOST_IDLE]].tolist(),
            "idle_features": [] if model.schema.is_image else parts.idle_features(usage),
        }
    return context


def mixups(evaluation: Evaluation) -> list[tuple[int, int, int]]:
    """Return the commonest mistakes: the true class, the predicted one, and how often."""
    wrong = evaluation.confusion - np.diag(evaluation.confusion.diagonal())
    order = np.argsort(-wrong, axis=None, kind="stable")[: min(_MOST_MIXUPS, np.count_nonzero(wrong))]
    return [(*divmod(int(place), len(wrong)), int(wrong.flat[place])) for place in order]
