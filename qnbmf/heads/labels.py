"""Labels as further columns of the rows (Asaoka and Kudo, arXiv 2311.01028)."""

import dataclasses

import torch
from torch import Tensor
from torch.nn import functional

from qnbmf.coder import Coder
from qnbmf.core import Batch
from qnbmf.errors import check_at_least
from qnbmf.features import Encoded, Steps
from qnbmf.heads.base import Head, Sizes
from qnbmf.training_set import TrainingSet


class LabelColumns(Head):
    """Classifies as Asaoka and Kudo do, by factorizing each training sample together with its label.

    It appends a column for each class to the training rows, which holds g for the row's class and else 0. The basis
    then splits into the parts W₁ and the class weights W₂. A new sample's code h is found from W₁ alone, and its class
    probabilities are softmax(hW₂).

    Args:
        weight: g. The larger it is, the more the labels shape the parts.
    """

    def __init__(self, weight: float = 9.0) -> None:
        super().__init__()
        check_at_least(0, label_weight=weight)
        self.weight = weight

    def build(self, sizes: Sizes) -> None:
        self.columns = sizes.classes

    def training_batch(self, batch: Batch, labels: Tensor) -> Batch:
        hits = functional.one_hot(labels, self.columns).to(batch.rows)
        return dataclasses.replace(batch, rows=torch.cat([batch.rows, self.weight * hits], dim=1))

    def forward(self, encoded: Encoded, coder: Coder) -> Tensor:
        scores = encoded.codes.double() @ self.class_weights(coder).double()
        return scores if coder.offset is None else scores + coder.offset[:, -self.columns :]

    def class_weights(self, coder: Coder) -> Tensor:
        return coder.basis[:, -self.columns :]

    def qubo_counts(self, samples: int, data: TrainingSet, features: Steps) -> list[int]:
        return []
