"""NBMF that looks for the groups in a table."""

import dataclasses
from typing import Any, get_args

import torch
from lightning.pytorch.cli import OptimizerCallable
from torch import Tensor
from torch.nn import functional

from qnbmf import cells, distributed
from qnbmf.annealers import Annealer
from qnbmf.core import Batch, Objective, Statistics, alternation, coding, decode, streams
from qnbmf.core.basis import least_squares, minimise
from qnbmf.errors import InputError, check_at_least
from qnbmf.models.base import Outputs
from qnbmf.models.explains import Explains
from qnbmf.models.nbmf import NBMF
from qnbmf.optim import CoordinateDescent
from qnbmf.preprocessing.scaling import Scaling
from qnbmf.progress import activity
from qnbmf.structure.embedding import Embedding, dimensions, has_entries, needs_nonnegative
from qnbmf.structure.kinds import GroupKind
from qnbmf.structure.search import find_groups

_SCALINGS: dict[GroupKind, Scaling] = {"amounts": "columns", "baskets": "columns", "measurements": "standard"}
_MOST_ROWS, _MOST_CELLS = 2**16, 2**23  # Of the subset that the embedding and the start are fitted to.
_SUBSET = 3  # A stream of random numbers.
_SWEEPS = 50


class GroupNBMF(NBMF):
    """Finds the codes in a space that suits the kind of table, and the parts as the least-squares fit to those codes.

    Before the first epoch it fits an `Embedding`, and searches it for groups with the local solver. The search decides
    whether parts overlap or exclude each other, and fixes a whitening and a prior. The epochs then alternate in that
    space, on all samples and with the `annealer`. `basis` and `offset` lie in it; `components` and `intercept` are in
    the user's units, and are nonnegative unless the kind is "measurements" or "embeddings".

    Args:
        rank: The number of parts.
        kind: What the table holds.
        n_init: The starts of the search.
        tolerance: Training stops once an epoch lowers the loss by less than this fraction. 0 never stops it.
        annealer: Solves the H step in training, validation and prediction. `AutoAnnealer()` by default.
        optimizer: Makes the optimizer of the W step.
        seed: The source of all randomness.
    """

    whitening: Tensor
    prior: Tensor
    exclusivity: Tensor
    read_out: Tensor  # The parts in the model's units, and last what every sample has.
    last_loss: Tensor

    def __init__(
        self,
        rank: int = 8,
        kind: GroupKind = "counts",
        n_init: int = 8,
        tolerance: float = 1e-4,
        annealer: Annealer | None = None,
        optimizer: OptimizerCallable = CoordinateDescent,
        seed: int | None = None,
    ) -> None:
        if kind not in get_args(GroupKind):
            raise InputError(f"kind must be one of {get_args(GroupKind)}, not {kind!r}.")
        check_at_least(1, n_init=n_init)
        check_at_least(0, tolerance=tolerance)
        fixed: dict[str, Any] = {"signed": True, "offset": True, "reseed": False, "steps": 10}
        super().__init__(rank, annealer, optimizer, scaling=_SCALINGS.get(kind, "max"), seed=seed, **fixed)
        for name in self.hparams.keys() - {"rank", "kind", "n_init", "tolerance", "seed"}:
            del self.hparams[name]  # Lightning also collects what was passed on to `NBMF`.
        self.kind, self.n_init, self.tolerance = kind, n_init, tolerance
        self.needs_nonnegative = needs_nonnegative(kind)

    @property
    def width(self) -> int:
        return dimensions(self.kind, self.rank, self.schema.features)

    @property
    def is_exclusive(self) -> bool:
        """Whether each sample has exactly one part, unless it is empty."""
        return bool(self.exclusivity)

    @property
    def parts(self) -> Tensor:
        return self.read_out[:-1]

    @property
    def components(self) -> Tensor:
        return self.scaler.inverse(self.parts) if self.is_exclusive else super().components  # The groups' means.

    @property
    def intercept(self) -> Tensor:
        return torch.zeros_like(self.parts[0]) if self.is_exclusive else super().intercept

    @property
    def explains(self) -> Explains:
        return Explains(groups=True, exclusive=self.is_exclusive, counts=self.kind in {"counts", "words", "baskets"})

    def build(self) -> None:
        self.objective = dataclasses.replace(self.objective, prior=None)
        super().build()
        self.embedding = Embedding(self.kind, self.schema.features, self.width)
        self.register_buffer("whitening", torch.eye(self.width, dtype=torch.float64))
        self.register_buffer("prior", torch.full((self.rank,), 0.5, dtype=torch.float64))
        self.register_buffer("exclusivity", torch.zeros((), dtype=torch.float64))
        self.register_buffer("read_out", torch.zeros(self.rank + 1, self.schema.features))
        self.register_buffer("last_loss", torch.tensor(torch.inf, dtype=torch.float64))

    def initialize(self) -> None:
        rows = self._subset()
        rows = cells.selected(rows, has_entries(self.kind, rows).nonzero()[:, 0])
        if not len(rows):
            raise InputError(f"The training data holds no {self.kind}: every cell is zero or missing.")
        with activity("Searching for groups"):
            values = self._for_embedding(rows)
            self.embedding.cpu().fit(values, self.seed)
            groups = find_groups(self.embedding, self.embedding.components(values), self.rank, self.n_init, self.seed)
            codes = groups.encode(self.embedding(values))
        self.embedding.to(self.device)
        for name in ("whitening", "basis", "offset", "prior"):
            getattr(self, name).copy_(getattr(groups, name))
        self.exclusivity.fill_(groups.exclusivity)
        self._of_rows = Statistics(self.read_out)
        self._add_rows(rows.to(self.device), codes.to(self.device))
        self._fit_read_out()

    def training_batch(self, rows: Tensor, labels: Tensor | None, first: int) -> Batch:
        return Batch(self._points(rows), first, blocks=has_entries(self.kind, rows).long() - 1)

    def on_train_epoch_start(self) -> None:
        self._adopt_search()
        super().on_train_epoch_start()
        self._of_rows = Statistics(self.read_out)

    def learn(self, rows: Tensor, labels: Tensor | None, first: int) -> Outputs:
        outputs = super().learn(rows, labels, first)
        self._add_rows(rows, outputs["codes"])
        return outputs

    def update(self) -> None:
        alternation.end_epoch(self.state, self.settings)
        self._of_rows.all_reduce()
        self._fit_read_out()
        self.add_training_error(self._of_rows, self._of_rows.column_errors(self.read_out.double()[None]))
        assert self.state.current is not None
        loss = self.state.current.loss
        if self.tolerance and abs(float(self.last_loss) - loss) <= self.tolerance * abs(loss):
            self.trainer.should_stop = True
        self.last_loss.fill_(loss)

    @torch.no_grad()
    def learn_more(self, chunks: list[Tensor]) -> None:
        super().learn_more([self._points(rows)[has_entries(self.kind, rows)] for rows in chunks])
        for rows in chunks:
            self._add_rows(rows, self.infer(rows)["codes"])
        self._fit_read_out()

    def infer(self, rows: Tensor) -> Outputs:
        self._adopt_search()
        return {"codes": self.solve(self._points(rows)).codes * has_entries(self.kind, rows)[:, None]}

    def decode(self, outputs: Outputs) -> Tensor | None:
        return decode(outputs["codes"], self.parts, self.read_out[-1])

    def errors(self, rows: Tensor, outputs: Outputs) -> Tensor | None:
        return coding.squared_errors(rows, outputs["codes"], self.parts, self.read_out[-1])

    def _adopt_search(self) -> None:
        """Give the objective what the search found. That is kept in buffers, which a checkpoint may have replaced."""
        self.objective = dataclasses.replace(self.objective, prior=self.prior, exclusivity=float(self.exclusivity))

    def _for_embedding(self, rows: Tensor) -> Tensor:
        """Return `rows` with their columns in the user's proportions again. Wild cells stay tamed."""
        return cells.multiplied(rows.double(), self.scaler.divisor.to(rows.device).expand(rows.shape[1]))

    def _points(self, rows: Tensor) -> Tensor:
        return (self.embedding(self._for_embedding(rows)) @ self.whitening).to(self.basis.dtype)

    def _subset(self) -> Tensor:
        """Return a random subset of the training rows on the CPU, alike in every process."""
        stored = sum(distributed.all_gather(sum(cells.stored(rows).numel() for rows, _ in self.training_batches())))
        total = max(1, self.training_data.total)
        fraction = max(min(_MOST_ROWS / total, _MOST_CELLS / max(1, stored)), 20 * self.rank / total)
        pieces = []
        for rows, _, first in self.indexed_batches():
            drawn = streams.uniform(first, (len(rows), 1), self.seed, _SUBSET)[:, 0] < fraction
            pieces.append(cells.selected(rows.cpu(), drawn.nonzero()[:, 0]))
        if not (pieces := [piece for theirs in distributed.all_gather(pieces) for piece in theirs]):
            raise InputError("The training set is empty.")
        rows = torch.cat(pieces)
        return rows.coalesce() if rows.is_sparse else rows

    def _add_rows(self, rows: Tensor, codes: Tensor) -> None:
        self._of_rows.add(rows, functional.pad(codes, (0, 1), value=0 if self.is_exclusive else 1))

    def _fit_read_out(self) -> None:
        objective = Objective(alpha=1e-9, signed=not self.needs_nonnegative, shrinkage=0)
        self.read_out.copy_(least_squares(objective, self._of_rows))
        minimise(objective, self._of_rows, self.read_out, CoordinateDescent([self.read_out]), _SWEEPS)
