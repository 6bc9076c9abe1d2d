"""Finding a column that gives the label away, such as a refund that is only ever paid to customers who have left.

Each row is given the class of the other row whose value in the column is nearest: the nearest neighbour, with one row
left out at a time. The column is named if that makes at most 1/25 of the mistakes of always answering with the
commonest class.
"""

import numpy as np
from numpy.typing import NDArray

from qnbmf.datamodules.samples import Samples
from qnbmf.datamodules.wording import listed
from qnbmf.schema import Schema
from qnbmf.workflows.fitting import at_most

_TOLERATED = 1 / 25
_FEWEST_OTHERS = 10  # Rows outside the commonest class. With fewer, a column can be right by chance.
_MOST_CELLS = 2**22
_MISSING = 1e300  # A missing cell is a value of its own, since a column may be filled in for only one class.


def giveaway_notes(samples: Samples, schema: Schema, seed: int = 0) -> list[str]:
    """Return a note that names the columns of which each alone tells the class of a table's `samples`, or no note."""
    if schema.is_image:
        return []
    rows, labels = (own.numpy() for own in at_most(samples, len(samples), _MOST_CELLS, seed).exact()[:])
    others = len(labels) - np.bincount(labels).max()
    if others < _FEWEST_OTHERS:
        return []
    order = np.random.default_rng(seed).permutation(len(labels))  # Or rows that are sorted by class would break ties.
    names, columns = _columns(rows[order], schema)
    mistakes = _mistakes(columns, labels[order])
    if not len(found := np.flatnonzero(mistakes <= _TOLERATED * others)):
        return []
    shown = listed([names[index] for index in found])
    which = f"The column {shown} alone" if len(found) == 1 else f"Each of the columns {shown} alone"
    return [
        f"{which} tells the class of {(len(labels) - mistakes[found].max()) * 100 // len(labels)}% of the "
        "rows. If such a column is filled in only once the class is known, the scores are too good: leave it out."
    ]


def _columns(rows: NDArray[np.floating], schema: Schema) -> tuple[list[str], NDArray[np.float64]]:
    """Return the columns' names and values, shape (columns, samples). A category's value is its feature's number."""
    features = schema.column_features
    columns = np.array([rows[:, own] @ np.arange(1.0, len(own) + 1) for own in features.values()])
    return list(features), np.nan_to_num(columns, nan=_MISSING)


def _mistakes(columns: NDArray[np.float64], labels: NDArray[np.int64]) -> NDArray[np.int64]:
    """Count, for each column, the rows whose nearest neighbour in it has another label."""
    order = columns.argsort(axis=1, kind="stable")
    gaps = np.diff(np.take_along_axis(columns, order, axis=1), prepend=-np.inf, append=np.inf)
    nearest = np.where(gaps[:, :-1] <= gaps[:, 1:], np.roll(order, 1, axis=1), np.roll(order, -1, axis=1))
    return (labels[nearest] != labels[order]).sum(axis=1)
