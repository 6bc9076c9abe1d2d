"""The work on the Gram matrix that all rows share."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from qnbmf.annealers.kernels.exact import SPARE_ROWS
from qnbmf.qubo import QuboBatch

_SHIFT = 0.02  # Of each diagonal entry. Less gives a tighter bound at the root, more gives tighter ones below it.
_SWEEPS, _MOST_SWEEPS = 16, 48


@dataclass(frozen=True)
class Convex:
    """A batch with the same best codes, made ready for the exact search. n is 1 for a shared Gram matrix, else rows.

    Attributes:
        grams: Shape (n, rank + SPARE_ROWS, rank).
        shifts: The least d, shape (n, rank): G + diag(d) is safely positive definite.
        correlations: Shape (rows, rank).
        codes: The starting codes, shape (rows, rank). Kernels improve them in place.
        sweeps: How many the relaxation should take.
    """

    grams: Tensor
    shifts: Tensor
    correlations: Tensor
    codes: Tensor
    sweeps: int

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        """With the sweeps, these make the `problem` that the kernels take."""
        return self.grams, self.shifts, self.correlations, self.codes

    def inverses(self) -> Tensor:
        """Return the inverse of G + diag(d), shape (n, rank, rank)."""
        shifted = self.grams[:, :-SPARE_ROWS] + torch.diag_embed(self.shifts)
        return _rounded(torch.cholesky_inverse(torch.linalg.cholesky(shifted)))

    def scales(self) -> Tensor:
        """Return the median diagonal entry of G + diag(d), shape (n,)."""
        return (self.grams.diagonal(dim1=1, dim2=2) + self.shifts).median(dim=1).values


def _rounded(values: Tensor) -> Tensor:
    """Drop the last bits, which can vary with LAPACK's threads."""
    return (values.contiguous().view(torch.int64) & -(2**28)).view(torch.float64)


def convex(batch: QuboBatch) -> Convex:
    """Prepare `batch`."""
    gram, correlations, codes = map(torch.from_numpy, (batch.gram, batch.correlation, batch.first_codes()))
    grams = gram.reshape(-1, batch.rank, batch.rank)
    if (lone := ~grams.any(dim=2)).any():
        # Either value of a zero part gives the same energy, so each would double the search. Decide them now.
        scale = grams.abs().amax(dim=(1, 2))[:, None]
        scale[scale == 0] = 1
        codes = torch.where(lone, correlations > 0, codes)
        grams, correlations = grams + torch.diag_embed(lone * scale), torch.where(lone, codes * scale, correlations)
    diagonals = grams.diagonal(dim1=1, dim2=2).abs()
    shifts = _SHIFT * diagonals
    factors, failures = torch.linalg.cholesky_ex(grams + torch.diag_embed(shifts / 2))
    sweeps = _SWEEPS
    if (indefinite := failures > 0).any():
        spectra = torch.linalg.eigvalsh(grams[indefinite])
        shifts[indefinite] += _rounded(spectra[:, :1].abs() + 1e-3 * spectra.abs().amax(dim=1, keepdim=True))
    elif batch.shares_gram:  # Coordinate descent is the slower, the more each part can be made from the others.
        sweeps = min(_MOST_SWEEPS, round(4 * float((diagonals[0] / factors[0].diagonal() ** 2).mean())))
    grams = functional.pad(grams, (0, 0, 0, SPARE_ROWS))
    return Convex(grams, shifts.contiguous(), correlations.contiguous(), codes, sweeps)
