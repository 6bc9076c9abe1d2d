"""Simulated annealing by the route of Asaoka and Kudo: a PyQUBO model, sampled by D-Wave's simulated annealer."""

import functools
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from qnbmf.annealers.base import Annealer
from qnbmf.annealers.bqm import coefficients
from qnbmf.annealers.samplers import sample_rows
from qnbmf.errors import MissingExtraError, check_at_least, require
from qnbmf.qubo import QuboBatch, Solution, derive_seed


@dataclass(frozen=True)
class PyQUBOAnnealer(Annealer):
    """D-Wave's simulated annealing on a PyQUBO model, which is the classical solver of Asaoka and Kudo's paper.

    Use it to reproduce that paper's setup; `SimulatedAnnealer` is much faster. It needs the `dwave` extra, and Python
    3.13 or earlier. The PyQUBO model is compiled once for all the QUBOs that share their quadratic terms.

    Args:
        reads: The number of anneals for each QUBO. The best result is returned.
        sweeps: The length of one anneal, in passes over all the variables.
        seed: Is combined with the model's seed, and passed to the sampler.
    """

    reads: int = 50
    sweeps: int = 1000
    seed: int = 0

    def __post_init__(self) -> None:
        check_at_least(1, reads=self.reads, sweeps=self.sweeps)

    def solve(self, batch: QuboBatch) -> Solution:
        if sys.version_info >= (3, 14):
            raise MissingExtraError(
                "PyQUBO does not install on Python 3.14 or later. Use an earlier Python, or the same sampler without "
                'it: DimodAnnealer("dwave.samplers.SimulatedAnnealingSampler").'
            )
        pyqubo, sampler = require("pyqubo", "dwave"), require("dwave.samplers", "dwave").SimulatedAnnealingSampler()
        labels, weights = ([f"{letter}[{i}]" for i in range(batch.rank)] for letter in "ha")
        h = [pyqubo.Binary(label) for label in labels]

        @functools.lru_cache(maxsize=1)
        def model(row: int) -> Any:
            quadratic = coefficients(batch, row)[1]
            fields = (
                sum((float(quadratic[i, j]) * h[j] for j in np.flatnonzero(quadratic[i])), pyqubo.Placeholder(weight))
                for i, weight in enumerate(weights)
            )
            energy: Any = sum(bit * field for bit, field in zip(h, fields, strict=True))
            return energy.compile()

        def sample(row: int) -> Any:
            linear = dict(zip(weights, coefficients(batch, row)[0].tolist(), strict=True))
            bqm = model(0 if batch.shares_gram else row).to_bqm(feed_dict=linear)
            seed = derive_seed(self.seed, batch.seed)
            return sampler.sample(bqm, num_reads=self.reads, num_sweeps=self.sweeps, seed=seed)

        return sample_rows(batch, sample, labels)
