"""Ridge regression on pooled codes."""

import torch
from torch import Tensor
from torch.nn import functional

from qnbmf import distributed
from qnbmf.coder import Coder
from qnbmf.errors import check_at_least
from qnbmf.features import Encoded
from qnbmf.heads.base import Contest, Encoder, Head, HeldOut, Sizes
from qnbmf.heads.held_out import held_out_residuals
from qnbmf.training_set import TrainingSet

# The variances that the prior may give a score through pooled entries of no part, where the parts give 1.
_RESTS = (0.0, 0.3, 1.0)


class Ridge(Head):
    """Classifies by ridge regression on the codes. It suits few samples, and each part's share of a decision is exact.

    Unless the codes are pooled in several windows, the regression's prior gives similar parts similar weights. Anything
    else that the features pool, such as a photo's worst patches, counts as much as makes the labels likeliest.

    Args:
        ridge: How strongly the weights are pulled toward zero. Raise it for noisy labels.
    """

    resizable = ("weights",)
    takes_sparse = True
    decisions = "by_part"

    weights: Tensor  # Shape (pooled, classes). Empty while they do not belong to the basis.

    def __init__(self, ridge: float = 0.4) -> None:
        super().__init__()
        check_at_least(1e-6, ridge=ridge)
        self.ridge = ridge

    def build(self, sizes: Sizes) -> None:
        self.rank, self.windows = sizes.rank, sizes.windows
        self.register_buffer("weights", torch.zeros(0, sizes.classes))

    @property
    def is_fitted(self) -> bool:
        return len(self.weights) > 0

    def end_epoch(self) -> None:
        self.weights = self.weights[:0].clone()

    def fit(self, data: TrainingSet, encode: Encoder) -> HeldOut:
        pieces, sums = [], self.weights.new_zeros(2, self.rank, dtype=torch.float64)
        for samples, labels, _ in data:
            encoded = encode(samples)
            pieces.append((encoded.pooled.double(), labels))
            if encoded.emphasis is not None:
                sums += torch.stack([encoded.emphasis.sum(dim=0), encoded.codes.double().sum(dim=0)])
        pooled, classes = (distributed.joined(torch.cat(column)) for column in zip(*pieces, strict=True))
        emphasis, uses = distributed.all_reduce(sums).cpu()
        parts = encode.coder.basis.double().cpu() * (emphasis / uses.clamp_min(1e-9)).exp()[:, None]
        targets = functional.one_hot(classes, self.weights.shape[1]).double()
        targets -= targets.mean(dim=0)
        groups = data.census.groups(data.seed).cpu()
        weights, held_out = fit_linear(pooled, targets, self._prior(pooled, targets, parts), self.ridge, groups)
        self.weights = weights.to(self.weights)
        originals = data.census.shuffled_order(data.seed).cpu().argsort(stable=True)[:: data.census.views]
        encode.features.last.remember(pooled[originals], groups[originals])
        return held_out, classes

    def _prior(self, pooled: Tensor, targets: Tensor, parts: Tensor) -> Tensor:
        """Return the covariance of the weights on `pooled`, whose first entries belong to the `parts`."""
        if self.windows > 1:
            return _free_prior(pooled)
        of_parts, of_rest = part_prior(pooled[:, : self.rank], parts), _free_prior(pooled[:, self.rank :])
        if not len(of_rest):
            return of_parts
        priors = [torch.block_diag(of_parts, variance * of_rest) for variance in _RESTS]
        return max(priors, key=lambda prior: log_marginal_likelihood(pooled, targets, prior, self.ridge))

    def forward(self, encoded: Encoded, coder: Coder) -> Tensor:
        return encoded.pooled.double() @ self.weights.double()

    def class_weights(self, coder: Coder) -> Tensor:
        return self.weights.unflatten(0, (self.windows, -1)).sum(dim=0)[: self.rank]

    def explain(self, encoded: Encoded, coder: Coder, contest: Contest) -> dict[str, Tensor]:
        leads = self.weights.double().T[contest.predicted] - self.weights.double().T[contest.rival]
        return {"credit": contest.slope * encoded.pooled * leads, "bias": contest.bias}


def fit_linear(features: Tensor, targets: Tensor, prior: Tensor, ridge: float, groups: Tensor) -> tuple[Tensor, Tensor]:
    """Minimise ‖targets − features @ B‖² + ridge · tr(Bᵀ prior⁻¹ B) over the weights B. All floats are float64.

    Args:
        features: Shape (samples, k).
        targets: Shape (samples, classes).
        prior: The covariance of each column of B, shape (k, k). It may be singular.
        ridge: See above.
        groups: A number for each sample. Samples that share one are held out together.

    Returns:
        B, shape (k, classes), and each sample's scores as a fit without its group gives them.
    """
    posterior = torch.linalg.solve(prior @ (features.T @ features) + ridge * torch.eye(len(prior)).to(prior), prior)
    weights, (variances, axes) = posterior @ (features.T @ targets), torch.linalg.eigh(posterior)
    whitened = features @ (axes * variances.clamp_min(0).sqrt())
    return weights, targets - held_out_residuals(whitened, targets - features @ weights, groups)


def log_marginal_likelihood(features: Tensor, targets: Tensor, prior: Tensor, ridge: float) -> float:
    """Return how likely the `targets` are under the model of `fit_linear`, up to a constant.

    Each column of them is normal, with the covariance s(features @ prior @ featuresᵀ + ridge · I) for the best s.
    """
    system = prior @ (features.T @ features) + ridge * torch.eye(len(prior)).to(prior)
    residuals = targets - features @ torch.linalg.solve(system, prior @ (features.T @ targets))
    misfit = (targets * residuals).sum().clamp_min(1e-300).log()
    return -float(targets.numel() * misfit + targets.shape[1] * torch.linalg.slogdet(system).logabsdet) / 2


def _free_prior(features: Tensor) -> Tensor:
    """Return a covariance for independent weights on `features`, under which scores have a variance of 1."""
    spread = (features - features.mean(dim=0)).square().mean(dim=0).sum()
    return torch.eye(features.shape[1]).to(features) / spread.clamp_min(1e-9)


def part_prior(features: Tensor, parts: Tensor) -> Tensor:
    """Return a covariance for weights on `features`, one for each of `parts`, under which scores have a variance of 1.

    Half of it gives like parts like weights. The other half leaves each part free.
    """
    gram, spread = parts @ parts.T, features.T.cov(correction=0).reshape(len(parts), -1)
    shared, free = (half / (half * spread).sum().clamp_min(1e-9) for half in (gram, gram.diag().diag()))
    return (shared + free) / 2
