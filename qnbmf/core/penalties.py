"""Penalties on the basis that a config can name. From Python, any function of the basis will do."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from torch import Tensor

from qnbmf.errors import check_at_least


@dataclass(frozen=True)
class Penalty(ABC):
    """The base class of penalties on the basis. A subclass implements `__call__`, and a config can then name it.

    The penalty is added to the loss, and must be differentiable. The loss is a sum over the samples and not their mean,
    so the same effect on more samples needs a larger weight.

    Args:
        weight: The factor on the penalty.
    """

    weight: float = 1.0

    def __post_init__(self) -> None:
        check_at_least(0, weight=self.weight)

    @abstractmethod
    def __call__(self, basis: Tensor) -> Tensor:
        """Return the weighted term for a `basis` of shape (rank, features)."""


class L1Penalty(Penalty):
    """`weight` × Σ|W|, which favours parts that have few nonzero entries."""

    def __call__(self, basis: Tensor) -> Tensor:
        return self.weight * basis.abs().sum()
