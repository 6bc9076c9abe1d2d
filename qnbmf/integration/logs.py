"""What makes runs comparable in a logger: one x axis, and a row in TensorBoard's HParams tab."""

import contextlib
import functools
import numbers
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from lightning.fabric.utilities.data import sized_len
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import TensorBoardLogger

from qnbmf.annealers import describe
from qnbmf.schema import resolve_seed

# The tab opens with the first five metrics in the alphabet, so these are repeated under `final/`.
_HEADLINES = ("val/accuracy", "test/accuracy", "train/relative_error", "val/relative_error", "test/relative_error")


class ComparableLogs(Callback):
    """Plots any LightningModule against the epoch, and lists its run in TensorBoard's HParams tab.

    Our Trainer adds it, and so does each of our models under any Trainer. Epochs count from 0. A validation or a test
    after the fit is plotted at the last epoch that the module was trained for.
    """

    def __init__(self) -> None:
        self._undo = contextlib.ExitStack()

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        # Lightning takes the x value from a metric called "step", but that would name the checkpoints too.
        for logger in trainer.loggers:
            self._wrap(logger, "log_metrics", functools.partial(_log_at_epoch, pl_module))
        if stage != "fit":  # Callbacks are shown a checkpoint only in a fit.
            self._wrap(pl_module, "on_load_checkpoint", functools.partial(_load_with_epoch, pl_module))
        for board in _boards(trainer):
            board._default_hp_metric = False  # It comes with a list of columns that would hide those of other runs.

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        metrics = trainer.callback_metrics if stage != "predict" else {}
        for board in _boards(trainer):
            board.log_metrics({f"final/{name}": float(metrics[name]) for name in _HEADLINES if name in metrics})
        self._undo.close()

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self._undo.close()

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.on_train_epoch_start(trainer, pl_module)  # A resume within an epoch skips that hook.
        _list_run(trainer)

    def on_train_epoch_start(self, trainer: Trainer, pl_module: Any) -> None:
        pl_module.last_trained_epoch = trainer.current_epoch

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.state.fn != "fit":
            _list_run(trainer)

    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        _list_run(trainer)

    def _wrap(self, owner: Any, name: str, wrapper: Callable[..., None]) -> None:
        """Until the stage ends, have calls of a method go to `wrapper`, which is given the method first."""
        if name not in vars(owner):
            setattr(owner, name, functools.partial(wrapper, getattr(owner, name)))
            self._undo.callback(delattr, owner, name)


def comparable_logs(trainer: Any) -> list[Callback]:
    """Return the callback, unless `trainer` has it."""
    return [] if any(isinstance(callback, ComparableLogs) for callback in trainer.callbacks) else [ComparableLogs()]


def last_epoch(checkpoint: dict[str, Any]) -> int:
    """Return the last epoch that trained the weights in `checkpoint`. Its own "epoch" is one more after a fit."""
    if loop := checkpoint.get("loops", {}).get("fit_loop"):
        return max(0, loop["epoch_progress"]["total"]["started"] - 1)
    return checkpoint.get("epoch", 0)


def write_hparams(board: TensorBoardLogger, model: Any, data: Any, **facts: Any) -> None:
    """Give the run of `board` its row in the HParams tab, where the last value of each metric joins it.

    The row describes `model` and the datamodule `data`. To that it adds `facts`, and the hyperparameters that `board`
    has been given. A run keeps the first row that it gets.
    """
    from torch.utils.tensorboard.summary import hparams

    path, splits = getattr(data, "path", None), getattr(data, "splits", None)
    row = {
        "model": type(model).__name__,
        "annealer": _name_of(getattr(model, "annealer", None)) or "none",
        "backend": _name_of(getattr(model, "backend", None)),
        "optimizer": "none",
        "rank": getattr(model, "rank", None),
        "data": Path(path).name if isinstance(path, str | Path) else type(data).__name__,
        "size": len(splits["train"]) if isinstance(splits, dict) and "train" in splits else None,
        "seed": getattr(model, "seed", resolve_seed(None) if "PL_GLOBAL_SEED" in os.environ else None),
    }
    row |= {name: value for name, value in {**facts, **board.hparams}.items() if value is not None}
    row = {name: _cell(value) for name, value in row.items()}
    # Of these three summaries, the first would fix the tab's columns for all runs. Without it they are gathered.
    _, start, _ = hparams(row, {})
    board.experiment._get_file_writer().add_summary(start)


def full_name(description: dict[str, Any]) -> str:
    """Return a name such as "Polished(DWaveAnnealer)" for what `describe` returned."""
    inner = [full_name(value) for value in description.values() if isinstance(value, dict) and "name" in value]
    return description["name"] + (f"({', '.join(inner)})" if inner else "")


def _cell(value: Any) -> float | str | None:
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        return float(value)
    return None if value is None else str(value)


def _name_of(solver: Any) -> str | None:
    return solver if isinstance(solver, str | None) else full_name(describe(solver))


def _boards(trainer: Trainer) -> list[TensorBoardLogger]:
    return [logger for logger in trainer.loggers if isinstance(logger, TensorBoardLogger)]


def _list_run(trainer: Any) -> None:
    if not trainer.is_global_zero or not _boards(trainer):
        return
    loaders = {"fit": trainer.train_dataloader, "validate": trainer.val_dataloaders, "test": trainer.test_dataloaders}
    samples = getattr(loader := loaders[trainer.state.fn.value], "dataset", loader)
    data, facts = trainer.datamodule or samples, _optimizer_facts(trainer)
    if trainer.state.fn == "fit" and not hasattr(data, "splits") and hasattr(loader, "dataset"):
        facts["size"] = sized_len(samples)
    for board in _boards(trainer):
        write_hparams(board, trainer.lightning_module, data, **facts)


def _optimizer_facts(trainer: Any) -> dict[str, Any]:
    model = trainer.lightning_module
    if trainer.state.fn == "fit":
        optimizers = trainer.optimizers
    else:  # Our models remember theirs.
        optimizers = [model.make_optimizer(model.parameters())] if "make_optimizer" in vars(model) else []
    if not optimizers or (rate := optimizers[0].defaults.get("lr")) == 0:  # One at rate 0 only counts the steps.
        return {}
    return {"optimizer": type(optimizers[0]).__name__, "learning_rate": rate and float(rate)}


def _log_at_epoch(model: Any, log: Callable[..., None], metrics: Mapping[str, float], step: int | None = None) -> None:
    log({name: value for name, value in metrics.items() if name != "epoch"}, getattr(model, "last_trained_epoch", 0))


def _load_with_epoch(model: Any, load: Callable[..., None], checkpoint: dict[str, Any]) -> None:
    load(checkpoint)
    model.last_trained_epoch = last_epoch(checkpoint)
