"""Annealers: the solvers that find each sample's binary code. A vendor's library is imported on first use."""

from typing import Any

from qnbmf.annealers.amplify import AmplifyAnnealer
from qnbmf.annealers.base import Annealer, describe
from qnbmf.annealers.bqm import to_bqms
from qnbmf.annealers.gurobi import GurobiSolver
from qnbmf.annealers.local import AutoAnnealer, ExactSolver, GreedyAnnealer, SimulatedAnnealer
from qnbmf.annealers.pyqubo import PyQUBOAnnealer
from qnbmf.annealers.qpu import DWaveAnnealer
from qnbmf.annealers.samplers import DimodAnnealer
from qnbmf.annealers.tensor_search import TensorSearch
from qnbmf.annealers.wrappers import Audited, Polished, Recorded

__all__ = [
    "AmplifyAnnealer",
    "Annealer",
    "Audited",
    "AutoAnnealer",
    "DWaveAnnealer",
    "DimodAnnealer",
    "ExactSolver",
    "GreedyAnnealer",
    "GurobiSolver",
    "Polished",
    "PyQUBOAnnealer",
    "Recorded",
    "SimulatedAnnealer",
    "TensorSearch",
    "describe",
    "to_bqms",
]


def __getattr__(name: str) -> Any:
    """Import `QuboSampler` on first use. It needs dimod, so a star import leaves it out."""
    if name != "QuboSampler":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from qnbmf.annealers.sampler import QuboSampler

    return QuboSampler
