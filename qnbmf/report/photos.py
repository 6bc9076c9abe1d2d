"""The report on photos: each part as masks on the photos that have most of it, and the grounds for decisions."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from qnbmf.datamodules.samples import Samples
from qnbmf.models.concept import ConceptNBMF
from qnbmf.progress import tracked
from qnbmf.report import masks, page
from qnbmf.report.findings import Evaluation

_MOST_CARDS, _CLASS_CARDS, _CARD_PHOTOS = 64, 6, 6
_FOR, _AGAINST, _MOST_CLASSES = 4, 2, 5  # In one decision.
_SURVEYED, _FEWEST = 24, 6  # The photos of a class in which a stamp is looked for.
_STAMP_LEAD = 0.7  # A stamp's part is in one cell in this much more of its class's photos than of the others'.
_STAMP_AREA, _MOST_STAMPS = 0.12, 2


@dataclass(frozen=True)
class PartCard:
    """One part.

    Attributes:
        photos: The ID and the picture of those that have most of it.
        found: The fraction of the photos that have it: of its class's, if it is shown for a class.
        elsewhere: The fraction of the other classes' photos that have it.
        area: The mean fraction that it covers of a photo that has it.
        is_suspect: Whether it marks one class and keeps one place, as a stamp or a ruler does.
    """

    number: int
    photos: list[tuple[str, str]]
    found: float
    elsewhere: float | None
    area: float
    is_suspect: bool


@dataclass(frozen=True)
class Decision:
    """Why a held-out photo got its class rather than the `rival`: `margin` = `bias` + `parts` + `rest`.

    Attributes:
        scores: The likeliest classes, with their probabilities.
        parts: Those that weigh most: the number of the saved model's part, the contribution, and the mask's picture.
        rest: The sum of the other parts' contributions.
    """

    name: str
    label: str
    predicted: str
    rival: str
    scores: list[tuple[str, float]]
    photo: str
    evidence: str
    margin: float
    bias: float
    parts: list[tuple[int, float, str]]
    rest: float


@dataclass(frozen=True)
class PhotoFindings:
    """All that goes into the report on photos.

    Attributes:
        samples: The photos that the model trained on.
        areas: The fraction of each that each part covers, shape (photos, rank).
        aspect: The width of a typical photo over its height, before it was stretched.
        explained: The fraction of the tokens' variation that the parts explain.
        folds: The number of folds behind the scores, or 0 if the saved model was itself scored.
    """

    title: str
    model: ConceptNBMF
    samples: Samples
    areas: Tensor
    aspect: float
    explained: float
    notes: list[str]
    evaluation: Evaluation | None = None
    folds: int = 0
    decisions: Sequence[Decision] = field(default_factory=list)


def render(findings: PhotoFindings, files: dict[str, str]) -> str:
    """Return the page. `files` names each file of the result, with a line on what it holds."""
    model, evaluation = findings.model, findings.evaluation
    context = {
        "findings": findings,
        "schema": model.schema,
        "model": type(model).__name__,
        "noun": "photo",
        "groups": _class_cards(findings) if evaluation else {"": _largest_cards(findings)},
        "mixups": page.mixups(evaluation) if evaluation else [],
    }
    return page.fill("photos.html", **context, files=files)


def decision(model: ConceptNBMF, saved: ConceptNBMF, samples: Samples, index: int, aspect: float) -> Decision:
    """Explain what `model` makes of one of `samples`. Its parts are named after the closest ones of `saved`."""
    (photo, label), classes = samples[index], model.schema.class_names
    found = {name: values[0].cpu() for name, values in model.explain(photo[None]).items()}
    image, contributions = _picture(model, photo, aspect), found["contributions"]
    order = contributions.argsort(descending=True, stable=True)
    chosen = torch.cat([order[contributions[order] > 0][:_FOR], order[contributions[order] < 0][-_AGAINST:]])
    directions = functional.normalize(saved.parts, dim=1)
    numbers = chosen if model is saved else (model.parts[chosen] @ directions.T).argmax(dim=1)
    likeliest = found["probabilities"].topk(min(_MOST_CLASSES, len(classes)))
    return Decision(
        name=str(samples.names[index]),
        label=classes[label],
        predicted=classes[found["predicted"]],
        rival=classes[found["rival"]],
        scores=[(classes[own], float(value)) for value, own in zip(*likeliest, strict=True)],
        photo=masks.jpeg_uri(image),
        evidence=masks.jpeg_uri(masks.with_evidence(image, found["evidence"])),
        margin=float(found["margin"]),
        bias=float(found["bias"]),
        parts=[
            (int(number), float(contributions[part]), masks.jpeg_uri(masks.with_mask(image, found["masks"][part])))
            for number, part in zip(numbers, chosen, strict=True)
        ],
        rest=float(contributions.sum() - contributions[chosen].sum()),
    )


def _class_cards(findings: PhotoFindings) -> dict[str, list[PartCard]]:
    """Return for each class any parts that look like a stamp, then those that add most to its photos' scores."""
    model, areas, samples = findings.model, findings.areas, findings.samples
    labels = np.asarray(samples.labels)[samples.places]
    features, weights = model.features(areas), model.class_weights.cpu()
    count = min(_CLASS_CARDS, max(1, _MOST_CARDS // model.schema.classes))
    surveyed = {label: _spread(np.flatnonzero(labels == label)) for label in np.unique(labels)[:_MOST_CARDS]}
    found = {label: model.masks(samples[own][0]).cpu() for label, own in tracked(surveyed.items(), "Drawing the parts")}
    everywhere, total = sum(own.sum(dim=0) for own in found.values()), sum(map(len, found.values()))
    cards = {}
    for label, cells in found.items():
        own = torch.from_numpy(labels == label)
        elsewhere = (everywhere - cells.sum(dim=0)) / max(1, total - len(cells))
        stamps = {part: surveyed[label][order] for part, order in _stamps(cells, elsewhere).items()}
        pull = (features[own].mean(dim=0) - features[~own].mean(dim=0)).clamp_min(0) * weights[:, label]
        parts = list(dict.fromkeys([*stamps, *_largest(pull, count)]))[:count]
        cards[model.schema.class_names[label]] = [_card(findings, part, own, stamps.get(part)) for part in parts]
    return cards


def _spread(indices: NDArray[np.int64]) -> NDArray[np.int64]:
    return indices[np.linspace(0, len(indices) - 1, min(len(indices), _SURVEYED)).round().astype(np.int64)]


def _stamps(cells: Tensor, elsewhere: Tensor) -> dict[int, list[int]]:
    """Return the small parts that keep one place in a class's masks `cells`, each with the photos that show it best.

    `elsewhere` is the mean of the other classes' masks, shape (rank, rows, columns).
    """
    if len(cells) < _FEWEST:
        return {}
    cells = cells.flatten(2).float()
    lead = cells.mean(dim=0) - elsewhere.flatten(1)
    likeness = (functional.normalize(cells, dim=2) * lead).sum(dim=2)
    is_stamp = (lead.amax(dim=1) > _STAMP_LEAD) & (cells.mean(dim=(0, 2)) < _STAMP_AREA)
    parts = _largest(likeness.mean(dim=0) * is_stamp, _MOST_STAMPS)
    return {part: _largest(likeness[:, part], _CARD_PHOTOS) for part in parts}


def _largest_cards(findings: PhotoFindings) -> list[PartCard]:
    """Return the parts that rebuild most."""
    sizes = findings.areas.mean(dim=0) * findings.model.parts.cpu().square().sum(dim=1)
    everyone = torch.ones(len(findings.areas), dtype=torch.bool)
    return [_card(findings, part, everyone) for part in _largest(sizes, _MOST_CARDS)]


def _card(findings: PhotoFindings, part: int, own: Tensor, stamped: NDArray[np.int64] | None = None) -> PartCard:
    """Describe a `part` by the photos that `own` marks. Show those with most of it, or the `stamped` ones."""
    model, areas = findings.model, findings.areas[:, part]
    indices = np.array(_largest(areas * own, _CARD_PHOTOS)) if stamped is None else stamped
    photos = findings.samples[indices][0]
    pictures = [
        (str(name), masks.jpeg_uri(masks.with_mask(_picture(model, photo, findings.aspect), mask)))
        for name, photo, mask in zip(findings.samples.names[indices], photos, model.masks(photos)[:, part], strict=True)
    ]
    found, elsewhere = float(areas[own].sign().mean()), None if own.all() else float(areas[~own].sign().mean())
    return PartCard(part, pictures, found, elsewhere, float(areas[own & (areas > 0)].mean()), stamped is not None)


def _largest(values: Tensor, count: int) -> list[int]:
    """Return the indices of the largest positive `values`, at most `count`."""
    order = values.argsort(descending=True, stable=True)[:count]
    return order[values[order] > 0].tolist()


def _picture(model: ConceptNBMF, photo: Tensor, aspect: float) -> NDArray[np.float64]:
    return masks.picture(model.rows(photo[None]).reshape(photo.shape), aspect)
