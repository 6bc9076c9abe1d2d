"""Classifiers that factorize each sample together with its label (Asaoka and Kudo, arXiv 2311.01028)."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from qnbmf.core import Batch
from qnbmf.errors import check_at_least
from qnbmf.models.base import Outputs
from qnbmf.models.factorization import Factorization
from qnbmf.models.nbmf import NBMF
from qnbmf.models.nmf import NMF


class LabelColumns(Factorization):
    """Appends g × one-hot(label) to each training row, so that the basis splits into parts W₁ and class weights W₂.

    A new sample's code h is solved against W₁ alone, and its class probabilities are softmax(hW₂).

    Args:
        label_weight: g.
    """

    needs_labels = True

    def __init__(self, rank: int = 40, label_weight: float = 9.0, **settings: Any) -> None:
        super().__init__(rank, **settings)
        check_at_least(0, label_weight=label_weight)
        self.label_weight = label_weight

    @property
    def width(self) -> int:
        return self.schema.features + self.schema.classes

    @property
    def class_weights(self) -> Tensor:
        """W₂, shape (rank, classes)."""
        return self.basis.detach()[:, self.schema.features :]

    def training_batch(self, rows: Tensor, labels: Tensor | None, first: int) -> Batch:
        assert labels is not None
        hits = functional.one_hot(labels, self.schema.classes)
        return Batch(torch.cat([rows, self.label_weight * hits.to(rows)], dim=1), first)

    def infer(self, rows: Tensor) -> Outputs:
        outputs = super().infer(rows)  # type: ignore[safe-super]
        scores = outputs["codes"].double() @ self.class_weights.double()
        if self.offset is not None:
            scores += self.offset[:, self.schema.features :]
        return outputs | {"probabilities": scores.softmax(dim=1).to(rows.dtype)}


class NBMFClassifier(LabelColumns, NBMF):
    """`NBMF` of samples with their labels appended: the classifier of Asaoka and Kudo."""


class NMFClassifier(LabelColumns, NMF):
    """`NMF` of samples with their labels appended."""
