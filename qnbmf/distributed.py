"""Exchanges between the processes that share one fit.

They take place only within the group that `use` or `over` names. Without one, each function returns what it was
given, even inside a distributed program of the user's.
"""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any, TypeVar

import torch.distributed
from torch import Tensor

T = TypeVar("T")

_group: ContextVar[Any] = ContextVar("group", default=None)


def use(group: Any) -> None:
    """Exchange with the processes of `group` from now on, or with none if it is None."""
    _group.set(group)


@contextlib.contextmanager
def over(group: Any) -> Iterator[None]:
    """Exchange with the processes of `group` within the block, or with none if it is None."""
    before = _group.set(group)
    try:
        yield
    finally:
        _group.reset(before)


def rank() -> int:
    """Return this process's index."""
    return 0 if _group.get() is None else torch.distributed.get_rank(_group.get())


def world_size() -> int:
    """Return the number of processes."""
    return 1 if _group.get() is None else torch.distributed.get_world_size(_group.get())


def all_reduce(values: Tensor) -> Tensor:
    """Add `values` up over all processes, in place."""
    if world_size() > 1:
        torch.distributed.all_reduce(values, group=_group.get())
    return values


def all_max(values: Tensor) -> Tensor:
    """Return the largest of each of `values` over all processes."""
    return torch.stack(all_gather(values.cpu())).amax(dim=0).to(values.device)


def all_gather(value: T) -> list[T]:
    """Return each process's `value`, in order of rank. Tensors in it must be on the CPU."""
    values: list[Any] = [value] * world_size()
    if len(values) > 1:
        torch.distributed.all_gather_object(values, value, group=_group.get())
    return values


def joined(rows: Tensor) -> Tensor:
    """Return all processes' `rows`, one after another, on the CPU."""
    return torch.cat(all_gather(rows.cpu()))
