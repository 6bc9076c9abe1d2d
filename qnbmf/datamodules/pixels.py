"""One image file as an array. Pillow decodes it, unless it is a TIFF or PNG of more bits than Pillow keeps."""

import contextlib
import math
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import IO, Any

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageMode
from tifffile import EXTRASAMPLE, PHOTOMETRIC, TiffFile

from qnbmf.datamodules import limits
from qnbmf.datamodules.image_formats import WHITE
from qnbmf.datamodules.resizing import Planes, Resize, Size, padded, resized
from qnbmf.errors import InputError

_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "GIF", "WEBP", "PPM", "AVIF")  # Not EPS, which Pillow runs as a program.
_TIFF_COLOURS = {PHOTOMETRIC.MINISWHITE: 1, PHOTOMETRIC.MINISBLACK: 1, PHOTOMETRIC.RGB: 3}
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_DRAFT_SIDE = 256  # A large JPEG decodes at a fraction of its size, but no smaller than this.
# To stand an image of each EXIF orientation upright, swap height and width or not, and then reverse these axes.
_QUARTER_TURNS = {5, 6, 7, 8}
_FLIPS = {2: (2,), 3: (1, 2), 4: (1,), 6: (2,), 7: (1, 2), 8: (1,)}


@dataclass(frozen=True, slots=True)
class Header:
    """What an image file says of itself, without decoding it.

    Attributes:
        size: The height and width, as it is shown.
        type: The NumPy type of its values.
        may_have_colour: Whether it can hold colour. It may still be all grey.
        has_more_frames: Whether it is a stack or an animation.
        is_jpeg: Whether it is a JPEG.
        loses_bits: Whether it has 16-bit colour of which only the upper 8 bits can be read.
    """

    size: Size
    type: type
    may_have_colour: bool
    has_more_frames: bool
    is_jpeg: bool = False
    loses_bits: bool = False


@dataclass(frozen=True)
class _Decoded:
    """An image as its file stores it.

    Attributes:
        rows: Returns those from a top to a bottom, shape (channels, rows, width). Of two or four channels, the last is
            the opacity.
    """

    rows: Callable[[int, int], NDArray[Any]]
    size: Size
    orientation: int
    white_is_zero: bool = False


class _PillowFile:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._image: Any = Image.open(file, "r", _FORMATS)

    @cached_property
    def header(self) -> Header:
        image = self._image
        is_turned = image.format != "TIFF" and self._orientation() in _QUARTER_TURNS  # Pillow turns a TIFF itself.
        is_jpeg = image.format in {"JPEG", "MPO"}  # A phone's further frames are previews and gain maps.
        return Header(
            size=image.size if is_turned else image.size[::-1],
            type=np.dtype(ImageMode.getmode(image.mode).typestr).type,
            may_have_colour=Image.getmodebase(image.mode) != "L",
            has_more_frames=not is_jpeg and getattr(image, "is_animated", False),
            is_jpeg=is_jpeg,
            loses_bits=self._has_deep_colour() and image.format != "PNG",
        )

    def decode(self, least_side: int | None = None) -> _Decoded:
        image = self._image
        if image.format == "PNG" and self._has_deep_colour():
            self._file.seek(0)
            values = np.moveaxis(imagecodecs.png_decode(self._file.read()), 2, 0)
            return _Decoded(lambda top, bottom: values[:, top:bottom], image.size[::-1], self._orientation())
        if least_side:
            image.draft(None, (least_side, least_side))
        image.load()  # It turns a TIFF upright, and finds a PNG's last tags.
        return _Decoded(self._rows, image.size[::-1], self._orientation())

    def _rows(self, top: int, bottom: int) -> NDArray[Any]:
        strip = self._image.crop((0, top, self._image.width, bottom))
        if strip.mode.startswith(("I", "F")):
            return np.asarray(strip)[None]
        mode = "L" if Image.getmodebase(strip.mode) == "L" else "RGB"
        bands = strip.convert(mode + "A" if strip.has_transparency_data else mode).split()
        return np.stack([np.asarray(band) for band in bands])

    def _orientation(self) -> int:
        # A PNG's own method would decode the pixels in search of more tags.
        return Image.Image.getexif(self._image).get(ExifTags.Base.Orientation, 1)

    def _has_deep_colour(self) -> bool:
        """Whether a file that is not yet loaded has more than 8 bits a channel, where Pillow keeps only 8."""
        image = self._image
        if image.mode not in {"RGB", "RGBA", "CMYK"}:
            return False
        if image.format == "TIFF":
            return max(image.tag_v2[ExifTags.Base.BitsPerSample]) > 8
        if image.format == "PPM":
            return image.tile[0].codec_name != "raw" and image.tile[0].args[-1] > 255
        return image.format == "PNG" and image.tile[0].args.endswith(";16B")


class _DeepTiffFile:
    """A grey or RGB TIFF of more than 8 bits, or of signed values."""

    def __init__(self, tiff: TiffFile) -> None:
        self._page: Any = tiff.pages.first
        self._size = self._page.imagelength, self._page.imagewidth
        self._orientation = int(self._page.tags.valueof("Orientation", 1))
        self.header = Header(
            size=self._size[::-1] if self._orientation in _QUARTER_TURNS else self._size,
            type=np.dtype(self._page.dtype).type,
            may_have_colour=self._page.samplesperpixel > 2,
            has_more_frames=tiff.pages.is_multipage or self._page.imagedepth > 1,
        )

    def decode(self, least_side: int | None = None) -> _Decoded:
        # The axes are (planes, depth, height, width, channels), with the colours in either the first or the last.
        values = np.moveaxis(self._page.asarray(squeeze=False, maxworkers=1)[:, 0], 3, 1).reshape(-1, *self._size)
        white_is_zero = self._page.photometric == PHOTOMETRIC.MINISWHITE
        return _Decoded(lambda top, bottom: values[:, top:bottom], self._size, self._orientation, white_is_zero)


def _reader(file: IO[bytes]) -> _PillowFile | _DeepTiffFile:
    is_tiff = file.read(2) in {b"II", b"MM"}
    file.seek(0)
    return _tiff_reader(file) if is_tiff else _PillowFile(file)


def _tiff_reader(file: IO[bytes]) -> _PillowFile | _DeepTiffFile:
    tiff = TiffFile(file)
    page: Any = tiff.pages.first
    colours = _TIFF_COLOURS.get(page.photometric)
    has_opacity = page.extrasamples == (EXTRASAMPLE.UNASSALPHA,) and page.dtype.type in WHITE
    is_plain = colours == page.samplesperpixel - has_opacity
    if is_plain and page.dtype.kind in "iuf" and page.dtype != np.uint8:
        return _DeepTiffFile(tiff)
    # Pillow also knows palettes, CMYK and premultiplied colour. Of several grey bands, it might read only the first.
    if is_plain or (colours != 1 and page.dtype.type in WHITE):
        with contextlib.suppress(Image.UnidentifiedImageError):
            return _PillowFile(file)
    raise ValueError(f"it has {page.samplesperpixel} channels of {page.dtype}, and is no plain grey or colour image")


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[_PillowFile | _DeepTiffFile]:
    try:
        # Given a path, Pillow maps a rotated TIFF into memory with its sides swapped.
        with warnings.catch_warnings(action="ignore"), path.open("rb") as file:
            image = _reader(file)
            limits.check(math.prod(image.header.size), limits.IMAGE_PIXELS, path, "pixels", "Save it smaller.")
            yield image
    except (InputError, MemoryError):
        raise
    except Image.DecompressionBombError as error:
        raise InputError(f"{path} is past the limit of {limits.IMAGE_PIXELS:,} pixels. {error}") from error
    except Image.UnidentifiedImageError as error:
        raise InputError(f"{path} cannot be read as an image. Replace it, or move it away.") from error
    except Exception as error:  # What a decoder raises depends on where the file is damaged.
        raise InputError(f"{path} cannot be read as an image ({error}). Replace it, or move it away.") from error


def read_header(path: Path) -> Header:
    """Return the header of an image file."""
    with _opened(path) as image:
        return image.header


def value_range(path: Path) -> tuple[float, float]:
    """Return the lowest and the highest value in an image file."""
    with _opened(path) as image:
        decoded = image.decode()
        values = decoded.rows(0, decoded.size[0])
    return float(values.min()), float(values.max())


def read_pixels(
    path: Path, size: Size | None, resize: Resize = "stretch", pixel_range: tuple[float, float] | None = None
) -> Planes:
    """Return an image upright and at `size`, or else at its own size, with one channel if it is grey.

    Every depth takes the same way through floats, so that 8 and 16 bits give the same values. `pixel_range` is black
    and white for floats and wide integers.
    """
    with _opened(path) as image:
        decoded = image.decode(size and max(_DRAFT_SIDE, *size))
        is_turned = decoded.orientation in _QUARTER_TURNS
        stored_size = decoded.size if size is None else size[::-1] if is_turned else size
        planes = resized(partial(_planes, decoded, pixel_range), decoded.size, stored_size, resize)
    planes = _opaque(planes).clip(0, 1)
    planes = np.flip(planes.swapaxes(1, 2) if is_turned else planes, _FLIPS.get(decoded.orientation, ()))
    planes = np.ascontiguousarray(planes[:1] if (planes == planes[0]).all() else planes)
    return planes if size is None else padded(planes, size)


def grey(planes: Planes) -> Planes:
    """Return the brightness of `planes`, shape (1, height, width)."""
    return planes if len(planes) == 1 else np.tensordot(_LUMA, planes, 1).clip(0, 1)[None]


def usual_white(kind: type) -> int:
    """Return the white of floats, or of wide integers, unless a set's values show another."""
    return 1 if issubclass(kind, np.floating) else WHITE[np.uint16]


def _planes(decoded: _Decoded, pixel_range: tuple[float, float] | None, top: int, bottom: int) -> Planes:
    """Return the rows from `top` to `bottom`, with their colours multiplied by any opacity."""
    values = decoded.rows(top, bottom)
    if values.dtype.type in WHITE:
        planes = np.divide(values, WHITE[values.dtype.type], dtype=np.float32, order="C")
    else:
        black, white = pixel_range or (0, usual_white(values.dtype.type))
        planes = ((values.astype(np.float64) - black) / (white - black)).clip(0, 1).astype(np.float32, order="C")
    if decoded.white_is_zero:
        planes[0] = 1 - planes[0]
    if len(planes) in {2, 4}:  # A colour that cannot be seen must not bleed into its neighbours.
        planes[:-1] *= planes[-1]
    return planes


def _opaque(planes: Planes) -> Planes:
    """Put white behind what is transparent, or black behind a drawing that is all white."""
    if len(planes) not in {2, 4}:
        return planes
    colours, opacity = planes[:-1], planes[-1]
    return colours if (colours == opacity).all() else colours + (1 - opacity)
