"""One run: a fit and a test, with its record, checkpoint and TensorBoard events."""

import dataclasses
import re
import traceback
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
import yaml
from lightning.pytorch import seed_everything
from lightning.pytorch.loggers import TensorBoardLogger

from qnbmf.annealers.timing import clock
from qnbmf.callbacks.signals import honouring_signals
from qnbmf.datamodules import DataModule
from qnbmf.errors import InputError, QnbmfError
from qnbmf.integration.logs import write_hparams
from qnbmf.integration.records import RecordCalls
from qnbmf.models import Model
from qnbmf.models.factorization import Factorization
from qnbmf.spending import scrub
from qnbmf.training import Trainer, quiet, silent_trainer
from qnbmf.workflows.comparison import instantiation, sklearn_models
from qnbmf.workflows.comparison.callbacks import EpochTest, FinalCheckpoint, History
from qnbmf.workflows.comparison.plan import Run
from qnbmf.workflows.comparison.record_metrics import record_metrics

_DEVICE_TIMES = ("/anneal_seconds", "/access_seconds")
_ADDS_UP = re.compile(r"(?!.*/record/).*(seconds|calls|cached)")  # Metrics that are summed over a run, as `total/...`.


@dataclass(frozen=True)
class Outcome:
    """What became of a run.

    Attributes:
        status: "done", "failed" or "not run".
        metrics: Those of the last epoch, the sums over all epochs, and the wall time.
        history: The metrics of each epoch, with the number of epochs trained under "epoch".
        clock: That of the times in the run's record. Results that were stored without one have each solver's own.
    """

    status: str = "not run"
    error: str = ""
    splits: str = ""
    metrics: dict[str, float] = field(default_factory=dict)
    history: list[dict[str, float]] = field(default_factory=list)
    clock: str = "reported"

    @classmethod
    def of_error(cls, error: BaseException) -> "Outcome":
        """Return the outcome of a run that raised `error`."""
        kind = "" if isinstance(error, QnbmfError) else f"{type(error).__name__}: "
        return cls("failed", kind + " ".join(scrub(str(error)).split()))


def execute(run: Run, folder: Path) -> Outcome:
    """Do `run`, and write its files into `folder`. An error fails this run alone."""
    try:
        with quiet():
            return _execute(run, folder)
    except Exception as error:
        (folder / "error.txt").write_text(scrub(traceback.format_exc()), "utf-8")
        return Outcome.of_error(error)


def _execute(run: Run, folder: Path) -> Outcome:
    config, model = instantiation.config_of(run), instantiation.model_of(run)
    data, splits = instantiation.data_of(run)
    (folder / "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False, allow_unicode=True), "utf-8")
    board = TensorBoardLogger(folder, name="", version="", default_hp_metric=False)
    board.log_hyperparams({"model": run.model, **run.labels, "seed": run.seed})
    seed_everything(run.seed, verbose=False)
    try:
        if isinstance(model, Model):
            outcome = _train(run, model, data, board)
        else:
            began = clock()
            metrics = sklearn_models.fit_and_score(model, data)
            outcome = Outcome(metrics=metrics | {"seconds": clock() - began})
        write_hparams(board, model, data)  # For a scikit-learn estimator. A Trainer has already written its own row.
        tested = {name: value for name, value in outcome.metrics.items() if name.startswith("test/")}
        final = {f"final/{name}": value for name, value in outcome.metrics.items()}
        board.log_metrics(tested | final, max(0, len(outcome.history) - 1))  # At the last epoch.
    finally:
        board.experiment.close()
    return dataclasses.replace(outcome, status="done", splits=splits)


def _train(run: Run, model: Model, data: DataModule, board: TensorBoardLogger) -> Outcome:
    settings, history, watcher = instantiation.trainer_settings(run), History(), EpochTest()
    if run.test_every_epoch and not len(data.splits["test"]):
        raise InputError("test_every_epoch needs a test set. Give the data a test_size.")
    callbacks = settings["callbacks"] if isinstance(settings["callbacks"], list) else [settings["callbacks"]]
    callbacks = [callback for callback in [*callbacks, watcher if run.test_every_epoch else None] if callback]
    recording = RecordCalls(board.log_dir)
    settings.update(logger=[board, history], callbacks=[*callbacks, recording, FinalCheckpoint(board.log_dir)])
    settings.update(enable_progress_bar=False, enable_checkpointing=True)
    trainer = Trainer(**settings)
    hardware = {name: settings[name] for name in ("accelerator", "devices", "precision")}
    tester = silent_trainer(callbacks=[recording], **hardware)
    torch.optim.SGD([torch.zeros(1)]).step()  # The first step of a process imports much, which is no run's time.
    began = clock()
    with honouring_signals(trainer, tester):
        trainer.fit(model, datamodule=data)
        tested = dict(tester.test(model, datamodule=data, verbose=False)[0]) if len(data.splits["test"]) else {}
    seconds = clock() - began - watcher.seconds
    recorded, record_clock = record_metrics(recording.path, board)
    for epoch, metrics in recorded.items():
        (tested if epoch is None else history.epochs[epoch]).update(metrics)
    epochs = [{"epoch": epoch + 1, **_measured(metrics)} for epoch, metrics in sorted(history.epochs.items())]
    final = _final(epochs, _measured(tested)) | _storage(model) | {"seconds": seconds}
    return Outcome(metrics=final, history=epochs, clock=record_clock)


def _measured(metrics: Mapping[str, float]) -> dict[str, float]:
    """Leave out the device times of a mock, which are made up."""
    mock = any(name.endswith("/mock") for name in metrics)
    return {name: value for name, value in metrics.items() if not (mock and name.endswith(_DEVICE_TIMES))}


def _final(epochs: list[dict[str, float]], tested: dict[str, float]) -> dict[str, float]:
    """Return the last value of each metric, the best accuracies, and the totals of training and the final test."""
    metrics = {name: value for epoch in epochs for name, value in epoch.items() if name != "epoch"} | tested
    for name in ("val/accuracy", "test/accuracy"):
        if seen := [epoch[name] for epoch in epochs if name in epoch]:
            metrics[f"best_epoch/{name}"] = max(*seen, metrics[name])
    trained = [(name, value) for epoch in epochs for name, value in epoch.items() if not name.startswith("test/")]
    totals: Counter[str] = Counter()
    for name, value in [*trained, *tested.items()]:
        if _ADDS_UP.fullmatch(name):
            totals[f"total/{name.partition('/')[2]}"] += value  # type: ignore[assignment]
    return metrics | dict(totals)


def _storage(model: Any) -> dict[str, float]:
    return {"code_bytes": model.code_bytes} if isinstance(model, Factorization) and model.code_bytes else {}
