"""Where the core's tensors lie and in which precision. That follows from its arguments, and not from torch's modes."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import torch
from torch import Tensor

P = ParamSpec("P")
T = TypeVar("T")


def plain_torch(function: Callable[P, T]) -> Callable[P, T]:
    """Return `function` with gradients, autocast and any default device turned off while it runs."""

    @functools.wraps(function)
    def plain(*positional: P.args, **named: P.kwargs) -> T:
        has_autocast = torch.is_autocast_enabled("cpu") or torch.is_autocast_enabled("cuda")
        if has_autocast or not torch.empty(0).is_cpu:  # These modes slow every operation.
            with (
                torch.no_grad(),
                torch.autocast("cpu", enabled=False),
                torch.autocast("cuda", enabled=False),
                torch.device("cpu"),
            ):
                return function(*positional, **named)
        with torch.set_grad_enabled(False):
            return function(*positional, **named)

    return plain


def may_hold(flags: Tensor) -> bool:
    """Return whether any of `flags` is set, to skip needless work. On a GPU, rather than wait, take it that one is."""
    return not flags.is_cpu or bool(flags.any())


def sent(values: Tensor, device: torch.device) -> Tensor:
    """Return `values` on `device`. Unlike a plain copy to a GPU, this does not wait for the work that is queued."""
    if values.is_cpu and device.type == "cuda":
        return values.pin_memory().to(device, non_blocking=True)
    return values.to(device)
