"""A record's reads against the proven optima."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from qnbmf.annealers import Annealer, ExactSolver
from qnbmf.annealers.wrappers import check_is_free, rounding
from qnbmf.errors import InputError
from qnbmf.progress import tracked
from qnbmf.records.record import Record
from qnbmf.records.statistics import mean_interval, median_to_solution, probability_interval, reads_to_solution

if TYPE_CHECKING:
    from matplotlib.figure import Figure

TIMES = ["read_seconds", "tts99", "tts99_low", "tts99_high"]  # The columns of a summary that its `clock` applies to.


class Analysis:
    """Measures how well an annealer did, by comparing every read in a record with the optimum of its QUBO.

    The optima are found on this machine, so nothing is bought. A read's gap is its energy above the optimum. A QUBO's
    success probability p is the fraction of its reads with a gap of 0. Its time to solution is the time of one read
    times ln(0.01) / ln(1 − p), the number of reads that find the optimum with a probability of 99%.

    A QUBO gets no success probability and no time to solution if its optimum could not be proven, or if its reads are
    not independent trials. Without a proof, its true gaps may be larger than those given.

    Args:
        record: The record to analyse. QUBOs that have no reads are left out.
        solver: The annealer that finds the optima, starting from the best read. By default, `ExactSolver()`.
        optima: The result of `qnbmf.records.analysis.find_optima`, if you have it already. Use it to measure several
            records of the same QUBOs against the same optima.

    Attributes:
        reads: The record's data frame of reads, with the `gap` of each.
        problems: The record's data frame of QUBOs, with the optimum, the success probability and the time to solution
            of each.
    """

    def __init__(self, record: Record, solver: Annealer | None = None, optima: pd.DataFrame | None = None) -> None:
        if not len(record.reads):
            raise InputError(f"{record.path} holds no reads of a QUBO.")
        self.record = record
        optima = find_optima([record], solver) if optima is None else optima
        problems = record.problems[record.problems.reads > 0].join(optima, on="qubo")
        gaps = record.reads.energy - record.reads.problem.map(problems.optimum)
        self.reads = record.reads.assign(gap=gaps.where(gaps > record.reads.problem.map(problems.rounding), 0.0))
        self.problems = _scored(problems.drop(columns="rounding"), self.reads)

    def summary(self, by: str | Sequence[str] = ("annealer", "stage", "epoch")) -> pd.DataFrame:
        """Return a data frame of means and medians over the QUBOs, with their 95% confidence intervals.

        The QUBOs are grouped by the columns of `problems` that `by` names, and each group gives one row.
        """
        by = [by] if isinstance(by, str) else list(by)
        rows = [
            dict(zip(by, names, strict=True)) | _figures(problems, self.reads[self.reads.problem.isin(problems.index)])
            for names, problems in self.problems.groupby(by, sort=False, dropna=False)
        ]
        return pd.DataFrame(rows).set_index(by)

    def figure(self) -> "Figure":
        """Return a figure of the success probabilities, the times to solution, the gaps and the broken chains."""
        from qnbmf.records.figures import analysis_figure  # matplotlib is slow to import.

        return analysis_figure(self.problems, self.reads, self.summary())


def find_optima(records: Sequence[Record], solver: Annealer | None = None) -> pd.DataFrame:
    """Solve each distinct QUBO of `records` once with `solver`, starting from the best read that any of them has.

    The result has a row for each `qubo`: its `optimum`, whether that is `proven`, and the `rounding` within which
    another energy equals it.
    """
    check_is_free(solver)
    reads = pd.concat([record.reads.join(record.problems.qubo, on="problem") for record in records])
    best = reads.sort_values("energy", kind="stable").drop_duplicates("qubo").set_index("qubo")
    found, unsolved = [], set(best.index)
    for record, problems in tracked([(one, ids) for one in records for ids in one.batches()], "Proving optima"):
        qubos = record.problems.qubo[problems].drop_duplicates()
        if (qubos := qubos[qubos.isin(unsolved)]).empty:
            continue
        unsolved -= set(qubos)
        batch = record.qubos(qubos.index).starting_from([list(map(int, code)) for code in best.code[qubos]])
        solution = (solver or ExactSolver())(batch)
        optimum = np.minimum(solution.energies, best.energy[qubos].to_numpy())
        found.append(pd.DataFrame({"optimum": optimum, "proven": solution.proven, "rounding": rounding(batch)}, qubos))
    return pd.concat(found)


def _scored(problems: pd.DataFrame, reads: pd.DataFrame) -> pd.DataFrame:
    def total(values: pd.Series) -> pd.Series:
        return (values * reads.occurrences).groupby(reads.problem).sum(min_count=1).reindex(problems.index)

    # One run of a hybrid solver may return the optimum several times, and is still one success.
    successes = total(reads.gap == 0).clip(upper=problems.reads).where(problems.proven & problems.independent)
    low, high = probability_interval(successes, problems.reads)
    probability, samples = successes / problems.reads, total(pd.Series(1, reads.index))
    one_read = (problems.anneal_seconds / problems.reads).where(problems.anneal_seconds > 0)
    return problems.assign(
        successes=successes,
        success_probability=probability,
        success_probability_low=low,
        success_probability_high=high,
        reads_to_solution=reads_to_solution(probability),
        read_seconds=one_read,
        tts99=one_read * reads_to_solution(probability),
        tts99_low=one_read * reads_to_solution(high),
        tts99_high=one_read * reads_to_solution(low),
        best_gap=reads.gap.groupby(reads.problem).min(),
        mean_gap=total(reads.gap) / samples,
        chain_breaks=total(reads.chain_breaks) / samples,
    )


def _figures(problems: pd.DataFrame, reads: pd.DataFrame) -> dict[str, Any]:
    counted = problems.dropna(subset="successes")
    clock, *others = problems.clock.unique()
    timed = problems[:0] if others else problems.dropna(subset="read_seconds")  # Times of two clocks are never pooled.
    counts = timed.dropna(subset="successes")[["successes", "reads", "read_seconds"]].to_numpy(float)
    gaps = np.quantile(reads.gap, [0.1, 0.5, 0.9], weights=reads.occurrences, method="inverted_cdf")
    return {
        "qubos": len(problems),
        "reads": problems.reads.sum(),
        "proven": problems.proven.mean(),
        "solved": (problems.best_gap[problems.proven] == 0).mean(),
        **_with_interval("success_probability", _mean_probability(counted)),
        "reads_to_solution": counted.reads_to_solution.median(),
        "clock": "several" if others else clock,
        "read_seconds": timed.read_seconds.mean(),
        **_with_interval("tts99", median_to_solution(*counts.T)),
        "best_gap": problems.best_gap.mean(),
        **_with_interval("mean_gap", np.clip(mean_interval(problems.mean_gap), 0, None)),
        **dict(zip(("gap_10", "gap_50", "gap_90"), gaps, strict=True)),
        "chain_breaks": problems.chain_breaks.mean(),
    }


def _mean_probability(problems: pd.DataFrame) -> Any:
    """Student's interval over the QUBOs has no width where they all agree, so it is widened to that of the reads."""
    mean, low, high = mean_interval(problems.success_probability)
    least, most = probability_interval(problems.successes.sum(), problems.reads.sum())
    return np.clip([mean, np.minimum(low, least), np.maximum(high, most)], 0, 1)


def _with_interval(name: str, values: Any) -> dict[str, float]:
    return dict(zip((name, f"{name}_low", f"{name}_high"), values, strict=True))
