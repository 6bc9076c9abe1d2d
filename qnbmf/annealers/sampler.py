"""Our solver as a dimod sampler."""

import numbers
from typing import TYPE_CHECKING, Any

import numpy as np

from qnbmf.annealers.general import NODES, Couplings
from qnbmf.errors import InputError, check_at_least, require
from qnbmf.qubo import binary_terms, in_order

if TYPE_CHECKING:
    import dimod
else:
    dimod = require("dimod", "dwave")

_MOST_CELLS = 2**22  # Of num_reads × variables.


class QuboSampler(dimod.Sampler):
    """A dimod sampler that finds the lowest states of a binary or spin model, and says whether it has proven them.

    It first runs an exact search. If that does not finish, it goes on with tabu search, and with parallel tempering or
    simulated annealing. It keeps its work on a model's quadratic terms for the next call, so use one sampler for a
    series of models that differ only in their linear terms.
    """

    def __init__(self) -> None:
        self._couplings: Couplings | None = None

    @property
    def parameters(self) -> dict[str, list[str]]:
        """The keywords of `sample`."""
        return {"num_reads": [], "num_sweeps": [], "nodes": [], "seed": []}

    @property
    def properties(self) -> dict[str, Any]:
        """An empty dictionary, since this sampler has no properties to report."""
        return {}

    def sample(
        self,
        bqm: Any,
        num_reads: int = 1,
        *,
        num_sweeps: int | None = None,
        nodes: int = NODES,
        seed: int | None = 0,
        **unknown: Any,
    ) -> Any:
        """Return a `dimod.SampleSet` of the lowest distinct states, in order of energy.

        Its `info["proven"]` is true if no state that was left out is lower than one that was returned, up to rounding.

        Args:
            bqm: A `dimod.BinaryQuadraticModel`, with any labels.
            num_reads: How many states to return. A model with fewer states gives all that it has.
            num_sweeps: The number of passes over all variables in tempering or annealing. By default it is from 1,000
                to 9,000, and higher for a sparser model.
            nodes: The most nodes that the exact search may visit. 0 skips that search.
            seed: The seed of the random numbers. None draws a new one.
            unknown: Any other keyword raises an error, so that no setting is silently ignored.
        """
        if unknown:
            raise InputError(f"QuboSampler does not take {', '.join(unknown)}. It takes {', '.join(self.parameters)}.")
        counts = {"num_reads": num_reads, "nodes": nodes, "num_sweeps": num_sweeps or 1, "seed": seed or 0}
        for name, value in counts.items():
            if not isinstance(value, numbers.Integral):
                raise InputError(f"{name} must be a whole number, not {value!r}.")
        check_at_least(1, num_reads=num_reads, num_sweeps=num_sweeps)
        check_at_least(0, nodes=nodes, seed=seed)
        labels = in_order(bqm.variables)
        count = min(int(num_reads), 2 ** min(len(labels), 62))
        if count * len(labels) > _MOST_CELLS:
            raise InputError(
                f"With {len(labels):,} variables, num_reads can be at most {_MOST_CELLS // len(labels):,}."
            )
        states, proven = np.zeros((1, 0), np.uint8), True
        if labels:
            linear, terms, _ = binary_terms(bqm, labels)
            couplings = self._couplings
            if couplings is None or not couplings.equals(len(labels), terms):
                couplings = self._couplings = Couplings(len(labels), terms)
            states, proven = couplings.lowest(linear, count, int(nodes), num_sweeps, seed)
        values = states.astype(np.int8)
        samples = (2 * values - 1 if bqm.vartype is dimod.SPIN else values), labels
        return dimod.SampleSet.from_samples_bqm(samples, bqm, info={"proven": proven}, sort_labels=False)
