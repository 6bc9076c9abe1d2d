"""Folders of images."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from qnbmf.datamodules.files import FileDataModule
from qnbmf.datamodules.image_reader import CACHE_MB, ImageReader
from qnbmf.datamodules.resizing import Resize
from qnbmf.datamodules.samples import Source
from qnbmf.schema import Schema


class ImageFolderDataModule(FileDataModule):
    """A datamodule for a folder of images, such as `ImageFolderDataModule("pets", image_size=64)`.

    Subfolders name the classes, as in `pets/cat/1.jpg`. They may lie inside folders called `train`, `val` and `test`,
    which are then the splits. Images without subfolders have no labels. Pixels run from 0 to 1, whatever their bit
    depth, and a sample's ID is its path inside the folder. The folder may be larger than memory.

    Args:
        path: The folder, or a single image.
        image_size: The size to which all images are brought: one side of a square, or a height and a width. By
            default, it is the images' median size, shrunk to at most 64 on its longer side, and a `transform` gets
            each image at its own size. For a trained model, the model's size is always used.
        colour: Whether samples have three channels. By default they do if any image has colour, or if there is a
            `transform`.
        group: A regular expression that finds a sample's group, such as a patient, in its path. The group is what the
            first parentheses match, or else the whole match. All samples of a group stay in one split.
        labelled: Whether the subfolders name classes and splits. If not, all images form one set without labels.
        resize: What to do with an image of another aspect ratio: "stretch" it, "crop" its centre, or "pad" it with
            black.
        pixel_range: The values that mean black and white in images of floats, or of signed or 32-bit integers. By
            default, they are found from all such images.
        cache_mb: The megabytes of resized images to keep in memory. The others are decoded again for each batch.
    """

    def __init__(
        self,
        path: str | Path,
        image_size: int | Sequence[int] | None = None,
        colour: bool | None = None,
        group: str | None = None,
        labelled: bool = True,
        resize: Resize = "stretch",
        pixel_range: Sequence[float] | None = None,
        cache_mb: float = CACHE_MB,
        **settings: Any,
    ) -> None:
        super().__init__(path, **settings)
        self.image_size, self.colour, self.group, self.labelled = image_size, colour, group, labelled
        self.resize, self.pixel_range, self.cache_mb = resize, pixel_range, cache_mb
        self._reader()  # It refuses bad arguments.

    def native_size(self) -> int:
        """Return the median shorter side of the files, in pixels. It reads some headers, and needs no `setup`."""
        return self._reader().native_size()

    def read(self, trained: Schema | None) -> Source:
        reader = self._reader()
        source = reader.read(trained)
        self.notes, self.reading = reader.notes, reader.reading
        return source

    def _reader(self) -> ImageReader:
        return ImageReader(
            self.path,
            self.image_size,
            self.colour,
            self.group,
            self.labelled,
            self.resize,
            self.pixel_range,
            self.cache_mb,
            has_transform=self.transform is not None,
            groups_copies=self.groups_copies,
        )

    def restore(self, state: dict[str, Any]) -> bool:
        saved, changed = state.get("reading", {}), super().restore(state)
        for name in ("resize", "pixel_range"):
            if saved.get(name):
                changed |= saved[name] != self.reading.get(name)
                setattr(self, name, saved[name])
        return changed
