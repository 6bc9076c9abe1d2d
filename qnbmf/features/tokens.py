"""What a pretrained network says of each patch of a photo."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from qnbmf import distributed
from qnbmf.coder import Coder
from qnbmf.core import Batch, streams
from qnbmf.errors import InputError, check_at_least
from qnbmf.features.base import Encoded, LocalFeatures, runs
from qnbmf.preprocessing.backbones import DEFAULT_BACKBONE, DEFAULT_SIDE, Backbone
from qnbmf.progress import activity
from qnbmf.qubo import is_recording
from qnbmf.schema import CHANNELS, Schema
from qnbmf.training_set import TrainingSet

_TOKENS_AT_ONCE = 2**12
_DRAW = 3  # A stream of random numbers.


class Tokens(LocalFeatures):
    """The patch tokens of a frozen backbone, centred on the training mean and brought to length 1. They are signed.

    An image's pooled vector holds the square roots of the fractions of it that the parts cover. A token's *saliency* is
    its cosine with the image's summary token, standardised within the image. It steers training toward the subject of
    the photos, and plays no part in predictions.

    Args:
        backbone: The name of a timm model, a file with the default one's weights, an `nn.Module` or a `Backbone`. A
            checkpoint holds no backbone: only its name, and a digest that it must match.
        weights: A local file of weights for the named backbone, in place of a download.
        side: The backbone sees each image stretched to a square of this side.
        per_epoch: The number of tokens that the parts are learnt from.
        focus: A token is drawn, and a part's weights in the head may grow, in proportion to exp(focus × saliency).
    """

    limits = (-0.5, 1.5)  # Resampling and noise may take a pixel this far outside 0 to 1.

    mean: Tensor  # Of the training tokens.

    def __init__(
        self,
        backbone: Any = DEFAULT_BACKBONE,  # Any, so that a config cannot name a class to import.
        weights: str | None = None,
        side: int = DEFAULT_SIDE,
        per_epoch: int = 12_000,
        focus: float = 0.4,
    ) -> None:
        super().__init__()
        check_at_least(1, side=side, tokens_per_epoch=per_epoch)
        check_at_least(0, focus=focus)
        if backbone is None:
            raise InputError("The model needs a backbone. If it was trained on a module, pass backbone=that module.")
        self.backbone = backbone if isinstance(backbone, Backbone) else Backbone(backbone, weights, side)
        self.per_epoch, self.focus = per_epoch, focus
        self.positions = self.backbone.grid[0] * self.backbone.grid[1]
        self.part_schema = Schema((self.backbone.width,))

    @property
    def at_once(self) -> int:  # type: ignore[override]
        """The number of images that pass the backbone and the H step together. A GPU needs more to be busy."""
        return max(1, _TOKENS_AT_ONCE * (8 if self.mean.is_cuda else 1) // self.positions)

    def arguments(self) -> dict[str, Any]:
        return super().arguments() | self.backbone_arguments()

    def backbone_arguments(self) -> dict[str, Any]:
        """Return the arguments that name the backbone, as plain data. A module has no name."""
        return {"backbone": self.backbone.source, "weights": self.backbone.weights, "side": self.backbone.side}

    def get_extra_state(self) -> Tensor:
        return torch.tensor(list(bytes.fromhex(self.backbone.digest)), dtype=torch.uint8)

    def set_extra_state(self, state: Tensor) -> None:
        if len(state) and (digest := bytes(state.tolist()).hex()) != self.backbone.digest:
            raise InputError(
                f"The model was trained on a backbone with the digest {digest[:12]}, and this {self.backbone.name} has "
                f"other weights ({self.backbone.digest[:12]}). Use those that it had."
            )

    def build(self, schema: Schema, rank: int) -> Schema:
        if not schema.is_image or schema.shape[0] not in CHANNELS:
            raise InputError(f"A backbone takes images of 1, 3 or 4 channels, not of shape {schema.shape}.")
        self.shape = schema.shape
        self.register_buffer("mean", torch.zeros(self.backbone.width))
        return self.part_schema

    def fitting(self) -> contextlib.AbstractContextManager[Any]:
        return self.backbone.caching()

    def fit(self, data: TrainingSet) -> None:
        sums, total = torch.zeros_like(self.mean, dtype=torch.float64), data.census.total
        for samples, _, first in data:
            for start, some in self._runs(samples):
                with activity(f"Computing features: image {first + start:,} of {total:,}"):
                    sums += self(some)[:, 1:].sum(dim=(0, 1), dtype=torch.float64)
        self.mean.copy_(distributed.all_reduce(sums) / max(1, total * self.positions))

    def forward(self, samples: Tensor) -> Tensor:
        """Return the summary token and then the patch tokens of each of the `samples`, as the backbone gives them."""
        low, high = (0, 0) if is_recording() or not len(samples) else torch.aminmax(samples)
        if low < self.limits[0] or high > self.limits[1]:
            raise InputError(
                f"A backbone takes pixels from 0 to 1, and scaled, these run from {low:g} to {high:g}. Give them in "
                "the units of training, and leave out any Normalize transform."
            )
        return self.backbone(samples.unflatten(1, self.shape)).to(self.mean.dtype)

    def training_batch(self, samples: Tensor, first: int, data: TrainingSet) -> Batch:
        drawn = [self.mean.new_zeros(0, len(self.mean))]
        for start, some in self._runs(samples):
            tokens, shifts = self(some), streams.uniform(first + start, (len(some), 1), data.seed, _DRAW)
            edges = (self.focus * _saliency(tokens)).softmax(dim=1).cumsum(dim=1)[:, :-1].cpu()
            for image, (own, own_edges, shift) in enumerate(zip(tokens, edges, shifts, strict=True), first + start):
                count = self.drawn_before(image + 1, data) - self.drawn_before(image, data)
                drawn.append(own[1 + torch.searchsorted(own_edges, (torch.arange(count) + shift) / count)])
        sources = self.sources(first, len(samples), data)
        return Batch(self._unit(torch.cat(drawn)), self.drawn_before(first, data), sources=sources)

    def encode(self, samples: Tensor, coder: Coder, with_maps: bool = False) -> Encoded:
        maps, emphasis = [], []
        for start, some in self._runs(samples):
            tokens, count = self(some), some.shape[0]
            sources = start + torch.arange(count * self.positions) // self.positions
            codes = coder(self._unit(tokens[:, 1:].flatten(0, 1)), sources)[0].unflatten(0, (count, self.positions))
            maps.append(codes.bool())
            emphasis.append((self.focus * _saliency(tokens)[:, None] @ codes.double())[:, 0] / self.positions)
        areas = (whole := torch.cat(maps)).sum(dim=1).to(self.mean.dtype) / self.positions
        return Encoded(samples, areas, areas.sqrt(), maps=whole, emphasis=torch.cat(emphasis))

    def masks(self, encoded: Encoded) -> Tensor:
        """Return which parts `encoded` images have in each cell of the grid, shape (samples, rank, rows, columns)."""
        assert encoded.maps is not None
        return encoded.maps.mT.unflatten(2, self.backbone.grid)

    def attribute(self, encoded: Encoded, credit: Tensor) -> dict[str, Tensor]:
        """Return the `credit` of `encoded` images by part, as "evidence" by cell of the grid, and the "masks"."""
        masks = self.masks(encoded)
        evidence = torch.einsum("nk,nkrc->nrc", credit / masks.sum(dim=(2, 3)).clamp_min(1), masks.to(credit))
        return {"contributions": credit, "evidence": evidence, "masks": masks}

    def _runs(self, samples: Tensor) -> Iterator[tuple[int, Tensor]]:
        """Yield a few images at a time, with the index of the first."""
        return ((index * self.at_once, some) for index, some in enumerate(runs(samples, self.at_once)))

    def _unit(self, tokens: Tensor) -> Tensor:
        return functional.normalize(tokens - self.mean, dim=1)


def _saliency(tokens: Tensor) -> Tensor:
    """Return each cell's cosine with its image's summary, standardised within the image, in float64."""
    cosines = ((tokens[:, 1:] @ tokens[:, :1].mT)[..., 0] / tokens[:, 1:].norm(dim=2).clamp_min(1e-12)).double()
    cosines -= cosines.mean(dim=1, keepdim=True)
    return cosines / cosines.square().mean(dim=1, keepdim=True).sqrt().clamp_min(1e-12)
