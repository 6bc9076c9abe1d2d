"""Compiling kernels, and running them over rows on threads."""

import contextlib
import functools
import logging
import math
import os
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
import torch
from numba import njit
from numba.core import caching, event

from qnbmf.annealers.kernels.lanes import LANES
from qnbmf.annealers.timing import untimed
from qnbmf.progress import activity

_UNINTERRUPTED = 0.5  # The seconds that the calling thread may spend in a kernel, where it cannot see Ctrl-C.
_MOST_ROWS = 4096  # In one call of a kernel.
_WORTH_THREADS = 5e-4  # Below these seconds of work, waking threads costs more than it saves.
_SHORTEST_CALL = 5e-4  # In seconds. Threads take turns at the interpreter between calls.

_SOURCES = f"_{zlib.crc32(b''.join(map(Path.read_bytes, sorted(Path(__file__).parent.glob('*.py'))))):x}"
_kernels: set[Callable[..., None]] = set()


class _Announcer(event.Listener):
    """Says so while one of our kernels is compiled, which is to say not found in the cache."""

    def __init__(self) -> None:
        self._activity = contextlib.ExitStack()  # numba compiles one kernel at a time.

    def on_start(self, compilation: Any) -> None:
        if (function := compilation.data["dispatcher"].py_func) in _kernels:
            logging.getLogger("qnbmf").warning("Compiling the %s kernel; later runs reuse it.", function.__name__)
            self._activity.enter_context(activity(f"Compiling the {function.__name__} kernel"))

    def on_end(self, compilation: Any) -> None:
        if compilation.data["dispatcher"].py_func in _kernels:
            self._activity.close()


event.register("numba:compile", _Announcer())


# By their places in numba's own list, since their names changed in 0.62.
_NamedFolder, _BesideSource, _NumbasUserFolder = caching.CacheImpl._locator_classes[:3]


class _UserFolder(_NumbasUserFolder):  # type: ignore[misc, valid-type]
    def get_cache_path(self) -> str:
        return str(platformdirs.user_cache_path("qnbmf", appauthor=False) / "kernels")


class _Folders(caching.CompileResultCacheImpl):
    _locator_classes = (_NamedFolder, _BesideSource, _UserFolder)


class _Cache(caching.FunctionCache):
    """numba's cache, for which a damaged file or a full disk costs only the time to compile again."""

    _impl_class = _Folders

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:  # Unpickling a damaged file can raise anything.
            with contextlib.suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with contextlib.suppress(Exception):  # It reads the index too, which a full disk may have left damaged.
            super().save_overload(signature, compiled)


def kernel(function: Callable[..., None]) -> Any:
    """Compile `function` on first use, and cache it beside the source, or else in the user's cache folder."""
    function.__qualname__ += _SOURCES  # numba names its cache so, and notices only changes to the function's own file.
    compiled = njit(nogil=True, error_model="numpy", _nrt=False, no_cfunc_wrapper=True)(function)
    _kernels.add(function)
    with contextlib.suppress(RuntimeError):  # No folder can be written to: compile in each process.
        compiled._cache = _Cache(function)
    return compiled


@functools.cache
def _pool(threads: int) -> ThreadPoolExecutor:
    """Return threads that last. A new one would wait for milliseconds behind torch's, which spin after their work."""
    return ThreadPoolExecutor(threads)


if hasattr(os, "register_at_fork"):  # A fork keeps no threads.
    os.register_at_fork(after_in_child=_pool.cache_clear)


def over_rows(
    function: Any, rows: int, arguments: Callable[[], tuple[Any, ...]], least: float, most: float, together: int = LANES
) -> None:
    """Call `function(first, end, stop, *arguments())` over all rows, on as many threads as torch uses.

    `arguments` makes fresh scratch arrays. A row takes about `least` to `most` seconds. The kernel takes `together`
    rows at a time, and returns soon after `stop[0]` is set.
    """
    stop = np.zeros(1, np.int64)
    threads = torch.get_num_threads() if rows * least > _WORTH_THREADS else 1
    # The calling thread takes part, unless a few rows could keep it from Ctrl-C for too long.
    takes_part = min(rows, together) * most < _UNINTERRUPTED
    size = rows if threads == 1 else max(rows / (32 * threads), _SHORTEST_CALL / least)
    size = min(size, rows / threads, _MOST_ROWS, _UNINTERRUPTED / most)
    size = together * max(1, math.ceil(size / together))
    starts = iter(range(0, rows, size))

    def drain() -> None:
        own = arguments()
        for first in starts:
            function(first, min(first + size, rows), stop, *own)

    if not function.overloads:
        with untimed():
            function(0, 0, stop, *arguments())  # Compile on this thread, which Ctrl-C reaches.
    if threads == 1 and takes_part:
        drain()
        return
    tasks = [_pool(threads).submit(drain) for _ in range(threads - takes_part)]
    try:
        if takes_part:
            drain()
        for task in tasks:
            task.result()
    finally:
        stop[0] = 1
        wait(tasks)
