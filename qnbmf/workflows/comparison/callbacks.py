"""What records a run's metrics, epoch by epoch, and its model."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback
from lightning.pytorch.loggers import Logger

from qnbmf.annealers.timing import clock
from qnbmf.callbacks import LastCheckpoint
from qnbmf.integration.records import recorder_of
from qnbmf.metrics import Metrics
from qnbmf.spending.recorder import Moment, Recorder


class History(Logger):
    """Keeps what a model logs. Our models log against the epoch."""

    name = "history"
    version = 0

    def __init__(self) -> None:
        self.epochs: defaultdict[int, dict[str, float]] = defaultdict(dict)

    def log_hyperparams(self, *_: Any, **__: Any) -> None:
        """Keep nothing: the run's config holds them."""

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        if "epoch" in metrics or step is not None:
            values = {name: float(value) for name, value in metrics.items() if name != "epoch"}
            self.epochs[int(metrics.get("epoch", step or 0))].update(values)


class EpochTest(Callback):
    """Scores the test set after each epoch, apart from validation, so that nothing in training can depend on it."""

    def __init__(self) -> None:
        self.seconds = 0.0

    @torch.no_grad()
    def on_train_epoch_end(self, trainer: Any, model: Any) -> None:
        model.on_validation_start()  # A model with a read-out fits it here.
        began, of_training, model.metrics = clock(), model.metrics, Metrics()
        model.eval()
        model.batch_start, recorder = 0, recorder_of(model) or Recorder()
        between, recorder.moment = recorder.moment, Moment("test", trainer.current_epoch)
        for batch in trainer.datamodule.test_dataloader():
            rows, labels = model.rows_and_labels(batch)
            model.score(rows, labels, model.infer(rows))
            model.batch_start += len(rows)
        recorder.moment = between
        metrics = {f"test/{name}": value for name, value in model.metrics.compute().items()}
        model.metrics = of_training
        model.train()
        for logger in trainer.loggers:  # Not through `model.log`, where early stopping would see them.
            logger.log_metrics(metrics, trainer.current_epoch)
        self.seconds += clock() - began


class FinalCheckpoint(LastCheckpoint):
    """Saves `model.ckpt` once, after the last epoch. A comparison continues by whole runs."""

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        pass

    def on_train_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        pass

    def on_train_end(self, trainer: Any, pl_module: Any) -> None:
        trainer.save_checkpoint(Path(self.folder or ".") / "model.ckpt", weights_only=False)
