"""The callbacks that a model with a paid service adds to any Trainer: an estimate, a record, a checkpoint."""

import contextlib
import math
import uuid
from collections import Counter
from typing import Any, Literal, TypeAlias

from lightning.pytorch import Callback, Trainer

from qnbmf import distributed
from qnbmf.integration.batches import extra_pass
from qnbmf.integration.records import RecordCalls, recorder_of
from qnbmf.integration.saving import LastCheckpoint
from qnbmf.spending import Cost

Stage: TypeAlias = Literal["training", "evaluation", "read-out"]


def guards(trainer: Any, model: Any) -> list[Callback]:
    """Return the callbacks that `model` needs, and `trainer` still lacks."""
    needed: dict[type, Any] = {Estimate: Estimate, LastCheckpoint: StopCheckpoint} if model.meter else {}
    if recorder_of(model):
        needed[RecordCalls] = RecordCalls
    return [make() for kind, make in needed.items() if not any(isinstance(c, kind) for c in trainer.callbacks)]


class Estimate(Callback):
    """Prints the paid work of a stage before its first call. A dry run ends here, before any checkpoint is written."""

    def on_train_start(self, trainer: Trainer, model: Any) -> None:
        if not getattr(model, "meter", None):
            return
        batches, checks, every = trainer.num_training_batches, 0, trainer.check_val_every_n_epoch or 1
        remaining = _remaining_epochs(trainer, 1 if model.sums_over_epoch else batches)
        endless = math.isinf(remaining)
        epochs = range(every) if endless else range(trainer.current_epoch, trainer.current_epoch + int(remaining))
        sizes = Counter(len(samples) for samples, _ in model.training_data)
        stages = {"training": _cost(model, sizes, "training") * len(epochs)}
        if trainer.enable_validation:
            trainer.validating = True  # Lightning opens these loaders only in the first epoch that needs them.
            trainer.fit_loop.epoch_loop.val_loop.setup_data()
            trainer.training = True
        if trainer.enable_validation and any(trainer.num_val_batches):
            checks = sum((epoch + 1) % every == 0 for epoch in epochs)
            if trainer.val_check_batch and trainer.val_check_batch != batches and math.isfinite(batches):
                checks = int(checks * batches // trainer.val_check_batch)
            stages["validation"] = _evaluation(model, trainer.val_dataloaders, trainer.num_val_batches) * checks
        if (once := _cost(model, sizes, "read-out")) != Cost():  # It is fitted for each validation, and at the end.
            stages["read-out"] = once * (checks + (not checks or epochs.stop % every != 0))
        span = f"{len(epochs)} epoch{'s' * (len(epochs) != 1)}"
        _announce(trainer, model, stages, f", for every {span} of a run without end" if endless else f", for {span}")

    def on_validation_start(self, trainer: Trainer, model: Any) -> None:
        if trainer.state.fn != "fit":
            self._stage(trainer, model, "validation", trainer.val_dataloaders, trainer.num_val_batches)

    def on_test_start(self, trainer: Trainer, model: Any) -> None:
        self._stage(trainer, model, "test", trainer.test_dataloaders, trainer.num_test_batches)

    def on_predict_start(self, trainer: Trainer, model: Any) -> None:
        self._stage(trainer, model, "prediction", trainer.predict_dataloaders, trainer.num_predict_batches)

    def _stage(self, trainer: Trainer, model: Any, stage: str, loaders: Any, limits: Any) -> None:
        if getattr(model, "meter", None):
            _announce(trainer, model, {stage: _evaluation(model, loaders, limits)})


def _remaining_epochs(trainer: Trainer, steps_per_epoch: float) -> float:
    by_epochs = math.inf if trainer.max_epochs in (None, -1) else (trainer.max_epochs or 0) - trainer.current_epoch
    if trainer.max_steps < 0:
        return by_epochs
    steps = (trainer.max_steps - trainer.global_step) * trainer.accumulate_grad_batches
    return min(by_epochs, max(1, math.ceil(steps / steps_per_epoch)))


def _evaluation(model: Any, loaders: Any, limits: list[Any]) -> Cost:
    """Return the cost of one pass over a stage's loaders: one, or a list or a dictionary of them."""
    if isinstance(loaders, dict):
        loaders = list(loaders.values())
    passes = zip(loaders if isinstance(loaders, list | tuple) else [loaders], limits, strict=True)
    sizes = Counter(len(samples) for loader, limit in passes for samples, _ in extra_pass(model, loader, limit))
    return _cost(model, sizes, "evaluation")


def _cost(model: Any, sizes: Counter[int], stage: Stage) -> Cost:
    """Return the cost of batches of the given `sizes`."""
    return sum((model.cost(samples, stage) * count for samples, count in sizes.items()), Cost())


def _announce(trainer: Trainer, model: Any, stages: dict[str, Cost], note: str = "") -> None:
    everyone = distributed.all_gather(stages)
    whole = {name: sum((theirs.get(name, Cost()) for theirs in everyone), Cost()) for name in stages}
    model.meter.processes = len(everyone)
    model.meter.announce(whole, note, show=trainer.is_global_zero)


class StopCheckpoint(LastCheckpoint):
    """For a Trainer without `LastCheckpoint`: a file of its own, which remains only if the fit is cut short."""

    def on_train_start(self, trainer: Trainer, model: Any) -> None:
        self.name = f"stopped-{trainer.strategy.broadcast(uuid.uuid4().hex[:8])}.ckpt"
        super().on_train_start(trainer, model)

    def on_train_end(self, trainer: Trainer, model: Any) -> None:
        self.path = None
        if trainer.is_global_zero:
            (self._folder / self.name).unlink(missing_ok=True)
            with contextlib.suppress(OSError):  # It stays if it holds other checkpoints.
                self._folder.rmdir()
