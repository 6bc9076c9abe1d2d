"""The lowest states of general QUBOs, by the exact search and, where that proves nothing, by local searches."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from qnbmf.annealers import stages
from qnbmf.annealers.kernels import flips, tempering, trees
from qnbmf.annealers.kernels.convex import Convex
from qnbmf.annealers.local import AutoAnnealer
from qnbmf.qubo import MAX_RANK, Codes, Floats, QuboBatch

NODES = 2**20  # Enough to list all states of 16 variables. A larger budget adds a depth-first search.

_SMALL = 128  # Up to so many variables, the exact search is worth trying however sparse the couplings are.
_DENSE = 0.2  # The fraction of coupled pairs from which it is worth trying on more, and annealing outruns tempering.
_SWEEPS = 1000
_ANNEALS = 24
_PATIENCE = 600  # Of each tabu search.


class Couplings:
    """The quadratic part of QUBOs aᵀh + Σ Jᵢⱼhᵢhⱼ, and the work on it that serves every linear part a.

    Args:
        size: The number of variables.
        terms: Arrays of i, j and Jᵢⱼ, with each pair once.
    """

    def __init__(self, size: int, terms: tuple[Any, Any, Floats]) -> None:
        self.size, self.terms = size, terms
        first, second, values = terms
        entries = np.tile(values, 2), (np.concatenate([first, second]), np.concatenate([second, first]))
        self._matrix = sparse.csr_array(entries, shape=(size, size))
        self._matrix.eliminate_zeros()
        self._is_dense = size <= MAX_RANK and self._matrix.nnz >= _DENSE * size**2

    def equals(self, size: int, terms: tuple[Any, Any, Floats]) -> bool:
        """Whether these are the same couplings."""
        return size == self.size and all(map(np.array_equal, terms, self.terms))

    @cached_property
    def _gram(self) -> Floats:
        return self._matrix.toarray() / 2

    @cached_property
    def _convex(self) -> Convex:
        return Convex.of(self._gram)

    def lowest(
        self, linear: Floats, count: int, nodes: int, sweeps: int | None, seed: int | None
    ) -> tuple[Codes, bool]:
        """Return `count` distinct states of low energy, and whether they are the lowest. So many must exist."""
        states, proven = np.zeros((1, self.size), np.uint8), False
        has_tree = nodes > 0 and (self.size <= _SMALL or self._is_dense)
        if has_tree:
            budget = min(nodes, AutoAnnealer.nodes), AutoAnnealer.width, nodes if nodes > NODES else 0
            states, (proven,) = stages.exact_search(self._convex, linear[None] / -2, states, *budget)
        if not proven:
            rng = np.random.default_rng(seed)
            minima = tempering.temper(linear, self._matrix, np.ones(tempering.REPLICAS), 0, rng)
            found = [states, self._sampled(linear, minima, sweeps, rng), self._after_tabu(linear, minima)]
            states = self._improved(linear, np.vstack(found), count)
        if count == 1:
            return states, bool(proven)
        if has_tree and self.size <= stages.WHOLE_RANK:
            return self._enumerated(linear, states, count, nodes)
        return self._improved(linear, states, count), False

    def _energies(self, linear: Floats, states: Codes) -> Floats:
        return (states * (linear + (self._matrix @ states.T).T / 2)).sum(axis=1)

    def _flip_costs(self, linear: Floats, states: Codes) -> Floats:
        return (1.0 - 2 * states) * (linear + (self._matrix @ states.T).T)

    def _best(self, linear: Floats, states: Codes, count: int) -> tuple[Codes, Floats]:
        """Return the `count` lowest distinct `states` in order, and their energies. Of equals, the earlier is first."""
        packed = np.ascontiguousarray(np.packbits(states, axis=1))
        distinct = states[np.sort(np.unique(packed.view(f"V{packed.shape[1]}"), return_index=True)[1])]
        energies = self._energies(linear, distinct)
        order = np.argsort(energies, kind="stable")[:count]
        return distinct[order], energies[order]

    def _improved(self, linear: Floats, states: Codes, count: int) -> Codes:
        """Return the `count` lowest among `states` and whatever single flips lead to, as long as those are lower."""
        states, energies = self._best(linear, states, count)
        tries = 8 * count  # A state may be the neighbour of many others, or be known already.
        while True:
            neighbours, is_full = (energies[:, None] + self._flip_costs(linear, states)).ravel(), len(states) == count
            hopeful = np.flatnonzero(neighbours < (energies[-1] if is_full else np.inf))
            parents, variables = np.divmod(hopeful[np.argsort(neighbours[hopeful], kind="stable")[:tries]], self.size)
            earlier, flipped = states, states[parents]
            flipped[np.arange(len(flipped)), variables] ^= 1
            states, energies = self._best(linear, np.vstack([states, flipped]), count)
            if np.array_equal(states, earlier):
                if is_full:
                    return states
                tries *= 2

    def _enumerated(self, linear: Floats, states: Codes, count: int, nodes: int) -> tuple[Codes, bool]:
        """Find `count` low states by a beam, and then search for all that are lower than the last of them."""
        problem, width = (self._convex, linear / -2), max(1, stages.level_width(nodes, self.size))
        beam = min(width, 256 + 16 * count)
        found, _ = trees.codes_near(*problem, states[0], 1e300, beam, persist=beam < 2**self.size)
        states, energies = self._best(linear, np.vstack([states, found]), count)
        if len(states) < count:
            states, energies = self._best(linear, self._improved(linear, states, count), count)
        rounding = 1e-13 * (np.abs(linear).sum() + np.abs(self.terms[2]).sum())  # Ties need not be found.
        margin = energies[-1] - energies[0] - rounding
        found, proven = trees.codes_near(*problem, states[0], margin, width, persist=False)
        if not proven:
            return self._improved(linear, states, count), False
        return self._best(linear, np.vstack([states, found]), count)[0], True

    def _after_tabu(self, linear: Floats, starts: Codes) -> Codes:
        """Return what a tabu search reaches from each start. Unlike heat, it crosses a penalty of any height."""
        if self.size > MAX_RANK:
            return starts
        batch = QuboBatch(self._gram, np.tile(linear / -2, (len(starts), 1)), start=starts)
        return flips.descended(batch, _PATIENCE)

    def _sampled(self, linear: Floats, minima: Codes, sweeps: int | None, rng: np.random.Generator) -> Codes:
        """Return low states, found at temperatures that suit the cost of leaving some of this QUBO's local `minima`."""
        undecided = np.ptp(minima, axis=0) > 0  # Variables that a strong field pins would set the wrong scale.
        costs = self._flip_costs(linear, minima)[:, undecided if undecided.any() else slice(None)]
        costs = costs[costs > 1e-9 * np.abs(costs).max()]
        low, median, high = np.quantile(costs, [0.1, 0.5, 0.98]) if len(costs) else np.ones(3)
        cold, hot = low / 6, max(median / 3, high / 12)  # The dearest flips count where couplings have a heavy tail.
        if self._is_dense:
            batch, betas = QuboBatch(self._gram, linear[None] / -2), (1 / hot, 1 / cold)
            return flips.annealed(batch, _ANNEALS, sweeps or _SWEEPS, int(rng.integers(2**31)), betas, polish=True)
        # With few couplings a sweep is cheap, and the barriers between minima are many.
        sweeps = sweeps or _SWEEPS + round(32 * _SWEEPS / (self._matrix.nnz / self.size + 4))
        states = tempering.temper(linear, self._matrix, np.geomspace(cold, hot, tempering.REPLICAS), sweeps, rng)
        return np.vstack([self._recombined(linear, states), states])

    def _recombined(self, linear: Floats, states: Codes) -> Codes:
        """Improve the first state by each connected cluster in which another state differs from it, and is lower."""
        (first, second, values), best = self.terms, states[0].copy()
        for other in states[1:]:
            differs, signs = best != other, 1.0 - 2 * best
            if 2 * differs.sum() > self.size:  # Without fields, the opposite state is as good, and is nearer.
                differs = ~differs
            inner = differs[first] & differs[second]
            i, j = first[inner], second[inner]
            count, clusters = connected_components(sparse.coo_array((values[inner], (i, j)), self._matrix.shape), False)
            changes = np.bincount(clusters, differs * self._flip_costs(linear, best), count)
            changes += np.bincount(clusters[i], values[inner] * signs[i] * signs[j], count)
            best ^= differs & (changes < 0)[clusters]
        return best
