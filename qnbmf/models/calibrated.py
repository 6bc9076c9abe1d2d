"""Classifiers whose probabilities are calibrated by cross-validation within the training data."""

from abc import abstractmethod
from typing import Any

import torch
from torch import Tensor

from qnbmf import distributed
from qnbmf.core.calibration import Calibration
from qnbmf.integration.batches import is_last_epoch
from qnbmf.models.nbmf import NBMF


class CalibratedNBMF(NBMF):
    """An `NBMF` with a read-out, which turns codes into class scores, and a `calibration` of those.

    Both are fitted before each validation and when the fit ends. They never change the alternation.
    """

    needs_labels = True

    @abstractmethod
    def fit_read_out(self) -> tuple[Tensor, Tensor]:
        """Fit the read-out. Return held-out scores of training samples, and their labels, alike in every process."""

    def build(self) -> None:
        super().build()
        self.calibration = Calibration(self.schema.classes)
        self.read_out_is_stale = False

    def update(self) -> None:
        super().update()
        self.read_out_is_stale = self.needs_labels

    @torch.no_grad()
    def refresh_read_out(self) -> None:
        """During a fit, bring the read-out up to date with the basis."""
        if not self.read_out_is_stale or self.trainer.state.fn != "fit":
            return
        scores, labels = self.fit_read_out()
        self.calibration.fit(scores, labels, self.training_data.class_counts(self.schema.classes))
        self.read_out_is_stale = False
        if distributed.rank() == 0:
            hits = self.calibration(scores.to(self.device)).argmax(dim=1).cpu() == labels.cpu()
            self.metrics.add_ratio("held_out_accuracy", hits.sum(), len(labels))

    def on_validation_start(self) -> None:
        self.refresh_read_out()

    def on_train_epoch_end(self) -> None:
        if self.trainer.should_stop or is_last_epoch(self.trainer):
            self.refresh_read_out()
        super().on_train_epoch_end()

    def on_train_end(self) -> None:
        self.refresh_read_out()
        super().on_train_end()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if self.trainer.should_stop:  # Early stopping may have decided since `on_train_epoch_end`.
            self.refresh_read_out()
            checkpoint["state_dict"] = self.state_dict()
        super().on_save_checkpoint(checkpoint)
