"""The tables of a comparison."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from qnbmf.report.spreadsheet import write_csv
from qnbmf.workflows.comparison.charts import is_record_time
from qnbmf.workflows.comparison.plan import Run
from qnbmf.workflows.comparison.single_run import Outcome

_HEADLINES = ("accuracy", "matched_accuracy", "relative_error")
_SCORES = ("accuracy", "/ari", "auc")  # The endings of metrics in which higher is better.
_LOSSES = ("error", "rmse", "entropy", "inertia", "seconds", "bytes")
_FRACTIONS = (*_SCORES, "relative_error", "entropy")  # They have no unit, so their rounding is absolute near zero.
_ROUNDING = 1e-5  # Models compute in float32, which has seven digits, and sums lose some.


@dataclass(frozen=True)
class Contest:
    """Which models do best in one metric, at one `setting` of the axes.

    Attributes:
        best: "highest" or "lowest".
        winners: The models with the best mean, rounding apart, by their rows in the summary.
        close: The others that lie within one standard deviation of it, their own or a winner's.
    """

    setting: dict[str, Any]
    best: str
    winners: dict[int, str]
    value: str
    close: list[str]

    @classmethod
    def of(cls, setting: dict[str, Any], rivals: pd.DataFrame, metric: str) -> "Contest":
        """Decide among `rivals`, which are rows of the summary. Ties stay in their order."""
        means, deviations = rivals[f"{metric} mean"], rivals[f"{metric} std"]
        is_score = metric.endswith(_SCORES)
        best = means.max() if is_score else means.min()
        rounding = _ROUNDING * (max(1, abs(best)) if metric.endswith(_FRACTIONS) else abs(best))
        gaps = (means - best).abs() - rounding
        tied = gaps <= 0
        close = ~tied & ((gaps <= deviations[tied].max()) | (gaps <= deviations))
        value = _spread(means[tied].iloc[0], deviations[tied].iloc[0])
        winners, others = rivals.model[tied].to_dict(), rivals.model[close].tolist()
        return cls(setting, "highest" if is_score else "lowest", winners, value, others)


@dataclass(frozen=True)
class Results:
    """A row for each run, and a row for each epoch of each run. An axis that a model ignores is "" in its rows.

    Attributes:
        data: The names of the data sets.
    """

    runs: pd.DataFrame
    history: pd.DataFrame
    axes: list[str]
    metrics: list[str]
    data: list[str]

    @classmethod
    def of(cls, ended: Sequence[tuple[Run, Outcome, str]]) -> "Results":
        """Gather each run with its outcome and its folder."""
        axes = list(dict.fromkeys(axis for run, _, _ in ended for axis in run.labels))
        metrics = sorted({name for _, outcome, _ in ended for name in outcome.metrics})
        mocks = {run.model for run, outcome, _ in ended if any(name.endswith("/mock") for name in outcome.metrics)}
        rows, epochs = [], []
        for run, outcome, folder in ended:
            model = f"{run.model} (mock)" if run.model in mocks else run.model
            names = {"model": model, **{axis: run.labels.get(axis, "") for axis in axes}, "seed": run.seed}
            remarks = {"error": outcome.error, "note": run.note, "splits": outcome.splits, "folder": folder}
            values = {name: outcome.metrics.get(name, float("nan")) for name in metrics}
            clock = {"clock": outcome.clock} if any(map(is_record_time, outcome.metrics)) else {}
            rows.append(names | {"status": outcome.status} | values | remarks | clock)
            epochs += [names | epoch | clock for epoch in outcome.history]
        history = pd.DataFrame(epochs, columns=None if epochs else ["model", *axes, "seed", "epoch"])
        data = list(dict.fromkeys(run.data_name for run, _, _ in ended))
        return cls(pd.DataFrame(rows), history, axes, metrics, data)

    @staticmethod
    def headlines(metrics: Sequence[str]) -> list[str]:
        """Return the accuracy and the error among `metrics`, each on the most telling split."""
        choices = ([f"{split}/{kind}" for split in ("test", "val", "train")] for kind in _HEADLINES)
        return [name for names in choices for name in [name for name in names if name in metrics][:1]]

    def curves(self) -> pd.DataFrame:
        """Return the history, and with "" as their epoch the final values of the metrics that a model has none of."""
        final = self.runs[self.runs.status == "done"].assign(epoch="")
        for name in self.history.columns.intersection(self.metrics):
            final[name] = final[name].mask(final.model.isin(self.history.model[self.history[name].notna()]))
        return pd.concat([self.history, final[self.history.columns.intersection(final.columns)]], ignore_index=True)

    def summary(self) -> pd.DataFrame:
        """Return each metric's mean and standard deviation over the seeds that finished."""
        counted = self.runs.assign(runs=self.runs.status == "done", failed=self.runs.status == "failed")
        groups = counted.groupby(["model", *self.axes], sort=False)
        summary = groups[["runs", "failed"]].sum()
        columns = {f"{name} {kind}": groups[name].agg(kind) for name in self.metrics for kind in ("mean", "std")}
        if "clock" in self.runs:
            columns["clock"] = groups.clock.first().fillna("")
        return pd.concat([summary, pd.DataFrame(columns, summary.index)], axis=1).reset_index()

    def shown(self, metrics: Sequence[str]) -> list[str]:
        """Return those of `metrics` that any run has. By default, the headlines and the time."""
        return [name for name in metrics or [*self.headlines(self.metrics), "seconds"] if name in self.metrics]

    def contests(self, metric: str) -> list["Contest"]:
        """Rank the models by `metric` at each setting of the axes. One that ignores an axis competes everywhere."""
        if not metric.endswith(_SCORES + _LOSSES) or is_record_time(metric) or metric.endswith("anneal_seconds"):
            return []  # Those times come from each annealer's own clock.
        rows = self.summary().dropna(subset=f"{metric} mean")
        contests = []
        values = ([label for label in rows[axis].unique() if label != ""] or [""] for axis in self.axes)
        for labels in itertools.product(*values):
            setting = {axis: label for axis, label in zip(self.axes, labels, strict=True) if label != ""}
            rivals = rows
            for axis, label in setting.items():
                rivals = rivals[rivals[axis].isin([label, ""])]
            if len(rivals) > 1:
                contests.append(Contest.of(setting, rivals, metric))
        return contests

    def table(self, metrics: Sequence[str]) -> list[list[str]]:
        """Return a header and rows of text, with `metrics` as mean ± standard deviation."""
        metrics = self.shown(metrics)
        clock = ["clock"] if any(map(is_record_time, metrics)) else []
        rows = [["model", *self.axes, *metrics, *clock, "runs"]]
        for row in self.summary().to_dict("records"):
            cells = [_spread(row[f"{name} mean"], row[f"{name} std"]) for name in metrics]
            cells += [row[name] for name in clock]
            count = f"{row['runs']}, {row['failed']} failed" if row["failed"] else str(row["runs"])
            rows.append([*(str(row[name]) for name in ("model", *self.axes)), *cells, count])
        return rows

    def write(self, folder: Path) -> None:
        """Write results.csv, summary.csv and history.csv."""
        for name, frame in {"results": self.runs, "summary": self.summary(), "history": self.history}.items():
            write_frame(folder / f"{name}.csv", frame)


def write_frame(path: Path, frame: pd.DataFrame) -> None:
    """Write `frame` as a CSV file, without its index."""
    cells = frame.astype(object).where(frame.notna(), "")
    write_csv(path, [list(frame.columns), *cells.itertuples(index=False)])


def _spread(mean: float, deviation: float) -> str:
    if pd.isna(mean):
        return ""
    if math.isinf(mean):
        return "not solved"
    size = math.floor(math.log10(abs(mean))) if mean else -1
    form = ".1e" if size < -4 else f".{max(0, 2 - size)}f"  # Three digits.
    return f"{mean:{form}}" if pd.isna(deviation) else f"{mean:{form}} ± {deviation:{form}}"
