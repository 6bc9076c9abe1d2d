"""The tables of a benchmark."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from qnbmf.records.analysis import TIMES
from qnbmf.records.plotting import save_figure
from qnbmf.report.formats import amount, percent
from qnbmf.workflows.benchmark.figures import figures_of
from qnbmf.workflows.comparison.results import write_frame

FILES = ("summary.csv", "qubos.csv", "benchmark.yaml")


@dataclass
class Results:
    """What a benchmark has measured so far.

    Attributes:
        summary: A row for each annealer and set.
        tuning: A row for each swept effort of each annealer and set.
        problems: The rows of each analysis behind `summary`.
        failures: A sentence for each annealer that gave no answer to a set.
    """

    summary: list[dict[str, Any]] = field(default_factory=list)
    tuning: list[dict[str, Any]] = field(default_factory=list)
    problems: list[pd.DataFrame] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)

    def write(self, folder: Path) -> None:
        """Write the CSV files and the figures."""
        if self.tuning:
            write_frame(folder / "tuning.csv", _without_mock_times(pd.DataFrame(self.tuning)))
        if self.summary:
            write_frame(folder / "summary.csv", summary := _without_mock_times(pd.DataFrame(self.summary)))
            problems = pd.concat(self.problems).set_index(["annealer", "set"]).drop(columns=["stage", "epoch", "row"])
            write_frame(folder / "qubos.csv", _without_mock_times(problems.reset_index()))
            for name, figure in figures_of(summary).items():
                save_figure(figure, folder / "figures", name)

    def table(self) -> list[list[str]]:
        """Return a header and rows of text."""
        rows = [["set", "annealer", "effort", "solved", "success", "mean gap", "seconds to solution (95%)", "clock"]]
        for row in _without_mock_times(pd.DataFrame(self.summary)).itertuples():
            time = "not solved" if np.isinf(row.tts99) else "–"
            if np.isfinite(row.tts99):
                time = f"{row.tts99:.1e} ({row.tts99_low:.1e} to {row.tts99_high:.1e})"
            shares = percent(row.solved), percent(row.success_probability, 1)
            rows.append([row.set, row.annealer, row.effort, *shares, amount(row.mean_gap), time, row.clock])
        return rows

    def remarks(self) -> list[str]:
        """Return what a reader of the table should know."""
        remarks = []
        for row in self.summary:
            if row["proven"] < 1:
                remarks.append(
                    f"{row['set']}: {percent(1 - row['proven'])} of the optima are not proven. Those QUBOs count only "
                    "in the mean gap, which is measured from the best energy known."
                )
            if not row["independent"]:
                remarks.append(f"{row['annealer']}: its reads are not independent, so it has no success probability.")
        if self.tuning:
            sweeps = pd.DataFrame(self.tuning).groupby(["annealer", "set"], sort=False)
            for name, ends in sweeps.nth([0, -1]).query("chosen").groupby("annealer", sort=False):
                remarks.append(
                    f"{name}: the first or last effort was best ({', '.join(ends.set)}), so a better value may lie "
                    "outside the list. Add more values under `effort`."
                )
        return list(dict.fromkeys(remarks))


def _without_mock_times(frame: pd.DataFrame) -> pd.DataFrame:
    """Mark a mock's name, and leave out its times, which are made up."""
    is_mock = frame.clock == "mock"
    times = {name: frame[name].mask(is_mock) for name in frame.columns.intersection(["anneal_seconds", *TIMES])}
    return frame.assign(annealer=frame.annealer.mask(is_mock, frame.annealer + " (mock)"), **times)
