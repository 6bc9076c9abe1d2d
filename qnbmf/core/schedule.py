"""How a fit spends its steps: on searches with fading noise, on restarts, and on subsets of the rows."""

import dataclasses
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn

from qnbmf.errors import InputError, check_at_least

_SHORTEST_ROUND = 2  # One step finds a round's codes, and one more shows how well they do.
_TIE = 1e-5  # A later round must have an error that is lower by this fraction, so that rounding never decides.


@dataclass(frozen=True)
class Schedule:
    """A plan for reaching a better minimum than plain alternation does. The default is plain alternation.

    Alternation stops at the first local minimum that it meets. A *search* escapes poor ones: while it finds the codes,
    it adds Gaussian noise to the samples, and lets that noise fade to nothing. The parts are always fitted to the true
    samples. One such run from a new start is a *round*. If there are several, the fit goes on from the best.

    Args:
        search_epochs: The number of steps in a round, where each step is an epoch on all samples with the fit's own
            annealer.
        noise: The standard deviation of the noise at the start of a round, in multiples of that of the residuals.
        momentum: Speeds up a search by finding the codes for a basis that has moved further in the direction of its
            last change. This is how much further, as a fraction of that change.
        restarts: The number of rounds after the first.
        subset_steps: The number of steps in a round, where the search comes before the first epoch, on subsets of the
            samples and with a cheap local solver. Give this or `search_epochs`, not both.
    """

    search_epochs: int = 0
    noise: float = 2.5
    momentum: float = 0.6
    restarts: int = 0
    subset_steps: int = 0

    def __post_init__(self) -> None:
        check_at_least(0, **vars(self))
        if self.search_epochs and self.subset_steps:
            raise InputError(
                "Give only one of search_epochs and subset_steps: the later search would undo the earlier."
            )
        if self.restarts and not self.subset_steps:
            check_at_least(_SHORTEST_ROUND, **{"With restarts, search_epochs": self.search_epochs})

    def within(self, epochs: int | None) -> Self:
        """Return this schedule with shorter rounds, or else fewer, so that it ends within so many `epochs`."""
        if epochs is None or self.length <= epochs:
            return self
        rounds = max(1, min(self.restarts + 1, epochs // _SHORTEST_ROUND))
        return dataclasses.replace(self, search_epochs=epochs // rounds, restarts=rounds - 1)

    def on_subsets(self) -> Self:
        """Return the schedule whose epochs are this one's steps on subsets."""
        return dataclasses.replace(self, search_epochs=max(_SHORTEST_ROUND, self.subset_steps), subset_steps=0)

    @property
    def length(self) -> int:
        """The number of epochs in all rounds."""
        return self.search_epochs * (self.restarts + 1)

    def is_on(self, epoch: int) -> bool:
        """Whether `epoch` has noise. A round's first epoch has nothing to go by, and its last is left to settle."""
        return epoch < self.length and 0 < epoch % self.search_epochs < self.search_epochs - 1

    def restarts_at(self, epoch: int) -> bool:
        """Whether `epoch` begins from a new start."""
        return 0 < epoch < self.length and epoch % self.search_epochs == 0

    def noise_at(self, epoch: int) -> float:
        """Return the standard deviation of the noise on each cell at `epoch`, in multiples of the residual's."""
        if not self.is_on(epoch):
            return 0.0
        return self.noise * max(0.0, 1 - epoch % self.search_epochs / (0.9 * self.search_epochs))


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

    @property
    def is_leading(self) -> bool:
        """Whether the round under way has done better than all earlier ones."""
        return bool(self.error < (1 - _TIE) * self.best_error)

    def keep(self, basis: Tensor, offset: Tensor | None) -> None:
        """Remember the factors as the best so far."""
        self.best.copy_(basis)
        self.best_error.copy_(self.error)
        if offset is not None and self.best_offset is not None:
            self.best_offset.copy_(offset)

    def recall(self, basis: Tensor, offset: Tensor | None) -> None:
        """Set the factors to the best ones."""
        basis.copy_(self.best)
        if offset is not None and self.best_offset is not None:
            offset.copy_(self.best_offset)
