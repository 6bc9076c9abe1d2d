"""From the rows of a table to points whose distances suit its kind."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from qnbmf import cells
from qnbmf.qubo import Floats
from qnbmf.structure.kinds import WIDE, GroupKind

_ROOTED = {"counts", "amounts", "words", "baskets"}
_BY_PROPORTIONS = {"counts", "amounts", "words"}
_RARE = 10  # An item counts as if it were in this many more baskets.


def dimensions(kind: GroupKind, rank: int, features: int) -> int:
    """Return the number of principal components for `rank` parts.

    Those beyond the rank show in which directions groups scatter. In baskets they are single items, each of which
    would make a crisp and useless part.
    """
    return min(features, rank if kind == "baskets" else 3 * rank)


def needs_nonnegative(kind: str) -> bool:
    """Whether a table of this kind cannot hold negative values."""
    return kind in _ROOTED


class Embedding(nn.Module):
    """Transforms the cells, takes principal components, and evens out the points' distances from their centre.

    - Counts and amounts become the square roots of each row's proportions (Hellinger's distance).
    - Words become square roots times the inverse document frequency, in rows of length 1.
    - Baskets become standardised square roots. Their points keep their distance, which tells how much was bought.
    - Measurements are standardised, and embeddings stay as they are.

    A missing cell counts as its column's mean.
    """

    means: Tensor
    weights: Tensor
    axes: Tensor
    centre: Tensor
    radius: Tensor  # The root mean square length of the training rows' components.

    def __init__(self, kind: GroupKind, features: int, width: int) -> None:
        super().__init__()
        self.kind = kind
        shapes = {
            "means": [features],
            "weights": [features],
            "axes": [features, width],
            "centre": [width],
            "radius": [],
        }
        for name, shape in shapes.items():
            self.register_buffer(name, torch.zeros(shape, dtype=torch.float64))

    def fit(self, rows: Tensor, seed: int) -> None:
        """Fit to `rows` on the CPU, shape (samples, features), dense or sparse."""
        from sklearn.decomposition import PCA  # It takes a second to import.

        means = cells.sums(rows, dim=0) / len(rows) if rows.is_sparse else rows.double().nanmean(dim=0)
        self.means.copy_(means.nan_to_num())
        self.weights.copy_(self._column_weights(self._rooted(rows)))
        values = self.transformed(rows)
        self.axes.zero_()
        if (count := min(self.axes.shape[1], len(rows) - 1, rows.shape[1] - rows.is_sparse)) > 0:
            with np.errstate(invalid="ignore"):  # A constant table has no variance to share out.
                found = PCA(count, random_state=seed % 2**32).fit(_for_sklearn(values))
            real = found.singular_values_ > 1e-5 * found.singular_values_[0]
            self.axes[:, :count] = torch.from_numpy(found.components_.T * real)
        self.centre.copy_((values @ self.axes).mean(dim=0))
        self.radius.copy_(self.components(rows).square().sum(dim=1).mean().sqrt().clamp_min(1e-150))

    def transformed(self, rows: Tensor) -> Tensor:
        """Return the transformed cells of `rows`, in float64."""
        values = cells.multiplied(self._rooted(rows), self.weights)
        if self.kind in _BY_PROPORTIONS:
            return cells.divided(values, cells.lengths(values).clamp_min(1e-150)[:, None])
        return values

    def components(self, rows: Tensor) -> Tensor:
        """Return the principal components of `rows`, shape (samples, width)."""
        return self.transformed(rows) @ self.axes - self.centre

    def points(self, components: Tensor) -> Tensor:
        """Return the points for the first few `components` of some rows."""
        components = components / self.radius
        if self.kind == "baskets":
            return components
        # With few columns, a row near the centre has a direction only by chance.
        softening = 1e-12 if len(self.axes) >= WIDE else 1.0
        return components / (components.square().sum(dim=1, keepdim=True) + softening).sqrt()

    def forward(self, rows: Tensor) -> Tensor:
        """Return the points of `rows`, shape (samples, width), in float64."""
        return self.points(self.components(rows))

    def _rooted(self, rows: Tensor) -> Tensor:
        rows = rows.double() if rows.is_sparse else torch.where(rows.isnan(), self.means, rows)
        return cells.changed(rows, lambda values: values.clamp_min(0).sqrt()) if self.kind in _ROOTED else rows

    def _column_weights(self, values: Tensor) -> Tensor:
        count, entries = len(values), cells.sums(cells.changed(values, torch.sign), dim=0)
        if self.kind == "words":
            return ((1 + count) / (1 + entries)).log() + 1
        if self.kind not in {"baskets", "measurements"}:
            return torch.ones_like(entries)
        squares = cells.sums(cells.changed(values, torch.square), dim=0)
        variances = (squares - cells.sums(values, dim=0).square() / count).clamp_min(0) / count
        varies = variances > 1e-13 * squares / count
        if self.kind == "baskets":
            variances += _RARE / count * squares / entries.clamp_min(1) * (1 - entries / count)
        return torch.where(varies, variances.rsqrt(), 0)


def has_entries(kind: GroupKind, rows: Tensor) -> Tensor:
    """Return whether each row holds anything to group it by. A row of no counts, or no known cell, has no part."""
    filled = (lambda values: values > 0) if kind in _ROOTED else (lambda values: ~values.isnan())
    if rows.is_sparse and kind not in _ROOTED:
        return torch.ones(len(rows), dtype=torch.bool, device=rows.device)
    return cells.sums(cells.changed(rows, lambda values: filled(values).float()), dim=1) > 0


def _for_sklearn(values: Tensor) -> Floats | sparse.csr_array:
    if values.is_sparse:
        return sparse.csr_array((values.values().numpy(), tuple(values.indices().numpy())), values.shape)
    return (values - values.mean(dim=0)).numpy()  # Its solver for tall tables squares before it centres.
