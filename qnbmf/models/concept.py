"""The model of photos."""

from typing import Any

import torch
from lightning.pytorch.cli import OptimizerCallable
from torch import Tensor

from qnbmf.annealers import Annealer, GreedyAnnealer
from qnbmf.core.state import Start
from qnbmf.features import Tokens
from qnbmf.heads import Ridge
from qnbmf.models.base import inference
from qnbmf.models.nbmf import NBMF
from qnbmf.optim import CoordinateDescent
from qnbmf.preprocessing.backbones import DEFAULT_BACKBONE, DEFAULT_SIDE, Backbone
from qnbmf.preprocessing.scaling import Scaler, Scaling


class ConceptNBMF(NBMF):
    """Classifies photos, or finds their defects, through binary parts in the features of a pretrained network.

    Each patch of a photo gets a binary code. The class is read from the area that each part covers, and from the few
    patches that the parts explain worst. This is signed `NBMF` on the features `Tokens`, with the head `Ridge` if the
    data has classes.

    The outputs are "probabilities"; "codes", which are the parts' areas; "errors", which say how unlike the training
    photos each photo is; and "error_maps", which say where. `Trainer.predict` adds the `masks`. A classifier compares
    whole photos, which tells a new class. Without classes the model compares patches, which tells a defect.

    Args:
        backbone: The name of a timm model, a file with the default one's weights, an `nn.Module` or a `Backbone`. A
            checkpoint holds no backbone: only its name, and a digest that it must match.
        weights: A local file of weights for the named backbone, in place of a download.
        side: The backbone sees each image stretched to a square of this side.
        annealer: As in `NBMF`, but `GreedyAnnealer()` by default, since there is a QUBO for every token.
        scaling: Must bring pixels to run from 0 to 1. "auto" leaves them alone if the schema says that they do, and is
            else "max".
        tokens_per_epoch: The number of tokens that the parts are learnt from.
        focus: How strongly training favours the tokens on a photo's subject, as `Tokens` describes.
        ridge: The head's penalty.
        classify: Whether to have a head, if the data has classes.
    """

    def __init__(
        self,
        rank: int = 256,
        backbone: Any = DEFAULT_BACKBONE,  # Any, so that a config cannot name a class to import.
        weights: str | None = None,
        side: int = DEFAULT_SIDE,
        annealer: Annealer | None = None,
        optimizer: OptimizerCallable = CoordinateDescent,
        alpha: float = 1.0,
        sparsity: float = 0.015,
        start: Start = "kmeans",
        steps: int = 2,
        signed: bool = True,
        scaling: Scaling = "auto",
        tokens_per_epoch: int = 12_000,
        shrink: float = 0.3,
        focus: float = 0.4,
        ridge: float = 0.4,
        classify: bool = True,
        **settings: Any,
    ) -> None:
        tokens = Tokens(backbone, weights, side, tokens_per_epoch, focus)
        backbone, weights, side = tokens.backbone_arguments().values()  # Lightning saves these variables.
        super().__init__(
            rank,
            annealer=GreedyAnnealer() if annealer is None else annealer,
            optimizer=optimizer,
            alpha=alpha,
            sparsity=sparsity,
            start=start,
            steps=steps,
            signed=signed,
            scaling=scaling,
            shrink=shrink,
            **settings,
        )
        self.ridge, self.classify = ridge, classify
        self.compose([tokens])

    @property
    def backbone(self) -> Backbone:
        """The pretrained network."""
        return self._tokens.backbone

    @property
    def _tokens(self) -> Tokens:
        return self.features.last  # type: ignore[return-value]

    def build(self) -> None:
        self.compose([self._tokens], Ridge(self.ridge) if self.classify and self.schema.classes > 1 else None)
        self._tokens.compare = "photos" if self.head.classifies else "patches"
        if self.scaling == "auto" and self.schema.unit_pixels:
            self.scaler = Scaler("none", self.schema)
        super().build()

    @torch.no_grad()
    def masks(self, samples: Tensor) -> Tensor:
        """Return whether each part is in each cell of the backbone's grid, shape (samples, rank, rows, columns)."""
        with inference(self):
            return self._tokens.masks(self.encoder()(self.rows(samples)))
