"""A comparison's folder. A result is reused only by a run with the same key, and none is ever deleted."""

import contextlib
import dataclasses
import hashlib
import json
import re
import shutil
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

from qnbmf.errors import InputError
from qnbmf.output import ResultFolder, replacing
from qnbmf.workflows.comparison.plan import FORMAT_VERSION, Run
from qnbmf.workflows.comparison.single_run import Outcome, execute

_MARK, _RECORD = ".comparison.json", "result.json"
_SUMMARIES = ("results.csv", "summary.csv", "history.csv", "report.html")


def safe_name(name: str) -> str:
    """Return a folder name that is valid everywhere, and that no other `name` gets."""
    cleaned = re.sub(r"[^\w=+,() .-]|^[. ]|[. ]$", "_", name)[:60]
    return name if cleaned == name and name else f"{cleaned}_{hashlib.sha256(name.encode()).hexdigest()[:6]}"


class Store:
    """`runs/` holds the runs of the present config alone, for TensorBoard. Others wait in `earlier/`, by their keys.

    Each run's folder is a result of its own, and so are the tables, the figures and the page together.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        if (mark := folder / _MARK).is_file():
            if (found := self._read(mark).get("format", FORMAT_VERSION)) != FORMAT_VERSION:
                raise InputError(
                    f"{folder} has format {found}, not {FORMAT_VERSION}. Choose another folder with --out."
                )
        elif folder.exists() and (not folder.is_dir() or any(folder.glob("[!.]*"))):
            raise InputError(f"{folder} holds something that is not a comparison. Choose another folder with --out.")

    @contextlib.contextmanager
    def writing(self, inputs: Collection[Any]) -> Iterator[Path]:
        """Keep other commands out of the whole comparison, and yield the folder to write its summaries to."""
        with ResultFolder(self.folder, "comparison", True, inputs).writing(_SUMMARIES) as stage:
            if not self._read(self.folder / _MARK):
                with replacing(self.folder / _MARK) as partial:
                    partial.write_text(json.dumps({"format": FORMAT_VERSION}), "utf-8")
            yield stage

    def run_folder(self, run: Run) -> Path:
        """Return the folder of `run`, whose path is its name in TensorBoard."""
        return self.folder.joinpath("runs", *map(safe_name, run.steps))

    def _run_folders(self) -> list[Path]:
        """Return the folders of all runs, finished or not."""
        return sorted(filter(Path.is_dir, [*self.folder.glob("runs/**/seed=*"), *self.folder.glob("earlier/*")]))

    def finished(self) -> dict[str, list[Path]]:
        """Return the folders of all finished runs, by their keys."""
        found: dict[str, list[Path]] = {}
        for folder in self._run_folders():
            if (record := self._read(folder / _RECORD)).get("status") == "done":
                found.setdefault(record["key"], []).append(folder)
        return found

    def arrange(self, runs: Sequence[Run]) -> None:
        """Put the finished results of `runs` in their folders, set the other finished runs aside, and drop the rest."""
        (earlier := self.folder / "earlier").mkdir(exist_ok=True)
        wanted = {self.run_folder(run): run.key for run in runs}
        keys = {run_folder: key for key, run_folders in self.finished().items() for run_folder in run_folders}
        for run_folder in (run_folder for run_folder in self._run_folders() if run_folder.parent != earlier):
            if run_folder not in keys:
                _files(run_folder).clear()
            elif wanted.get(run_folder) != keys[run_folder]:
                _move(run_folder, earlier / keys[run_folder])
        finished = self.finished()
        for run_folder, key in wanted.items():
            if key in finished and run_folder not in finished[key]:
                if (source := finished[key][0]).parent == earlier:
                    _move(source, run_folder)
                    finished[key][0] = run_folder
                else:  # Two lines may have the same settings.
                    _copy(source, run_folder)
        for folder in sorted([*self.folder.glob("runs/**/"), *earlier.glob("**/")], reverse=True):
            if not any(folder.iterdir()):
                folder.rmdir()

    def execute(self, run: Run) -> Outcome:
        """Do `run`, and record it."""
        with _files(self.run_folder(run)).writing([_RECORD, "config.yaml", "model.ckpt"]) as stage:
            outcome = execute(run, stage)
            _record(stage, run, outcome)
        return outcome

    def save(self, run: Run, outcome: Outcome) -> None:
        """Record the `outcome` of a run that left no files."""
        with _files(self.run_folder(run)).writing() as stage:
            _record(stage, run, outcome)

    def load(self, run: Run) -> Outcome:
        """Return what is recorded for `run`."""
        record = self._read(self.run_folder(run) / _RECORD)
        return Outcome(**{name: value for name, value in record.items() if name != "key"})

    @staticmethod
    def _read(path: Path) -> dict:
        try:
            return json.loads(path.read_text("utf-8"))
        except (FileNotFoundError, ValueError):  # A damaged record counts as none, and its run is done again.
            return {}


def _files(run_folder: Path) -> ResultFolder:
    return ResultFolder(run_folder, "run", overwrite=True)


def _record(folder: Path, run: Run, outcome: Outcome) -> None:
    (folder / _RECORD).write_text(json.dumps({"key": run.key} | dataclasses.asdict(outcome)), "utf-8")


def _copy(source: Path, target: Path) -> None:
    """Copy our files of a run."""
    with _files(target).writing() as stage:
        for name in _files(source).manifest().names:
            (stage / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(source / name, stage / name)


def _move(source: Path, target: Path) -> None:
    """Move a run, with any files that the user keeps in it. If `target` is in use, those stay where they are."""
    if target.exists() and any(target.iterdir()):
        _copy(source, target)
        _files(source).clear()
    else:
        target.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(FileNotFoundError):
            target.rmdir()
        source.rename(target)
