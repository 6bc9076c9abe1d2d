"""Bringing images to one size."""

from collections.abc import Callable, Sequence
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import Image

Resize: TypeAlias = Literal["stretch", "crop", "pad"]
Size: TypeAlias = tuple[int, int]  # Height and width.
Planes: TypeAlias = NDArray[np.float32]  # Shape (channels, height, width), from 0 to 1.

_DEFAULT_SIDE = 64
_STRIP_PIXELS = 2**21  # Turned into floats at a time.


def default_size(sizes: Sequence[Sequence[int]]) -> Size:
    """Return the median of `sizes`, shrunk to at most 64 on its longer side."""
    median = np.median(sizes, axis=0)
    height, width = (median * min(1, _DEFAULT_SIDE / median.max())).round().clip(min=1)
    return int(height), int(width)


def resized(rows: Callable[[int, int], Planes], own: Size, size: Size, resize: Resize) -> Planes:
    """Return an image of size `own` at `size`, or within it for "pad". `rows` gives those from a top to a bottom.

    It narrows a strip of rows at a time and then shortens the whole, so a huge image is never held as floats.
    """
    height, width = own
    scales = size[0] / height, size[1] / width
    top = left = 0.0
    if resize == "pad":
        size = max(1, round(height * min(scales))), max(1, round(width * min(scales)))
    elif resize == "crop":
        top, left = (max(0, side - wanted / max(scales)) / 2 for side, wanted in zip(own, size, strict=True))
    strips, step = [], max(1, _STRIP_PIXELS // max(width, size[1]))
    for start in range(0, height, step):
        strip = rows(start, min(start + step, height))
        strips.append(_resample(strip, (strip.shape[1], size[1]), (left, 0, width - left, strip.shape[1])))
    return _resample(np.concatenate(strips, axis=1), size, (0, top, size[1], height - top))


def padded(planes: Planes, size: Size) -> Planes:
    """Centre `planes` on black."""
    gaps = [wanted - side for wanted, side in zip(size, planes.shape[1:], strict=True)]
    return np.pad(planes, [(0, 0), *((gap // 2, gap - gap // 2) for gap in gaps)]) if any(gaps) else planes


def _resample(planes: Planes, size: Size, box: tuple[float, float, float, float]) -> Planes:
    return np.stack(
        [np.asarray(Image.fromarray(plane).resize(size[::-1], Image.Resampling.BILINEAR, box)) for plane in planes]
    )
