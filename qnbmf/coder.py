"""The trained factorization, as features and heads see it: from rows to codes, and back."""

import dataclasses
from dataclasses import dataclass, field
from typing import Self

import torch
from torch import Tensor

from qnbmf.annealers import Annealer, AutoAnnealer
from qnbmf.annealers.timing import clock
from qnbmf.core import Objective, coding, nmf
from qnbmf.errors import InputError
from qnbmf.metrics import Metrics
from qnbmf.qubo import is_recording


@dataclass(frozen=True, eq=False)
class Coder:
    """Finds the binary codes of new rows.

    Attributes:
        basis: Shape (blocks × rank, columns). Rows may lack its last columns, such as those of the labels.
        offset: Shape (1, columns), if there is one.
        blocks: The number of bases that are stacked in `basis`. A row gets a code for each.
        objective: The loss.
        annealer: Solves the QUBOs.
        seed: Joins the annealer's own.
        first: The index of the batch's first sample, for records.
        metrics: Is told what the annealer reports.
    """

    basis: Tensor
    offset: Tensor | None = None
    blocks: int = 1
    objective: Objective = field(default_factory=Objective)
    annealer: coding.Solver = field(default_factory=AutoAnnealer)
    seed: int = 0
    first: int = 0
    metrics: Metrics = field(default_factory=Metrics)

    @property
    def rank(self) -> int:
        """The number of parts in one block."""
        return len(self.basis) // self.blocks

    @property
    def descent(self) -> int | None:
        """The annealer's `descent`, if it states one."""
        return self.annealer.descent if isinstance(self.annealer, Annealer) else None

    def __call__(self, rows: Tensor, sources: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Return the codes of `rows`, shape (rows, blocks × rank), and their squared errors, shape (rows, blocks).

        `sources` gives the index in its batch of the sample behind each row, if the rows are not the samples.
        """
        _refuse_recording()
        columns = rows.shape[1]
        indices = self.first + (torch.arange(len(rows)) if sources is None else sources.cpu()).numpy()
        offset = None if self.offset is None else self.offset[0, :columns]
        rows = rows.double() if self.blocks > 1 else rows  # Once, and not for each block.
        found = [
            coding.solve(rows, parts, offset, self.objective, self.annealer, seed=self.seed, indices=indices)
            for parts in self.basis[:, :columns].split(self.rank)
        ]
        self.metrics.add_solutions([solution for own in found for solution in own.solutions])
        errors = torch.stack([torch.as_tensor(own.errors) for own in found], dim=1).to(self.basis).clamp_min(0)
        return torch.cat([own.codes for own in found], dim=1), errors

    def decode(self, codes: Tensor) -> Tensor:
        """Return the rows that `codes` stand for, with all columns."""
        return coding.decode(codes, self.basis, self.offset)

    def skipping(self, samples: int) -> Self:
        """Return the coder for what follows the first so many `samples` of the batch."""
        return dataclasses.replace(self, first=self.first + samples)


@dataclass(frozen=True, eq=False)
class RealCoder(Coder):
    """Finds NMF's nonnegative codes, by so many `steps` of an `update`. It gives no errors."""

    update: nmf.Update = nmf.sweep
    steps: int = 100

    def __call__(self, rows: Tensor, sources: Tensor | None = None) -> tuple[Tensor, Tensor]:
        _refuse_recording()
        return self.improved(rows, None), rows.new_empty(len(rows), 0)

    def improved(self, rows: Tensor, start: Tensor | None) -> Tensor:
        """Return the codes of `rows`: one step from `start`, or else all steps from a neutral one."""
        began, steps = clock(), self.steps if start is None else 1
        codes = nmf.improve_codes(rows, self.basis[:, : rows.shape[1]], self.update, steps, start)
        self.metrics.add_total("solver_seconds", clock() - began)
        return codes


def _refuse_recording() -> None:
    if is_recording():
        raise InputError(
            "This model cannot be traced or exported as it is: the result would ignore its input. Use `qnbmf export`, "
            "or `qnbmf.export.export_program(model)`."
        )
