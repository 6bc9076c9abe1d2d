"""Whether a sample's amounts are in their usual proportions to each other.

A changed unit multiplies a column, and can leave many of its values within the column's range. In logarithms it adds a
constant, which shows in the residual when that column is predicted from the others by linear regression.
"""

import math

import torch
from torch import Tensor

from qnbmf import cells
from qnbmf.pieces import Piece

_MOST_COLUMNS = 200
_LEAST_SPAN = 1.001  # Of a column, as a factor. The logarithms of a narrower one would be lost to rounding.
_RIDGE = 1e-3  # For each sample. Without it, a column that is a multiple of another would make the regression singular.
_LEAST_FACTOR = 2.0  # A value within this factor of its prediction always passes.


class Proportions(Piece):
    """Predicts the logarithm of each amount from those of the others. A cell that is not positive plays no part.

    Attributes:
        columns: The features that it compares, if any.
        centres: The mean logarithm of each.
        regression: Turns the centred logarithms into their residuals, shape (columns, columns).
        deviations: The root mean square of each column's residuals.
        tolerance: The largest usual residual, in those deviations.
    """

    resizable = ("columns", "centres", "regression", "deviations")

    columns: Tensor
    centres: Tensor
    regression: Tensor
    deviations: Tensor
    tolerance: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("columns", torch.zeros(0, dtype=torch.int64))
        self.register_buffer("centres", torch.zeros(0))
        self.register_buffer("regression", torch.zeros(0, 0))
        self.register_buffer("deviations", torch.zeros(0))
        self.register_buffer("tolerance", torch.ones(()))

    def fit(self, values: Tensor) -> Tensor:
        """Fit to the dense `values` of some samples. Return each one's worst held-out residual, in `deviations`."""
        columns = _amounts(values)
        logs = _logarithms(values[:, columns])
        centres = logs.nanmean(dim=0)
        centred = logs - centres
        spreads = centred.square().nanmean(dim=0).sqrt()
        known = centred.nan_to_num()
        precision = torch.linalg.inv(known.T @ known + torch.diag(_RIDGE * len(values) * spreads.square()))
        regression = precision / precision.diagonal()
        residuals = (known @ regression).where(~centred.isnan(), torch.nan)
        deviations = residuals.square().nanmean(dim=0).sqrt()
        self.columns = columns.to(self.columns)
        self.centres, self.regression, self.deviations = (
            own.to(self.centres) for own in (centres, regression, deviations)
        )
        # A column's regression leaves out that column, and so does the leverage.
        projected = known @ precision
        leverage = (projected * known).sum(dim=1, keepdim=True) - projected.square() / precision.diagonal()
        held_out = (residuals / (1 - leverage) / deviations).abs().nan_to_num()
        return held_out.amax(dim=1) if len(columns) else held_out.new_zeros(len(values))

    def forward(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """Return for each sample of `values` its worst residual over the limit, and the feature most to blame."""
        if not len(self.columns):
            zeros = self.columns.new_zeros(len(values))
            return zeros.double(), zeros
        centred = _logarithms(values.index_select(1, self.columns).to_dense()) - self.centres
        residuals = (centred.nan_to_num() @ self.regression.double()).abs().where(~centred.isnan(), 0.0)
        limits = (self.tolerance * self.deviations).clamp_min(math.log(_LEAST_FACTOR))
        # One wrong value spoils the predictions of other columns too, but in deviations its own residual is largest.
        return (residuals / limits).amax(dim=1), self.columns[(residuals / self.deviations).argmax(dim=1)]


def _amounts(values: Tensor) -> Tensor:
    """Return the columns that are mostly positive, never negative, and vary. If they are too many, return none."""
    negated, highest = cells.ends(values)
    columns = ((negated <= 0) & (2 * (values > 0).sum(dim=0) > len(values))).nonzero()[:, 0]
    least = values[:, columns].where(values[:, columns] > 0, torch.inf).amin(dim=0)
    columns = columns[highest[columns] > _LEAST_SPAN * least]
    return columns if 2 <= len(columns) <= _MOST_COLUMNS else columns[:0]


def _logarithms(values: Tensor) -> Tensor:
    return values.double().where(values > 0, torch.nan).log()
