"""The files that hold a model's answers for new samples."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias

from qnbmf import distributed
from qnbmf.chain import Outputs
from qnbmf.output import ResultFolder
from qnbmf.report import grids
from qnbmf.report.spreadsheet import write_csv

Tables: TypeAlias = dict[str, tuple[list[str], list[list[Any]]]]  # By file: a header and rows, without the ID column.

_GRIDS = {"masks": "masks.npz", "error_maps": "unexplained.npz"}  # By output.


def answers(outputs: Outputs, class_names: tuple[str, ...]) -> Tables:
    """Return the codes and the predictions among a batch of `outputs`."""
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


class PredictionFiles:
    """Writes a batch at a time into `stage`, whose files will become the `result`.

    Of several processes, each has a stage of its own, and the first one's gets the rows of all.

    Attributes:
        names: The files so far.
    """

    def __init__(self, stage: Path, result: ResultFolder) -> None:
        self.stage, self.result = stage, result
        self.names: list[str] = []

    def add(self, ids: Sequence[Any], tables: Tables, outputs: Outputs) -> None:
        """Add the rows of `tables`, and any grids among the `outputs`, for the samples with these `ids`."""
        for file, (header, rows) in tables.items():
            if self._begin(file) and distributed.rank() == 0:
                write_csv(self.stage / file, [["id", *header]])
            write_csv(self.stage / file, ([name, *row] for name, row in zip(ids, rows, strict=True)), append=True)
        for output, file in _GRIDS.items():
            if output in outputs:
                self._begin(file)
                grids.append(self.stage / file, ids, outputs[output])

    def _begin(self, file: str) -> bool:
        """Return whether `file` is new. If it would replace one of the user's, that is refused before the work."""
        if file in self.names:
            return False
        self.names.append(file)
        if distributed.rank() == 0:
            self.result.check([file])
        return True

    def join(self) -> None:
        """Append the other processes' files to those of the first."""
        for path in (self.stage / file for file in self.names):
            others = distributed.all_gather(path.read_bytes() if distributed.rank() else b"")
            if distributed.rank():
                continue
            if path.suffix == ".npz":
                grids.join(path, others)
            else:
                with path.open("ab") as whole:
                    whole.writelines(others)
