"""Exchanges between the processes of a distributed run. With one process each returns what it was given."""

from typing import Any, TypeVar

import torch.distributed
from torch import Tensor

T = TypeVar("T")


def _is_running() -> bool:
    return torch.distributed.is_available() and torch.distributed.is_initialized()


def rank() -> int:
    """Return this process's index."""
    return torch.distributed.get_rank() if _is_running() else 0


def world_size() -> int:
    """Return the number of processes."""
    return torch.distributed.get_world_size() if _is_running() else 1


def all_reduce(values: Tensor) -> Tensor:
    """Add `values` up over all processes, in place."""
    if world_size() > 1:
        torch.distributed.all_reduce(values)
    return values


def all_max(values: Tensor) -> Tensor:
    """Return the largest of each of `values` over all processes."""
    return torch.stack(all_gather(values.cpu())).amax(dim=0).to(values.device)


def all_gather(value: T) -> list[T]:
    """Return each process's `value`, in order of rank. Tensors in it must be on the CPU."""
    values: list[Any] = [value] * world_size()
    if len(values) > 1:
        torch.distributed.all_gather_object(values, value)
    return values


def joined(rows: Tensor) -> Tensor:
    """Return all processes' `rows`, one after another, on the CPU."""
    return torch.cat(all_gather(rows.cpu()))
