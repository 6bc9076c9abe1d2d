"""Heads: torch modules that turn codes into an answer."""

from qnbmf.heads.base import Encoder, Head, NoHead, Sizes
from qnbmf.heads.blend import LogisticBlend
from qnbmf.heads.kernel_ridge import KernelRidge
from qnbmf.heads.labels import LabelColumns
from qnbmf.heads.least_squares import LeastSquares
from qnbmf.heads.residual import ClassResidual
from qnbmf.heads.ridge import Ridge

__all__ = [
    "ClassResidual",
    "Encoder",
    "Head",
    "KernelRidge",
    "LabelColumns",
    "LeastSquares",
    "LogisticBlend",
    "NoHead",
    "Ridge",
    "Sizes",
]
