"""Answers that were paid for, on disk."""

import contextlib
import hashlib
import json
import os
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs

from qnbmf.spending.database import transaction

FORMAT_VERSION = 2
_WHAT, _ADVICE = "The cache of answers", "Move it away, or set `cache` to another folder."


def fingerprint(*parts: Any) -> bytes:
    """Return a key that depends on every part: arrays, other keys, and plain data."""
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            part = f"{part.dtype}{part.shape}".encode() + part.tobytes()
        elif not isinstance(part, bytes):
            part = json.dumps(part, sort_keys=True, default=repr).encode()
        digest.update(len(part).to_bytes(8) + part)
    return digest.digest()


class AnswerCache:
    """Maps keys to what was bought, and to the jobs that are under way, in one SQLite file.

    Its keys are hashes: no problem or token can be read from it.

    Args:
        folder: By default, `qnbmf` in the user's cache folder.
    """

    def __init__(self, folder: str | Path | None = None) -> None:
        usual = platformdirs.user_cache_path("qnbmf", appauthor=False)
        self.path = Path(folder or usual).expanduser() / f"answers-v{FORMAT_VERSION}.sqlite"
        former = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "qnbmf"  # On every system.
        self._format_1 = Path(folder or former).expanduser() / "answers-v1.sqlite"

    @property
    def assurance(self) -> str:
        """What to add to the message of a failure."""
        return f" The answers so far are kept in {self.path}, and will not be bought again."

    def get(self, keys: Sequence[bytes]) -> list[bytes | None]:
        """Return the value of each key, or None. A cache that could not store new answers fails here, unpaid."""
        with self._open() as database:
            return _look_up(database, keys)

    def get_format_1(self, keys: Sequence[bytes]) -> list[bytes | None]:
        """Return what a cache of format 1 holds for each key, or None. That file is only ever read."""
        if not (keys and self._format_1.is_file() and self._format_1.stat().st_size):
            return [None] * len(keys)
        with transaction(self._format_1, _WHAT, _ADVICE, write=False) as database:
            return _look_up(database, keys)

    def put(self, values: Mapping[bytes, bytes | None]) -> None:
        """Store `values`: all of them, or after a crash none. None clears a key."""
        with self._open() as database:
            database.executemany("INSERT OR REPLACE INTO answers VALUES (?, ?)", values.items())

    @contextlib.contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        with transaction(self.path, _WHAT, _ADVICE, write=True) as database:
            database.execute("CREATE TABLE IF NOT EXISTS answers (key BLOB PRIMARY KEY, answer BLOB)")
            database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
            yield database


class NoCache(AnswerCache):
    """Keeps nothing."""

    assurance = ""

    def get(self, keys: Sequence[bytes]) -> list[bytes | None]:
        return [None] * len(keys)

    get_format_1 = get

    def put(self, values: Mapping[bytes, bytes | None]) -> None:
        pass


def _look_up(database: sqlite3.Connection, keys: Sequence[bytes]) -> list[bytes | None]:
    rows = (database.execute("SELECT answer FROM answers WHERE key = ?", (key,)).fetchone() for key in keys)
    return [row and row[0] for row in rows]
