"""A trained model as one plain torch module: features, the factorization and a head."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, TypeAlias

import torch
from torch import Tensor, nn

from qnbmf import cells
from qnbmf.core import coding
from qnbmf.errors import InputError
from qnbmf.features import Steps, Tokens
from qnbmf.features.base import Encoded, LocalFeatures
from qnbmf.heads import Encoder, Head, Sizes
from qnbmf.heads.base import Contest
from qnbmf.heads.calibration import Calibration
from qnbmf.schema import Schema

# One row for each sample, under "codes", "probabilities" or "clusters", as each applies.
Outputs: TypeAlias = dict[str, Tensor]

_REASONS = 5
_EXPLAINED_CELLS = 2**20


@dataclass(frozen=True)
class Explains:
    """The explanations that a model offers. A report asks for this, and never for the model's type.

    Attributes:
        samples: Whether a code is one bit for each part, and stands for the whole sample. Otherwise it holds the
            fraction of the sample's patches that use each part.
        decisions: Among what the model's `explain` divides the margin of a decision, if it does.
        class_weights: How much each part speaks for each class, shape (parts, classes), if it classifies.
        groups: Whether the codes are found in another space, and the parts are the least-squares fit to those codes.
        exclusive: Whether each sample has exactly one part, unless it is empty.
        counts: Whether the features count things, so that a part is told by what it holds and not by what it lacks.
    """

    samples: bool = True
    decisions: Literal["by_feature", "by_part"] | None = None
    class_weights: Tensor | None = None
    groups: bool = False
    exclusive: bool = False
    counts: bool = False


class Chain(nn.Module):
    """scaled samples ──features──▶ rows ──coder──▶ codes ──head──▶ scores ──calibration──▶ probabilities

    Args:
        encoder: The features and the coder.
        head: Turns codes into an answer.
        calibration: Turns the head's class scores into probabilities, if it gives any.
        schema: The form of a sample.
    """

    def __init__(self, encoder: Encoder, head: Head, calibration: Calibration | None, schema: Schema) -> None:
        super().__init__()
        self.encode, self.features, self.coder = encoder, encoder.features, encoder.coder
        self.head, self.calibration, self.schema = head, calibration, schema

    def forward(self, samples: Tensor) -> Outputs:
        """Return the outputs for flat, scaled `samples`."""
        return self.answer(self.encode(samples))

    def explain(self, samples: Tensor, rivals: Tensor | None = None) -> Outputs:
        """Return the outputs for flat, scaled `samples`, with the reasons for each one's class against its rival."""
        pieces = [
            self.answer(encoded, True, None if rivals is None else rivals[span])
            for span, encoded in self._encoded_runs(samples)
        ]
        return _joined(pieces)

    def predict(self, samples: Tensor, reasons: bool = False) -> Outputs:
        """Return the outputs for flat, scaled `samples` that are worth writing down. For photos they include "masks".

        With `reasons`, a head that explains adds what `explain` does, but of a table's terms only the largest.
        "reasons" (samples, 5) then holds the index of each one's part or column, and "amounts" what it adds. A model
        of whole images adds their squared "pixel_errors" instead, shape (samples, height, width).
        """
        if not reasons or self.head.decisions is None:
            encoded, last = self.encode(samples), self.features.last
            outputs = self.answer(encoded) | ({"masks": last.masks(encoded)} if isinstance(last, Tokens) else {})
            if reasons and self.schema.is_image and (decoded := self.decode(outputs["codes"])) is not None:
                residuals = (samples - decoded).unflatten(1, self.schema.shape)
                outputs["pixel_errors"] = residuals.square().nansum(dim=1)
            return outputs
        return _joined([self._largest_reasons(self.answer(own, True)) for _, own in self._encoded_runs(samples)])

    def _encoded_runs(self, samples: Tensor) -> Iterator[tuple[slice, Encoded]]:
        """Yield a few samples at a time, with all that explains them. That is dense, and takes much memory."""
        last = self.features.last
        size = last.at_once if isinstance(last, LocalFeatures) else max(1, _EXPLAINED_CELLS // samples.shape[1])
        for first in range(0, max(1, len(samples)), size):
            span, encode = slice(first, first + size), Encoder(self.features, self.coder.skipping(first))
            yield span, encode(cells.selected(samples, span), with_maps=True)

    def _largest_reasons(self, outputs: Outputs) -> Outputs:
        terms = outputs.get("contributions")
        if terms is None:
            terms, columns = outputs.pop("by_value") + outputs.pop("by_parts"), self.schema.column_features
            if len(columns) < terms.shape[1]:  # The values of one category are one reason.
                owners = torch.empty(terms.shape[1], dtype=torch.int64, device=terms.device)
                for column, features in enumerate(columns.values()):
                    owners[features] = column
                terms = terms.new_zeros(len(terms), len(columns)).index_add_(1, owners, terms)
        largest = terms.abs().topk(min(_REASONS, terms.shape[1]), dim=1).indices
        return outputs | {"reasons": largest, "amounts": terms.gather(1, largest)}

    def decode(self, codes: Tensor) -> Tensor | None:
        """Return the scaled samples that `codes` stand for, if there is a way back to them."""
        if factors := self.head.factors():
            return coding.decode(codes, *factors)
        if self.features.last.is_local:
            return None
        return self.features.inverse(self._without_labels(self.coder.decode(codes)))

    def fitted_rows(self, samples: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        """Return what the codes of flat, scaled `samples` add up to, with the parts and any offset that they add."""
        if factors := self.head.factors():
            return samples, *factors
        offset = None if self.coder.offset is None else self._without_labels(self.coder.offset)[0]
        rows = self.features.last(self.features.before_last(samples))
        return rows, self._without_labels(self.coder.basis), offset

    def errors(self, samples: Tensor, outputs: Outputs) -> Tensor:
        """Return the squared error that the parts leave of flat, scaled `samples`, given their `outputs`."""
        if self.features.last.is_local:
            return outputs["errors"][:, 0]
        rows, parts, offset = self.fitted_rows(samples)
        return _squared_errors(rows, outputs["codes"], parts, offset, self.coder.blocks)

    def linear_factors(self) -> tuple[Tensor, Tensor | None] | None:
        """Return the parts and any offset, if the samples are their plain sum."""
        if self.features.change_nothing and not self.head.columns:
            return self.head.factors() or (self.coder.basis, self.coder.offset)
        return self.head.factors()

    def parts(self) -> tuple[Tensor, Schema]:
        """Return each part on its own, and its form: that of a scaled sample if possible, else of a patch or a row."""
        basis, last = self._without_labels(self.coder.basis), self.features.last
        if isinstance(last, LocalFeatures):
            return last.shown(basis), last.part_schema
        parts = factors[0] if (factors := self.head.factors()) else self.features.inverse(basis)
        return (basis, Schema(basis.shape[1:])) if parts is None else (parts, self.schema)

    def class_weights(self) -> Tensor | None:
        """Return how much each part speaks for each class, shape (parts, classes), if the head can say."""
        weights = self.head.class_weights(self.coder) if self.head.is_fitted else None
        if weights is None or self.calibration is None or self.head.decisions != "by_part":
            return weights
        return weights * self.calibration.inverse_temperature

    def explains(self) -> Explains:
        """Return what this model can explain."""
        return Explains(
            samples=not self.features.last.is_local,
            decisions=self.head.decisions,
            class_weights=self.class_weights(),
            groups=self.head.factors() is not None,
            exclusive=self.coder.objective.exclusivity > 0,
            counts=any(step.counts for step in self.features.all),
        )

    def answer(self, encoded: Encoded, explained: bool = False, rivals: Tensor | None = None) -> Outputs:
        """Return the outputs for `encoded` samples. If `explained`, add the reasons against any `rivals`."""
        self._check_head()
        errors = {"errors": encoded.errors, "error_maps": encoded.error_maps}
        keeps_errors = self.coder.blocks > 1 or self.features.last.is_local
        outputs = {name: values for name, values in errors.items() if keeps_errors and values is not None}
        if self.calibration is None:
            return {"codes": encoded.codes} | outputs
        logits = self.calibration.logits(self.head(encoded, self.coder))
        outputs = {
            "codes": self.head.chosen(encoded.codes, logits.argmax(dim=1)),
            "probabilities": logits.softmax(dim=1).to(self.coder.basis.dtype),
        } | outputs
        if not explained or self.head.decisions is None:
            return outputs
        contest = _contest(logits, rivals, self.calibration)
        reasons = self.head.explain(encoded, self.coder, contest)
        if "credit" in reasons:
            reasons |= self.features.last.attribute(encoded, reasons.pop("credit"))
        return outputs | reasons | {"predicted": contest.predicted, "rival": contest.rival, "margin": contest.margin}

    def _without_labels(self, rows: Tensor) -> Tensor:
        return rows[:, : rows.shape[1] - self.head.columns]

    def _check_head(self) -> None:
        if not self.head.is_fitted:
            raise InputError(
                "This model was saved before its last epoch, and its head is not fitted yet. Let it finish: qnbmf fit "
                "--config CONFIG --ckpt_path CHECKPOINT, with max_epochs above the epochs that it has had."
            )


def build_pieces(features: Steps, head: Head, schema: Schema, rank: int) -> tuple[int, Calibration | None]:
    """Size `features` and a `head` for samples of `schema` and `rank` parts. Return a row width and a calibration."""
    width = features.build(schema, rank).features
    windows, length = features.last.pooled_shape(rank)
    head.build(Sizes(schema.classes, schema.features, width, rank, windows * length, windows))
    return width, Calibration(schema.classes) if head.classifies else None


def _joined(pieces: list[Outputs]) -> Outputs:
    return {name: torch.cat([piece[name] for piece in pieces]) for name in pieces[0]}


def _squared_errors(rows: Tensor, codes: Tensor, parts: Tensor, offset: Tensor | None, blocks: int) -> Tensor:
    if blocks == 1:
        return coding.squared_errors(rows, codes, parts, offset)
    by_block = codes.unflatten(1, (blocks, -1))
    owners, errors = by_block.sum(dim=2).argmax(dim=1), parts.new_empty(len(codes))
    for block in owners.unique().tolist():
        own, theirs = (owners == block).nonzero()[:, 0], parts.unflatten(0, (blocks, -1))[block]
        errors[own] = coding.squared_errors(cells.selected(rows, own), by_block[own, block], theirs, offset)
    return errors


def _contest(logits: Tensor, rivals: Tensor | None, calibration: Calibration) -> Contest:
    """Set each sample's likeliest class against the runner-up, or against another class that `rivals` names."""
    predicted = logits.argmax(dim=1)
    rival = logits.scatter(1, predicted[:, None], -torch.inf).argmax(dim=1)
    if rivals is not None:
        rival = torch.where(rivals.to(rival) == predicted, rival, rivals.to(rival))
    each, bias = torch.arange(len(logits), device=logits.device), calibration.bias.double()
    margin = logits[each, predicted] - logits[each, rival]
    return Contest(predicted, rival, margin, bias[predicted] - bias[rival], calibration.inverse_temperature.double())
