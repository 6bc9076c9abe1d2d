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
    """The default solver, which finds optimal or nearly optimal codes in microseconds on the CPU.

    It runs a beam search, and widens the beam only for the rows that are likely to gain from that. Up to rank 24, and
    for a Gram matrix that is not positive semidefinite, it runs an exact search with a limited budget instead.

    A batch that lies on a GPU is solved there, if its rows share one positive semidefinite Gram matrix. Of the
    settings, only `width` then has an effect.

    Args:
        nodes: The most nodes of the tree that an exact search may visit for one row. A value above the default asks for
            the exact search at all ranks up to 160, which proves more rows.
        width: The most partial codes that a beam keeps at a time. The exact search keeps four times as many. Use 3000
            to find nearly every optimum where parts overlap much, or 0 to stop after one narrow beam.
        reads: The number of simulated anneals, of 100 sweeps each, for a row whose code is not proven optimal. By
            default there are 4 if `width` is 0 or the Gram matrix is indefinite, and otherwise none.
        seed: The seed of those anneals.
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
    """Finds optimal codes by branch and bound, and proves that they are optimal.

    The work grows exponentially with the rank. If a row's budget runs out, the row gets the best code found so far, and
    `Solution.proven` is false for it.

    Args:
        nodes: The most nodes of the tree that a search may visit for one row. The default takes about a second.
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
    """Plain simulated annealing, as a baseline for quantum annealers.

    Each read starts from a random code, and flips bits by the Metropolis rule while the temperature falls
    geometrically. The solver ignores `QuboBatch.start`, and proves nothing. Wrap it in `Polished` to improve its codes
    by a descent.

    Args:
        reads: The number of anneals for each row. The best result is kept.
        sweeps: The number of passes over all variables in each anneal.
        seed: The seed of the random numbers. It is combined with the batch's own seed.
        beta_range: The first and the last inverse temperature, as in dwave-samplers. By default the temperature starts
            at half the root mean square length of the Gram matrix's rows, and falls to 1/200 of that.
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
    """Steepest descent: flips the bit that lowers the energy most, until no flip lowers it.

    It starts from `QuboBatch.start`, or from a code of zeros if there is none. Use it to improve another solver's
    codes, or for millions of rows whose parts overlap little. Where they overlap much, it stops far from the optimum.

    Args:
        patience: With more than 0, the descent goes on as a tabu search. It takes flips that raise the energy too, and
            gives up after this many in a row have found no better code.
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
    """Solve each QUBO of `batch` with its bits relaxed to any value from 0 to 1. Return shape (rows, rank).

    The result approaches the minimum by so many `sweeps` of coordinate descent. To make that minimum unique, the energy
    first gets a small convex term that is zero for binary codes.
    """
    if not len(batch):
        return np.zeros((0, batch.rank))
    convex = _compiled("kernels.convex").Convex.of(batch.gram)
    return _compiled("kernels.trees").relax(convex, *convex.decided(batch.correlation, batch.first_codes()), sweeps)
