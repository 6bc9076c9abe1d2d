"""The work on the Gram matrix that all rows share: a diagonal that makes it positive definite."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from qnbmf.annealers.kernels.exact import SPARE_ROWS
from qnbmf.qubo import Codes, Flags, Floats

_SHIFT = 0.02  # Of the median diagonal entry. Less gives a tighter bound at the root, more gives tighter ones below it.
_LEAST_SHIFT, _MOST_SHIFT = 2e-4, 0.25  # Of a variable's own entry.
_SWEEPS, _MOST_SWEEPS = 14, 40
_NEWTON_STEPS = 8
_BARRIER = 0.05  # The last weight of the log-determinant, as a fraction of the mean diagonal entry.


@dataclass(frozen=True)
class Convex:
    """n Gram matrices, made ready for a search of trees. n is 1 if all rows share one.

    Attributes:
        grams: Shape (n, rank + SPARE_ROWS, rank).
        shifts: The least d, shape (n, rank): G + diag(d) is safely positive definite.
        lone: Whether a variable's row of G is zero, shape (n, rank).
        indefinite: Whether G is far from positive semidefinite, as no H step's is, shape (n,).
        sweeps: How many the exact search's relaxation should take.
    """

    grams: Floats
    shifts: Floats
    lone: Flags
    indefinite: Flags
    sweeps: int

    @classmethod
    def of(cls, gram: Floats) -> Self:
        """Prepare one matrix, shape (rank, rank), or one for each row, shape (rows, rank, rank)."""
        grams = gram.reshape(-1, *gram.shape[-2:])
        lone, diagonals = np.count_nonzero(grams, axis=2) == 0, np.abs(grams.diagonal(axis1=1, axis2=2))
        middle = (diagonals.shape[1] + (diagonals == 0).sum(axis=1, keepdims=True) - 1) // 2  # Of those above zero.
        medians = np.take_along_axis(np.sort(diagonals), middle, axis=1)
        shifts = (_SHIFT * medians).clip(_LEAST_SHIFT * diagonals, _MOST_SHIFT * diagonals)
        if lone.any():
            scales = np.abs(grams).max(axis=(1, 2))[:, None]
            shifts += lone * np.where(scales > 0, scales, 1)
        factors, failures = _cholesky(grams, shifts / 2)
        indefinite, sweeps = failures.numpy() > 0, _SWEEPS
        for own in np.flatnonzero(indefinite):
            # Newton's method is not repaid by a small tree, or by one row whose matrix has kept a diagonal.
            steps = _NEWTON_STEPS if gram.shape[-1] > 20 and (gram.ndim == 2 or not diagonals[own].any()) else 0
            shifts[own] = np.where(lone[own], shifts[own], _least_shifts(grams[own], steps))
        if gram.ndim == 2:  # Coordinate descent is the slower, the more each part can be made from the others.
            factor = _cholesky(grams, shifts)[0][0] if indefinite[0] else factors[0]
            pivots = factor.diagonal().numpy() ** 2
            sweeps = min(_MOST_SWEEPS, round(3.4 * ((gram.diagonal() + shifts[0]) / pivots).mean()))
        padded = np.concatenate([grams, np.zeros((len(grams), SPARE_ROWS, grams.shape[2]))], axis=1)
        return cls(padded, shifts, lone, indefinite, sweeps)

    def __getitem__(self, rows: Any) -> Self:
        """Return the matrices of some rows."""
        if len(self.grams) == 1:
            return self
        return type(self)(self.grams[rows], self.shifts[rows], self.lone[rows], self.indefinite[rows], self.sweeps)

    @property
    def diagonals(self) -> Floats:
        """The diagonal of G + diag(d), shape (n, rank)."""
        return self.grams.diagonal(axis1=1, axis2=2) + self.shifts

    def decided(self, correlations: Floats, codes: Codes) -> tuple[Floats, Codes]:
        """Settle the lone variables, each of which could double a search. The best codes stay the best."""
        if not self.lone.any():
            return correlations, codes
        codes = np.where(self.lone, correlations > 0, codes)
        return np.where(self.lone, (codes - 0.5) * self.shifts, correlations), codes


def _cholesky(grams: Floats, shifts: Floats) -> tuple[Tensor, Tensor]:
    return torch.linalg.cholesky_ex(torch.from_numpy(grams) + torch.diag_embed(torch.from_numpy(shifts)))


def _least_shifts(gram: Floats, steps: int) -> Floats:
    """Return a small d that makes G + diag(d) positive definite, whatever the diagonal of G.

    After a start from the least eigenvalue, `steps` of Newton's method follow the central path of the semidefinite
    program that minimises Σ dᵢ. This recovers much of a Gram matrix from its off-diagonal entries alone.
    """
    matrix = torch.from_numpy(gram / (unit := np.abs(gram).max())).fill_diagonal_(0)
    lowest = max(-float(torch.linalg.eigvalsh(matrix)[0]), 1e-6)  # Any less would be lost beside G's own diagonal.
    diagonal, barrier = torch.full_like(matrix[0], (1.3 if steps else 1.02) * lowest), lowest
    for _ in range(steps):
        inverse = torch.cholesky_inverse(torch.linalg.cholesky(matrix + diagonal.diag()))
        barrier = max(barrier / 2, _BARRIER * float(diagonal.mean()))
        step = torch.linalg.solve(inverse * inverse, inverse.diagonal() - 1 / barrier)
        while torch.linalg.cholesky_ex(matrix + (diagonal + 1.25 * step).diag()).info:
            step /= 2
        diagonal += step
    rounded = diagonal.float().double()  # The last bits can vary with LAPACK's threads.
    return unit * rounded.numpy() - gram.diagonal()
