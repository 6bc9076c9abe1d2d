"""Numbers as people write them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute
from numpy.typing import NDArray

compute: Any = pyarrow.compute  # Its functions are made at run time, out of a type checker's sight.

EMPTY, MISSING, TEXT, TRUTH, NUMBER = range(5)  # The kinds of cell. The last two have a value.
MISSING_WORDS = {
    *("na", "n/a", "n.a.", "#n/a", "<na>", "nan", "-nan", "null", "none", "missing", "\\n"),
    *("?", ".", "-", "--", "–", "—"),
}
BLANKS = " \t\r\n\0\xa0\u200b\u202f\u3000\ufeff\x1a"
DOUBT = "?"
_PIECE = 2**15  # The cells that are converted at one time.
_CURRENCY = r"(\p{Sc}|R\$|US\$|USD|EUR|GBP|CHF|JPY)"
_SPACE = r"[ \x{a0}\x{202f}\x{2009}]"


def matches(texts: pa.Array, pattern: str) -> NDArray[np.bool_]:
    """Return whether `pattern` is the whole of each text."""
    return compute.match_substring_regex(texts, f"^({pattern})$").to_numpy(zero_copy_only=False)


def number_text(number: float) -> str:
    """Return a number as a file would hold it: "2", "2.5", or nothing for NaN."""
    return "" if math.isnan(number) else repr(number).removesuffix(".0")


def _buffers(texts: pa.Array) -> tuple[NDArray[np.int32], NDArray[np.uint8]]:
    """Return where each of `texts` begins and the last one ends, and the bytes of them all."""
    _, offsets, data = texts.buffers()
    return np.frombuffer(offsets, np.int32, len(texts) + 1), np.frombuffer(data or b"\0", np.uint8)


def read_numbers(texts: pa.Array, mark: str | None) -> tuple[NDArray[np.float64], NDArray[np.int8]]:
    """Return the value of each text where `mark` is the decimal mark, or NaN, and its kind.

    A number that is written with the other mark is a NUMBER without a value.
    """
    offsets, data = _buffers(texts)
    if mark == ",":
        data = np.frombuffer(data.tobytes().translate(bytes.maketrans(b",.", b".,")), np.uint8)
    numbers, kinds = np.empty(len(texts)), np.empty(len(texts), np.int8)
    # Most cells are bare numbers, which pyarrow converts. It fails on anything else, so it gets only likely ones.
    for start in range(0, len(texts), _PIECE):
        piece, bounds = slice(start, start + _PIECE), offsets[start : start + _PIECE + 1]
        likely, own = bounds[1:] > bounds[:-1], data[bounds[0] : bounds[-1]]
        kinds[piece] = likely * np.int8(TEXT)
        if own.min(initial=255) < ord(".") or own.max(initial=0) > ord("9"):  # More than digits and points.
            first, last = data.take(bounds[:-1], mode="clip"), data.take(bounds[1:] - 1, mode="clip")
            likely &= (first >= ord("+")) & (first <= ord("9")) & (last >= ord("0")) & (last <= ord("9"))
        parts = map(pa.py_buffer, (bounds, data, np.packbits(likely, bitorder="little")))
        try:
            converted = pa.StringArray.from_buffers(len(likely), *parts).cast(pa.float64())
            numbers[piece] = converted.to_numpy(zero_copy_only=False)
            kinds[piece] += likely * np.int8(NUMBER - TEXT)
        except pa.ArrowInvalid:
            numbers[piece] = np.nan
    rest = np.flatnonzero(kinds == TEXT)
    encoded = texts.take(rest).dictionary_encode()
    values, own_kinds = _read_any(compute.utf8_trim(encoded.dictionary, BLANKS), "," if mark == "," else ".")
    numbers[rest], kinds[rest] = values[encoded.indices], own_kinds[encoded.indices]
    return numbers, kinds


def _read_any(texts: pa.Array, mark: str) -> tuple[NDArray[np.float64], NDArray[Any]]:
    read, lower = _under_each_mark(texts), compute.utf8_lower(texts)
    empty, missing, true, false = (
        compute.is_in(lower, pa.array(list(words))).to_numpy(zero_copy_only=False)
        for words in ([""], MISSING_WORDS, ["true", "yes"], ["false", "no"])
    )
    is_number = ~np.isnan(read["."]) | ~np.isnan(read[","])
    kinds = np.select([empty, missing, true | false, is_number], [EMPTY, MISSING, TRUTH, NUMBER], TEXT)
    return np.where(true | false, true, read[mark]), kinds


def _under_each_mark(texts: pa.Array) -> dict[str, NDArray[np.float64]]:
    """Read numbers with signs, currencies, percent signs and thousands separators, under each decimal mark."""
    unlettered = np.flatnonzero(matches(texts, rf"([^\pL]|[eE]|{_CURRENCY})*"))
    read = {mark: np.full(len(texts), np.nan) for mark in ".,"}
    texts = compute.utf8_trim(texts.take(unlettered), BLANKS)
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
    for mark, other in (".,", ",."):
        gap = rf"([{other}'’]|{_SPACE})"
        whole = rf"\d+|[1-9]\d{{0,2}}({gap}\d{{3}})+|[1-9]\d?({gap}\d\d)+{gap}\d{{3}}"  # The last as in India.
        fits = matches(texts, rf"-?(({whole})([{mark}]\d*)?|[{mark}]\d+)([eE][+-]?\d+)?")
        bare = compute.replace_substring(compute.replace_substring_regex(texts.filter(fits), gap, ""), mark, ".")
        read[mark][unlettered[fits]] = bare.cast(pa.float64()).to_numpy()
    return read


def decimal_mark(texts: pa.Array, rows: int, separator: str | None, usual: Sequence[str] | None) -> str | None:
    """Return the decimal mark of columns of `rows` texts: None if no number has one, DOUBT if they read two ways.

    `usual` is a separator and the mark that earlier files had with it.
    """
    offsets, data = _buffers(texts)
    for step in sorted({1 + len(data) // 2**13, 1}, reverse=True):  # A sample of the bytes mostly tells.
        sample = data[: offsets[-1] : step]
        places = step * np.flatnonzero((sample == ord(".")) | (sample == ord(",")))
        cells = offsets.searchsorted(places[:: 1 + len(places) // 2**16].astype(np.int32), "right") - 1
        point, comma = _under_each_mark(texts.take(cells)).values()
        votes, twofold = np.isnan(comma).astype(int) - np.isnan(point), ~np.isnan(point) & ~np.isnan(comma)
        if votes.any() or twofold.any():
            break
    else:
        return None
    # A stray "1,5" among thousands such as "12,669" must be reported, and must not turn them all into fractions.
    if 20 * np.count_nonzero(votes) > twofold.sum():
        return "." if votes.sum() >= 0 else ","
    if separator == "," or (usual and usual[0] == separator):
        return usual[1] if usual and usual[0] == separator else "."
    # Every mark is followed by three digits. Fractions would give all cells a mark, or drop their final zeros.
    near = cells[twofold, None] + np.arange(-2, 4)
    bare, again = _under_each_mark(
        texts.take(near[(near // rows == near[:, [2]] // rows) & (near % rows > 0)])
    ).values()
    bare, has_comma = bare[bare == again], (np.abs(point) > np.abs(comma))[twofold]
    if has_comma.any() and not has_comma.all():
        return DOUBT
    if (bare > 0).any() and (bare < 1000).all() and ((point if has_comma[0] else comma)[twofold] % 10 == 0).any():
        return "." if has_comma[0] else ","
    return "." if not has_comma[0] and (separator != ";" or (bare >= 1000).any()) else DOUBT
