"""Coders that use only tensor operations, so that torch can record them."""

from dataclasses import dataclass

import torch
from torch import Tensor

from qnbmf.annealers import TensorSearch
from qnbmf.annealers.tensor_search import Tree, descend, grow, repeat, search
from qnbmf.coder import Coder, RealCoder
from qnbmf.core import nmf


def recordable(coder: Coder, columns: int, has_gaps: bool) -> Coder:
    """Return what stands in for `coder` in an export, for rows of so many `columns` that may have gaps."""
    if isinstance(coder, RealCoder):
        return _Updating(coder.basis, update=coder.update, steps=coder.steps)
    parts = coder.basis[:, :columns].double().unflatten(0, (coder.blocks, -1))
    weights, costs = coder.objective.weights(parts), coder.objective.bit_costs(coder.rank, parts.device)
    gram = (parts * weights) @ parts.mT + coder.objective.exclusivity
    descends = coder.descent == 0 and not has_gaps
    return _Searching(
        coder.basis,
        coder.offset,
        coder.blocks,
        parts=parts,
        weights=weights,
        exclusivity=coder.objective.exclusivity,
        costs=costs,
        gram=gram.float() if descends else None,
        tree=None if descends or has_gaps else grow(gram),
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class _Searching(Coder):
    """Finds binary codes by steepest descent on `gram`, by `TensorSearch` on `tree`, or else with a G for each row."""

    parts: Tensor  # Shape (blocks, rank, columns).
    weights: Tensor  # Of the columns.
    exclusivity: float
    costs: Tensor  # Of the bits. They go into b, since a negative one could leave G indefinite.
    gram: Tensor | None
    tree: Tree | None

    def __call__(self, rows: Tensor, sources: Tensor | None = None) -> tuple[Tensor, Tensor]:
        centred = rows.double() if self.offset is None else rows.double() - self.offset[:, : rows.shape[1]]
        weights = self.weights
        if self.gram is None and self.tree is None:
            weights, centred = weights * ~centred.isnan(), centred.nan_to_num()
        correlation = (centred * weights) @ self.parts.mT + self.exclusivity - self.costs / 2
        codes = self._solve(correlation, weights).to(self.basis.dtype)  # Shape (blocks, rows, rank).
        errors = ((centred - codes.double() @ self.parts).square() * weights).sum(dim=2)
        return codes.transpose(0, 1).flatten(1), errors.T.to(self.basis.dtype)

    def _solve(self, correlation: Tensor, weights: Tensor) -> Tensor:
        if self.gram is not None:
            return torch.stack([descend(gram, own.float()) for gram, own in zip(self.gram, correlation, strict=True)])
        if self.tree is not None:
            return search(self.tree, correlation, TensorSearch.width, TensorSearch.steps)
        grams = (self.parts[:, None] * weights[:, None]) @ self.parts[:, None].mT + self.exclusivity
        return TensorSearch().traceable_codes(grams, correlation[:, :, None])[:, :, 0]


class _Updating(RealCoder):
    """Finds NMF's codes by the same updates from the same start, in a loop of the graph."""

    def __call__(self, rows: Tensor, sources: Tensor | None = None) -> tuple[Tensor, Tensor]:
        basis, values = self.basis[:, : rows.shape[1]].double(), rows.double().T
        gram, cross = basis @ basis.T, basis @ values

        def step(left: Tensor, factor: Tensor) -> tuple[Tensor, Tensor]:
            if self.update is nmf.sweep:
                return left - 1, _swept(factor, gram, cross)
            self.update(factor := factor.clone(), gram, cross)
            return left - 1, factor

        start = values.sum(dim=0) / basis.sum().clamp_min(1e-30) + torch.zeros_like(cross)
        return repeat(step, self.steps, start)[0].T.to(rows.dtype), rows[:, :0]


def _swept(factor: Tensor, gram: Tensor, cross: Tensor) -> Tensor:
    """Return what `nmf.sweep` makes of `factor`. That writes into views of its rows, which ONNX cannot do."""
    identity = torch.eye(len(gram), dtype=torch.bool)
    scale = gram.where(identity, 0).sum(dim=1, keepdim=True).clamp_min(1e-30)
    others, targets = (gram / scale).where(~identity, 0), cross / scale
    for is_own, target, weights in zip(identity[:, :, None], targets, others[:, None], strict=True):
        factor = torch.where(is_own, (target - weights @ factor).clamp_min(0), factor)
    return factor
