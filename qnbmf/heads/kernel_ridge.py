"""Kernel ridge regression on pooled codes."""

from collections.abc import Iterable, Iterator

import torch
from torch import Tensor
from torch.nn import functional

from qnbmf import cells, distributed
from qnbmf.coder import Coder
from qnbmf.errors import check_at_least
from qnbmf.features import Encoded, Steps
from qnbmf.features.base import runs
from qnbmf.heads.base import Contest, Encoder, Head, HeldOut, Sizes
from qnbmf.heads.held_out import held_out_residuals, solve_by_group
from qnbmf.training_set import TrainingSet

_NARROWNESS = 1.25  # The kernel is exp(−this) at the landmarks' mean squared distance.
_SCORED = 2000  # The landmarks that are scored when they are not all the samples.
_STRIP, _AT_ONCE = 512, 1024


class KernelRidge(Head):
    """Classifies a sample by comparing its codes with those of training samples, by kernel ridge regression.

    The training samples that it keeps are called *landmarks*. With the pooled codes x of a sample and xᵢ of the
    landmarks, all scaled to length 1, the class scores are Σᵢ exp(γ(x·xᵢ − 1)) aᵢ. Training samples that are not kept
    still help to fit the weights aᵢ (Nyström's method).

    Args:
        ridge: The penalty on the scores' squared norm in the kernel's space.
        landmarks: The most training samples whose pooled codes are kept. Memory grows with their square.
    """

    resizable = ("landmarks", "weights")
    takes_sparse = True
    decisions = "by_part"

    landmarks: Tensor
    weights: Tensor
    gamma: Tensor

    def __init__(self, ridge: float = 0.01, landmarks: int = 4096) -> None:
        super().__init__()
        check_at_least(1e-3, ridge=ridge)
        check_at_least(1, landmarks=landmarks)
        self.ridge, self.most_landmarks = ridge, landmarks

    def build(self, sizes: Sizes) -> None:
        self.sizes = sizes
        self.register_buffer("landmarks", torch.zeros(0, sizes.pooled))
        self.register_buffer("weights", torch.zeros(0, sizes.classes, dtype=torch.float64))
        self.register_buffer("gamma", torch.ones(()))

    @property
    def is_fitted(self) -> bool:
        return len(self.landmarks) > 0

    def end_epoch(self) -> None:
        self.landmarks, self.weights = self.landmarks[:0].clone(), self.weights[:0].clone()

    def kernel(self, features: Tensor) -> Tensor:
        """Return the likeness of each row of `features` to each landmark, in float64."""
        return (features @ self.landmarks.T).double().sub_(1).mul_(self.gamma).exp_()

    def forward(self, encoded: Encoded, coder: Coder) -> Tensor:
        return torch.cat([self.kernel(some) @ self.weights for some in runs(self._unit(encoded), _AT_ONCE)])

    def class_weights(self, coder: Coder) -> Tensor:
        """Return the weight of each part of `coder` on each class, to first order and summed over any windows."""
        weights = self.landmarks.T @ self.weights.to(self.landmarks)
        return weights.unflatten(0, (self.sizes.windows, -1)).sum(dim=0)[: self.sizes.rank]

    def explain(self, encoded: Encoded, coder: Coder, contest: Contest) -> dict[str, Tensor]:
        """Divide the margins of a `contest` between `encoded` samples' classes, which `coder` found the codes of.

        Each pooled entry gets its term of `secant_gradients`, and the rest is shared out by the entries' squares.
        """
        features = self._unit(encoded)
        credit = contest.slope * self.secant_gradients(features, contest.predicted, contest.rival) * features
        return {"credit": credit + (contest.margin - credit.sum(dim=1))[:, None] * features.square()}

    def qubo_counts(self, samples: int, data: TrainingSet, features: Steps) -> list[int]:
        apart = min(1, samples)  # The landmarks and the other samples are encoded apart.
        return features.last.qubo_counts(samples - apart, None) + features.last.qubo_counts(apart, None)

    def fit(self, data: TrainingSet, encode: Encoder) -> HeldOut:
        order, views, device = data.census.shuffled_order(data.seed), data.census.views, self.gamma.device
        whole_runs = torch.arange(len(order), device=device) < len(order) // views * views
        views = views if whole_runs.any() else 1  # A limit on the batches can cut a run of copies short.
        chosen = (order < max(1, self.most_landmarks // views)) & (whole_runs | (views == 1))
        ours = [(features.cpu(), targets.cpu()) for features, targets in self._labelled(data, encode, chosen)]
        pieces = [piece for theirs in distributed.all_gather(ours) for piece in theirs]
        order = order[chosen].argsort(stable=True)
        landmarks, targets = (torch.cat(column).to(device)[order] for column in zip(*pieces, strict=True))
        del ours, pieces
        rest = None if chosen.all() else self._labelled(data, encode, ~chosen)
        groups = data.census.groups(data.seed)[chosen][order]
        scores = self.regress(landmarks, targets, rest, groups)
        encode.features.last.remember(landmarks[::views], groups[::views])
        return scores[::views], targets[: len(scores) : views].argmax(dim=1)

    def _labelled(self, data: TrainingSet, encode: Encoder, wanted: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield the pooled codes and the target scores of this process's training samples that are `wanted`."""
        for samples, labels, first in data:
            for own in wanted[first : first + len(samples)].nonzero()[:, 0].split(_AT_ONCE):
                targets = functional.one_hot(labels[own], self.sizes.classes).double() - 1 / self.sizes.classes
                yield self._unit(encode(cells.selected(samples, own))), targets

    def _unit(self, encoded: Encoded) -> Tensor:
        return functional.normalize(encoded.pooled.to(self.landmarks.dtype), dim=1)

    def secant_gradients(self, features: Tensor, classes: Tensor, rivals: Tensor) -> Tensor:
        """Return the linear weights on each sample's `features` x that give the lead of `classes` over `rivals`.

        They give it exactly, less the lead that x would have if every landmark were their mean m. That is
        Σᵢ aᵢ(k(x, xᵢ) − k(x, m)), and each term is x·(xᵢ − m) times the slope of a secant of the exponential. So
        what all samples share gets no credit.
        """
        features, mean = features.double(), self.landmarks.double().mean(dim=0)
        centred = self.landmarks - mean
        base = self.gamma * (features @ mean - 1)[:, None]
        gaps = self.gamma * (features @ centred.T)
        secants = torch.where(gaps.abs() > 1e-6, ((base + gaps).exp() - base.exp()) / gaps, base.exp())
        return (self.gamma * secants * (self.weights.T[classes] - self.weights.T[rivals])) @ centred

    def regress(
        self, landmarks: Tensor, targets: Tensor, rest: Iterable[tuple[Tensor, Tensor]] | None, groups: Tensor
    ) -> Tensor:
        """Minimise the squared error of the scores, plus the penalty.

        Args:
            landmarks: Shape (count, features), alike in every process.
            targets: Their scores, shape (count, classes), in float64.
            rest: This process's batches of the other samples' features and targets. None if no process has any.
            groups: A number for each landmark. Those that share one are neighbours, and are held out together.

        Returns:
            The scores of all landmarks, or with a `rest` of the first ones, each from a fit without its group.
        """
        spread = 2 * (1 - landmarks.double().mean(dim=0).square().sum())
        self.landmarks = landmarks
        self.gamma.copy_(2 * _NARROWNESS / spread.clamp_min(1e-3))
        kernel = self.kernel(landmarks)
        if rest is None:
            kernel.diagonal().add_(self.ridge)
            inverse = torch.cholesky_inverse(torch.linalg.cholesky(kernel))
            self.weights = inverse @ targets
            return targets - solve_by_group(lambda own: inverse[own[:, :, None], own[:, None]], self.weights, groups)

        gram, cross = torch.zeros_like(kernel), torch.zeros_like(targets)
        for features, theirs in rest:
            _add(gram, cross, self.kernel(features), theirs)
        _add(
            distributed.all_reduce(gram).add_(kernel, alpha=self.ridge), distributed.all_reduce(cross), kernel, targets
        )
        gram.diagonal().mul_(1 + 1e-7)  # Two landmarks may be the same.
        factor = torch.linalg.cholesky(gram)
        self.weights = torch.cholesky_solve(cross, factor)
        ends = groups.unique_consecutive(return_counts=True)[1].cumsum(0)
        count = int(ends[max(0, int((ends <= _SCORED).sum()) - 1)])
        kernel, targets = kernel[:count], targets[:count]
        whitened = torch.linalg.solve_triangular(factor, kernel.T, upper=False).T
        return targets - held_out_residuals(whitened, targets - kernel @ self.weights, groups[:count])


def _add(gram: Tensor, cross: Tensor, kernel: Tensor, targets: Tensor) -> None:
    """Add KᵀY to `cross`, and KᵀK to the lower triangle of `gram`, which is all that Cholesky's method reads."""
    cross.addmm_(kernel.T, targets)
    for first in range(0, len(gram), _STRIP):
        last = first + _STRIP
        gram[first:last, :last].addmm_(kernel[:, first:last].T, kernel[:, :last])
