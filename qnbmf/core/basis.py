"""The W step."""

import functools

import torch
from torch import Tensor
from torch.optim import Optimizer

from qnbmf import optim
from qnbmf.core.objective import Objective
from qnbmf.core.placement import plain_torch
from qnbmf.core.statistics import Statistics
from qnbmf.errors import InputError


class _Problem(optim.BasisProblem):
    """The offset is always the best one for the basis, so it needs no optimizer and slows none."""

    def __init__(self, objective: Objective, statistics: Statistics, basis: Tensor, bounds: tuple[float, float]):
        self.objective, self.statistics, self.basis, self.bounds = objective, statistics, basis, bounds
        self.has_penalty = objective.penalty is not None
        self.column_weights, self._pull = objective.weights(basis), objective.pull(statistics)
        self.ridge = torch.full_like(self.column_weights, objective.alpha) + (0 if self._pull is None else self._pull)

    @functools.cached_property
    def hessian(self) -> Tensor:
        grams = self.statistics.column_grams()
        if not self.objective.offset:
            return grams
        sums, counts = grams[..., :-1, -1:], grams[..., -1:, -1:]
        if self._pull is not None:
            counts = counts + (self._pull / self.column_weights.clamp_min(1e-30))[:, None, None]
        return grams[..., :-1, :-1] - sums * sums.mT / counts.clamp_min(1e-30)  # That of the centred codes.

    def gradient(self) -> Tensor:
        offset = self.objective.best_offset(self.statistics, self.basis)
        return self.objective.half_gradient(self.statistics, self.basis, offset)

    def set_gradient(self) -> None:
        self.basis.grad = self.gradient().to(self.basis.dtype)

    @torch.no_grad()
    def __call__(self) -> Tensor:
        self.set_gradient()
        offset = self.objective.best_offset(self.statistics, self.basis)
        return self.objective.loss(self.statistics, self.basis, offset) / 2


@plain_torch
def minimise(
    objective: Objective,
    statistics: Statistics,
    basis: Tensor,
    optimizer: Optimizer,
    steps: int,
    final_rate: float = 1.0,
) -> Tensor | None:
    """Lower the loss over `basis`, in place, and return the offset that goes with it, if the objective has one.

    Args:
        objective: The loss.
        statistics: Stand for the samples and their codes.
        basis: One of the optimizer's parameters, shape (blocks × rank, features).
        optimizer: Any torch optimizer. It is given the gradient of half the loss, as in the papers.
        steps: The number of its steps.
        final_rate: Over the steps the learning rate falls geometrically, to this fraction of itself.
    """
    group = group_of(optimizer, basis)
    group["lower"] = -optim.bounds(group)[1] if objective.signed else 0.0
    problem, rate = _Problem(objective, statistics, basis, optim.bounds(group)), group["lr"]
    closure = problem.set_gradient if type(optimizer) is optim.ClampedRMSprop else problem  # It needs no loss.
    if type(optimizer) is optim.CoordinateDescent and statistics.gaps is None and not problem.has_penalty:
        basis.copy_(optimizer.swept(problem, steps))  # The Hessian is then exact, so one gradient serves all steps.
        steps = 0
    try:
        for step in range(steps):
            group["lr"] = rate * final_rate ** (step / max(1, steps - 1))
            optimizer.step(closure)  # type: ignore[arg-type]
            basis.clamp_(*problem.bounds)  # For optimizers that know no bounds.
    finally:
        group["lr"], basis.grad = rate, None
    if (steps or basis.is_cpu) and not basis.isfinite().all():  # Exact sweeps are not worth a wait for a GPU.
        raise InputError(
            f"The W step diverged: {type(optimizer).__name__} made the parts infinite or NaN. Lower its learning rate."
        )
    return objective.best_offset(statistics, basis)


def least_squares(objective: Objective, statistics: Statistics) -> Tensor:
    """Return a rough basis to start from: the unweighted ridge solution, clamped at zero unless parts are signed.

    Missing cells are taken to be spread evenly over the codes.
    """
    gram = statistics.gram + max(objective.alpha, 1e-3) * torch.eye(statistics.gram.shape[1]).to(statistics.gram)
    cross = statistics.cross * (statistics.count / statistics.known.clamp_min(1))
    basis = torch.linalg.solve(gram, cross)[:, : statistics.rank].flatten(0, 1).contiguous()
    return basis if objective.signed else basis.clamp_min_(0)


def group_of(optimizer: Optimizer, basis: Tensor) -> dict:
    """Return the optimizer's parameter group that holds `basis`."""
    for group in optimizer.param_groups:
        if any(parameter is basis for parameter in group["params"]):
            return group
    raise InputError("The basis is not among the parameters of the first optimizer, which takes the W step.")
