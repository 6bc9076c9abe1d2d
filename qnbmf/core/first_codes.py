"""Codes to start from: those of k-means, of NMF, and of principal components, halved or turned."""

import math
import warnings

import torch
from torch import Tensor

from qnbmf import cells
from qnbmf.core.objective import Objective
from qnbmf.preprocessing.pca import principal_axes

_TURNS, _SKEWING_TURNS, _NMF_STEPS, _FEWEST_STEPS = 36, 12, 200, 4
_FULL_RANK = 64  # Up to this rank, a start takes all its steps.
_TIE = 1e-4  # A relative difference that rounding can make.


def kmeans_codes(points: Tensor, rank: int, tries: int, seed: int) -> Tensor:
    """Return the one-hot codes of the best of some `tries` of k-means."""
    from sklearn.cluster import KMeans  # It takes a second to import.
    from sklearn.exceptions import ConvergenceWarning

    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # There are fewer distinct points.
        kmeans = KMeans(min(rank, len(points)), n_init=tries, random_state=seed % 2**32)
        labels = kmeans.fit(points.cpu().numpy()).labels_
    return torch.nn.functional.one_hot(torch.from_numpy(labels).long(), rank).to(points)


def nmf_codes(rows: Tensor, rank: int, seed: int, at_random: bool) -> Tensor:
    """Return the codes of NMF, each cut in two. NMF starts from singular vectors, or else `at_random`.

    A column with negative values is measured from its lowest.
    """
    from sklearn.decomposition import non_negative_factorization
    from sklearn.exceptions import ConvergenceWarning

    table = (rows - rows.amin(dim=0).clamp_max(0)).float()
    is_mostly_zero = 10 * table.count_nonzero() < table.numel()  # The sparse form then gives the same sooner.
    matrix = cells.for_sklearn(table.to_sparse_coo() if is_mostly_zero else table)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # A start need not be exact.
        weights, _, _ = non_negative_factorization(
            matrix,
            n_components=rank,
            init="random" if at_random else None,
            max_iter=_afforded(_NMF_STEPS, rank),
            random_state=seed % 2**32,
        )
    return _upper_cluster(torch.from_numpy(weights).to(rows))


def halved_codes(rows: Tensor, rank: int, seed: int) -> Tensor:
    """Return codes that split each principal component at its median. Beyond the components, they are random."""
    values = torch.cat([_white_components(rows, rank, seed), _draws(rows, rank, seed)], dim=1)[:, :rank]
    return (values > values.median(dim=0).values).to(rows)


def rotated_codes(rows: Tensor, rank: int, objective: Objective, seed: int) -> Tensor:
    """Return binary codes for `rows`, by turning their principal components until each takes nearly two values.

    The first turns raise E[max(s, 0)³] for each component s, which is large where a few rows stand out. If the
    objective's prior makes every part rare, all turns do. The others lower E[s⁴] − E[s³]², which is at least 1, and
    exactly that only if s takes two values (Pearson). If the rows are sums of `rank` parts, the components become
    their codes.
    """
    white, draws = _white_components(rows, rank, seed), _draws(rows, rank, seed)
    are_rare = objective.prior is not None and bool((torch.as_tensor(objective.prior) < 0.5).all())
    found = white.shape[1]
    turns = _afforded(_TURNS, found)
    skewing = turns if are_rare else min(turns, _SKEWING_TURNS)
    values = draws[:, :found]
    for _ in range(skewing):
        values = white @ (rotation := _nearest_rotation(white.T @ values.clamp_min(0).square()))
    values = white @ _towards_two_values(white, rotation, turns - skewing)
    codes = (draws > 0).to(rows)
    codes[:, :found] = _upper_cluster(values * _orientations(values, rows, objective))
    if not objective.offset:
        codes[:, found : found + 1] = 1  # Centring hides a part that every row has.
    return codes


def _afforded(steps: int, rank: int) -> int:
    """Return how many of its `steps` a start takes. Each costs rank², so at a high rank they would outlast the fit."""
    return max(_FEWEST_STEPS, round(steps * min(1, _FULL_RANK / max(1, rank)) ** 2))


def _towards_two_values(white: Tensor, rotation: Tensor, turns: int) -> Tensor:
    """Take fixed-point steps, as in FastICA. One that overshoots is shortened, since wandering magnifies rounding."""
    best, lowest, pull, damping = rotation, math.inf, rotation, 0.0
    for _ in range(turns):
        values = white @ rotation
        cubes = values**3
        skews = cubes.mean(dim=0)
        if (cost := float(((cubes * values).mean(dim=0) - skews.square()).sum())) < lowest:
            best, lowest, damping = rotation, cost, damping / 4
            pull = white.T @ (1.5 * skews * values.square() - cubes) / len(white) + 3 * rotation
        else:
            damping = 4 * damping + 1
        rotation = _nearest_rotation(pull + damping * best)
    return best


def _nearest_rotation(matrix: Tensor) -> Tensor:
    left, _, right = torch.linalg.svd(matrix)
    return left @ right


def _draws(rows: Tensor, rank: int, seed: int) -> Tensor:
    return torch.randn(len(rows), rank, generator=torch.Generator().manual_seed(seed), dtype=rows.dtype).to(rows)


def _white_components(rows: Tensor, count: int, seed: int) -> Tensor:
    """Return the first `count` principal components, or all that there are, each with a variance of 1."""
    mean, axes = principal_axes(rows, count, seed)
    components = rows @ (axes := axes[:, axes.any(dim=0)]) - mean @ axes
    return components / components.square().mean(dim=0).sqrt()


def _orientations(values: Tensor, rows: Tensor, objective: Objective) -> Tensor:
    """Return 1 for each component whose higher value stands for "has the part", and −1 for the others."""
    parts = values.T @ rows
    rarer = torch.where((values**3).sum(dim=0) < 0, -1, 1)
    if not objective.signed:  # In a tie the commoner value wins, since the parts must also make up what rows share.
        leaning = (parts * parts.abs()).sum(dim=1)
        return torch.where(leaning.abs() > _TIE * parts.square().sum(dim=1), leaning.sign(), -rarer)
    if objective.offset:  # Either way fits alike.
        return rarer
    return torch.where(rows.mean(dim=0) @ torch.linalg.pinv(parts) < 0, -1, 1)  # The mean holds some of each part.


def _upper_cluster(values: Tensor) -> Tensor:
    """Cut each column in two at Otsu's threshold, which leaves the least variance, and return 1 for those above."""
    if len(values) < 2:
        return (values > 0).to(values)
    ordered, below = values.sort(dim=0).values, torch.arange(1, len(values), device=values.device)[:, None]
    between = (ordered - ordered.mean(dim=0)).cumsum(dim=0)[:-1].square() / (below * (len(values) - below))
    return (values > ordered.gather(0, between.argmax(dim=0, keepdim=True))).to(values)
