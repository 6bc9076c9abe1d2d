"""Time to solution, and the 95% intervals of it and of other figures."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from qnbmf.qubo import Floats

CERTAINTY = 0.99  # Of seeing the optimum at least once.
_TAIL = 0.025  # What an interval may miss on each side.
# The chance that one QUBO's own bound is wrong. Any value keeps the coverage of the median's interval. A smaller one
# widens it where reads are few, and a larger one where the QUBOs differ much.
_SLIP = 0.1


def reads_to_solution(probability: ArrayLike) -> Floats:
    """Return ln(1 − 0.99) / ln(1 − p), the reads that find the optimum with that certainty: from 1 to infinity."""
    p = np.asarray(probability, np.float64)
    with np.errstate(divide="ignore"):
        return np.maximum(1, np.abs(np.log1p(-CERTAINTY) / np.log1p(-p)))


def probability_interval(successes: ArrayLike, reads: ArrayLike, tail: float = _TAIL) -> tuple[Floats, Floats]:
    """Return the exact binomial interval of Clopper and Pearson, which misses on each side with chance `tail`."""
    hits, misses = np.asarray(successes, np.float64), np.subtract(reads, successes, dtype=np.float64)
    low = np.where(hits == 0, 0, stats.beta.ppf(tail, hits, misses + 1))
    high = np.where(misses == 0, 1, stats.beta.ppf(1 - tail, hits + 1, misses))
    return low, high


def mean_interval(values: ArrayLike) -> tuple[float, float, float]:
    """Return the mean of `values`, and Student's interval for it. A single value has none."""
    sample = np.asarray(values, np.float64)
    mean = float(sample.mean()) if len(sample) else np.nan
    if len(sample) < 2 or not np.isfinite(mean):
        return mean, np.nan, np.nan
    margin = float(stats.t.ppf(1 - _TAIL, len(sample) - 1) * sample.std(ddof=1) / np.sqrt(len(sample)))
    return mean, mean - margin, mean + margin


def median_to_solution(successes: Floats, reads: Floats, cost: Floats) -> tuple[float, float, float]:
    """Return the median over QUBOs of the cost to solution, given the `cost` of one read, and its interval.

    The interval holds however the QUBOs' success probabilities are distributed. Each QUBO gets an upper bound on its
    cost, which is too low with chance at most s. A bound then lies below the true median with chance at most
    ½ + s/2, so the binomial distribution says how many bounds can, and the next one in order is the upper end. The
    lower end is found likewise. With fewer than seven QUBOs the interval runs from 0 to infinity.
    """
    if not (count := len(reads)):
        return np.nan, np.nan, np.nan
    median = float(np.median(cost * reads_to_solution(successes / reads)))
    beyond = int(stats.binom.ppf(1 - _TAIL, count, (1 + _SLIP) / 2))
    if beyond == count:
        return median, 0.0, np.inf
    upper, lower = (np.sort(cost * reads_to_solution(p)) for p in probability_interval(successes, reads, _SLIP))
    return median, float(lower[-1 - beyond]), float(upper[beyond])
