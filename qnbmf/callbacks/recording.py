"""Callbacks that gather what the report shows."""

from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback, Trainer
from torch import Tensor

from qnbmf.integration.batches import unpack
from qnbmf.report.findings import Replay
from qnbmf.report.usage import Usage

_MOST_FRAMES = 16
_MOST_CELLS = 2**24  # In all frames together.


class ReplayRecorder(Callback):
    """Keeps a factorization's parts as they change, in `replay`. Early epochs change most, and get the most frames."""

    def __init__(self) -> None:
        self.replay = Replay()

    def on_train_epoch_start(self, trainer: Trainer, model: Any) -> None:
        frames = min(_MOST_FRAMES, max(2, _MOST_CELLS // model.parts.numel()))
        epochs = max(1, trainer.max_epochs or 0)
        due = epochs < frames or trainer.current_epoch in (np.linspace(0, 1, frames) ** 2 * epochs).round()
        self._record(trainer, model, due)

    def on_train_end(self, trainer: Trainer, model: Any) -> None:
        self._record(trainer, model, True)

    def _record(self, trainer: Trainer, model: Any, with_parts: bool) -> None:
        if (error := trainer.callback_metrics.get("train/relative_error")) is not None:
            self.replay.errors[trainer.current_epoch] = float(error)
        if with_parts:
            self.replay.parts[trainer.current_epoch] = model.parts.cpu().clone()


class UsageRecorder(Callback):
    """Adds up how the samples of a prediction use a factorization's parts, in `usage`."""

    usage: Usage

    def on_predict_start(self, trainer: Trainer, model: Any) -> None:
        self.usage = Usage(model)

    def on_predict_batch_end(
        self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        self.usage.add(*unpack(batch), outputs)


class CodeRecorder(Callback):
    """Keeps the codes of a prediction."""

    def __init__(self) -> None:
        self._batches: list[Tensor] = []

    @property
    def codes(self) -> Tensor:
        """Shape (samples, rank), on the CPU."""
        return torch.cat(self._batches)

    def on_predict_batch_end(
        self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        self._batches.append(outputs["codes"].cpu())
