"""Parts in a table's own columns, for codes that were found in another space."""

import torch
from torch import Tensor
from torch.nn import functional

from qnbmf.core import Objective, Statistics
from qnbmf.core.basis import least_squares, minimise
from qnbmf.heads.base import NoHead, Sizes
from qnbmf.optim import CoordinateDescent
from qnbmf.training_set import TrainingSet

_SWEEPS = 50


class LeastSquares(NoHead):
    """Expresses the parts in a table's own columns, when the codes were found in transformed ones.

    After each epoch it fits samples ≈ codes @ parts + offset by least squares. It needs no labels.

    Args:
        signed: Whether the parts and the offset may have negative entries.
        offset: Whether there is an offset.
    """

    weights: Tensor  # The parts, and last the offset.

    def __init__(self, signed: bool = False, offset: bool = True) -> None:
        super().__init__()
        self.objective, self.offset = Objective(alpha=1e-9, signed=signed, shrinkage=0), offset
        self._statistics: Statistics | None = None

    def build(self, sizes: Sizes) -> None:
        self.register_buffer("weights", torch.zeros(sizes.rank + 1, sizes.features))

    def begin_epoch(self, data: TrainingSet) -> None:
        self._statistics = None

    def observe(self, samples: Tensor, labels: Tensor | None, first: int, codes: Tensor) -> None:
        self._statistics = self._statistics or Statistics(self.weights)
        self._statistics.add(samples, functional.pad(codes, (0, 1), value=int(self.offset)))

    def end_epoch(self) -> None:
        assert self._statistics is not None
        self.weights.copy_(least_squares(self.objective, self._statistics.all_reduce()))
        minimise(self.objective, self._statistics, self.weights, CoordinateDescent([self.weights]), _SWEEPS)

    def end_fit(self) -> None:
        if self._statistics is not None:  # They stay, for learning more.
            self._statistics.leave_device()

    def factors(self) -> tuple[Tensor, Tensor]:
        return self.weights[:-1], self.weights[-1]
