"""The search for groups among points: several starts, each run to convergence, and the likeliest result.

A point is its offset and its parts, plus Gaussian scatter with one covariance. Either each point has exactly one part,
or it has each with a probability of its own. Once the points are whitened by the scatter, both are NBMF's objective.
"""

import dataclasses
import functools
import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from qnbmf.annealers import AutoAnnealer
from qnbmf.core import Objective, encode
from qnbmf.core.first_codes import kmeans_codes, skewed_codes
from qnbmf.core.rotation import rotated_codes
from qnbmf.qubo import derive_seed
from qnbmf.structure.embedding import Embedding

QUICK_ANNEALER = AutoAnnealer(nodes=4000, width=0, reads=0)  # For the many fits that only choose or check.

_MOST_POINTS = 4096
_LISTED_RANK, _LISTED_CELLS = 10, 2**22
_RIDGE = 1e-3
_ROUNDS, _SETTLED = 10, 0.003  # A run ends once less than this fraction of the codes change in a round.
_ISOTROPIC = 0.1  # The scatter's covariance is shrunk by this much toward a sphere.
_NEGLIGIBLE = 1e-3  # Of the first component's variance. Empty directions would reward any cut of the scatter anew.
_MEETING = 0.5  # Parts overlap if the median pair meets at least this often, as a multiple of chance.


@dataclass(frozen=True, eq=False)
class Groups:
    """Parts in the space of `points @ whitening`.

    Attributes:
        whitening: Shape (width, width). It gives the scatter a variance of ½, so that squared errors are in nats.
        basis: Shape (rank, width), the most used part first.
        offset: Shape (width,).
        prior: The fraction of the points that use each part.
        exclusivity: The cost that keeps each point to one part, or 0 if parts overlap.
        loss: Minus the mean log-likelihood of the points and their codes, but for a constant.
    """

    whitening: Tensor
    basis: Tensor
    offset: Tensor
    prior: Tensor
    exclusivity: float
    loss: float

    def encode(self, points: Tensor) -> Tensor:
        """Return the codes of `points`."""
        options = {"offset": self.offset, "prior": self.prior, "exclusivity": self.exclusivity}
        return encode(points @ self.whitening, self.basis, QUICK_ANNEALER, **options)


def find_groups(embedding: Embedding, components: Tensor, rank: int, n_init: int, seed: int) -> Groups:
    """Return the likeliest groups among the rows behind `components`, from `n_init` starts of overlapping parts.

    They compete with exclusive groups, from twice as many tries of k-means. Overlapping parts that seldom meet are
    exclusive groups with one of them split, and are passed over. Baskets always overlap.
    """
    variances = components.square().sum(dim=0)
    width = max(1, int((variances > _NEGLIGIBLE * variances[0]).sum()))
    groups = _search(embedding, components[:, :width], rank, n_init, seed)
    empty = components.shape[1] - width
    whitening, basis, offset = (
        functional.pad(values, (0, empty) * sides)
        for values, sides in ((groups.whitening, 2), (groups.basis, 1), (groups.offset, 1))
    )
    return dataclasses.replace(groups, whitening=whitening, basis=basis, offset=offset)


def _search(embedding: Embedding, components: Tensor, rank: int, n_init: int, seed: int) -> Groups:
    points = embedding.points(components)
    if rank <= points.shape[1] and (rank == 1 or embedding.kind == "baskets"):
        return _converge(points, skewed_codes(components[:, :rank], n_init, seed), exclusive=False)[0]
    chosen = torch.randperm(len(points), generator=torch.Generator().manual_seed(seed))[:_MOST_POINTS]
    some = points[chosen]
    best, _ = _converge(some, kmeans_codes(some, rank, 2 * n_init, seed), exclusive=True)
    # Any two splits of the points overlap, so the fewer the parts, the more clearly overlapping ones must win.
    to_beat = best.loss - math.log(2) / (rank - 1)
    for start in range(n_init):
        codes = _start(some, components[chosen], rank, start, derive_seed(seed, start))
        groups, codes = _converge(some, codes, exclusive=False)
        if groups.loss < to_beat and _meeting(codes) >= _MEETING:
            best, to_beat = groups, groups.loss
    return best if len(some) == len(points) else _converge(points, best.encode(points), best.exclusivity > 0)[0]


def _start(points: Tensor, components: Tensor, rank: int, turn: int, seed: int) -> Tensor:
    """Return overlapping codes to start from: every other `turn` from k-means, and else from a rotation."""
    if turn % 2 or rank > points.shape[1]:  # Whitened by the clusters' own scatter, the points would never leave them.
        return _refine(points, kmeans_codes(points, rank, 1, seed), 11)[1]
    if turn % 4 == 0:
        return skewed_codes(components[:, :rank], 1, seed)
    return rotated_codes(points, rank, Objective(signed=True, offset=True), torch.Generator().manual_seed(seed))


def _converge(points: Tensor, codes: Tensor, exclusive: bool) -> tuple[Groups, Tensor]:
    """Whiten by the scatter and alternate, in turn, until the codes settle."""
    for _ in range(_ROUNDS):
        if not exclusive:  # With an offset, a bit and its opposite fit alike. The rarer value stands for the part.
            codes = torch.where(codes.mean(dim=0) > 0.5, 1 - codes, codes)
        whitening, prior = _whitening(points, codes), (codes.sum(dim=0) + 1) / (len(codes) + 2)
        white = points @ whitening
        exclusivity = 4 * float(white.square().sum(dim=1).max() + prior.logit().abs().max()) if exclusive else 0.0
        before, (factors, codes) = codes, _refine(white, codes, 2, prior, exclusivity)
        if (codes != before).any(dim=1).double().mean() < _SETTLED:
            break
    fractions = codes.mean(dim=0)
    entropy = torch.special.entr(fractions if exclusive else torch.cat([fractions, 1 - fractions])).sum()
    extra = 0 if exclusive else points.shape[1] / len(points)  # Akaike's charge for one more free vector.
    loss = float(entropy + extra - _whitening(points, codes).diagonal().log().sum())
    order = fractions.argsort(descending=True, stable=True)
    return Groups(whitening, factors[order], factors[-1], prior[order], exclusivity, loss), codes


def _refine(
    points: Tensor, codes: Tensor, turns: int, prior: Tensor | None = None, exclusivity: float = 0.0
) -> tuple[Tensor, Tensor]:
    """Regress the `points` on their codes and encode them anew, `turns` times at most.

    Return the last parts, followed by their offset, and the codes.
    """
    for _ in range(turns):
        factors, before = _regression(points, codes), codes
        if torch.equal(codes := _best_codes(points, factors[:-1], factors[-1], prior, exclusivity), before):
            break
    return factors, codes


def _regression(points: Tensor, codes: Tensor) -> Tensor:
    design = functional.pad(codes, (0, 1), value=1)
    gram = design.T @ design
    gram.diagonal().add_(_RIDGE)
    return torch.linalg.solve(gram, design.T @ points)


def _best_codes(points: Tensor, basis: Tensor, offset: Tensor, prior: Tensor | None, exclusivity: float) -> Tensor:
    """Encode the `points`. Where there are few codes, trying them all takes less time than calling an annealer."""
    if not exclusivity and (len(basis) > _LISTED_RANK or len(points) << len(basis) > _LISTED_CELLS):
        return encode(points, basis, QUICK_ANNEALER, offset=offset, prior=prior)
    candidates = torch.eye(len(basis)).to(basis) if exclusivity else _all_codes(len(basis))
    centres = torch.addmm(offset, candidates, basis)
    costs = centres.square().sum(dim=1) - (0 if prior is None else candidates @ prior.logit())
    return candidates[torch.addmm(costs, points, centres.T, alpha=-2).numpy().argmin(axis=1)]


@functools.cache
def _all_codes(rank: int) -> Tensor:
    return (torch.arange(2**rank)[:, None] >> torch.arange(rank) & 1).double()


def _whitening(points: Tensor, codes: Tensor) -> Tensor:
    """Return the triangular matrix that whitens what the `codes` leave unexplained of the `points`."""
    factors = _regression(points, codes)
    residuals = points - torch.addmm(factors[-1], codes, factors[:-1])
    scatter = residuals.T @ residuals / len(points)
    sphere = _ISOTROPIC * scatter.diagonal().mean() + 1e-4 / len(scatter)  # The points are of about unit length.
    covariance = (1 - _ISOTROPIC) * scatter + sphere * torch.eye(len(scatter)).to(scatter)
    return torch.linalg.cholesky(2 * covariance).inverse().T


def _meeting(codes: Tensor) -> float:
    """Return how often the median pair of parts is used together, as a multiple of chance."""
    together = codes.T @ codes
    lifts = together * len(codes) / together.diagonal().outer(together.diagonal()).clamp_min(1)
    return float(lifts[tuple(torch.triu_indices(len(lifts), len(lifts), 1))].quantile(0.5))
