"""What all models share: sizes from the data, scaling, metrics and checkpoints."""

import contextlib
import dataclasses
import warnings
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from lightning.pytorch import Callback, LightningModule
from lightning.pytorch.cli import OptimizerCallable
from torch import Tensor
from torch.optim import Optimizer

from qnbmf import cells, checkpoints, distributed, migrations
from qnbmf.chain import Outputs as Outputs
from qnbmf.errors import InputError, check_at_least
from qnbmf.familiarity import NO_REFERENCE, Assessment, Draw, Familiarity
from qnbmf.integration import logs, paid, resuming, trainer_settings
from qnbmf.integration.batches import TrainingData, unpack
from qnbmf.metrics import Metrics
from qnbmf.predictor import Inlet
from qnbmf.preprocessing import outliers
from qnbmf.preprocessing.checking import check_labels
from qnbmf.preprocessing.scaling import Scaler, Scaling, check_sign
from qnbmf.qubo import derive_seed
from qnbmf.schema import Schema, resolve_seed
from qnbmf.spending import Cost, Meter


class Model(LightningModule, ABC):
    """The base of every model. A subclass implements `build`, `infer` and `training_step`.

    Samples come in the user's units and shape. *Rows* are samples flattened and scaled.

    Args:
        scaling: How samples are scaled, such as "auto", "max", "columns", "minmax" or "none". It is fitted on the
            training data, and saved with the model.
        seed: The source of all randomness. By default, the seed given to `seed_everything`, else 0.

    Attributes:
        metrics: Collects what is logged for the epoch and the stage under way.
        notes: What a user should know about the last fit, such as an outlier in the training data.
        batch_start: The index of the first sample of the batch under way, among this process's samples of its stage.
        training_data: During a fit, makes extra passes over the data.
    """

    # Whether an epoch only adds up sums. Our datamodules then send large batches, always in the same order.
    sums_over_epoch: ClassVar[bool] = False
    takes_autocast: ClassVar[bool] = False
    # Arguments that stay out of the hyperparameters, so that no checkpoint can choose them.
    unsaved: ClassVar[tuple[str, ...]] = ("annealer", "optimizer", "penalty")
    needs_labels = False
    needs_nonnegative = False
    gives_reasons = False  # Whether a `prediction` includes the reasons for its decisions, if it can.
    takes_missing = False
    takes_sparse = False  # Whether a batch may stay a sparse tensor.

    schema: Schema
    scaler: Scaler
    familiarity: Familiarity
    make_optimizer: OptimizerCallable

    def __init__(self, scaling: Scaling = "max", seed: int | None = None) -> None:
        super().__init__()
        self.scaling, self.seed = scaling, resolve_seed(seed)
        check_at_least(0, seed=self.seed)
        self.save_hyperparameters(ignore=list(self.unsaved))
        self.hparams.update({name: checkpoints.plain(value) for name, value in self.hparams.items()}, seed=self.seed)
        self.is_initialized = False
        self.missing_allowed = False
        self.notes: list[str] = []
        self.training_data = TrainingData(self, self.sums_over_epoch)
        self.batch_start = self._batch_stop = 0
        self.metrics = Metrics()
        self._collected: defaultdict[tuple[str, int], Metrics] = defaultdict(Metrics)  # By stage and loader.
        self._saved_optimizer: dict[str, Any] | None = None
        self.register_load_state_dict_pre_hook(_size_from_state_dict)

    @abstractmethod
    def build(self) -> None:
        """Create the weights, sized by `self.schema`. torch's generator is seeded meanwhile."""

    def initialize(self) -> None:
        """Set the weights from `training_batches`, once, before the first epoch."""

    @abstractmethod
    def infer(self, rows: Tensor) -> Outputs:
        """Return the outputs for `rows`, shape (samples, features)."""

    def decode(self, outputs: Outputs) -> Tensor | None:
        """Return the rows as `outputs` explain them, if the model can."""
        return None

    def errors(self, rows: Tensor, outputs: Outputs) -> Tensor | None:
        """Return the squared error of each of `rows` over its known cells, if the model can `decode` its `outputs`."""
        decoded = self.decode(outputs)
        return None if decoded is None else (rows - decoded).square_().nansum(dim=1)

    def score(self, rows: Tensor, labels: Tensor | None, outputs: Outputs) -> None:
        """Add one batch of `rows`, with their `labels` and `outputs`, to `self.metrics`."""
        if "probabilities" in outputs and labels is not None:
            self.metrics.add_predictions(outputs["probabilities"], labels)
        if (errors := self.errors(rows, outputs)) is not None:
            values = cells.stored(rows)
            size, known = values.square().nansum(dtype=torch.float64), rows.numel() - values.isnan().sum()
            self.metrics.add_error(errors.double().sum(), size, known, self.scaler.unit)
            self.metrics.add_codes(outputs["codes"])

    @property
    def meter(self) -> Meter | None:
        """The meter of the paid service that the model calls, if it calls one. By default, its annealer's."""
        return getattr(getattr(self, "annealer", None), "meter", None)

    def cost(self, samples: int, stage: paid.Stage) -> Cost:
        """Return the most paid work for a batch of `samples` in `stage`. Only a model with a `meter` is asked."""
        raise InputError(f"{type(self).__name__} calls a paid service, and must implement `cost` to estimate the work.")

    @property
    def takes_float64(self) -> bool:
        """Whether the model works in float64, so that batches should not be rounded to float32."""
        return self.dtype == torch.float64

    @property
    def centres_samples(self) -> bool:
        """Whether the model subtracts a level from its samples, whose digits should not be rounded away before."""
        return hasattr(self, "scaler") and self.scaler.subtracts

    def forward(self, samples: Tensor) -> Outputs:
        """Return the outputs for a batch of samples."""
        with inference(self):
            return self.infer(self.rows(samples))

    @torch.no_grad()
    def reconstruct(self, samples: Tensor, outputs: Outputs | None = None) -> Tensor:
        """Return `samples` as the model explains them, in their units and shape, with missing cells filled in.

        `outputs` are the model's for these samples, if they are at hand. That spares the H step.
        """
        with inference(self):
            decoded = self.decode(self(samples) if outputs is None else outputs)
        if decoded is None:
            raise InputError(f"{type(self).__name__} does not reconstruct samples.")
        return self.scaler.inverse(decoded, self.unscaled_rows(samples)).reshape(samples.shape)

    @torch.no_grad()
    def assess(self, samples: Tensor, outputs: Outputs | None = None) -> Assessment:
        """Return how familiar `samples` are: what the model leaves unexplained, and which are unusual.

        `outputs` are the model's for these samples, if they are at hand. That spares the H step.
        """
        with inference(self):
            if not self.familiarity.is_fitted:
                raise InputError(NO_REFERENCE)
            values = self.unscaled_rows(samples)
            return self.familiarity(values, self.unexplained_errors(self.scaler(values), outputs))

    def unexplained_errors(self, rows: Tensor, outputs: Outputs | None) -> Tensor:
        """Return the squared error that `assess` goes by, for `rows` with any `outputs`. Here, that of the mean row."""
        return self.familiarity.distances(rows)

    def fit_familiarity(self) -> None:
        """Before the first epoch, measure what `assess` compares new samples with."""
        draw, first = Draw(self.schema.features, self.seed), self.training_data.first
        for samples, _ in self.training_data:
            draw.add(first + draw.seen, samples)
        if drawn := draw.all_gather():
            self.familiarity.fit_centre(self.fit_ranges(drawn[0]))

    def fit_ranges(self, samples: Tensor) -> Tensor:
        """Take the usual range of each of a table's columns from some training `samples`, and return their rows."""
        values = self.unscaled_rows(samples)
        if not self.schema.is_image:
            self.familiarity.fit_ranges(values, outliers.clamped(values, self.scaler.limits))
        return self.scaler(values)

    def adopt(self, schema: Schema) -> None:
        """Size the model for data of `schema`."""
        if self.needs_labels and schema.classes < 2:
            raise InputError(f"{type(self).__name__} needs labels of two or more classes, not {schema.classes}.")
        check_sign(self.scaling, self.needs_nonnegative)
        self.schema = schema
        self.missing_allowed |= schema.has_missing
        self.scaler, self.familiarity = Scaler(self.scaling, schema), Familiarity()
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(derive_seed(self.seed))
            self.build()
        self.to(self.device, torch.float64 if self.takes_float64 else None)

    @property
    def inlet(self) -> Inlet:
        """The samples that the model takes."""
        if not hasattr(self, "schema"):
            raise _not_trained(self)
        nonnegative = self.needs_nonnegative and not self.scaler.shifts
        missing = self.missing_allowed and self.takes_missing
        return Inlet(self.schema, nonnegative, missing, self.takes_sparse, self.takes_float64, self.centres_samples)

    def unscaled_rows(self, samples: Tensor) -> Tensor:
        """Check and flatten `samples`, and make them floats."""
        return self.inlet(samples, self.device)

    def rows(self, samples: Tensor) -> Tensor:
        """Check, flatten and scale `samples`."""
        rows = self.unscaled_rows(samples)
        return self.scaler(rows)

    def rows_and_labels(self, batch: Any) -> tuple[Tensor, Tensor | None]:
        """Return a batch's rows, and its labels if it has any."""
        samples, labels = unpack(batch)
        rows = self.rows(samples)
        if labels is not None and self.needs_labels:
            check_labels(labels, self.schema)
        return rows, None if labels is None else labels.to(self.device)

    def training_batches(self) -> Iterator[tuple[Tensor, Tensor | None]]:
        """Make an extra pass over this process's training data, as rows and labels."""
        for samples, labels in self.training_data:
            if labels is None and self.needs_labels:
                raise InputError(f"{type(self).__name__} needs labels to train.")
            yield self.rows_and_labels(samples if labels is None else (samples, labels))

    def setup(self, stage: str) -> None:
        trainer_settings.check_hardware(self.trainer)
        distributed.use(process_group(self))
        self.trainer.num_sanity_val_steps = 0  # It would spend annealer calls on a model that has learnt nothing.
        self.training_data, self._saved_optimizer = TrainingData(self, self.sums_over_epoch), None
        self._collected.clear()
        stated: Schema | None = getattr(getattr(self.trainer, "datamodule", None), "schema", None)
        if isinstance(stated, Schema) and stated.has_missing:
            if not self.takes_missing:
                raise InputError(f"The data has missing cells, which {type(self).__name__} cannot take. NBMF can.")
            self.missing_allowed = True
        if stage == "fit" and not hasattr(self, "schema"):
            self.adopt(stated if isinstance(stated, Schema) else self.training_data.infer_schema())

    def teardown(self, stage: str) -> None:
        self.batch_start = 0
        distributed.use(None)

    def configure_callbacks(self) -> list[Callback]:
        return paid.guards(self.trainer, self) + logs.comparable_logs(self.trainer)

    def configure_optimizers(self) -> Optimizer:
        return self.make_optimizer(self.parameters())

    def on_fit_start(self) -> None:
        if self._saved_optimizer:
            resuming.keep_own_settings(self.trainer.optimizers[0], self._saved_optimizer)

    @torch.no_grad()
    def on_train_start(self) -> None:
        if self.is_initialized:
            return

        def unscaled() -> Iterator[Tensor]:
            return (self.unscaled_rows(samples) for samples, _ in self.training_data)

        self.scaler.fit(unscaled)
        notes = outliers.describe(unscaled(), self.scaler.limits, self.schema, self.training_data.ids)
        self.notes = [note for theirs in distributed.all_gather(notes) for note in theirs]
        self.initialize()
        self.fit_familiarity()
        self.is_initialized = True

    def on_train_epoch_start(self) -> None:
        self.metrics = self._collected["train", 0] = Metrics()

    def on_train_epoch_end(self) -> None:
        self._log("train", 1)

    def on_fit_end(self) -> None:
        if not self.is_initialized and self.trainer.current_epoch:
            warnings.warn(
                f"This {type(self).__name__} is not trained: the Trainer had used up its epochs.", stacklevel=2
            )

    def validation_step(self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0) -> Outputs:
        with inference(self):
            self.metrics = self._collected["test" if self.trainer.testing else "val", dataloader_idx]
            rows, labels = self.rows_and_labels(batch)
            self._note_batch(batch_idx, len(rows))
            outputs = self.infer(rows)
            self.score(rows, labels, outputs)
        return outputs

    def test_step(self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0) -> Outputs:
        return self.validation_step(batch, batch_idx, dataloader_idx)

    def predict_step(self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0) -> Outputs:
        samples, _ = unpack(batch)
        self._note_batch(batch_idx, len(samples))
        return self.prediction(samples)

    def prediction(self, samples: Tensor) -> Outputs:
        """Return what `Trainer.predict` gives for a batch of `samples`: the outputs, and any that only files need."""
        return self(samples)

    def _note_batch(self, batch_index: int, samples: int) -> None:
        self.batch_start = self._batch_stop if batch_index else 0
        self._batch_stop = self.batch_start + samples

    def on_validation_epoch_end(self) -> None:
        self._log("val", len(self.trainer.num_val_batches))
        self.metrics = self._collected["train", 0]

    def on_test_epoch_end(self) -> None:
        self._log("test", len(self.trainer.num_test_batches))

    def _log(self, stage: str, loaders: int) -> None:
        values: dict[str, float] = {}
        for loader in range(loaders):
            suffix = f"/dataloader_idx_{loader}" if loaders > 1 else ""
            own = self._collected.pop((stage, loader), Metrics()).compute()
            values |= {f"{stage}/{name}{suffix}": value for name, value in own.items()}
        if not self.trainer.barebones:
            self.log_dict(values, add_dataloader_idx=False, sync_dist=distributed.world_size() > 1)

    @property
    def hparams_initial(self) -> Any:
        """What loggers record: the arguments as plain data, with the seed that was used."""
        return self.hparams

    def get_extra_state(self) -> Tensor:
        schema = getattr(self, "schema", None)
        facts = {"schema": schema, "scaling": self.scaling, "trained": self.is_initialized}
        return checkpoints.pack(facts | {"format": checkpoints.FORMAT_VERSION})

    def set_extra_state(self, state: Tensor) -> None:
        self.is_initialized = checkpoints.unpack(state)["trained"]

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        optimizers = self.trainer.optimizers or [self.make_optimizer(self.parameters())]
        checkpoint["qnbmf"] = {
            "format": checkpoints.FORMAT_VERSION,
            "model": type(self).__name__,
            "schema": dataclasses.asdict(self.schema),
            "optimizer": checkpoints.describe_optimizer(optimizers[0]),
        }

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        record = checkpoints.record(checkpoint)
        if record["model"] != type(self).__name__:
            raise InputError(f"The checkpoint holds a {record['model']}, not a {type(self).__name__}.")
        _check_schema(self, saved := Schema(**record["schema"]))
        self.adopt(saved)
        try:
            self.load_state_dict(checkpoint["state_dict"], strict=self.strict_loading)
        except RuntimeError as error:
            details = " ".join(str(error).split()[5:])
            raise InputError(
                f"The checkpoint does not fit these settings: {details} Use the settings that it was trained with."
            ) from error
        if not checkpoints.are_numbers(self):
            raise InputError("The checkpoint holds weights that are not numbers: its fit diverged. Use an earlier one.")
        self._saved_optimizer = record["optimizer"]
        self.last_trained_epoch = logs.last_epoch(checkpoint)

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls, checkpoint_path: str | Path, map_location: str | torch.device = "cpu", **overrides: Any
    ) -> Self:
        """Return the model in a checkpoint. `Model.load_from_checkpoint` opens that of any model.

        Unlike Lightning's method, this imports nothing that the file names.

        Args:
            checkpoint_path: The file.
            map_location: The device for the model.
            **overrides: Arguments in place of the saved ones. The annealer is the default one unless it is given here.
        """
        overrides.pop("weights_only", None)  # It always is.
        return checkpoints.restore(checkpoints.read(checkpoint_path), cls, **overrides).to(map_location).eval()


def process_group(model: Model) -> Any:
    """Return the processes that share the model's run: all, if its Trainer has several, and else None."""
    return torch.distributed.group.WORLD if model.trainer.world_size > 1 else None


def _not_trained(model: Model) -> InputError:
    return InputError(f"This {type(model).__name__} is not trained. Fit it with a new Trainer, or load a checkpoint.")


def inference(model: Model) -> contextlib.AbstractContextManager[Any]:
    """Refuse a model that is not trained, and else return the context for its arithmetic."""
    if not model.is_initialized:
        raise _not_trained(model)
    return contextlib.nullcontext() if model.takes_autocast else torch.autocast(model.device.type, enabled=False)


def _check_schema(model: Model, saved: Schema) -> None:
    own = getattr(model, "schema", saved)
    if (own.features, own.class_names) != (saved.features, saved.class_names):
        raise InputError(
            f"The checkpoint was trained on {saved.features} features and classes {list(saved.class_names)}; "
            f"the data has {own.features} and {list(own.class_names)}."
        )


def _size_from_state_dict(model: Model, state_dict: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """Give a new model the weights that `state_dict` is about to fill."""
    packed = state_dict.get(f"{prefix}_extra_state")
    if packed is None or (facts := checkpoints.unpack(packed))["schema"] is None:
        return
    if facts["scaling"] != model.scaling:
        raise InputError(f"The weights were trained with scaling={facts['scaling']!r}, not {model.scaling!r}.")
    _check_schema(model, saved := Schema(**facts["schema"]))
    if getattr(model, "schema", None) != saved:
        model.adopt(saved)
    if "format" not in facts:
        old = {name.removeprefix(prefix): state_dict.pop(name) for name in list(state_dict) if name.startswith(prefix)}
        migrations.upgrade_weights(old, model.state_dict(), model.hparams)
        state_dict.update({prefix + name: values for name, values in old.items()})
