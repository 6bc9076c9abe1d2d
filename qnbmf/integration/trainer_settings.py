"""The Trainer's settings that our models cannot follow."""

import warnings
from typing import Any

from qnbmf.errors import InputError


def check_hardware(trainer: Any) -> None:
    """Refuse a device or a precision that cannot hold the models' numbers."""
    if trainer.strategy.root_device.type == "mps":
        raise InputError('Apple\'s GPUs lack float64, which these models need. Give the Trainer accelerator="cpu".')
    if trainer.precision in {"16-true", "bf16-true"}:
        raise InputError(
            f"precision={trainer.precision!r} would round the weights and the scaling to three digits. "
            'Use "32-true", "64-true" or "bf16-mixed".'
        )


def suit_whole_epochs(trainer: Any, name: str) -> None:
    """Adjust or refuse the settings that make no sense for the model called `name`, which learns once an epoch."""
    if getattr(trainer.precision_plugin, "scaler", None) is not None:
        raise InputError(f'precision={trainer.precision!r} scales a loss, and {name} has none. Use "32-true".')
    interval = getattr(trainer, "val_check_interval", None)  # The Trainer has none if it was given as a time.
    advice = f"{name} learns once an epoch, and is validated then. For fewer checks, set check_val_every_n_epoch."
    if interval is None:
        raise InputError(f"val_check_interval cannot be a time: {advice}")
    if not trainer.fast_dev_run and not (isinstance(interval, float) and interval == 1):
        warnings.warn(f"val_check_interval={interval} is not followed: {advice}", stacklevel=2)
        trainer.val_check_interval = 1.0
