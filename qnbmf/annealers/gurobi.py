"""Gurobi's branch and bound."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from qnbmf.annealers.base import Annealer
from qnbmf.annealers.bqm import best_read
from qnbmf.errors import check_at_least, require
from qnbmf.qubo import Codes, Floats, QuboBatch, Solution, derive_seed
from qnbmf.spending import ServiceError

_SCALE = 1e4  # The largest coefficient. Gurobi's tolerances are absolute, near 1e-6, and this puts them below rounding.


class Answer(NamedTuple):
    """Gurobi's result for one row. The code is None if it found none in time."""

    code: Codes | None
    proven: bool
    seconds: float


@dataclass(frozen=True)
class GurobiSolver(Annealer):
    """Solves each QUBO with Gurobi's branch and bound, until the code is proven optimal or the time runs out.

    The search starts from the sample's previous code, if it has one. It needs the `gurobi` extra, whose free licence
    allows ranks up to 200.

    Args:
        time_limit: The most seconds to spend on one QUBO, or None for no limit. After that, the best code so far is
            returned without a proof.
        threads: The number of threads for each QUBO. With 0, Gurobi chooses.
        seed: Is combined with the model's seed, and passed to Gurobi.
    """

    time_limit: float | None = 10.0
    threads: int = 1
    seed: int = 0

    def __post_init__(self) -> None:
        check_at_least(0, time_limit=self.time_limit, threads=self.threads)

    def solve(self, batch: QuboBatch) -> Solution:
        codes, proven, seconds = [], [], 0.0
        for answer in self.answers(batch):
            if answer.code is None:
                raise ServiceError(f"Gurobi found no code in {self.time_limit} s. Raise time_limit.")
            codes.append(answer.code)
            proven.append(answer.proven)
            seconds += answer.seconds
        return Solution.of(
            batch, codes, proven, {"calls": len(batch), "anneal_seconds": seconds, "access_seconds": 0.0}
        )

    def answers(self, batch: QuboBatch, targets: Floats | None = None) -> Iterator[Answer]:
        """Solve each row of `batch` in turn. With `targets`, stop each once its energy is no higher than its target."""
        gurobi = require("gurobipy", "gurobi")
        settings = {"OutputFlag": 0, "MIPGap": 0, "MIPGapAbs": 0, "Threads": self.threads}
        try:
            with gurobi.Env(params=settings) as environment, gurobi.Model(env=environment) as model:
                model.Params.TimeLimit = math.inf if self.time_limit is None else self.time_limit
                model.Params.Seed = derive_seed(self.seed, batch.seed) % 2_000_000_000
                h = model.addMVar(batch.rank, vtype="B")
                for row in range(len(batch)):
                    # G keeps its diagonal, so that Gurobi sees a convex problem: its bounds are then far tighter.
                    gram, linear = batch.gram_of(row), -2 * batch.correlation[row]
                    scale = _SCALE / (max(np.abs(gram).max(), np.abs(linear).max()) or 1.0)
                    model.reset()
                    model.setMObjective(scale * gram, scale * linear, 0.0)
                    if batch.start is not None:
                        h.Start = batch.start[row]
                    if targets is not None:
                        model.Params.BestObjStop = scale * (targets[row] - batch.offset[row])
                    model.optimize()
                    if model.Status == gurobi.GRB.INTERRUPTED:  # Gurobi catches Ctrl-C.
                        raise KeyboardInterrupt
                    code = best_read(batch, row, [np.round(h.X)]) if model.SolCount else None
                    yield Answer(code, model.Status == gurobi.GRB.OPTIMAL, model.Runtime)
        except gurobi.GurobiError as error:
            raise ServiceError(f"Gurobi failed at rank {batch.rank}: {error}. ExactSolver needs no licence.") from None
