"""Cumulative time to target (O'Malley et al., arXiv 1704.01605)."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
from lightning.pytorch import Callback, Trainer

from qnbmf.annealers import AutoAnnealer, GurobiSolver, to_bqms
from qnbmf.annealers.timing import clock, untimed
from qnbmf.errors import InputError, require
from qnbmf.progress import activity
from qnbmf.qubo import Codes, Floats, QuboBatch, Solution

# Each takes QUBOs without offsets, each row's target and a limit in seconds for a row. It returns its codes.
Rival = Callable[[QuboBatch, Floats, float], Any]


def _gurobi(batch: QuboBatch, targets: Floats, limit: float) -> Any:
    with untimed():
        require("gurobipy", "gurobi")
    answers = GurobiSolver(limit).answers(batch, targets)
    return [np.zeros(batch.rank) if answer.code is None else answer.code for answer in answers]


def _tabu(batch: QuboBatch, targets: Floats, limit: float) -> Any:
    with untimed():
        sampler = require("dwave.samplers", "dwave").TabuSampler()
    # On these dense QUBOs its own restarts and default tenure go round in circles, so it starts anew at random.
    settings = {"num_restarts": 0, "tenure": min(20, batch.rank // 2), "coefficient_z_first": 1000, "lower_bound_z": 0}
    codes = []
    for bqm, target in zip(to_bqms(batch), targets, strict=True):
        began = clock()
        for attempt in itertools.count():
            found = sampler.sample(bqm, timeout=None, energy_threshold=target, seed=attempt, **settings).first
            if found.energy <= target or clock() - began > limit:
                break
        codes.append([found.sample[part] for part in range(batch.rank)])
    return codes


def _default(batch: QuboBatch, targets: Floats, limit: float) -> Any:
    """It cannot stop at a target, so its whole search is timed."""
    return AutoAnnealer()(batch).codes


_RIVALS: dict[str, Rival] = {"gurobi": _gurobi, "tabu": _tabu, "default": _default}


class _Watched:
    """Stands in for an annealer during one training batch, and keeps its QUBOs with the codes that it gave."""

    def __init__(self, annealer: Callable[[QuboBatch], Solution]) -> None:
        self.annealer = annealer
        self.calls: list[tuple[QuboBatch, Codes]] = []

    def __call__(self, batch: QuboBatch) -> Solution:
        solution = self.annealer(batch)
        self.calls.append((QuboBatch(batch.gram, batch.correlation), batch.as_codes(solution.codes).copy()))
        return solution

    def __getattr__(self, name: str) -> Any:
        return getattr(self.annealer, name)  # Such as a paid annealer's meter.


class TimeToTarget(Callback):
    """Times other solvers until they match the energy that the model's annealer reached, on each QUBO of training.

    It logs `train/to_target/RIVAL_seconds`, the wall time summed over the epoch, and `RIVAL_missed`, the fraction of
    targets that the rival did not reach. Rivals get no starting code. Any model with an `annealer` will do. To measure
    solvers against the optimum, use `qnbmf benchmark`.

    Args:
        rivals: Gurobi, D-Wave's tabu search, and our default annealer.
        limit: The seconds that Gurobi and the tabu search may spend on one QUBO.
    """

    def __init__(
        self, rivals: Sequence[Literal["gurobi", "tabu", "default"]] = ("gurobi", "tabu", "default"), limit: float = 1.0
    ) -> None:
        if not set(rivals) <= _RIVALS.keys() or not limit > 0:
            raise InputError(f"rivals must be among {list(_RIVALS)} and limit above 0, not {rivals} and {limit}.")
        self.rivals, self.limit = rivals, limit

    def on_fit_start(self, trainer: Trainer, model: Any) -> None:
        if not callable(getattr(model, "annealer", None)):
            raise InputError(f"TimeToTarget races against a model's annealer, and {type(model).__name__} has none.")

    def on_train_batch_start(self, trainer: Trainer, model: Any, batch: Any, batch_idx: int) -> None:
        model.annealer = _Watched(model.annealer)

    def on_train_batch_end(self, trainer: Trainer, model: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        for qubos, answers in _unwatch(model):
            reached = qubos.energies(answers)
            targets = reached + 1e-7 * np.abs(reached) + 1e-9  # The same code must count, however it is summed.
            for name in self.rivals if len(targets) else ():
                with activity(f"Racing {name} to the targets of {len(targets):,} QUBOs"):
                    began = clock()
                    codes = _RIVALS[name](qubos, targets, self.limit)
                    model.metrics.add_total(f"to_target/{name}_seconds", clock() - began)
                model.metrics.add_ratio(f"to_target/{name}_missed", (qubos.energies(codes) > targets).sum(), len(codes))

    def on_train_epoch_end(self, trainer: Trainer, model: Any) -> None:
        _unwatch(model)  # A batch that the model skips has no end.

    def on_exception(self, trainer: Trainer, model: Any, exception: BaseException) -> None:
        _unwatch(model)


def _unwatch(model: Any) -> list[tuple[QuboBatch, Codes]]:
    """Give the model its own annealer back, and return the calls that were seen."""
    watched = getattr(model, "annealer", None)
    if not isinstance(watched, _Watched):
        return []
    model.annealer = watched.annealer
    return watched.calls
