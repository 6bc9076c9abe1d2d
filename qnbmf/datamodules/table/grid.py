"""The cells of a file, whatever its format."""

import array
import functools
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from qnbmf.datamodules import limits
from qnbmf.datamodules.table.numbers import Values, compute, matches
from qnbmf.datamodules.wording import listed, quoted

Cells = NDArray[np.int32]
_PIECE = 2**20  # The cells that are Python strings at one time.
_MANY = 2**17  # The distinct texts in a piece that is mostly measurements.
_BLANKS = " \t\r\n\0\xa0\u200b\u202f\u3000\ufeff\x1a"


@dataclass(eq=False)
class Grid:
    """Rows of cells. Each distinct text is kept and parsed once, and a cell is an index into those.

    Attributes:
        name: The file, for messages.
        texts: The distinct texts, trimmed. The first is the empty one.
        floats: Numbers that the file stores as such. Their indices follow those of `texts`.
        cells: All cells, row after row.
        lengths: The number of cells in each row.
        separator, encoding: Those of a text file.
        lacks_results: Whether a workbook has formulas without a saved result. Their cells hold their text.
        notes: What was assumed, what was dropped, and why.
    """

    name: str
    texts: pa.Array
    floats: NDArray[np.float64]
    cells: Cells
    lengths: NDArray[np.int32]
    separator: str | None = None
    encoding: str = "utf-8"
    lacks_results: bool = False
    notes: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, name: str, pieces: list[pa.DictionaryArray], floats: Any, lengths: Any) -> "Grid":
        """Join `pieces` of consecutive cells, emptying the list. Each null stands for the next of `floats`."""
        sizes, indices = [len(piece.dictionary) for piece in pieces], [piece.indices for piece in pieces]
        texts, renumbered = _merged(pieces.pop(0).dictionary for _ in sizes)
        cells, start, first = np.empty(sum(map(len, indices)), np.int32), 0, 1
        for size in sizes:
            own, piece = np.append(renumbered[first : first + size], -1), indices.pop(0)
            cells[start : start + len(piece)] = own[piece.fill_null(-1).to_numpy()]
            start, first = start + len(piece), first + size
        cells[cells < 0] = len(texts) + np.arange(len(floats))
        pa.default_memory_pool().release_unused()
        return cls(name, texts, np.asarray(floats, np.float64), cells, np.asarray(lengths, np.int32))

    @classmethod
    def of_rows(cls, name: str, rows: Iterable[list[Any]], floats: Any = ()) -> "Grid":
        """Gather `rows` of texts. Each None stands for the next of `floats`."""
        pieces, cells, lengths = [], list[Any](), array.array("i")
        for row in rows:
            cells += row
            lengths.append(len(row))
            if len(cells) >= _PIECE:
                pieces.append(pa.array(cells, pa.string()).dictionary_encode())
                cells = []
                limits.check(sum(map(len, pieces)), limits.CELLS, name, "cells or more", "Use fewer rows.")
        pieces.append(pa.array(cells, pa.string()).dictionary_encode())
        return cls.of(name, pieces, floats, lengths)

    @classmethod
    def of_columns(cls, name: str, columns: list[list[pa.DictionaryArray]], rows: int) -> "Grid":
        """Join `columns`, each of which is pieces of `rows` texts in all."""
        grid = cls.of(name, [piece for column in columns for piece in column], (), np.full(rows, len(columns)))
        grid.cells = grid.cells.reshape(len(columns), rows).T.ravel()
        return grid

    @functools.cached_property
    def values(self) -> Values:
        """What each index means as a number."""
        return Values(self.texts, self.floats)

    def text(self, cells: Any) -> list[str]:
        """Return the text of each of `cells`."""
        cells = np.asarray(cells, np.int64).ravel()
        stored = cells >= len(self.texts)
        texts = self.texts.take(np.where(stored, 0, cells)).to_pylist()
        for index in np.flatnonzero(stored):
            texts[index] = repr(float(self.floats[cells[index] - len(self.texts)]))
        return texts

    def padded(self, count: int | None = None) -> Cells:
        """Return the first `count` rows, or all, as a rectangle."""
        lengths = self.lengths[:count]
        width, cells = int(lengths.max(initial=0)), self.cells[: lengths.sum()]
        if len(cells) == len(lengths) * width:
            return cells.reshape(len(lengths), width)
        limits.check(
            len(lengths) * width, limits.CELLS, self.name, "cells", "If these are baskets, pass --layout baskets."
        )
        block = np.zeros((len(lengths), width), np.int32)
        block[np.arange(width) < lengths[:, None]] = cells
        return block

    def distinct(self, cells: Cells, exact: bool = False, source: str | None = None) -> tuple[list[str], Cells]:
        """Return the distinct texts of `cells` in order of appearance, and each cell's index among them.

        Unless `exact`, spellings with one `name_key` are one text, the most common of them. If the cells' `source` is
        given, a note says so.
        """
        encoded = pa.array(cells).dictionary_encode()
        texts, indices = self.text(encoded.dictionary.to_numpy()), encoded.indices.to_numpy()
        texts = texts if exact else [_undressed(unicodedata.normalize("NFC", text)) for text in texts]
        keys = texts if exact else [name_key(text) for text in texts]
        if len(numbers := {key: number for number, key in enumerate(dict.fromkeys(keys))}) == len(texts):
            return texts, indices
        spelt = {keys[index]: texts[index] for index in np.argsort(-np.bincount(indices), kind="stable")[::-1]}
        merged = {text: spelt[key] for text, key in zip(texts, keys, strict=True) if text != spelt[key]}
        if source and merged:
            text = next(iter(merged))
            more = f", and {len(merged) - 1:,} more spellings likewise" if len(merged) > 1 else ""
            self.notes.append(f"Read {quoted(text)} as {quoted(merged[text])} in {source}{more}.")
        return [spelt[key] for key in numbers], np.array([numbers[key] for key in keys], np.int32)[indices]


def _merged(dictionaries: Iterable[pa.Array]) -> tuple[pa.Array, Cells]:
    """Return the distinct texts, and the index among them of the empty text and then of each in `dictionaries`."""
    shared, apart, is_apart = [pa.array([""], pa.large_string())], [], [np.zeros(1, bool)]
    for dictionary in dictionaries:
        texts = compute.utf8_trim(dictionary, _BLANKS).cast(pa.large_string())
        # Millions of measurements hardly repeat and are never compared, and hashing them would take gigabytes.
        is_apart.append(
            matches(texts, r"-?\d+[.,]\d{4,}([eE][-+]?\d+)?") if len(texts) > _MANY else np.zeros(len(texts), bool)
        )
        shared.append(texts.filter(~is_apart[-1]))
        apart.append(texts.filter(is_apart[-1]))
    encoded, chosen = pa.concat_arrays(shared).dictionary_encode(), np.concatenate(is_apart)
    indices = np.cumsum(chosen, dtype=np.int32) + len(encoded.dictionary) - 1
    indices[~chosen] = encoded.indices
    return pa.concat_arrays([encoded.dictionary, *apart]), indices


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


def indices_among(names: Sequence[str], known: Sequence[str]) -> NDArray[np.int32]:
    """Return the index of each of `names` in `known`, or -1."""
    loose = {name_key(name): index for index, name in enumerate(known)}
    exact = {name: index for index, name in enumerate(known)}
    return np.array([exact[name] if name in exact else loose.get(name_key(name), -1) for name in names], np.int32)
