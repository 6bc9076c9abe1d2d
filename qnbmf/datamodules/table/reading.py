"""What the reader is asked for, and what it returns."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from numpy.typing import NDArray

from qnbmf.datamodules.samples import NewCategories
from qnbmf.schema import Schema

if TYPE_CHECKING:
    import pandas as pd

MAX_WORDS = 5000
# Two or more letters or digits with their vowel signs and joiners, or one letter of a script that has no capitals.
WORD_PATTERN = r"[\p{L}\p{N}_][\p{L}\p{M}\p{N}_\u200c\u200d]+|\p{Lo}"
Form: TypeAlias = Literal["wide", "long", "baskets", "words", "matrix"]


@dataclass(frozen=True)
class Request:
    """The arguments of `TableDataModule`, and the schema of a model that is `trained`."""

    layout: str | None = None
    id_column: str | None = None
    label_column: str | None = None
    categories: Sequence[str] = ()
    numeric: Sequence[str] = ()
    ignore: Sequence[str] = ()
    group: str | None = None
    feature_column: str | None = None
    value_column: str | None = None
    absent: str | None = None
    returns: bool | None = None
    text_column: str | None = None
    max_words: int = MAX_WORDS
    word_pattern: str = WORD_PATTERN
    row_names: str | None = None
    column_names: str | None = None
    header: bool | None = None
    separator: str | None = None
    decimal: str | None = None
    usual_decimal: Sequence[str] | None = None
    encoding: str | None = None
    sheet: str | None = None
    layer: str | None = None
    labelled: bool = True
    allow_negative: bool = True
    trained: Schema | None = None

    @property
    def known_features(self) -> tuple[str, ...]:
        """The features that the table must be brought to, if any."""
        return self.trained.feature_names if self.trained else ()


@dataclass
class Table:
    """Samples as they were read.

    Attributes:
        data: Dense or CSR, shape (samples, features), with NaN for a missing cell.
        reading: The arguments with which to read another file alike.
        observed: Where the entries that a sparse matrix lacks are missing: those that it has.
        annotations: The columns that are no features, with a row for each sample.
        notes: What was guessed, merged or dropped, and why.
        new_categories: As in `Source`.
        form, category_features: As in `TableDataModule`.
    """

    data: Any
    features: Sequence[str]
    reading: dict[str, Any] = field(default_factory=dict)
    ids: NDArray[Any] | None = None
    labels: NDArray[Any] | None = None
    groups: NDArray[Any] | None = None
    observed: Any = None
    annotations: "pd.DataFrame | None" = None
    notes: list[str] = field(default_factory=list)
    form: Form = "wide"
    category_features: dict[str, list[int]] = field(default_factory=dict)
    new_categories: list[NewCategories] = field(default_factory=list)
