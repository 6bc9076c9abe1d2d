"""The callback that keeps a run's record beside it, and ties each call to its stage and epoch."""

import contextlib
import itertools
import sys
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer

from qnbmf.spending import Recorder
from qnbmf.spending.recorder import RUN_FILE, Moment


def recorder_of(model: LightningModule) -> Recorder | None:
    """Return the recorder of a model's annealer or backend, if that keeps a record."""
    return getattr(getattr(model, "annealer", None) or getattr(model, "backend", None), "recorder", None)


class RecordCalls(Callback):
    """A model that keeps a record adds this to any Trainer. Give one instance to several Trainers to share a record.

    Another run's file is left alone: this one is then numbered, as in `record-v1.sqlite`. The record of a resumed fit
    begins with that of the fit that it goes on from.

    Args:
        folder: Where to write. By default, the logger's folder for this run.
    """

    def __init__(self, folder: str | Path | None = None) -> None:
        self.folder = folder
        self.path: Path | None = None  # Set once a stage has begun.
        self._earlier: Path | None = None

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        if self.path:
            checkpoint["record"] = {"path": str(self.path), "call": Recorder(self.path).latest_call()}

    def on_load_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        if trainer.state.fn == "fit" and "record" in checkpoint:
            named, call = Path(checkpoint["record"]["path"]), checkpoint["record"]["call"]
            moved = Path(trainer.ckpt_path or ".").resolve().parent.parent / named.name  # Along with its run.
            self._earlier = next((path for path in (named, moved) if Recorder(path).holds(call)), None)
            if call and not self._earlier and trainer.is_global_zero:
                print(f"The record {named} is gone, so this run's lacks the earlier epochs.", file=sys.stderr)

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, *_: Any, **__: Any) -> None:
        self._enter(trainer, pl_module, "train", 0)  # Training counts the samples of all processes by itself.

    def on_validation_batch_start(self, trainer: Trainer, pl_module: LightningModule, *_: Any, **__: Any) -> None:
        self._enter(trainer, pl_module, "val", _first_sample(trainer, trainer.val_dataloaders))

    def on_test_batch_start(self, trainer: Trainer, pl_module: LightningModule, *_: Any, **__: Any) -> None:
        self._enter(trainer, pl_module, "test", _first_sample(trainer, trainer.test_dataloaders))

    def on_predict_batch_start(self, trainer: Trainer, pl_module: LightningModule, *_: Any, **__: Any) -> None:
        self._enter(trainer, pl_module, "predict", _first_sample(trainer, trainer.predict_dataloaders))

    def _between_batches(self, trainer: Trainer, pl_module: LightningModule, *_: Any, **__: Any) -> None:
        self._enter(trainer, pl_module, "other", None)

    on_train_start = on_train_epoch_start = on_validation_start = on_test_start = on_predict_start = _between_batches
    on_train_batch_end = on_validation_batch_end = on_test_batch_end = on_predict_batch_end = _between_batches

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if recorder := recorder_of(pl_module):
            recorder.beside_run, recorder.moment = None, Moment()

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self.teardown(trainer, pl_module, "")

    def _enter(self, trainer: Trainer, pl_module: LightningModule, stage: str, first_sample: int | None) -> None:
        if not (recorder := recorder_of(pl_module)):
            return
        if self.path is None and not recorder.chosen:
            folder = Path(self.folder or trainer.log_dir or ".").resolve()
            self.path = trainer.strategy.broadcast(self._begin(folder, trainer) if trainer.is_global_zero else None)
        epoch = trainer.current_epoch if trainer.state.fn == "fit" else None
        recorder.beside_run, recorder.moment = self.path, Moment(stage, epoch, first_sample)

    def _begin(self, folder: Path, trainer: Trainer) -> Path:
        earlier = self._earlier
        if earlier and earlier.parent == folder:
            return earlier
        recorder = Recorder(_claimed(folder))
        recorder.check()
        if earlier:
            recorder.continue_from(earlier, trainer.current_epoch)
        return recorder.path


def _first_sample(trainer: Trainer, loader: Any) -> int | None:
    """Return the index of this process's first sample. With several processes, only our own loaders can tell."""
    return 0 if trainer.world_size == 1 else getattr(getattr(loader, "sampler", None), "first", None)


def _claimed(folder: Path) -> Path:
    """Create the first of a record's names that is free in `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    first = folder / RUN_FILE
    for path in itertools.chain([first], (first.with_stem(f"{first.stem}-v{n}") for n in itertools.count(1))):
        with contextlib.suppress(FileExistsError):
            path.touch(exist_ok=False)
            break
    return path
