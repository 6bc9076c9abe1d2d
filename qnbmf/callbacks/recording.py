"""Callbacks that gather what the report shows."""

from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback, Trainer

from qnbmf.integration.batches import unpack
from qnbmf.models import NBMF
from qnbmf.models.base import Outputs
from qnbmf.report.findings import Replay
from qnbmf.report.usage import Usage

_MOST_FRAMES = 16
_MOST_CELLS = 2**24  # In all frames together.


class ReplayRecorder(Callback):
    """Keeps a factorization's parts as they change, in `replay`. Early epochs change most, and get the most frames."""

    def __init__(self) -> None:
        self.replay, self._epochs = Replay(), 1

    def on_train_start(self, trainer: Trainer, model: Any) -> None:
        if isinstance(model, NBMF):
            self.replay.subset_steps = model.settings.search.subset_steps
            model.watch_subsets = lambda step, error: self._record(model, step, error)
        self._epochs = self.replay.subset_steps + max(1, trainer.max_epochs or 0)

    def on_train_epoch_start(self, trainer: Trainer, model: Any) -> None:
        model.watch_subsets = None
        self._record(model, self._done(trainer), trainer.callback_metrics.get("train/relative_error"))

    def on_train_end(self, trainer: Trainer, model: Any) -> None:
        self._epochs = self._done(trainer)
        self._record(model, self._epochs, trainer.callback_metrics.get("train/relative_error"))

    def _done(self, trainer: Trainer) -> int:
        return self.replay.subset_steps + trainer.current_epoch

    def _record(self, model: Any, epoch: int, error: Any) -> None:
        if error is not None:
            self.replay.errors[epoch] = float(error)
        frames = min(_MOST_FRAMES, max(2, _MOST_CELLS // model.parts.numel()))
        if self._epochs < frames or epoch in (np.linspace(0, 1, frames) ** 2 * self._epochs).round():
            self.replay.parts[epoch] = model.parts.cpu().clone()


class UsageRecorder(Callback):
    """Adds up how the samples of a prediction use a factorization's parts, in `usage`."""

    usage: Usage

    def on_predict_start(self, trainer: Trainer, model: Any) -> None:
        self.usage = Usage(model)

    def on_predict_batch_end(
        self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        self.usage.add(*unpack(batch), outputs)


class OutputRecorder(Callback):
    """Keeps the codes and any probabilities of a prediction."""

    def __init__(self) -> None:
        self._batches: list[Outputs] = []

    @property
    def outputs(self) -> Outputs:
        """Those of all samples, on the CPU."""
        return {name: torch.cat([batch[name] for batch in self._batches]) for name in self._batches[0]}

    def on_predict_batch_end(
        self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        self._batches.append({name: outputs[name].cpu() for name in ("codes", "probabilities") if name in outputs})
