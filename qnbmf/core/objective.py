"""The loss that NBMF minimises."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from qnbmf.core.placement import sent
from qnbmf.core.statistics import Statistics
from qnbmf.errors import InputError, check_at_least

_JUST_ABOVE_ZERO = 1e-12


@dataclass(frozen=True, eq=False)
class Objective:
    """The loss that a factorization minimises. By default it is the squared error, with a very small ridge term.

    For samples V, binary codes H of shape (samples, rank) and a basis W of shape (rank, features), the loss is

    Σᵢⱼ wⱼ(Vᵢⱼ − μⱼ − (HW)ᵢⱼ)² + α‖W‖² + Σᵢₖ λₖHᵢₖ + penalty(W).

    The first sum leaves out missing cells. λₖ is the cost of using part k, and is zero by default. With any of the
    options, finding a sample's code is still a QUBO, so they all work with every annealer.

    Args:
        alpha: α, the weight of the ridge term, which keeps the parts small.
        sparsity: A cost that is added to each λₖ. A sample then uses a part only if that lowers its squared error by
            more than this.
        signed: Whether parts may have negative entries.
        offset: Whether to learn an offset μ, of any sign, which every sample has beside its parts.
        column_weights: w, the weight of each column's squared error. By default 1.
        prior: The probability p that a sample uses a part: one number for all parts, or one for each. It adds log((1 −
            p)/p) to λₖ. With w = 1/(2σ²), the best code is then the likeliest one under Gaussian noise of standard
            deviation σ.
        penalty: A differentiable function from the basis to a scalar tensor, such as `L1Penalty()`.
        shrinkage: Keeps a column with few known cells from being overfitted, by pulling its entries in W and μ toward
            the mean of the columns. The pull weighs as much as `shrinkage` × m⁸ samples, where m is the fraction of the
            column's cells that are missing.
        exclusivity: The weight of a further term (Σₖ Hᵢₖ − 1)² for each sample. If it is large, each sample has exactly
            one part.
    """

    alpha: float = 1e-4
    sparsity: float = 0.0
    signed: bool = False
    offset: bool = False
    column_weights: Sequence[float] | Tensor | None = None
    prior: float | Sequence[float] | Tensor | None = None
    penalty: Callable[[Tensor], Tensor] | None = None
    shrinkage: float = 30.0
    exclusivity: float = 0.0

    def __post_init__(self) -> None:
        check_at_least(
            0, alpha=self.alpha, sparsity=self.sparsity, shrinkage=self.shrinkage, exclusivity=self.exclusivity
        )
        if self.column_weights is not None:
            weights = _vector(self.column_weights)
            if not (weights.isfinite() & (weights >= 0)).all():
                raise InputError(f"column_weights must be finite and at least 0, not {weights.min():g}.")
        if self.prior is not None and not _vector(self.prior).logit().isfinite().all():
            raise InputError(f"prior must hold probabilities between 0 and 1, not {self.prior}.")
        if self.penalty is not None and not callable(self.penalty):
            raise InputError(f"penalty must be a function from the basis to a scalar tensor, not {self.penalty!r}.")

    @property
    def needs_nonnegative(self) -> bool:
        """Whether the factors can only add up to nonnegative rows."""
        return not (self.signed or self.offset)

    def check_sizes(self, rank: int, features: int) -> None:
        """Refuse weights or a prior that do not fit a basis of shape (`rank`, `features`)."""
        if self.column_weights is not None and (count := len(_vector(self.column_weights))) != features:
            raise InputError(f"column_weights must hold a weight for each of the {features} columns, not {count}.")
        if self.prior is not None and (count := len(_vector(self.prior))) not in (1, rank):
            raise InputError(f"prior must hold one probability, or one for each of the {rank} parts, not {count}.")

    def weights(self, like: Tensor) -> Tensor:
        """Return w in float64, for the columns of `like`, which are the first ones."""
        if self.column_weights is None:
            return like.new_ones(like.shape[-1], dtype=torch.float64)
        return sent(_vector(self.column_weights)[: like.shape[-1]], like.device)

    def bit_costs(self, rank: int, device: torch.device) -> Tensor:
        """Return λ on `device`, shape (rank,)."""
        costs = torch.full((rank,), self.sparsity, dtype=torch.float64, device=device)
        return costs if self.prior is None else costs - sent(_vector(self.prior).logit(), device)

    def pull(self, statistics: Statistics) -> Tensor | None:
        """Return the weight of each column's squared distance from the mean column, or None if all are zero.

        It grows with the column's missing cells in `statistics`.
        """
        if statistics.gaps is None:
            return None
        pull = self.shrinkage * (1 - statistics.known / statistics.count.clamp_min(1)) ** 8
        return pull if pull.any() else None

    def loss(
        self, statistics: Statistics, basis: Tensor, offset: Tensor | None = None, errors: Tensor | None = None
    ) -> Tensor:
        """Return the loss of `basis` and `offset` on `statistics`, in float64. Autograd can differentiate it.

        A caller that already has each column's squared `errors` may pass them, to save their cost.
        """
        factors = stacked(basis, offset, statistics.blocks)
        errors = statistics.column_errors(factors) if errors is None else errors
        loss = self.weights(basis) @ errors + self.alpha * basis.double().square().sum()
        loss = loss + (statistics.uses * self.bit_costs(statistics.rank, basis.device)).sum()
        if self.exclusivity:
            pairs = statistics.gram[:, : statistics.rank, : statistics.rank].sum()
            loss = loss + self.exclusivity * (pairs - 2 * statistics.uses.sum() + statistics.count)
        if (pull := self.pull(statistics)) is not None:
            loss = loss + (pull * _from_mean_column(factors, pull).square()).sum()
        return loss if self.penalty is None else loss + self._penalty(basis)

    @torch.no_grad()
    def half_gradient(self, statistics: Statistics, basis: Tensor, offset: Tensor | None = None) -> Tensor:
        """Return the gradient for `basis` of half the `loss` on `statistics` and `offset`, without autograd."""
        factors = stacked(basis, offset, statistics.blocks)
        gradient = statistics.residual_products(factors)
        if self.column_weights is not None:
            gradient *= self.weights(basis)
        gradient.add_(factors, alpha=self.alpha)
        if (pull := self.pull(statistics)) is not None:
            gradient += pull * _from_mean_column(factors, pull)
        gradient = gradient[:, : statistics.rank].flatten(0, 1)
        return gradient if self.penalty is None else gradient + self._penalty_gradient(basis) / 2

    @torch.no_grad()
    def best_offset(self, statistics: Statistics, basis: Tensor) -> Tensor | None:
        """Return the μ that minimises the loss of `basis` on `statistics`, shape (blocks, features), or None."""
        if not self.offset:
            return None
        weights, last_row = self.weights(basis), statistics.column_grams(slice(-1, None))[:, :, 0].mT
        explained = (last_row[:, :-1] * stacked(basis, None, statistics.blocks)).sum(dim=1)
        residuals, counts = weights * (statistics.cross[:, -1] - explained), weights * last_row[:, -1]
        if (pull := self.pull(statistics)) is not None:
            trust = pull / (counts + pull).clamp_min(1e-30)
            mean = (trust * residuals).sum(dim=1) / (trust * counts).sum(dim=1).clamp_min(1e-30)
            residuals, counts = residuals + pull * mean[:, None], counts + pull
        return residuals / counts.clamp_min(1e-30)

    def _penalty(self, basis: Tensor) -> Tensor:
        assert self.penalty is not None
        value = self.penalty(basis)
        if not isinstance(value, Tensor) or value.numel() != 1:
            raise InputError(f"penalty must return a scalar tensor, and returned {value!r:.80}.")
        return value.reshape(())

    @torch.enable_grad()
    def _penalty_gradient(self, basis: Tensor) -> Tensor:
        # A nonnegative entry can only leave zero upward, so the derivative from the right counts. Of |x|, it is 1.
        point = (basis if self.signed else basis.clamp_min(_JUST_ABOVE_ZERO)).detach().requires_grad_()
        if not (value := self._penalty(point)).requires_grad:
            raise InputError("penalty must be differentiable: compute it from its argument, with torch operations.")
        (gradient,) = torch.autograd.grad(value, point)
        if not gradient.isfinite().all():
            raise InputError("The gradient of penalty is not finite. It must be defined for a part of zeros too.")
        return gradient


def stacked(basis: Tensor, offset: Tensor | None, blocks: int = 1) -> Tensor:
    """Return each block's parts, followed by its offset if there is one: float64, shape (blocks, k, features)."""
    parts = basis.double().unflatten(0, (blocks, -1))
    return parts if offset is None else torch.cat([parts, offset.double().reshape(blocks, 1, -1)], dim=1)


def _from_mean_column(factors: Tensor, pull: Tensor) -> Tensor:
    return factors - (factors @ pull / pull.sum())[..., None]


def _vector(values: float | Sequence[float] | Tensor) -> Tensor:
    return torch.as_tensor(values, dtype=torch.float64).detach().reshape(-1)
