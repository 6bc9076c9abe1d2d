"""The statistics of a run's record, as metrics of the run."""

from collections import defaultdict
from pathlib import Path

import pandas as pd
from lightning.pytorch.loggers import TensorBoardLogger

from qnbmf.annealers import ExactSolver
from qnbmf.records import Analysis, Record
from qnbmf.records.analysis import TIMES

_SOLVER = ExactSolver(nodes=10_000_000)  # A tenth of the default, since nobody asked for this work by name.


def record_metrics(path: Path | None, board: TensorBoardLogger) -> tuple[dict[int | None, dict[str, float]], str]:
    """Return `STAGE/record/NAME` for each epoch and under None for the final test, and the clock of their times.

    `board` gets the figure.
    """
    metrics: defaultdict[int | None, dict[str, float]] = defaultdict(dict)
    if path is None or not (record := Record(path)).problems.reads.any():
        return metrics, ""
    analysis = Analysis(record, _SOLVER)
    summary = analysis.summary(["stage", "epoch"])
    if (clock := summary.pop("clock").iloc[0]) == "mock":
        summary = summary.drop(columns=TIMES)
    for (stage, epoch), figures in summary.iterrows():
        named = {f"{stage}/record/{name}": float(value) for name, value in figures.dropna().items()}
        metrics[None if pd.isna(epoch) else int(epoch)] |= named
    board.experiment.add_figure("record", analysis.figure(), close=False)
    return metrics, clock
