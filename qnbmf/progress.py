"""What the program is busy with. Library code only says so here, and stays silent; the command line shows it."""

import contextlib
from collections.abc import Collection, Iterator
from typing import TypeVar

T = TypeVar("T")

_activities: dict[object, str] = {}  # The innermost last.


def current() -> str | None:
    """Return the label of the innermost activity, if there is one."""
    return next(reversed(list(_activities.values())), None)


@contextlib.contextmanager
def activity(label: str) -> Iterator[None]:
    """Name the work of a block, as in "Reading sales.csv"."""
    key = object()
    _activities[key] = label
    try:
        yield
    finally:
        del _activities[key]


def tracked(items: Collection[T], label: str) -> Iterator[T]:
    """Yield `items`, and name the work on each, as in "Reading images: 120 of 300"."""
    for done, item in enumerate(items):
        with activity(f"{label}: {done:,} of {len(items):,}"):
            yield item
