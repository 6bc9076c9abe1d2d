"""Runs in several processes."""

import multiprocessing
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool

import torch

from qnbmf.progress import activity
from qnbmf.workflows.comparison.plan import Run
from qnbmf.workflows.comparison.single_run import Outcome
from qnbmf.workflows.comparison.store import Store


def in_processes(runs: Sequence[Run], store: Store, jobs: int) -> Iterator[tuple[Run, Outcome]]:
    """Yield each run as it ends. The processes share this one's threads.

    Each process is a pool of its own, so that one that is killed fails only the run that it held.
    """
    threads, context = max(1, torch.get_num_threads() // jobs), multiprocessing.get_context("spawn")
    waiting = list(reversed(runs))
    idle: list[ProcessPoolExecutor] = []
    busy: dict[Future[Outcome], tuple[Run, ProcessPoolExecutor]] = {}
    try:
        while waiting or busy:
            while waiting and len(busy) < jobs:
                pool = idle.pop() if idle else ProcessPoolExecutor(1, context, torch.set_num_threads, (threads,))
                run = waiting.pop()
                busy[pool.submit(store.execute, run)] = run, pool
            with activity(f"Runs under way: {len(busy)}, waiting: {len(waiting)}"):
                ended = wait(busy, return_when=FIRST_COMPLETED).done
            for future in ended:
                run, pool = busy[future]
                try:
                    outcome = future.result()
                    idle.append(pool)
                except BrokenProcessPool:
                    pool.shutdown()  # Until its process is quite gone, that holds the lock on the run's folder.
                    outcome = Outcome("failed", "Its process died, perhaps for lack of memory. Try fewer --jobs.")
                    store.save(run, outcome)
                del busy[future]
                yield run, outcome
    finally:
        for _, pool in busy.values():
            for process in (pool._processes or {}).values():  # Before Python 3.14 there is no public way.
                process.kill()
        for pool in [*idle, *(pool for _, pool in busy.values())]:
            pool.shutdown()
