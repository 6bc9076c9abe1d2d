"""Images for the page, as data URIs. A *layer* is partly clear, and the page stretches it over a picture."""

import base64
import io
import math

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image
from torch import Tensor

_SMALL = 64  # Up to this side every pixel counts, and a picture is a PNG. A JPEG is a tenth the size.
_PHOTO_SIDE = 224  # A photo has the area of this square.
_FOR, _AGAINST = (255, 102, 13), (26, 128, 255)
_FRAME = (0.9, 0.3, 0.1)


def tiles(rows: ArrayLike, shape: tuple[int, ...], peak: float | None = None) -> NDArray[np.float64]:
    """Return flat images of `shape` (channels, height, width) as RGB, shape (images, height, width, 3).

    White is `peak`, or else each image's own largest value.
    """
    images = np.nan_to_num(np.asarray(rows, np.float64)).reshape(-1, *shape)
    white = images.max(axis=(1, 2, 3), keepdims=True) if peak is None else peak
    images = (images / np.maximum(white, 1e-12)).clip(0, 1)
    colours = images[:, :3] if shape[0] >= 3 else images.mean(axis=1, keepdims=True).repeat(3, axis=1)
    return colours.transpose(0, 2, 3, 1)


def mosaic(images: NDArray[np.float64], columns: int, framed: ArrayLike = False) -> NDArray[np.float64]:
    """Lay RGB `images` out in a grid on white, with a frame around each one for which `framed` is true."""
    count, height, width, _ = images.shape
    line = max(1, round(max(height, width) / 16))
    rows = math.ceil(count / columns)
    cells = np.ones((rows * columns, height + 3 * line, width + 3 * line, 3))
    cells[np.flatnonzero(np.broadcast_to(framed, count)), :-line, :-line] = _FRAME
    cells[:count, line : line + height, line : line + width] = images
    grid = cells.reshape(rows, columns, *cells.shape[1:]).swapaxes(1, 2)
    return grid.reshape(rows * cells.shape[1], columns * cells.shape[2], 3)


def data_uri(image: NDArray[np.floating], longest: int = 192) -> str:
    """Return an RGB `image` with values from 0 to 1, shrunk if a side is longer than `longest`."""
    pixels = (image * 255).round().astype(np.uint8)
    picture = Image.fromarray(pixels[..., 0] if (pixels == pixels[..., :1]).all() else pixels)
    picture.thumbnail((longest, longest))
    return _encoded(picture, "png" if max(image.shape) <= _SMALL else "jpeg")


def image_uris(rows: ArrayLike, shape: tuple[int, ...], limits: tuple[float, float], longest: int = 192) -> list[str]:
    """Return each of `rows` as an image of `shape`, with black and white at the two `limits`."""
    black, white = limits
    return [data_uri(image, longest) for image in tiles(np.asarray(rows) - black, shape, white - black)]


def mosaic_uri(image: NDArray[np.floating], tile_side: int, longest: int) -> str:
    """Return an RGB `image` that is made of tiles, with every pixel kept if those are tiny."""
    if tile_side > _SMALL // 2:
        return data_uri(image, longest)
    return _encoded(Image.fromarray((image * 255).round().astype(np.uint8)), "png")


def photo_uri(photo: Tensor, aspect: float) -> str:
    """Return a `photo` (channels, height, width) with pixels from 0 to 1, `aspect` times as wide as high."""
    stretch = math.sqrt(min(3, max(1 / 3, aspect)))
    pixels = (255 * photo[:3].expand(3, -1, -1).clamp(0, 1)).round().byte().permute(1, 2, 0).cpu().numpy()
    size = round(_PHOTO_SIDE * stretch), round(_PHOTO_SIDE / stretch)
    return _encoded(Image.fromarray(pixels).resize(size), "jpeg")


def mask_layer(mask: Tensor) -> str:
    """Return a layer that is clear in the cells of `mask` (rows, columns). In `.masked`, a page stripes the others."""
    opacity = 255 * ~mask.cpu().numpy()
    return _encoded(Image.fromarray(np.dstack([0 * opacity, opacity]).astype(np.uint8)), "png")


def evidence_layer(evidence: Tensor, peak: float = 0.0, colour: tuple[int, int, int] = _FOR) -> str:
    """Return a layer that is orange where `evidence` (rows, columns) is positive, and blue where it is negative.

    The colour is full at the largest magnitude, or at `peak` if that is larger. `colour` replaces the orange.
    """
    values = evidence.cpu().double().numpy()[..., None]
    opacity = 16 * (14 * np.abs(values) / max(np.abs(values).max(), peak, math.ulp(1))).round()
    layer = Image.fromarray(np.dstack([np.where(values > 0, colour, _AGAINST), opacity]).astype(np.uint8))
    layer.thumbnail((_SMALL, _SMALL))
    return _encoded(layer, "png")


def _encoded(picture: Image.Image, kind: str) -> str:
    picture.save(file := io.BytesIO(), kind)
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"
