"""The datamodule for a plain path, and the options that say how to read it."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from qnbmf.errors import InputError

if TYPE_CHECKING:
    from qnbmf.datamodules import DataModule

_ONE: dict[str, Any] = {"metavar": "COLUMN"}
_MANY = _ONE | {"nargs": "+", "action": "extend"}
_COUNT: dict[str, Any] = {"type": int, "metavar": "N"}
_FILE: dict[str, Any] = {"metavar": "FILE"}
_SWITCH: dict[str, Any] = {"action": argparse.BooleanOptionalAction}


class _Option:
    """An option's flag, its help, and the further arguments of `add_argument`."""

    def __init__(self, flag: str, summary: str, **parsing: Any) -> None:
        self.flag, self.summary, self.parsing = flag, summary, parsing


# For each datamodule, the option that sets each of its arguments.
_OPTIONS = {
    "TableDataModule": {
        "layout": _Option(
            "--layout",
            "how the table is arranged. wide has a row for each sample, and transposed a column. long has a row for "
            "each value, such as customer, item and quantity. baskets lists one sample's items on each line. By "
            "default, the layout is found from the file",
            choices=["wide", "long", "baskets", "transposed"],
        ),
        "id_column": _Option("--id", "the column that names each sample", **_ONE),
        "label_column": _Option("--label", "the column that holds each sample's class. It is never a feature", **_ONE),
        "categories": _Option(
            "--category", "columns whose values are names, such as regions. Each value becomes a feature", **_MANY
        ),
        "numeric": _Option("--numeric", "columns to read as amounts, even if they look like codes or dates", **_MANY),
        "ignore": _Option("--ignore", "columns to keep out of the fit. They can still describe the parts", **_MANY),
        "feature_column": _Option(
            "--feature", "in a long table, the column that names each row's feature, such as the item", **_ONE
        ),
        "value_column": _Option("--value", "in a long table, the column of values, such as the quantity", **_ONE),
        "absent": _Option(
            "--absent",
            "what it means if a long table has no row for a sample and a feature: zero, as for an item that was not "
            "bought, or missing, as for a film that was not rated; by default, missing for ratings and else zero",
            choices=["zero", "missing"],
        ),
        "returns": _Option(
            "--returns",
            "in a long table, subtract negative values from what the same customer bought of the item, down to zero. "
            "By default, this is done for quantities",
            **_SWITCH,
        ),
        "text_column": _Option("--text", "a column of raw text. The counts of its words become the features", **_ONE),
        "max_words": _Option("--max-words", "how many of the commonest words to keep; by default, 5000", **_COUNT),
        "row_names": _Option("--row-names", "for a matrix of bare numbers, a file with a name for each row", **_FILE),
        "column_names": _Option(
            "--column-names", "for a matrix of bare numbers, a file with a name for each column", **_FILE
        ),
        "header": _Option(
            "--header", "whether the first row names the columns; by default, it is found from the file", **_SWITCH
        ),
        "separator": _Option(
            "--separator",
            "what stands between the cells, such as ';', '::' or 'tab'; by default, it is found from the file",
            metavar="TEXT",
        ),
        "decimal": _Option(
            "--decimal",
            "the decimal mark, a point or a comma; by default, it is found from the file",
            choices=[".", ","],
            metavar="MARK",
        ),
        "encoding": _Option(
            "--encoding",
            "the encoding of a file that is neither Unicode nor Windows-1252, such as cp1251 or shift_jis",
            metavar="NAME",
        ),
        "sheet": _Option(
            "--sheet", "the sheet of a workbook to read; by default, the first that holds a table", metavar="NAME"
        ),
        "layer": _Option(
            "--layer", "the matrix of an .h5ad file to read: a layer's name, or raw; by default, X", metavar="NAME"
        ),
    },
    "ImageFolderDataModule": {
        "image_size": _Option(
            "--image-size",
            "the size in pixels to which all images are brought: one number for a square, or a height and a width",
            nargs="+",
            **_COUNT,
        ),
        "resize": _Option(
            "--resize",
            "what to do with an image of another aspect ratio: stretch it, crop its centre, or pad it with black; by "
            "default, it is stretched",
            choices=["stretch", "crop", "pad"],
        ),
        "pixel_range": _Option(
            "--pixel-range",
            "the values that mean black and white in images of floats; by default, they are found from the images",
            type=float,
            nargs=2,
            metavar="N",
        ),
        "colour": _Option(
            "--colour", "whether to read the images in colour; by default, they are if any has colour", **_SWITCH
        ),
    },
    "NumpyDataModule": {
        "nan_is_missing": _Option(
            "--missing", "read NaN as a missing cell. Otherwise it is an error", action="store_true", default=None
        ),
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
        help="how values are scaled before the fit; by default, each named column is divided by its typical value, so "
        "that all columns count alike. max divides everything by the largest value, so that large columns count more. "
        "rows brings all samples to one size, so that only their mix counts. minmax and standard take negative values. "
        "In factorize, --exclusive and the kinds other than plain have scalings of their own",
    )
    (training or parser).add_argument(
        "--group",
        help="keeps samples that belong together, such as one patient's, on the same side of every split. For a table, "
        "name the column that tells them. For images, give a regular expression that finds the patient in a path",
    )
    for kind, options in _OPTIONS.items():
        group = parser.add_argument_group(f"reading {_TITLES[kind]}")
        for name, option in options.items():
            group.add_argument(option.flag, dest=name, help=option.summary, **option.parsing)


def open_data(path: str | Path, options: argparse.Namespace, **settings: Any) -> "DataModule":
    """Return the datamodule for a table, a folder of images or a NumPy file. `settings` are those of `DataModule`."""
    from qnbmf import datamodules
    from qnbmf.datamodules.new_samples import datamodule_for

    kind = datamodule_for(Path(path))
    given = {name: value for name, value in vars(options).items() if value is not None}
    foreign = [
        option.flag for other in _OPTIONS.keys() - {kind} for name, option in _OPTIONS[other].items() if name in given
    ]
    if foreign := foreign + (["--group"] if "group" in given and kind == "NumpyDataModule" else []):
        raise InputError(f"{min(foreign)} does not apply to {_TITLES[kind]}, such as {path}.")
    arguments = {name: given[name] for name in [*_OPTIONS[kind], "group"] if name in given}
    if kind != "ImageFolderDataModule":
        by_kind = "kind" in given and options.scale == "auto"  # The kind of data then decides.
        arguments["allow_negative"] = by_kind or given.get("scale") in {"minmax", "standard", "centred"}
    return getattr(datamodules, kind)(str(path), **arguments | settings)
