"""Binary codes from rotated principal components."""

import torch
from torch import Tensor

from qnbmf.core.objective import Objective

_TURNS = 30
_NEGLIGIBLE = 1e-5  # Of the largest singular value. Rounding to float32 leaves less.


def rotated_codes(rows: Tensor, rank: int, objective: Objective, generator: torch.Generator) -> Tensor:
    """Return binary codes for `rows`, by turning their principal components until each takes nearly two values.

    A standardized variable s has E[s⁴] − E[s³]² ≥ 1, with equality only if it takes two values (Pearson). A
    fixed-point iteration, as in FastICA, lowers that for all components at once. If the rows are sums of `rank`
    parts, the components become their codes.
    """
    centred = rows - rows.mean(dim=0)
    draws = torch.randn(len(rows), rank + 8, generator=generator, dtype=rows.dtype)
    white = principal_components(centred, draws, rank)
    found, values = white.shape[1], draws[:, : white.shape[1]]
    rotation = white.T @ values
    for _ in range(_TURNS):
        left, _, right = torch.linalg.svd(rotation)
        values = white @ (rotation := left @ right)
        cubes = values**3
        rotation = white.T @ (1.5 * cubes.mean(dim=0) * values.square() - cubes) / len(rows) + 3 * rotation
    codes = (draws[:, :rank] > 0).to(rows)
    codes[:, :found] = upper_cluster(values * _orientations(values, centred, rows.mean(dim=0), objective))
    if not objective.offset:
        codes[:, found : found + 1] = 1  # Centring hides a part that every row has.
    return codes


def _orientations(values: Tensor, centred: Tensor, mean: Tensor, objective: Objective) -> Tensor:
    """Return 1 for each component whose higher value stands for "has the part", and −1 for the others."""
    parts = values.T @ centred
    if not objective.signed:
        return (parts * parts.abs()).sum(dim=1).sign()
    if objective.offset:  # Either way fits alike, so the rarer value stands for the part.
        return torch.where((values**3).sum(dim=0) < 0, -1, 1)
    return torch.where(mean @ torch.linalg.pinv(parts) < 0, -1, 1)  # The mean is a sum of fractions of the parts.


def principal_components(centred: Tensor, draws: Tensor, count: int) -> Tensor:
    """Return the first `count` components or all there are, with unit variance, by a randomized SVD."""
    span = draws
    for _ in range(3):
        span = torch.linalg.qr(centred @ (centred.T @ span)).Q
    projected = span.T @ centred
    squares, vectors = torch.linalg.eigh(projected @ projected.T)
    return span @ vectors[:, squares > _NEGLIGIBLE**2 * squares[-1].abs() + 1e-20][:, -count:] * len(centred) ** 0.5


def upper_cluster(values: Tensor) -> Tensor:
    """Split each column in two by k-means, and return 1 for the higher cluster."""
    threshold = (values**3).mean(dim=0) / 2  # Midway between the two values of a standardized binary variable.
    for _ in range(5):
        high = (values > threshold).to(values)
        upper, lower = ((values * side).sum(dim=0) / side.sum(dim=0).clamp_min(1) for side in (high, 1 - high))
        threshold = (upper + lower) / 2
    return high
