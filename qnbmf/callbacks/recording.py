"""Callbacks that gather what the report shows."""

import functools
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback, Trainer
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from qnbmf.integration.batches import unpack
from qnbmf.report.findings import Replay
from qnbmf.report.usage import Usage

_MOST_FRAMES = 16
_MOST_CELLS = 2**24  # In all frames together.


class ReplayRecorder(Callback):
    """Keeps an `NBMF`'s parts as they change, in `replay`. Early epochs change most, and get the most frames.

    Of several rounds on subsets, it keeps the one that the fit went on from. Parts that a head fits are not kept.
    """

    def __init__(self) -> None:
        self.replay, self._round, self._epochs = Replay(), Replay(), 1

    def on_train_start(self, trainer: Trainer, model: Any) -> None:
        schedule = model.settings.schedule
        self._is_on = model.head.factors() is None
        self.replay.subset_steps = schedule.subset_steps
        self.replay.noisy_epochs = (schedule.length + schedule.subset_steps) if schedule.noise else 0
        self._epochs = schedule.subset_steps + max(1, trainer.max_epochs or 0)
        model.watch_subsets = functools.partial(self._watch, model)

    def _watch(self, model: Any, step: int, error: float, is_leading: bool) -> None:
        self._record(self._round, model, step, error)
        if step == self.replay.subset_steps and is_leading:
            self.replay.parts, self.replay.errors = dict(self._round.parts), dict(self._round.errors)

    def on_train_epoch_start(self, trainer: Trainer, model: Any) -> None:
        if model.watch_subsets is not None:  # The parts have been numbered since.
            model.watch_subsets = None
            self._renumber(model.parts.cpu())
        self._record(self.replay, model, self._done(trainer), trainer.callback_metrics.get("train/relative_error"))

    def on_train_end(self, trainer: Trainer, model: Any) -> None:
        self._epochs = self._done(trainer)
        self._record(self.replay, model, self._epochs, trainer.callback_metrics.get("train/relative_error"))

    def _done(self, trainer: Trainer) -> int:
        return self.replay.subset_steps + trainer.current_epoch

    def _renumber(self, parts: Tensor) -> None:
        if self.replay.parts:
            order = linear_sum_assignment(torch.cdist(parts, self.replay.parts[max(self.replay.parts)]))[1]
            self.replay.parts = {epoch: own[order] for epoch, own in self.replay.parts.items()}

    def _record(self, replay: Replay, model: Any, epoch: int, error: Any) -> None:
        if not self._is_on:
            return
        if error is not None:
            replay.errors[epoch] = float(error)
        frames = min(_MOST_FRAMES, max(2, _MOST_CELLS // model.basis.numel()))
        if self._epochs < frames or epoch in (np.linspace(0, 1, frames) ** 2 * self._epochs).round():
            replay.parts[epoch] = model.parts.cpu().clone()


class UsageRecorder(Callback):
    """Adds up how the samples of a prediction use a factorization's parts, in `usage`."""

    usage: Usage

    def on_predict_start(self, trainer: Trainer, model: Any) -> None:
        self.usage = Usage(model)

    def on_predict_batch_end(
        self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        self.usage.add(*unpack(batch), outputs)
