"""The two products with a batch that an epoch needs, which are much of its cost.

On the CPU they have float64's precision. On a GPU, where float64 can be many times slower, they have that of the rows.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from qnbmf import cells

_PIECE_CELLS = 2**18  # Dense rows are converted in pieces that stay in the CPU's cache.
_WORTH_COMPILING = 2**19  # Cells.
MOST_ROUNDED_ROWS = _LONGEST = 2**12  # The square of this is the end of the whole numbers that float32 holds.


@dataclass(frozen=True, eq=False)
class Rounded:
    """The sums of squares of the `rows` and of the `columns` of a batch that `rounded` has put on a grid."""

    rows: Tensor
    columns: Tensor


def rounded(rows: Tensor) -> Rounded:
    """Round at most `MOST_ROUNDED_ROWS` dense `rows` in place, to one grid on which none is over 4,096 steps long.

    Every partial sum of a product with binary codes, or with parts that are rounded alike, is then a whole number of
    steps up to 2²⁴. So float32, which is twice as fast, gives it exactly, in any order and on any number of threads.
    """
    longest = cells.lengths(rows).max() if len(rows) else rows.new_zeros(())
    step = _grid_step(longest, rows.shape[1]).to(rows)
    squares = rows.div_(step).round_().square()
    rows.mul_(step)
    area = step.double().square()
    return Rounded(squares.sum(dim=1) * area[None], squares.sum(dim=0, dtype=torch.float64) * area)


def _grid_step(lengths: Tensor, width: int) -> Tensor:
    room = _LONGEST - 1 - math.sqrt(width) / 2  # Rounding can lengthen a vector.
    return (lengths.double().clamp_min(1e-30) / room).log2().ceil().exp2()


def _is_mostly_zero(rows: Tensor) -> bool:
    glance = rows[:: max(1, len(rows) // 32)]
    return rows.is_cpu and rows.numel() >= _WORTH_COMPILING and 3 * int(glance.count_nonzero()) < glance.numel()


def _widened(piece: Tensor) -> Tensor:
    return piece.to(torch.promote_types(piece.dtype, torch.float64 if piece.is_cpu else torch.float32))


def _piece(rows: Tensor) -> int:
    return max(64, _PIECE_CELLS // rows.shape[1] if rows.is_cpu else len(rows))


def correlate(rows: Tensor, basis: Tensor, rounded: Rounded | None = None) -> tuple[Tensor, Tensor]:
    """Return rows @ basisᵀ, shape (samples, rank), and each row's sum of squares."""
    basis = basis.detach().double()
    if rounded:
        steps = _grid_step(cells.lengths(basis), basis.shape[1])[:, None]
        return (rows @ (basis / steps).round_().to(rows).T).double().mul_(steps.T), rounded.rows
    if rows.is_sparse:
        return (rows := rows.double()) @ basis.T.contiguous(), cells.lengths(rows).square()
    if _is_mostly_zero(rows):
        from qnbmf.annealers.kernels import sparse

        products, squares = sparse.correlate(rows.contiguous().numpy(), basis.numpy())
        return torch.from_numpy(products), torch.from_numpy(squares)
    pieces = map(_widened, rows.split(_piece(rows)))
    results = [((basis.to(piece) @ piece.T).T.double(), cells.lengths(piece).double().square()) for piece in pieces]
    return torch.cat([products for products, _ in results]), torch.cat([squares for _, squares in results])


def add_sums(cross: Tensor, squares: Tensor, rows: Tensor, codes: Tensor, rounded: Rounded | None = None) -> None:
    """Add codesᵀ @ rows to `cross`, and each column's sum of squares to `squares`."""
    if rounded:
        cross += (codes.to(rows).T @ rows).double()
        squares += rounded.columns
        return
    codes = codes.double()
    if rows.is_sparse:
        cross += ((rows := rows.double()).T @ codes).T
        squares += cells.sums(cells.changed(rows, torch.square), dim=0)
    elif _is_mostly_zero(rows):
        from qnbmf.annealers.kernels import sparse

        for total, part in zip((cross, squares), sparse.summed(rows.contiguous().numpy(), codes.numpy()), strict=True):
            total += torch.from_numpy(part)
    else:
        for piece, own in zip(rows.split(_piece(rows)), codes.split(_piece(rows)), strict=True):
            if (piece := _widened(piece)).dtype == cross.dtype:
                cross.addmm_(own.T, piece)
            else:
                cross += own.to(piece).T @ piece
            squares += piece.square().sum(dim=0)
