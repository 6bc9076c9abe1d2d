"""A few principal components, in which distances tell groups apart."""

import dataclasses

import torch
from torch import Tensor

from qnbmf import cells, distributed
from qnbmf.coder import Coder
from qnbmf.core import Batch
from qnbmf.core.drawing import check_not_empty, draw
from qnbmf.core.first_codes import kmeans_codes
from qnbmf.errors import check_at_least
from qnbmf.features.base import Encoded, Features
from qnbmf.preprocessing.pca import principal_axes
from qnbmf.qubo import derive_seed
from qnbmf.schema import WIDE, Schema
from qnbmf.training_set import TrainingSet

_MOST_ROWS, _MOST_CELLS, _MOST_CLUSTERED = 2**16, 2**23, 4096  # Of the subset that it is fitted to.
_SUBSET = 3  # A stream of random numbers.
_TRIES, _ROUNDS = 16, 10
_ISOTROPIC = 0.1  # The scatter within clusters is shrunk by this much toward a sphere.
_NEGLIGIBLE = 1e-3  # Of the first component's variance. Whitening would blow up such a direction.


class Embedding(Features):
    """Reduces each sample to its principal components, so that parts are found in a few directions of most variance.

    By default the components have a variance of 1 on average. A missing cell counts as its column's mean.

    Args:
        per_part: The number of components to keep for each part.
        spherical: Whether rows are scaled to about the same length, so that only their direction counts.
        clustered: Whether directions in which clusters are narrow count more. The rows are then whitened by their
            covariance within the clusters of k-means, one for each part, and kept within a length of 1.
        skips_zeros: Whether a row of zeros gets no part. A row with no known cell never gets one.
    """

    takes_sparse = True
    is_signed = True
    mixes_columns = True

    means: Tensor
    axes: Tensor
    centre: Tensor
    radius: Tensor  # The root mean square length of the training rows' components.
    whitening: Tensor

    def __init__(
        self, per_part: int = 3, spherical: bool = True, clustered: bool = False, skips_zeros: bool = False
    ) -> None:
        super().__init__()
        check_at_least(1, per_part=per_part)
        self.per_part, self.spherical, self.clustered, self.skips_zeros = per_part, spherical, clustered, skips_zeros

    def build(self, schema: Schema, rank: int) -> Schema:
        self.rank, features, width = rank, schema.features, min(schema.features, self.per_part * rank)
        shapes = {"means": [features], "axes": [features, width], "centre": [width], "whitening": [width, width]}
        for name, shape in shapes.items():
            self.register_buffer(name, torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("radius", torch.zeros((), dtype=torch.float64))
        return Schema((width,))

    def fit(self, data: TrainingSet) -> None:
        count = max(20 * self.rank, min(_MOST_ROWS, _MOST_CELLS * data.census.total // max(1, data.entries())))
        batches = (Batch(samples, first, self._blocks(samples)) for samples, _, first in data)
        drawn, seed = draw(batches, count, data.seed, _SUBSET), derive_seed(data.seed, _SUBSET)
        check_not_empty(drawn.total)
        self.means.copy_(cells.means(drawn.rows[0]))
        rows = cells.filled(drawn.rows[0], self.means)
        with distributed.over(None):
            mean, axes = principal_axes(rows, self.axes.shape[1], seed, exact=True)
        variances = (rows @ axes - mean @ axes).square().mean(dim=0)
        self.axes.copy_(axes * (variances > _NEGLIGIBLE * variances[0]))
        self.centre.copy_(mean @ self.axes)
        self.radius.copy_(variances.sum().sqrt().clamp_min(1e-150))
        self.whitening.copy_(torch.eye(len(variances)) * len(variances) ** 0.5)
        if self.clustered:
            points = self._points(rows).cpu()
            longest = 1 if self.spherical else 2 * points.norm(dim=1).max().clamp_min(1e-150)
            self.whitening.copy_(_whitening(points[:_MOST_CLUSTERED], self.rank, seed) / longest)

    def forward(self, samples: Tensor) -> Tensor:
        return (self._points(cells.filled(samples, self.means)) @ self.whitening).to(samples.dtype)

    def training_batch(self, samples: Tensor, first: int, data: TrainingSet) -> Batch:
        return Batch(self(samples), first, self._blocks(samples))

    def encode(self, samples: Tensor, coder: Coder, with_maps: bool = False) -> Encoded:
        encoded, is_kept = super().encode(samples, coder), self._blocks(samples)[:, None] == 0
        return dataclasses.replace(encoded, codes=encoded.codes * is_kept, pooled=encoded.pooled * is_kept)

    def _points(self, rows: Tensor) -> Tensor:
        components = (rows @ self.axes - self.centre) / self.radius
        if not self.spherical:
            return components
        softening = 1e-12 if len(self.axes) >= WIDE else 1.0  # With few columns, a central row points by chance.
        return components / (components.square().sum(dim=1, keepdim=True) + softening).sqrt()

    def _blocks(self, samples: Tensor) -> Tensor:
        """Return 0 for each sample that holds anything to go by, and −1 for the others."""
        if self.skips_zeros:
            entries = cells.sums(cells.changed(samples, lambda own: (own.abs() > 0).float()), dim=1)
        else:
            entries = samples.shape[1] - cells.sums(cells.missing(samples), dim=1)
        return (entries > 0).long() - 1


def _whitening(points: Tensor, clusters: int, seed: int) -> Tensor:
    """Return the matrix, of norm 1, that whitens the scatter of `points` about the means of their clusters."""
    codes = kmeans_codes(points, clusters, _TRIES, seed)
    for _ in range(_ROUNDS):  # In the whitened space, some points are nearer to another mean.
        sizes = codes.sum(dim=0)
        means = codes.T @ points / sizes.clamp_min(1)[:, None]
        residuals = points - codes @ means
        scatter = residuals.T @ residuals / len(points)
        sphere = _ISOTROPIC * scatter.diagonal().mean() + 1e-4 / len(scatter)  # The points are of about unit length.
        whitening = torch.linalg.cholesky((1 - _ISOTROPIC) * scatter + sphere * torch.eye(len(scatter))).inverse().T
        costs = torch.cdist(points @ whitening, means @ whitening).square() / 2 - sizes.log()
        codes = torch.eye(clusters).to(points)[costs.argmin(dim=1)]
    return whitening / torch.linalg.matrix_norm(whitening, 2)
