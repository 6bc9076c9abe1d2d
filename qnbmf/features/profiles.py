"""The mix of things in each row of counts, words or baskets."""

from typing import Literal

import torch
from torch import Tensor

from qnbmf import cells, distributed
from qnbmf.errors import InputError
from qnbmf.features.base import Features
from qnbmf.schema import Schema
from qnbmf.training_set import TrainingSet

_RARE = 10  # Under "standard", a column counts as if it had this many more entries.


class Profiles(Features):
    """Transforms counts, such as those of words or purchases, so that the commonest columns do not dominate the parts.

    Each cell becomes its square root, times a weight for its column. A missing cell counts as its column's mean.

    Args:
        weighting: "idf" gives a column the weight 1 + log((1 + rows)/(1 + rows that have it)), and brings every row to
            length 1, so that a large row and a small one with the same mix are alike. "standard" gives every column the
            same variance, and leaves rows their length.
    """

    takes_sparse = True
    needs_nonnegative = True
    counts = True

    means: Tensor
    weights: Tensor
    length: Tensor  # The root mean square length of the weighted training rows.

    def __init__(self, weighting: Literal["idf", "standard"] = "idf") -> None:
        super().__init__()
        if weighting not in {"idf", "standard"}:
            raise InputError(f'weighting must be "idf" or "standard", not {weighting!r}.')
        self.weighting = weighting

    def build(self, schema: Schema, rank: int) -> Schema:
        self.register_buffer("means", torch.zeros(schema.features, dtype=torch.float64))
        self.register_buffer("weights", torch.ones(schema.features, dtype=torch.float64))
        self.register_buffer("length", torch.ones((), dtype=torch.float64))
        return schema

    def fit(self, data: TrainingSet) -> None:
        sums = self.means.new_zeros(4, len(self.means))
        for samples, _, _ in data:
            values = cells.changed(samples, lambda own: own.nan_to_num().clamp_min(0))
            sums[0] += len(samples) - cells.counts(samples, cells.stored(samples).isnan())
            for total, change in zip(sums[1:], (torch.sign, torch.sqrt, torch.positive), strict=True):
                total += cells.sums(cells.changed(values, change), dim=0)
        known, entries, roots, totals = distributed.all_reduce(sums)
        known = known.clamp_min(1)
        self.means.copy_(totals / known)
        if self.weighting == "idf":
            self.weights.copy_(1 + ((1 + known) / (1 + entries)).log())
            self.length.copy_((self.weights.square() @ self.means).sqrt())
        else:
            variances = (self.means - (roots / known).square()).clamp_min(0)
            padded = variances + _RARE / known * totals / entries.clamp_min(1) * (1 - entries / known)
            self.weights.copy_(torch.where(variances > 1e-6 * self.means, padded.rsqrt(), 0))

    def forward(self, samples: Tensor) -> Tensor:
        roots = cells.changed(cells.filled(samples, self.means), lambda own: own.clamp_min(0).sqrt())
        rows = cells.multiplied(roots, self.weights)
        divisors = cells.lengths(rows) if self.weighting == "idf" else self.length.new_ones(rows.shape[0])
        has_entries = cells.sums(cells.changed(samples, lambda own: (own > 0).float()), dim=1) > 0
        return cells.divided(rows, torch.where(has_entries, divisors, torch.inf)[:, None]).to(samples.dtype)

    def inverse(self, rows: Tensor) -> Tensor:
        """Return samples of a typical size that have the mixes in `rows`."""
        return (rows * self.length / self.weights).nan_to_num(0, 0, 0).square().to(rows.dtype)
