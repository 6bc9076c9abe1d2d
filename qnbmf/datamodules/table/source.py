"""A table as a `Source`. This is the way into the table reader."""

import dataclasses

import numpy as np
import pandas as pd
from scipy import sparse

from qnbmf.datamodules.array_source import source_of
from qnbmf.datamodules.bad_cells import check_cells
from qnbmf.datamodules.samples import Source
from qnbmf.datamodules.table.formats import read_table
from qnbmf.datamodules.table.reading import Request, Table
from qnbmf.datamodules.wording import listed, missing_note, natural
from qnbmf.errors import InputError
from qnbmf.progress import activity


def read_source(name: str, request: Request, data: pd.DataFrame | None = None) -> tuple[Source, Table]:
    """Read the file or folder called `name`, or else `data`. Return its samples, and all else that was found."""
    with activity(f"Reading {name}"):
        table = read_table(name, request, data)
    classes = () if table.labels is None else tuple(sorted(map(str, np.unique(table.labels)), key=natural))
    try:
        source = source_of({"samples": (table.data, table.labels)}, request.trained, table.observed, classes)
        samples = dataclasses.replace(source.samples, ids=table.ids, groups=table.groups)
        source = dataclasses.replace(source, samples=samples, new_categories=tuple(table.new_categories))
        source = source.with_schema(feature_names=tuple(table.features))
        if table.form == "matrix":  # The cells of the others are checked where their rows are known.
            check_cells(source, request.allow_negative, allow_nan=True)
    except InputError as error:
        raise InputError(f"{name}: {error}") from error
    if missing := _missing_by_column(table):
        table.notes.append(f"{missing_note(sum(missing.values()))} They are in {listed(list(missing))}.")
    stated = {"encoding": request.encoding, "sheet": request.sheet, "layer": request.layer}
    table.reading |= {option: value for option, value in stated.items() if value is not None}
    return source.with_schema(has_missing=bool(missing)), table


def _missing_by_column(table: Table) -> dict[str, int]:
    """Return the number of missing cells of each column that has any. A category's features are missing together."""
    counts = _count_missing(table)
    columns = {feature: name for name, features in table.category_features.items() for feature in features}
    return {columns.get(own, table.features[own]): int(counts[own]) for own in np.flatnonzero(counts).tolist()}


def _count_missing(table: Table) -> np.ndarray:
    """Return the number of missing cells of each feature."""
    data = table.data
    if not sparse.issparse(data):
        return np.isnan(data).sum(axis=0) if np.isnan(data.min(initial=0)) else np.zeros(data.shape[1], int)
    counts = np.bincount(data.indices[np.isnan(data.data)], minlength=data.shape[1])
    return counts if table.observed is None else counts + data.shape[0] - table.observed.sum(axis=0)
