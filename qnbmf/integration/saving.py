"""A checkpoint that is always whole."""

import itertools
import shlex
import sys
from pathlib import Path
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint

from qnbmf.errors import QnbmfError
from qnbmf.integration.batches import ends_epoch
from qnbmf.output import replacing


class LastCheckpoint(Checkpoint):
    """Keeps `last.ckpt` at the end of the latest whole epoch, from which a run resumes exactly.

    It saves in the middle of an epoch only where `max_steps` ends the run, and replaces the file only once the new one
    is on disk. Another run's file is left alone: this one is then numbered, as in `last-v1.ckpt`.

    Args:
        folder: Where to write. By default, `checkpoints` in the logger's folder for this run.
    """

    name = "last.ckpt"

    def __init__(self, folder: str | Path | None = None) -> None:
        self.folder = folder
        self.path: Path | None = None  # Set once there is a checkpoint.
        self._is_whole = False

    @property
    def best_model_path(self) -> str:
        """The file that the Trainer loads for `ckpt_path="best"`, or when it is given no model."""
        return str(self.path or "")

    @best_model_path.setter
    def best_model_path(self, path: str) -> None:
        self.path = Path(path) if path else None  # Spawned processes hand theirs to the one that started them.

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._folder = Path(self.folder or Path(trainer.log_dir or ".") / "checkpoints")
        ours = {Path(path).resolve() for path in (self.path, trainer.ckpt_path) if path}
        first = self._folder / self.name
        paths = itertools.chain([first], (first.with_stem(f"{first.stem}-v{n}") for n in itertools.count(1)))
        free = next(path for path in paths if not path.exists() or path.resolve() in ours)
        self._target = trainer.strategy.broadcast(free)
        if not trainer.ckpt_path:
            self._save(trainer)
        else:  # Lightning's counters are mid-restart here, so the file that we came from stays the one to resume.
            self.path = Path(trainer.ckpt_path)

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        self._is_whole = ends_epoch(trainer, batch_idx)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        is_whole = self._is_whole or getattr(pl_module, "is_whole_within_epoch", False)
        if is_whole or trainer.global_step == trainer.max_steps:
            self._save(trainer)

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        if self.path is not None and trainer.is_global_zero and getattr(pl_module, "is_initialized", True):
            print(f"To go on from the last whole epoch: --ckpt_path {shlex.quote(str(self.path))}", file=sys.stderr)

    def _save(self, trainer: Trainer) -> None:
        try:
            if trainer.is_global_zero:
                with replacing(self._target) as partial:
                    trainer.save_checkpoint(partial, weights_only=False)  # False keeps the optimizer's state.
            else:
                trainer.save_checkpoint(self._target, weights_only=False)  # It takes part, and writes nothing.
        except OSError as error:
            raise QnbmfError(
                f"{self._target} could not be written ({error}). The previous checkpoint is intact."
            ) from error
        self.path = self._target
