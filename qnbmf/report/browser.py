"""A page with a sample browser, which holds the details of as many samples as fit into its size."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qnbmf.progress import tracked
from qnbmf.report.listing import Listing
from qnbmf.report.packing import Columns, Packed, pack
from qnbmf.report.standalone import render_template

MOST_BYTES = 14_000_000


@dataclass(frozen=True)
class Chunk:
    """The details of some samples, which templates/sample.js shows.

    Attributes:
        records: One for each sample, as plain data. A table's row names its `first_cell` and counts its `cells`.
        cells: The rows' cells, one row after another. "feature" is an index into `features`.
        features: Those that the cells mention.
    """

    records: list[dict[str, Any]]
    cells: Columns = field(default_factory=dict)
    features: Columns = field(default_factory=dict)


@dataclass(frozen=True)
class Details:
    """`describe` takes the indices of up to `at_once` samples. More than `most` in all would take too long."""

    describe: Callable[[NDArray[np.int64]], Chunk]
    at_once: int
    most: int


def render_with_browser(
    template: str, listing: Listing, details: Details, facts: dict[str, Any], **context: Any
) -> str:
    """Return the page of `template`. It and its scripts get `facts`, with the samples, as `browser`."""
    order = listing.by_priority()
    listed, count = np.sort(order), len(listing.ids)
    files = "codes.csv" if listing.has_fractions and listing.predicted is None else f"codes.csv and {listing.file}"
    browser: dict[str, Any] = facts | {
        "count": count,
        "listed": len(listed),
        "detailed": 0,
        "fractions": listing.has_fractions,
        "elsewhere": f"Every {facts['noun']} has a line in {files}.",
        "listing": pack(listing.columns(listed)),
        "chunk": details.at_once,
    }
    context |= {"noun": facts["noun"], "titles": facts["titles"], "has_no_ids": listing.ids.dtype.kind == "i"}
    room = MOST_BYTES - len(render_template(template, browser=browser, **context).encode())
    chunks = _chunks(details, order[: details.most], room)
    detailed = order[: min(details.most, len(chunks) * details.at_once)]
    position = np.full(count, -1)
    position[detailed] = np.arange(len(detailed))
    browser["listing"] |= pack({"position": position[listed]})
    return render_template(template, browser=browser | {"chunks": chunks, "detailed": len(detailed)}, **context)


def _chunks(details: Details, order: NDArray[np.int64], room: int) -> list[list[Packed]]:
    chunks = []
    for start in tracked(range(0, len(order), details.at_once), "Writing the report"):
        chunk = details.describe(order[start : start + details.at_once])
        packed = [pack({"records": chunk.records}), pack(chunk.cells), pack(chunk.features)]
        room -= len(json.dumps(packed))
        if room < 0:
            break
        chunks.append(packed)
    return chunks
