"""A benchmark from start to end."""

import contextlib
import dataclasses
import math
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
import yaml

from qnbmf.errors import check_at_least
from qnbmf.output import ResultFolder
from qnbmf.progress import activity
from qnbmf.qubo import QuboBatch
from qnbmf.records import Analysis, Record
from qnbmf.records.analysis import find_optima
from qnbmf.workflows.benchmark.plan import Entrant, Plan
from qnbmf.workflows.benchmark.qubos import Idle, QuboSet, qubo_sets
from qnbmf.workflows.benchmark.results import FILES, Results
from qnbmf.workflows.comparison.paid_work import Bill
from qnbmf.workflows.comparison.single_run import Outcome
from qnbmf.workflows.comparison.store import safe_name


def benchmark(
    plan: Plan, folder: Path, *, overwrite: bool = False, dry_run: bool = False, budget: float | None = None
) -> Results | None:
    """Give the QUBOs of `plan` to each of its annealers, and write the records, tables and figures to `folder`.

    Args:
        plan: The benchmark.
        folder: Where the result goes.
        overwrite: Whether an earlier benchmark there may be replaced.
        dry_run: Whether to stop, and return None, once the paid work is counted.
        budget: The seconds of device time that all annealers together may buy from each paid service.
    """
    check_at_least(0, budget=budget)
    lines = plan.lines()
    output = ResultFolder(folder, "benchmark", overwrite, [plan.qubos, plan.annealers])
    if not dry_run:
        output.check(FILES)
    with _one_thread():
        sets = qubo_sets(plan, tunes=any(len(line) > 1 for line in lines))
        if _bill(lines, sets, budget).announce() or dry_run:
            return None
        with output.writing(FILES) as stage:
            results = Results()
            for qubos in sets:
                _measure(lines, qubos, stage, results)
            (stage / "benchmark.yaml").write_text(
                yaml.safe_dump(dataclasses.asdict(plan), sort_keys=False, allow_unicode=True), "utf-8"
            )
            with activity("Writing the tables and the figures"):
                results.write(stage)
    return results


@contextlib.contextmanager
def _one_thread() -> Iterator[None]:
    """Our solvers use as many threads as torch does, and most others use one."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def _bill(lines: list[list[Entrant]], sets: list[QuboSet], budget: float | None) -> Bill:
    """Count the tuning of each effort, and the reported QUBOs at the dearest one."""
    bill = Bill()
    for line in lines:
        paid = [entrant for entrant in line if entrant.annealer.meter]
        for qubos in sets if paid else ():
            rank, tuned = qubos.reported.rank, line if len(line) > 1 else []
            costs = [entrant.annealer.cost(len(qubos.reported), rank) for entrant in paid]
            dearest = max(costs, key=lambda cost: (cost.seconds, cost.calls))
            bill.add(line[0].name, paid[0].annealer.meter, dearest)
            for entrant in tuned:
                bill.add(entrant.name, entrant.annealer.meter, entrant.annealer.cost(len(qubos.tuning), rank))
        for meter in (entrant.annealer.meter for entrant in paid):
            meter.option, meter.budget = "--annealer", meter.budget if budget is None else budget
            if not meter.dry_run:
                meter.announce({}, show=False)  # The bill speaks for it.
    return bill


def _measure(lines: list[list[Entrant]], qubos: QuboSet, stage: Path, results: Results) -> None:
    """Choose each line's effort on the set's tuning QUBOs, and measure it on the reported ones."""
    swept = [entrant for line in lines if len(line) > 1 for entrant in line]
    tuned = _analyses(swept, qubos, qubos.tuning, stage / "tuning", results)
    chosen = []
    for line in lines:
        rows = [(entrant, _row(entrant, qubos, analysis)) for entrant, analysis in tuned if entrant in line]
        if len(line) == 1:
            chosen += line
        elif rows:
            best, _ = min(rows, key=lambda pair: _merit(pair[1]))
            results.tuning += [row | {"chosen": entrant is best} for entrant, row in rows]
            chosen.append(best)
    for entrant, analysis in _analyses(chosen, qubos, qubos.reported, stage / "records", results):
        results.summary.append(_row(entrant, qubos, analysis))
        results.problems.append(analysis.problems.assign(annealer=entrant.name, set=qubos.name))
    print(f"Measured {qubos.name}.", file=sys.stderr, flush=True)


def _analyses(
    entrants: list[Entrant], qubos: QuboSet, batch: QuboBatch, folder: Path, results: Results
) -> list[tuple[Entrant, Analysis]]:
    """Run each entrant on `batch`, and measure all against the same optima. One that fails is noted in `results`."""
    recorded = []
    for entrant in entrants:
        name = ", ".join(filter(None, [qubos.name, entrant.effort if batch is qubos.tuning else ""]))
        path = folder / safe_name(entrant.name) / f"{safe_name(name)}.sqlite"
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with activity(f"Running {entrant.name} on {name}"):
                entrant.record(batch, path)
            recorded.append((entrant, Record(path)))
        except Exception as error:  # A class of the user's own may raise anything.
            results.failures.append(f"{entrant.name} failed on {name}: {Outcome.of_error(error).error}")
    if not recorded:
        return []
    optima = _optima([record for _, record in recorded], qubos)
    return [(entrant, Analysis(record, optima=optima)) for entrant, record in recorded]


def _optima(records: list[Record], qubos: QuboSet) -> pd.DataFrame:
    """Prove the optima, or take a file's word for each that no read beats."""
    if qubos.optima is None:
        return find_optima(records)
    best = find_optima(records, Idle())
    rows = records[0].problems.set_index("qubo")["sample"][best.index]
    given = qubos.optima[rows.to_numpy(int)]
    slack = np.maximum(best.rounding, 1e-7 * np.abs(given))  # A file may hold them as float32.
    return best.assign(
        optimum=best.optimum.where(best.optimum <= given + slack, given), proven=best.optimum >= given - slack
    )


def _row(entrant: Entrant, qubos: QuboSet, analysis: Analysis) -> dict[str, Any]:
    figures = analysis.summary("annealer").to_dict("records")[0]
    names = {"annealer": entrant.name, "set": qubos.name, "rank": qubos.reported.rank, "effort": entrant.effort}
    return names | figures | {"independent": analysis.problems.independent.all()}


def _merit(row: dict[str, Any]) -> tuple[float, float]:
    """The least time to solution wins. Where there is none, or only a mock's, the least mean gap does."""
    return math.inf if math.isnan(row["tts99"]) or row["clock"] == "mock" else row["tts99"], row["mean_gap"]
