"""The updates of nonnegative matrix factorization, which is the baseline."""

from collections.abc import Callable
from typing import TypeAlias

import torch
from torch import Tensor

from qnbmf.core.products import correlate

Update: TypeAlias = Callable[[Tensor, Tensor, Tensor], None]

_TINY = 1e-30


def multiply(factor: Tensor, gram: Tensor, cross: Tensor) -> None:
    """Lower tr(XᵀGX) − 2tr(XᵀC) in place by Lee and Seung's update, for X = `factor` ≥ 0 of shape (rank, n)."""
    factor *= cross / (gram @ factor).clamp_min_(_TINY)


def sweep(factor: Tensor, gram: Tensor, cross: Tensor) -> None:
    """Lower the same as `multiply` by one sweep of exact coordinate descent."""
    scale = gram.diagonal().clamp_min(_TINY)[:, None]
    others = (gram / scale).fill_diagonal_(0)
    for row, target, weights in zip(factor, cross / scale, others, strict=True):
        torch.clamp_min(torch.addmv(target, factor.T, weights, alpha=-1), 0, out=row)


UPDATES: dict[str, Update] = {"multiplicative": multiply, "coordinate": sweep}


def improve_codes(rows: Tensor, basis: Tensor, update: Update, steps: int, start: Tensor | None = None) -> Tensor:
    """Return nonnegative codes for `rows` after some `steps` from `start`, or from equal entries of the right sum."""
    basis = basis.detach().double()
    if start is None:
        start = (rows.double().sum(dim=1, keepdim=True) / basis.sum().clamp_min(_TINY)).expand(-1, len(basis))
    factor = start.T.to(basis, copy=True).contiguous()
    gram, cross = basis @ basis.T, correlate(rows, basis)[0].T.contiguous()
    for _ in range(steps):
        update(factor, gram, cross)
    return factor.T.to(rows.dtype)
