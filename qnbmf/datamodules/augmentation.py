"""Slightly distorted copies of training images."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional
from torch.utils.data import Dataset

from qnbmf.datamodules.samples import Samples

# The most of each. The shift is a fraction of a side.
_DEGREES, _SHEAR_DEGREES, _STRETCH, _SHIFT = 15.0, 15.0, 0.2, 0.04
_DISTORTIONS = 256
_KEPT_CELLS = 2**27  # A set up to this size is made once and kept.


@dataclass(frozen=True, eq=False)
class Augmented(Dataset[tuple[Tensor, ...]]):
    """Each image of `samples`, followed by `views` − 1 copies that are turned, sheared, stretched and shifted a little.

    A copy depends on the seed and its index alone, so it is the same in every epoch and for every model.
    """

    samples: Samples
    views: int
    seed: int

    def __len__(self) -> int:
        return len(self.samples) * self.views

    def __getitem__(self, index: int | slice | NDArray[np.int64]) -> tuple[Tensor, ...]:
        """Return one image, or a whole batch for a slice or an array of indices."""
        if isinstance(index, int | np.integer):
            return tuple(values[0] for values in self[np.array([index])])
        indices = np.arange(*index.indices(len(self))) if isinstance(index, slice) else index
        if len(self) * math.prod(self.samples.data.shape[1:]) > _KEPT_CELLS:
            return self._make(indices)
        return tuple(values[indices] for values in self._whole)

    @property
    def group_names(self) -> NDArray[Any] | None:
        """The group of each original, if there are groups."""
        return self.samples.group_names

    @cached_property
    def _whole(self) -> tuple[Tensor, ...]:
        return self._make(np.arange(len(self)))

    @cached_property
    def _draws(self) -> tuple[NDArray[np.float64], NDArray[np.uint8]]:
        """The distortions, and which of them the copy at each index gets. torchvision is fast only on a stack."""
        rng = np.random.default_rng([self.seed, 3])
        return rng.uniform(-1, 1, (_DISTORTIONS, 6)), rng.integers(_DISTORTIONS, size=len(self), dtype=np.uint8)

    def _make(self, indices: NDArray[np.int64]) -> tuple[Tensor, ...]:
        images, *labels = self.samples[indices // self.views]
        distortions, choices = self._draws
        copies = np.flatnonzero(indices % self.views)
        for choice in np.unique(chosen := choices[indices[copies]]):
            rows = copies[chosen == choice]
            images[rows] = distort(images[rows], distortions[choice])
        return images, *labels


def distort(images: Tensor, amounts: NDArray[np.float64]) -> Tensor:
    """Return `images` under the affine map that six `amounts` from −1 to 1 describe. Edge pixels fill the gaps."""
    from torchvision.transforms import InterpolationMode  # It takes a second to import.
    from torchvision.transforms.v2 import functional as transforms

    turn, shear, tall, wide, down, right = amounts.tolist()
    height, width = images.shape[-2:]
    size = [max(1, round(side * math.exp(_STRETCH * draw))) for side, draw in ((height, tall), (width, wide))]
    margin = max(height, width) // 3 + 1
    padded = functional.pad(transforms.resize(images, size, antialias=False), (margin,) * 4, mode="replicate")
    shift = [_SHIFT * right * width, _SHIFT * down * height]
    moved = transforms.affine(
        padded, _DEGREES * turn, shift, 1.0, [_SHEAR_DEGREES * shear, 0.0], InterpolationMode.BILINEAR
    )
    return transforms.center_crop(moved, [height, width])
