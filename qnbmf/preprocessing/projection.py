"""Centring and principal components, fitted on the training data and saved with the model."""

import torch
from torch import Tensor, nn

from qnbmf import distributed
from qnbmf.errors import InputError
from qnbmf.preprocessing.pca import principal_axes


class Projection(nn.Module):
    """Turns rows into *points*, in float64: what the circuits compare.

    Args:
        features: The width of the rows.
        components: The number of principal components to keep. With None, the features stay as they are.
        centred: Whether points are measured from the training mean.
    """

    mean: Tensor
    axes: Tensor | None

    def __init__(self, features: int, components: int | None, centred: bool) -> None:
        super().__init__()
        if components is not None and not 1 <= components <= features:
            raise InputError(f"components must be from 1 to the data's {features} features, not {components}.")
        self.width, self.centred = components or features, centred
        self.register_buffer("mean", torch.zeros(features, dtype=torch.float64))
        self.register_buffer("axes", None if components is None else self.mean.new_zeros(features, components))

    def fit(self, batches: list[Tensor]) -> None:
        """Fit to this process's batches of training rows, and those of the other processes."""
        count = sum(distributed.all_gather(sum(map(len, batches))))
        if not count:
            raise InputError("The training set is empty.")
        if self.axes is None:
            sums = sum((rows.sum(dim=0, dtype=torch.float64) for rows in batches), torch.zeros_like(self.mean))
            self.mean.copy_(distributed.all_reduce(sums) / count)
        else:
            self.mean, self.axes = principal_axes(torch.cat(batches).double(), self.width, exact=True)

    def forward(self, rows: Tensor) -> Tensor:
        """Return the points of `rows`, shape (samples, width)."""
        points = rows.to(torch.float64, copy=True)
        if self.centred:
            points -= self.mean
        return points if self.axes is None else points @ self.axes

    def whole(self, batches: list[Tensor]) -> Tensor:
        """Return the points of all `batches` in one tensor."""
        points = self.mean.new_empty(sum(map(len, batches)), self.width)
        for span, rows in zip(points.split([len(rows) for rows in batches]), batches, strict=True):
            span.copy_(self(rows))
        return points

    def inverse(self, points: Tensor) -> Tensor:
        """Return the rows that `points` stand for. Along the dropped components they lie at the training mean."""
        offsets = points - self(self.mean[None])
        return self.mean + (offsets if self.axes is None else offsets @ self.axes.T)
