"""A small instance of every model, for the tests that all must pass."""

from functools import partial

from qnbmf import models
from tests.photos.examples import small_concept_model

SMALL_MODELS = {
    "NBMF": partial(models.NBMF, rank=9, steps=20),
    "GroupNBMF": partial(models.GroupNBMF, rank=4, n_init=1, tolerance=0, embed=True),
    "NBMFClassifier": partial(models.NBMFClassifier, rank=12, steps=20, label_weight=2),
    "ClasswiseNBMF": partial(models.ClasswiseNBMF, rank=4, steps=5),
    "TableNBMF": partial(models.TableNBMF, rank=4, steps=5),
    "PatchNBMF": partial(models.PatchNBMF, rank=10, steps=10, patch_size=3, patches_per_epoch=1000, cells=2),
    "ConceptNBMF": small_concept_model,
    "NMF": partial(models.NMF, rank=6, updates="multiplicative", encoding_steps=20),
    "NMFClassifier": partial(models.NMFClassifier, rank=10, encoding_steps=20),
    "CodeClassifier": partial(models.CodeClassifier, rank=6, hidden=[12, 8]),
    "FCNN": partial(models.FCNN, hidden=[16]),
    "QuantumKMeans": partial(models.QuantumKMeans, 4),
    "DistanceClassifier": models.DistanceClassifier,
}

# Between them, these run every hook that a model has for a Trainer. The other models differ only in their arithmetic.
KINDS = ["GroupNBMF", "TableNBMF", "PatchNBMF", "NMFClassifier", "FCNN", "QuantumKMeans"]
