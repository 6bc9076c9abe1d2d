"""A record's reads against the proven optima."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from qnbmf.annealers import Annealer, ExactSolver
from qnbmf.annealers.wrappers import check_is_free, rounding
from qnbmf.errors import InputError
from qnbmf.progress import tracked
from qnbmf.records.record import Record
from qnbmf.records.statistics import median_to_solution, probability_interval, reads_to_solution

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Analysis:
    """Solves each recorded QUBO on this machine, and compares every read with the optimum. Nothing is bought.

    Where the optimum is not proven, a QUBO has no success probability and no time to solution, and its gaps are lower
    bounds.

    Args:
        record: Its QUBOs without reads are left out.
        solver: Finds the optima, starting from the best read. `ExactSolver()` by default.

    Attributes:
        reads: The record's, with each one's `gap` above the optimum.
        problems: The record's, with the optimum, the success probability and the time to solution.
    """

    def __init__(self, record: Record, solver: Annealer | None = None) -> None:
        check_is_free(solver)
        if not len(record.reads):
            raise InputError(f"{record.path} holds no reads of a QUBO.")
        self.record = record
        optima = _optima(record, solver or ExactSolver())
        gaps = record.reads.energy - record.reads.problem.map(optima.optimum)
        self.reads = record.reads.assign(gap=gaps.where(gaps > record.reads.problem.map(optima.rounding), 0.0))
        self.problems = _scored(record.problems.join(optima[["optimum", "proven"]], how="inner"), self.reads)

    def summary(self, by: str | Sequence[str] = ("annealer", "stage", "epoch")) -> pd.DataFrame:
        """Return a row of figures for each group of QUBOs that agree in the columns `by`."""
        by = [by] if isinstance(by, str) else list(by)
        rows = [
            dict(zip(by, names, strict=True)) | _figures(problems, self.reads[self.reads.problem.isin(problems.index)])
            for names, problems in self.problems.groupby(by, sort=False, dropna=False)
        ]
        return pd.DataFrame(rows).set_index(by)

    def figure(self) -> "Figure":
        """Draw the success probabilities, the times to solution, the gaps and the broken chains."""
        from qnbmf.records.figures import analysis_figure  # matplotlib is slow to import.

        return analysis_figure(self.problems, self.reads, self.summary(), self.record.annealers)


def _optima(record: Record, solver: Annealer) -> pd.DataFrame:
    best = record.reads.loc[record.reads.groupby("problem").energy.idxmin()].set_index("problem")
    found = []
    for problems in tracked(record.batches(), "Proving optima"):
        batch = record.qubos(problems).starting_from([list(map(int, code)) for code in best.code[problems]])
        solution = solver(batch)
        optimum = np.minimum(solution.energies, best.energy[problems].to_numpy())
        found.append(
            pd.DataFrame({"optimum": optimum, "proven": solution.proven, "rounding": rounding(batch)}, problems)
        )
    return pd.concat(found)


def _scored(problems: pd.DataFrame, reads: pd.DataFrame) -> pd.DataFrame:
    def total(values: pd.Series) -> pd.Series:
        return (values * reads.occurrences).groupby(reads.problem).sum(min_count=1).reindex(problems.index)

    # One run of a hybrid solver may return the optimum several times, and is still one success.
    successes = total(reads.gap == 0).clip(upper=problems.reads).where(problems.proven)
    low, high = probability_interval(successes.to_numpy(float), problems.reads.to_numpy(float))
    probability, samples = successes / problems.reads, total(pd.Series(1, reads.index))
    one_read = (problems.anneal_seconds / problems.reads).where(problems.anneal_seconds > 0)
    return problems.assign(
        successes=successes,
        success_probability=probability,
        success_probability_low=low,
        success_probability_high=high,
        reads_to_solution=reads_to_solution(probability),
        tts99=one_read * reads_to_solution(probability),
        tts99_low=one_read * reads_to_solution(high),
        tts99_high=one_read * reads_to_solution(low),
        best_gap=reads.gap.groupby(reads.problem).min(),
        mean_gap=total(reads.gap) / samples,
        chain_breaks=total(reads.chain_breaks) / samples,
    )


def _figures(problems: pd.DataFrame, reads: pd.DataFrame) -> dict[str, float]:
    proven = problems[problems.proven]
    timed = proven[proven.anneal_seconds > 0]
    counts = (column.to_numpy(float) for column in (timed.successes, timed.reads, timed.anneal_seconds / timed.reads))
    tts, low, high = median_to_solution(*counts)
    gaps = np.quantile(reads.gap, [0.1, 0.5, 0.9], weights=reads.occurrences, method="inverted_cdf")
    return {
        "qubos": len(problems),
        "reads": problems.reads.sum(),
        "proven": problems.proven.mean(),
        "solved": (proven.successes > 0).mean(),
        "success_probability": proven.success_probability.mean(),
        "reads_to_solution": proven.reads_to_solution.median(),
        "tts99": tts,
        "tts99_low": low,
        "tts99_high": high,
        "best_gap": problems.best_gap.mean(),
        **dict(zip(("gap_10", "gap_50", "gap_90"), gaps, strict=True)),
        "chain_breaks": problems.chain_breaks.mean(),
    }
