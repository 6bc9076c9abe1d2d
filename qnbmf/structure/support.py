"""Whether a part's columns go together, beyond what the same columns give once each is shuffled by itself.

Let R be the correlations between the columns, without the diagonal. A part has a direction w of length 1, which says
how it moves each column, and its *correlation score* is wᵀRw: zero if the columns are independent. No direction scores
more than R's largest eigenvalue. So the threshold is that eigenvalue in shuffled tables, as in Horn's parallel
analysis, and it holds however many parts were tried and however they were found.

A group may also be told by a single column, its *marker*, which then goes together with nothing. Such a part is real if
its marker can be predicted from those of the other parts, as when each row has just one of them.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, stats
from scipy.sparse.linalg import LinearOperator, eigsh

from qnbmf.qubo import Floats

_SHUFFLES, _DEVIATIONS = 8, 4.0  # The threshold lies so many deviations above the mean of so many shuffles.
_FALSE_ALARM = 1e-4  # The chance that any of a table's independent columns passes for a related marker.
_CLIP = 3.0  # Standard deviations. Two large values in one row would otherwise correlate their columns.
_RARE = 3.0  # A column counts as if it had this many more entries, or two words of one text would correlate fully.


@dataclass(frozen=True)
class Support:
    """Each part's correlation score, the `threshold` that it must pass, and whether its marker `is_related`."""

    scores: Floats
    threshold: float
    is_related: NDArray[np.bool_]


class SupportTest:
    """The test for one table, `rows` of shape (samples, features), in which NaN is a missing cell."""

    def __init__(self, rows: Floats, seed: int) -> None:
        rng, blocks = np.random.default_rng(seed), _blocks(rows)
        self._scores, self._blocks = _scores(rows), blocks
        self._within = _within_blocks(self._scores, blocks)
        by_chance = [self._largest_eigenvalue(_shuffled(self._scores, blocks, rng), rng) for _ in range(_SHUFFLES)]
        self._threshold = float(np.mean(by_chance) + _DEVIATIONS * np.std(by_chance, ddof=1) + 1e-4)

    def __call__(self, codes: NDArray[np.generic]) -> Support:
        """Measure the parts behind the `codes` of the rows, shape (samples, rank)."""
        used = codes.astype(np.float64)
        centred, sizes = used - used.mean(axis=0), used.sum(axis=0)
        # The ridge settles what codes that exclude each other leave open: a group is measured from the mean row.
        gram = centred.T @ centred + np.diag(1e-3 * sizes + 1e-9)
        directions = np.linalg.solve(gram, centred.T.astype(np.float32) @ self._scores).T
        directions /= np.linalg.norm(directions, axis=0).clip(min=1e-30)
        scores = (directions * self._correlate(self._scores, directions)).sum(axis=0)
        markers = np.abs(directions).argmax(axis=0)
        is_related = {marker: self._is_related(marker, markers) for marker in set(markers)}
        return Support(scores, self._threshold, np.array([is_related[marker] for marker in markers]))

    def _is_related(self, marker: int, markers: NDArray[np.int64]) -> bool:
        """Whether the other `markers` explain more of a column than chance would, by a χ² test."""
        others = self._scores[:, np.unique(markers[self._blocks[markers] != self._blocks[marker]])]
        if not others.size:
            return False
        explained = np.square(others @ np.linalg.lstsq(others, self._scores[:, marker])[0]).sum()
        return bool(stats.chi2.sf(len(others) * explained, others.shape[1]) < _FALSE_ALARM / len(self._blocks))

    def _correlate(self, scores: NDArray[np.float32], directions: Floats) -> Floats:
        """Return R @ `directions`."""
        return scores.T @ (scores @ directions.astype(np.float32)) - self._within @ directions

    def _largest_eigenvalue(self, scores: NDArray[np.float32], rng: np.random.Generator) -> float:
        features = scores.shape[1]
        if features <= 256 or not scores.any():
            return float(np.linalg.eigvalsh(scores.T @ scores - self._within)[-1]) if scores.any() else 0.0
        product = LinearOperator((features, features), lambda vector: self._correlate(scores, vector), dtype=np.float64)
        return float(eigsh(product, 1, which="LA", v0=rng.standard_normal(features), tol=1e-3)[0][0])


def _scores(rows: Floats) -> NDArray[np.float32]:
    """Return each column clipped, centred and of about unit length, with zeros for missing cells."""
    is_known = ~np.isnan(rows)
    known = is_known.sum(axis=0).clip(min=1)

    def centred(values: Floats) -> Floats:
        return np.where(is_known, values - np.nansum(values, axis=0) / known, 0)

    values = centred(rows)
    limits = _CLIP * np.sqrt(np.square(values).sum(axis=0) / known)
    values = centred(values.clip(-limits, limits))
    squares = np.square(values).sum(axis=0) + _RARE * np.square(values).max(axis=0)
    varies = limits > 1e-9 * np.fmax.reduce(np.abs(rows), axis=0, initial=0)
    return (values * varies / np.sqrt(squares).clip(min=1e-300)).astype(np.float32)


def _blocks(rows: Floats) -> NDArray[np.int64]:
    """Number the columns. Neighbours that spell out one category, with a single 1 in each row, share a number."""
    is_flag = ((rows == 0) | (rows == 1) | np.isnan(rows)).all(axis=0)
    blocks, first = np.arange(rows.shape[1]), 0
    while first < len(blocks):
        last, total = first, rows[:, first].copy()
        while is_flag[last] and (total == 0).any() and not (total > 1).any() and last + 1 < len(blocks):
            last += 1
            total += rows[:, last]
        if is_flag[last] and not ((total == 0) | (total > 1)).any():
            blocks[first : last + 1] = first
            first = last
        first += 1
    return blocks


def _within_blocks(scores: NDArray[np.float32], blocks: NDArray[np.int64]) -> sparse.csr_array:
    """Return the correlations of each column with itself, and with the others of its block."""
    pieces = np.split(scores, np.flatnonzero(np.diff(blocks)) + 1, axis=1)
    return sparse.csr_array(sparse.block_diag([piece.T @ piece for piece in pieces]))


def _shuffled(scores: NDArray[np.float32], blocks: NDArray[np.int64], rng: np.random.Generator) -> NDArray[np.float32]:
    pieces = np.split(np.asfortranarray(scores), np.flatnonzero(np.diff(blocks)) + 1, axis=1)
    return np.concatenate([piece.T[:, rng.permutation(len(scores))] for piece in pieces]).T
