"""The classifier of tables: each class's parts, joined by a linear model of the features."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from qnbmf import distributed
from qnbmf.core.calibration import Calibration
from qnbmf.core.linear import fit_logistic
from qnbmf.core.state import Start
from qnbmf.models.base import Outputs, inference
from qnbmf.models.classwise import ClasswiseNBMF, distance_scores
from qnbmf.models.explains import Explains, contest
from qnbmf.preprocessing.scaling import Scaling
from qnbmf.progress import tracked

_PENALTIES = (100.0, 10.0, 1.0, 0.1)
_MOST_SAMPLES, _MOST_CELLS, _MOST_PRODUCTS = 20_000, 2**24, 2**26  # For the linear model. Products count the classes.
_MOST_CLASSES = 100  # With more, that leaves each class too few samples.
_BLENDS = 11


class TableNBMF(ClasswiseNBMF):
    """A tabular `ClasswiseNBMF` whose scores are blended with those of logistic regression.

    Parts catch values that count only together, and the linear model many weak trends. It sees each column as it is and
    straightened. Its penalty and the blend are those that predict the held-out folds best. With over 100 classes the
    parts decide alone.
    """

    centre: Tensor
    linear: Tensor  # Shape (2 × features, classes).
    linear_bias: Tensor
    parts_weight: Tensor

    def __init__(
        self,
        rank: int = 24,
        alpha: float = 1.0,
        start: Start = "rotation",
        scaling: Scaling = "minmax",
        **settings: Any,
    ) -> None:
        settings["tabular"] = True
        super().__init__(rank, alpha=alpha, start=start, scaling=scaling, **settings)

    @property
    def explains(self) -> Explains:
        return Explains(decisions="by_feature", class_weights=self.class_weights)

    def build(self) -> None:
        super().build()
        self.register_buffer("centre", torch.zeros(self.width))
        self.register_buffer("linear", torch.zeros(self.width, self.blocks))
        self.register_buffer("linear_bias", torch.zeros(self.blocks))
        self.register_buffer("parts_weight", torch.ones(()))

    def _inputs(self, rows: Tensor) -> Tensor:
        """Return each column, then each straightened one, in float64."""
        return torch.cat([rows, self._prepared(rows)[:, : rows.shape[1]]], dim=1).double()

    def class_scores(self, rows: Tensor, errors: Tensor) -> Tensor:
        trends = (self._inputs(rows) - self.centre).nan_to_num() @ self.linear.double() + self.linear_bias
        return self.parts_weight * distance_scores(errors) + trends

    @torch.no_grad()
    def explain(self, samples: Tensor, rivals: Tensor | None = None) -> Outputs:
        """Divide each margin, the log of the likeliest class's probability over the runner-up's, among features.

        Args:
            samples: A batch.
            rivals: For each sample, a class to take the runner-up's place, such as the true one.

        Returns:
            "predicted" and "rival", the two classes; "margin"; "bias", their margin for an average sample, parts aside;
            "by_value" and "by_parts" (samples, features), what each feature adds through the linear model and through
            how much better the predicted class's parts reconstruct it, which add up to the margin less the bias;
            "rival_codes", as "codes" but with the rival's parts; and the usual outputs.
        """
        with inference(self):
            rows = self.rows(samples)
            errors, codes = self._compete(prepared := self._prepared(rows), self.basis)
            scores, each = self.class_scores(rows, errors), torch.arange(len(rows))
            predicted, rival, margin = contest(self.calibration.logits(scores), rivals)
            beta = self.calibration.inverse_temperature.double()
            own, theirs = (self._in_blocks(codes[each, owners], owners) for owners in (predicted, rival))
            near, far = (
                (prepared - found.double() @ self.basis.double()).square().nan_to_num() for found in (own, theirs)
            )
            # The scores differ by (√far − √near)/mean, which is Σ(far − near) over (√far + √near) × mean.
            distances = errors.double().sqrt()
            divisor = ((distances[each, predicted] + distances[each, rival]) * distances.mean(dim=1)).clamp_min(1e-30)
            by_parts = beta * self.parts_weight * (far - near) / divisor[:, None]
            by_value = (
                beta
                * (self._inputs(rows) - self.centre).nan_to_num()
                * (self.linear.T[predicted] - self.linear.T[rival])
            )
            biases = beta * self.linear_bias + self.calibration.bias
        return {
            "codes": own,
            "rival_codes": theirs,
            "errors": errors,
            "probabilities": self.calibration(scores),
            "predicted": predicted,
            "rival": rival,
            "margin": margin,
            "bias": biases[predicted] - biases[rival],
            "by_value": torch.add(*by_value.chunk(2, dim=1)),
            "by_parts": torch.add(*by_parts.chunk(2, dim=1)),
        }

    def fit_read_out(self) -> tuple[Tensor, Tensor]:
        part_scores, scored_labels = super().fit_read_out()
        if self.blocks > _MOST_CLASSES:
            return part_scores, scored_labels
        rows, _, _, indices = map(torch.cat, zip(*self._last_epoch[1], strict=True))
        scored = indices % self.training_data.views == 0
        held = distributed.joined(self._inputs(rows[scored]))
        held_folds = distributed.joined(self._folds[indices[scored]])
        inputs, labels, folds = self._linear_data()
        centre = inputs.nanmean(dim=0).nan_to_num()
        inputs, held = (inputs - centre).nan_to_num_(), (held - centre).nan_to_num_()
        spread = inputs.square().mean(dim=0).sqrt()
        spread = torch.where(spread > 1e-6, spread, torch.inf)
        inputs, held = inputs / spread, held / spread

        counts = self.training_data.class_counts(self.blocks)
        penalty, trends = _held_out_trends((inputs, labels, folds), (held, scored_labels, held_folds), counts)
        sharpness = _calibrated(part_scores, scored_labels, counts)[1]

        def blended(blend: float) -> Tensor:
            return blend * sharpness * part_scores + (1 - blend) * trends

        blend = min(np.linspace(0, 1, _BLENDS), key=lambda blend: _calibrated(blended(blend), scored_labels, counts)[0])
        weights = fit_logistic(inputs, labels, self.blocks, penalty)
        self.centre.copy_(centre)
        self.linear.copy_((1 - blend) * weights[:-1] / spread[:, None])
        self.linear_bias.copy_((1 - blend) * (weights[-1] - _log_frequencies(counts)))
        self.parts_weight.fill_(blend * sharpness)
        return blended(blend), scored_labels

    def _linear_data(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return the inputs, labels and folds of as many training samples as the linear model affords, on the CPU."""
        most = min(_MOST_SAMPLES, _MOST_CELLS // self.width, _MOST_PRODUCTS // (self.width * self.blocks))
        chosen, pieces = self.training_data.shuffled_order(self.seed) < max(most, 100), []
        for rows, labels, first in self.indexed_batches():
            assert labels is not None
            own = chosen[first : first + len(rows)]
            pieces.append((self._inputs(rows[own]), labels[own], self._folds[first : first + len(rows)][own]))
        inputs, labels, folds = (distributed.joined(torch.cat(column)) for column in zip(*pieces, strict=True))
        return inputs, labels, folds


def _held_out_trends(training: tuple[Tensor, ...], held: tuple[Tensor, ...], counts: Tensor) -> tuple[float, Tensor]:
    """Return the best penalty for logistic regression, and its scores for the `held` samples, each without its fold.

    `training` and `held` are inputs, labels and folds. The scores leave the classes' frequencies to the calibration.
    """
    (inputs, labels, folds), (new, new_labels, new_folds) = training, held
    weights: dict[int, Tensor] = {}  # Each fold's, as the start under the next penalty.
    trials: list[tuple[float, float, Tensor]] = []
    for penalty in tracked(_PENALTIES, "Fitting the linear model"):
        trends = new.new_empty(len(new), len(counts))
        for fold in new_folds.unique().tolist():
            rest, own = folds != fold, new_folds == fold
            weights[fold] = fit_logistic(inputs[rest], labels[rest], len(counts), penalty, weights.get(fold))
            trends[own] = new[own] @ weights[fold][:-1] + weights[fold][-1] - _log_frequencies(counts)
        loss = _calibrated(trends, new_labels, counts)[0]
        if trials and loss >= trials[-1][0]:
            break
        trials.append((loss, penalty, trends))
    return trials[-1][1:]


def _log_frequencies(counts: Tensor) -> Tensor:
    return (counts.double() + 0.5).log()


def _calibrated(scores: Tensor, labels: Tensor, counts: Tensor) -> tuple[float, float]:
    """Return the cross-entropy of `scores` once they are calibrated, and the inverse temperature."""
    calibration = Calibration(len(counts))
    calibration.fit(scores, labels, counts)
    return float(functional.cross_entropy(calibration.logits(scores), labels)), float(calibration.inverse_temperature)
