"""Predictions and codes as CSV files."""

import contextlib
import tempfile
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, Trainer
from lightning.pytorch.utilities.exceptions import SIGTERMException

from qnbmf import distributed
from qnbmf.callbacks import masks
from qnbmf.datamodules.files import FileDataModule
from qnbmf.models.base import Outputs
from qnbmf.output import ResultFolder
from qnbmf.report.spreadsheet import write_csv


def tables(outputs: Outputs, class_names: tuple[str, ...]) -> dict[str, tuple[list[str], list[list[Any]]]]:
    """Return the header and the rows of each file for a batch of outputs, without the ID column."""
    files = {}
    if (codes := outputs.get("codes")) is not None:
        files["codes.csv"] = [f"part_{part}" for part in range(codes.shape[1])], codes.tolist()
    if (probabilities := outputs.get("probabilities")) is not None:
        header = ["prediction", *(f"probability_{name}" for name in class_names)]
        rows = zip(probabilities.argmax(dim=1).tolist(), probabilities.double().round(decimals=6).tolist(), strict=True)
        files["predictions.csv"] = header, [[class_names[label], *row] for label, row in rows]
    elif (clusters := outputs.get("clusters")) is not None:
        files["predictions.csv"] = ["cluster"], clusters[:, None].tolist()
    return files


class PredictionWriter(Callback):
    """Writes `codes.csv` and `predictions.csv`, as each applies: a header, then each sample's ID and outputs.

    For a model that gives masks, it also writes `masks.npz`.
    The files appear together once they are whole, in place of earlier predictions and of nothing else.

    Args:
        folder: Where to write. By default, the logger's folder for this run.
        overwrite: Whether earlier predictions there may be replaced.
    """

    def __init__(self, folder: str | Path | None = None, overwrite: bool = False) -> None:
        self.folder, self.overwrite = folder, overwrite
        self.written: list[Path] = []
        self._open = contextlib.ExitStack()

    def on_predict_start(self, trainer: Trainer, model: Any) -> None:
        self._folder = Path(self.folder or trainer.log_dir or ".").expanduser()
        self._begin(trainer)
        loader: Any = trainer.predict_dataloaders
        self._names = getattr(getattr(loader, "dataset", None), "names", None)
        self._done = getattr(getattr(loader, "sampler", None), "first", 0)
        self._files: list[str] = []

    def _begin(self, trainer: Any) -> None:
        """The first process writes to the result. The others keep their rows until the end."""
        data = trainer.datamodule
        inputs = [trainer.ckpt_path, data.config() if isinstance(data, FileDataModule) else getattr(data, "path", None)]
        self._result = ResultFolder(self._folder, "predictions", self.overwrite, inputs)
        self._result.check()
        staging: Any = self._result.writing() if trainer.is_global_zero else tempfile.TemporaryDirectory()
        self._stage = Path(self._open.enter_context(staging))
        trainer.strategy.barrier()  # No process starts before the first has the folder.

    def on_predict_batch_end(
        self, trainer: Trainer, model: Any, outputs: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        if trainer.received_sigterm:  # Lightning's loop for predictions would go on.
            raise SIGTERMException
        start, self._done = self._done, self._done + len(next(iter(outputs.values())))
        names = range(start, self._done) if self._names is None else self._names[start : self._done].tolist()
        for file, (header, rows) in tables(outputs, model.schema.class_names).items():
            if file not in self._files:
                self._files.append(file)
                if trainer.is_global_zero:
                    self._result.check([file])
                    write_csv(self._stage / file, [["id", *header]])
            write_csv(self._stage / file, ([name, *row] for name, row in zip(names, rows, strict=True)), append=True)
        if "masks" in outputs:
            self._files += [] if masks.FILE in self._files else [masks.FILE]
            masks.append(self._stage / masks.FILE, names, outputs["masks"])

    def on_predict_end(self, trainer: Trainer, model: Any) -> None:
        with self._open:
            for path in (self._stage / file for file in self._files):
                others = distributed.all_gather(b"" if trainer.is_global_zero else path.read_bytes())
                if not trainer.is_global_zero:
                    continue
                if path.name == masks.FILE:
                    masks.join(path, others)
                else:
                    with path.open("ab") as whole:
                        whole.writelines(others)
        self.written = [self._folder / file for file in self._files]

    def on_exception(self, trainer: Trainer, model: Any, exception: BaseException) -> None:
        self._open.__exit__(type(exception), exception, exception.__traceback__)
