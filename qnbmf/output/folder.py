"""The one writer of results."""

import contextlib
import os
import secrets
import shutil
import signal
import tempfile
import threading
import zipfile
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from qnbmf.errors import InputError
from qnbmf.output.files import flush_to_disk, replacing
from qnbmf.output.locking import LOCK, locked
from qnbmf.output.manifest import MANIFEST, Kind, Manifest
from qnbmf.output.migration import inferred_manifest

_STAGE = ".qnbmf.partial"
_ELSEWHERE = "choose another folder with --out"


@dataclass(frozen=True)
class ResultFolder:
    """A folder that holds one result at a time, beside any files of the user's.

    A file is ours if the folder's manifest lists it with its present content. No other is ever lost.

    Attributes:
        kind: What the result is. It replaces only one of its own kind, or predictions.
        overwrite: Whether an earlier result may be replaced.
        inputs: The settings that the result is made with, in lists and mappings of any depth. No file or folder that
            one of them names is replaced.
    """

    path: Path
    kind: Kind
    overwrite: bool = False
    inputs: Collection[Any] = ()

    def manifest(self) -> Manifest:
        """Return the files here that are ours."""
        return Manifest.read(self.path) or inferred_manifest(self.path, self.kind)

    def check(self, names: Collection[str] = ()) -> Manifest:
        """Refuse a result with files of these `names` if it cannot go here. Return what it would replace."""
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file. Give --out a folder.")
        earlier, sources = self.manifest(), list(_existing_paths(self.inputs))
        ours = earlier.names
        for name in sorted({*ours, *names}):
            self._check_file(name, name in ours, sources)
        if ours and earlier.kind not in (self.kind, "predictions"):
            raise InputError(f"{self.path} holds a {earlier.kind}, which would be lost. Choose another with --out.")
        if ours and not self.overwrite:
            raise InputError(f"{self.path / ours[0]} exists. Pass --overwrite, or {_ELSEWHERE}.")
        return earlier

    def _check_file(self, name: str, is_ours: bool, sources: list[Path]) -> None:
        path = self.path / name
        within = [path, *(self.path / parent for parent in Path(name).parents[:-1])]
        for source in sources:
            if path.exists() and any(map(source.samefile, within)):
                raise InputError(f"The result would replace its input, {source}. Choose another folder with --out.")
        if not is_ours and (path.exists() or path.is_symlink()):
            if (self.path / MANIFEST).exists():
                raise InputError(f"{path} is your own or edited, and would be lost. Move it, or {_ELSEWHERE}.")
            raise InputError(
                f"{path} is your own or edited, as far as qnbmf can tell: the folder has no list of a result's files "
                f"({MANIFEST}). Move the file, or {_ELSEWHERE}."
            )

    @contextlib.contextmanager
    def writing(self, names: Collection[str] = ()) -> Iterator[Path]:
        """Yield an empty folder to write to. If all goes well, its files replace the earlier result as a whole.

        `names` are files that the result is known to have, so that a clash is refused before the work. Meanwhile any
        other writer is refused. A result without files just removes the earlier one.
        """
        self.check(names)
        stage = self.path / _STAGE
        with _unwinding_on_signals(), locked(self.path):
            shutil.rmtree(stage, ignore_errors=True)  # Its writer no longer holds the lock, so it was killed.
            try:
                stage.mkdir()
                yield stage
                self._publish(stage)
            finally:
                shutil.rmtree(stage, ignore_errors=True)

    def clear(self) -> None:
        """Remove our files, and whatever a killed writer left."""
        with self.writing():
            pass

    def _publish(self, stage: Path) -> None:
        """Move the earlier result out and the new one in, or else put everything back."""
        written = [path for path in stage.rglob("*") if path.is_file() and path.name not in (MANIFEST, LOCK)]
        for path in written:
            flush_to_disk(path)
        new = Manifest.of(self.kind, stage, written)
        earlier = self.check(new.names)  # The user may have added or changed a file meanwhile.
        listing, aside = self.path / MANIFEST, Path(tempfile.mkdtemp(dir=stage))
        if earlier.files and not listing.exists():
            self._archive(earlier.names)
        earlier.write(aside / "earlier")
        Manifest(earlier.kind, earlier.files | new.files).write(aside / "both")  # True wherever a kill comes.
        new.write(aside / "new")
        moves = [(self.path / name, aside / str(index)) for index, name in enumerate(earlier.names)]
        moves += [(stage / name, self.path / name) for name in new.names]
        try:
            (aside / "both").replace(listing)
            with _moved(moves):
                (aside / "new").replace(listing)
        except BaseException:
            (aside / "earlier").replace(listing)
            self._prune(earlier, new)
            raise
        self._prune(new, earlier)

    def _prune(self, present: Manifest, gone: Manifest) -> None:
        """Remove the folders that are left empty, and a manifest that lists nothing."""
        if not present.files:
            (self.path / MANIFEST).unlink()
        folders = {self.path / parent for name in gone.names for parent in Path(name).parents[:-1]}
        for folder in sorted(folders, reverse=True):
            if folder.is_dir() and not any(folder.iterdir()):
                folder.rmdir()

    def _archive(self, names: list[str]) -> None:
        """Keep a copy of files that have no digests, since the user may have edited them."""
        path = self.path / f"replaced-{secrets.token_hex(4)}.zip"
        with replacing(path) as partial, zipfile.ZipFile(partial, "w", strict_timestamps=False) as archive:
            for name in names:
                archive.write(self.path / name, name)


def _existing_paths(setting: Any) -> Iterator[Path]:
    if isinstance(setting, str | Path):
        if setting and os.path.exists(path := os.path.expanduser(setting)):  # noqa: PTH110, PTH111 (any text is safe)
            yield Path(path)
    elif isinstance(setting, Mapping | list | tuple | set):
        for item in setting.values() if isinstance(setting, Mapping) else setting:
            yield from _existing_paths(item)


@contextlib.contextmanager
def _moved(moves: list[tuple[Path, Path]]) -> Iterator[None]:
    """Move files from their origins to their targets, and back again if that or the block fails."""
    begun = []
    try:
        for origin, target in moves:
            begun.append((origin, target))
            target.parent.mkdir(parents=True, exist_ok=True)
            origin.replace(target)
        yield
    except BaseException:
        for origin, target in reversed(begun):
            if not origin.exists():
                target.replace(origin)
        raise


@contextlib.contextmanager
def _unwinding_on_signals() -> Iterator[None]:
    """Turn a SIGTERM or SIGHUP that would end the process on the spot into a SystemExit, so that it tidies up."""

    def stop(number: int, _: Any) -> None:
        if signal.getsignal(number) is stop:  # Otherwise a Trainer has taken over, and stops after its batch.
            signal.signal(number, signal.SIG_IGN)
            raise SystemExit(128 + number)

    with contextlib.ExitStack() as restoring:
        if threading.current_thread() is threading.main_thread():
            for number in signal.Signals:
                if number.name in {"SIGTERM", "SIGHUP"} and signal.getsignal(number) is signal.SIG_DFL:
                    restoring.callback(signal.signal, number, signal.SIG_DFL)
                    signal.signal(number, stop)
        yield
