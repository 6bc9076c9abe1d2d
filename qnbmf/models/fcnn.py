"""A fully connected network, as a baseline."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from lightning.pytorch.cli import OptimizerCallable
from torch import Tensor, nn

from qnbmf.errors import InputError, check_at_least
from qnbmf.models.gradient import GradientClassifier


class FCNN(GradientClassifier):
    """A fully connected neural network, to compare other classifiers with.

    It has ReLU layers with dropout, and then a softmax. With `hidden=()` it is logistic regression.

    Args:
        hidden: The width of each hidden layer.
        dropout: The fraction of hidden units left out of each training step.
        optimizer: A function from the parameters to a torch optimizer.
    """

    def __init__(
        self,
        hidden: Sequence[int] = (40,),
        dropout: float = 0.2,
        optimizer: OptimizerCallable = torch.optim.Adam,
        **settings: Any,
    ) -> None:
        super().__init__(**settings)
        check_at_least(1, hidden=min(hidden, default=1))
        if not 0 <= dropout < 1:
            raise InputError(f"dropout must be at least 0 and below 1, not {dropout}.")
        self.hidden, self.dropout, self.make_optimizer = tuple(hidden), dropout, optimizer

    def build(self) -> None:
        widths = (self.schema.features, *self.hidden, self.schema.classes)
        self.layers = nn.ModuleList(itertools.starmap(nn.Linear, itertools.pairwise(widths)))

    def logits(self, rows: Tensor) -> Tensor:
        *hidden, last = self.layers
        generator = self.random_generator() if self.training and self.dropout and hidden else None
        for layer in hidden:
            rows = layer(rows).relu()
            if generator is not None:
                kept = torch.rand(rows.shape, generator=generator, device=rows.device) >= self.dropout
                rows = rows * kept / (1 - self.dropout)
        return last(rows)
