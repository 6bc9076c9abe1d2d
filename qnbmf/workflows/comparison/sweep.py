"""A comparison from start to end."""

import dataclasses
import itertools
import sys
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from qnbmf.errors import InputError, check_at_least
from qnbmf.models import Model
from qnbmf.progress import activity, tracked
from qnbmf.spending import refuse_tokens
from qnbmf.training import quiet
from qnbmf.workflows.comparison import instantiation, page
from qnbmf.workflows.comparison.paid_work import Bill, cost_of
from qnbmf.workflows.comparison.plan import Plan, Run
from qnbmf.workflows.comparison.process_pool import in_processes
from qnbmf.workflows.comparison.results import Results
from qnbmf.workflows.comparison.single_run import Outcome
from qnbmf.workflows.comparison.store import Store


def compare(
    plan: Plan,
    folder: Path,
    options: Mapping[str, Any] | None = None,
    *,
    models: Collection[str] | None = None,
    jobs: int = 1,
    small: bool = False,
    dry_run: bool = False,
    budget: float | None = None,
) -> Results | None:
    """Do the runs of `plan` that `folder` lacks, and write the tables, the figures and the page there.

    Args:
        plan: The comparison.
        folder: A new or empty folder, or that of an earlier comparison.
        options: Changes to every run, such as {"data.root": "here"}.
        models: The lines of the plan to run. By default, all.
        jobs: The number of runs at a time, each in a process of its own if it is above 1.
        small: Whether to shrink everything, so as to check the config.
        dry_run: Whether to stop, and return None, once the runs and their paid work are counted.
        budget: The seconds of device time that all runs together may buy from each paid service.
    """
    check_at_least(1, jobs=jobs)
    check_at_least(0, budget=budget)
    chosen = (run for run in plan.runs(options, small) if models is None or run.model in models)
    runs = [dataclasses.replace(run, budget=budget) for run in chosen]
    refuse_tokens([run.settings for run in runs])
    page.charts_of(plan)  # A mistake in them should not wait for the end.
    store = Store(folder)
    if len({str(store.run_folder(run)).casefold() for run in runs}) < len(runs):
        raise InputError("Two models, or two labels of an axis, have names that differ only in case. Rename one.")
    try:
        with quiet():
            work = _Work(runs, store)
        if work.bill.announce() or dry_run:
            return None
        with store.writing([run.settings for run in runs]) as stage:
            work.do(jobs)
            ended = [(run, store.load(run), store.run_folder(run).relative_to(folder).as_posix()) for run in runs]
            with activity("Writing the tables and the figures"):
                (results := Results.of(ended)).write(stage)
                page.write_page(plan, results, folder, stage, small)
    finally:
        instantiation.forget()
    return results


class _Work:
    """Checks every run before the first starts, and does those that are not finished."""

    def __init__(self, runs: list[Run], store: Store) -> None:
        self.store, self.bill = store, Bill()
        self.paid: set[str] = set()
        self.refused: list[tuple[Run, Outcome]] = []
        self.runs: list[Run] = []
        finished = store.finished()
        for run in tracked(sorted(runs, key=instantiation.data_order), "Checking the runs"):
            try:
                keyed = dataclasses.replace(run, key=instantiation.key_of(run))
                if keyed.key not in finished:
                    self._count(keyed)
            except Exception as error:  # A class of the user's own may raise anything.
                self.refused.append((run, Outcome.of_error(error)))
            else:
                self.runs.append(keyed)
        for model, reason in dict.fromkeys((run.model, outcome.error) for run, outcome in self.refused):
            _say(f"{model} cannot run: {reason}")
        if not self.runs:
            raise InputError("No run can start, for the reasons above. Nothing was written.")
        kept = sum(run.key in finished for run in self.runs)
        _say(f"{len(runs)} runs: {len(self.runs) - kept} to do, {kept} finished earlier, {len(self.refused)} refused.")

    def _count(self, run: Run) -> None:
        model = instantiation.model_of(run)
        if isinstance(model, Model) and (meter := model.meter):
            self.bill.add(run.model, meter, cost_of(run, model))
            self.paid.add(run.key)

    def do(self, jobs: int) -> None:
        """Do the runs. Paid ones come last, in this process, so that they draw on one budget."""
        self.store.arrange(self.runs)
        for run, outcome in self.refused:
            self.store.save(run, outcome)
        waiting = [run for run in self.runs if self.store.load(run).status != "done"]
        paid = [run for run in waiting if run.key in self.paid]
        free = [run for run in waiting if run.key not in self.paid]
        elsewhere, here = (free, paid) if jobs > 1 else ([], free + paid)
        ended = itertools.chain(in_processes(elsewhere, self.store, jobs), map(self._execute, here))
        try:
            for count, (run, outcome) in enumerate(ended, 1):
                end = f"{outcome.metrics['seconds']:.1f} s" if outcome.status == "done" else f"FAILED. {outcome.error}"
                _say(f"[{count}/{len(waiting)}] {run}: {end}")
        except KeyboardInterrupt:
            _say("Interrupted. The same command continues from here.")
            raise

    def _execute(self, run: Run) -> tuple[Run, Outcome]:
        with activity(f"Running {run}"):
            return run, self.store.execute(run)


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
