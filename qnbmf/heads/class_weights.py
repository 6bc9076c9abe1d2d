"""How much a mistake on each class counts."""

import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeAlias

import torch
from torch import Tensor

from qnbmf.errors import InputError

ClassWeight: TypeAlias = Literal["balanced"] | dict[Any, float] | None


def checked(class_weight: ClassWeight) -> ClassWeight:
    """Return `class_weight` as plain data, with the classes as text, or refuse it."""
    if class_weight is None or (isinstance(class_weight, str) and class_weight == "balanced"):
        return class_weight
    if not isinstance(class_weight, Mapping):
        raise InputError(
            f'class_weight must be None, "balanced", or a dict from classes to weights, not {class_weight!r}.'
        )
    for name, weight in class_weight.items():
        if not isinstance(weight, numbers.Real) or not 0 <= float(weight) < math.inf:
            raise InputError(f'The weight of class "{name}" must be a finite number of at least 0, not {weight!r}.')
    return {str(name): float(weight) for name, weight in class_weight.items()}


def check_names(class_weight: ClassWeight, classes: Sequence[str]) -> None:
    """Refuse a `class_weight` that seems to misspell one of the `classes`.

    As in scikit-learn, an unknown name is allowed if every class has a weight, since a fold may lack a rare class.
    """
    if not isinstance(class_weight, dict):
        return
    if (unknown := class_weight.keys() - set(classes)) and set(classes) - class_weight.keys():
        raise InputError(f"class_weight names {sorted(unknown)}, and the classes are {list(classes)}.")
    if not any(class_weight.get(name, 1) for name in classes):
        raise InputError("class_weight gives every class the weight 0. At least one must count.")


def by_class(class_weight: ClassWeight, classes: Sequence[str], counts: Tensor) -> Tensor:
    """Return the weight of each of the `classes`, which have these `counts` of training samples, in float64.

    "balanced" gives samples/(classes × count), so that every class weighs the same in all.
    """
    if class_weight == "balanced":
        return torch.where(counts > 0, counts.sum() / (counts.count_nonzero() * counts.double()), 0.0)
    given = class_weight if isinstance(class_weight, dict) else {}
    return torch.tensor([given.get(name, 1.0) for name in classes], dtype=torch.float64)
