"""Many image files as one lazy array."""

import contextlib
import hashlib
import math
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from qnbmf.datamodules import limits, pixels
from qnbmf.datamodules.pixels import Header
from qnbmf.datamodules.resizing import Planes, Resize, Size
from qnbmf.progress import tracked

_THUMBNAIL_SIDE = 64  # Up to this size a pixel is the mean of many, and so has more than a JPEG's 8 bits.
_THREADED_PIXELS = 2**16  # Smaller files decode faster without threads.


class ImageFiles:
    """Acts as a float32 array of shape (images, channels, height, width), and decodes the images that are asked for.

    Args:
        paths: The files.
        headers: Their headers.
        size: The height and width. With None, each image keeps its own, and only `images` can return it.
        resize: How an image of another aspect ratio comes to `size`.
        colour: Whether there are three channels. By default, if any image has colour.
        pixel_range: Black and white, for floats and wide integers.
        cache_bytes: As many of the images as fit into this are decoded now, and kept.
    """

    dtype, ndim = np.dtype(np.float32), 4

    def __init__(
        self,
        paths: Sequence[Path],
        headers: Sequence[Header],
        size: Size | None,
        resize: Resize,
        colour: bool | None,
        pixel_range: tuple[float, float] | None,
        cache_bytes: float,
    ) -> None:
        self.paths, self.headers, self.size = paths, headers, size
        self.resize, self.colour, self.pixel_range = resize, colour, pixel_range
        self._cache: list[NDArray[Any]] = []  # The first images. It never changes, so loader workers share it.
        fitting = np.cumsum([self._stored_bytes(header) for header in headers]) <= cache_bytes
        self._cache = list(self._stored(range(fitting.sum())))
        if colour is None:
            with contextlib.closing(self._stored(np.flatnonzero([h.may_have_colour for h in headers]))) as images:
                self.colour = any(len(image) > 1 for image in images)
        self.shape = (len(paths), 3 if self.colour else 1, *(size or headers[0].size))

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: slice | NDArray[np.int64]) -> NDArray[np.float32]:
        indices: Any = range(len(self))[index] if isinstance(index, slice) else index
        batch = np.empty((len(indices), *self.shape[1:]), np.float32)
        for row, image in enumerate(self._stored(indices)):
            batch[row] = _as_floats(image)
        return batch

    def images(self, indices: NDArray[np.int64]) -> Iterator[Planes]:
        """Yield the images at `indices` one by one, so that their sizes may differ."""
        return (_as_floats(image).repeat(self.shape[1] // len(image), axis=0) for image in self._stored(indices))

    @cached_property
    def fingerprints(self) -> list[object]:
        """A value for each file, equal for files with the same bytes. Only files of one length are read."""
        lengths = [path.stat().st_size for path in self.paths]
        counts = Counter(lengths)
        return [
            _digest(path) if counts[length] > 1 else length
            for path, length in zip(tracked(self.paths, "Looking for identical images"), lengths, strict=True)
        ]

    def _stored(self, indices: Any) -> Any:
        """Yield the images at `indices` as integers, with one channel if they are grey."""
        missing = [index for index in indices if index >= len(self._cache)]
        with contextlib.closing(self._decoded(missing)) as decoded:
            for index in indices:
                yield self._cache[index] if index < len(self._cache) else next(decoded)

    def _decoded(self, indices: list[int]) -> Any:
        largest = max((math.prod(self.headers[index].size) for index in indices), default=0)
        threads = 1 if largest < _THREADED_PIXELS else min(torch.get_num_threads(), limits.IMAGE_PIXELS // largest)
        counter = tracked(indices, "Reading images")
        with ThreadPoolExecutor(threads) as pool:
            for start in range(0, len(indices), threads):
                with warnings.catch_warnings():  # Threads that change the filters would restore them out of order.
                    turn = [next(counter) for _ in indices[start : start + threads]]
                    images = list((pool.map if threads > 1 else map)(self._decode, turn))
                yield from images

    def _decode(self, index: int) -> NDArray[Any]:
        planes = pixels.read_pixels(self.paths[index], self.size, self.resize, self.pixel_range)
        dtype = self._stored_dtype(self.headers[index])
        return ((pixels.grey(planes) if self.colour is False else planes) * np.iinfo(dtype).max).round().astype(dtype)

    def _stored_dtype(self, header: Header) -> np.dtype[Any]:
        return np.dtype(np.uint8 if header.is_jpeg and max(self.size or header.size) > _THUMBNAIL_SIDE else np.uint16)

    def _stored_bytes(self, header: Header) -> int:
        channels = 3 if header.may_have_colour and self.colour is not False else 1
        return channels * math.prod(self.size or header.size) * self._stored_dtype(header).itemsize


def _as_floats(image: NDArray[Any]) -> Planes:
    return np.divide(image, np.iinfo(image.dtype).max, dtype=np.float32)


def _digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
