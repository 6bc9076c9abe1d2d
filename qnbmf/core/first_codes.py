"""Codes to start from: those of k-means, of NMF, and of principal components, halved or turned."""

import warnings

import torch
from torch import Tensor

from qnbmf.core.rotation import principal_components, upper_cluster

_TURNS = 40


def kmeans_codes(points: Tensor, rank: int, tries: int, seed: int) -> Tensor:
    """Return the one-hot codes of the best of some `tries` of k-means."""
    from sklearn.cluster import KMeans  # It takes a second to import.
    from sklearn.exceptions import ConvergenceWarning

    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # There are fewer distinct points.
        labels = KMeans(min(rank, len(points)), n_init=tries, random_state=seed % 2**32).fit(points.numpy()).labels_
    return torch.nn.functional.one_hot(torch.from_numpy(labels).long(), rank).to(points)


def nmf_codes(rows: Tensor, rank: int, seed: int) -> Tensor:
    """Return the codes of NMF, each split in two. A column with negative values is measured from its lowest."""
    from sklearn.decomposition import non_negative_factorization
    from sklearn.exceptions import ConvergenceWarning

    table = (rows - rows.amin(dim=0).clamp_max(0)).numpy()
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # A start need not be exact.
        weights = non_negative_factorization(table, n_components=rank, max_iter=100, random_state=seed % 2**32)[0]
    return upper_cluster(_standardised(torch.from_numpy(weights)))


def halved_codes(rows: Tensor, rank: int, generator: torch.Generator) -> Tensor:
    """Return codes that split each principal component at its median. Beyond the components, they are random."""
    draws = torch.randn(len(rows), rank + 8, generator=generator, dtype=rows.dtype)
    components = principal_components(rows - rows.mean(dim=0), draws, rank)
    values = torch.cat([components.fliplr(), draws], dim=1)[:, :rank]
    return (values > values.median(dim=0).values).to(rows)


def skewed_codes(components: Tensor, tries: int, seed: int) -> Tensor:
    """Turn principal `components`, shape (samples, rank), until a few samples stand out in each, and return those.

    It is varimax with the positive side alone, and finds much what NMF does, for data of any sign. Of some
    `tries`, the most skewed is kept.
    """
    white = _standardised(components)
    rank, generator = white.shape[1], torch.Generator().manual_seed(seed)
    turned = (_turned(white, torch.randn(rank, rank, generator=generator).to(white)) for _ in range(tries))
    values = max(turned, key=lambda values: float(values.clamp_min(0).pow(3).sum()))
    return upper_cluster(values * (values**3).sum(dim=0).sign())


def _standardised(values: Tensor) -> Tensor:
    return (values - values.mean(dim=0)) / values.std(dim=0, correction=0).clamp_min(1e-12)


def _turned(white: Tensor, pull: Tensor) -> Tensor:
    for _ in range(_TURNS):
        left, _, right = torch.linalg.svd(pull)
        values = white @ (left @ right)
        pull = white.T @ values.clamp_min(0).square()
    return values
