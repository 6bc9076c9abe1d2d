"""The datamodule for a plain path, and the options that say how to read it."""

import argparse
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from qnbmf.errors import InputError

if TYPE_CHECKING:
    from qnbmf.datamodules import DataModule

_ONE: dict[str, Any] = {"metavar": "COLUMN"}
_MANY = _ONE | {"nargs": "+", "action": "extend"}
_COUNT = {"type": int, "metavar": "N"}
_FILE = {"metavar": "FILE"}
_SWITCH = {"action": argparse.BooleanOptionalAction}

# For each kind of data: each argument of its datamodule, with its option, its help and how it is parsed.
_OPTIONS: dict[str, dict[str, tuple[str, str, dict[str, Any]]]] = {
    "TableDataModule": {
        "layout": (
            "--layout",
            "found from the file by default",
            {"choices": ["wide", "long", "baskets", "transposed"]},
        ),
        "id_column": ("--id", "the column that names each sample", _ONE),
        "label_column": ("--label", "the column of classes", _ONE),
        "categories": ("--category", "columns whose values are names: each value becomes a feature", _MANY),
        "numeric": ("--numeric", "columns to read as amounts, whatever they look like", _MANY),
        "ignore": ("--ignore", "columns to set aside", _MANY),
        "feature_column": ("--feature", "in a long table, the column that names each feature", _ONE),
        "value_column": ("--value", "in a long table, the column of values", _ONE),
        "absent": ("--absent", "what a pair means that a long table lacks", {"choices": ["zero", "missing"]}),
        "returns": ("--returns", "whether a long table's negative values are returns, to subtract down to 0", _SWITCH),
        "text_column": ("--text", "a column of raw text, whose words become the features", _ONE),
        "max_words": ("--max-words", "how many of the commonest words to keep; 5000 by default", _COUNT),
        "row_names": ("--row-names", "for a matrix of bare numbers, a file that names its rows", _FILE),
        "column_names": ("--column-names", "a file that names its columns", _FILE),
        "header": ("--header", "whether the table begins with the names of its columns", _SWITCH),
        "separator": ("--separator", "what stands between cells, such as ';', '::' or 'tab'", {"metavar": "TEXT"}),
        "decimal": ("--decimal", "the decimal mark", {"choices": [".", ","], "metavar": "MARK"}),
        "encoding": ("--encoding", "the text's encoding, such as cp1251 or shift_jis", {"metavar": "NAME"}),
        "sheet": ("--sheet", "the sheet of a workbook", {"metavar": "NAME"}),
        "layer": ("--layer", "the matrix of an .h5ad file: a layer, or raw; X by default", {"metavar": "NAME"}),
    },
    "ImageFolderDataModule": {
        "image_size": ("--image-size", "one side, or height and width", {"type": int, "nargs": "+", "metavar": "N"}),
        "resize": (
            "--resize",
            "how an image of another shape comes to the size",
            {"choices": ["stretch", "crop", "pad"]},
        ),
        "pixel_range": (
            "--pixel-range",
            "black and white, for images of floats",
            {"type": float, "nargs": 2, "metavar": "N"},
        ),
        "colour": ("--colour", "whether to keep colour; by default, if any image has some", _SWITCH),
    },
    "NumpyDataModule": {
        "nan_is_missing": ("--missing", "read NaN as a missing cell", {"action": "store_true", "default": None}),
    },
}
_TITLES = {"TableDataModule": "tables", "ImageFolderDataModule": "images", "NumpyDataModule": "NumPy files"}


def add_data_options(parser: argparse.ArgumentParser, training: Any = None) -> None:
    """Add the options that `open_data` reads, and `--scale`, which is also the models' `scaling`.

    Those that bear on training go into the group `training`, if there is one.
    """
    (training or parser).add_argument(
        "--scale",
        default="auto",
        choices=["auto", "max", "columns", "rows", "log", "minmax", "standard", "centred", "none"],
        help="how values are scaled: rows looks at each sample's mix alone, and minmax takes negative values",
    )
    (training or parser).add_argument(
        "--group",
        help="keeps each group, such as a patient, in one split: a table's column, or a regular expression that "
        "finds the group in an image's path",
    )
    for kind, options in _OPTIONS.items():
        group = parser.add_argument_group(f"reading {_TITLES[kind]}")
        for name, (flag, summary, parsing) in options.items():
            group.add_argument(flag, dest=name, help=summary, **parsing)


def open_data(path: str | Path, options: argparse.Namespace, **settings: Any) -> "DataModule":
    """Return the datamodule for a table, a folder of images or a NumPy file. `settings` are those of `DataModule`."""
    from qnbmf import datamodules
    from qnbmf.datamodules.new_samples import datamodule_for

    kind = datamodule_for(Path(path))
    given = {name: value for name, value in vars(options).items() if value is not None}
    foreign = [
        flag for other in _OPTIONS.keys() - {kind} for name, (flag, *_) in _OPTIONS[other].items() if name in given
    ]
    if foreign := foreign + (["--group"] if "group" in given and kind == "NumpyDataModule" else []):
        raise InputError(f"{min(foreign)} does not apply to {_TITLES[kind]}, such as {path}.")
    arguments = {name: given[name] for name in [*_OPTIONS[kind], "group"] if name in given}
    if kind != "ImageFolderDataModule":
        by_kind = "kind" in given and options.scale == "auto"  # The kind of data then decides.
        arguments["allow_negative"] = by_kind or given.get("scale") in {"minmax", "standard", "centred"}
    return getattr(datamodules, kind)(str(path), **arguments | settings)


def data_arguments(path: Path, checkpoint: dict[str, Any]) -> list[str]:
    """Return the options that make `qnbmf predict` read `path` as the training data of `checkpoint` was read."""
    from qnbmf.datamodules import new_samples

    return ["--data=" + json.dumps(new_samples.data_arguments(path, checkpoint))]
