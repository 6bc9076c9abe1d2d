"""The work on the Gram matrix that all rows share: a diagonal that makes it positive definite."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from qnbmf.annealers.kernels.exact import SPARE_ROWS
from qnbmf.qubo import Codes, Flags, Floats

_SHIFT = 0.02  # Of each diagonal entry. Less gives a tighter bound at the root, more gives tighter ones below it.
_SWEEPS, _MOST_SWEEPS = 14, 40
_PROVING_RANK = 16  # Below this, a tree costs too little to repay an eigenvalue.
_FIXING_SHIFT = 0.04  # Fixing pays where d can take more than this fraction off the diagonal.
_NEWTON_STEPS = 8
_BARRIER = 0.05  # The last weight of the log-determinant, as a fraction of the mean diagonal entry.


@dataclass(frozen=True)
class Convex:
    """n Gram matrices, made ready for the exact search. n is 1 if all rows share one.

    Attributes:
        grams: Shape (n, rank + SPARE_ROWS, rank).
        shifts: The least d, shape (n, rank): G + diag(d) is safely positive definite.
        lone: Whether a variable's row of G is zero, shape (n, rank).
        indefinite: Whether G is far from positive semidefinite, as no H step's is, shape (n,).
        sweeps: How many the relaxation should take.
        curvatures: Lower bounds on 1/(A⁻¹)ᵢᵢ for A = G + diag(d), if the search is to fix variables. Otherwise empty.
    """

    grams: Floats
    shifts: Floats
    lone: Flags
    indefinite: Flags
    sweeps: int
    curvatures: Floats = field(default_factory=lambda: np.zeros(0))

    @classmethod
    def of(cls, gram: Floats) -> Self:
        """Prepare one matrix, shape (rank, rank), or one for each row, shape (rows, rank, rank)."""
        grams = gram.reshape(-1, *gram.shape[-2:])
        lone, diagonals = np.count_nonzero(grams, axis=2) == 0, np.abs(grams.diagonal(axis1=1, axis2=2))
        shifts = _SHIFT * diagonals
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

    def for_good_starts(self) -> Self:
        """Return a shared matrix made ready to prove codes, and not to find them: with the least d that is safe.

        That gives the tightest bound at the root. Where parts overlap little, it is tight enough to fix variables.
        """
        gram = torch.from_numpy(self.grams[0, :-SPARE_ROWS])
        if len(self.grams) > 1 or len(gram) < _PROVING_RANK or self.indefinite[0]:
            return self
        diagonal = gram.diagonal() + torch.from_numpy(self.lone[0] * self.shifts[0])
        cosines = (gram / diagonal.sqrt() / diagonal.sqrt()[:, None]).fill_diagonal_(1)
        # Rounded, since the last bits can vary with LAPACK's threads.
        taken = math.floor(512 * (0.9 * float(torch.linalg.eigvalsh(cosines)[0]) - _SHIFT / 4)) / 512
        curvatures = diagonal[:0]
        if taken > _FIXING_SHIFT:
            curvatures = 0.999 * diagonal / cosines.fill_diagonal_(1 - taken).inverse().diagonal().float()
        shifts = ((1 - taken) * diagonal - gram.diagonal()).numpy()[None]
        return replace(self, shifts=shifts, sweeps=self.sweeps // 2 + 1, curvatures=curvatures.numpy())

    def __getitem__(self, rows: Any) -> Self:
        """Return the matrices of some rows."""
        if len(self.grams) == 1:
            return self
        return type(self)(self.grams[rows], self.shifts[rows], self.lone[rows], self.indefinite[rows], self.sweeps)

    def restricted(self, variables: NDArray[np.intp]) -> Self:
        """Return for each row the submatrix of its `variables`, shape (rows, fewer)."""
        own = np.arange(len(variables)) % len(self.grams)
        rows = np.pad(variables, ((0, 0), (0, SPARE_ROWS)), constant_values=-1)  # The last row is spare, too.
        grams = np.stack(
            [self.grams[n][down].take(across, 1) for n, down, across in zip(own, rows, variables, strict=True)]
        )
        shifts, lone = self.shifts[own[:, None], variables], self.lone[own[:, None], variables]
        return type(self)(grams, shifts, lone, self.indefinite[own], min(self.sweeps, _MOST_SWEEPS // 2))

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
