"""A form of a table's columns in which squared errors tell classes apart."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from qnbmf import distributed
from qnbmf.errors import InputError
from qnbmf.features.base import Features
from qnbmf.schema import Schema
from qnbmf.training_set import TrainingSet

_ROUNDING = 1.001
_LEAST_RELEVANCE = 0.02
_LEAST_DEVIATION = 0.15  # Otherwise a column that is nearly constant would outweigh all others.


class Columns(Features):
    """Transforms a table's columns, so that the squared error of a fit tells the classes apart.

    It needs labels, and `scaling="minmax"`. Each value x from 0 to 1 becomes the pair w·y and w·(1 − y), where
    y = log(1 + cx)/log(1 + c).

    - c sets a power transform, which evens out a skewed column by bringing its mean to one half.
    - The weight w is larger for a column that differs between the classes by more than chance would explain.
    - The second value makes a low cell need a part, as a high one does. Otherwise a class of high values could fit
      low ones too, by leaving parts out.
    """

    needs_nonnegative = True

    bend: Tensor  # c.
    weight: Tensor  # w.

    def build(self, schema: Schema, rank: int) -> Schema:
        if not schema.classes:
            raise InputError("Columns weighs each column by how it differs between classes, and the data has none.")
        self.classes = schema.classes
        self.register_buffer("bend", torch.ones(schema.features))
        self.register_buffer("weight", torch.ones(schema.features))
        return Schema((2 * schema.features,))

    def fit(self, data: TrainingSet) -> None:
        classes = self.classes

        def moments(change: Callable[[Tensor], Tensor]) -> Tensor:
            """Return each class's count, sum and sum of squares of each column, shape (3, classes, features)."""
            sums = self.bend.new_zeros(3, classes, len(self.bend), dtype=torch.float64)
            for rows, labels, _ in data:
                values = change(rows).double()
                sums.index_add_(1, labels, torch.stack([values * 0 + 1, values, values.square()]).nan_to_num())
            return distributed.all_reduce(sums)

        count, total, squares = moments(lambda rows: rows).sum(dim=1)
        if (squares > _ROUNDING * total).any():  # From 0 to 1, no square exceeds its value.
            raise InputError('Columns takes values from 0 to 1, and these are larger. Choose scaling="minmax".')
        mean = (total / count.clamp_min(1)).clamp(1e-6, 0.499)
        self.bend.copy_((1 - 2 * mean) / mean.square())

        by_class = moments(self._transformed)
        count, total, squares = by_class.sum(dim=1)
        count = count.clamp_min(1)
        scatter = (squares - total.square() / count).clamp_min(1e-9)
        between = (by_class[1].square() / by_class[0].clamp_min(1)).sum(dim=0) - total.square() / count
        # The fraction of variance between classes that hardly any column reaches by chance (Laurent and Massart).
        tail = math.log(len(self.bend))
        chance = (classes - 1 + 2 * math.sqrt((classes - 1) * tail) + 2 * tail) / count
        relevance = (between / scatter - chance).clamp_min(0) + _LEAST_RELEVANCE
        weight = (relevance / (scatter / count).clamp_min(_LEAST_DEVIATION**2)).sqrt()
        self.weight.copy_(weight / weight.max())

    def _transformed(self, rows: Tensor) -> Tensor:
        return (self.bend * rows).log1p() / self.bend.log1p()

    def forward(self, samples: Tensor) -> Tensor:
        values = self._transformed(samples).clamp_max(1)
        return torch.cat([self.weight * values, self.weight * (1 - values)], dim=1)

    def inverse(self, rows: Tensor) -> Tensor:
        values = (rows[:, : len(self.bend)] / self.weight).clamp_max(1)
        return (values * self.bend.log1p()).expm1() / self.bend
