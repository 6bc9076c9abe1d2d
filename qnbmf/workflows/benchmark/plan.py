"""A benchmark's config, and the annealers that it names."""

import dataclasses
import itertools
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from qnbmf.annealers import Recorded
from qnbmf.errors import InputError, check_at_least
from qnbmf.qubo import QuboBatch
from qnbmf.spending import refuse_tokens
from qnbmf.workflows.comparison.sections import applied, built, checked
from qnbmf.workflows.comparison.store import safe_name

FORMAT_VERSION = 1
SMALL = {"count": 8, "tuning": 4, "reads": 4}  # The most that --small leaves.


@dataclass(frozen=True, eq=False)
class Entrant:
    """One line of `annealers` at one effort.

    Attributes:
        effort: The swept settings, as in "sweeps=100". Empty if the line sweeps none.
        annealer: Makes all the reads in one call, and keeps a record of them.
    """

    name: str
    effort: str
    annealer: Any

    def record(self, batch: QuboBatch, path: Path) -> None:
        """Solve `batch`, and keep the reads in `path`."""
        if not self.annealer.is_paid:  # What a solver loads on first use is no part of its time.
            with tempfile.TemporaryDirectory() as folder:
                self.annealer.recorder.chosen = Path(folder, path.name)
                self.annealer(batch[:1])
        self.annealer.recorder.chosen = path
        self.annealer(batch)


@dataclass(frozen=True)
class Plan:
    """A benchmark's config. docs/benchmark.md describes each field."""

    qubos: dict[str, Any] = field(default_factory=dict)
    annealers: dict[str, Any] = field(default_factory=dict)
    count: int = 100
    tuning: int = 20
    reads: int = 50
    seed: int = 0
    format: int = FORMAT_VERSION

    @classmethod
    def of(cls, config: Mapping[str, Any]) -> Self:
        """Check the keys of `config` and their values."""
        if "models" in config:
            raise InputError("This config has `models`, so it is for `qnbmf compare`.")
        plan = checked(cls, config, "A benchmark")
        if not plan.qubos or not plan.annealers:
            raise InputError(
                "A benchmark needs `qubos` and `annealers`. `qnbmf configs benchmarks/solvers` prints an example."
            )
        check_at_least(1, count=plan.count, tuning=plan.tuning, reads=plan.reads)
        check_at_least(0, seed=plan.seed)
        if len({safe_name(str(name)).casefold() for name in plan.annealers}) < len(plan.annealers):
            raise InputError("Two annealers have names that differ only in case. Rename one.")
        refuse_tokens(config)
        return plan

    def shrunk(self) -> Self:
        """Return this plan with few QUBOs, reads and ranks, to check it quickly."""
        changes: dict[str, Any] = {name: min(getattr(self, name), most) for name, most in SMALL.items()}
        if isinstance(ranks := self.qubos.get("ranks"), list):
            changes["qubos"] = self.qubos | {"ranks": ranks[:2]}
        return dataclasses.replace(self, **changes)

    def lines(self) -> list[list[Entrant]]:
        """Return the entrants of each line of `annealers`: one for each effort."""
        lines = []
        for name, line in self.annealers.items():
            try:
                lines.append(self._entrants(str(name), line))
            except InputError as error:
                raise InputError(f"annealers.{name}: {error}") from error
        return lines

    def _entrants(self, name: str, line: Any) -> list[Entrant]:
        spec = dict(line) if isinstance(line, dict) else {"class_path": line}
        reads, efforts = spec.pop("reads", self.reads), spec.pop("effort", {})
        if type(reads) is not int:
            raise InputError(f"reads must be a whole number, not {reads!r}.")
        if not isinstance(efforts, dict) or not all(isinstance(values, list) and values for values in efforts.values()):
            raise InputError(f"effort must give a list for each setting, as in {{sweeps: [10, 100]}}, not {efforts!r}.")
        entrants = {}
        for values in itertools.product(*efforts.values()):
            changes = dict(zip(map(str, efforts), values, strict=True))
            changed = applied([("annealer", spec), *((f"annealer.{key}", value) for key, value in changes.items())])
            effort = ", ".join(f"{key.rpartition('.')[2]}={value}" for key, value in changes.items())
            entrants[effort] = Entrant(name, effort, _recording(changed["annealer"], reads))
        return list(entrants.values())


def _recording(spec: dict[str, Any], reads: int) -> Any:
    """Return the annealer of `spec` with a record, and with `reads` for each QUBO unless it sets its own."""
    annealer = built("annealer", spec)
    settings = {setting.name for setting in dataclasses.fields(annealer)} if dataclasses.is_dataclass(annealer) else ()
    if "record" in settings:
        is_open = "reads" in settings and "reads" not in spec.get("init_args", {})
        return dataclasses.replace(annealer, record=True, **({"reads": reads} if is_open else {}))
    if annealer.is_paid or annealer.recorder:
        raise InputError(
            f"{type(annealer).__name__} is paid or keeps a record, but has no `record` setting through which the "
            "benchmark can collect its reads. If it wraps another annealer, name that one instead."
        )
    return Recorded(annealer, reads)
