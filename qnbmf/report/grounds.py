"""Why a row of a table got its class rather than the runner-up: named features for and against."""

from dataclasses import dataclass

from torch import Tensor

from qnbmf.models.base import Outputs
from qnbmf.report.parts import feature_names
from qnbmf.schema import Schema

_FOR, _AGAINST, _MOST_PARTS = 7, 4, 12


@dataclass(frozen=True)
class Ground:
    """What one feature adds to the margin: `by_value` through the linear model, and `by_parts` through the parts."""

    feature: str
    value: float
    by_value: float
    by_parts: float

    @property
    def total(self) -> float:
        """Above 0, it speaks for the predicted class."""
        return self.by_value + self.by_parts


@dataclass(frozen=True)
class Grounds:
    """`margin` = `bias` + the totals of `features` + that of the `rest`. `rival_parts` make the rival's best copy."""

    rival: str
    rival_parts: list[int]
    features: list[Ground]
    rest: Ground
    bias: float
    margin: float


def grounds_of(sample: Tensor, outputs: Outputs, schema: Schema) -> Grounds:
    """Return the features that weigh most, from what `TableNBMF.explain` says of one `sample`."""
    by_value, by_parts, names = outputs["by_value"], outputs["by_parts"], feature_names(schema)
    totals, order = (by_value + by_parts).sort(descending=True, stable=True)
    chosen = order[totals > 0][:_FOR].tolist() + order[totals < 0][-_AGAINST:].tolist()
    features = [Ground(names[own], *(float(row[own]) for row in (sample, by_value, by_parts))) for own in chosen]
    rest = Ground("", 0.0, *(float(row.sum() - row[chosen].sum()) for row in (by_value, by_parts)))
    rival, parts = schema.class_names[outputs["rival"]], outputs["rival_codes"].nonzero()[:_MOST_PARTS, 0].tolist()
    return Grounds(rival, parts, features, rest, float(outputs["bias"]), float(outputs["margin"]))
