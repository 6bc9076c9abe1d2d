"""The classifier of tables."""

from typing import Any

from qnbmf.core.state import Start
from qnbmf.heads import LogisticBlend
from qnbmf.models.classwise import ClasswiseNBMF
from qnbmf.preprocessing.scaling import Scaling


class TableNBMF(ClasswiseNBMF):
    """`NBMF` on the features `Columns`, with the head `LogisticBlend`. It explains each decision by feature."""

    def __init__(
        self,
        rank: int = 24,
        alpha: float = 1.0,
        start: Start = "rotation",
        scaling: Scaling = "minmax",
        tabular: bool = True,
        **settings: Any,
    ) -> None:
        super().__init__(rank, tabular=tabular, alpha=alpha, start=start, scaling=scaling, **settings)
        self.compose(self.features.all, LogisticBlend())
