"""The QUBOs of a benchmark: from a fit at several ranks, from a record, or from files."""

import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from qnbmf.annealers import Annealer
from qnbmf.annealers.bqm import has_terms
from qnbmf.core import encode, factorize
from qnbmf.errors import InputError
from qnbmf.progress import activity
from qnbmf.qubo import Floats, QuboBatch, Solution
from qnbmf.records import Record
from qnbmf.spending import fingerprint
from qnbmf.workflows.benchmark.plan import Plan
from qnbmf.workflows.comparison.sections import applied, built, checked, spelt_out

# The name of a group of QUBOs, those QUBOs, and their optima if these are given.
_Group = tuple[str, QuboBatch, Floats | None]


@dataclass(frozen=True)
class QuboSet:
    """QUBOs of one rank and origin. In both batches, `indices` are their rows in that origin.

    Attributes:
        reported: Those that every annealer is measured on.
        tuning: Others, on which efforts are chosen.
        optima: Those that a file gives, by the row in it.
    """

    name: str
    reported: QuboBatch
    tuning: QuboBatch
    optima: Floats | None


@dataclass(frozen=True)
class Idle(Annealer):
    """Keeps the batches that it is given, and answers each with its start."""

    batches: list[QuboBatch] = field(default_factory=list)

    def solve(self, batch: QuboBatch) -> Solution:
        self.batches.append(batch)
        return Solution.of(batch, batch.first_codes())


@dataclass(frozen=True)
class _Fit:
    data: Any = None
    ranks: list[int] = field(default_factory=list)
    epochs: int = 10
    signed: bool = False

    def groups(self, plan: Plan) -> Iterator[_Group]:
        """Fit the training samples at each rank, and yield their H step against the final basis."""
        if not self.ranks or not all(type(rank) is int for rank in self.ranks):
            raise InputError(f"qubos.ranks must list whole numbers, as in [8, 16], not {self.ranks}.")
        is_seeded = spelt_out("data", self.data).get("init_args", {}).get("seed", 0) is not None
        data = built("data", self.data if is_seeded else applied([("d", self.data), ("d.seed", plan.seed)])["d"])
        data.prepare_data()
        data.setup()
        samples = data.splits["train"][:][0].flatten(1)
        if not self.signed and len(negative := samples[samples < 0]):
            raise InputError(
                f"qubos.data holds negative values, down to {negative.min():g}, which a sum of nonnegative parts "
                "cannot fit. Correct the data, or add `signed: true` under `qubos` to allow negative parts."
            )
        for rank in sorted(set(self.ranks)):
            with activity(f"Fitting rank {rank}"):
                factors = factorize(samples, rank, epochs=self.epochs, signed=self.signed, seed=plan.seed)
            yield f"rank {rank}", _h_step(samples, factors.basis), None


@dataclass(frozen=True)
class _FromRecord:
    record: str = ""
    stage: Any = None
    epoch: Any = None

    def groups(self, plan: Plan) -> Iterator[_Group]:
        record = Record(Path(self.record).expanduser())
        problems = record.problems
        for column, value in {"stage": self.stage, "epoch": self.epoch}.items():
            problems = problems if value is None else problems[problems[column].isin([value])]
        if problems.empty:
            raise InputError(f"{record.path} holds no such QUBOs. Check qubos.stage and qubos.epoch.")
        for rank, own in problems.groupby("rank"):
            yield f"rank {rank}", record.qubos(own.index), None


@dataclass(frozen=True)
class _Files:
    files: list[str] = field(default_factory=list)

    def groups(self, plan: Plan) -> Iterator[_Group]:
        paths = [Path(str(file)).expanduser() for file in self.files]
        if not paths or len({path.stem.casefold() for path in paths}) < len(paths):
            raise InputError(f"qubos.files must list files with different names, not {self.files}.")
        for path in paths:
            try:
                yield path.stem, *_read(path)
            except (ValueError, EOFError, zipfile.BadZipFile) as error:
                reason = error if isinstance(error, InputError) else "It is not a .npy or .npz file of numbers."
                raise InputError(f"{path}: {reason}") from error


_SOURCES: dict[str, Any] = {"data": _Fit, "record": _FromRecord, "files": _Files}


def qubo_sets(plan: Plan, tunes: bool) -> list[QuboSet]:
    """Return the sets of `plan`. They have QUBOs for tuning only if some annealer `tunes`."""
    if len(named := [key for key in _SOURCES if key in plan.qubos]) != 1:
        raise InputError("qubos needs exactly one of `data` (with `ranks`), `record` and `files`.")
    source = checked(_SOURCES[named[0]], plan.qubos, f"qubos with `{named[0]}`")
    tuning = plan.tuning if tunes else 0
    return [_split(name, batch, optima, plan, tuning) for name, batch, optima in source.groups(plan)]


def _h_step(samples: Any, basis: Any) -> QuboBatch:
    """Return the QUBOs that `encode` poses for `samples`."""
    encode(samples, basis, idle := Idle())
    batches = idle.batches
    shared = all(batch.shares_gram for batch in batches)
    gram = batches[0].gram if shared else [batch.gram_of(row) for batch in batches for row in range(len(batch))]
    correlation, offset = np.vstack([one.correlation for one in batches]), np.hstack([one.offset for one in batches])
    return QuboBatch(gram, correlation, offset)


def _read(path: Path) -> tuple[QuboBatch, Floats | None]:
    stored = np.load(path, allow_pickle=False)
    arrays = {"Q": stored} if isinstance(stored, np.ndarray) else dict(stored)
    if "Q" in arrays:
        batch = QuboBatch.from_qubo(arrays["Q"])
    elif {"gram", "correlation"} <= arrays.keys():
        batch = QuboBatch(arrays["gram"], arrays["correlation"], arrays.get("offset"))
    else:
        raise InputError(f"It needs the array Q, or gram and correlation. It has: {', '.join(arrays)}.")
    if "optimum" not in arrays:
        return batch, None
    optima = np.ravel(arrays["optimum"]).astype(np.float64)
    if len(optima) != len(batch) or not np.isfinite(optima).all():
        raise InputError(f"optimum must hold one finite number for each of the {len(batch):,} QUBOs.")
    return batch, optima


def _split(name: str, batch: QuboBatch, optima: Floats | None, plan: Plan, tuning: int) -> QuboSet:
    """Draw the reported QUBOs and then those for tuning, without copies and without any that has no terms."""
    distinct: dict[bytes, int] = {}
    for row in np.random.default_rng(plan.seed).permutation(len(batch)):
        if len(distinct) == plan.count + tuning:
            break
        if has_terms(batch, row).any():
            distinct.setdefault(fingerprint(batch.gram_of(row), batch.correlation[row]), row)
    rows = list(distinct.values())
    if (count := len(rows) - tuning) < 1:
        advice = f" {tuning} are set aside to choose the efforts. Lower `tuning`, or remove `effort`." if tuning else ""
        raise InputError(f"{name} has {len(rows)} different QUBOs, which leaves none to measure.{advice}")
    fresh = QuboBatch(batch.gram, batch.correlation, batch.offset, seed=plan.seed, indices=np.arange(len(batch)))
    return QuboSet(name, fresh[np.sort(rows[:count])], fresh[np.array(rows[count:], np.int64)], optima)
