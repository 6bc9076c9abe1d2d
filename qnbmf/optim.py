"""The W step: torch optimizers that keep their parameters in [0, upper].

For signed parts the W step lowers the bound of 0, through the key "lower" of the parameter group.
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
    """Projected RMSProp: s ← βs + (1 − β)d², then x ← clamp(x − ηd/√(s + ε), 0, upper), for the gradient d.

    ε is inside the root, where `torch.optim.RMSprop` has it outside.

    Args:
        params: The tensors to update.
        lr: η.
        beta: β.
        eps: ε.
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
    """Projected gradient with a backtracking line search (Lin 2007). The loss never rises.

    A step x′ = clamp(x − td, 0, upper) is taken once f(x′) − f(x) ≤ σ⟨d, x′ − x⟩. Each search starts from the last
    accepted t, grown once. `step` needs a closure that sets the gradients and returns the loss.

    Args:
        params: The tensors to update.
        lr: The first t.
        shrink: The factor on t after a refused step.
        sufficient: σ.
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
    """What a W step minimises: half the loss as a function of the basis, with the codes fixed.

    It is the closure that an optimizer's `step` is given. In one block of the basis, the Hessian of column j is
    `column_weights`[j] × `hessian`[block, j] + `ridge`[j] × I, the penalty apart. All but `basis` are in float64.

    Attributes:
        basis: The parameter, shape (blocks × rank, features).
        bounds: Its lowest and its highest value.
        column_weights: Shape (features,).
        ridge: Shape (features,).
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
    """A W step that uses the whole least-squares problem, and not only its gradient. A subclass implements `update`.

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
    """Each step sets one part after another to its best value, given the others (HALS). A few steps are enough.

    It needs no learning rate, and so no particular scale. A penalty enters through its gradient before the step, which
    is then shortened until the loss does not rise.
    """

    def update(self, problem: BasisProblem) -> Tensor:
        better = self.swept(problem, 1)
        return _backtracked(problem, better - problem.basis) if problem.has_penalty else better

    @staticmethod
    def swept(problem: BasisProblem, sweeps: int) -> Tensor:
        """Return the basis after some `sweeps` over all parts, on the quadratic model of the `problem`."""
        if not problem.basis.is_cpu and problem.hessian.shape[1] == 1:
            return _swept_in_torch(problem, sweeps)
        from qnbmf.annealers.kernels.sweeps import swept  # numba takes half a second to import.

        tensors = problem.basis.detach(), problem.gradient(), problem.hessian, problem.column_weights, problem.ridge
        basis, gradient, hessians, weights, ridges = (values.cpu().numpy() for values in tensors)
        blocks = zip(np.split(basis, len(hessians)), np.split(gradient, len(hessians)), hessians, strict=True)
        parts = [swept(*block, weights, ridges, problem.bounds, sweeps) for block in blocks]
        return torch.from_numpy(np.concatenate(parts)).to(problem.basis.device)


def _swept_in_torch(problem: BasisProblem, sweeps: int) -> Tensor:
    """Take the sweeps of the CPU's kernel where the basis lies, for all columns at once. They share one Hessian."""
    hessian, weights = problem.hessian[:, 0], problem.column_weights
    basis, gradient = (
        own.detach().double().unflatten(0, (len(hessian), -1)) for own in (problem.basis, problem.gradient())
    )
    diagonal = hessian.diagonal(dim1=1, dim2=2)
    curvatures = weights * diagonal[..., None] + problem.ridge
    rates = torch.where(curvatures > _FLAT * curvatures.amax(dim=1, keepdim=True), -1 / curvatures, 0)
    moves, lowest, highest = torch.zeros_like(basis), problem.bounds[0] - basis, problem.bounds[1] - basis
    terms = moves, hessian - diagonal.diag_embed(), rates * gradient, rates * weights, lowest, highest
    parts = list(zip(*(term.split(1, dim=1) for term in terms), strict=True))
    for _ in range(sweeps):
        for move, couplings, alone, rate, low, high in parts:
            torch.clamp(alone.addcmul(rate, couplings @ moves), low, high, out=move)
    return (basis + moves).clamp_(*problem.bounds).flatten(0, 1)


def _backtracked(problem: BasisProblem, move: Tensor) -> Tensor:
    origin, loss = problem.basis.detach().clone(), problem()
    for halvings in range(_TRIALS):
        problem.basis.copy_(origin + move / 2**halvings)
        if problem() <= loss + 4 * torch.finfo(loss.dtype).eps * loss.abs():
            return problem.basis
    return origin
