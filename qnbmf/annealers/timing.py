"""The clock by which annealers are timed. It stands still while kernels are imported, compiled or loaded."""

import contextlib
import time
from collections.abc import Iterator
from contextvars import ContextVar

_untimed = ContextVar("untimed seconds", default=0.0)


def clock() -> float:
    """Return this thread's time in seconds."""
    return time.perf_counter() - _untimed.get()


@contextlib.contextmanager
def untimed() -> Iterator[None]:
    """Leave a block out of `clock`."""
    began = clock()
    try:
        yield
    finally:
        _untimed.set(time.perf_counter() - began)
