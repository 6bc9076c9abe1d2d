"""The two products with a batch that an epoch needs, in float64. After the H step, they are most of its cost."""

import torch
from torch import Tensor

from qnbmf import cells

_PIECE_CELLS = 2**18  # Dense rows are converted in pieces that stay in the CPU's cache.
_WORTH_COMPILING = 2**19  # Cells.


def _is_mostly_zero(rows: Tensor) -> bool:
    glance = rows[:: max(1, len(rows) // 32)]
    return rows.is_cpu and rows.numel() >= _WORTH_COMPILING and 3 * int(glance.count_nonzero()) < glance.numel()


def _piece(rows: Tensor) -> int:
    return max(64, _PIECE_CELLS // rows.shape[1] if rows.is_cpu else len(rows))


def correlate(rows: Tensor, basis: Tensor) -> tuple[Tensor, Tensor]:
    """Return rows @ basisᵀ, shape (samples, rank), and each row's sum of squares."""
    basis = basis.detach().double()
    if rows.is_sparse:
        return (rows := rows.double()) @ basis.T.contiguous(), cells.lengths(rows).square()
    if _is_mostly_zero(rows):
        from qnbmf.annealers.kernels import sparse

        products, squares = sparse.correlate(rows.contiguous().numpy(), basis.numpy())
        return torch.from_numpy(products), torch.from_numpy(squares)
    pieces = (piece.double() for piece in rows.split(_piece(rows)))
    results = [((basis @ piece.T).T, cells.lengths(piece).square()) for piece in pieces]
    return torch.cat([products for products, _ in results]), torch.cat([squares for _, squares in results])


def add_sums(cross: Tensor, squares: Tensor, rows: Tensor, codes: Tensor) -> None:
    """Add codesᵀ @ rows to `cross`, and each column's sum of squares to `squares`. `codes` are float64."""
    if rows.is_sparse:
        cross += ((rows := rows.double()).T @ codes).T
        squares += cells.sums(cells.changed(rows, torch.square), dim=0)
    elif _is_mostly_zero(rows):
        from qnbmf.annealers.kernels import sparse

        for total, part in zip((cross, squares), sparse.summed(rows.contiguous().numpy(), codes.numpy()), strict=True):
            total += torch.from_numpy(part)
    else:
        for piece, own in zip(rows.split(_piece(rows)), codes.split(_piece(rows)), strict=True):
            piece = piece.double()
            cross.addmm_(own.T, piece)
            squares += piece.square().sum(dim=0)
