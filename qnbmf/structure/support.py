"""Whether a part ties columns together, beyond what the same columns give once each is shuffled by itself.

Let R be the rank correlations between the columns, without the diagonal. A part has a direction w, which says how it
moves each column, and its *tie* is wᵀRw / wᵀw: zero if the columns are independent. No direction ties more than R's
largest eigenvalue. So the bar is that eigenvalue in shuffled tables, as in Horn's parallel analysis, and it holds
however many parts were tried and however they were found.
"""

from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, stats
from scipy.sparse.linalg import LinearOperator, eigsh

from qnbmf.qubo import Floats

Verdict: TypeAlias = Literal["supported", "not supported", "one column", "one sample", "all samples", "unused"]

_SHUFFLES, _DEVIATIONS = 8, 4.0  # The bar lies so many deviations above the mean of so many shuffles.
_ONE_COLUMN = 0.85  # Of a direction's squared length.
_RARE = 3.0  # A column counts as if it had this many more entries, or two words of one text would correlate fully.


@dataclass(frozen=True)
class Support:
    """Each part's tie and verdict, and the `bar` that a tie must pass."""

    ties: Floats
    verdicts: tuple[Verdict, ...]
    bar: float

    @property
    def supported(self) -> NDArray[np.bool_]:
        """Whether each part is supported."""
        return np.array([verdict == "supported" for verdict in self.verdicts])


class SupportTest:
    """The test for one table, `rows` of shape (samples, features), in which NaN is a missing cell.

    Unless `is_whole`, the rows are a subset, and do not show how many samples use a part.

    Attributes:
        bar: The tie that shuffled columns hardly ever reach.
    """

    def __init__(self, rows: Floats, seed: int, is_whole: bool = True) -> None:
        self._is_whole = is_whole
        rng, blocks = np.random.default_rng(seed), _blocks(rows)
        self._scores = _rank_scores(rows)
        self._members = sparse.csr_array((np.ones(len(blocks)), (blocks, np.arange(len(blocks)))))
        self._within = _within_blocks(self._scores, blocks)
        by_chance = [self._largest_tie(_shuffled(self._scores, blocks, rng), rng) for _ in range(_SHUFFLES)]
        self.bar = float(np.mean(by_chance) + _DEVIATIONS * np.std(by_chance, ddof=1) + 1e-4)

    def __call__(self, codes: NDArray[np.generic]) -> Support:
        """Judge the parts behind the `codes` of the rows, or of the first of them: shape (samples, rank)."""
        used = codes.astype(np.float64)
        centred, sizes = used - used.mean(axis=0), used.sum(axis=0)
        # The ridge settles what codes that exclude each other leave open: a group is measured from the mean row.
        gram = centred.T @ centred + np.diag(1e-3 * sizes + 1e-9)
        directions = np.linalg.solve(gram, centred.T.astype(np.float32) @ self._scores[: len(codes)])
        directions /= np.linalg.norm(directions, axis=1, keepdims=True).clip(min=1e-30)
        ties = (directions.T * self._correlate(self._scores, directions.T)).sum(axis=0)
        largest = (self._members @ directions.T**2).max(axis=0)
        verdicts = (self._verdict(*part, len(codes)) for part in zip(ties, largest, sizes, strict=True))
        return Support(ties, tuple(verdicts), self.bar)

    def _verdict(self, tie: float, largest: float, size: int, count: int) -> Verdict:
        if size <= 1 or size == count:
            if not self._is_whole:
                return "not supported"
            return "unused" if not size else "one sample" if size == 1 else "all samples"
        if largest >= _ONE_COLUMN:
            return "one column"
        return "supported" if tie > self.bar else "not supported"

    def _correlate(self, scores: NDArray[np.float32], directions: Floats) -> Floats:
        """Return R @ `directions`."""
        return scores.T @ (scores @ directions.astype(np.float32)) - self._within @ directions

    def _largest_tie(self, scores: NDArray[np.float32], rng: np.random.Generator) -> float:
        features = scores.shape[1]
        if features <= 256 or not scores.any():
            return float(np.linalg.eigvalsh(scores.T @ scores - self._within)[-1]) if scores.any() else 0.0
        product = LinearOperator((features, features), lambda vector: self._correlate(scores, vector), dtype=np.float64)
        return float(eigsh(product, 1, which="LA", v0=rng.standard_normal(features), tol=1e-3)[0][0])


def _rank_scores(rows: Floats) -> NDArray[np.float32]:
    """Return each column's ranks, centred and of about unit length, with zeros for missing cells."""
    ranks = stats.rankdata(rows, axis=0, nan_policy="omit")
    known = (~np.isnan(rows)).sum(axis=0)
    centred = np.nan_to_num(ranks - (known + 1) / 2) / known.clip(min=1)
    return (centred / np.sqrt(np.square(centred).sum(axis=0) + _RARE / 4)).astype(np.float32)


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
