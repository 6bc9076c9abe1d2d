"""Nonnegative matrix factorization, as a baseline."""

from typing import Any, Literal

import torch
from torch import Tensor

from qnbmf import checkpoints, distributed
from qnbmf.coder import RealCoder
from qnbmf.core import Statistics, nmf, streams
from qnbmf.core.objective import stacked
from qnbmf.core.products import correlate
from qnbmf.core.state import zero_basis
from qnbmf.errors import InputError, check_at_least
from qnbmf.models.base import Outputs, process_group
from qnbmf.models.factorization import Factorization


class NMF(Factorization):
    """Minimises ‖V − HW‖² over nonnegative codes H (samples, rank) and a nonnegative basis W (rank, features).

    An epoch updates each factor once, as an iteration of scikit-learn's NMF does. A sample that does not come where it
    came in the last epoch, as under shuffling, is encoded afresh.

    Args:
        updates: Multiplicative updates, or coordinate descent.
        encoding_steps: Updates spent on the code of a new sample.

    Attributes:
        codes: This process's training codes of the last whole epoch. From a checkpoint, those of all processes.
    """

    def __init__(
        self,
        rank: int = 40,
        updates: Literal["multiplicative", "coordinate"] = "coordinate",
        encoding_steps: int = 100,
        **settings: Any,
    ) -> None:
        super().__init__(rank, **settings)
        if updates not in nmf.UPDATES:
            raise InputError(f"updates must be one of {list(nmf.UPDATES)}, not {updates!r}.")
        check_at_least(1, encoding_steps=encoding_steps)
        self.update_factor, self.encoding_steps = nmf.UPDATES[updates], encoding_steps
        self.codes, self.code_bytes = torch.zeros(0, self.rank), 4 * self.rank
        self._fingerprints = torch.zeros(0, dtype=torch.float64)  # Of the rows behind `codes`. NaN matches any.
        self._holds_all_codes = False
        self._gathered: list[tuple[Tensor, Tensor]] = []
        self.compose()

    def build(self) -> None:
        super().build()
        self.basis = zero_basis(self.rank, self.width)

    def coder(self) -> RealCoder:
        return RealCoder(
            self.basis.detach(), metrics=self.metrics, update=self.update_factor, steps=self.encoding_steps
        )

    def _gather(self, rows: Tensor, codes: Tensor, fingerprints: Tensor) -> None:
        self._statistics.add(rows, codes)
        self._gathered.append((codes.cpu(), fingerprints))

    def _finish_pass(self) -> tuple[Tensor, Tensor]:
        """Store the codes that were gathered, and return HᵀH and HᵀV over all processes."""
        if not self._statistics.all_reduce().count:
            raise InputError("The training set is empty.")
        self.codes, self._fingerprints = map(torch.cat, zip(*self._gathered, strict=True))
        self._gathered, self._holds_all_codes = [], False
        return self._statistics.gram[0], self._statistics.cross[0]

    def initialize(self) -> None:
        self._statistics, self._gathered = Statistics(self.basis), []
        for indexed in self.indexed_batches():
            batch = self.training_batch(*indexed)
            codes = streams.uniform(batch.first, (len(batch), self.rank), self.seed) * 2 / self.rank**0.5
            self._gather(batch.rows, codes.to(batch.rows), _fingerprints(batch.rows))
        gram, cross = self._finish_pass()
        level = cross.mean() / gram.sum(dim=1).mean()  # At which the product has the data's mean.
        self.basis.copy_(streams.uniform(0, self.basis.shape, self.seed, 0).to(level) * 2 * level)

    def on_train_epoch_start(self) -> None:
        super().on_train_epoch_start()
        self._statistics, self._gathered = Statistics(self.basis), []

    def learn(self, rows: Tensor, labels: Tensor | None, first: int) -> Outputs:
        rows = self.training_batch(rows, labels, first).rows
        done = first if self._holds_all_codes else first - self.training_data.first
        fingerprints, span = _fingerprints(rows), slice(done, done + len(rows))
        stored, theirs = self.codes[span], self._fingerprints[span]
        same = (theirs.isnan() | theirs.isclose(fingerprints[: len(theirs)], rtol=1e-9, atol=0)).nonzero()[:, 0]
        is_new = torch.ones(len(rows), dtype=torch.bool).index_fill_(0, same, False)
        start = stored[same].where(stored[same].any(dim=1, keepdim=True), self.rank**-0.5)  # Zero would stay zero.
        codes = rows.new_empty(len(rows), self.rank)
        codes[same] = self.coder().improved(rows[same] if is_new.any() else rows, start)
        if is_new.any():
            codes[is_new] = self.coder().improved(rows[is_new], None)
        self._gather(rows, codes, fingerprints)
        self.metrics.add_codes(codes)
        return {"codes": codes}

    def update(self) -> None:
        basis = self.basis.detach().to(torch.float64, copy=True)
        self.update_factor(basis, *self._finish_pass())
        self.basis.copy_(basis)
        self.add_training_error(self._statistics, self._statistics.column_errors(stacked(self.basis, None)))
        self.end_epoch()

    def on_train_end(self) -> None:
        super().on_train_end()
        self._statistics.leave_device()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        for name, values in (("codes", self.codes), ("fingerprints", self._fingerprints)):
            with distributed.over(process_group(self)):
                checkpoint["qnbmf"][name] = values if self._holds_all_codes else distributed.joined(values)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        if "codes" in (record := checkpoints.record(checkpoint)):
            self.codes, self._fingerprints = (record[name].cpu() for name in ("codes", "fingerprints"))
            self._holds_all_codes = True


def _fingerprints(rows: Tensor) -> Tensor:
    """Return a number for each of `rows` that tells it from the others: its product with a fixed random vector."""
    return correlate(rows, streams.uniform(0, (1, rows.shape[1]), 0).to(rows.device))[0][:, 0].cpu()
