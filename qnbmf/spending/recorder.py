"""Writing the record of a run's calls. `qnbmf.records` reads it."""

import contextlib
import json
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qnbmf.errors import InputError
from qnbmf.qubo import QuboBatch
from qnbmf.spending.cache import fingerprint
from qnbmf.spending.calls import Call, Reads, Setup
from qnbmf.spending.database import transaction

FORMAT_VERSION = 1
RUN_FILE = "record.sqlite"
_APPLICATION = int.from_bytes(b"qnbr")  # Marks an SQLite file as a record.

# Every ID is a hash of content, or stays with its call in the cache. So what is written twice is there once.
# Floats are little-endian float64, counts little-endian int64, and bits are packed along the last axis.
_TABLES = {
    "setups": "id TEXT PRIMARY KEY, setup BLOB",
    "grams": "id TEXT PRIMARY KEY, gram BLOB",
    "problems": "id TEXT PRIMARY KEY, setup TEXT, stage TEXT, epoch INTEGER, sample INTEGER, row INTEGER, gram TEXT, "
    "correlation BLOB, constant REAL, start BLOB",
    "calls": "id TEXT PRIMARY KEY, setup TEXT, stage TEXT, epoch INTEGER, cached INTEGER, details TEXT, arrays BLOB",
    "reads": "problem TEXT, call TEXT, seconds REAL, codes BLOB, occurrences BLOB, chain_breaks BLOB, broken BLOB, "
    "embedding TEXT, flipped TEXT, PRIMARY KEY (problem, call)",
}


@contextlib.contextmanager
def open_record(path: Path, *, write: bool) -> Iterator[sqlite3.Connection]:
    """Open a record for one transaction. A writer begins one in a missing or empty file, and touches no other file."""
    advice = "Set `record` to another file, or to false." if write else "Check the path."
    with transaction(path, "The record", advice, write=write) as database:
        if write and not database.execute("SELECT 1 FROM sqlite_master").fetchone():
            database.execute(f"PRAGMA application_id = {_APPLICATION}")
            database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
            for table, columns in _TABLES.items():
                database.execute(f"CREATE TABLE {table} ({columns})")
        if database.execute("PRAGMA application_id").fetchone() != (_APPLICATION,):
            raise InputError(f"{path} is not a record of calls. {advice}")
        (version,) = database.execute("PRAGMA user_version").fetchone()
        if version != FORMAT_VERSION:
            raise InputError(f"{path} has format {version}, and this qnbmf knows {FORMAT_VERSION}. Upgrade qnbmf.")
        yield database


@dataclass(frozen=True)
class Moment:
    """Where in a run calls are made.

    Attributes:
        stage: "train", "val", "test" or "predict" within a batch, "other" between batches, and "" outside a Trainer.
        epoch: Within a fit.
        first_sample: Is added to `QuboBatch.indices`. None says that they name no samples.
    """

    stage: str = ""
    epoch: int | None = None
    first_sample: int | None = 0


@dataclass
class Recorder:
    """Writes the calls of one annealer or backend. Threads and processes may write to one file at once.

    Attributes:
        chosen: The file that the user named, if any.
        beside_run: The file of the run under way, which a Trainer sets along with `moment`.
    """

    chosen: Path | None = None
    beside_run: Path | None = None
    moment: Moment = field(default_factory=Moment)

    @classmethod
    def of(cls, record: bool | str | Path) -> "Recorder | None":
        """Return the recorder that a `record` setting asks for."""
        if not record:
            return None
        return cls(None if record is True else Path(record).expanduser())

    @property
    def path(self) -> Path:
        """The file that calls go to now."""
        return self.chosen or self.beside_run or Path("calls.sqlite")

    def check(self) -> None:
        """Begin the file, or fail before anything is bought."""
        self._insert({})

    def add_problems(self, setup: Setup, batch: QuboBatch, keys: Mapping[int, tuple[Any, ...]]) -> dict[int, str]:
        """Write the rows of `batch` that `keys` identify, and return the ID of each."""
        ids, grams, problems, setup_id = {}, {}, [], _id(setup.compressed)
        shared = _id(batch.gram) if batch.shares_gram else None
        stage, epoch, first = self.moment.stage, self.moment.epoch, self.moment.first_sample
        for row, key in keys.items():
            sample = None if batch.indices is None or first is None else first + int(batch.indices[row])
            ids[row], gram = _id(*key, [stage, epoch, sample]), shared or _id(batch.gram[row])
            if gram not in grams:
                grams[gram] = _floats(batch.gram_of(row))
            start = None if batch.start is None else _bits(batch.start[row])
            terms = gram, _floats(batch.correlation[row]), float(batch.offset[row])
            problems.append((ids[row], setup_id, stage, epoch, sample, row, *terms, start))
        self._insert({"setups": [(setup_id, setup.compressed)], "grams": grams.items(), "problems": problems})
        return ids

    def add_calls(self, setup: Setup, calls: Iterable[tuple[Call, Mapping[str, Reads]]], cached: bool = False) -> None:
        """Write each call, with its reads for each problem's ID."""
        setup_id, call_rows, read_rows = _id(setup.compressed), [], []
        for call, problems in calls:
            call_rows.append((call.id, setup_id, self.moment.stage, self.moment.epoch, cached, call.details, call.npz))
            for problem, reads in problems.items():
                counted = _bits(reads.codes), reads.occurrences.astype("<i8").tobytes()
                chains = _floats(reads.chain_breaks), _bits(reads.broken), _json(reads.embedding), _json(reads.flipped)
                read_rows.append((problem, call.id, reads.seconds, *counted, *chains))
        self._insert({"setups": [(setup_id, setup.compressed)], "calls": call_rows, "reads": read_rows})

    def latest_call(self) -> str | None:
        """Return the ID of the last call written, by which the record can be known again."""
        with open_record(self.path, write=True) as database:
            found = database.execute("SELECT id FROM calls ORDER BY rowid DESC LIMIT 1").fetchone()
        return found and found[0]

    def holds(self, call: str | None) -> bool:
        """Whether the file exists, and has the call with this ID if one is given."""
        if not self.path.is_file():
            return False
        with open_record(self.path, write=False) as database:
            return call is None or bool(database.execute("SELECT 1 FROM calls WHERE id = ?", (call,)).fetchone())

    def continue_from(self, earlier: Path, epoch: int) -> None:
        """Take over what an `earlier` record holds, up to and with `epoch`."""
        conditions = {
            "setups": "id IN (SELECT setup FROM problems WHERE epoch <= :epoch UNION "
            "SELECT setup FROM calls WHERE epoch <= :epoch)",
            "grams": "id IN (SELECT gram FROM problems WHERE epoch <= :epoch)",
            "problems": "epoch <= :epoch",
            "calls": "epoch <= :epoch",
            "reads": "problem IN (SELECT id FROM problems WHERE epoch <= :epoch)",
        }
        with open_record(earlier, write=False) as source:
            queries = {
                table: f"SELECT * FROM {table} WHERE {kept} ORDER BY rowid" for table, kept in conditions.items()
            }
            self._insert({table: source.execute(query, {"epoch": epoch}) for table, query in queries.items()})

    def _insert(self, tables: Mapping[str, Iterable[tuple[Any, ...]]]) -> None:
        with open_record(self.path, write=True) as database:
            for table, rows in tables.items():
                marks = ", ".join("?" for _ in database.execute(f"PRAGMA table_info({table})").fetchall())
                database.executemany(f"INSERT OR IGNORE INTO {table} VALUES ({marks})", rows)


def _id(*parts: Any) -> str:
    return fingerprint(*parts)[:12].hex()


def _floats(values: NDArray[Any] | None) -> bytes | None:
    return None if values is None else values.astype("<f8").tobytes()


def _bits(values: NDArray[Any] | None) -> bytes | None:
    return None if values is None else np.packbits(values, axis=-1).tobytes()


def _json(values: list[Any] | None) -> str | None:
    return None if values is None else json.dumps(values, separators=(",", ":"))
