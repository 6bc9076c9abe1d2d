"""Optimizers for the W step, which improves the basis while the codes stay fixed.

They are torch optimizers that keep their parameters between 0 and `upper`. For signed parts, the W step removes the
lower bound through the key "lower" of the parameter group.
"""

import inspect
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim.optimizer import Optimizer, ParamsT

from qnbmf.annealers import devices
from qnbmf.errors import InputError, check_at_least

__all__ = ["BasisProblem", "BasisSolver", "ClampedRMSprop", "CoordinateDescent", "ProjectedGradient"]

_TRIALS = 50  # Of a line search.
_FLAT = 1e-9  # A part stays as it is if its curvature is below this fraction of the column's largest.


def bounds(group: dict[str, Any]) -> tuple[float, float]:
    """Return the lowest and the highest value that the parameters of a `group` may take."""
    upper = group.get("upper")
    return group.get("lower", 0.0), math.inf if upper is None else upper


class _Optimizer(Optimizer):
    add_param_group = inspect.unwrap(Optimizer.add_param_group)  # Its wrapper imports torch's compiler, for seconds.


class ClampedRMSprop(_Optimizer):
    """RMSProp that clamps its parameters to [0, upper] after each step.

    For the gradient d, a step sets s ← βs + (1 − β)d², and then x ← clamp(x − ηd/√(s + ε), 0, upper). Here ε is inside
    the root, whereas `torch.optim.RMSprop` has it outside.

    Args:
        params: The tensors to update.
        lr: The learning rate η.
        beta: The factor β by which the running mean s of squared gradients fades.
        eps: The small number ε that prevents a division by zero.
        upper: The largest value allowed, if any.
    """

    def __init__(
        self, params: ParamsT, lr: float = 0.01, beta: float = 0.9, eps: float = 1e-7, upper: float | None = None
    ) -> None:
        check_at_least(0, lr=lr, beta=beta, upper=upper)
        if beta >= 1 or not eps > 0:
            raise InputError(f"beta must be below 1 and eps above 0, not {beta} and {eps}.")
        super().__init__(params, {"lr": lr, "beta": beta, "eps": eps, "upper": upper})

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Make one update, and return what `closure` returned."""
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            for x in group["params"]:
                if x.grad is None:
                    continue
                if not self.state[x]:
                    self.state[x]["square"] = torch.zeros_like(x)
                square = self.state[x]["square"]
                square.mul_(group["beta"]).addcmul_(x.grad, x.grad, value=1 - group["beta"])
                x.addcdiv_(x.grad, (square + group["eps"]).sqrt_(), value=-group["lr"]).clamp_(*bounds(group))
        return loss


class ProjectedGradient(_Optimizer):
    """Gradient descent within [0, upper] that finds its own step length (Lin 2007). The loss never rises.

    For the gradient d and a length t, it tries x′ = clamp(x − td, 0, upper), and shortens t until the loss f falls by
    enough: f(x′) − f(x) ≤ σ⟨d, x′ − x⟩. The next step starts from a slightly longer t than the one that was accepted.
    `step` needs a closure that sets the gradients and returns the loss.

    Args:
        params: The tensors to update.
        lr: The first step length t to try.
        shrink: The factor by which t is multiplied after a refused step.
        sufficient: The fraction σ of the predicted gain that a step must reach.
        upper: The largest value allowed, if any.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1.0,
        shrink: float = 0.5,
        sufficient: float = 0.01,
        upper: float | None = None,
    ) -> None:
        check_at_least(0, lr=lr, sufficient=sufficient, upper=upper)
        if not 0 < shrink < 1:
            raise InputError(f"shrink must lie between 0 and 1, not {shrink}.")
        super().__init__(params, {"lr": lr, "shrink": shrink, "sufficient": sufficient, "upper": upper})

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Make one update, and return the loss before it. `closure` sets the gradients and returns the loss."""
        if closure is None:
            raise InputError("ProjectedGradient.step needs a closure that sets the gradients and returns the loss.")
        evaluate = torch.enable_grad()(closure)
        losses = [self._search(group, evaluate) for group in self.param_groups]
        return losses[0]

    def _search(self, group: dict[str, Any], evaluate: Callable[[], Tensor]) -> Tensor:
        loss = evaluate()
        moves = [(x, x.clone(), x.grad.clone()) for x in group["params"] if x.grad is not None]
        length = group.get("length", group["lr"])
        for _ in range(_TRIALS):
            for x, origin, gradient in moves:
                x.copy_((origin - length * gradient).clamp_(*bounds(group)))
            descent = sum((gradient * (x - origin)).sum() for x, origin, gradient in moves)
            if descent == 0:  # No coordinate can move, so this says nothing about the length.
                return loss
            if -descent < torch.finfo(loss.dtype).eps * loss.abs():  # Rounding would hide any gain.
                break
            if evaluate() - loss <= group["sufficient"] * descent:
                group["length"] = length / group["shrink"]
                return loss
            length *= group["shrink"]
        for x, origin, _ in moves:
            x.copy_(origin)
        return loss


class BasisProblem(ABC):
    """The least-squares problem of a W step: half the loss as a function of the basis, with the codes fixed.

    An optimizer's `step` gets it as its closure, and a `BasisSolver` reads its terms. The basis has one block of rows
    for each class if a model learns a basis for each class, and otherwise one block. Apart from any penalty, each
    column j of a block is a problem of its own, whose Hessian is
    `column_weights`[j] × `hessian`[block, j] + `ridge`[j] × I. All tensors but `basis` are in float64.

    Attributes:
        basis: The parameter, shape (blocks × rank, features).
        bounds: The lowest and the highest value that its entries may take.
        column_weights: The weight of each column's error, shape (features,).
        ridge: The weight of each column's squared entries, shape (features,).
        has_penalty: Whether the loss has a term beside the quadratic ones.
    """

    basis: Tensor
    bounds: tuple[float, float]
    column_weights: Tensor
    ridge: Tensor
    has_penalty: bool

    @property
    @abstractmethod
    def hessian(self) -> Tensor:
        """HᵀH over each column's known cells, shape (blocks, features, rank, rank), or (blocks, 1, rank, rank)."""

    @abstractmethod
    def gradient(self) -> Tensor:
        """Return the gradient at the present `basis`."""

    @abstractmethod
    def __call__(self) -> Tensor:
        """Set `basis.grad`, and return the value."""


class BasisSolver(_Optimizer, ABC):
    """The base of optimizers that use the whole `BasisProblem`, and not only its gradient.

    A subclass implements `update`.

    Args:
        params: The basis.
        upper: The largest value allowed, if any.
    """

    def __init__(self, params: ParamsT, upper: float | None = None) -> None:
        check_at_least(0, upper=upper)
        super().__init__(params, {"lr": 1.0, "upper": upper})

    @abstractmethod
    def update(self, problem: BasisProblem) -> Tensor:
        """Return a better basis than `problem.basis`. It is then clamped to `problem.bounds`."""

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Make one update if `closure` is a `BasisProblem`. Any other closure is only called."""
        if not isinstance(closure, BasisProblem):
            return closure() if closure else None
        closure.basis.copy_(self.update(closure).clamp(*closure.bounds))
        return None


class CoordinateDescent(BasisSolver):
    """Sets one part after another to its best value, given the other parts. This method is also known as HALS.

    A few steps are enough. It has no learning rate, so the data may have any scale. If the loss has a penalty, a step
    uses the penalty's gradient, and is then shortened until the loss does not rise.
    """

    def update(self, problem: BasisProblem) -> Tensor:
        better = self.swept(problem, 1)
        return _backtracked(problem, better - problem.basis) if problem.has_penalty else better

    @staticmethod
    def swept(problem: BasisProblem, sweeps: int) -> Tensor:
        """Return the basis after some `sweeps` over all parts, on the quadratic model of the `problem`."""
        if not problem.basis.is_cpu and problem.hessian.shape[1] == 1:
            return _swept_on_device(problem, sweeps)
        from qnbmf.annealers.kernels.sweeps import swept  # numba takes half a second to import.

        tensors = problem.basis.detach(), problem.gradient(), problem.hessian, problem.column_weights, problem.ridge
        basis, gradient, hessians, weights, ridges = (values.cpu().numpy() for values in tensors)
        blocks = zip(np.split(basis, len(hessians)), np.split(gradient, len(hessians)), hessians, strict=True)
        parts = [swept(*block, weights, ridges, problem.bounds, sweeps) for block in blocks]
        return torch.from_numpy(np.concatenate(parts)).to(problem.basis.device)


def _swept_on_device(problem: BasisProblem, sweeps: int) -> Tensor:
    """Take the sweeps of the CPU's kernel where the basis lies, for all columns at once. They share one Hessian."""
    find_moves = _moves_in_torch
    if problem.basis.is_cuda and devices.has_triton():
        from qnbmf.annealers.gpu import launching

        find_moves = launching.sweep
    hessians, weights, (lowest, highest) = problem.hessian[:, 0], problem.column_weights, problem.bounds
    bases, gradients = problem.basis.detach().double().chunk(len(hessians)), problem.gradient().chunk(len(hessians))
    blocks = []
    for hessian, basis, gradient in zip(hessians, bases, gradients, strict=True):
        curvatures = weights * hessian.diagonal()[:, None] + problem.ridge
        rates = torch.where(curvatures > _FLAT * curvatures.amax(dim=0), -1 / curvatures, 0)
        terms = torch.stack([rates * gradient, rates * weights, lowest - basis, highest - basis])
        blocks.append(basis + find_moves(hessian - hessian.diagonal().diag(), terms, sweeps))
    return torch.cat(blocks).clamp_(lowest, highest)


def _moves_in_torch(couplings: Tensor, terms: Tensor, sweeps: int) -> Tensor:
    """Return how far each entry of the basis moves in some `sweeps`, shape (rank, features).

    Args:
        couplings: The Hessian without its diagonal, shape (rank, rank).
        terms: Shape (4, rank, features). For each entry: its best move if no other part moves, the factor by which
            `couplings` @ moves changes that, and its lowest and its highest move.
        sweeps: The passes over all parts.
    """
    moves = torch.zeros_like(terms[0])
    parts = list(zip(moves, couplings, *terms, strict=True))
    for _ in range(sweeps):
        for move, own_couplings, alone, rate, lowest, highest in parts:
            torch.clamp(alone.addcmul(rate, own_couplings @ moves), lowest, highest, out=move)
    return moves


def _backtracked(problem: BasisProblem, move: Tensor) -> Tensor:
    origin, loss = problem.basis.detach().clone(), problem()
    for halvings in range(_TRIALS):
        problem.basis.copy_(origin + move / 2**halvings)
        if problem() <= loss + 4 * torch.finfo(loss.dtype).eps * loss.abs():
            return problem.basis
    return origin
