"""The one check for cells that no fit can take."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

NEGATIVE = "is negative, and parts can only be added up. Fix the cell, or pass --scale minmax."
_LARGEST = float(np.finfo(np.float32).max)


def first_bad_cell(values: NDArray[Any], *, nonnegative: bool, missing: bool) -> tuple[int, str] | None:
    """Return the flat index of the first unusable cell and a complaint that follows its value, or None.

    Args:
        values: Real numbers, in any shape.
        nonnegative: Whether a negative value is refused.
        missing: Whether NaN marks a missing cell. Otherwise it is refused.
    """
    lowest = 0.0 if nonnegative else -_LARGEST
    if not values.size or (float(values.min()) >= lowest and float(values.max()) <= _LARGEST):
        return None
    values = values.ravel()
    with np.errstate(over="ignore"):
        bad = (values < np.float32(lowest)) | (values > np.float32(_LARGEST))
    if not missing:
        bad |= np.isnan(values)
    if not bad.any():
        return None
    index = int(bad.argmax())
    if np.isnan(values[index]):
        return index, "is not a number. If it marks a missing cell, pass --missing, or set nan_is_missing."
    if abs(float(values[index])) > _LARGEST:
        return index, "is infinite, or too large for 32-bit floats. Fix the cell."
    return index, NEGATIVE
