"""Lloyd's algorithm and its k-means++ start, on points that may be spread over processes."""

import math

import numpy as np
import torch
from torch import Tensor

from qnbmf import distributed
from qnbmf.quantum.backends import Backend, Exact
from qnbmf.quantum.methods import DestructiveInterference, Method

EUCLID = DestructiveInterference()
_CHUNK_CELLS = 2**19  # Points are compared in runs that stay in the cache.


def plus_plus(points: Tensor, count: int, seed: int) -> Tensor:
    """Return `count` points that lie far apart: greedy k-means++, by Euclidean distances and without circuits."""
    rng, trials = np.random.default_rng(seed), 2 + int(math.log(count))
    lengths = torch.linalg.vector_norm(points, dim=1).square()
    nearest, centres = torch.full_like(lengths, torch.inf), []
    for index in range(count):
        candidates = _draw(points, nearest if index else torch.ones_like(nearest), rng.random(trials if index else 1))
        distances = torch.addmm(lengths + candidates.square().sum(dim=1, keepdim=True), candidates, points.T, alpha=-2)
        distances = torch.minimum(distances.clamp_(min=0), nearest)
        totals = distributed.all_reduce(distances.sum(dim=1))
        best = (totals <= totals.min() * (1 + 1e-9)).byte().argmax()  # The first of those that tie.
        nearest = distances[best]
        centres.append(candidates[best])
    return torch.stack(centres)


def _draw(points: Tensor, weights: Tensor, quantiles: np.ndarray) -> Tensor:
    """Return the points at `quantiles` of the running sum of `weights` over all processes."""
    totals = distributed.all_gather(float(weights.sum()))
    if not sum(totals):  # There are fewer distinct points than centres.
        return _draw(points, torch.ones_like(weights), quantiles)
    edges, process = np.cumsum([0, *totals]), distributed.rank()
    targets = torch.from_numpy(quantiles * edges[-1]).to(points.device)
    ours = (edges[process] <= targets) & (targets < edges[process + 1])
    indices = torch.searchsorted(weights.cumsum(dim=0), targets[ours] - edges[process], right=True)
    drawn = points.new_zeros(len(targets), points.shape[1])
    drawn[ours] = points[indices.clamp_(max=len(points) - 1)]
    return distributed.all_reduce(drawn)


def by_size(clusters: Tensor, count: int) -> Tensor:
    """Return the order of `count` clusters: the largest first, and of equals, that which is first in `clusters`."""
    everyones = distributed.joined(clusters).numpy()
    present, firsts = np.unique(everyones, return_index=True)
    earliest = np.full(count, len(everyones))
    earliest[present] = firsts
    return torch.from_numpy(np.lexsort((earliest, -np.bincount(everyones, minlength=count)))).to(clusters.device)


class Lloyd:
    """One run from given centres: circuits assign each point to a centre, and each centre moves to its points' mean.

    With exact Euclidean distances, a point is compared again only once the centres have moved far enough to change its
    cluster (Hamerly's bound). The clusters are the same as without that.

    Attributes:
        clusters: Each point's cluster at the last step.
        explained: Σ‖point‖² less the inertia of these clusters about their means, over all processes.
        steps: The number taken.
    """

    def __init__(self, points: Tensor, centres: Tensor, method: Method, backend: Backend) -> None:
        self.points, self.centres, self.method, self.backend = points, centres, method, backend
        self.bounded = isinstance(backend, Exact) and isinstance(method, DestructiveInterference)
        self.clusters = torch.full((len(points),), -1, device=points.device)
        self.explained, self.steps = 0.0, 0
        self._margins = points.new_zeros(len(points))  # At least this much nearer to its centre than to any other.
        self._sums = torch.zeros_like(centres)

    def step(self, seed: int = 0) -> float:
        """Assign the points and move the centres. Return the sum of the centres' squared moves."""
        due = (self._margins <= 0).nonzero()[:, 0]
        for indices in due.split(max(1024, _CHUNK_CELLS // max(self.centres.shape))):
            self._assign(indices, seed)
        counts = self.clusters.bincount(minlength=len(self.centres))
        totals = distributed.all_reduce(torch.cat([self._sums, counts[:, None]], dim=1))
        sums, counts = totals[:, :-1], totals[:, -1:]
        if not counts.all():
            self._refill(sums, counts)
        centres = torch.where(counts > 0, sums / counts.clamp_min(1), self.centres)
        moves = torch.linalg.vector_norm(centres - self.centres, dim=1)
        if self.bounded:
            self._margins -= (moves + moves.max()).index_select(0, self.clusters)
        self.centres, self.explained = centres, float((counts * centres.square()).sum())
        self.steps += 1
        return float(moves.square().sum())

    def _assign(self, indices: Tensor, seed: int) -> None:
        points, before = self.points.index_select(0, indices), self.clusters.index_select(0, indices)
        distances = self.backend.distances(self.method, points, self.centres, seed)
        least, clusters = distances.min(dim=1)
        if self.bounded:
            second = distances.scatter_(1, clusters[:, None], torch.inf).amin(dim=1)
            self._margins.index_copy_(0, indices, second.clamp_(min=0).sqrt_() - least.clamp_(min=0).sqrt_())
        changed = (clusters != before).nonzero()[:, 0]
        moved, left = points.index_select(0, changed), before[changed]
        self._sums.index_add_(0, clusters[changed], moved)
        if len(left) and left[0] >= 0:  # At the first step no point has a cluster to leave.
            self._sums.index_add_(0, left, moved, alpha=-1)
        self.clusters.index_copy_(0, indices, clusters)

    def _refill(self, sums: Tensor, counts: Tensor) -> None:
        """Give each empty cluster one of the points that lie farthest from their centres, as scikit-learn does."""
        empty = (counts[:, 0] == 0).nonzero()[:, 0].tolist()
        gaps = torch.linalg.vector_norm(self.centres[self.clusters].sub_(self.points), dim=1)
        far = gaps.topk(min(len(empty), len(gaps))).indices
        ours = zip(gaps[far].tolist(), self.clusters[far].tolist(), self.points[far].tolist(), strict=True)
        offers = sorted((offer for offers in distributed.all_gather(list(ours)) for offer in offers), reverse=True)
        for cluster, (gap, donor, values) in zip(empty, offers, strict=False):
            if gap > 1e-12 * float(self.centres[donor].norm()):  # Else it sits on its centre, but for rounding.
                sums[cluster], counts[cluster] = sums.new_tensor(values), 1
                sums[donor] -= sums[cluster]
                counts[donor] -= 1
