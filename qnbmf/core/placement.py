"""Where the core's tensors lie and in which precision. That follows from its arguments, and not from torch's modes."""

import contextlib
from collections.abc import Iterator

import torch
from torch import Tensor


@contextlib.contextmanager
def plain_torch() -> Iterator[None]:
    """Within the block or the decorated function, turn off gradients, autocast and any default device."""
    with contextlib.ExitStack() as modes:
        modes.enter_context(torch.no_grad())
        for kind in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
            modes.enter_context(torch.autocast(kind, enabled=False))
        if torch.get_default_device().type != "cpu":  # Any such mode slows every operation.
            modes.enter_context(torch.device("cpu"))
        yield


def sent(values: Tensor, device: torch.device) -> Tensor:
    """Return `values` on `device`. Unlike a plain copy to a GPU, this does not wait for the work that is queued."""
    if values.is_cpu and device.type == "cuda":
        return values.pin_memory().to(device, non_blocking=True)
    return values.to(device)
