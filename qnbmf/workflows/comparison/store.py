"""A comparison's folder. A result is reused only by a run with the same key, and none is ever deleted."""

import dataclasses
import hashlib
import json
import re
import shutil
from collections.abc import Mapping
from pathlib import Path

from qnbmf.errors import InputError
from qnbmf.workflows.comparison.plan import FORMAT_VERSION, Run
from qnbmf.workflows.comparison.single_run import Outcome

_MARK, _RECORD = ".comparison.json", "result.json"
_SUMMARIES = ("results.csv", "summary.csv", "history.csv", "report.html")


def safe_name(name: str) -> str:
    """Return a folder name that is valid everywhere, and that no other `name` gets."""
    cleaned = re.sub(r"[^\w=+,() .-]|^[. ]|[. ]$", "_", name)[:60]
    return name if cleaned == name and name else f"{cleaned}_{hashlib.sha256(name.encode()).hexdigest()[:6]}"


class Store:
    """`runs/` holds the runs of the present config alone, for TensorBoard. Others wait in `earlier/`, by their keys."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        if (mark := folder / _MARK).is_file():
            if (found := self._read(mark).get("format")) != FORMAT_VERSION:
                raise InputError(
                    f"{folder} has format {found}, not {FORMAT_VERSION}. Choose another folder with --out."
                )
        elif folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise InputError(f"{folder} holds something that is not a comparison. Choose another folder with --out.")

    def place(self, run: Run) -> Path:
        """Return the folder of `run`, whose path is its name in TensorBoard."""
        return self.folder.joinpath("runs", *map(safe_name, run.steps))

    def finished(self) -> dict[str, list[Path]]:
        """Return the folders of all finished runs, by their keys."""
        found: dict[str, list[Path]] = {}
        for path in sorted([*self.folder.glob(f"runs/**/{_RECORD}"), *self.folder.glob(f"earlier/*/{_RECORD}")]):
            if (record := self._read(path)).get("status") == "done":
                found.setdefault(record["key"], []).append(path.parent)
        return found

    def arrange(self, keys: Mapping[Path, str]) -> None:
        """Put the finished run for each key in its place, set the other finished runs aside, and drop the rest."""
        (earlier := self.folder / "earlier").mkdir(parents=True, exist_ok=True)
        (self.folder / _MARK).write_text(json.dumps({"format": FORMAT_VERSION}), "utf-8")
        for path in [*(self.folder / name for name in _SUMMARIES), *self.folder.glob("figures/*.png")]:
            path.unlink(missing_ok=True)
        for key, places in self.finished().items():
            for place in places:
                if place.parent != earlier and keys.get(place) != key:
                    shutil.rmtree(earlier / key, ignore_errors=True)  # A copy of the same result, if it is there.
                    place.rename(earlier / key)
        for path in list(self.folder.glob(f"runs/**/{_RECORD}")):
            if self._read(path).get("status") != "done":
                shutil.rmtree(path.parent)
        finished = self.finished()
        for place, key in keys.items():
            if key in finished and place not in finished[key]:
                shutil.copytree(finished[key][0], place, dirs_exist_ok=True)  # Two lines may have the same settings.
        for key in keys.values():
            shutil.rmtree(earlier / key, ignore_errors=True)
        for folder in [*sorted(self.folder.glob("runs/**/"), reverse=True), earlier]:
            if not any(folder.iterdir()):
                folder.rmdir()

    def save(self, run: Run, key: str, outcome: Outcome) -> None:
        """Record `outcome`, whole or not at all."""
        (place := self.place(run)).mkdir(parents=True, exist_ok=True)
        partial = place / f".{_RECORD}.partial"
        partial.write_text(json.dumps({"key": key} | dataclasses.asdict(outcome)), "utf-8")
        partial.replace(place / _RECORD)

    def load(self, run: Run) -> Outcome:
        """Return what is recorded for `run`."""
        record = self._read(self.place(run) / _RECORD)
        return Outcome(**{name: value for name, value in record.items() if name != "key"})

    @staticmethod
    def _read(path: Path) -> dict:
        try:
            return json.loads(path.read_text("utf-8"))
        except (FileNotFoundError, ValueError):  # A damaged record counts as none, and its run is done again.
            return {}
