"""Our own solvers. They are compiled on first use, and run on as many threads as torch does.

A row's result depends on no other row.
"""

import importlib
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from qnbmf.annealers import devices
from qnbmf.annealers.base import Annealer
from qnbmf.annealers.timing import untimed
from qnbmf.errors import InputError, check_at_least
from qnbmf.qubo import Floats, QuboBatch, Solution, derive_seed


def _compiled(module: str) -> Any:
    """Import a module that needs numba, which takes half a second."""
    with untimed():
        return importlib.import_module(f"qnbmf.annealers.{module}")


@dataclass(frozen=True)
class AutoAnnealer(Annealer):
    """The default: beam searches that widen only for the rows that are likely to gain from it.

    Up to rank 24, and where G is indefinite, it makes an exact search within a budget instead.

    A batch on a GPU is solved there, where its G allows. Only `width` then counts, and chooses the effort.

    Args:
        nodes: The budget of each exact search of a row. It counts nodes and not seconds, so that results repeat. More
            than the default asks for the exact search at ranks up to 160.
        width: The most nodes that a beam keeps at a level; in the exact search, four times as many. 3000 finds nearly
            every optimum where parts overlap much. 0 stops after the first, narrow beam.
        reads: The anneals for a row that is not proven, of 100 sweeps each. By default there are 4 where the beam is
            weak: if `width` is 0, or G is indefinite. Other rows gain nothing from them.
        seed: For the anneals.
    """

    never_worse = True
    allows_stand_ins = True

    nodes: int = 100_000
    width: int = 256
    reads: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        check_at_least(0, nodes=self.nodes, width=self.width, reads=self.reads)

    def solve(self, batch: QuboBatch) -> Solution:
        if (solution := devices.solve(batch, self.width)) is not None:
            return solution
        convex = _compiled("kernels.convex").Convex.of(batch.gram)
        codes, proven = _compiled("stages").solve(
            convex,
            batch.correlation,
            batch.first_codes(),
            self.nodes,
            self.width,
            exactly=self.nodes > AutoAnnealer.nodes,
        )
        reads = 4 if self.reads is None else self.reads
        is_wanted = convex.indefinite if self.reads is None and self.width else reads > 0
        if (rows := is_wanted & ~proven).any():
            rest, seed = batch[rows].starting_from(codes[rows]), derive_seed(self.seed, batch.seed)
            codes[rows] = _compiled("kernels.flips").annealed(rest, reads, 100, seed, polish=True)
        return Solution.of(batch, codes, proven)


@dataclass(frozen=True)
class ExactSolver(Annealer):
    """Branch and bound. The effort grows exponentially with the rank, so `Solution.proven` says where it ended.

    Args:
        nodes: The budget of each exact search of a row. The default is about a second's worth.
    """

    never_worse = True

    nodes: int = 100_000_000

    def __post_init__(self) -> None:
        check_at_least(1, nodes=self.nodes)

    def solve(self, batch: QuboBatch) -> Solution:
        convex = _compiled("kernels.convex").Convex.of(batch.gram)
        effort = min(self.nodes, AutoAnnealer.nodes), AutoAnnealer.width, self.nodes
        answer = _compiled("stages").exact_search(convex, batch.correlation, batch.first_codes(), *effort)
        return Solution.of(batch, *answer)


@dataclass(frozen=True)
class SimulatedAnnealer(Annealer):
    """Plain simulated annealing: each read cools a random code by Metropolis sweeps, on a geometric schedule.

    It ignores `QuboBatch.start`, and neither polishes nor proves. `Polished` adds a descent.

    Args:
        reads: The anneals for each row. The best result is kept.
        sweeps: The passes over all variables in each anneal.
        seed: Joins the batch's seed.
        beta_range: The first and last inverse temperature, as in dwave-samplers. By default the temperature falls from
            half the root mean square length of G's rows to 1/200 of that.
    """

    reads: int = 20
    sweeps: int = 200
    seed: int = 0
    beta_range: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        check_at_least(1, reads=self.reads, sweeps=self.sweeps)
        betas = self.beta_range
        if betas is not None and not (len(betas) == 2 and all(0 < beta < math.inf for beta in betas)):
            raise InputError(f"beta_range must be two positive, finite numbers, not {betas}.")

    def solve(self, batch: QuboBatch) -> Solution:
        seed = derive_seed(self.seed, batch.seed)
        codes = _compiled("kernels.flips").annealed(batch, self.reads, self.sweeps, seed, self.beta_range, polish=False)
        codes *= batch.gram.any(axis=-1) | (batch.correlation != 0)  # A part that is zero stays off.
        return Solution.of(batch, codes)


@dataclass(frozen=True)
class GreedyAnnealer(Annealer):
    """Steepest descent from `QuboBatch.start`, or from zero: for polishing, and for millions of easy rows.

    Args:
        patience: Flips that raise the energy to try, as a tabu search, before giving up on a better code.
    """

    never_worse = True

    patience: int = 0

    def __post_init__(self) -> None:
        check_at_least(0, patience=self.patience)

    @property
    def descent(self) -> int:
        return self.patience

    def solve(self, batch: QuboBatch) -> Solution:
        return Solution.of(batch, _compiled("kernels.flips").descended(batch, self.patience))


def relax(batch: QuboBatch, sweeps: int = 200) -> Floats:
    """Return for each row a point near the minimum over [0, 1]ᵏ, shape (rows, rank).

    The energy is first made strictly convex by a small term that is zero on binary codes.
    """
    if not len(batch):
        return np.zeros((0, batch.rank))
    convex = _compiled("kernels.convex").Convex.of(batch.gram)
    return _compiled("kernels.trees").relax(convex, *convex.decided(batch.correlation, batch.first_codes()), sweeps)
