"""Reading new samples as a model's training data was read, without importing Lightning."""

import dataclasses
from pathlib import Path
from typing import Any

from qnbmf.datamodules.bad_cells import check_source
from qnbmf.datamodules.image_formats import SUFFIXES
from qnbmf.datamodules.numpy_files import read_numpy
from qnbmf.datamodules.samples import NewCategories, Samples
from qnbmf.datamodules.table.reading import Request
from qnbmf.errors import InputError
from qnbmf.schema import Schema

# The arguments that a checkpoint may set. It is a file from elsewhere, so it gets no say in any other.
_STORED = {
    "TableDataModule": {field.name for field in dataclasses.fields(Request)} - {"trained", "allow_negative"},
    "ImageFolderDataModule": {"image_size", "colour", "resize", "pixel_range"},
    "NumpyDataModule": {"nan_is_missing"},
}
# How versions up to 0.2 read every table. Their checkpoints do not state these arguments.
_TABLE_READING_0_2 = {"returns": False, "word_pattern": r"[\p{L}\p{N}_]{2,}"}


@dataclasses.dataclass(frozen=True)
class NewSamples:
    """What `read_new` found.

    Attributes:
        samples: All samples, or only the test split of a NumPy file that has one.
        schema: Their form, which is the model's, except that either may have missing cells.
        notes: Sentences on what was assumed, what was dropped, and why. They include those of `new_categories`.
        new_categories: An entry for each of a table's columns that has values which the model never saw.
    """

    samples: Samples
    schema: Schema
    notes: list[str]
    new_categories: tuple[NewCategories, ...]


def read_new(path: str | Path, checkpoint: dict[str, Any], schema: Schema, allow_negative: bool) -> NewSamples:
    """Read a table, a folder of images, one image or a NumPy file as the training data of `checkpoint` was read.

    Args:
        path: The file or folder.
        checkpoint: What `qnbmf.checkpoints.read` returned.
        schema: The trained model's schema. A table's columns are matched to it by name, and images are resized to it.
        allow_negative: Whether the model takes negative values. If not, the error names the first such cell.
    """
    described = data_arguments(Path(path), checkpoint)
    arguments = described["init_args"]
    name = arguments.pop("path")
    notes: list[str] = []
    if described["class_path"] == "TableDataModule":
        from qnbmf.datamodules.table.source import read_source  # Each reader's libraries are slow to import.

        source, table = read_source(name, Request(**arguments, allow_negative=allow_negative, trained=schema))
        notes = table.notes
    elif described["class_path"] == "ImageFolderDataModule":
        from qnbmf.datamodules.image_reader import ImageReader

        reader = ImageReader(name, **arguments)
        source, notes = reader.read(schema), reader.notes
    else:
        source = read_numpy(name, schema, notes, **arguments, allow_negative=allow_negative)
    check_source(source, name, training=False)
    samples = source.samples if source.test is None else source.test
    return NewSamples(samples, source.schema, notes, source.new_categories)


def data_arguments(path: Path, checkpoint: dict[str, Any]) -> dict[str, Any]:
    """Return the `data` section of a config that reads `path` as the training data of `checkpoint` was read."""
    kind = datamodule_for(path)
    saved = checkpoint.get(kind, {}).get("reading", {})
    arguments = {name: value for name, value in saved.items() if name in _STORED[kind]}
    if kind == "TableDataModule" and saved:
        arguments = _TABLE_READING_0_2 | arguments
    if kind != "NumpyDataModule":
        arguments["labelled"] = False  # New samples may have no class yet, or one that the model never saw.
    return {"class_path": kind, "init_args": arguments | {"path": str(path)}}


def datamodule_for(path: Path) -> str:
    """Return the name of the datamodule that reads `path`."""
    if path.suffix.lower() in {".npy", ".npz"}:
        return "NumpyDataModule"
    if not (path := path.expanduser()).exists():
        raise InputError(f"There is no file or folder {path}.")
    if path.is_dir():
        from qnbmf.datamodules.table.formats import is_table_folder

        return "TableDataModule" if is_table_folder(path) else "ImageFolderDataModule"
    return "ImageFolderDataModule" if path.suffix.lower() in SUFFIXES else "TableDataModule"
