"""Kernel ridge regression, with leave-one-out predictions that need no second fit."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor

from qnbmf import distributed
from qnbmf.buffers import ResizableBuffers

_NARROWNESS = 1.25  # The kernel is exp(−this) at the landmarks' mean squared distance.
_SCORED = 2000  # The landmarks that are scored when they are not all the samples.
_STRIP = 512


class KernelRidge(ResizableBuffers):
    """scores(x) = Σᵢ exp(γ(x·xᵢ − 1)) aᵢ, for unit vectors x and *landmarks* xᵢ: a Gaussian kernel.

    The landmarks are training samples. If they are not all of them, the rest enter through sums (Nyström's method).
    """

    resizable = ("landmarks", "weights")

    landmarks: Tensor
    weights: Tensor
    gamma: Tensor

    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.register_buffer("landmarks", torch.zeros(0, features))
        self.register_buffer("weights", torch.zeros(0, classes, dtype=torch.float64))
        self.register_buffer("gamma", torch.ones(()))

    def clear(self) -> None:
        """Forget the fit."""
        self.landmarks, self.weights = self.landmarks[:0].clone(), self.weights[:0].clone()

    def kernel(self, features: Tensor) -> Tensor:
        """Return the likeness of each row of `features` to each landmark, in float64."""
        return (features @ self.landmarks.T).double().sub_(1).mul_(self.gamma).exp_()

    def forward(self, features: Tensor) -> Tensor:
        """Return the scores, shape (samples, classes)."""
        return self.kernel(features) @ self.weights

    def secant_gradients(self, features: Tensor, classes: Tensor, rivals: Tensor) -> Tensor:
        """Return for each sample x the linear weights on its features that give its class's lead over its rival.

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

    def fit(
        self,
        landmarks: Tensor,
        targets: Tensor,
        rest: Iterable[tuple[Tensor, Tensor]] | None,
        ridge: float,
        groups: Tensor,
    ) -> Tensor:
        """Minimise the squared error of the scores, plus `ridge` times their squared norm in the kernel's space.

        Args:
            landmarks: Shape (count, features), alike in every process.
            targets: Their scores, shape (count, classes), in float64.
            rest: This process's batches of the other samples' features and targets. None if no process has any.
            ridge: See above.
            groups: A number for each landmark. Those that share one are neighbours, and are held out together.

        Returns:
            The scores of all landmarks, or with a `rest` of the first ones, each from a fit without its group.
        """
        spread = 2 * (1 - landmarks.double().mean(dim=0).square().sum())
        self.landmarks = landmarks
        self.gamma.copy_(2 * _NARROWNESS / spread.clamp_min(1e-3))
        kernel = self.kernel(landmarks)
        if rest is None:
            kernel.diagonal().add_(ridge)
            inverse = torch.cholesky_inverse(torch.linalg.cholesky(kernel))
            self.weights = inverse @ targets
            return targets - solve_by_group(lambda own: inverse[own[:, :, None], own[:, None]], self.weights, groups)

        gram, cross = torch.zeros_like(kernel), torch.zeros_like(targets)
        for features, theirs in rest:
            _add(gram, cross, self.kernel(features), theirs)
        _add(distributed.all_reduce(gram).add_(kernel, alpha=ridge), distributed.all_reduce(cross), kernel, targets)
        gram.diagonal().mul_(1 + 1e-7)  # Two landmarks may be the same.
        factor = torch.linalg.cholesky(gram)
        self.weights = torch.cholesky_solve(cross, factor)
        ends = groups.unique_consecutive(return_counts=True)[1].cumsum(0)
        count = int(ends[max(0, int((ends <= _SCORED).sum()) - 1)])
        kernel, targets = kernel[:count], targets[:count]
        whitened = torch.linalg.solve_triangular(factor, kernel.T, upper=False).T

        def identity_less_hat(own: Tensor) -> Tensor:
            return torch.eye(own.shape[1]).to(kernel) - whitened[own] @ whitened[own].mT

        return targets - solve_by_group(identity_less_hat, targets - kernel @ self.weights, groups[:count])


def solve_by_group(blocks: Callable[[Tensor], Tensor], values: Tensor, groups: Tensor) -> Tensor:
    """Solve a block-diagonal system. `blocks` takes the members of some groups of one size, shape (groups, size)."""
    order, sizes = groups.argsort(stable=True), groups.unique(return_counts=True)[1]
    solution, size_of_each = torch.empty_like(values), sizes.repeat_interleave(sizes)
    for size in sizes.unique().tolist():
        members = order[size_of_each == size].view(-1, size)
        solution[members] = torch.linalg.solve(blocks(members), values[members])
    return solution


def _add(gram: Tensor, cross: Tensor, kernel: Tensor, targets: Tensor) -> None:
    """Add KᵀY to `cross`, and KᵀK to the lower triangle of `gram`, which is all that Cholesky's method reads."""
    cross.addmm_(kernel.T, targets)
    for first in range(0, len(gram), _STRIP):
        last = first + _STRIP
        gram[first:last, :last].addmm_(kernel[:, first:last].T, kernel[:, :last])
