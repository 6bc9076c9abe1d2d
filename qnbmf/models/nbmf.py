"""Nonnegative/binary matrix factorization."""

import dataclasses
import itertools
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from lightning.pytorch.cli import OptimizerCallable
from torch import Tensor
from torch.optim import Optimizer

from qnbmf import checkpoints, distributed
from qnbmf.annealers import Annealer, AutoAnnealer, describe
from qnbmf.coder import Coder
from qnbmf.core import Batch, Objective, Penalty, Schedule, Settings, State, Statistics, alternation, coding, subsets
from qnbmf.core.coding import Solver
from qnbmf.core.state import Start
from qnbmf.errors import InputError
from qnbmf.features import Features
from qnbmf.heads import Encoder, Head
from qnbmf.integration.batches import planned_epochs
from qnbmf.integration.paid import Stage
from qnbmf.models.base import Outputs, process_group
from qnbmf.models.factorization import Factorization
from qnbmf.optim import ClampedRMSprop
from qnbmf.predictor import Predictor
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
        search_epochs: The first so many epochs search for a better minimum, with fading `noise` and with `momentum`.
            If the Trainer has fewer epochs, the search is shortened to end within them.
        noise: The first deviation of the noise on the samples, in multiples of the residual's. It fades to zero.
        momentum: The fraction of the last W step by which the H step looks ahead.
        restarts: Further searches, each of `search_epochs` epochs and from a new start. The best is kept.
        steps: Optimizer steps in each W step.
        final_rate: Over each W step the learning rate falls geometrically, to this fraction of itself.
        shrinkage: Pulls a mostly missing column toward the mean column, with the weight of this many samples times
            its fraction of missing cells to the eighth power.
        keep_better: Whether a sample keeps the annealer's previous code when the new one is worse.
        reseed: Whether a part that no sample uses, or that duplicates another, is replaced with the residual of a
            poorly fitted sample. During a search, so is the least useful part.
        signed: Whether parts may have negative entries.
        offset: Whether every sample has an offset, of any sign, beside its parts.
        column_weights: The weight of each column's squared error.
        prior: The probability that a sample uses a part: one for all parts, or one for each.
        penalty: Is added to the loss. From Python, any differentiable function from the basis to a scalar tensor.
        online: Whether a W step follows each batch, on statistics in which earlier batches fade.
        subset_steps: In place of `search_epochs`, a search of this many alternations before the first epoch: on random
            subsets, with quick local solvers and coordinate descent. It takes `noise`, `momentum` and `restarts`.
        features: Turn the scaled samples into the rows that are factorized: one step, or a list. By default, none.
        head: Turns the codes into an answer, such as a class. By default, the codes are the answer.
        tolerance: Training stops once an epoch after the search changes the loss by less than this fraction.
        exclusivity: The cost of a code that has not exactly one part. If it is large, the parts are separate clusters.
        shrink: Multiplies the first parts, so that a row takes more. By default 0.2 for start="samples", else 1.

    Attributes:
        watch_subsets: If set, it is called after each of the `subset_steps` with its number, the relative error, and
            whether its round leads.
    """

    watch_subsets: subsets.Watcher | None = None
    _statistics: Statistics | None  # Those of the last epoch, while a head needs them.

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
        features: Features | list[Features] | None = None,
        head: Head | None = None,
        tolerance: float = 0.0,
        exclusivity: float = 0.0,
        shrink: float | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(rank, **settings)
        self.annealer: Solver = AutoAnnealer() if annealer is None else annealer
        self.make_optimizer = optimizer
        self.objective = Objective(
            alpha, sparsity, signed, offset, column_weights, prior, penalty, shrinkage, exclusivity
        )
        self._settings = Settings(
            schedule=Schedule(search_epochs, noise, momentum, restarts, subset_steps),
            start=start,
            steps=steps,
            final_rate=final_rate,
            online=online,
            keep_better=keep_better,
            reseed=reseed,
            shrink=shrink,
            tolerance=tolerance,
        )
        self.is_whole_within_epoch = not online
        self._lacks_penalty = False
        self._epochs: int | None = None  # That the fit may spend.
        if features is not None:
            steps_given = features if isinstance(features, list | tuple) else [features]
            self.given["features"] = [_checked(step, Features) for step in steps_given]
        if head is not None:
            self.given["head"] = _checked(head, Head)
        self.compose()

    def compose(self, features: list[Features] | None = None, head: Head | None = None) -> None:
        super().compose(features, head)
        steps, is_stated = self.features.all, any(step.needs_nonnegative for step in self.features.all)
        self.needs_nonnegative &= is_stated or self.objective.needs_nonnegative
        self.takes_missing = not self.features.last.is_local
        self.takes_sparse = (
            self.scaling not in SHIFTING and self.head.takes_sparse and all(s.takes_sparse for s in steps)
        )
        self.code_bytes = -(-self.rank // 8) if self.features.last.repeats_rows else 0

    @property
    def settings(self) -> Settings:
        """The settings of the alternation."""
        own = {"optimizer": self.make_optimizer, "warm_start": self.features.last.repeats_rows, "seed": self.seed}
        return dataclasses.replace(self._settings.within(self._epochs), objective=self.objective, **own)  # type: ignore[arg-type]

    @property
    def state(self) -> State:
        """The state of the alternation, whose tensors are this module's."""
        self._state.basis, self._state.offset = self.basis, self.offset  # A move to another device replaces buffers.
        return self._state

    def __getstate__(self) -> dict[str, Any]:
        own = {"_state": self.state} if hasattr(self, "_state") else {}  # Not with a buffer that was left on a GPU.
        return super().__getstate__() | own

    def coder(self) -> Coder:
        factors = self.basis.detach(), self.offset, self.head.blocks
        return Coder(*factors, self.objective, self.annealer, derive_seed(self.seed), self.batch_start, self.metrics)

    def encoder(self) -> Encoder:
        return Encoder(self.features, self.coder(), self.settings, self._statistics)

    def build(self) -> None:
        super().build()
        self._check_pairing()
        self._epochs, self._statistics = None, None
        self._state = state = State.zeros(self.settings, self.rank, self.width, self.head.blocks)
        self.basis, self.offset, self.search = state.basis, state.offset, state.search

    def _check_pairing(self) -> None:
        last, head, name = self.features.last, self.head, type(self.head).__name__
        if head.blocks > 1 and self.objective.offset:
            raise InputError("A basis for each class takes no offset. A class has parts for what its samples share.")
        if last.is_local and (head.blocks > 1 or head.columns or head.factors()):
            raise InputError(f"{name} needs one row for each sample, and {type(last).__name__} gives many.")
        is_mixed = any(step.mixes_columns for step in self.features.all) or self.width % self.schema.features
        if is_mixed and head.decisions == "by_feature":
            raise InputError(f"{name} explains by feature, and needs features that keep the columns apart.")
        if last.is_signed and self.objective.needs_nonnegative:
            raise InputError(f"{type(last).__name__} gives negative values. Pass signed=True or offset=True.")

    def configure_optimizers(self) -> Optimizer:
        return self.make_optimizer([self.basis])

    def passes(self) -> Iterator[Batch]:
        """Make an extra pass over what this process factorizes."""
        return itertools.starmap(self.training_batch, self.indexed_batches())

    def initialize(self) -> None:
        super().initialize()
        subsets.initialize(self.state, self.settings, self.passes(), self.watch_subsets)

    def on_train_epoch_start(self) -> None:
        super().on_train_epoch_start()
        if self._lacks_penalty:
            warnings.warn("The checkpoint was trained with a penalty. Pass it again, or it is left out.", stacklevel=2)
            self._lacks_penalty = False
        self._epochs = planned_epochs(self.trainer)
        self.state.epoch, self.state.optimizer = self.current_epoch, self.trainer.optimizers[0]
        alternation.begin_epoch(self.state, self.settings, self.passes)

    def learn(self, rows: Tensor, labels: Tensor | None, first: int) -> Outputs:
        batch = self.training_batch(rows, labels, first).examined()
        found = alternation.h_step(self.state, self.settings, batch, self.annealer)
        self.metrics.add_solutions(found.solutions)
        self.metrics.add_codes(found.codes)
        self.head.observe(rows, labels, first, found.codes)
        if self.features.last.is_local:
            return {}  # The codes are those of patches, and not of the batch's samples.
        codes = found.codes.repeat(1, self.head.blocks)
        return {"codes": codes if labels is None else self.head.chosen(codes, labels)}

    def update(self) -> None:
        errors = alternation.end_epoch(self.state, self.settings)
        assert self.state.current is not None
        self._statistics = self.state.current.statistics if self.head.blocks > 1 else None
        self.add_training_error(self.state.current.statistics, errors)
        self.end_epoch()
        self.trainer.should_stop |= alternation.has_converged(self.state, self.settings)

    @torch.no_grad()
    def learn_more(self, chunks: list[Tensor]) -> None:
        """Go on from a fit with `chunks` of new scaled samples, without a Trainer. The earlier ones fade, but stay."""
        batches = [self.training_batch(rows, None, 0) for rows in chunks]
        alternation.learn_more(self.state, self.settings, batches, self.annealer)
        if self.head.factors():
            for rows in chunks:
                self.head.observe(rows, None, 0, self.infer(rows)["codes"])
            self.head.end_epoch()

    def on_train_end(self) -> None:
        super().on_train_end()
        self.state.optimizer = self.state.current = self._statistics = None
        self.state.leave_device()

    def cost(self, samples: int, stage: Stage) -> Cost:
        annealer: Any = self.annealer
        if stage == "read-out":
            counts = self.head.qubo_counts(samples, self.training_set(), self.features)
        elif stage == "evaluation":
            counts = self.features.last.qubo_counts(samples, None) * self.head.blocks
        else:  # With several blocks, the labels decide the split. None takes more calls than this.
            (rows,) = self.features.last.qubo_counts(samples, self.training_set())
            others = max(0, min(rows, self.head.blocks) - 1)
            counts = [rows - others, *itertools.repeat(1, others)]
        calls = (coding.chunk_sizes(rows, self.rank, self.missing_allowed) for rows in counts)
        return sum((annealer.cost(rows, self.rank) for sizes in calls for rows in sizes), Cost())

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        with distributed.over(process_group(self)):
            super().on_save_checkpoint(checkpoint)
            facts = {"annealer": describe(self.annealer), "penalty": self.objective.penalty is not None}
            checkpoint["qnbmf"] |= facts | self.state.history(self.settings)
        if type(self).__module__.startswith("qnbmf."):  # A subclass of the user's may predict in its own way.
            checkpoint["qnbmf"]["predictor"] = Predictor.describe(self.inlet, self.scaling, self.chain())

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        record = checkpoints.record(checkpoint)
        self.state.restore_history(record)
        self._lacks_penalty = record.get("penalty", False) and self.objective.penalty is None


def _checked(piece: Any, kind: type) -> Any:
    if not isinstance(piece, kind):
        raise InputError(
            f"NBMF takes an instance of {kind.__module__.removesuffix('.base')}.{kind.__name__}, not {piece!r}."
        )
    return piece
