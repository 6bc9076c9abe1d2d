"""Names and numbers in notes and errors."""

import re
from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

_SHOWN, _LONGEST = 8, 60


def counted(count: int, noun: str) -> str:
    """Return "1 row" or "2,000 rows"."""
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith("s") else "s")


def quoted(name: object) -> str:
    """Return `name` in quotes, on one line, cut short if it is long."""
    text = "".join(letter if letter.isprintable() else " " for letter in str(name)[: _LONGEST + 1])
    return f'"{text[:_LONGEST]}…"' if len(text) > _LONGEST else f'"{text}"'


def writable(name: str) -> str:
    """Return a file's `name` with any bytes that are not UTF-8 spelt out, so that it can be written as text."""
    return name.encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")


def listed(names: Sequence[object] | NDArray[Any]) -> str:
    """Return the first few `names` in quotes, and the number of the rest."""
    rest = f" and {len(names) - _SHOWN:,} more" if len(names) > _SHOWN else ""
    return ", ".join(map(quoted, names[:_SHOWN])) + rest


def natural(name: str) -> tuple[str, str]:
    """Return a key that sorts "item 2" before "item 10", whatever the letter case."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name.casefold()), name


def missing_note(count: int) -> str:
    """Return the note on `count` missing cells."""
    return f"Found {counted(count, 'missing cell')}. A missing cell is never read as zero."
