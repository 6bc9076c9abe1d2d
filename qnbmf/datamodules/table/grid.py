"""The cells of a file, whatever its format."""

import dataclasses
import functools
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from qnbmf.datamodules.table.numbers import BLANKS, NUMBER, compute, decimal_mark, matches, number_text, read_numbers
from qnbmf.datamodules.table.reading import Request
from qnbmf.datamodules.wording import counted, listed, quoted
from qnbmf.errors import InputError


class Cells:
    """All cells of a file, column after column.

    Attributes:
        name: The file, for messages.
        texts: Empty where the file stores a number as such. Whole columns of those may be left off the end.
        lines, lengths: Each row's number in the file, and how many cells it has there.
        numbers, kinds: Each cell's value or NaN, and its kind. `stored` gives the values of cells without text.
        mark: The decimal mark, as `decimal_mark` returns it.
        notes: What was assumed, what was dropped, and why.
    """

    def __init__(
        self,
        name: str,
        texts: pa.Array,
        lines: NDArray[Any],
        request: Request,
        stored: NDArray[np.float64] | None = None,
        separator: str | None = None,
    ) -> None:
        self.name, self.texts, self.lines, self.separator = name, texts, lines, separator
        self.mark = request.decimal or decimal_mark(texts, len(lines), separator, request.usual_decimal)
        self.numbers, self.kinds = read_numbers(texts, self.mark)
        if stored is not None:
            kinds, written = ~np.isnan(stored) * np.int8(NUMBER), np.flatnonzero(self.kinds)
            stored[written], kinds[written] = self.numbers[written], self.kinds[written]
            self.numbers, self.kinds = stored, kinds
        self.lengths = np.full(len(lines), len(self.kinds) // len(lines))
        self.notes: list[str] = []

    def grid(self) -> "Grid":
        """Return the rows that hold anything, in the file's order."""
        rows = np.flatnonzero(self.kinds.reshape(-1, len(self.lines)).any(axis=0))
        if not len(rows):
            raise InputError(f"{self.name} is empty.")
        rows = rows[np.argsort(self.lines[rows], kind="stable")]
        if empty := int(np.maximum(np.diff(self.lines[rows]) - 1, 0).sum()):
            self.notes.append(f"Skipped {counted(empty, 'empty row')}.")
        return Grid(self, rows, np.arange(0, len(self.kinds), len(self.lines)))


@dataclasses.dataclass(eq=False)
class Grid:
    """Some rows and columns of a `file`. The index of the cell in row i and column j is `rows[i] + columns[j]`."""

    file: Cells
    rows: NDArray[Any]
    columns: NDArray[Any]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, chosen: Any) -> "Grid":
        """Return the `chosen` rows, or rows and columns. One row or column is still a grid."""
        rows, columns = chosen if isinstance(chosen, tuple) else (chosen, slice(None))
        return Grid(self.file, np.atleast_1d(self.rows[rows]), np.atleast_1d(self.columns[columns]))

    def transposed(self) -> "Grid":
        return Grid(self.file, self.columns, self.rows)

    @functools.cached_property
    def kinds(self) -> NDArray[np.int8]:
        return self._gather(self.file.kinds)

    def numbers(self) -> NDArray[np.float64]:
        return self._gather(self.file.numbers)

    def _gather(self, values: NDArray[Any]) -> NDArray[Any]:
        block, step = np.empty((len(self), len(self.columns)), values.dtype), 1 + 2**15 // max(1, len(self.columns))
        for start in range(0, len(self), step):  # In pieces whose indices fit into the processor's cache.
            indices = self.rows[start : start + step, None] + self.columns
            values.take(indices, out=block[start : start + step], mode="clip")
        return block

    def _written(self) -> pa.Array:
        cells, texts = np.add.outer(self.rows, self.columns).ravel(), self.file.texts
        return texts.take(pa.array(cells, mask=cells >= len(texts))).fill_null("")

    def match(self, pattern: str) -> NDArray[np.bool_]:
        """Return whether `pattern` is all that is written in each cell."""
        return matches(self._written(), pattern).reshape(len(self), -1)

    def text(self) -> NDArray[Any]:
        """Return the trimmed text of each cell."""
        texts, codes = self.encoded()
        return texts[codes].reshape(len(self), len(self.columns))

    def encoded(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return the distinct texts in order of appearance, and each cell's index among them, row after row."""
        encoded = self._written().dictionary_encode()
        texts, codes = compute.utf8_trim(encoded.dictionary, BLANKS), encoded.indices.to_numpy().copy()
        stored = np.flatnonzero(matches(texts, "")[codes])
        indices, numbers = pd.factorize(
            self.numbers().ravel()[stored] if len(stored) else np.empty(0), use_na_sentinel=False
        )
        codes[stored] = len(texts) + indices
        merged = pa.concat_arrays([texts, pa.array(map(number_text, numbers.tolist()), texts.type)]).dictionary_encode()
        codes, used = pd.factorize(merged.indices.to_numpy()[codes])
        return merged.dictionary.take(used).to_numpy(zero_copy_only=False), codes

    def distinct(self, exact: bool = False, source: str | None = None) -> tuple[list[str], NDArray[Any]]:
        """Return the `encoded` cells, with -1 for an empty one. Unless `exact`, their spellings are `unified`."""
        texts, codes = self.encoded()
        if not exact:
            return unified(texts, codes, source, self.file.notes)
        return texts[texts != ""].tolist(), np.where(texts != "", (texts != "").cumsum() - 1, -1)[codes]


def unified(texts: Any, codes: NDArray[Any], source: str | None, notes: list[str]) -> tuple[list[str], NDArray[Any]]:
    """Give `texts[codes]` that share a `name_key` their commonest spelling, with a note if they have a `source`."""
    texts = [_undressed(unicodedata.normalize("NFC", text)) for text in texts]
    keys = [name_key(text) for text in texts]
    spelt = {
        keys[index]: texts[index] for index in np.argsort(-np.bincount(codes, minlength=len(keys)), kind="stable")[::-1]
    }
    if source and (merged := [(text, spelt[key]) for text, key in zip(texts, keys, strict=True) if text != spelt[key]]):
        more = f", and {len(merged) - 1:,} more spellings likewise" if len(merged) > 1 else ""
        notes.append(f"Read {quoted(merged[0][0])} as {quoted(merged[0][1])} in {source}{more}.")
    indices, names = pd.factorize(np.array([spelt[key] or None for key in keys], object))
    return names.tolist(), indices[codes]


def _undressed(text: str) -> str:
    """Return a whole number that was saved as a float, "2.0" or "2.0e+00", as "2"."""
    saved_as_float = re.fullmatch(r"\d{1,15}([.,]00?|(\.\d+)?[eE]\+0?\d|\.0{4,})", text)
    return str(int(number)) if saved_as_float and (number := float(text.replace(",", "."))).is_integer() else text


def name_key(text: str) -> str:
    """Return what two spellings of a name share. Letter case counts in codes such as "a", "Co" or "x7Ab"."""
    text = unicodedata.normalize("NFKC", text)
    is_code = len(text) <= 2 or (text.isalnum() and not text.isalpha())
    return text if is_code else " ".join(text.casefold().split()).removesuffix(".")


def distinct_names(titles: list[str], notes: list[str]) -> list[str]:
    """Return a name for each column: its title, numbered if it is taken, or "column 3" if it has none."""
    names, seen, repeated = [], Counter[str](), []
    for column, title in enumerate(titles):
        name = plain = " ".join(unicodedata.normalize("NFC", title).split()) or f"column {column + 1}"
        while seen[name]:
            seen[plain] += 1
            name = f"{plain} ({seen[plain]})"
        seen[name] += 1
        names.append(name)
        if name != plain:
            repeated.append(name)
    if repeated:
        notes.append(f"Numbered the columns that share a name: {listed(repeated)}.")
    return names


def indices_among(names: Collection[str], known: Sequence[str]) -> NDArray[np.int32]:
    """Return the index of each of `names` in `known`, or -1."""
    exact = {name: index for index, name in enumerate(known)}
    loose = {} if exact.keys() >= {*names} else {name_key(name): index for index, name in enumerate(known)}
    return np.array([exact[name] if name in exact else loose.get(name_key(name), -1) for name in names], np.int32)


def ignored_among(ignored: Sequence[str], names: Sequence[str], source: str, notes: list[str]) -> NDArray[np.int32]:
    """Return the indices among `names` of the features that are to be `ignored`."""
    if (indices := indices_among(ignored, names if ignored else ())).min(initial=0) < 0:
        raise InputError(f"{source} has no feature {quoted(ignored[int(indices.argmin())])} to --ignore.")
    if ignored:
        notes.append(f"Set features aside as asked: {listed(ignored)}.")
    return indices
