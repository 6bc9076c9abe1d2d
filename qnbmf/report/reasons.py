"""The largest reasons for each decision, in the words of the data."""

import math
from typing import Any

import torch
from torch import Tensor

from qnbmf import cells
from qnbmf.chain import Outputs
from qnbmf.report.spreadsheet import short
from qnbmf.schema import Schema

_FIELDS = ("reason", "value", "amount")


def reason_table(schema: Schema, values: Tensor, outputs: Outputs) -> tuple[list[str], list[list[Any]]]:
    """Return a header, and for each sample its class, its rival, the margin, its reasons and the rest of the margin.

    `values` are the flat samples in the user's units, and `outputs` those of `Chain.predict`.
    """
    reasons, amounts = outputs["reasons"].cpu(), outputs["amounts"].cpu().double().round(decimals=6)
    margins = outputs["margin"].cpu().double().round(decimals=6)
    if "contributions" in outputs:
        names = [[f"part_{part}" for part in own] for own in reasons.tolist()]
        shown = [list(map(short, own)) for own in outputs["codes"].cpu().gather(1, reasons).tolist()]
    else:
        names, shown = _columns(schema, values.cpu(), reasons)
    header = [f"{field}_{number + 1}" for number in range(reasons.shape[1]) for field in _FIELDS]
    classes = ([schema.class_names[label] for label in outputs[name].tolist()] for name in ("predicted", "rival"))
    rests = (margins - amounts.sum(dim=1)).round(decimals=6).tolist()
    rows = [
        [predicted, rival, margin, *(cell for reason in zip(*own, strict=True) for cell in reason), rest]
        for predicted, rival, margin, rest, *own in zip(
            *classes, margins.tolist(), rests, names, shown, amounts.tolist(), strict=True
        )
    ]
    return ["prediction", "rival", "margin", *header, "rest"], rows


def evidence_for_later_class(outputs: Outputs) -> Tensor:
    """Return the "evidence" of a sample or a batch, positive for the later of its two classes. Pages show it orange."""
    return outputs["evidence"] * (outputs["predicted"] - outputs["rival"]).sign()[..., None, None]


def _columns(schema: Schema, values: Tensor, reasons: Tensor) -> tuple[list[list[str]], list[list[Any]]]:
    """Return the name of each column in `reasons`, and each sample's value there: a number, or a category."""
    names = [[""] * reasons.shape[1] for _ in reasons]
    shown: list[list[Any]] = [[""] * reasons.shape[1] for _ in reasons]
    columns = list(schema.column_features.items())
    for column in reasons.unique().tolist():
        (name, features), (samples, places) = columns[column], (reasons == column).nonzero().T
        own = cells.selected(values, samples).index_select(1, torch.tensor(features)).to_dense()
        if len(features) == 1:
            texts = ["" if math.isnan(value) else _number(value) for value in own[:, 0].tolist()]
        else:
            levels = [*(schema.feature_names[feature][len(name) + 1 :] for feature in features), ""]
            peaks, chosen = own.nan_to_num().max(dim=1)
            texts = [levels[level] for level in chosen.where(peaks > 0, -1).tolist()]
        for sample, place, text in zip(samples.tolist(), places.tolist(), texts, strict=True):
            names[sample][place], shown[sample][place] = name, text
    return names, shown


def _number(value: float) -> float:
    return int(value) if value.is_integer() else float(f"{value:.7g}" if abs(value) < 1e6 else f"{value:.2f}")
