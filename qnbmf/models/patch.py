"""The classifier of small images."""

from typing import Any

from qnbmf.annealers import Annealer, GreedyAnnealer
from qnbmf.core.state import Start
from qnbmf.features import Patches
from qnbmf.heads import KernelRidge
from qnbmf.models.nbmf import NBMF


class PatchNBMF(NBMF):
    """Classifies small images, such as digits, without a pretrained network.

    Each small patch of an image gets a binary code. The codes are averaged over a grid of windows, and the class is
    read from those averages. This is `NBMF` on the features `Patches`, with the head `KernelRidge`.

    The outputs are "probabilities"; "codes", the fraction of an image's patches that use each part; "errors", which say
    how unlike the training images each image is; and "error_maps", which say in which windows.

    Args:
        annealer: As in `NBMF`, but `GreedyAnnealer()` by default, since there is a QUBO for every pixel.
        patch_size: The side of a patch, an odd number of pixels.
        patches_per_epoch: The number of patches that each epoch draws to learn from.
        side: Larger images are shrunk to the area of a square of this side.
        cells: The number of windows along each side.
        ridge: The head's penalty.
        landmarks: The most training images whose pooled codes the head keeps. Its memory grows with their square.
    """

    def __init__(
        self,
        rank: int = 128,
        annealer: Annealer | None = None,
        sparsity: float = 0.06,
        start: Start = "samples",
        patch_size: int = 7,
        patches_per_epoch: int = 20_000,
        side: int = 32,
        cells: int = 4,
        ridge: float = 0.01,
        landmarks: int = 4096,
        shrink: float = 0.5,
        **settings: Any,
    ) -> None:
        annealer = GreedyAnnealer() if annealer is None else annealer
        super().__init__(rank, annealer=annealer, sparsity=sparsity, start=start, shrink=shrink, **settings)
        self.compose([Patches(patch_size, patches_per_epoch, side, cells)], KernelRidge(ridge, landmarks))
