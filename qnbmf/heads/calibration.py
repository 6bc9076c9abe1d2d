"""From class scores to probabilities that agree with how often each class occurs."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

_INVERSE_TEMPERATURES = (1e-2, 1e4)  # The range that is searched.
_BIAS_DEVIATION = 0.5  # Of the Gaussian prior on each δ.


class Calibration(nn.Module):
    """Temperature scaling with a bias: the probabilities are softmax(β · scores + γ · log frequencies + δ).

    Gaussian priors hold γ near 1 and each class's δ near 0, so few samples leave the frequencies to decide the bias.
    """

    inverse_temperature: Tensor  # β.
    bias: Tensor

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.register_buffer("inverse_temperature", torch.tensor(1.0))
        self.register_buffer("bias", torch.zeros(classes))

    def logits(self, scores: Tensor) -> Tensor:
        """Return log-probabilities up to a constant, in float64, for `scores` of shape (samples, classes)."""
        return scores.double() * self.inverse_temperature + self.bias

    def forward(self, scores: Tensor) -> Tensor:
        """Return the probabilities."""
        return self.logits(scores).softmax(dim=1).to(self.bias.dtype)

    def fit(self, scores: Tensor, labels: Tensor, class_counts: Tensor) -> None:
        """Fit to the held-out `scores` of samples with these `labels`, given each class's count in the training data.

        As in Platt's scaling, the labels are smoothed by one imagined mistake, so few samples never give certainty.
        """
        from scipy.optimize import minimize  # It takes a quarter of a second to import.
        from scipy.special import log_softmax

        values, (count, classes) = scores.double().cpu().numpy(), scores.shape
        frequencies = log_frequencies(class_counts).cpu().numpy()
        frequencies -= frequencies.mean()
        doubt = 1 / (count + 2)
        targets = np.full((count, classes), doubt / (classes - 1))
        targets[np.arange(count), labels.cpu().numpy()] = 1 - doubt

        def loss_and_gradient(point: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
            beta, gamma, delta = math.exp(point[0]), point[1], point[2:]
            logs = log_softmax(beta * values + gamma * frequencies + delta, axis=1)
            residuals = np.exp(logs) - targets
            by_class = residuals.sum(axis=0)
            loss = -(targets * logs).sum() + ((gamma - 1) ** 2 + np.square(delta / _BIAS_DEVIATION).sum()) / 2
            gradients = [beta * (residuals * values).sum(), by_class @ frequencies + gamma - 1]
            return loss, np.concatenate([gradients, by_class + delta / _BIAS_DEVIATION**2])

        start = np.concatenate([[math.log(10), 1], np.zeros(classes)])
        bounds = [tuple(np.log(_INVERSE_TEMPERATURES)), *[(None, None)] * (classes + 1)]
        best = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-15).x
        self.inverse_temperature.fill_(math.exp(best[0]))
        self.bias.copy_(torch.from_numpy(best[1] * frequencies + best[2:]))

    def weigh(self, weights: Tensor) -> None:
        """Multiply each class's probability by its weight. The likeliest class then has the least expected cost."""
        self.bias += (weights / weights.max()).clamp_min(1e-30).log().to(self.bias)


def log_frequencies(counts: Tensor) -> Tensor:
    """Return the logarithm of each class's count, with half a sample added."""
    return (counts.double() + 0.5).log()
