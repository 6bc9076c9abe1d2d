"""The callback that writes a prediction's files."""

import contextlib
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.utilities.exceptions import SIGTERMException

from qnbmf.datamodules import DataModule
from qnbmf.datamodules.files import FileDataModule
from qnbmf.integration.batches import unpack
from qnbmf.output import ResultFolder
from qnbmf.report.new_samples import Review
from qnbmf.report.predictions import PredictionFiles, answers


class PredictionWriter(Callback):
    """Writes the outputs of `Trainer.predict` to files: `codes.csv` and `predictions.csv`, as each applies.

    Each has a header, and then a line with each sample's ID and outputs. For a model of photos it also writes
    `masks.npz` and `unexplained.npz`. The files appear together once they are whole, and replace only earlier
    predictions.

    Args:
        folder: Where to write. By default, the logger's folder for this run.
        overwrite: Whether earlier predictions there may be replaced.
        report: Whether to add `fit.csv`, `reasons.csv` and `report.html`, as `qnbmf predict` does.

    Attributes:
        written: The files, once the prediction has ended.
        findings: With `report`, sentences on the unusual samples.
    """

    def __init__(self, folder: str | Path | None = None, overwrite: bool = False, report: bool = False) -> None:
        self.folder, self.overwrite, self.report = folder, overwrite, report
        self.written: list[Path] = []
        self.findings: list[str] = []
        self._open = contextlib.ExitStack()

    def on_predict_start(self, trainer: Any, model: Any) -> None:
        self._folder = Path(self.folder or trainer.log_dir or ".").expanduser()
        self._begin(trainer)
        loader, data = trainer.predict_dataloaders, trainer.datamodule
        self._names = getattr(getattr(loader, "dataset", None), "names", None)
        self._done = getattr(getattr(loader, "sampler", None), "first", 0)
        self._review = None
        if self.report:
            self._review = Review(model, data.new_categories if isinstance(data, DataModule) else ())
            model.gives_reasons = True
            self._open.callback(setattr, model, "gives_reasons", False)

    def _begin(self, trainer: Any) -> None:
        """The first process writes to the result. The others keep their rows until the end."""
        data = trainer.datamodule
        inputs = [trainer.ckpt_path, data.config() if isinstance(data, FileDataModule) else getattr(data, "path", None)]
        result = ResultFolder(self._folder, "predictions", self.overwrite, inputs)
        result.check([Review.FILE] if self.report else [])
        staging: Any = result.writing() if trainer.is_global_zero else tempfile.TemporaryDirectory()
        self._files = PredictionFiles(Path(self._open.enter_context(staging)), result)
        trainer.strategy.barrier()  # No process starts before the first has the folder.

    def on_predict_batch_end(
        self, trainer: Trainer, model: Any, outputs: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        if trainer.received_sigterm:  # Lightning's loop for predictions would go on.
            raise SIGTERMException
        indices = self._done + np.arange(len(next(iter(outputs.values()))))
        self._done += len(indices)
        ids = (indices if self._names is None else self._names[indices]).tolist()
        if self._review is None:
            tables = answers(outputs, model.schema.class_names)
        else:
            tables = self._review.add(ids, indices, unpack(batch)[0], outputs)
        self._files.add(ids, tables, outputs)

    def on_predict_end(self, trainer: Any, model: Any) -> None:
        with self._open:
            self._files.join()
            if self._review is not None:
                data = trainer.datamodule
                self._review.finish(self._files, *((data.origin, data.notes) if isinstance(data, DataModule) else ()))
                self.findings = self._review.findings
        self.written, self._review = [self._folder / file for file in self._files.names], None

    def on_exception(self, trainer: Trainer, model: Any, exception: BaseException) -> None:
        self._open.__exit__(type(exception), exception, exception.__traceback__)
