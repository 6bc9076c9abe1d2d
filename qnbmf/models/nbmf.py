"""Nonnegative/binary matrix factorization."""

import dataclasses
import itertools
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import torch
from lightning.pytorch.cli import OptimizerCallable
from torch import Tensor
from torch.optim import Optimizer

from qnbmf import checkpoints
from qnbmf.annealers import Annealer, AutoAnnealer, describe
from qnbmf.core import Batch, Objective, Penalty, Settings, State, alternation, coding, subsets
from qnbmf.core.coding import Coding, Solver
from qnbmf.core.search import Search
from qnbmf.core.state import Start
from qnbmf.integration.paid import Stage
from qnbmf.models.base import Outputs
from qnbmf.models.explains import Explains
from qnbmf.models.factorization import Factorization
from qnbmf.optim import ClampedRMSprop
from qnbmf.preprocessing.scaling import SHIFTING
from qnbmf.qubo import derive_seed
from qnbmf.spending import Cost


class NBMF(Factorization):
    """Minimises ‖V − HW‖² + α‖W‖² + λ|H| over binary codes H (samples, rank) and a basis W ≥ 0 (rank, features).

    Missing cells are left out of the loss. `qnbmf.core.Objective` gives the loss with all its options.

    Args:
        annealer: Solves the H step in training, validation and prediction. `AutoAnnealer()` by default.
        optimizer: Makes the optimizer of the W step.
        alpha: α, the weight of the ridge penalty ‖W‖² on the parts.
        sparsity: λ: a sample uses a part only if that lowers its squared error, after scaling, by more.
        start: "rotation" turns the principal components until they are nearly binary, and takes them as codes.
            "kmeans" takes clusters as codes, "nmf" thresholds those of NMF, and "samples" takes shrunken samples as
            parts. "halves", for centred ratings, splits each principal component at its median. "random" draws random
            codes, as the papers do, and "random_parts" draws parts uniformly from [0, 1).
        search_epochs: The epochs of annealed `noise` with extrapolation by `momentum`, for a better minimum.
        noise: The first deviation of the noise on the samples, in multiples of the residual's. It fades to zero.
        momentum: The fraction of the last W step by which the H step looks ahead.
        restarts: Further searches, each of `search_epochs` epochs and from a new start. The best is kept.
        steps: Optimizer steps in each W step.
        final_rate: Over each W step the learning rate falls geometrically, to this fraction of itself.
        shrinkage: Pulls a mostly missing column toward the mean column, with the weight of this many samples times
            its fraction of missing cells to the eighth power.
        keep_better: Whether a sample keeps the annealer's previous code when the new one is worse.
        reseed: Whether a dead or duplicate part starts again from what the worst fitted samples lack. During a
            search, so does a weak one.
        signed: Whether parts may have negative entries.
        offset: Whether every sample has an offset, of any sign, beside its parts.
        column_weights: The weight of each column's squared error.
        prior: The probability that a sample uses a part: one for all parts, or one for each.
        penalty: Is added to the loss. From Python, any differentiable function from the basis to a scalar tensor.
        online: Whether a W step follows each batch, on statistics in which earlier batches fade.
        subset_steps: In place of `search_epochs`, a search of this many alternations before the first epoch: on random
            subsets, with quick local solvers and coordinate descent. It takes `noise`, `momentum` and `restarts`.

    Attributes:
        watch_subsets: If set, it is called after each of the `subset_steps` with its number and the relative error.
    """

    takes_missing = True
    sample_fraction: ClassVar[float] = 0.2  # What start="samples" multiplies samples by.
    warm_start: ClassVar[bool] = True  # Whether the same rows are factorized in every epoch.
    blocks = 1  # The number of bases, each of `rank` parts, that are stacked in `basis`.
    watch_subsets: subsets.Watcher | None = None

    def __init__(
        self,
        rank: int = 40,
        annealer: Annealer | None = None,
        optimizer: OptimizerCallable = ClampedRMSprop,
        alpha: float = 1e-4,
        sparsity: float = 0.0,
        start: Start = "rotation",
        search_epochs: int = 0,
        noise: float = 2.5,
        momentum: float = 0.6,
        restarts: int = 0,
        steps: int = 100,
        final_rate: float = 0.002,
        shrinkage: float = 30.0,
        keep_better: bool = True,
        reseed: bool = True,
        signed: bool = False,
        offset: bool = False,
        column_weights: Sequence[float] | None = None,
        prior: float | Sequence[float] | None = None,
        penalty: Penalty | None = None,
        online: bool = False,
        subset_steps: int = 0,
        **settings: Any,
    ) -> None:
        super().__init__(rank, **settings)
        self.annealer: Solver = AutoAnnealer() if annealer is None else annealer
        self.make_optimizer = optimizer
        self.objective = Objective(alpha, sparsity, signed, offset, column_weights, prior, penalty, shrinkage)
        self._settings = Settings(
            search=Search(search_epochs, noise, momentum, restarts, subset_steps),
            start=start,
            steps=steps,
            final_rate=final_rate,
            online=online,
            keep_better=keep_better,
            reseed=reseed,
            warm_start=self.warm_start,
            sample_fraction=self.sample_fraction,
        )
        self.needs_nonnegative &= self.objective.needs_nonnegative
        self.takes_sparse = not self.needs_labels and self.scaling not in SHIFTING
        self.is_whole_within_epoch = not online
        self.code_bytes = -(-self.rank // 8) if self.warm_start else 0
        self._lacks_penalty = False

    @property
    def settings(self) -> Settings:
        """The settings of the alternation."""
        return dataclasses.replace(
            self._settings, objective=self.objective, optimizer=self.make_optimizer, seed=self.seed
        )

    @property
    def state(self) -> State:
        """The state of the alternation, whose tensors are this module's."""
        self._state.basis, self._state.offset = self.basis, self.offset  # A move to another device replaces buffers.
        return self._state

    @property
    def explains(self) -> Explains:
        search = self._settings.search
        return Explains(noisy_epochs=search.length + search.subset_steps)

    def build(self) -> None:
        self._state = state = State.zeros(self.settings, self.rank, self.width, self.blocks)
        self.basis, self.offset, self.search = state.basis, state.offset, state.search

    def configure_optimizers(self) -> Optimizer:
        return self.make_optimizer([self.basis])

    def passes(self) -> Iterator[Batch]:
        """Make an extra pass over what this process factorizes."""
        return itertools.starmap(self.training_batch, self.indexed_batches())

    def initialize(self) -> None:
        subsets.initialize(self.state, self.settings, self.passes(), self.watch_subsets)

    def on_train_epoch_start(self) -> None:
        super().on_train_epoch_start()
        if self._lacks_penalty:
            warnings.warn("The checkpoint was trained with a penalty. Pass it again, or it is left out.", stacklevel=2)
            self._lacks_penalty = False
        self.state.epoch, self.state.optimizer = self.current_epoch, self.trainer.optimizers[0]
        alternation.begin_epoch(self.state, self.settings, self.passes)

    def learn(self, rows: Tensor, labels: Tensor | None, first: int) -> Outputs:
        found = alternation.h_step(self.state, self.settings, self.training_batch(rows, labels, first), self.annealer)
        self.metrics.add_solutions(found.solutions)
        self.metrics.add_codes(found.codes)
        return {"codes": found.codes}

    def update(self) -> None:
        errors = alternation.end_epoch(self.state, self.settings)
        assert self.state.current is not None
        self.add_training_error(self.state.current.statistics, errors)

    def learn_more(self, chunks: list[Tensor]) -> None:
        """Go on from a fit with `chunks` of new rows, without a Trainer. The earlier rows fade, but stay."""
        alternation.learn_more(self.state, self.settings, chunks, self.annealer)

    def on_train_end(self) -> None:
        self.state.optimizer = self.state.current = None

    def solve(self, rows: Tensor, basis: Tensor | None = None, sources: Tensor | None = None) -> Coding:
        """Find the codes of new `rows`, against the first columns of the basis, or against another `basis`.

        `sources` gives the index in its batch of the sample behind each row, if the rows are not the samples.
        """
        columns = rows.shape[1]
        found = coding.solve(
            rows,
            self.basis[:, :columns] if basis is None else basis,
            None if self.offset is None else self.offset[0, :columns],
            self.objective,
            self.annealer,
            seed=derive_seed(self.seed),
            indices=self.batch_start + (torch.arange(len(rows)) if sources is None else sources.cpu()).numpy(),
        )
        self.metrics.add_solutions(found.solutions)
        return found

    def infer(self, rows: Tensor) -> Outputs:
        return {"codes": self.solve(rows).codes}

    def errors(self, rows: Tensor, outputs: Outputs) -> Tensor | None:
        if rows.is_sparse:
            return coding.squared_errors(rows, outputs["codes"], self.parts, self.offset)
        return super().errors(rows, outputs)

    def qubo_counts(self, samples: int, stage: Stage) -> list[int]:
        """Return the number of rows, at most, in each H step that a batch of `samples` leads to in `stage`."""
        return [] if stage == "read-out" else [samples]

    def cost(self, samples: int, stage: Stage) -> Cost:
        annealer: Any = self.annealer
        calls = (coding.chunk_sizes(rows, self.rank, self.missing_allowed) for rows in self.qubo_counts(samples, stage))
        return sum((annealer.cost(rows, self.rank) for sizes in calls for rows in sizes), Cost())

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        facts = {"annealer": describe(self.annealer), "penalty": self.objective.penalty is not None}
        checkpoint["qnbmf"] |= facts | self.state.history(self.settings)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        record = checkpoints.record(checkpoint)
        self.state.restore_history(record)
        self._lacks_penalty = record.get("penalty", False) and self.objective.penalty is None
