"""What a pretrained network says of each patch of a photo."""

import contextlib
from collections.abc import Iterator
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import functional

from qnbmf import distributed
from qnbmf.coder import Coder
from qnbmf.core import Batch, streams
from qnbmf.errors import InputError, check_at_least
from qnbmf.features.base import Encoded, LocalFeatures, runs
from qnbmf.features.reference import CENTRES, Reference
from qnbmf.preprocessing.backbones import DEFAULT_BACKBONE, DEFAULT_SIDE, Backbone, probe_features
from qnbmf.progress import activity
from qnbmf.qubo import is_recording
from qnbmf.schema import CHANNELS, Schema
from qnbmf.training_set import TrainingSet

_TOKENS_AT_ONCE = 2**12
_POOLED_PATCHES, _SCORED_PATCHES = 6, 3  # An image's worst patches: those that a head sees, and those in its error.
_COMPARED_PATCHES, _FEWEST_COMPARED = 2**16, 32  # The reference is made from so many patches, or else photos.
_DRAW = 3  # A stream of random numbers.


class Tokens(LocalFeatures):
    """Describes each patch of a photo by the vector, or *token*, that a pretrained network gives it.

    The tokens are centred on the training mean and brought to length 1, so the parts must be signed. A head is given
    the square roots of the fractions of the photo that the parts cover, and then the mean of the six tokens that the
    parts explain worst, so that a small defect counts too.

    A token's *saliency* is its cosine with the photo's summary token, standardised within the photo. It steers training
    toward the subject of the photos, and plays no part in predictions.

    Args:
        backbone: The name of a timm model, a file with the default one's weights, an `nn.Module` or a `Backbone`. A
            checkpoint holds no backbone: only its name, and a digest that it must match.
        weights: A local file of weights for the named backbone, in place of a download.
        side: The backbone sees each image stretched to a square of this side.
        per_epoch: The number of tokens that the parts are learnt from.
        focus: A token is drawn, and a part's weights in the head may grow, in proportion to exp(focus × saliency).
        compare: What makes a photo unusual. With "patches", it has a few patches that are unlike any in the training
            photos, as a defect is. With "photos", it is as a whole unlike any of them, as a new class is.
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
        compare: Literal["patches", "photos"] = "patches",
    ) -> None:
        super().__init__()
        check_at_least(1, side=side, tokens_per_epoch=per_epoch)
        check_at_least(0, focus=focus)
        if compare not in {"patches", "photos"}:
            raise InputError(f'compare must be "patches" or "photos", not {compare!r}.')
        if backbone is None:
            raise InputError("The model needs a backbone. If it was trained on a module, pass backbone=that module.")
        self.backbone = backbone if isinstance(backbone, Backbone) else Backbone(backbone, weights, side)
        self.per_epoch, self.focus, self.compare = per_epoch, focus, compare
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
        self.reference = Reference()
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

    def pooled_shape(self, rank: int) -> tuple[int, int]:
        return 1, rank + self.backbone.width

    def encode(self, samples: Tensor, coder: Coder, with_maps: bool = False) -> Encoded:
        pieces = [self._describe(self(some), coder.skipping(start)) for start, some in self._runs(samples)]
        found = {name: torch.cat([piece[name] for piece in pieces]) for name in pieces[0]}
        areas, worst = found["maps"].sum(dim=1).to(self.mean.dtype) / self.positions, found.pop("worst")
        pooled = torch.cat([areas.sqrt(), worst.mean(dim=1)], dim=1)
        return Encoded(samples, areas, pooled, worst=(found.pop("places"), worst), **found)

    def _describe(self, tokens: Tensor, coder: Coder) -> dict[str, Tensor]:
        """Code the `tokens` of a few images. Return fields of `Encoded`, the "worst" patches and their "places"."""
        count, patches = tokens.shape[0], tokens[:, 1:]
        units = self._unit(patches.flatten(0, 1))
        codes, errors = coder(units, torch.arange(count * self.positions) // self.positions)
        codes, errors, units = (own.unflatten(0, (count, self.positions)) for own in (codes, errors[:, 0], units))
        errors = errors * (patches - self.mean).square().sum(dim=2)  # As if the tokens had kept their lengths.
        places = errors.topk(min(_POOLED_PATCHES, self.positions), dim=1).indices
        found = {
            "maps": codes.bool(),
            "emphasis": (self.focus * _saliency(tokens)[:, None] @ codes.double())[:, 0] / self.positions,
            "places": places,
            "worst": units.gather(1, places[..., None].expand(-1, -1, units.shape[2])),
        }
        if not self.reference.is_fitted or is_recording():
            return found
        distances = self.reference(self._compared(tokens)).sum(dim=2)
        scores = _worst_mean(distances)[:, None]
        if self.compare == "photos":  # The parts' errors say where, on the scale of the photo's.
            distances = errors * scores / _worst_mean(errors)[:, None].clamp_min(1e-30)
        return found | {"errors": scores, "error_maps": distances.unflatten(1, self.backbone.grid)}

    def held_out_errors(self, data: TrainingSet) -> Tensor:
        if not self.reference.is_fitted:  # It does not depend on the parts.
            self._fit_reference(data)
        return _worst_mean(self.reference.held_out)

    def _fit_reference(self, data: TrainingSet) -> None:
        most = CENTRES if self.compare == "photos" else max(_FEWEST_COMPARED, _COMPARED_PATCHES // self.positions)
        order = data.census.shuffled_order(data.seed)
        is_chosen = (order < most) & (torch.arange(len(order), device=order.device) % data.census.views == 0)
        ours = []
        for samples, _, first in data:
            chosen = samples[is_chosen[first : first + len(samples)]]
            ours += [self._compared(self(some)).cpu() for _, some in self._runs(chosen)]
        rows = torch.cat([piece for theirs in distributed.all_gather(ours) for piece in theirs])
        del ours
        self.reference.fit(rows, data.census.groups(data.seed)[is_chosen])

    def _compared(self, tokens: Tensor) -> Tensor:
        """Return the rows by which images are compared with the reference, shape (images, rows, width)."""
        return probe_features(tokens)[:, None].to(tokens) if self.compare == "photos" else tokens[:, 1:]

    def masks(self, encoded: Encoded) -> Tensor:
        """Return which parts `encoded` images have in each cell of the grid, shape (samples, rank, rows, columns)."""
        assert encoded.maps is not None
        return encoded.maps.mT.unflatten(2, self.backbone.grid)

    def attribute(self, encoded: Encoded, credit: Tensor) -> dict[str, Tensor]:
        """Return the `credit` of `encoded` images by part, as "evidence" by cell of the grid, and the "masks".

        The credit of a badly explained patch stays in its cell, and is shared among the parts that the patch has.
        """
        assert encoded.worst is not None
        masks, rank, (places, worst) = self.masks(encoded), encoded.codes.shape[1], encoded.worst
        by_part, rest, mean = credit[:, :rank], credit[:, rank:], encoded.pooled[:, rank:]
        by_patch = torch.einsum("nw,npw->np", torch.where(mean != 0, rest / mean, 0), worst.to(credit)) / worst.shape[1]
        evidence = torch.einsum("nk,nkrc->nrc", by_part / masks.sum(dim=(2, 3)).clamp_min(1), masks.to(credit))
        evidence = evidence.flatten(1).scatter_add(1, places, by_patch).view_as(evidence)
        shares = masks.flatten(2).mT.take_along_dim(places[..., None], dim=1).to(credit)
        for stand_in in (encoded.codes[:, None], 1.0):  # For a patch without parts the photo's, and else all.
            shares = torch.where(shares.any(dim=2, keepdim=True), shares, stand_in)
        by_part = by_part + torch.einsum("np,npk->nk", by_patch / shares.sum(dim=2), shares)
        return {"contributions": by_part, "evidence": evidence, "masks": masks}

    def _runs(self, samples: Tensor) -> Iterator[tuple[int, Tensor]]:
        """Yield a few images at a time, with the index of the first."""
        return ((index * self.at_once, some) for index, some in enumerate(runs(samples, self.at_once)))

    def _unit(self, tokens: Tensor) -> Tensor:
        return functional.normalize(tokens - self.mean, dim=1)


def _worst_mean(errors: Tensor) -> Tensor:
    """Return the mean of the few largest `errors` of each image, so that a small defect is not lost in the rest."""
    return errors.topk(min(_SCORED_PATCHES, errors.shape[1]), dim=1).values.mean(dim=1)


def _saliency(tokens: Tensor) -> Tensor:
    """Return each cell's cosine with its image's summary, standardised within the image, in float64."""
    cosines = ((tokens[:, 1:] @ tokens[:, :1].mT)[..., 0] / tokens[:, 1:].norm(dim=2).clamp_min(1e-12)).double()
    cosines -= cosines.mean(dim=1, keepdim=True)
    return cosines / cosines.square().mean(dim=1, keepdim=True).sqrt().clamp_min(1e-12)
