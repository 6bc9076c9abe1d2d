"""The list of the files that we wrote to a folder, each with a digest of its content."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from qnbmf.errors import InputError
from qnbmf.output.files import flush_to_disk

MANIFEST = ".qnbmf-files.json"
FORMAT_VERSION = 1

Kind = Literal["model", "predictions", "comparison", "benchmark", "run"]


@dataclass(frozen=True)
class Manifest:
    """What a result is, and its files as pairs of a name within the folder and a SHA-256 digest."""

    kind: Kind
    files: frozenset[tuple[str, str]]

    @classmethod
    def of(cls, kind: Kind, folder: Path, paths: Iterable[Path]) -> "Manifest":
        """List `paths`, which lie in `folder`, as they are now."""
        return cls(kind, frozenset((path.relative_to(folder).as_posix(), _digest(path)) for path in paths))

    @classmethod
    def read(cls, folder: Path) -> "Manifest | None":
        """Return the manifest of `folder`, less the files that have been changed or removed since."""
        if not (path := folder / MANIFEST).is_file():
            return None
        try:
            stored = json.loads(path.read_bytes())
            if (version := stored["format"]) == FORMAT_VERSION:
                files = ((name, digest) for name, digest in stored["files"] if _is_file_within(folder / name, folder))
                return cls(stored["kind"], frozenset(file for file in files if _digest(folder / file[0]) == file[1]))
        except (ValueError, TypeError, KeyError) as error:
            raise InputError(f"{path}, the list of this result's files, is damaged. Delete it.") from error
        raise InputError(f"{path} has format {version}, and this qnbmf reads format {FORMAT_VERSION}. Upgrade qnbmf.")

    @property
    def names(self) -> list[str]:
        """The names of the files, in order."""
        return sorted({name for name, _ in self.files})

    def write(self, path: Path) -> None:
        """Write the manifest to `path`."""
        stored = {"format": FORMAT_VERSION, "kind": self.kind, "files": sorted(self.files)}
        path.write_text(json.dumps(stored, indent=1), "utf-8")
        flush_to_disk(path)


def _is_file_within(path: Path, folder: Path) -> bool:
    return path.is_file() and not path.is_symlink() and path.resolve().is_relative_to(folder.resolve())


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
