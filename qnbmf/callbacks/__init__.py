"""Lightning callbacks. They watch and record, and never change a result."""

from qnbmf.callbacks.circuits import CircuitPictures, ClusterPictures
from qnbmf.callbacks.pictures import PartPictures, Pictures, ReconstructionPictures, UsagePictures
from qnbmf.callbacks.progress import EpochBar
from qnbmf.callbacks.writer import PredictionWriter
from qnbmf.integration.logs import ComparableLogs
from qnbmf.integration.saving import LastCheckpoint

__all__ = [
    "CircuitPictures",
    "ClusterPictures",
    "ComparableLogs",
    "EpochBar",
    "LastCheckpoint",
    "PartPictures",
    "Pictures",
    "PredictionWriter",
    "ReconstructionPictures",
    "UsagePictures",
]
