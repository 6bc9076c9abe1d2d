"""Numbers as a page writes them. templates/elements.js does the same in the browser."""

import math

import numpy as np
from numpy.typing import NDArray


def whole(count: int) -> str:
    """Write a count with its thousands apart."""
    return f"{count:,}"


def amount(value: float) -> str:
    """Write a value with three figures or as a whole number. A missing one is a dash."""
    if math.isnan(value):
        return "–"
    if value and not 1e-4 <= abs(value) < 1e12:
        return f"{value:.2e}"
    return f"{value:z,.0f}" if abs(value) >= 99.95 or value == round(value) else f"{value:#.3g}"


def apart(first: float, second: float, are_fractions: bool = False) -> tuple[str, str]:
    """Write two values that are to be compared, with enough decimals that rounding does not make up their difference.

    2007.49 and 2007.51 keep theirs, where `amount` would give 2,007 and 2,008.
    """
    scale, unit, write = (100, "%", percent) if are_fractions else (1, "", amount)
    gap = scale * abs(first - second)
    if 0 < gap < math.inf:
        usual = 0 if are_fractions else max(0, 2 - math.floor(math.log10(max(abs(first), abs(second)))))
        count = min(math.ceil(-math.log10(gap)), usual + 2)
        if count > usual:
            return f"{scale * first:z,.{count}f}{unit}", f"{scale * second:z,.{count}f}{unit}"
    return write(first), write(second)


def rounded(values: NDArray[np.floating]) -> NDArray[np.float32]:
    """Round `values` to the digits that `amount` shows, so that they compress well."""
    sizes = np.abs(values.astype(np.float64))
    steps = np.minimum(1, 10.0 ** (np.floor(np.log10(np.where(sizes > 0, sizes, 1))) - 2))
    return (np.round(values / steps) * steps).astype(np.float32)


def decimals(value: float, count: int) -> str:
    """Write a value with a `count` of decimals. A missing one is a dash."""
    return "–" if math.isnan(value) else f"{value:z.{count}f}"


def percent(fraction: float, decimals: int = 0) -> str:
    """Write a fraction, never rounded to none or to all."""
    if math.isnan(fraction):
        return "–"
    step = 10.0 ** -(decimals + 2)
    if 0 < fraction < step / 2:
        return f"<{step:.{decimals}%}"
    return f">{1 - step:.{decimals}%}" if 1 - step / 2 <= fraction < 1 else f"{fraction:,.{decimals}%}"
