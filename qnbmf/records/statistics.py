"""Time to solution, and its uncertainty."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from qnbmf.qubo import Floats

CERTAINTY = 0.99  # Of seeing the optimum at least once.
CONFIDENCE = 0.95  # Of every interval.
_TAILS = ((1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2)
_RESAMPLES = 1000


def reads_to_solution(probability: ArrayLike) -> Floats:
    """Return ln(1 − 0.99) / ln(1 − p), the reads that find the optimum with that certainty: from 1 to infinity."""
    p = np.asarray(probability, np.float64)
    with np.errstate(divide="ignore"):
        return np.maximum(1, np.abs(np.log1p(-CERTAINTY) / np.log1p(-p)))


def probability_interval(successes: Floats, reads: Floats) -> tuple[Floats, Floats]:
    """Return the exact binomial interval of Clopper and Pearson."""
    low = np.where(successes == 0, 0, stats.beta.ppf(_TAILS[0], successes, reads - successes + 1))
    high = np.where(successes == reads, 1, stats.beta.ppf(_TAILS[1], successes + 1, reads - successes))
    return low, high


def median_to_solution(successes: Floats, reads: Floats, cost: Floats) -> tuple[float, float, float]:
    """Return the median over QUBOs of the cost to solution, given the `cost` of one read, and its interval.

    That comes from a bootstrap with a fixed seed. It draws the QUBOs again, and for each a probability from
    Beta(successes + ½, failures + ½). It is widened to hold the median itself, which may be infinite.
    """
    if not len(reads):
        return np.nan, np.nan, np.nan
    rng, medians = np.random.default_rng(0), list[float]()
    while len(medians) < _RESAMPLES:
        at_once = min(_RESAMPLES - len(medians), max(1, 2**20 // len(reads)))
        drawn = rng.integers(len(reads), size=(at_once, len(reads)))
        probabilities = rng.beta(successes[drawn] + 0.5, (reads - successes)[drawn] + 0.5)
        medians.extend(np.median(cost[drawn] * reads_to_solution(probabilities), axis=1))
    median = float(np.median(cost * reads_to_solution(successes / reads)))
    low, high = np.quantile(medians, _TAILS, method="inverted_cdf")
    return median, min(float(low), median), max(float(high), median)
