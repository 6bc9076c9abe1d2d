"""The H step: solvers from a `QuboBatch` to a `Solution`. A vendor's SDK is imported on first use."""

from qnbmf.annealers.amplify import AmplifyAnnealer
from qnbmf.annealers.base import Annealer, describe
from qnbmf.annealers.bqm import to_bqms
from qnbmf.annealers.gurobi import GurobiSolver
from qnbmf.annealers.local import AutoAnnealer, ExactSolver, GreedyAnnealer, SimulatedAnnealer
from qnbmf.annealers.pyqubo import PyQUBOAnnealer
from qnbmf.annealers.qpu import DWaveAnnealer
from qnbmf.annealers.samplers import DimodAnnealer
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
    "describe",
    "to_bqms",
]
