"""A search for better minima than plain alternation finds."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from qnbmf.errors import InputError, check_at_least


@dataclass(frozen=True)
class Search:
    """Annealed noise with extrapolation, for a round of `epochs` epochs, and again after each of `restarts` new starts.

    Within a round, the rows get Gaussian noise that fades to nothing, and the codes are solved against a basis that
    lies further along the last W step. The W step always sees the true rows. The last epoch of the last round goes
    on from the best basis that any round ended with. With `subset_steps`, the rounds are part of the start, and their
    epochs take subsets of the rows. `NBMF` describes the arguments.
    """

    epochs: int = 0
    noise: float = 2.5
    momentum: float = 0.6
    restarts: int = 0
    subset_steps: int = 0

    def __post_init__(self) -> None:
        check_at_least(0, search_epochs=self.epochs, noise=self.noise, momentum=self.momentum, restarts=self.restarts)
        check_at_least(0, subset_steps=self.subset_steps)
        if self.epochs and self.subset_steps:
            raise InputError("The noise of search_epochs would undo what subset_steps found. Give only one of them.")
        if self.restarts and not self.subset_steps:
            check_at_least(2, **{"With restarts, search_epochs": self.epochs})

    @property
    def length(self) -> int:
        """The number of epochs in all rounds."""
        return self.epochs * (self.restarts + 1)

    def is_on(self, epoch: int) -> bool:
        """Whether `epoch` has noise. A round's first epoch has nothing to go by, and its last is left to settle."""
        return epoch < self.length and 0 < epoch % self.epochs < self.epochs - 1

    def restarts_at(self, epoch: int) -> bool:
        """Whether `epoch` begins from a new start."""
        return 0 < epoch < self.length and epoch % self.epochs == 0

    def noise_at(self, epoch: int) -> float:
        """Return the standard deviation of the noise on each cell, in multiples of the residual's."""
        return max(0.0, 1 - epoch % self.epochs / (0.9 * self.epochs)) * self.noise if self.is_on(epoch) else 0.0


class SearchMemory(nn.Module):
    """What a search carries from one epoch to the next, for a `basis` and an `offset` of the given shapes."""

    previous: Tensor  # The basis before the last W step.
    best: Tensor
    best_offset: Tensor | None
    error: Tensor  # The root mean square of the residual after the last W step.
    best_error: Tensor

    def __init__(self, basis: Tensor, offset: Tensor | None) -> None:
        super().__init__()
        self.register_buffer("previous", torch.zeros_like(basis.detach()))
        self.register_buffer("best", torch.zeros_like(basis.detach()))
        self.register_buffer("best_offset", None if offset is None else torch.zeros_like(offset))
        self.register_buffer("error", basis.new_zeros(()))
        self.register_buffer("best_error", basis.new_full((), torch.inf))
