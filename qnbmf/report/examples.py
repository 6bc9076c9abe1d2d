"""What the report says of one sample: its parts, its reconstruction, and the grounds for its class."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from qnbmf.models.base import Outputs
from qnbmf.report.figures import tiles
from qnbmf.report.findings import Examples
from qnbmf.report.grounds import Grounds, grounds_of
from qnbmf.report.parts import feature_names, prominence
from qnbmf.report.pictures import data_uri, evidence_overlay
from qnbmf.report.usage import Usage

_MOST_CLASSES, _MOST_CELLS, _MOST_PARTS, _MOST_CONTRIBUTIONS = 5, 12, 30, 8


@dataclass
class Example:
    """One sample. What does not apply to the model stays empty.

    Attributes:
        parts: The first of the parts that it uses, of `used` in all.
        contributions: The parts that weigh most on the decision: each one's number, and its weight in [−1, 1].
        scores: The likeliest classes: each one's name, its probability, and its error if classes compete to rebuild.
        cells: For a table: a feature's name, its value, its rebuilt value, and both as shares of the longest bar.
        pictures: For an image: data URIs under "sample", "rebuilt" and "evidence".
        grounds: For a table: the features for and against its class.
    """

    name: str
    label: str | None
    predicted: str | None = None
    parts: list[int] = field(default_factory=list)
    used: int = 0
    contributions: list[tuple[int, float]] = field(default_factory=list)
    scores: list[tuple[str, float, float | None]] = field(default_factory=list)
    cells: list[tuple[Any, ...]] = field(default_factory=list)
    pictures: dict[str, str] = field(default_factory=dict)
    grounds: Grounds | None = None

    @property
    def is_wrong(self) -> bool:
        """Whether it was given another class than its own."""
        return None not in (self.label, self.predicted) and self.label != self.predicted


@torch.no_grad()
def explain(usage: Usage, examples: Examples) -> list[Example]:
    """Run the model of `usage` on `examples`, and describe each."""
    model, classes = usage.model, usage.model.schema.class_names
    outputs = getattr(model, "explain", model)(examples.samples)
    if usage.has_codes:
        outputs["rebuilt"] = model.reconstruct(examples.samples, outputs)
    white = 1.0 if model.schema.unit_pixels else float(examples.samples.nan_to_num().max())
    described = []
    for place, (name, sample) in enumerate(zip(examples.names, examples.samples, strict=True)):
        own = {key: values[place].cpu() for key, values in outputs.items()}
        example = Example(name, None if examples.labels is None else classes[examples.labels[place]])
        _add_parts(example, own)
        if "probabilities" in own:
            _add_scores(example, own, classes)
        if model.schema.is_image:
            _add_pictures(example, sample, own, white)
        else:
            _add_cells(example, sample, own, usage)
        if "by_value" in own:
            example.grounds = grounds_of(sample.flatten(), own, model.schema)
        described.append(example)
    return described


def _add_parts(example: Example, outputs: Outputs) -> None:
    if (weights := outputs.get("contributions")) is not None:
        order = weights.abs().argsort(descending=True, stable=True)[:_MOST_CONTRIBUTIONS].tolist()
        shares = (weights / weights.abs().max().clamp_min(1e-30)).tolist()
        example.contributions = sorted(((part, shares[part]) for part in order), key=lambda pair: -pair[1])
    elif "codes" in outputs:
        used = outputs["codes"].nonzero()[:, 0].tolist()
        example.parts, example.used = used[:_MOST_PARTS], len(used)


def _add_scores(example: Example, outputs: Outputs, classes: tuple[str, ...]) -> None:
    order = outputs["probabilities"].argsort(descending=True, stable=True).tolist()
    errors = outputs.get("errors")
    example.predicted = classes[order[0]]
    for place, label in enumerate(order):
        if place < _MOST_CLASSES or classes[label] == example.label:
            error = None if errors is None else float(errors[label].clamp_min(0).sqrt())
            example.scores.append((classes[label], float(outputs["probabilities"][label]), error))


def _add_pictures(example: Example, sample: Tensor, outputs: Outputs, white: float) -> None:
    images = {"sample": tiles(sample, sample.shape, white)[0]}
    if "rebuilt" in outputs:
        images["rebuilt"] = tiles(outputs["rebuilt"], sample.shape, white)[0]
    if "evidence" in outputs:
        images["evidence"] = evidence_overlay(images["sample"], outputs["evidence"].numpy())
    example.pictures = {kind: data_uri(image) for kind, image in images.items()}


def _add_cells(example: Example, sample: Tensor, outputs: Outputs, usage: Usage) -> None:
    """List a narrow table's features, or the largest of a wide one's, with a few missing cells that were filled in."""
    scaled = usage.model.rows(sample[None])[0].cpu(), usage.model.decode({"codes": outputs["codes"][None]})[0].cpu()
    bars = torch.stack(scaled).nan_to_num()
    order = list(range(len(sample)))
    if len(sample) > _MOST_CELLS:
        sizes, gaps = bars.amax(dim=0) * prominence(usage), sample.isnan()
        ranked = sizes.argsort(descending=True, stable=True)[: int((sizes > 0.15 * sizes.max()).sum())]
        filled = ranked[gaps[ranked]][: _MOST_CELLS // 3].tolist()
        order = ranked[~gaps[ranked]][: _MOST_CELLS - len(filled)].tolist() + filled
    columns = torch.cat([sample[None], outputs["rebuilt"][None], bars / bars.max().clamp_min(1e-30)])
    names = feature_names(usage.model.schema)
    example.cells = [(names[place], *columns[:, place].tolist()) for place in order]
