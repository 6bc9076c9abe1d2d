"""The one writer of results."""

import contextlib
import re
import shutil
import tempfile
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

import filelock

from qnbmf.errors import InputError
from qnbmf.output.files import flush_to_disk
from qnbmf.output.manifest import MANIFEST, Kind, Manifest
from qnbmf.output.migration import inferred_manifest

_LOCK = ".qnbmf.lock"
_LEFTOVER = re.compile(r"\.partial-[a-z0-9_]{8}|\.(codes|predictions)\.csv\.\d+\.partial")
_ELSEWHERE = "choose another folder with --out"


@dataclass(frozen=True)
class ResultFolder:
    """A folder that holds one result at a time, beside any files of the user's.

    A file is ours if the folder's manifest lists it with its present content. No other is ever replaced or removed.

    Attributes:
        kind: What the result is. It replaces only one of its own kind, or predictions.
        overwrite: Whether an earlier result may be replaced.
        inputs: The files and folders that the result is made from.
    """

    path: Path
    kind: Kind
    overwrite: bool = False
    inputs: Collection[str | Path] = ()

    def manifest(self) -> Manifest:
        """Return the files here that are ours."""
        return Manifest.read(self.path) or inferred_manifest(self.path, self.kind)

    def check(self, names: Collection[str] = ()) -> Manifest:
        """Refuse a result with files of these `names` if it cannot go here. Return what it would replace."""
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file. Give --out a folder.")
        earlier = self.manifest()
        ours = earlier.names
        for name in sorted({*ours, *names}):
            self._check_file(name, name in ours)
        if ours and earlier.kind not in (self.kind, "predictions"):
            raise InputError(f"{self.path} holds a {earlier.kind}, which would be lost. Choose another with --out.")
        if ours and not self.overwrite:
            raise InputError(f"{self.path / ours[0]} exists. Pass --overwrite, or {_ELSEWHERE}.")
        return earlier

    def _check_file(self, name: str, is_ours: bool) -> None:
        path = self.path / name
        within = [path, *(self.path / parent for parent in Path(name).parents[:-1])]
        for source in (Path(source).expanduser() for source in self.inputs):
            if source.exists() and path.exists() and any(map(source.samefile, within)):
                raise InputError(f"The result would replace its input, {source}. Choose another folder with --out.")
        if not is_ours and (path.exists() or path.is_symlink()):
            raise InputError(f"{path} is your own or edited, and would be lost. Move it, or {_ELSEWHERE}.")

    @contextlib.contextmanager
    def writing(self, names: Collection[str] = ()) -> Iterator[Path]:
        """Yield an empty folder to write to. If all goes well, its files replace the earlier result as a whole.

        `names` are files that the result is known to have, so that a clash is refused before the work. Meanwhile any
        other writer is refused. A result without files just removes the earlier one.
        """
        self.check(names)
        with self._locked():
            for path in self.path.iterdir():
                if _LEFTOVER.fullmatch(path.name):  # Its writer no longer holds the lock, so it was killed.
                    shutil.rmtree(path) if path.is_dir() else path.unlink()
            with tempfile.TemporaryDirectory(prefix=".partial-", dir=self.path) as stage:
                yield Path(stage)
                self._publish(Path(stage))

    def clear(self) -> None:
        """Remove our files, and whatever a killed writer left."""
        with self.writing():
            pass

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        is_new = not self.path.exists()
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            held = filelock.FileLock(self.path / _LOCK).acquire(blocking=False)
        except filelock.Timeout:
            raise InputError(f"Another command is writing to {self.path}. Wait for it, or {_ELSEWHERE}.") from None
        with held:
            try:
                yield
            finally:
                with contextlib.suppress(OSError):  # Windows removes no open file, and no system a folder with files.
                    (self.path / _LOCK).unlink()
                    if is_new:
                        self.path.rmdir()

    def _publish(self, stage: Path) -> None:
        """Move the earlier result out and the new one in, or else put everything back."""
        written = [path for path in stage.rglob("*") if path.is_file() and path.name not in (MANIFEST, _LOCK)]
        for path in written:
            flush_to_disk(path)
        new = Manifest.of(self.kind, stage, written)
        earlier = self.check(new.names)  # The user may have added or changed a file meanwhile.
        aside = Path(tempfile.mkdtemp(dir=stage))
        Manifest(earlier.kind, earlier.files | new.files).write(aside / "both")  # True wherever a kill comes.
        new.write(aside / "new")
        (aside / "both").replace(self.path / MANIFEST)
        moves = [(self.path / name, aside / str(index)) for index, name in enumerate(earlier.names)]
        _move_all([*moves, *((stage / name, self.path / name) for name in new.names)])
        (aside / "new").replace(self.path / MANIFEST)
        if not new.files:
            (self.path / MANIFEST).unlink()
        for folder in sorted({parent for name in earlier.names for parent in Path(name).parents[:-1]}, reverse=True):
            if not any((self.path / folder).iterdir()):
                (self.path / folder).rmdir()


def _move_all(moves: list[tuple[Path, Path]]) -> None:
    begun = []
    try:
        for origin, target in moves:
            begun.append((origin, target))
            target.parent.mkdir(parents=True, exist_ok=True)
            origin.replace(target)
    except BaseException:
        for origin, target in reversed(begun):
            if not origin.exists():
                target.replace(origin)
        raise
