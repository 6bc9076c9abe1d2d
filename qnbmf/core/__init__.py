"""The maths of NBMF, on tensors and without Lightning. Samples are rows: V ≈ HW."""

from qnbmf.core.coding import decode
from qnbmf.core.functions import Factors, encode, factorize
from qnbmf.core.objective import Objective
from qnbmf.core.penalties import L1Penalty, Penalty
from qnbmf.core.schedule import Schedule
from qnbmf.core.state import Batch, Settings, State
from qnbmf.core.statistics import Statistics

__all__ = [
    "Batch",
    "Factors",
    "L1Penalty",
    "Objective",
    "Penalty",
    "Schedule",
    "Settings",
    "State",
    "Statistics",
    "decode",
    "encode",
    "factorize",
]
