"""What the report says of one sample: its reconstruction, or the grounds for its class."""

import functools
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor

from qnbmf.models.base import Outputs
from qnbmf.report import pictures
from qnbmf.report.browser import Chunk, Details
from qnbmf.report.findings import Findings
from qnbmf.report.formats import rounded
from qnbmf.report.parts import feature_names, prominence
from qnbmf.report.reasons import evidence_for_later_class
from qnbmf.report.spreadsheet import short

OTHER_TERMS = ("brightness", "bias")  # Of a margin, beside its parts or features. A model has some.

_ALL_CELLS = 1_500_000  # In the whole page. A cell with grounds counts double.
_FEWEST_CELLS, _MOST_CELLS = 12, 500  # For one row.
_NARROW = 60  # A table of up to so many features shows its empty cells too.
_ABSENT, _FAINT = 6, 0.15  # A wide row shows a few of them: those whose reconstruction is this much of its largest.
_VALUES_AT_ONCE, _IMAGES_AT_ONCE = 2**22, 32
_MOST_VALUES, _MOST_QUBOS, _MOST_IMAGES, _MOST_IMAGE_DECISIONS = 2**28, 2**17, 2000, 300  # Each takes a few seconds.
_CLASSES, _FOR, _AGAINST = 5, 4, 2  # In one decision.


def details_of(findings: Findings) -> Details:
    """Choose the details by what the model can explain."""
    schema, decisions = findings.model.schema, findings.usage.explains.decisions
    most = max(1, _MOST_VALUES // schema.features)
    if findings.shows_images:
        describe, count = (
            (_image_decisions, _MOST_IMAGE_DECISIONS) if decisions else (_image_reconstructions, _MOST_IMAGES)
        )
        return Details(functools.partial(describe, findings), _IMAGES_AT_ONCE, min(count, max(40, most // 16)))
    at_once = int(np.clip(_VALUES_AT_ONCE // schema.features, 1, 1024))
    if decisions:
        return Details(
            functools.partial(_row_decisions, findings), at_once, min(most // 8, _MOST_QUBOS // schema.classes)
        )
    return Details(functools.partial(_row_reconstructions, findings), at_once, most)


def decision(found: Outputs) -> dict[str, Any]:
    """Return the classes, the margin and its `OTHER_TERMS` that a model's `explain` has `found` for one sample."""
    order, rival = found["probabilities"].argsort(descending=True, stable=True).tolist(), int(found["rival"])
    classes = [(own, short(float(found["probabilities"][own]))) for own in dict.fromkeys([*order[:_CLASSES], rival])]
    terms = {name: round(float(found[name]), 4) for name in ("margin", *OTHER_TERMS) if name in found}
    return {"classes": classes, "rival": rival} | terms


def evidence(found: Outputs) -> str:
    """Return one sample's map of evidence. Of its two classes the later is orange, as in templates/sample.js."""
    return pictures.evidence_layer(evidence_for_later_class(found))


def weightiest(contributions: Tensor) -> list[int]:
    """Return the parts that speak most for a decision, then those that speak most against it."""
    values, order = contributions.sort(descending=True, stable=True)
    return order[values > 0][:_FOR].tolist() + order[values < 0][-_AGAINST:].tolist()


def one_by_one(outputs: Outputs) -> list[Outputs]:
    """Return each sample's own outputs, on the CPU."""
    rows = zip(*(values.cpu() for values in outputs.values()), strict=True)
    return [dict(zip(outputs, row, strict=True)) for row in rows]


def _reconstructions(findings: Findings, indices: NDArray[np.int64]) -> Tensor:
    """Return what parts.csv and offset.csv make of the samples' codes, with no factor for a sample's size."""
    model, usage = findings.model, findings.usage
    codes = torch.from_numpy(np.unpackbits(findings.listing.codes[indices], axis=1, count=len(model.parts)))
    if model.scaler.is_additive:
        return codes.to(usage.components) @ usage.components + model.intercept.cpu()
    decoded = model.decode({"codes": codes.to(model.parts)})
    assert decoded is not None
    return model.scaler.inverse(decoded).cpu()


def _image_reconstructions(findings: Findings, indices: NDArray[np.int64]) -> Chunk:
    drawn = (
        pictures.image_uris(rows, findings.model.schema.shape, findings.usage.shown_range)
        for rows in (findings.samples[indices][0], _reconstructions(findings, indices))
    )
    return Chunk([{"picture": own, "reconstruction": copy} for own, copy in zip(*drawn, strict=True)])


def _image_decisions(findings: Findings, indices: NDArray[np.int64]) -> Chunk:
    samples, *labels = findings.samples[indices]
    each = one_by_one(findings.model.explain(samples, *labels))
    records = list(map(decision, each))
    uris = pictures.image_uris(samples, findings.model.schema.shape, findings.usage.shown_range)
    for record, own, uri in zip(records, each, uris, strict=True):
        weights = [(part, round(float(own["contributions"][part]), 4)) for part in weightiest(own["contributions"])]
        record |= {"picture": uri, "evidence": evidence(own), "contributions": weights}
    return Chunk(records)


def _cells_in_a_row(findings: Findings, cost: int = 1) -> int:
    """Return how many cells a row may show, so that those of all rows fit into the page."""
    data, count = findings.samples.data, len(findings.samples)
    fits = sparse.issparse(data) and cost * (data.nnz + _ABSENT * count) <= _ALL_CELLS
    most = _MOST_CELLS if fits else np.clip(_ALL_CELLS // (cost * count), _FEWEST_CELLS, _MOST_CELLS)
    return min(int(most), findings.model.schema.features)


def _row_reconstructions(findings: Findings, indices: NDArray[np.int64]) -> Chunk:
    """List all cells of a narrow table. Of a wide one, list a row's nonzero cells, then what its parts add beside."""
    values, sums = findings.samples.exact()[indices][0].flatten(1), _reconstructions(findings, indices)
    scaler, width, most = findings.model.scaler, values.shape[1], _cells_in_a_row(findings)
    units = torch.hypot(scaler.divisor, scaler.offset.float()).cpu().expand(width)
    filled = values.nan_to_num() != 0
    if width <= min(most, _NARROW):
        order, kept = torch.arange(width).expand_as(values), torch.ones_like(filled)
    else:
        weights = prominence(findings.usage) / units
        added = sums.abs() * weights
        present = torch.where(filled, values.abs() * weights + added, -1).topk(min(most, int(filled.sum(dim=1).max())))
        absent = torch.where(filled, -1, added).topk(min(_ABSENT, width))
        order = torch.cat([present.indices, absent.indices], dim=1)
        kept = torch.cat([present.values >= 0, absent.values > _FAINT * added.amax(dim=1, keepdim=True)], dim=1)
    sizes = np.ones(len(indices)) if findings.listing.size is None else findings.listing.size[indices].round(3)
    pairs = zip(filled.sum(dim=1).tolist(), sizes.tolist(), strict=True)
    records = [{"filled": count, "size": size} for count, size in pairs]
    rows, columns = kept.nonzero()[:, 0], order[kept]
    cells = {"value": values[rows, columns].numpy(), "sum": rounded(sums[rows, columns].numpy())}
    return _with_cells(findings, records, rows, columns, cells, unit=units)


def _row_decisions(findings: Findings, indices: NDArray[np.int64]) -> Chunk:
    """List the features that weigh most, each beside its means in the predicted class and in the rival."""
    samples, *labels = findings.samples.exact()[indices]
    found = {name: values.cpu() for name, values in findings.model.explain(samples, *labels).items()}
    records = list(map(decision, one_by_one(found)))
    weights = found["by_value"] + found["by_parts"]
    order = weights.abs().topk(_cells_in_a_row(findings, cost=2)).indices
    rows, columns = torch.arange(len(order)).repeat_interleave(order.shape[1]), order.flatten()
    cells = {"value": samples.flatten(1)[rows, columns].numpy()}
    cells["weight"] = weights[rows, columns].round(decimals=2).numpy()
    for name, classes in (("mean", found["predicted"]), ("rival_mean", found["rival"])):
        cells[name] = findings.usage.class_means[classes[rows], columns].numpy()
    return _with_cells(findings, records, rows, columns, cells)


def _with_cells(
    findings: Findings,
    records: list[dict[str, Any]],
    rows: Tensor,
    columns: Tensor,
    cells: dict[str, NDArray[Any]],
    **of_features: Tensor,
) -> Chunk:
    """Return the chunk of `cells` that lie in ascending `rows` and in `columns`."""
    counts = rows.bincount(minlength=len(records))
    for record, count, end in zip(records, counts.tolist(), counts.cumsum(0).tolist(), strict=True):
        record |= {"first_cell": end - count, "cells": count}
    used, feature = np.unique(columns.numpy(), return_inverse=True)
    names, of_features["binary"] = feature_names(findings.model.schema), findings.usage.binary
    features = {name: values.numpy()[used] for name, values in of_features.items()}
    return Chunk(records, cells | {"feature": feature}, {"name": [names[index] for index in used], **features})
