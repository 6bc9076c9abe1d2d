"""The training of models that learn once an epoch, from all of its batches."""

import functools
from abc import abstractmethod
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.optim.lr_scheduler import ReduceLROnPlateau

from qnbmf import checkpoints
from qnbmf.errors import InputError
from qnbmf.integration import resuming, trainer_settings
from qnbmf.integration.batches import ends_epoch, unpack
from qnbmf.models.base import Model, Outputs


class EpochModel(Model):
    """A subclass implements `learn`, which looks at a batch, and `update`, which changes the weights after the last.

    One epoch is one of the Trainer's steps. An epoch that is cut short leaves no trace, and a resume repeats it.
    """

    sums_over_epoch = True
    is_whole_within_epoch = True  # Whether the weights stay those of the last whole epoch until `update`.

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self.automatic_optimization = False
        self.make_optimizer = functools.partial(torch.optim.SGD, lr=0.0)  # Lightning counts steps by an optimizer's.
        self._whole_epochs = self._next_index = 0

    @abstractmethod
    def learn(self, rows: Tensor, labels: Tensor | None, first: int) -> Outputs:
        """Take in a batch of `rows` and `labels`, whose first sample has the index `first` among all processes'."""

    @abstractmethod
    def update(self) -> None:
        """Change the weights, from what `learn` has gathered in this epoch."""

    def observe(self, samples: Tensor, first: int, outputs: Outputs) -> None:
        """See the `samples` from the index `first` on as the loader gave them, with the `outputs` of `learn`."""

    def indexed_batches(self) -> Iterator[tuple[Tensor, Tensor | None, int]]:
        """Make an extra pass over this process's training data, as the arguments of `learn`."""
        first = self.training_data.first
        for rows, labels in self.training_batches():
            yield rows, labels, first
            first += len(rows)

    def setup(self, stage: str) -> None:
        if stage == "fit":
            trainer_settings.suit_whole_epochs(self.trainer, type(self).__name__)
            self._whole_epochs = self.current_epoch
        super().setup(stage)

    def on_train_epoch_start(self) -> None:
        super().on_train_epoch_start()
        self._next_index = self.training_data.first

    @torch.no_grad()
    def training_step(self, batch: Any, batch_idx: int) -> Outputs:
        with torch.autocast(self.device.type, enabled=False):
            rows, labels = self.rows_and_labels(batch)
            if labels is None and self.needs_labels:
                raise InputError(f"{type(self).__name__} needs labels to train.")
            outputs = self.learn(rows, labels, self._next_index)
            self.observe(unpack(batch)[0], self._next_index, outputs)
            self._next_index += len(rows)
            if ends_epoch(self.trainer, batch_idx):
                self.update()
                self._whole_epochs = self.current_epoch + 1
                _count_step(self)
        return outputs

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint["qnbmf"]["epochs"] = self._whole_epochs
        if checkpoint["epoch"] >= self._whole_epochs > 0 and self.trainer.state.status == "running":
            checkpoint["epoch"] = self._whole_epochs - 1  # The epoch under way is not in the weights.

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        self._whole_epochs = checkpoints.record(checkpoint)["epochs"]
        resuming.rewind(checkpoint, self._whole_epochs)


def _count_step(model: EpochModel) -> None:
    """Step Lightning's optimizer, which has no gradient and so changes nothing, and then any schedulers."""
    optimizers: Any = model.optimizers()
    (optimizers[0] if isinstance(optimizers, list) else optimizers).step(lambda: torch.zeros(()))
    for config in model.trainer.lr_scheduler_configs:
        if isinstance(config.scheduler, ReduceLROnPlateau):
            raise InputError(
                f"{type(model).__name__} cannot follow ReduceLROnPlateau. Use a scheduler with a fixed plan."
            )
        config.scheduler.step()
