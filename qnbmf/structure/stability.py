"""How well other fits find the same parts."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from qnbmf.qubo import Floats

STABLE = 0.75  # Hennig's (2007) mark for a valid cluster, on the same measure.


def matched_jaccard(codes: NDArray[np.generic], others: NDArray[np.generic]) -> Floats:
    """Return each part's Jaccard index with its partner among `others`: the samples in both, over those in either.

    Both are codes of the same samples. Parts are paired one to one, so that the sum of the indices is largest.
    """
    first, second = codes.astype(np.float64), others.astype(np.float64)
    both = first.T @ second
    indices = both / (first.sum(axis=0)[:, None] + second.sum(axis=0) - both).clip(min=1)
    ours, theirs = linear_sum_assignment(indices, maximize=True)
    matched = np.zeros(first.shape[1])
    matched[ours] = indices[ours, theirs]
    return matched


def stability(codes: NDArray[np.generic], refits: Sequence[NDArray[np.generic]]) -> Floats:
    """Return each part's mean `matched_jaccard` over the codes of the `refits`."""
    return np.mean([matched_jaccard(codes, others) for others in refits], axis=0)
