"""The report on photos: each part as masks on the photos that have most of it, and the grounds for decisions."""

import base64
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from qnbmf.progress import tracked
from qnbmf.report import details, pictures
from qnbmf.report.browser import Chunk, Details, render_with_browser
from qnbmf.report.findings import Findings, Photos

_MOST_CARDS, _CLASS_CARDS, _CARD_PHOTOS = 64, 6, 6
_MOST_PHOTOS, _AT_ONCE = 600, 16  # For the details of single photos.
_SURVEYED, _FEWEST = 24, 6  # The photos of a class in which a stamp is looked for.
_STAMP_LEAD = 0.7  # A stamp's part is in one cell in this much more of its class's photos than of the others'.
_STAMP_AREA, _MOST_STAMPS = 0.12, 2


@dataclass(frozen=True)
class PartCard:
    """One part, described by the photos that the page lists.

    Attributes:
        photos: The ID, the picture and the mask of those that have most of it.
        count: The number of photos that have it, and `found` their fraction: of its class's, if it is shown for one.
        elsewhere: The fraction of the other classes' photos that have it.
        area: The mean fraction that it covers of a photo that has it.
        is_suspect: Whether it marks one class and keeps one place, as a stamp or a ruler does. Then `photos` are
            the training photos that show this best.
    """

    number: int
    photos: list[tuple[str, str, str]]
    count: int
    found: float
    elsewhere: float | None
    area: float
    is_suspect: bool


def describe(findings: Findings, masks_file: Path) -> dict[int, dict[str, Any]]:
    """Return the records of as many listed photos as a page takes, by their indices."""
    chosen, records = findings.listing.by_priority()[:_MOST_PHOTOS].tolist(), {}
    judges = {index: findings.judges.get(index, findings.model) for index in chosen}
    work = [(model, [index for index in chosen if judges[index] is model]) for model in dict.fromkeys(judges.values())]
    batches = [(model, own[start : start + _AT_ONCE]) for model, own in work for start in range(0, len(own), _AT_ONCE)]
    with np.load(masks_file) as masks:
        for model, indices in tracked(batches, "Describing the photos"):
            photos, *labels = findings.samples[np.array(indices)]
            found = _decisions(findings, model, photos, *labels) if findings.evaluation else [{}] * len(indices)
            for index, photo, record in zip(indices, photos, found, strict=True):
                own = masks[f"{findings.listing.ids[index]}.npy"]
                used = {part: _bits(own[part]) for part in np.flatnonzero(own.any(axis=(1, 2))).tolist()}
                records[index] = record | {"picture": _picture(findings, photo), "masks": used, "grid": own.shape[1:]}
    return records


def _bits(mask: NDArray[np.bool_]) -> str:
    return base64.b64encode(np.packbits(mask).tobytes()).decode()


def evidence_lines(findings: Findings, records: dict[int, dict[str, Any]]) -> Iterator[list[Any]]:
    """Yield the header and the lines of evidence.csv. The folds' models are not saved, so nothing else has these."""
    yield ["id", "term", "value"]
    classes, ids = findings.model.schema.class_names, findings.listing.ids.tolist()
    for index, record in sorted(records.items()):
        terms = [(f"probability_{classes[label]}", value) for label, value in record["classes"]]
        terms += [(f"part_{part}", value) for part, value, _ in record["contributions"]]
        terms += [(name, record[name]) for name in (*details.OTHER_TERMS, "margin") if name in record]
        yield from ([ids[index], *term] for term in terms)


def render(findings: Findings, records: dict[int, dict[str, Any]], files: dict[str, str]) -> str:
    """Return the page, given what `describe` returned. `files` names each file of the result, with a line on it."""
    model: Any = findings.model
    evaluation = findings.evaluation
    areas = torch.tensor(findings.usage.fractions).view(len(findings.samples), -1)
    groups = _class_cards(findings, areas) if evaluation else {"": _largest_cards(findings, areas)}
    remarks = [f"The model is qnbmf’s {type(model).__name__}, on top of the pretrained network {model.backbone.name}."]
    if evaluation:
        remarks.append("Its seconds include running that network. The linear probe reuses the network’s outputs.")
    facts = {"noun": findings.noun, "classes": model.schema.class_names, "parts": model.rank}
    return render_with_browser(
        "photos.html",
        findings.listing,
        Details(lambda indices: Chunk([records[index] for index in indices]), _AT_ONCE, len(records)),
        facts | {"titles": [], "pictures": True, "search": None},
        findings=findings,
        groups=groups,
        parts_in_a_patch=float(areas.sum(dim=1).mean()),
        ids=set(map(str, findings.listing.ids[findings.listing.by_priority()].tolist())),
        first_cards={card.number: card for cards in reversed(groups.values()) for card in cards},
        mixups=evaluation.mixups() if evaluation else None,
        remarks=remarks,
        files=files,
    )


def _decisions(findings: Findings, model: Any, photos: Tensor, labels: Tensor) -> list[dict[str, Any]]:
    """Explain what `model` makes of `photos`. A fold's parts are named after the closest ones of the saved model."""
    is_fold, records = model is not findings.model, []
    closest = (model.parts @ functional.normalize(findings.model.parts, dim=1).T).argmax(dim=1).tolist()
    for own in details.one_by_one(model.explain(photos, labels)):
        weights, masks = own["contributions"].tolist(), own["masks"]
        contributions = [
            (closest[part] if is_fold else part, round(weights[part], 4), _bits(masks[part].numpy()))
            for part in details.weightiest(own["contributions"])
        ]
        record = {"evidence": details.evidence(own), "contributions": contributions}
        records.append(details.decision(own) | record | {"is_fold": is_fold})
    return records


def _class_cards(findings: Findings, areas: Tensor) -> dict[str, list[PartCard]]:
    """Return for each class any parts that look like a stamp, then those that add most to its photos' scores."""
    model: Any = findings.model
    training = _photos(findings).samples
    labels = np.asarray(training.labels)[training.indices]
    features, weights = areas.double().sqrt(), model.class_weights.cpu()
    count = min(_CLASS_CARDS, max(1, _MOST_CARDS // model.schema.classes))
    surveyed = {label: _spread(np.flatnonzero(labels == label)) for label in np.unique(labels)[:_MOST_CARDS]}
    found = {key: model.masks(training[own][0]).cpu() for key, own in tracked(surveyed.items(), "Drawing the parts")}
    everywhere, total = sum(own.sum(dim=0) for own in found.values()), sum(map(len, found.values()))
    cards = {}
    for label, cells in found.items():
        own = torch.from_numpy(findings.listing.label == label)
        elsewhere = (everywhere - cells.sum(dim=0)) / max(1, total - len(cells))
        stamps = {part: surveyed[label][order] for part, order in _stamps(cells, elsewhere).items()}
        pull = (features[own].mean(dim=0) - features[~own].mean(dim=0)).clamp_min(0) * weights[:, label]
        parts = list(dict.fromkeys([*stamps, *_largest(pull, count)]))[:count]
        name = model.schema.class_names[label]
        cards[name] = [_card(findings, part, areas[:, part], own, stamps.get(part)) for part in parts]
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


def _largest_cards(findings: Findings, areas: Tensor) -> list[PartCard]:
    """Return the parts that reconstruct most."""
    sizes = areas.mean(dim=0) * findings.model.parts.cpu().square().sum(dim=1)
    everyone = torch.ones(len(areas), dtype=torch.bool)
    return [_card(findings, part, areas[:, part], everyone) for part in _largest(sizes, _MOST_CARDS)]


def _card(
    findings: Findings, part: int, areas: Tensor, own: Tensor, stamped: NDArray[np.int64] | None = None
) -> PartCard:
    """Describe a `part` by its `areas` in the photos that `own` marks. Show those with most, or the `stamped` ones."""
    model: Any = findings.model
    samples = findings.samples if stamped is None else _photos(findings).samples
    indices = np.array(_largest(areas * own, _CARD_PHOTOS)) if stamped is None else stamped
    photos = samples[indices][0]
    shown = [
        (str(name), _picture(findings, photo), pictures.mask_layer(mask))
        for name, photo, mask in zip(samples.names[indices], photos, model.masks(photos)[:, part], strict=True)
    ]
    found, elsewhere = float(areas[own].sign().mean()), None if own.all() else float(areas[~own].sign().mean())
    covered = areas[own & (areas > 0)]
    return PartCard(part, shown, len(covered), found, elsewhere, float(covered.mean()), stamped is not None)


def _largest(values: Tensor, count: int) -> list[int]:
    """Return the indices of the largest positive `values`, at most `count`."""
    order = values.argsort(descending=True, stable=True)[:count]
    return order[values[order] > 0].tolist()


def _picture(findings: Findings, photo: Tensor) -> str:
    return pictures.photo_uri(findings.model.rows(photo[None]).reshape(photo.shape), _photos(findings).aspect)


def _photos(findings: Findings) -> Photos:
    assert findings.photos is not None
    return findings.photos
