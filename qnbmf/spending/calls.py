"""What a call brought, as the cache and the record keep it."""

import dataclasses
import io
import json
import re
import uuid
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from qnbmf.qubo import Codes, Flags, Floats
from qnbmf.spending.failures import scrub

_SECRET = re.compile(r"token|secret|password|credential|api_?key", re.IGNORECASE)
# Settings that govern the buying, and shape no answer.
_COMMERCIAL = {"budget", "dry_run", "cache", "record", "in_flight", "retries", "timeout"}


def plain(value: Any, tokens: Iterable[object] = ()) -> Any:
    """Return `value` as JSON's data, without secrets. Of an object, which may hold one, only the type is given."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, Mapping):
        return {str(key): "[token]" if _SECRET.search(str(key)) else plain(value[key], tokens) for key in value}
    if isinstance(value, list | tuple):
        return [plain(item, tokens) for item in value]
    if isinstance(value, str | timedelta):
        return scrub(str(value), tokens)
    return value if isinstance(value, int | float | None) else type(value).__name__


@dataclass(frozen=True, eq=False)
class Call:
    """One answered request.

    Attributes:
        reads: The independent runs that each of its problems got: anneals or shots.
        problems: The number of QUBOs or circuits in it.
        arrays: The answer as it came.
        job: The service's ID for it. If a composite made several jobs of it, their IDs with spaces between.
        parameters: What was sent along with the problems, as plain data.
        timing: What the service reported, under its own names and in its own units.
        embedding: The chain of each variable, if the sampler embedded the problem by itself.
        access_seconds: The device time that is billed.
        anneal_seconds: The part of it spent annealing.
        time: When the answer arrived.
        id: Tells it from every other call.
    """

    reads: int
    problems: int
    arrays: dict[str, NDArray[Any]]
    job: str | None = None
    parameters: dict[str, Any] = field(default_factory=dict)
    timing: dict[str, Any] = field(default_factory=dict)
    embedding: list[list[int]] | None = None
    access_seconds: float = 0.0
    anneal_seconds: float = 0.0
    time: str = field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="milliseconds"))
    id: str = field(default_factory=lambda: uuid.uuid4().hex)

    @property
    def jobs(self) -> int:
        """The number of jobs behind it."""
        return len(self.job.split()) if self.job else 1

    @property
    def details(self) -> str:
        """All but the arrays, as JSON."""
        names = (one.name for one in dataclasses.fields(self) if one.name != "arrays")
        return json.dumps({name: getattr(self, name) for name in names})

    @cached_property
    def npz(self) -> bytes:
        """The arrays, as a file of NumPy's."""
        np.savez_compressed(file := io.BytesIO(), **self.arrays)  # type: ignore[arg-type]
        return file.getvalue()

    def to_bytes(self) -> bytes:
        """Return the details on one line, and then the arrays."""
        return self.details.encode() + b"\n" + self.npz

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Return the call that `to_bytes` wrote."""
        details, _, npz = data.partition(b"\n")
        return cls(arrays=read_npz(npz), **json.loads(details))


def read_npz(npz: bytes) -> dict[str, NDArray[Any]]:
    """Return the arrays of `Call.npz`."""
    return dict(np.load(io.BytesIO(npz), allow_pickle=False))


@dataclass(frozen=True, eq=False)
class Reads:
    """What one call brought for one QUBO.

    Attributes:
        codes: Shape (reads, rank).
        occurrences: How often each was read.
        seconds: The time that they took to anneal.
        chain_breaks: The fraction of broken chains in each, if there are chains.
        broken: Shape (reads, rank): which chains broke, if that is known.
        embedding: The chain of each variable.
        flipped: The qubits whose spin was reversed.
    """

    codes: Codes
    occurrences: NDArray[np.integer]
    seconds: float
    chain_breaks: Floats | None = None
    broken: Flags | None = None
    embedding: list[list[int]] | None = None
    flipped: list[int] | None = None


@dataclass(frozen=True, eq=False)
class Setup:
    """An annealer or a backend, and the device behind it.

    Attributes:
        name: Its class.
        settings: Those that shape an answer, as plain data.
        solver: The name of the device or sampler.
        mock: Whether the device's timings are made up.
        properties: What the device publishes about itself, as plain data.
        qubits: Those of the working graph.
        couplers: Its pairs of qubits.
    """

    name: str
    settings: dict[str, Any]
    solver: str
    mock: bool = False
    properties: dict[str, Any] = field(default_factory=dict)
    qubits: list[int] = field(default_factory=list)
    couplers: list[list[int]] = field(default_factory=list)

    @classmethod
    def of(cls, client: Any, tokens: Iterable[object], **device: Any) -> Self:
        """Describe a dataclass of settings. Those that its `repr` hides stay out."""
        names = (one.name for one in dataclasses.fields(client) if one.repr and one.name not in _COMMERCIAL)
        return cls(type(client).__name__, plain({name: getattr(client, name) for name in names}, tokens), **device)

    @cached_property
    def compressed(self) -> bytes:
        """All of it, as deflated JSON."""
        return zlib.compress(
            json.dumps({one.name: getattr(self, one.name) for one in dataclasses.fields(self)}).encode()
        )

    @classmethod
    def from_compressed(cls, data: bytes) -> Self:
        """Return the setup that `compressed` holds."""
        return cls(**json.loads(zlib.decompress(data)))
