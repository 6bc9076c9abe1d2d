"""Runs in several processes."""

import multiprocessing
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool

import torch

from qnbmf.progress import activity
from qnbmf.workflows.comparison.plan import Run
from qnbmf.workflows.comparison.single_run import Outcome
from qnbmf.workflows.comparison.store import Store


def in_processes(runs: Sequence[Run], store: Store, jobs: int) -> Iterator[tuple[Run, Outcome]]:
    """Yield each run as it ends. The processes share this one's threads.

    A process that dies takes its pool with it. The rest then run one at a time, which shows the run that is to blame.
    """
    threads = max(1, torch.get_num_threads() // jobs)
    while runs:
        pool = ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"), torch.set_num_threads, (threads,))
        with pool, activity(f"Running {jobs} at a time"):
            try:
                futures = {pool.submit(store.execute, run): run for run in runs}
                for future in as_completed(futures):
                    if not isinstance(future.exception(), BrokenProcessPool):
                        yield futures.pop(future), future.result()
            except BaseException:
                for process in pool._processes.values():  # Before Python 3.14 there is no public way.
                    process.kill()
                raise
        runs = list(futures.values())
        if runs and jobs == 1:
            run, outcome = runs.pop(0), Outcome("failed", "Its process died, perhaps for lack of memory.")
            store.save(run, outcome)
            yield run, outcome
        jobs = 1
