"""From images to patches, and from the patches' codes to one feature vector."""

import functools
import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

_SMALLEST_SIDE = 20
SOFTNESS = 0.15  # A patch of this contrast, as a fraction of the typical one, is stretched to 71% of full length.
BLANK = 0.03  # Below this contrast a patch has no code.
_MARGIN, _REACH = 0.075, 0.48  # The border outside the cells as a fraction of a side; a window's σ in cells.


@dataclass(frozen=True)
class PatchGrid:
    """A patch around every pixel of an image, and windows that pool over them.

    Attributes:
        shape: The images' (channels, height, width).
        side: Larger images are shrunk to the area of a square of this side. Tiny ones are enlarged.
        size: The side of a patch.
        cells: The number of windows along each side.
    """

    shape: tuple[int, ...]
    side: int
    size: int
    cells: int

    @property
    def extent(self) -> tuple[int, int]:
        """The height and the width of a resized image."""
        _, height, width = self.shape
        own = math.sqrt(height * width)
        factor = min(self.side, max(_SMALLEST_SIDE, own)) / own
        return max(1, round(height * factor)), max(1, round(width * factor))

    @property
    def positions(self) -> int:
        """The number of patches in an image."""
        return math.prod(self.extent)

    def images(self, rows: Tensor) -> Tensor:
        """Return `rows` as resized images."""
        return resized(rows.unflatten(1, self.shape), self.extent)

    def padded(self, images: Tensor) -> Tensor:
        """Return `images` with their edge pixels continued outward, so that every pixel is the centre of a patch."""
        return functional.pad(images, (self.size // 2,) * 4, mode="replicate")

    def patches(self, images: Tensor) -> Tensor:
        """Return a view of shape (samples, height, width, channels, size, size)."""
        return self.padded(images).unfold(2, self.size, 1).unfold(3, self.size, 1).permute(0, 2, 3, 1, 4, 5)

    def windows(self, like: Tensor) -> Tensor:
        """Return each Gaussian window's weights, which add up to 1, shape (cells², positions)."""
        centres = _MARGIN + (1 - 2 * _MARGIN) * (torch.arange(self.cells) + 0.5) / self.cells
        gaps = ((torch.arange(length) + 0.5) / length - centres[:, None] for length in self.extent)
        down, across = ((-0.5 * (gap * self.cells / _REACH) ** 2).softmax(dim=1) for gap in gaps)
        return torch.kron(down, across).to(like)

    def spread(self, values: Tensor) -> Tensor:
        """Distribute `values`, shape (samples, positions), over each patch's pixels: shape (samples, height, width)."""
        maps = values.unflatten(1, (1, *self.extent))
        blur = functools.partial(functional.avg_pool2d, kernel_size=self.size, stride=1, padding=self.size // 2)
        smooth = blur(maps / blur(torch.ones_like(maps)))  # A patch at the edge has fewer pixels to give to.
        pixels = math.prod(self.shape[1:])
        spread = resized(smooth, self.shape[1:])[:, 0] * self.positions / pixels
        return spread + (values.sum(dim=1) - spread.sum(dim=(1, 2)))[:, None, None] / pixels  # What resizing lost.


def resized(images: Tensor, extent: tuple[int, ...]) -> Tensor:
    """Return `images`, shape (samples, channels, height, width), with another height and width."""
    if images.shape[2:] == extent:
        return images
    return functional.interpolate(images, extent, mode="bilinear", antialias=True)


def centred(patches: Tensor) -> Tensor:
    """Return `patches`, shape (..., channels, size, size), as rows, with each channel's mean taken out."""
    values = patches.flatten(-2)
    return (values - values.mean(dim=-1, keepdim=True)).flatten(-2).flatten(0, -2)


def halves(rows: Tensor, typical: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Turn `centred` rows into nonnegative ones of about unit length: what is brighter, then what is darker.

    Returns:
        Those of the rows that are not blank, their indices, and their contrasts as fractions of the `typical` one.
    """
    contrasts = torch.linalg.vector_norm(rows, dim=1) / typical
    kept = (contrasts > BLANK).nonzero()[:, 0]
    contrasts = contrasts[kept]
    return stretched(rows.index_select(0, kept), contrasts, typical), kept, contrasts


def stretched(rows: Tensor, contrasts: Tensor, typical: Tensor) -> Tensor:
    """Return the `halves` of all `rows`, which have these `contrasts`."""
    unit = rows / (typical * (contrasts.square() + SOFTNESS**2).sqrt())[:, None]
    return torch.cat([unit, -unit], dim=1).clamp_min_(0)
