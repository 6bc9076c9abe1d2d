"""A new start for parts that explain little or nothing of their own."""

import torch
from torch import Tensor

from qnbmf.core.objective import Objective
from qnbmf.core.topk import TopK


def reseed(
    basis: Tensor, offset: Tensor | None, gram: Tensor, worst: TopK, bounds: tuple[float, float], weak: bool = False
) -> list[int]:
    """Replace each idle part of `basis` by the residual of one of the `worst` fitted rows, and return their indices.

    A part is idle if it is zero, if no code uses it, or if it is only ever used together with an earlier part, which
    then takes it over. So does the `offset` a part that every code uses. `gram` is HᵀH, with the offset's row last.
    With those parts switched off, the codes are no worse than before.

    With `weak`, the least useful part is also replaced if one row would gain more than all its users lose.
    """
    rank = len(basis)
    everyone, gram = gram[-1, -1], gram[:rank, :rank]
    uses = gram.diagonal()
    twins = ((gram == uses) & (gram == uses[:, None]) & (uses > 0)).triu(1)
    idle = set(((uses == 0) | ~basis.any(dim=1)).nonzero()[:, 0].tolist())
    constant = set() if offset is None else set((uses == everyone).nonzero()[:, 0].tolist()) - idle
    if not (idle or constant or weak or twins.any()):
        return []
    rows, codes = (column.to(basis) for column in worst.all_gather() or (basis[:0], gram[:0]))
    residuals = rows.double() - codes.double() @ basis.double()
    if offset is not None:
        residuals -= offset
        offset += basis[sorted(constant)].sum(dim=0)
        idle |= constant
    residuals = residuals.nan_to_num_().clamp_(*bounds).to(basis)
    for keeper, twin in twins.nonzero().tolist():
        merged = basis[keeper] + basis[twin]
        if not {keeper, twin} & idle and merged.abs().max() <= bounds[1]:
            basis[keeper] = merged
            idle.add(twin)
    worth = uses * basis.double().square().sum(dim=1)  # What the error rises by without each part.
    if weak and not idle and worth.min() < residuals[:1].double().square().sum():
        idle.add(int(worth.argmin()))
    for turn, part in enumerate(sorted(idle)):
        basis[part] = residuals[turn] if turn < len(residuals) else torch.zeros_like(basis[part])
    return sorted(idle)


def drop_unprofitable(basis: Tensor, parts: list[int], objective: Objective) -> None:
    """Zero each of the reseeded `parts` that adds more to the objective's penalty than its one row gains."""
    assert objective.penalty is not None
    for part in parts:
        seed, with_it = basis[part].clone(), objective.penalty(basis)
        basis[part] = 0
        if with_it - objective.penalty(basis) <= objective.weights(basis) @ seed.double().square():
            basis[part] = seed
