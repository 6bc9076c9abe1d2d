"""The Trainer behind every command and estimator."""

import contextlib
import logging
import re
import warnings
from collections.abc import Iterable, Iterator
from datetime import timedelta
from typing import Any

import lightning.pytorch as lightning
import torch
from lightning.pytorch.accelerators import Accelerator, CUDAAccelerator
from lightning.pytorch.callbacks import Callback, ProgressBar
from lightning.pytorch.loggers import Logger, TensorBoardLogger
from lightning.pytorch.plugins.environments import SLURMEnvironment
from lightning.pytorch.utilities.warnings import PossibleUserWarning

from qnbmf.callbacks import ComparableLogs, EpochBar, LastCheckpoint
from qnbmf.errors import InputError

CONFIG_FORMAT = 1  # Of the configs that `qnbmf fit` reads. Those that we write state it.

_CHATTY = (
    "pytorch.utilities.rank_zero",
    "pytorch.accelerators.cuda",
    "fabric.utilities.rank_zero",
    "fabric.utilities.seed",
)


class Trainer(lightning.Trainer):
    """Lightning's Trainer with defaults that suit these models, an `EpochBar`, a `LastCheckpoint` and `ComparableLogs`.

    Args:
        max_epochs: The number of epochs, or -1 for no limit. By default 10, unless `max_steps` or `max_time` is given.
        max_steps: The most steps, or -1 for no limit. A factorization or k-means takes one in each epoch.
        max_time: The longest time, as in "00:12:00:00" for twelve hours.
        accelerator: Where to run: "cpu", "gpu", or "auto" for a CUDA GPU if there is one.
        devices: The number of processes on each machine.
        logger: Where metrics go, or False for nowhere. By default, to TensorBoard in `runs/version_N`.
        callbacks: Further callbacks.
        enable_checkpointing: Whether to keep `last.ckpt`.
        enable_progress_bar: Whether to show a progress bar.
        enable_model_summary: Whether to list the model's layers.
        **settings: The other arguments of Lightning's Trainer.
    """

    callbacks: list[Callback]

    def __init__(
        self,
        *,
        max_epochs: int | None = None,
        max_steps: int = -1,
        max_time: str | timedelta | dict[str, int] | None = None,
        accelerator: str | Accelerator = "cpu",
        devices: list[int] | str | int = 1,
        logger: Logger | Iterable[Logger] | bool | None = None,
        callbacks: list[Callback] | Callback | None = None,
        enable_checkpointing: bool = True,
        enable_progress_bar: bool = True,
        enable_model_summary: bool = False,
        **settings: Any,
    ) -> None:
        if accelerator == "auto":  # Lightning would also take Apple's GPUs, which lack float64.
            accelerator = "gpu" if has_gpu() else "cpu"
        elif accelerator in {"gpu", "cuda"}:
            named_device(accelerator)
        callbacks = [callbacks] if isinstance(callbacks, Callback) else list(callbacks or ())
        if enable_checkpointing and not any(isinstance(callback, LastCheckpoint) for callback in callbacks):
            callbacks.append(LastCheckpoint())
        if enable_progress_bar and not any(isinstance(callback, ProgressBar) for callback in callbacks):
            callbacks.append(EpochBar())
        if not any(isinstance(callback, ComparableLogs) for callback in callbacks):
            callbacks.append(ComparableLogs())
        super().__init__(
            max_epochs=epoch_limit(max_epochs, max_steps, max_time),
            max_steps=max_steps,
            max_time=max_time,
            accelerator=accelerator,
            devices=devices,
            logger=logger,
            callbacks=callbacks,
            enable_checkpointing=enable_checkpointing,
            enable_progress_bar=enable_progress_bar,
            enable_model_summary=enable_model_summary,
            **settings,
        )
        if (logger is None or logger is True) and isinstance(self.logger, TensorBoardLogger):
            self.logger = TensorBoardLogger(self.default_root_dir, name="runs", version=SLURMEnvironment.job_id())


def has_gpu(index: int = 0) -> bool:
    """Return whether this machine has a CUDA GPU with that `index`."""
    return index < CUDAAccelerator.auto_device_count()


def named_device(name: Any) -> torch.device:
    """Return the device for "cpu", "gpu", "auto", "cuda", "cuda:N" or a `torch.device`. Refuse one that is absent."""
    if name == "cpu" or name == torch.device("cpu") or (name == "auto" and not has_gpu()):
        return torch.device("cpu")
    if not (match := re.fullmatch(r"auto|gpu|cuda(?::(\d+))?", str(name))):
        raise InputError(f'The device must be "cpu", "gpu", "auto", "cuda" or such as "cuda:1", not {name!r}.')
    if not has_gpu(int(match[1] or 0)):
        raise InputError(
            f'"{name}" was asked for, and PyTorch {torch.__version__} finds no such CUDA GPU on this machine. '
            'Ask for "cpu", or install a PyTorch with CUDA that suits the driver.'
        )
    return torch.device("cuda", int(match[1] or torch.cuda.current_device()))


def epoch_limit(max_epochs: int | None = None, max_steps: int = -1, max_time: Any = None, **_: Any) -> int:
    """Return the `max_epochs` that a Trainer with these settings goes by."""
    if max_epochs is not None:
        return max_epochs
    return 10 if max_steps == -1 and max_time is None else -1


def silent_trainer(**settings: Any) -> Trainer:
    """Return a Trainer with `settings` that writes no files and shows no bar. `quiet()` silences its notes too."""
    silence: dict[str, Any] = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    return Trainer(**silence | settings)


@contextlib.contextmanager
def quiet(*, compiling: bool = True) -> Iterator[None]:
    """Hold back Lightning's notes on hardware, and its advice on loaders and logging, which does not apply here.

    Without `compiling`, our own note that a kernel is being compiled is held back too.
    """

    def matters(entry: logging.LogRecord) -> bool:
        return entry.levelno > logging.INFO and entry.name != "qnbmf"

    loggers = [logging.getLogger(f"lightning.{name}") for name in _CHATTY]
    loggers += [] if compiling else [logging.getLogger("qnbmf")]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", category=PossibleUserWarning)
        warnings.filterwarnings("ignore", message=".*(LeafSpec|Total length of `list`)")
        warnings.filterwarnings("ignore", category=DeprecationWarning, module="lightning")
        for logger in loggers:
            logger.addFilter(matters)
        try:
            yield
        finally:
            for logger in loggers:
                logger.removeFilter(matters)
