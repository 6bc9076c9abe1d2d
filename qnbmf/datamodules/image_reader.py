"""Reading a folder of images, or one image."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, get_args

import numpy as np

from qnbmf.datamodules import image_layout, limits, pixels
from qnbmf.datamodules.duplicates import without_leaks
from qnbmf.datamodules.image_files import ImageFiles
from qnbmf.datamodules.image_formats import WHITE
from qnbmf.datamodules.matching import class_numbers
from qnbmf.datamodules.pixels import Header
from qnbmf.datamodules.resizing import Resize, Size, default_size
from qnbmf.datamodules.samples import Samples, Source
from qnbmf.datamodules.wording import counted, listed
from qnbmf.errors import InputError, check_at_least
from qnbmf.progress import tracked
from qnbmf.schema import Schema

CACHE_MB = 1000
_SURVEYED = 200  # The headers that tell the typical size.
_FAINT = 1 / 256  # Floats that all stay below this would be left with few levels.
_RESIZED = {"stretch": "Resized", "crop": "Resized and cropped", "pad": "Resized and padded"}


@dataclass
class ImageReader:
    """Reads images with the arguments of `ImageFolderDataModule`.

    Attributes:
        has_transform: Whether a transform follows, which by default gets each image in colour and at its own size.
        groups_copies: Whether an image that lies in several of the folder's own splits stays in only one.
        notes: After `read`, sentences on what was assumed, what was dropped, and why.
        reading: After `read`, the arguments with which to read new images alike.
    """

    path: str
    image_size: int | Sequence[int] | None = None
    colour: bool | None = None
    group: str | None = None
    labelled: bool = True
    resize: Resize = "stretch"
    pixel_range: Sequence[float] | None = None
    cache_mb: float = CACHE_MB
    has_transform: bool = False
    groups_copies: bool = True
    notes: list[str] = field(init=False, default_factory=list)
    reading: dict[str, Any] = field(init=False, default_factory=dict)

    def __post_init__(self) -> None:
        if self.resize not in get_args(Resize):
            raise InputError(f"resize must be one of {get_args(Resize)}, not {self.resize!r}.")
        ends = self.pixel_range
        if ends is not None and not (len(ends) == 2 and 0 < ends[1] - ends[0] < math.inf):
            raise InputError(f"pixel_range must be a lower and a higher number, not {self.pixel_range}.")
        check_at_least(0, cache_mb=self.cache_mb)

    def native_size(self) -> int:
        """Return the median shorter side of the files, in pixels. It reads only some headers."""
        root, files = self._find([])
        surveyed = files[:: math.ceil(len(files) / _SURVEYED)]
        return round(np.median([min(pixels.read_header(root / file).size) for file in surveyed]))

    def read(self, trained: Schema | None) -> Source:
        """Return the images, in the size and colour of the model that is `trained`, if there is one."""
        if trained and not trained.is_image:
            raise InputError(f"{self.path} holds images, and the model was trained on a table.")
        root, files = self._find(self.notes)
        ids = image_layout.ids_of(files, self.notes)
        splits, classes = ["train"] * len(ids), None
        try:
            groups = None if self.group is None else image_layout.groups_of(ids, self.group)
            if self.labelled:
                splits, classes = image_layout.splits_and_classes(ids, groups, trained, self.notes)
        except InputError as error:
            raise InputError(f"{self.path}: {error}") from error
        data = self._open([root / file for file in files], ids, trained)
        class_names = trained.class_names if trained else tuple(sorted(set(classes or ())))
        labels = None if classes is None else class_numbers(np.array(classes), class_names)
        whole = Samples(data, labels, np.array(ids), groups)
        sets = {split: whole.subset(np.flatnonzero(np.array(splits) == split)) for split in set(splits)}
        if self.groups_copies:
            sets = without_leaks(sets, self.notes)
        schema = Schema(data.shape[1:], class_names, unit_pixels=True)
        return Source(schema, sets["train"], sets.get("val"), sets.get("test"))

    def _find(self, notes: list[str]) -> tuple[Path, list[Path]]:
        root = Path(self.path).expanduser()
        return (root.parent, [Path(root.name)]) if root.is_file() else (root, image_layout.find_images(root, notes))

    def _open(self, paths: list[Path], ids: list[str], trained: Schema | None) -> ImageFiles:
        headers = [pixels.read_header(path) for path in tracked(paths, "Reading the images' headers")]
        size, colour = self._size(headers, trained), self.colour
        if trained:
            colour = trained.shape[0] > 1
            self._compare_with(trained)
        elif colour is None and self.has_transform:
            colour = True
        pixel_range = self._pixel_range(paths, ids, headers)
        data = ImageFiles(paths, headers, size, self.resize, colour, pixel_range, self.cache_mb * 10**6)
        self._note_losses(data, ids, by_model=trained is not None)
        self.reading = {"image_size": size and list(size), "colour": data.colour}
        self.reading |= {"resize": self.resize, "pixel_range": pixel_range and list(pixel_range)}
        return data

    def _note_losses(self, data: ImageFiles, ids: list[str], by_model: bool) -> None:
        files = dict(zip(ids, data.headers, strict=True))
        if data.size and (resized := [name for name, header in files.items() if header.size != data.size]):
            which = f": {listed(resized)}" if len(resized) < len(ids) / 2 else ""
            sides = "{}×{} (height × width)".format(*data.size)
            self.notes.append(f"{_RESIZED[self.resize]} {counted(len(resized), 'image')} to {sides}{which}.")
        if by_model and not data.colour and (greyed := [name for name in ids if files[name].may_have_colour]):
            self.notes.append(f"Read {counted(len(greyed), 'colour file')} in grey, for the model: {listed(greyed)}.")
        if stacks := [name for name, header in files.items() if header.has_more_frames]:
            self.notes.append(f"Read only the first frame of {counted(len(stacks), 'file')}: {listed(stacks)}.")
        if cut := [name for name, header in files.items() if header.loses_bits]:
            self.notes.append(
                f"Read only 8 bits of the deeper colour in {counted(len(cut), 'file')}: {listed(cut)}. "
                "Saved as PNG, they keep all 16."
            )

    def _size(self, headers: list[Header], trained: Schema | None) -> Size | None:
        if trained:
            return trained.shape[1], trained.shape[2]
        if self.image_size is None:
            return None if self.has_transform else default_size([header.size for header in headers])
        if len(sides := np.ravel(self.image_size)) not in {1, 2} or sides.min() < 1:
            raise InputError(f"The image size must be one or two numbers above 0, not {self.image_size}.")
        limits.check(int(sides.max()), limits.IMAGE_SIDE, "The image size", "pixels a side", "Choose a smaller one.")
        return int(sides[0]), int(sides[-1])

    def _compare_with(self, trained: Schema) -> None:
        if trained.shape[0] not in {1, 3}:
            raise InputError(f"The model takes images of {trained.shape[0]} channels, and files give 1 or 3.")
        if not trained.unit_pixels:
            self.notes.append(f"The pixels of {self.path} run from 0 to 1, and the model's training pixels may not.")

    def _pixel_range(self, paths: list[Path], ids: list[str], headers: list[Header]) -> tuple[float, float] | None:
        """Return one range for all images of floats or wide integers, or None if each kind keeps its usual one."""
        indices = [index for index, header in enumerate(headers) if header.type not in WHITE]
        if not indices:
            return None if self.pixel_range is None else (self.pixel_range[0], self.pixel_range[1])
        names = np.array(ids)[indices]
        ranges = np.array([pixels.value_range(paths[index]) for index in tracked(indices, "Finding the pixels' range")])
        if not (finite := np.isfinite(ranges).all(axis=1)).all():
            raise InputError(f"{self.path}: there are NaN or infinite pixels in {listed(names[~finite].tolist())}.")
        if self.pixel_range is not None:
            black, white = map(float, self.pixel_range)
            if clipped := names[(ranges[:, 0] < black) | (ranges[:, 1] > white)].tolist():
                self.notes.append(f"Clipped pixels outside {black:g} to {white:g} in {listed(clipped)}.")
            return black, white
        usual = np.array([pixels.usual_white(headers[index].type) for index in indices])
        black, white = min(0.0, float(ranges.min())), float(ranges.max())
        if black == 0 and (ranges[:, 1] <= usual).all() and not 0 < white < _FAINT:
            return (black, float(usual[0])) if (usual == usual[0]).all() else None
        white = white if white > black else 0.0
        self.notes.append(
            f"Took {black:g} as black and {white:g} as white in {counted(len(names), 'file')} of floats or wide "
            f"integers: {listed(names.tolist())}. --pixel-range sets other values."
        )
        return black, white
