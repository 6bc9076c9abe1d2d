"""Numbers as people write them."""

import functools
import math
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute
from numpy.typing import NDArray
from scipy import sparse

from qnbmf.checks import first_bad_cell
from qnbmf.datamodules.table.reading import Request

compute: Any = pyarrow.compute  # Its functions are made at run time, out of a type checker's sight.

EMPTY, MISSING, NUMBER, TEXT = range(4)
MISSING_WORDS = {
    *("na", "n/a", "n.a.", "#n/a", "<na>", "nan", "-nan", "null", "none", "missing", "\\n"),
    *("?", ".", "-", "--", "–", "—"),
}
TRUTH = "(?i)true|yes|false|no"
_TRUE, _FALSE = ["true", "yes"], ["false", "no"]
_PIECE = 2**20  # The texts that are parsed at one time.
_SMALLEST = float(np.finfo(np.float32).tiny)
_CURRENCY = r"(\p{Sc}|R\$|US\$|USD|EUR|GBP|CHF|JPY)"
_SPACE = r"[ \x{a0}\x{202f}\x{2009}]"
_EXPONENT = r"([eE][+-]?\d+)?"


def matches(texts: pa.Array, pattern: str) -> NDArray[np.bool_]:
    """Return whether `pattern` is the whole of each text."""
    return compute.match_substring_regex(texts, f"^({pattern})$").to_numpy(zero_copy_only=False)


class Values:
    """What each of `texts`, and then each of `floats`, means as a number.

    Attributes:
        kind: EMPTY, MISSING (such as "NA"), NUMBER or TEXT.
        read: Under each decimal mark, the number, or NaN.
    """

    def __init__(self, texts: pa.Array, floats: NDArray[np.float64]) -> None:
        self.read = {mark: np.concatenate([np.full(len(texts), np.nan), floats]) for mark in ".,"}
        self.kind = np.full(len(texts) + len(floats), NUMBER, np.int8)
        for start in range(0, len(texts), _PIECE):
            self._parse(texts.slice(start, _PIECE), start)
        self.kind[0] = EMPTY

    @functools.cached_property
    def marked(self) -> NDArray[np.bool_]:
        """Whether each is a number that depends on the decimal mark."""
        return (self.read["."] != self.read[","]) & (self.kind == NUMBER)

    def under_either_mark(self, cells: NDArray[np.int32]) -> NDArray[np.float64]:
        """Return the numbers in `cells` before the decimal mark is known: with a point where they can be so read."""
        point = self.read["."][cells]
        return np.where(np.isnan(point), self.read[","][cells], point)

    def _parse(self, texts: pa.Array, start: int) -> None:
        point, comma, kind = (whole[start : start + len(texts)] for whole in (*self.read.values(), self.kind))
        # Most texts are plain numbers, and take one match. 1.234 is not among them: it may be a thousand and more.
        plain = matches(texts, rf"-?(\d+|\d+\.(\d{{1,2}}|\d{{4,}})|0\.\d+){_EXPONENT}")
        chosen = texts.filter(plain)
        point[plain] = chosen.cast(pa.float64()).to_numpy()
        pointed = compute.match_substring(chosen, ".").to_numpy(zero_copy_only=False)
        comma[plain] = np.where(pointed, np.nan, point[plain])

        others, texts = np.flatnonzero(~plain), texts.filter(~plain)
        unlettered = matches(texts, rf"([^\pL]|[eE]|{_CURRENCY})*")
        point[others[unlettered]], comma[others[unlettered]] = _dressed(texts.filter(unlettered)).values()
        lower = compute.utf8_lower(texts)
        missing, true, false = (
            others[compute.is_in(lower, pa.array(list(words), lower.type)).to_numpy(zero_copy_only=False)]
            for words in (MISSING_WORDS, _TRUE, _FALSE)
        )
        point[true], comma[true], point[false], comma[false] = 1, 1, 0, 0
        kind[np.isnan(point) & np.isnan(comma)] = TEXT
        kind[missing] = MISSING


def number_text(number: float) -> str:
    """Return a number as a file would hold it: "2", "2.5", or nothing for NaN."""
    return "" if math.isnan(number) else repr(number).removesuffix(".0")


def unusable(data: Any, request: Request) -> tuple[int, int, str] | None:
    """Return the row and column of a cell of dense or CSR `data` that no fit can take, and a complaint about it.

    Models work in float32. A value too small for that is a harmless zero, unless training would lose a whole column.
    """
    values = data.data if sparse.issparse(data) else data
    if fault := first_bad_cell(values, nonnegative=not request.allow_negative, missing=True):
        index, complaint = fault
        if sparse.issparse(data):
            return int(data.indptr.searchsorted(index, "right")) - 1, int(data.indices[index]), complaint
        return index // data.shape[1], index % data.shape[1], complaint
    if request.trained or values.dtype != np.float64 or not values.size:
        return None
    if sparse.issparse(data):
        sizes = np.zeros(data.shape[1])
        np.fmax.at(sizes, data.indices, np.abs(values))
    elif (np.abs(data[:100]) >= _SMALLEST).any(axis=0).all():
        return None
    else:
        sizes = np.fmax(np.fmax.reduce(data), -np.fmin.reduce(data))
    if not (vanishing := (sizes > 0) & (sizes < _SMALLEST)).any():
        return None
    column = int(vanishing.argmax())
    row = int((abs(data[:, [column]]) > 0).nonzero()[0][0])
    return row, column, "is too small for 32-bit floats, like all of its column. Use a smaller unit, or --ignore it."


def _dressed(texts: pa.Array) -> dict[str, NDArray[np.float64]]:
    """Read numbers with signs, currencies, percent signs and thousands separators, under each decimal mark."""
    for pattern, plain in [
        (r"^\((.*)\)$", r"-\1"),
        (r"^[−–]", "-"),
        (rf"^([+-]?){_CURRENCY}{_SPACE}*", r"\1"),
        (rf"{_SPACE}*{_CURRENCY}$", ""),
        (r"^\+([\d.,])", r"\1"),
        (r"^(.*\d)-$", r"-\1"),
        (rf"{_SPACE}*%$", "e-2"),
    ]:
        texts = compute.replace_substring_regex(texts, pattern, plain)
    read = {}
    for mark, other in (".,", ",."):
        gap = rf"([{other}'’]|{_SPACE})"
        whole = rf"\d+|[1-9]\d{{0,2}}({gap}\d{{3}})+|[1-9]\d?({gap}\d\d)+{gap}\d{{3}}"  # The last as in India.
        fits = matches(texts, rf"-?(({whole})([{mark}]\d*)?|[{mark}]\d+){_EXPONENT}")
        bare = compute.replace_substring(compute.replace_substring_regex(texts.filter(fits), gap, ""), mark, ".")
        read[mark] = np.full(len(texts), np.nan)
        read[mark][fits] = bare.cast(pa.float64()).to_numpy()
    return read


def decimal_mark(values: Values, cells: NDArray[np.int32], separator: str | None, usual: str | None) -> str | None:
    """Return the decimal mark of `cells`, shape (rows, columns), or None if they can be read in two ways.

    `usual` is the mark of earlier files with this separator.
    """
    point, comma = values.read["."], values.read[","]
    if not values.marked[cells].any():
        return usual or "."
    votes = np.isnan(comma).astype(np.int8) - np.isnan(point)
    twofold = (np.abs(point - np.where(np.isfinite(comma), comma, np.nan)) > 0)[cells]
    # A stray "1,5" among thousands such as "12,669" must be reported, and must not turn them all into fractions.
    if np.count_nonzero(cast := votes[cells]) * 20 > twofold.sum():
        return "." if cast.sum() >= 0 else ","
    if not twofold.any():
        return usual or "."
    if usual or separator == ",":
        return usual or "."
    # Every mark is followed by three digits. Fractions would give all cells a mark, or drop their final zeros.
    marked, columns = cells[twofold], twofold.any(axis=0)
    large, bare = (
        np.maximum(np.abs(point[marked]), np.abs(comma[marked])),
        point[cells[:, columns][~twofold[:, columns]]],
    )
    with_comma = np.abs(point[marked]) > np.abs(comma[marked])
    if with_comma.all() or not with_comma.any():
        if (bare > 0).any() and not (bare >= 1000).any() and (large % 10 == 0).any():
            return "." if with_comma[0] else ","
        if not with_comma[0] and (separator != ";" or (bare >= 1000).any()):
            return "."
    return None
