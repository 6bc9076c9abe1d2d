"""The LightningModules."""

from qnbmf.models.base import Model
from qnbmf.models.classwise import ClasswiseNBMF
from qnbmf.models.coded import CodeClassifier
from qnbmf.models.concept import ConceptNBMF
from qnbmf.models.distance import DistanceClassifier
from qnbmf.models.epochs import EpochModel
from qnbmf.models.fcnn import FCNN
from qnbmf.models.gradient import GradientClassifier
from qnbmf.models.groups import GroupNBMF
from qnbmf.models.kmeans import QuantumKMeans
from qnbmf.models.labelled import NBMFClassifier, NMFClassifier
from qnbmf.models.nbmf import NBMF
from qnbmf.models.nmf import NMF
from qnbmf.models.patch import PatchNBMF
from qnbmf.models.table import TableNBMF

__all__ = [
    "FCNN",
    "NBMF",
    "NMF",
    "ClasswiseNBMF",
    "CodeClassifier",
    "ConceptNBMF",
    "DistanceClassifier",
    "EpochModel",
    "GradientClassifier",
    "GroupNBMF",
    "Model",
    "NBMFClassifier",
    "NMFClassifier",
    "PatchNBMF",
    "QuantumKMeans",
    "TableNBMF",
]
