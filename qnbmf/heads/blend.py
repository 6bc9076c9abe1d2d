"""Each class's parts, joined by a linear model of the features."""

import warnings
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from qnbmf import cells, distributed
from qnbmf.coder import Coder
from qnbmf.features import Encoded
from qnbmf.heads.base import Contest, Encoder, HeldOut, Sizes
from qnbmf.heads.calibration import Calibration, log_frequencies
from qnbmf.heads.residual import ClassResidual
from qnbmf.progress import tracked
from qnbmf.training_set import TrainingSet

_PENALTIES = (100.0, 10.0, 1.0, 0.1)
_MOST_SAMPLES, _MOST_CELLS, _MOST_PRODUCTS = 20_000, 2**24, 2**26  # For the linear model. Products count the classes.
_MOST_CLASSES = 100  # With more, that leaves each class too few samples.
_BLENDS = 11
_UNIT_ROW = 10.0  # The length at which rows of length 1 meet the penalties.


class _Table(NamedTuple):
    inputs: Tensor
    labels: Tensor
    folds: Tensor


class LogisticBlend(ClassResidual):
    """Classifies a table by blending the scores of `ClassResidual` with those of logistic regression.

    Parts catch values that matter only in combination, and the regression catches many weak trends. The regression's
    penalty and the weight of each side are chosen by cross-validation. With over 100 classes the parts decide alone.

    Args:
        standardise: Whether the linear model sees each column both as it is and as the features give it, standardised.
            Otherwise it sees the rows as they are, which suits `Profiles` and keeps them sparse.
    """

    decisions = "by_feature"

    centre: Tensor
    linear: Tensor  # Shape (inputs, classes).
    linear_bias: Tensor
    parts_weight: Tensor

    def __init__(self, standardise: bool = True) -> None:
        super().__init__()
        self.standardise = standardise

    def build(self, sizes: Sizes) -> None:
        super().build(sizes)
        self.features, inputs = sizes.features, sizes.features * (2 if self.standardise else 1)
        self.register_buffer("centre", torch.zeros(inputs))
        self.register_buffer("linear", torch.zeros(inputs, self.blocks))
        self.register_buffer("linear_bias", torch.zeros(self.blocks))
        self.register_buffer("parts_weight", torch.ones(()))

    def forward(self, encoded: Encoded, coder: Coder) -> Tensor:
        trends = self._centred(self._inputs(encoded.samples, encoded.rows)) @ self.linear.double() + self.linear_bias
        return self.parts_weight * super().forward(encoded, coder) + trends

    def explain(self, encoded: Encoded, coder: Coder, contest: Contest) -> dict[str, Tensor]:
        """Divide the margins of a `contest` between `encoded` samples' classes, which `coder` found the codes of.

        It returns what each feature adds "by_value" and "by_parts", the "bias", and the "rival_codes".
        """
        assert encoded.rows is not None
        assert encoded.errors is not None
        predicted, rival, rows = contest.predicted, contest.rival, encoded.rows.to_dense()
        own, theirs = (self.chosen(encoded.codes, classes) for classes in (predicted, rival))
        near, far = ((rows - codes.double() @ coder.basis.double()).square().nan_to_num() for codes in (own, theirs))
        # The scores differ by (√far − √near)/mean, which is Σ(far − near) over (√far + √near) × mean.
        distances, each = encoded.errors.double().sqrt(), torch.arange(len(rows))
        divisor = ((distances[each, predicted] + distances[each, rival]) * distances.mean(dim=1)).clamp_min(1e-30)
        leads = self.linear.T[predicted] - self.linear.T[rival]
        terms = {
            "by_parts": self.parts_weight * (far - near) / divisor[:, None],
            "by_value": self._centred(self._inputs(encoded.samples, rows)) * leads,
        }
        bias = contest.bias + contest.slope * (self.linear_bias[predicted] - self.linear_bias[rival])
        by_feature = {
            name: contest.slope * own.unflatten(1, (-1, self.features)).sum(dim=1) for name, own in terms.items()
        }
        return by_feature | {"bias": bias, "rival_codes": theirs}

    def fit(self, data: TrainingSet, encode: Encoder) -> HeldOut:
        part_scores, labels = super().fit(data, encode)
        if self.blocks > _MOST_CLASSES:
            return part_scores, labels
        samples, held_labels, _, indices = self.held()
        scored = (indices % data.census.views == 0).nonzero()[:, 0]
        held = _joined([self._table(samples, held_labels, self.folds[indices], scored, encode)])
        training = self._training_table(data, encode)
        spread = torch.full((len(self.centre),), 1 / _UNIT_ROW, dtype=torch.float64)
        if self.standardise:
            self.centre.copy_(cells.means(training.inputs))
            spread = self._centred(training.inputs).square().mean(dim=0).sqrt()
            spread = torch.where(spread > 1e-6, spread, torch.inf)
        training, held = (
            own._replace(inputs=cells.divided(self._centred(own.inputs), spread)) for own in (training, held)
        )

        counts = data.census.class_counts(self.blocks).cpu()
        penalty, trends = _held_out_trends(training, held, counts)
        sharpness = _calibrated(part_scores, labels, counts)[1]
        blends = [(own, own * sharpness * part_scores + (1 - own) * trends) for own in np.linspace(0, 1, _BLENDS)]
        blend, scores = min(blends, key=lambda pair: round(_calibrated(pair[1], labels, counts)[0], 6))
        weights, bias = _logistic(_regression(), training.inputs, training.labels, penalty, counts)
        self.linear.copy_((1 - blend) * weights / spread[:, None])
        self.linear_bias.copy_((1 - blend) * bias)
        self.parts_weight.fill_(blend * sharpness)
        return scores, labels

    def _inputs(self, samples: Tensor, rows: Any) -> Tensor:
        if self.standardise:
            return torch.cat([samples.to_dense(), rows.to_dense()[:, : self.features]], dim=1).double()
        return rows.double()

    def _centred(self, inputs: Tensor) -> Tensor:
        return cells.changed(inputs - self.centre.to(inputs) if self.standardise else inputs, torch.nan_to_num)

    def _table(self, samples: Tensor, labels: Tensor, folds: Tensor, chosen: Tensor, encode: Encoder) -> _Table:
        samples = cells.selected(samples, chosen)
        rows = encode.features.last(encode.features.before_last(samples))
        return _Table(self._inputs(samples, rows).cpu(), labels[chosen].cpu(), folds[chosen].cpu())

    def _training_table(self, data: TrainingSet, encode: Encoder) -> _Table:
        """Return as many training samples as the linear model affords."""
        per_row = max(1, len(self.centre) if self.standardise else data.entries() // data.census.total)
        most = min(_MOST_SAMPLES, _MOST_CELLS // per_row, _MOST_PRODUCTS // (per_row * self.blocks))
        is_chosen, pieces = data.census.shuffled_order(data.seed) < max(most, 100), []
        for samples, labels, first in data:
            span = slice(first, first + len(samples))
            pieces.append(self._table(samples, labels, self.folds[span], is_chosen[span].nonzero()[:, 0], encode))
        return _joined(pieces)


def _joined(pieces: list[_Table]) -> _Table:
    everyones = [piece for theirs in distributed.all_gather(pieces) for piece in theirs]
    return _Table(*map(cells.joined, zip(*everyones, strict=True)))


def _held_out_trends(training: _Table, held: _Table, counts: Tensor) -> tuple[float, Tensor]:
    """Return the best penalty for logistic regression, and its scores for the `held` samples, each without its fold."""
    regressions = {fold: _regression() for fold in held.folds.unique().tolist()}  # Each goes on from its last fit.
    trials: list[tuple[float, float, Tensor]] = []
    for penalty in tracked(_PENALTIES, "Fitting the linear model"):
        trends = torch.empty(len(held.labels), len(counts), dtype=torch.float64)
        for fold, regression in regressions.items():
            rest, own = (training.folds != fold).nonzero()[:, 0], (held.folds == fold).nonzero()[:, 0]
            inputs = cells.selected(training.inputs, rest)
            weights, bias = _logistic(regression, inputs, training.labels[rest], penalty, counts)
            trends[own] = cells.selected(held.inputs, own) @ weights + bias
        loss = round(_calibrated(trends, held.labels, counts)[0], 6)
        if trials and loss >= trials[-1][0]:
            break
        trials.append((loss, penalty, trends))
    return trials[-1][1:]


def _regression() -> Any:
    from sklearn.linear_model import LogisticRegression  # It takes a second to import.

    return LogisticRegression(warm_start=True)


def _logistic(regression: Any, inputs: Tensor, labels: Tensor, penalty: float, counts: Tensor) -> tuple[Tensor, Tensor]:
    """Return weights (inputs, classes) and biases. These leave the classes' frequencies to the calibration."""
    from sklearn.exceptions import ConvergenceWarning

    weights, bias = torch.zeros(inputs.shape[1], len(counts), dtype=torch.float64), torch.zeros(len(counts)).double()
    if len(present := labels.unique()) < 2:
        return weights, bias
    signs = torch.tensor([-0.5, 0.5] if len(present) == 2 else [1.0])  # Two classes share one vector of weights.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        warnings.filterwarnings("ignore", message="The number of unique classes")
        regression.set_params(C=len(signs) / penalty).fit(cells.for_sklearn(inputs), labels.numpy())
    weights[:, present] = signs * torch.from_numpy(regression.coef_.T)
    frequencies = log_frequencies(counts)[present]
    bias[present] = signs * torch.from_numpy(regression.intercept_) - (frequencies - frequencies.mean())
    return weights, bias


def _calibrated(scores: Tensor, labels: Tensor, counts: Tensor) -> tuple[float, float]:
    """Return the cross-entropy of `scores` once they are calibrated, and the inverse temperature."""
    calibration = Calibration(len(counts))
    calibration.fit(scores, labels, counts)
    return float(functional.cross_entropy(calibration.logits(scores), labels)), float(calibration.inverse_temperature)
