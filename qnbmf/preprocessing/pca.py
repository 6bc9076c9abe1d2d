"""Principal component analysis of rows that may be sparse, and spread over processes."""

import torch
from torch import Tensor

from qnbmf import cells, distributed

_ROUGH, _EXACT = (8, 3), (64, 10)  # Spare directions, and sweeps.
_NEGLIGIBLE = 1e-10  # Of the largest variance. Rounding to float32 leaves less.


def principal_axes(rows: Tensor, count: int, seed: int = 0, *, exact: bool = False) -> tuple[Tensor, Tensor]:
    """Return the mean of float64 `rows`, and their first `count` principal axes as the columns of a matrix.

    It is subspace iteration on some spare directions too. If `exact`, there are enough of both to tell apart variances
    that hardly differ. An axis along which the rows do not vary is zero. Each points to the side of its largest entry.
    """
    spare, sweeps = _EXACT if exact else _ROUGH
    total = sum(distributed.all_gather(len(rows)))
    mean = distributed.all_reduce(cells.sums(rows, dim=0)) / max(1, total)
    shifted, rest = (rows, mean) if rows.is_sparse else (rows - mean, torch.zeros_like(mean))
    transposed = shifted.T.coalesce() if rows.is_sparse else shifted.T

    def scatter_times(directions: Tensor) -> Tensor:
        components = shifted @ directions - rest @ directions
        return distributed.all_reduce(transposed @ components - rest[:, None] * components.sum(dim=0))

    features, generator = len(mean), torch.Generator().manual_seed(seed)
    span = torch.randn(features, min(features, count + spare), generator=generator, dtype=mean.dtype).to(mean)
    if count + spare >= features:
        span = torch.eye(features).to(mean)
    else:
        for _ in range(sweeps):
            span = torch.linalg.qr(scatter_times(span)).Q.contiguous()
    variances, vectors = torch.linalg.eigh(span.T @ scatter_times(span))
    axes = (span @ (vectors * (variances > _NEGLIGIBLE * variances[-1].abs() + 1e-20))).flip(1)[:, :count]
    leading = (axes.abs() >= 0.999 * axes.abs().amax(dim=0)).byte().argmax(dim=0, keepdim=True)  # The first, of ties.
    return mean, torch.nn.functional.pad(axes * axes.gather(0, leading).sign(), (0, count - axes.shape[1]))
