"""A new start for parts that explain little or nothing of their own."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from qnbmf.core.objective import Objective
from qnbmf.core.placement import may_hold
from qnbmf.core.topk import TopK


def reseed(
    basis: Tensor, offset: Tensor | None, gram: Tensor, worst: TopK, bounds: tuple[float, float], weak: bool = False
) -> Tensor:
    """Replace each idle part of `basis` by the residual of one of the `worst` fitted rows, and return their mask.

    A part is idle if it is zero, if no code uses it, or if it is only ever used together with an earlier part, which
    then takes it over. So does the `offset` a part that every code uses. `gram` is HᵀH, with the offset's row last.
    With those parts switched off, the codes are no worse than before.

    With `weak`, the least useful part is also replaced if one row would gain more than all its users lose.
    """
    rank = len(basis)
    everyone, gram = gram[-1, -1], gram[:rank, :rank]
    uses = gram.diagonal()
    twins = ((gram == uses) & (gram == uses[:, None]) & (uses > 0)).triu(1)
    idle = (uses == 0) | ~basis.any(dim=1)
    constant = torch.zeros_like(idle) if offset is None else (uses == everyone) & ~idle
    needed = rank if may_hold(idle | constant) or may_hold(twins) else int(weak)  # At most so many seeds.
    if not needed:
        return idle
    rows, codes = (column[:needed].to(basis) for column in worst.all_gather() or (basis[:0], gram[:0]))
    residuals = rows.double() - codes.double() @ basis.double()
    if offset is not None:
        residuals -= offset
        offset += (basis * constant[:, None]).sum(dim=0)
        idle |= constant
    residuals = residuals.nan_to_num_().clamp_(*bounds).to(basis)
    if may_hold(twins):
        _merge_twins(basis, twins, idle, bounds[1])
    if weak:
        worth = uses * basis.double().square().sum(dim=1)  # What the error rises by without each part.
        if may_hold(is_cheap := worth < residuals[:1].double().square().sum()):
            idle |= is_cheap & ~idle.any() & (torch.arange(rank, device=basis.device) == worth.argmin())
    if may_hold(idle):
        seeds = functional.pad(residuals, (0, 0, 0, rank - len(residuals)))[idle.cumsum(dim=0) - 1]
        basis.copy_(torch.where(idle[:, None], seeds, basis))
    return idle


def _merge_twins(basis: Tensor, twins: Tensor, idle: Tensor, upper: float) -> None:
    """Add each part to the first of its `twins` that is not `idle` and has room for it, and mark it as idle."""
    if math.isinf(upper):  # No merger then depends on an earlier one.
        has_keeper, keepers = (twins & ~idle & ~idle[:, None]).byte().max(dim=0)
        basis.index_add_(0, keepers, basis * has_keeper[:, None])
        idle |= has_keeper.bool()
        return
    for keeper, twin in twins.nonzero().tolist():
        merged = basis[keeper] + basis[twin]
        if not (idle[keeper] or idle[twin]) and merged.abs().max() <= upper:
            basis[keeper], idle[twin] = merged, True


def drop_unprofitable(basis: Tensor, parts: Tensor, objective: Objective) -> None:
    """Zero each of the reseeded `parts` that adds more to the objective's penalty than its one row gains."""
    assert objective.penalty is not None
    for part in parts.tolist():
        seed, with_it = basis[part].clone(), objective.penalty(basis)
        basis[part] = 0
        if with_it - objective.penalty(basis) <= objective.weights(basis) @ seed.double().square():
            basis[part] = seed
