"""SQLite files, which threads and processes may share, and which a kill leaves whole."""

import contextlib
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from qnbmf.errors import QnbmfError


@contextlib.contextmanager
def transaction(path: Path, what: str, advice: str, *, write: bool) -> Iterator[sqlite3.Connection]:
    """Open `path` for one transaction. Only a writer creates the file. An error names it as `what`, with `advice`."""
    try:
        if write:
            path.parent.mkdir(parents=True, exist_ok=True)
        # A plain path, since SQLite takes no URI that names a host, as that of a Windows share does.
        file = path.resolve(strict=not write)
        with contextlib.closing(sqlite3.connect(file, timeout=60)) as database, database:
            database.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            yield database
    except (sqlite3.Error, OSError) as error:
        raise QnbmfError(f"{what}, {path}, cannot be used ({error}). {advice}") from error
