"""Annealers around other annealers: local polishing, an audit against the optimum, and a record."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from qnbmf.annealers.base import Annealer, describe
from qnbmf.annealers.local import ExactSolver, GreedyAnnealer
from qnbmf.annealers.service.reads import local_ids
from qnbmf.errors import InputError, check_at_least
from qnbmf.qubo import Codes, Floats, QuboBatch, Solution, derive_seed
from qnbmf.spending import Call, Cost, Meter, Reads, Recorder, Setup, fingerprint
from qnbmf.spending.calls import plain


@dataclass(frozen=True)
class Wrapper(Annealer):
    """An annealer that calls another annealer, and adds something to its answers.

    Args:
        annealer: The annealer to wrap. Its budget, cache and record apply as if it were used directly.
    """

    annealer: Annealer

    @property
    def never_worse(self) -> bool:  # type: ignore[override]
        """No wrapper here returns a worse code than the annealer inside."""
        return isinstance(self.annealer, Annealer) and self.annealer.never_worse

    @property
    def allows_stand_ins(self) -> bool:  # type: ignore[override]
        """Whether the annealer inside does, so that wrapping it changes no fit."""
        return isinstance(self.annealer, Annealer) and self.annealer.allows_stand_ins

    @property
    def recorder(self) -> Recorder | None:
        """The recorder of the annealer inside, if that keeps a record."""
        return self.annealer.recorder if isinstance(self.annealer, Annealer) else None

    @property
    def meter(self) -> Meter | None:
        """The meter of the annealer inside, if that is paid."""
        meter = self.annealer.meter if isinstance(self.annealer, Annealer) else None
        if meter:
            meter.option = (meter.option if isinstance(self.annealer, Wrapper) else Meter.option) + ".annealer"
        return meter

    def cost(self, rows: int, rank: int) -> Cost:
        """Return the estimate of the paid annealer inside."""
        paid: Any = self.annealer
        return paid.cost(rows, rank)


@dataclass(frozen=True)
class Polished(Wrapper):
    """Improves another annealer's codes on this machine, by flipping one bit at a time until no flip helps.

    So that the annealer can still be judged by itself, the solution reports `unpolished_energy` (the mean energy before
    polishing), `polish_gain` (the mean energy that polishing removed), `polished` (the fraction of codes that improved)
    and `polish_seconds`.
    """

    def solve(self, batch: QuboBatch) -> Solution:
        raw = self.annealer(batch)
        polished = GreedyAnnealer()(batch.starting_from(raw.codes))
        gain = batch.energies(raw.codes) - polished.energies
        means = {
            "unpolished_energy": (polished.energies + gain).mean(),
            "polish_gain": gain.mean(),
            "polished": (gain > rounding(batch)).mean(),
        }
        totals = {**raw.totals, "polish_seconds": polished.seconds}
        return Solution.of(batch, polished.codes, raw.proven, totals, {**raw.means, **means})


@dataclass(frozen=True)
class Audited(Wrapper):
    """Measures how far another annealer's codes are from the optimum, without changing them.

    The solution reports `gap` (the mean energy above the optimum), `optimal` (the fraction of codes that reach a proven
    optimum) and `audit_proven` (the fraction of QUBOs whose optimum was proven). Where the optimum is not proven, the
    true gap may be larger. The audit's own time is reported as `audit_seconds`, and left out of the solution's
    `seconds`.

    Args:
        solver: The annealer that finds the optima, `ExactSolver()` by default. It must not be a paid one.
    """

    solver: Annealer | None = None

    def __post_init__(self) -> None:
        check_is_free(self.solver)

    def __call__(self, batch: QuboBatch) -> Solution:
        solution = super().__call__(batch)
        return solution.timed(solution.seconds - solution.totals.get("audit_seconds", 0.0), solution.totals)

    def solve(self, batch: QuboBatch) -> Solution:
        answer = self.annealer(batch)
        best = (self.solver or ExactSolver())(batch.starting_from(answer.codes))
        gap = (batch.energies(answer.codes) - best.energies).clip(min=0)
        means = {
            "gap": gap.mean(),
            "optimal": (best.proven & (gap <= rounding(batch))).mean(),
            "audit_proven": best.proven.mean(),
        }
        totals = {**answer.totals, "audit_seconds": best.seconds}
        return Solution.of(batch, answer.codes, answer.proven, totals, {**answer.means, **means})


@dataclass(frozen=True)
class Recorded(Wrapper):
    """Saves every answer of a local annealer in a record, which `qnbmf.records.Analysis` can then examine.

    Paid annealers keep a record by themselves, and need no wrapper.

    Args:
        reads: How many times to run the annealer on each QUBO, each time with another seed. Every run is recorded as
            one read, and the best code is returned.
        record: The file to write. True means `record.sqlite` in the run's folder, or `calls.sqlite` in the current
            folder if no Trainer is running.
    """

    reads: int = 1
    record: bool | str = True

    def __post_init__(self) -> None:
        check_at_least(1, reads=self.reads)
        if self.is_paid or super().recorder:
            raise InputError(
                "The annealer inside Recorded keeps a record by itself. Leave out Recorded, and give `record` and "
                "`reads` to that annealer."
            )

    @cached_property
    def recorder(self) -> Recorder | None:
        """Writes the record."""
        return Recorder.of(self.record)

    @cached_property
    def _setup(self) -> Setup:
        settings = describe(self.annealer)
        return Setup(settings.pop("name"), plain(settings | {"runs": self.reads}), solver="local")

    def solve(self, batch: QuboBatch) -> Solution:
        seeds = [batch.seed, *(derive_seed(batch.seed, read) for read in range(1, self.reads))]
        runs = [self.annealer(QuboBatch(*batch.tensors, seed, batch.indices, batch.parts)) for seed in seeds]
        codes = np.stack([batch.as_codes(run.codes) for run in runs], axis=1)
        totals = {name: sum(run.totals.get(name, 0) for run in runs) for name in runs[0].totals}
        if self.recorder:
            self._write(self.recorder, batch, codes, sum(run.seconds for run in runs))
        best = np.argmin([batch.energies(run.codes) for run in runs], axis=0)
        means = {name: float(np.mean([run.means[name] for run in runs])) for name in runs[0].means}
        proven = np.any([run.proven for run in runs], axis=0)
        return Solution.of(batch, codes[np.arange(len(batch)), best], proven, totals, means)

    def _write(self, recorder: Recorder, batch: QuboBatch, codes: Codes, seconds: float) -> None:
        """Record `codes`, shape (rows, reads, rank), as one call, whose wall time the rows share equally."""
        ids, once = local_ids(recorder, self._setup, batch, range(len(batch))), np.ones(self.reads, np.int64)
        name = fingerprint(list(ids.values()))[:16].hex()
        call = Call(self.reads, len(batch), {}, timing={"wall_seconds": seconds}, anneal_seconds=seconds, id=name)
        reads = {ids[row]: Reads(codes[row], once, seconds / len(batch)) for row in ids}
        recorder.add_calls(self._setup, [(call, reads)])


def check_is_free(solver: Annealer | None) -> None:
    """Refuse a paid annealer as the solver that finds optima."""
    if isinstance(solver, Annealer) and solver.is_paid:
        raise InputError("`solver` must be one that proves optima, and no paid annealer does. Use ExactSolver.")


def rounding(batch: QuboBatch) -> Floats:
    """Return, for each row, the difference in energy below which two codes count as equal."""
    return 1e-9 * (np.abs(batch.gram).max(axis=(-2, -1)) + np.abs(batch.correlation).max(axis=1))
