"""A classifier that decides through a binary code, and is trained end to end."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from lightning.pytorch.cli import OptimizerCallable
from torch import Tensor, nn

from qnbmf.annealers import Annealer, AutoAnnealer, describe
from qnbmf.core.state import check_rank
from qnbmf.errors import check_at_least
from qnbmf.integration.paid import Stage
from qnbmf.models.base import Outputs
from qnbmf.models.gradient import GradientClassifier
from qnbmf.nn import BinaryCoder
from qnbmf.qubo import is_recording
from qnbmf.spending import Cost


class CodeClassifier(GradientClassifier):
    """A neural network that classifies each sample from a few bits.

    An encoder of ReLU layers feeds a `BinaryCoder`, and a linear head sees only the resulting code. All of it is
    trained together, batch by batch.

    Args:
        rank: The number of bits in a code.
        hidden: The width of each of the encoder's layers. The last one has no ReLU, and feeds the coder.
        annealer: Finds the codes. The default is `AutoAnnealer()`.
        optimizer: A function from the parameters to a torch optimizer.
    """

    def __init__(
        self,
        rank: int = 16,
        hidden: Sequence[int] = (256, 64),
        annealer: Annealer | None = None,
        optimizer: OptimizerCallable = torch.optim.Adam,
        **settings: Any,
    ) -> None:
        super().__init__(**settings)
        check_rank(rank)
        check_at_least(1, hidden=min(hidden, default=0))
        self.rank, self.hidden, self.make_optimizer = rank, tuple(hidden), optimizer
        self.annealer = AutoAnnealer() if annealer is None else annealer

    def build(self) -> None:
        linears = itertools.starmap(nn.Linear, itertools.pairwise((self.schema.features, *self.hidden)))
        self.encoder = nn.Sequential(*[layer for linear in linears for layer in (nn.ReLU(), linear)][1:])
        self.coder = BinaryCoder(self.hidden[-1], self.rank, self.annealer)
        self.head = nn.Linear(self.rank, self.schema.classes)

    def _encode(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        features = self.encoder(rows)
        self.coder.annealer = self.annealer  # A callback may have wrapped it.
        codes = self.coder(features)
        if not is_recording():
            self.metrics.add_solutions(self.coder.solutions)
            self.metrics.add_codes(codes.detach())
        return features, codes

    def logits(self, rows: Tensor) -> Tensor:
        return self.head(self._encode(rows)[1])

    def logits_and_penalty(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        features, codes = self._encode(rows)
        return self.head(codes), self.coder.loss(features, codes)

    def infer(self, rows: Tensor) -> Outputs:
        _, codes = self._encode(rows)
        return {
            "codes": codes.detach().to(torch.uint8),
            "probabilities": self.head(codes).to(rows.dtype).softmax(dim=1),
        }

    def cost(self, samples: int, stage: Stage) -> Cost:
        return Cost() if stage == "read-out" else self.annealer.cost(samples, self.rank)  # type: ignore[attr-defined]

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint["qnbmf"]["annealer"] = describe(self.annealer)
