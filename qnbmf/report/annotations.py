"""What the columns that were set aside say about each part. They had no hand in finding it."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, stats

from qnbmf.qubo import Codes

if TYPE_CHECKING:
    import pandas as pd

_MOST_VALUES = 200  # A column of text with more holds names or notes.
_FEW_NUMBERS = 8  # A column with no more distinct ones holds codes or years.
_FALSE_ALARM = 0.01  # The chance that a table gets any association that is not real.


@dataclass(frozen=True)
class Association:
    """A column that sets a part's samples apart from the others.

    Attributes:
        column: Its name.
        value: For a column of categories, the one that is most over-represented in the part. Otherwise None.
            Of two values it is always the rarer one, so that the parts can be compared: how many churn in each?
        inside: The fraction of the part's samples that have that value, or else their mean.
        outside: The same for the other samples.
        p_value: From Fisher's exact test for a category, and from Mann and Whitney's for numbers.
    """

    column: str
    value: str | None
    inside: float
    outside: float
    p_value: float


def associations(annotations: "pd.DataFrame", codes: Codes) -> list[list[Association]]:
    """Return each part's significant associations, the clearest first. Both arguments have a row for each sample."""
    found: list[list[Association]] = [[] for _ in codes.T]
    members, tests = sparse.csr_array(codes, dtype=np.float64), 0
    for name, column in annotations.items():
        known = column.notna().to_numpy()
        if column.dtype.kind == "f" and column.nunique() > _FEW_NUMBERS:
            candidates, count = _of_numbers(str(name), column.to_numpy()[known], members[known]), 1
        elif 1 < len((coded := column[known].factorize())[1]) <= _MOST_VALUES:
            candidates, count = _of_categories(str(name), coded[0], list(coded[1]), members[known]), len(coded[1])
        else:
            continue
        tests += count * len(found)
        for own, candidate in zip(found, candidates, strict=True):
            own.append(candidate)
    significant = ([one for one in own if one.p_value * tests < _FALSE_ALARM] for own in found)
    return [sorted(own, key=lambda one: one.p_value) for own in significant]


@np.errstate(divide="ignore", invalid="ignore")  # A part of none or all of the samples gets NaN, which is not small.
def _of_numbers(name: str, values: NDArray[np.float64], members: sparse.csr_array) -> list[Association]:
    count, sizes, totals = len(values), members.sum(axis=0), values @ members
    ranks = stats.rankdata(values) - (count + 1) / 2
    variances = sizes * (count - sizes) * (ranks @ ranks) / (count * (count - 1))
    p_values = np.where(variances > 0, 2 * stats.norm.sf(np.abs(ranks @ members) / np.sqrt(variances)), 1)
    figures = np.column_stack([totals / sizes, (values.sum() - totals) / (count - sizes), p_values])
    return [Association(name, None, *own) for own in figures.tolist()]


@np.errstate(divide="ignore", invalid="ignore")
def _of_categories(name: str, codes: NDArray[np.intp], values: list, members: sparse.csr_array) -> list[Association]:
    count, sizes, totals = len(codes), members.sum(axis=0), np.bincount(codes)
    shared = (members.T @ sparse.csr_array((np.ones(count), (np.arange(count), codes)))).toarray()
    found = []
    for own, size in zip(shared, sizes, strict=True):
        best = int(((own - size * totals / count) / np.sqrt(totals * (count - totals))).argmax())
        p_value = float(stats.hypergeom.sf(own[best] - 1, count, totals[best], size))
        told = int(totals.argmin()) if len(totals) == 2 else best
        fractions = own[told] / size, (totals[told] - own[told]) / (count - size)
        value = f"{values[told]:.15g}" if isinstance(values[told], float) else str(values[told])
        found.append(Association(name, value, float(fractions[0]), float(fractions[1]), p_value))
    return found
