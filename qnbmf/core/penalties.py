"""Penalties on the basis that a config can name. From Python, any function of the basis will do."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from torch import Tensor

from qnbmf.errors import check_at_least


@dataclass(frozen=True)
class Penalty(ABC):
    """A differentiable term that is added to the loss, which is a sum over the samples and not their mean.

    Args:
        weight: The factor on the term.
    """

    weight: float = 1.0

    def __post_init__(self) -> None:
        check_at_least(0, weight=self.weight)

    @abstractmethod
    def __call__(self, basis: Tensor) -> Tensor:
        """Return the weighted term for a `basis` of shape (rank, features)."""


class L1Penalty(Penalty):
    """`weight` × Σ|W|, for parts with few features."""

    def __call__(self, basis: Tensor) -> Tensor:
        return self.weight * basis.abs().sum()
