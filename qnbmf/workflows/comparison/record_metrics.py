"""The statistics of a run's record, as metrics of the run."""

import math
from collections import defaultdict
from pathlib import Path

import pandas as pd
from lightning.pytorch.loggers import TensorBoardLogger

from qnbmf.annealers import ExactSolver
from qnbmf.records import Analysis, Record

_SOLVER = ExactSolver(nodes=10_000_000)  # A tenth of the default, since nobody asked for this work by name.


def record_metrics(path: Path | None, board: TensorBoardLogger) -> dict[int | None, dict[str, float]]:
    """Return `STAGE/record/NAME` for each epoch, and under None for the final test. `board` gets the figure."""
    metrics: defaultdict[int | None, dict[str, float]] = defaultdict(dict)
    if path is None or not (record := Record(path)).problems.reads.any():
        return metrics
    analysis = Analysis(record, _SOLVER)
    summary = analysis.summary(["stage", "epoch"])
    if any(setup.mock for setup in record.annealers.values()):
        summary = summary.drop(columns=["tts99", "tts99_low", "tts99_high"])
    for (stage, epoch), figures in summary.iterrows():
        named = {f"{stage}/record/{name}": float(value) for name, value in figures.items() if not math.isnan(value)}
        metrics[None if pd.isna(epoch) else int(epoch)] |= named
    board.experiment.add_figure("record", analysis.figure(), close=False)
    return metrics
