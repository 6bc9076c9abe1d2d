"""Our own solvers. They are compiled on first use, and run on as many threads as torch does.

None returns a worse code than `QuboBatch.start`, and a row's result depends on no other row.
"""

import functools
from dataclasses import dataclass

import numpy as np

from qnbmf.annealers.base import Annealer
from qnbmf.annealers.timing import untimed
from qnbmf.errors import check_at_least
from qnbmf.qubo import Codes, Flags, Floats, QuboBatch, Solution, derive_seed


def _search(batch: QuboBatch, nodes: int, width: int, last_nodes: int = 0) -> tuple[Codes, Flags]:
    """Search each row's plain tree, then refined trees of the rows left open, and at last those depth first."""
    with untimed():  # numba takes half a second to import.
        from qnbmf.annealers.kernels.convex import convex
        from qnbmf.annealers.kernels.cpu import BEAM, BREADTH, DEPTH, search

    level = nodes // batch.rank
    dive = min(nodes, max(3 * batch.rank, batch.rank**3 // 400))  # It ends most easy rows, and costs less than a tree.
    plain = [(DEPTH, dive), (BEAM, min(level, 16)), (BREADTH, level), (BEAM, min(level, 128)), (BREADTH, level)]
    attempts = [functools.partial(search, steps=plain)]
    if width:
        refined = [(BEAM, width), (BREADTH, level)]
        attempts.append(functools.partial(search, steps=refined, temperature=0.016))
        attempts.append(functools.partial(search, steps=[*refined, (DEPTH, last_nodes)], temperature=0.009))

    prepared = convex(batch)
    proven, codes = attempts[0](prepared), prepared.codes.numpy()
    for attempt in attempts[1:]:
        if (open_rows := ~proven).any():
            prepared = convex(batch[open_rows].starting_from(codes[open_rows]))
            proven[open_rows], codes[open_rows] = attempt(prepared), prepared.codes.numpy()
    return codes, proven


@dataclass(frozen=True)
class AutoAnnealer(Annealer):
    """The default: an exact search within a budget, then beam searches and annealing for the rows that stay open.

    Args:
        nodes: The budget of each exact search of a row. It counts nodes and not seconds, so that results repeat.
        width: The nodes kept at each level by the beam searches on refined trees. 0 leaves those searches out.
        reads: The anneals for a row that is still open, of 100 sweeps each.
        seed: For the anneals.
    """

    never_worse = True

    nodes: int = 100_000
    width: int = 512
    reads: int = 4
    seed: int = 0

    def __post_init__(self) -> None:
        check_at_least(0, nodes=self.nodes, width=self.width, reads=self.reads)

    def solve(self, batch: QuboBatch) -> Solution:
        codes, proven = _search(batch, self.nodes, self.width)
        if self.reads and (open_rows := ~proven).any():
            rest = batch[open_rows].starting_from(codes[open_rows])
            codes[open_rows] = SimulatedAnnealer(self.reads, 100, self.seed).solve(rest).codes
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
        nodes = min(self.nodes, AutoAnnealer.nodes)
        return Solution.of(batch, *_search(batch, nodes, AutoAnnealer.width, self.nodes))


@dataclass(frozen=True)
class SimulatedAnnealer(Annealer):
    """Simulated annealing by single flips, at temperatures taken from the Gram matrix. It proves nothing.

    Args:
        reads: The anneals for each row. The best result is kept.
        sweeps: The passes over all variables in each anneal.
        seed: Joins the batch's seed.
    """

    reads: int = 20
    sweeps: int = 200
    seed: int = 0

    def __post_init__(self) -> None:
        check_at_least(1, reads=self.reads, sweeps=self.sweeps)

    def solve(self, batch: QuboBatch) -> Solution:
        with untimed():
            from qnbmf.annealers.kernels import cpu

        codes = batch.first_codes()
        cpu.flip(batch, codes, reads=self.reads, sweeps=self.sweeps, seed=derive_seed(self.seed, batch.seed))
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

    def solve(self, batch: QuboBatch) -> Solution:
        with untimed():
            from qnbmf.annealers.kernels import cpu

        codes = batch.first_codes()
        cpu.flip(batch, codes, patience=self.patience)
        return Solution.of(batch, codes)


def relax(batch: QuboBatch, sweeps: int = 200) -> Floats:
    """Return for each row a point near the minimum over [0, 1]ᵏ, shape (rows, rank).

    The energy is first made strictly convex by a small term that is zero on binary codes.
    """
    from qnbmf.annealers.kernels import cpu
    from qnbmf.annealers.kernels.convex import convex

    return cpu.relax(convex(batch), sweeps) if len(batch) else np.zeros((0, batch.rank))
