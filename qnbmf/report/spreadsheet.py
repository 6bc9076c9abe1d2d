"""CSV files in which the user's text stays text."""

import csv
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

# What a spreadsheet would run as a formula. A plain signed number is none.
_FORMULA = re.compile(r"[\t\r]|\s*(?![+-]\d+(\.\d+)?\Z)[=+\-@]")


def as_text(cell: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def short(value: float) -> float:
    """Return `value` with six figures, or with all that a report shows of a larger one."""
    return float(f"{value:.6g}") if abs(value) < 1e5 else round(value, 0)


def write_csv(path: Path, rows: Iterable[Sequence[Any]], *, append: bool = False) -> None:
    """Write `rows`, the header among them, as UTF-8."""
    with path.open("a" if append else "w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([as_text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
