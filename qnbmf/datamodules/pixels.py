"""One image file as an array."""

import contextlib
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

from qnbmf.datamodules import limits
from qnbmf.errors import InputError

Resize: TypeAlias = Literal["stretch", "crop", "pad"]
Planes: TypeAlias = NDArray[np.float32]  # Shape (channels, height, width), from 0 to 1.

_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "GIF", "WEBP", "PPM", "AVIF")  # Not EPS, which Pillow runs as a program.
SUFFIXES = frozenset(
    f".{name}"
    for name in ["png", "jpg", "jpeg", "jfif", "tif", "tiff", "bmp", "gif", "webp", "pbm", "pgm", "ppm", "avif"]
)
WHITE = 65535
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_DRAFT_SIDE = 256  # A large JPEG decodes at a fraction of its size, but no smaller than this.
_STRIP_PIXELS = 2**21  # Turned into floats at a time.
_QUARTER_TURNS = {5, 6, 7, 8}  # The EXIF orientations that swap height and width.


@dataclass(frozen=True, slots=True)
class Header:
    """What an image file says of itself, without decoding it.

    Attributes:
        size: The height and width, as it is shown.
        mode: Pillow's mode.
        is_jpeg: Whether it is a JPEG.
        has_more_frames: Whether it is a stack or an animation.
        loses_bits: Whether it has 16-bit colour of which only the upper 8 bits can be read.
    """

    size: tuple[int, int]
    mode: str
    is_jpeg: bool
    has_more_frames: bool
    loses_bits: bool

    @property
    def may_have_colour(self) -> bool:
        """Whether the file can hold colour. It may still be all grey."""
        return Image.getmodebase(self.mode) != "L"

    @property
    def is_unbounded(self) -> bool:
        """Whether its pixels are floats or wide integers, for which no value means white."""
        return self.mode in {"I", "F"}


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        # Given a path, Pillow maps a rotated TIFF into memory with its sides swapped.
        with (
            warnings.catch_warnings(action="ignore"),
            path.open("rb") as file,
            Image.open(file, "r", _FORMATS) as image,
        ):
            limits.check(image.width * image.height, limits.IMAGE_PIXELS, path, "pixels", "Save it smaller.")
            yield image
    except InputError:
        raise
    except Image.DecompressionBombError as error:
        raise InputError(f"{path} is past the limit of {limits.IMAGE_PIXELS:,} pixels. {error}") from error
    except Image.UnidentifiedImageError as error:
        raise InputError(f"{path} cannot be read as an image. Replace it, or move it away.") from error
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError, TypeError) as error:
        raise InputError(f"{path} cannot be read as an image ({error}). Replace it, or move it away.") from error


def read_header(path: Path) -> Header:
    """Return the header of an image file."""
    with _opened(path) as image:
        # Pillow turns a TIFF's size itself.
        turned = image.format != "TIFF" and _orientation(image) in _QUARTER_TURNS
        is_jpeg = image.format in {"JPEG", "MPO"}  # A phone's further frames are previews and gain maps.
        return Header(
            size=image.size if turned else image.size[::-1],
            mode=image.mode,
            is_jpeg=is_jpeg,
            loses_bits=_has_deep_colour(image) and image.format != "PNG",
            has_more_frames=not is_jpeg and getattr(image, "is_animated", False),
        )


def value_range(path: Path) -> tuple[float, float]:
    """Return the lowest and the highest value in an image of one channel."""
    with _opened(path) as image:
        values = np.asarray(image)
    return float(values.min()), float(values.max())


def read_pixels(
    path: Path, size: tuple[int, int] | None, resize: Resize = "stretch", pixel_range: tuple[float, float] | None = None
) -> Planes:
    """Return an image upright and at `size`, or else at its own size, with one channel if it is grey.

    Every depth takes the same way through floats, so that 8 and 16 bits give the same values. `pixel_range` is black
    and white for floats and wide integers.
    """
    with _opened(path) as image:
        if size:
            image.draft(None, (max(_DRAFT_SIDE, *size),) * 2)
        if image.format == "PNG" and _has_deep_colour(image):
            rows_of = _deep_png_rows(path)
        else:
            image.load()  # It turns a TIFF upright, and finds a PNG's last tags.
            rows_of = lambda top, bottom: _planes(image, top, bottom, pixel_range)  # noqa: E731
        orientation, own = _orientation(image), (image.height, image.width)
        stored_size = own if size is None else size[::-1] if orientation in _QUARTER_TURNS else size
        planes = _resized(rows_of, own, stored_size, resize)
    planes = _upright(_opaque(planes).clip(0, 1), orientation)
    planes = planes[:1] if (planes == planes[0]).all() else planes
    return planes if size is None else _padded(planes, size)


def grey(planes: Planes) -> Planes:
    """Return the brightness of `planes`, shape (1, height, width)."""
    return planes if len(planes) == 1 else np.tensordot(_LUMA, planes, 1).clip(0, 1)[None]


def _orientation(image: Image.Image) -> int:
    # A PNG's own method would decode the pixels in search of more tags.
    return Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)


def _has_deep_colour(image: Any) -> bool:
    """Whether a file that is not yet loaded has more than 8 bits a channel, where Pillow keeps only 8."""
    if image.mode not in {"RGB", "RGBA", "CMYK"}:
        return False
    if image.format == "TIFF":
        return max(image.tag_v2[ExifTags.Base.BitsPerSample]) > 8
    if image.format == "PPM":
        return image.tile[0].codec_name != "raw" and image.tile[0].args[-1] > 255
    return image.format == "PNG" and image.tile[0].args.endswith(";16B")


def _deep_png_rows(path: Path) -> Callable[[int, int], Planes]:
    from torchvision.io import decode_png  # It takes a second to import.

    values = decode_png(torch.from_numpy(np.fromfile(path, np.uint8))).numpy()
    return lambda top, bottom: np.divide(values[:, top:bottom], WHITE, dtype=np.float32, order="C")


def _planes(image: Any, top: int, bottom: int, pixel_range: tuple[float, float] | None) -> Planes:
    """Return the rows from `top` to `bottom`. Of two or four channels, the last is the opacity."""
    strip = image.crop((0, top, image.width, bottom))
    if not strip.mode.startswith(("I", "F")):
        mode = "L" if Image.getmodebase(strip.mode) == "L" else "RGB"
        bands = strip.convert(mode + "A" if strip.has_transparency_data else mode).split()
        return np.divide(np.stack([np.asarray(band) for band in bands]), 255, dtype=np.float32)
    black, white = (0.0, 1.0 if strip.mode == "F" else float(WHITE))
    if pixel_range and strip.mode in {"I", "F"}:
        black, white = pixel_range
    plane = ((np.asarray(strip, np.float64) - black) / (white - black)).clip(0, 1).astype(np.float32)
    # Pillow itself inverts only up to 8 bits.
    white_is_zero = image.format == "TIFF" and image.tag_v2.get(ExifTags.Base.PhotometricInterpretation) == 0
    return (1 - plane if white_is_zero else plane)[None]


def _resized(
    rows_of: Callable[[int, int], Planes], own: tuple[int, int], size: tuple[int, int], resize: Resize
) -> Planes:
    """Return an image of size `own` at `size`, or within it for "pad", with its colours multiplied by its opacity.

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
        strip = rows_of(start, min(start + step, height))
        if len(strip) in {2, 4}:
            strip[:-1] *= strip[-1]
        strips.append(_resample(strip, (strip.shape[1], size[1]), (left, 0, width - left, strip.shape[1])))
    return _resample(np.concatenate(strips, axis=1), size, (0, top, size[1], height - top))


def _resample(planes: Planes, size: tuple[int, int], box: tuple[float, float, float, float]) -> Planes:
    return np.stack(
        [np.asarray(Image.fromarray(plane).resize(size[::-1], Image.Resampling.BILINEAR, box)) for plane in planes]
    )


def _opaque(planes: Planes) -> Planes:
    """Put white behind what is transparent, or black behind a drawing that is all white."""
    if len(planes) not in {2, 4}:
        return planes
    colours, opacity = planes[:-1], planes[-1]
    return colours if (colours == opacity).all() else colours + (1 - opacity)


def _upright(planes: Planes, orientation: int) -> Planes:
    if orientation == 1:
        return planes
    images = [Image.fromarray(plane) for plane in planes]
    for image in images:
        image.getexif()[ExifTags.Base.Orientation] = orientation
    return np.stack([np.asarray(ImageOps.exif_transpose(image)) for image in images])


def _padded(planes: Planes, size: tuple[int, int]) -> Planes:
    """Centre `planes` on black."""
    gaps = [wanted - side for wanted, side in zip(size, planes.shape[1:], strict=True)]
    return np.pad(planes, [(0, 0), *((gap // 2, gap - gap // 2) for gap in gaps)]) if any(gaps) else planes
