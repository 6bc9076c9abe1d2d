"""A user's table."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, TypeAlias, get_args

from qnbmf.datamodules.files import FileDataModule
from qnbmf.datamodules.samples import Source
from qnbmf.datamodules.table.reading import MAX_WORDS, WORD_PATTERN, Form, Request
from qnbmf.errors import InputError, check_at_least
from qnbmf.schema import Schema

if TYPE_CHECKING:
    import pandas as pd

Layout: TypeAlias = Literal["wide", "long", "baskets", "transposed"]
Absent: TypeAlias = Literal["zero", "missing"]
Decimal: TypeAlias = Literal[".", ","]


class TableDataModule(FileDataModule):
    """A datamodule for a table, such as `TableDataModule("sales.csv", label_column="churn")`.

    It reads CSV, TSV, xlsx, Parquet, .h5ad and Matrix Market files, and 10x and Parquet folders. `from_frame` reads a
    data frame in the same way. Whatever you leave out, such as the separator or the column of IDs, is found from the
    file, and `notes` then says what was assumed.

    Give a column by its name, or by its number counted from 1. For a trained model, columns are matched by name.

    Args:
        path: The file or folder.
        layout: How the table is arranged. "wide" has a row for each sample, and "transposed" a column. "long" has a
            row for each value, such as customer, item and quantity. "baskets" lists one sample's items on each line.
            Long tables and baskets are kept as sparse matrices.
        id_column: The column that names each sample.
        label_column: The column that holds each sample's class.
        categories: Columns whose values are names. Each value becomes a feature of 0 and 1, called "column=value". A
            category that is not named here keeps only its 30 commonest values, and the others share one feature.
        numeric: Columns to read as amounts, even if they look like codes or dates.
        ignore: Columns to set aside. For baskets and matrices, the features to leave out.
        group: A column such as a patient's ID. Samples with the same value in it stay in one split.
        feature_column: In a long table, the column that names each row's feature. For baskets, the column that holds
            lists such as "tea, jam".
        value_column: In a long table, the column of values.
        absent: What it means if a long table has no row for a sample and a feature. By default, the value is
            "missing" in a table of ratings, and else "zero".
        returns: Whether a long table's negative values are returned goods. They are then subtracted from what the
            same customer bought of the item, down to zero. By default they are, if the columns' names speak of
            quantities, or of customers and items.
        text_column: A column of raw text. The counts of its words become the features.
        max_words: How many of the commonest words to keep.
        word_pattern: A regular expression that matches one word, in the syntax of the `regex` package.
        row_names: For a matrix of bare numbers, a file with the name of one row on each line.
        column_names: For a matrix of bare numbers, a file with the name of one column on each line.
        header: Whether the first row names the columns.
        separator: What stands between the cells, such as ";", "::" or "tab".
        decimal: The decimal mark.
        usual_decimal: A separator and a decimal mark, such as (";", ","). A file with that separator gets that mark if
            its own numbers leave a doubt. Checkpoints use it to read new files like the training file.
        encoding: The encoding of a text file that is neither Unicode nor Windows-1252.
        sheet: The sheet of a workbook to read. By default, the first that holds a table.
        layer: The matrix of an .h5ad file to read: a layer's name, or "raw". By default, X.
        labelled: Whether to read labels. New samples may have none.
        allow_negative: Whether values may be negative. By default they may, unless the model cannot take them.

    Attributes:
        annotations: After reading, a data frame of the columns that were set aside, with a row for each sample in the
            file's order.
        form: What the file turned out to be: "wide", "long", "baskets", "words" or "matrix". A transposed table counts
            as "wide". "matrix" stands for .h5ad, Matrix Market, 10x, and bare numbers with files of names.
        category_features: For each category column, the indices of the features that stand for its values.
    """

    def __init__(
        self,
        path: str | Path,
        *,
        layout: Layout | None = None,
        id_column: str | int | None = None,
        label_column: str | int | None = None,
        categories: Sequence[str | int] = (),
        numeric: Sequence[str | int] = (),
        ignore: Sequence[str | int] = (),
        group: str | int | None = None,
        feature_column: str | int | None = None,
        value_column: str | int | None = None,
        absent: Absent | None = None,
        returns: bool | None = None,
        text_column: str | int | None = None,
        max_words: int = MAX_WORDS,
        word_pattern: str = WORD_PATTERN,
        row_names: str | None = None,
        column_names: str | None = None,
        header: bool | None = None,
        separator: str | None = None,
        decimal: Decimal | None = None,
        usual_decimal: Sequence[str] | None = None,
        encoding: str | None = None,
        sheet: str | None = None,
        layer: str | None = None,
        labelled: bool = True,
        allow_negative: bool | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(path, **settings)
        for name, value, kind in [
            ("layout", layout, Layout),
            ("absent", absent, Absent),
            ("decimal", decimal, Decimal),
        ]:
            if value not in {None, *get_args(kind)}:
                raise InputError(f"{name} must be one of {get_args(kind)}, not {value!r}.")
        self.id_column, self.label_column, self.group, self.feature_column, self.value_column, self.text_column = (
            None if name is None else str(name)
            for name in (id_column, label_column, group, feature_column, value_column, text_column)
        )
        self.categories, self.numeric, self.ignore = (
            (names,) if isinstance(names, str) else tuple(map(str, names)) for names in (categories, numeric, ignore)
        )
        self.layout, self.absent, self.header, self.labelled = layout, absent, header, labelled
        self.separator, self.decimal, self.usual_decimal = separator, decimal, usual_decimal
        self.encoding, self.sheet, self.allow_negative = encoding, sheet, allow_negative
        self.row_names, self.column_names = (None if name is None else str(name) for name in (row_names, column_names))
        self.max_words, self.word_pattern, self.layer, self.returns = max_words, word_pattern, layer, returns
        check_at_least(1, max_words=max_words)
        self.annotations: pd.DataFrame | None = None
        self.form: Form = "wide"
        self.category_features: dict[str, list[int]] = {}
        self._frame: pd.DataFrame | None = None

    @classmethod
    def from_frame(cls, frame: "pd.DataFrame", **arguments: Any) -> Self:
        """Return the datamodule of a data `frame`, whose columns get the roles that they would get in a file.

        `arguments` are those of the class, without `path`. An index other than 0, 1, 2 names the samples.
        """
        datamodule = cls("The data frame", **arguments)
        datamodule._frame = frame
        return datamodule

    def read(self, trained: Schema | None) -> Source:
        from qnbmf.datamodules.table.source import read_source  # pandas and pyarrow are slow to import.

        given: dict[str, Any] = vars(self) | {"trained": trained}
        given["allow_negative"] = self.allows_negative(self.allow_negative)
        given["labelled"] = self.labelled and (trained is None or trained.classes > 0)
        request = Request(**{field.name: given[field.name] for field in dataclasses.fields(Request)})
        source, table = read_source(self.path, request, self._frame)
        self.notes, self.annotations, self.reading = table.notes, table.annotations, table.reading
        self.form, self.category_features = table.form, table.category_features
        return source
