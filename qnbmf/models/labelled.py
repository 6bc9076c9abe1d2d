"""Classifiers that factorize each sample together with its label (Asaoka and Kudo, arXiv 2311.01028)."""

from typing import Any

from qnbmf.heads import LabelColumns
from qnbmf.models.nbmf import NBMF
from qnbmf.models.nmf import NMF


class NBMFClassifier(NBMF):
    """`NBMF` with the head `LabelColumns`: the classifier of Asaoka and Kudo.

    Args:
        label_weight: The value of the label's column in a training row.
    """

    def __init__(self, rank: int = 40, label_weight: float = 9.0, **settings: Any) -> None:
        super().__init__(rank, **settings)
        self.compose(head=LabelColumns(label_weight))


class NMFClassifier(NMF):
    """`NMF` with the head `LabelColumns`.

    Args:
        label_weight: The value of the label's column in a training row.
    """

    def __init__(self, rank: int = 40, label_weight: float = 9.0, **settings: Any) -> None:
        super().__init__(rank, **settings)
        self.compose(head=LabelColumns(label_weight))
