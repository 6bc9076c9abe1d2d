"""What NBMF and NMF share: features, a basis and a head, and when each is fitted."""

import contextlib
from abc import abstractmethod
from typing import Any, ClassVar

import torch
from lightning.pytorch.utilities.model_helpers import is_overridden
from torch import Tensor
from torch.nn import functional

from qnbmf import cells, checkpoints, distributed
from qnbmf.chain import Chain, Explains, Outputs, build_pieces
from qnbmf.coder import Coder
from qnbmf.core import Batch, Statistics, coding
from qnbmf.core.state import check_rank
from qnbmf.errors import InputError
from qnbmf.familiarity import Draw, held_out_errors
from qnbmf.features import Features, Steps
from qnbmf.features.base import LocalFeatures
from qnbmf.heads import Encoder, Head, NoHead, class_weights
from qnbmf.heads.base import HeldOut
from qnbmf.heads.calibration import Calibration
from qnbmf.heads.class_weights import ClassWeight
from qnbmf.integration.batches import ends_epoch, is_last_epoch
from qnbmf.models.base import inference
from qnbmf.models.epochs import EpochModel
from qnbmf.progress import activity
from qnbmf.schema import Schema
from qnbmf.training_set import TrainingSet


class Factorization(EpochModel):
    """`features` turn samples into rows ≈ codes @ basis + offset, and a `head` turns the codes into an answer.

    An epoch finds the codes of each batch (the H step), and adds them to the sufficient statistics. After the last
    batch it updates the basis from those (the W step). Only the stored codes grow with the number of samples. The
    features are fitted before the first epoch, and the head before each validation and when the fit ends.

    Args:
        rank: The number of parts.
        class_weight: For a classifier, how much a mistake on each class counts: "balanced" to make all classes count
            alike however rare, or a dict from class names to weights. Each probability is multiplied by its weight.

    Attributes:
        calibration: Turns the head's class scores into probabilities, if it gives any.
    """

    unsaved: ClassVar[tuple[str, ...]] = (*EpochModel.unsaved, "features", "head")

    basis: Tensor
    code_bytes: int  # What is stored for each training sample.
    offset: Tensor | None  # Shape (1, width), if there is one.

    # Some training samples with their codes: in the epoch under way, and in the last whole one.
    _draw: Draw | None = None
    _drawn: Draw | None = None

    def __init__(self, rank: int = 40, *, class_weight: ClassWeight = None, **settings: Any) -> None:
        super().__init__(**settings)
        check_rank(rank)
        self.rank, self.class_weight = int(rank), class_weights.checked(class_weight)
        if self.class_weight is not None:
            self.hparams["class_weight"] = self.class_weight
        self.register_buffer("offset", None)
        self.given: dict[str, Any] = {}  # The features and the head that the user chose, which a checkpoint describes.
        self._head_is_stale, self._fit = False, contextlib.ExitStack()

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_fit": contextlib.ExitStack()}  # A copy is not in the midst of this fit.

    def compose(self, features: list[Features] | None = None, head: Head | None = None) -> None:
        """Take a preset's `features` and `head`, unless the user has given others."""
        self.features = Steps(self.given.get("features", features))
        self.head: Head = self.given.get("head", head) or NoHead()
        self.needs_labels = self.head.classifies
        stated = [step.needs_nonnegative for step in self.features.all if step.needs_nonnegative is not None]
        self.needs_nonnegative = stated[0] if stated else True

    @abstractmethod
    def coder(self) -> Coder:
        """Return what finds the codes of the batch under way."""

    def encoder(self) -> Encoder:
        """Return all that comes before the head."""
        return Encoder(self.features, self.coder())

    def chain(self) -> Chain:
        """Return the trained model after its scaling as a plain torch module, which shares this one's tensors."""
        return Chain(self.encoder(), self.head, self.calibration, self.schema)

    @property
    def width(self) -> int:
        """The number of columns in a `training_batch`."""
        return self._row_width + self.head.columns

    @property
    def parts(self) -> Tensor:
        """Each part on its own, in the model's units: shape (parts, values of `part_schema`)."""
        return self.chain().parts()[0]

    @property
    def part_schema(self) -> Schema:
        """The form of one part: that of a sample, or else of a patch or a row of features."""
        return self.chain().parts()[1]

    @property
    def components(self) -> Tensor:
        """The parts in the user's units, if they are whole samples: samples ≈ codes @ components + intercept."""
        parts, schema = self.chain().parts()
        return self.scaler.in_user_units(parts) if schema == self.schema else parts

    @property
    def intercept(self) -> Tensor:
        """A sample that has no part, in the user's units, shape (features,)."""
        decoded = self.decode({"codes": self.basis.new_zeros(1, len(self.basis))})
        return torch.zeros_like(self.parts[0]) if decoded is None else self.scaler.inverse(decoded[0].double())

    @property
    def class_weights(self) -> Tensor | None:
        """How much each part speaks for each class, shape (parts, classes), if the head can say."""
        return self.chain().class_weights()

    @property
    def explains(self) -> Explains:
        """What the trained model can explain."""
        return self.chain().explains()

    @torch.no_grad()
    def explain(self, samples: Tensor, rivals: Tensor | None = None) -> Outputs:
        """Return the usual outputs for `samples`, and the reasons for each one's class if the head can give any.

        Args:
            samples: A batch.
            rivals: For each sample, a class to take the runner-up's place, such as the true one.

        Returns:
            "predicted" and "rival" are the two classes, and "margin" is the logarithm of the ratio of their
            probabilities. The terms that add up to it depend on the head. For images they are "contributions" (samples,
            rank), by part, with a "bias" or a term for "brightness"; "evidence" gives the same by place. For a table
            they are "by_value" and "by_parts" (samples, features), with a "bias".
        """
        with inference(self):
            return self.chain().explain(self.rows(samples), rivals)

    @torch.no_grad()
    def prediction(self, samples: Tensor) -> Outputs:
        if is_overridden("infer", self, Factorization) or is_overridden("forward", self, Factorization):
            return self(samples)
        with inference(self):
            return self.chain().predict(self.rows(samples), self.gives_reasons)

    def infer(self, rows: Tensor) -> Outputs:
        return self.chain()(rows)

    def decode(self, outputs: Outputs) -> Tensor | None:
        return self.chain().decode(outputs["codes"])

    def errors(self, rows: Tensor, outputs: Outputs) -> Tensor | None:
        if not rows.is_sparse:
            return super().errors(rows, outputs)
        factors = self.chain().linear_factors()
        return None if factors is None else coding.squared_errors(rows, outputs["codes"], *factors)

    @property
    def is_its_chain(self) -> bool:
        """Whether the `chain` gives the model's answers, which it does not if a subclass factorizes in its own way."""
        return not any(is_overridden(name, self, Factorization) for name in ("infer", "training_batch"))

    def unexplained_errors(self, rows: Tensor, outputs: Outputs | None) -> Tensor:
        if not self.is_its_chain:
            return super().unexplained_errors(rows, outputs)
        return self.chain().errors(rows, self.infer(rows) if outputs is None else outputs)

    def fit_familiarity(self) -> None:
        if not self.is_its_chain:  # Otherwise it goes by the parts, and is fitted with the head.
            super().fit_familiarity()

    def _fit_held_out_errors(self) -> None:
        last, chain = self.features.last, self.chain()
        if isinstance(last, LocalFeatures):
            data = self.training_set().through(self.features.before_last)
            if (errors := last.held_out_errors(data)) is not None:
                self.familiarity.fit_errors(errors)
        elif self._drawn is not None and (drawn := self._drawn.all_gather()):
            samples, codes = self.fit_ranges(drawn[0]), drawn[1].to(self.device)
            errors, (rows, _, offset) = chain.errors(samples, {"codes": codes}), chain.fitted_rows(samples)
            distances = (rows - cells.means(rows).to(rows)).square_().nansum(dim=1)
            codes = functional.pad(codes, (0, int(offset is not None)), value=1).unflatten(1, (self.head.blocks, -1))
            fraction = len(rows) / sum(distributed.all_gather(self._drawn.seen))
            held_out = held_out_errors(errors, codes, chain.coder.objective.alpha, fraction, distances)
            self.familiarity.fit_errors(held_out, distances.mean())

    def build(self) -> None:
        if self.class_weight is not None and not self.head.classifies:
            raise InputError(f"class_weight is for classifiers, and this {type(self).__name__} gives no classes.")
        class_weights.check_names(self.class_weight, self.schema.class_names)
        self._row_width, self.calibration = build_pieces(self.features, self.head, self.schema, self.rank)

    def training_set(self) -> TrainingSet:
        """During a fit, return the scaled training data."""
        epoch = self.current_epoch if self.is_initialized else None
        return TrainingSet(self.indexed_batches, self.training_data, self.seed, epoch)

    def training_batch(self, rows: Tensor, labels: Tensor | None, first: int) -> Batch:
        """Return what is factorized for a batch of `rows` and `labels`, whose first sample has the index `first`."""
        batch = self.features.last.training_batch(self.features.before_last(rows), first, self.training_set())
        return batch if labels is None else self.head.training_batch(batch, labels)

    def initialize(self) -> None:
        self.features.fit(self.training_set())

    def add_training_error(self, statistics: Statistics, errors: Tensor) -> None:
        """Log the error of an epoch's codes, from all processes' `statistics` and each column's squared `errors`."""
        if distributed.rank() > 0:
            return
        columns = (errors, statistics.squares, statistics.known)
        error, size, known = (values[: self.width - self.head.columns].sum() for values in columns)
        if self.features.change_nothing and not is_overridden("training_batch", self, Factorization):
            self.metrics.add_error(error, size, known, self.scaler.unit)
        else:
            self.metrics.add_ratio("features_error", error, size)

    def end_epoch(self) -> None:
        """Tell the head that the basis has changed."""
        self.head.end_epoch()
        self._head_is_stale, self._drawn = True, self._draw

    @torch.no_grad()
    def fit_head(self) -> None:
        """During a fit, bring the head and its calibration up to date with the basis. That never changes the basis."""
        if not self._head_is_stale or self.trainer.state.fn != "fit":
            return
        with activity("Fitting the head"), torch.autocast(self.device.type, enabled=False):
            held_out = self.head.fit(self.training_set(), self.encoder())
            if self.is_its_chain:
                self._fit_held_out_errors()
        self._head_is_stale = False
        if self.calibration is not None:
            self._calibrate(self.calibration, held_out)

    def _calibrate(self, calibration: Calibration, held_out: HeldOut | None) -> None:
        counts = self.training_data.class_counts(self.schema.classes)
        if held_out is None:
            calibration.bias.zero_()
        else:
            calibration.fit(*held_out, counts)
        calibration.weigh(class_weights.by_class(self.class_weight, self.schema.class_names, counts))
        if held_out is not None and distributed.rank() == 0:
            scores, labels = held_out
            hits = calibration(scores.to(self.device)).argmax(dim=1).cpu() == labels.cpu()
            self.metrics.add_ratio("held_out_accuracy", hits.sum(), len(labels))

    def setup(self, stage: str) -> None:
        if stage == "fit":
            check_rank(self.rank, self.trainer.strategy.root_device)
        super().setup(stage)

    def on_fit_start(self) -> None:
        super().on_fit_start()
        if self.trainer.checkpoint_callbacks:
            self._described()  # What cannot be saved is refused before an epoch is spent.
        self._fit.close()  # An earlier fit may have failed.
        self._fit.enter_context(self.features.fitting())
        self._head_is_stale = not self.head.is_fitted

    def on_train_epoch_start(self) -> None:
        super().on_train_epoch_start()
        self.head.begin_epoch(self.training_set())
        self._draw = Draw(self.schema.features, self.seed)

    def observe(self, samples: Tensor, first: int, outputs: Outputs) -> None:
        if self._draw is not None and "codes" in outputs:
            self._draw.add(first, samples, outputs["codes"])

    def on_train_batch_end(self, outputs: Any, batch: Any, batch_idx: int) -> None:
        if ends_epoch(self.trainer, batch_idx) and (self.trainer.should_stop or is_last_epoch(self.trainer)):
            self.fit_head()  # Before the callbacks look at the model, when the epoch ends.
        super().on_train_batch_end(outputs, batch, batch_idx)

    def on_validation_start(self) -> None:
        self.fit_head()

    def on_train_end(self) -> None:
        self.fit_head()
        self.head.end_fit()
        self._draw = self._drawn = None
        self._fit.close()
        super().on_train_end()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if self.trainer.should_stop:  # Early stopping may have decided since `on_train_epoch_end`.
            self.fit_head()
            checkpoint["state_dict"] = self.state_dict()
        super().on_save_checkpoint(checkpoint)
        checkpoint["qnbmf"]["pieces"] = self._described()

    def _described(self) -> dict[str, Any]:
        return {name: checkpoints.describe_pieces(own) for name, own in self.given.items()}
