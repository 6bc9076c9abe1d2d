"""The small patches of an image, and their codes pooled in windows."""

import dataclasses

import torch
from torch import Tensor
from torch.nn import functional

from qnbmf import distributed
from qnbmf.annealers.timing import clock
from qnbmf.coder import Coder
from qnbmf.core import Batch, coding, streams
from qnbmf.errors import InputError, check_at_least
from qnbmf.features import patch_grid
from qnbmf.features.base import Encoded, LocalFeatures, runs
from qnbmf.features.reference import CENTRES, Reference
from qnbmf.qubo import QuboBatch, is_recording
from qnbmf.schema import Schema
from qnbmf.training_set import TrainingSet

_PATCHES_AT_ONCE = 2**13
_FUSED_IMAGES = 2**10
_BRIGHTNESS = 0.5  # The weight of a window's brightness and darkness, beside parts in patches of typical contrast.
_POSITIONS = 3  # A stream of random numbers.


class Patches(LocalFeatures):
    """Cuts small images into overlapping patches, one around each pixel, so that a part can be found anywhere.

    A patch is centred on its mean and divided by its contrast. It is then split into what is brighter than the mean
    and what is darker, so that no value is negative. Each epoch learns from a new random draw of patches.

    A head is given a summary of each image: how much each of some regions, or *windows*, uses each part, and how bright
    it is, as square roots. An image is unusual if that summary is far from those of all training images.

    Args:
        size: The side of a patch, an odd number of pixels.
        per_epoch: The number of patches that an epoch draws.
        side: Larger images are shrunk to the area of a square of this side.
        windows: The number of windows along each side.
    """

    repeats_rows = False

    contrast: Tensor  # The root mean square length of the centred training patches.

    def __init__(self, size: int = 7, per_epoch: int = 20_000, side: int = 32, windows: int = 4) -> None:
        super().__init__()
        check_at_least(1, patches_per_epoch=per_epoch, side=side, cells=windows)
        if size < 3 or size % 2 == 0:
            raise InputError(f"patch_size must be an odd number from 3 on, not {size}.")
        self.size, self.per_epoch, self.side, self.windows = size, per_epoch, side, windows

    def build(self, schema: Schema, rank: int) -> Schema:
        if not schema.is_image:
            raise InputError(f"Patches are cut from images, not samples of shape {schema.shape}. Use ClasswiseNBMF.")
        self.grid = patch_grid.PatchGrid(schema.shape, self.side, self.size, self.windows)
        self.positions, self.at_once = self.grid.positions, max(1, _PATCHES_AT_ONCE // self.grid.positions)
        self.part_schema = Schema((schema.shape[0], self.size, self.size))
        self.register_buffer("contrast", torch.ones(()))
        self.reference = Reference()
        return Schema((2 * self.part_schema.features,))

    def fit(self, data: TrainingSet) -> None:
        squares = self.contrast.new_zeros((), dtype=torch.float64)
        for samples, _, first in data:
            squares += self._draw(samples, first, data)[0].double().square().sum()
        count = max(1, self.drawn_before(data.census.total, data))
        self.contrast.copy_((distributed.all_reduce(squares) / count).sqrt().clamp_min(1e-4))

    def forward(self, samples: Tensor) -> Tensor:
        """Return the centred patches of all `samples`, one image after another."""
        return patch_grid.centred(self.grid.patches(self.grid.images(samples)))

    def shown(self, basis: Tensor) -> Tensor:
        """Return the brighter half less the darker half of each part of `basis`."""
        return torch.sub(*basis.chunk(2, dim=1))

    def training_batch(self, samples: Tensor, first: int, data: TrainingSet) -> Batch:
        drawn, sources = self._draw(samples, first, data)
        halves, kept, _ = patch_grid.halves(drawn, self.contrast)
        blocks = torch.full_like(sources, -1).index_fill_(0, kept, 0)  # Blank patches are left out.
        rows = halves.new_zeros(len(drawn), halves.shape[1]).index_copy_(0, kept, halves)
        return Batch(rows, self.drawn_before(first, data), blocks, sources)

    def pooled_shape(self, rank: int) -> tuple[int, int]:
        return self.windows**2, rank + 2 * self.grid.shape[0]

    def encode(self, samples: Tensor, coder: Coder, with_maps: bool = False) -> Encoded:
        windows, maps, pieces = self.grid.windows(samples), [], []
        can_fuse = samples.is_cpu and samples.dtype == torch.float32 and not is_recording()
        if coder.descent is not None and can_fuse and not with_maps:
            pieces = [self._fused(some, windows, coder) for some in samples.detach().split(_FUSED_IMAGES)]
        else:
            for index, some in enumerate(runs(samples, self.at_once)):
                own = self._maps(some, coder.skipping(index * self.at_once))
                pieces.append((windows @ own, own[..., : coder.rank].sign().mean(dim=1)))
                maps += [own] if with_maps else []
        pooled = torch.cat([sums.flatten(1).sqrt() for sums, _ in pieces])
        fractions = torch.cat([fractions for _, fractions in pieces])
        encoded = Encoded(samples, fractions, pooled, maps=torch.cat(maps) if with_maps else None)
        if not self.reference.is_fitted or is_recording():
            return encoded
        by_window = self.reference(functional.normalize(pooled)).unflatten(1, (self.windows, self.windows, -1)).sum(3)
        errors = by_window.sum(dim=(1, 2))[:, None]
        return dataclasses.replace(encoded, errors=errors, error_maps=by_window * self.windows**2)

    def remember(self, pooled: Tensor, groups: Tensor) -> None:
        self.reference.fit(functional.normalize(pooled[:CENTRES])[:, None], groups[:CENTRES])

    def held_out_errors(self, data: TrainingSet) -> Tensor | None:
        return self.reference.held_out[:, 0] if self.reference.is_fitted else None

    def attribute(self, encoded: Encoded, credit: Tensor) -> dict[str, Tensor]:
        """Return the `credit` of `encoded` images by part and for "brightness", and as "evidence" by pixel."""
        assert encoded.maps is not None
        maps, rank, windows = encoded.maps, encoded.codes.shape[1], self.grid.windows(encoded.maps)
        credit = credit.to(maps).unflatten(1, (len(windows), -1))
        by_position = (windows.T @ (credit / (windows @ maps).clamp_min(1e-30)) * maps).sum(dim=2)
        by_channel = credit.sum(dim=1)
        return {
            "contributions": by_channel[:, :rank],
            "brightness": by_channel[:, rank:].sum(dim=1),
            "evidence": self.grid.spread(by_position),
        }

    def _draw(self, samples: Tensor, first: int, data: TrainingSet) -> tuple[Tensor, Tensor]:
        """Return the centred patches that this epoch draws from a training batch, and the index of each one's image."""
        sources = self.sources(first, len(samples), data).to(samples.device)
        used, images = (sources - first).unique(return_inverse=True)
        keys = (0, _POSITIONS, 0) if data.epoch is None else (data.epoch, _POSITIONS)
        spots = streams.uniform(self.drawn_before(first, data), (len(sources), 2), data.seed, *keys).to(samples.device)
        down, across = (spots * spots.new_tensor(self.grid.extent)).long().T
        return patch_grid.centred(self.grid.patches(self.grid.images(samples[used]))[images, down, across]), sources

    def _maps(self, samples: Tensor, coder: Coder) -> Tensor:
        """Return what is pooled, shape (images, positions, rank + 2 × channels)."""
        patches, levels = self(samples), _levels(self.grid.images(samples))
        if is_recording():  # No shape may depend on the pixels, so blank patches are coded too.
            contrasts = torch.linalg.vector_norm(patches, dim=1) / self.contrast
            codes = coder(patch_grid.stretched(patches, contrasts, self.contrast))[0]
            uses = codes * (contrasts * (contrasts > patch_grid.BLANK))[:, None]
            return torch.cat([uses.unflatten(0, (-1, self.positions)), levels], dim=2)
        halves, kept, contrasts = patch_grid.halves(patches, self.contrast)
        users, used = coder(halves, kept // self.positions)[0].nonzero().T
        maps = functional.pad(levels, (coder.rank, 0))
        maps.flatten(0, 1)[kept[users], used] = contrasts[users]
        return maps

    def _fused(self, samples: Tensor, windows: Tensor, coder: Coder) -> tuple[Tensor, Tensor]:
        """Cut, code and pool the patches in one kernel. It gives the same but for rounding, several times as fast."""
        from qnbmf.annealers.kernels.patches import pooled_codes  # numba takes half a second to import.

        began, basis, images = clock(), coder.basis, self.grid.images(samples)
        _, gram, constant, _ = next(coding.quadratic_forms(basis[:1] * 0, basis, coder.offset, coder.objective))
        sums, uses = pooled_codes(
            self.grid.padded(images).numpy(),
            windows.unflatten(1, self.grid.extent).numpy(),
            (basis * coder.objective.weights(basis)).float().numpy(),
            QuboBatch(gram, constant),
            (self.size, float(self.contrast), patch_grid.SOFTNESS, patch_grid.BLANK, coder.descent or 0),
        )
        coder.metrics.add_total("solver_seconds", clock() - began)
        pooled = torch.cat([torch.from_numpy(sums).float(), windows @ _levels(images)], dim=2)
        return pooled, torch.from_numpy(uses / self.positions).float()


def _levels(images: Tensor) -> Tensor:
    """Return each pixel's weighted brightness and darkness, shape (images, positions, 2 × channels)."""
    levels = images.flatten(2).mT.clamp(0, 1)
    return _BRIGHTNESS * torch.cat([levels, 1 - levels], dim=2)
