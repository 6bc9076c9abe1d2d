"""Images as Python programs hold them: a stack, or a list of arrays, tensors or PIL images of any sizes."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageOps
from torch.nn import functional

from qnbmf.datamodules.pixels import WHITE
from qnbmf.datamodules.resizing import default_size
from qnbmf.errors import InputError
from qnbmf.preprocessing.backbones import as_rgb, has_colour
from qnbmf.schema import CHANNELS


def holds_images(X: Any) -> bool:
    """Whether `X` is a stack of images, or a sequence of them."""
    shape: tuple[int, ...] = getattr(X, "shape", ())
    if len(shape) > 1:
        return len(shape) > 2 and shape[0] > 0
    first = next(iter(X), None) if shape or isinstance(X, list | tuple) else None
    return isinstance(first, Image.Image) or np.ndim(first) > 1  # type: ignore[arg-type]


def typical_side(images: Sequence[Any]) -> float:
    """Return the median of the images' shorter sides."""
    if getattr(images, "ndim", 1) == 4 and not {images.shape[1], images.shape[3]} & set(CHANNELS):  # type: ignore[attr-defined]
        return 0.0  # Many channels, which no backbone takes.
    return float(np.median([min(planes.shape[1:]) for planes in _each(images)]))


def have_gaps(images: Sequence[Any]) -> bool:
    """Whether any pixel is NaN."""
    return any(planes.dtype.kind == "f" and np.isnan(planes.min()) for planes in _each(images))


def have_colour(images: Sequence[Any]) -> bool:
    """Whether any of the `images` is not grey."""
    return any(has_colour(torch.from_numpy(planes[None].astype(np.float32))) for planes in _each(images))


def common_size(images: Sequence[Any]) -> tuple[int, int] | None:
    """Return None if all `images` have one shape. Otherwise, their median size, shrunk to at most 64 pixels a side."""
    if getattr(images, "ndim", 1) > 1 or len({np.shape(image) for image in images}) == 1:
        return None
    return default_size([planes.shape[1:] for planes in _each(images)])


def _each(images: Sequence[Any]) -> Iterator[NDArray[Any]]:
    return (_planes(image, index) for index, image in enumerate(images))


def _planes(image: Any, index: int) -> NDArray[Any]:
    """Return image number `index` with shape (channels, height, width), and its own type."""
    if isinstance(image, Image.Image):
        image = ImageOps.exif_transpose(image)
        is_plain = image.mode in {"L", "RGB", "RGBA", "F"} or image.mode.startswith("I")
        image = image if is_plain else image.convert("RGBA" if image.has_transparency_data else "RGB")
    pixels = image.detach().cpu().numpy() if isinstance(image, torch.Tensor) else np.asarray(image)
    if pixels.ndim == 2:
        pixels = pixels[None]
    elif pixels.ndim == 3 and pixels.shape[0] not in CHANNELS:
        pixels = np.moveaxis(pixels, 2, 0)
    if pixels.ndim != 3 or len(pixels) not in CHANNELS or not pixels.size or pixels.dtype.kind not in "biuf":
        raise InputError(
            f"Image {index} must be numbers of shape (height, width), with 1, 3 or 4 channels before or after. It is "
            f"{pixels.dtype} of shape {np.shape(image)}."
        )
    return pixels


def pixel_range(images: Sequence[Any]) -> tuple[float, float]:
    """Return black and white for those `images` whose type does not tell: 0 to 1, 0 to 255, or else their own range."""
    unbounded = (planes for planes in _each(images) if planes.dtype.type not in WHITE)
    ends = np.array([(planes.min(), planes.max()) for planes in unbounded] or [(0, 1)], float)
    low, high = ends[np.isfinite(ends)].min(initial=0), ends[np.isfinite(ends)].max(initial=0)
    for white in (1, 255):
        if -0.1 * white <= low and white / 128 < high <= 1.1 * white:
            return 0.0, float(white)
    return float(low), float(high if high > low else low + 1)


def stacked(images: Sequence[Any], size: tuple[int, int], black: float, white: float) -> NDArray[np.uint8]:
    """Return `images` as 8-bit RGB, stretched to `size`, shape (images, 3, height, width). Transparency is white."""
    stack = np.empty((len(images), 3, *size), np.uint8)
    for index, planes in enumerate(_each(images)):
        low, high = (0, WHITE[planes.dtype.type]) if planes.dtype.type in WHITE else (black, white)
        pixels = torch.from_numpy(planes.astype(np.float32)).sub_(low).div_(high - low)
        if not -1 <= pixels.min() <= pixels.max() <= 2:
            raise InputError(
                f"Image {index} has pixels from {planes.min():g} to {planes.max():g}. They must be finite, and of type "
                f"uint8 or from {black:g} to {white:g} as in training."
            )
        pixels = functional.interpolate(pixels[None], size, mode="bilinear", antialias=True)
        stack[index] = as_rgb(pixels)[0].clamp(0, 1).mul(255).round().numpy()
    return stack
