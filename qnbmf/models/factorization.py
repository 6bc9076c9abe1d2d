"""What NBMF and NMF share."""

from typing import Any

import torch
from torch import Tensor

from qnbmf import distributed
from qnbmf.core import Batch, Statistics, decode
from qnbmf.core.state import check_rank
from qnbmf.models.base import Outputs
from qnbmf.models.epochs import EpochModel
from qnbmf.models.explains import Explains
from qnbmf.schema import Schema


class Factorization(EpochModel):
    """rows ≈ codes @ basis + offset, with a basis of shape (rank, features).

    An epoch finds the codes of each batch (the H step), and adds them to the sufficient statistics. After the last
    batch it updates the basis from those (the W step). Only the stored codes grow with the number of samples.

    To factorize something other than the rows, a subclass overrides `training_batch` and `width`.

    Args:
        rank: The number of parts.
    """

    needs_nonnegative = True

    basis: Tensor
    code_bytes: int  # What is stored for each training sample.
    offset: Tensor | None  # Shape (1, width), if there is one.

    def __init__(self, rank: int = 40, **settings: Any) -> None:
        super().__init__(**settings)
        check_rank(rank)
        self.rank = int(rank)
        self.register_buffer("offset", None)

    def training_batch(self, rows: Tensor, labels: Tensor | None, first: int) -> Batch:
        """Return what is factorized for a batch of `rows` and `labels`, whose first sample has the index `first`."""
        return Batch(rows, first)

    @property
    def width(self) -> int:
        """The number of columns in a `training_batch`."""
        return self.schema.features

    @property
    def parts(self) -> Tensor:
        """The parts in the model's units, shape (rank, features)."""
        return self.basis.detach()[:, : self.schema.features]

    @property
    def part_schema(self) -> Schema:
        """The form of one part, which is that of a sample."""
        return self.schema

    @property
    def components(self) -> Tensor:
        """The parts in the user's units, if they are whole samples: samples ≈ codes @ components + intercept."""
        return self.scaler.in_user_units(self.parts) if self.part_schema == self.schema else self.parts

    @property
    def intercept(self) -> Tensor:
        """A sample that has no part, in the user's units, shape (features,)."""
        decoded = self.decode({"codes": self.basis.new_zeros(1, len(self.parts))})
        return torch.zeros_like(self.parts[0]) if decoded is None else self.scaler.inverse(decoded[0])

    @property
    def explains(self) -> Explains:
        """What the trained model can explain."""
        return Explains()

    @torch.no_grad()
    def explain(self, samples: Tensor, rivals: Tensor | None = None) -> Outputs:
        """Return the outputs for `samples`, with any grounds that `explains` offers against the classes `rivals`."""
        return self(samples)

    def decode(self, outputs: Outputs) -> Tensor | None:
        return decode(outputs["codes"], self.basis.detach(), self.offset)[:, : self.schema.features]

    def add_training_error(self, statistics: Statistics, errors: Tensor) -> None:
        """Log the error of an epoch's codes, from all processes' `statistics` and each column's squared `errors`."""
        if distributed.rank() == 0:
            own = slice(self.schema.features if self.part_schema == self.schema else None)
            self.metrics.add_error(
                errors[own].sum(), statistics.squares[own].sum(), statistics.known[own].sum(), self.scaler.unit
            )
