"""A basis for each class."""

from typing import Any

from qnbmf.core.state import Start
from qnbmf.errors import InputError
from qnbmf.features import Blur, Columns, Features
from qnbmf.heads import ClassResidual
from qnbmf.models.nbmf import NBMF


class ClasswiseNBMF(NBMF):
    """`NBMF` with the head `ClassResidual`: each class has its own parts, and that whose parts fit a sample best wins.

    Outputs are "errors" (samples, classes), the squared error with each class's parts; "codes" (samples, classes ×
    rank), set only in the winner's block; and "probabilities".

    Args:
        rank: The number of parts of one class.
        tabular: Whether the features are `Columns`. It needs scaling="minmax".
        blur: The σ, in pixels, of a `Blur` that smooths images first.
    """

    def __init__(
        self,
        rank: int = 60,
        tabular: bool = False,
        blur: float = 0.0,
        alpha: float = 3.0,
        start: Start = "samples",
        steps: int = 40,
        **settings: Any,
    ) -> None:
        super().__init__(rank, alpha=alpha, start=start, steps=steps, **settings)
        if tabular and self.scaling != "minmax":
            raise InputError(f'tabular needs scaling="minmax", not {self.scaling!r}.')
        features: list[Features] = [Blur(blur)] if blur else []
        self.compose([*features, Columns()] if tabular else features, ClassResidual())
