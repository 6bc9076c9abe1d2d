"""Linear read-outs."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from qnbmf.core.ridge import solve_by_group

_STEPS, _BIAS_PENALTY = 100, 0.01


def fit_linear(features: Tensor, targets: Tensor, prior: Tensor, ridge: float, groups: Tensor) -> tuple[Tensor, Tensor]:
    """Minimise ‖targets − features @ B‖² + ridge · tr(Bᵀ prior⁻¹ B) over the weights B. All floats are float64.

    Args:
        features: Shape (samples, k).
        targets: Shape (samples, classes).
        prior: The covariance of each column of B, shape (k, k). It may be singular.
        ridge: See above.
        groups: A number for each sample. Samples that share one are held out together.

    Returns:
        B, shape (k, classes), and each sample's scores as a fit without its group gives them.
    """
    identity = torch.eye(len(prior)).to(prior)
    gram, cross = features.T @ features, features.T @ targets
    posterior = torch.linalg.solve(prior @ gram + ridge * identity, prior)
    weights = posterior @ cross
    _, numbers, sizes = groups.unique(return_inverse=True, return_counts=True)
    held_out, small = torch.empty_like(targets), sizes[numbers] <= len(prior)
    inputs, wanted = features[small], targets[small]

    def identity_less_hat(own: Tensor) -> Tensor:
        return identity[: own.shape[1], : own.shape[1]] - inputs[own] @ posterior @ inputs[own].mT

    held_out[small] = wanted - solve_by_group(identity_less_hat, wanted - inputs @ weights, groups[small])
    for number in numbers[~small].unique():  # For a large group, a fit without it is the smaller system.
        members = numbers == number
        own, theirs = features[members], targets[members]
        rest = torch.linalg.solve(prior @ (gram - own.T @ own) + ridge * identity, prior @ (cross - own.T @ theirs))
        held_out[members] = own @ rest
    return weights, held_out


def part_prior(features: Tensor, parts: Tensor) -> Tensor:
    """Return a covariance for weights on `features`, one for each of `parts`, under which scores have a variance of 1.

    Half of it gives like parts like weights, so that few samples suffice. The other half leaves each part free.
    """
    gram, spread = parts @ parts.T, features.T.cov(correction=0).reshape(len(parts), -1)
    shared, free = (half / (half * spread).sum().clamp_min(1e-9) for half in (gram, gram.diag().diag()))
    return (shared + free) / 2


def fit_logistic(inputs: Tensor, labels: Tensor, classes: int, penalty: float, start: Tensor | None = None) -> Tensor:
    """Return the weights (features + 1, classes) of logistic regression on float64 `inputs`, with the bias last.

    They minimise the summed cross-entropy plus penalty/2 × ‖weights‖². Unlike in scikit-learn, a class may be absent.
    """
    from scipy.optimize import minimize  # It takes a quarter of a second to import.

    inputs, targets = functional.pad(inputs, (0, 1), value=1), functional.one_hot(labels, classes).double()
    penalties = functional.pad(inputs.new_full((inputs.shape[1] - 1,), penalty), (0, 1), value=_BIAS_PENALTY)[:, None]

    def loss_and_gradient(point: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        weights = torch.from_numpy(point).view(-1, classes)
        logs = (inputs @ weights).log_softmax(dim=1)
        loss = (penalties * weights.square()).sum() / 2 - (targets * logs).sum()
        return float(loss), (inputs.T @ (logs.exp() - targets) + penalties * weights).flatten().numpy()

    first = np.zeros(inputs.shape[1] * classes) if start is None else start.flatten().numpy()
    best = minimize(loss_and_gradient, first, jac=True, method="L-BFGS-B", tol=1e-5, options={"maxiter": _STEPS})
    return torch.from_numpy(best.x).view(-1, classes)
