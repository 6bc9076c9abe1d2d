"""Whether a part is a distinct group, or a slice of a continuum.

Any cut through the rows makes two sides. Only a real group leaves a *valley*: few rows between it and the rest.
"""

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from qnbmf.preprocessing.pca import principal_axes
from qnbmf.qubo import Floats

DEEP = 2.0  # From so many standard errors on, a valley is real.

_WINDOWS = 5  # One on each side's median, and three between them.
_ROWS_PER_COMPONENT, _FEWEST_COMPONENTS = 10, 32


def valley_depths(rows: Tensor, codes: NDArray[np.generic]) -> Floats:
    """Return the depth of each part's valley among the complete `rows`, in standard errors of a count.

    A part's bit is regressed on the rows' principal components, and each row gets its score from the fit that leaves it
    out. The rows are counted in windows that run from the median score without the part to the median with it. With e
    the smaller count at the two ends and m the least between them, the depth is (e − m)/√(e + m + 1).
    """
    count = min(rows.shape[1], max(_FEWEST_COMPONENTS, 3 * codes.shape[1]), max(1, len(rows) // _ROWS_PER_COMPONENT))
    mean, axes = principal_axes(rows, count)
    components = ((rows - mean) @ axes[:, axes.any(dim=0)]).numpy()
    span = np.linalg.qr(np.column_stack([np.ones(len(rows)), components]))[0]
    leverages, bits = np.square(span).sum(axis=1, keepdims=True).clip(max=0.99), codes.astype(np.float64)
    scores = (span @ (span.T @ bits) - leverages * bits) / (1 - leverages)
    return np.array([_depth(own, has > 0) for own, has in zip(scores.T, bits.T, strict=True)])


def _depth(scores: Floats, has: NDArray[np.bool_]) -> float:
    if has.all() or not has.any() or (low := np.median(scores[~has])) >= (high := np.median(scores[has])):
        return 0.0
    windows = np.rint((scores - low) / (high - low) * (_WINDOWS - 1))
    first, *between, last = ((windows == window).sum() for window in range(_WINDOWS))
    end, middle = min(first, last), min(between)
    return float((end - middle) / np.sqrt(end + middle + 1))
