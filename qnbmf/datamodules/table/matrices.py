"""Matrices of numbers with their names beside them: AnnData, Matrix Market, 10x folders and files of names."""

import re
import warnings
from dataclasses import dataclass, field
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from qnbmf.datamodules import limits
from qnbmf.datamodules.table.columns import Frame
from qnbmf.datamodules.table.frames import frame_of
from qnbmf.datamodules.table.grid import distinct_names, ignored_among, indices_among
from qnbmf.datamodules.table.reading import Request, Table
from qnbmf.datamodules.table.roles import named_roles
from qnbmf.datamodules.table.text import read_bytes, read_text
from qnbmf.datamodules.table.wide import describe_samples
from qnbmf.datamodules.wording import counted, listed, quoted
from qnbmf.errors import InputError, require

_10X_MATRIX = re.compile(r"(?!\.)(.*)matrix\.mtx(\.gz)?")  # Archives put a sample's name in front.
_FEWER = "Use fewer samples or features."


@dataclass
class Matrix:
    """Numbers, dense or sparse.

    Attributes:
        rows, columns: Their names as an index, and whatever else is known about them. None without names.
        is_oriented: Whether the format itself says that the rows are the samples.
    """

    name: str
    data: Any
    rows: pd.DataFrame | None = None
    columns: pd.DataFrame | None = None
    is_oriented: bool = False
    notes: list[str] = field(default_factory=list)


def open_matrix(path: Path, name: str, suffix: str, request: Request) -> Matrix | None:
    """Return the matrix of a 10x folder, an .h5ad file or a Matrix Market file, or None for any other format."""
    if files := find_10x(path):
        return _open_10x(name, *files)
    if suffix == ".h5ad":
        return _open_h5ad(path, name, request.layer)
    return _open_market(name) if suffix in {".mtx", ".mm"} else None


def _open_h5ad(path: Path, name: str, layer: str | None) -> Matrix:
    """Return X of an AnnData file, or one of its layers, or "raw". Its embeddings and graphs are not loaded."""
    anndata, h5py = require("anndata.io", "anndata"), require("h5py", "anndata")
    try:
        with h5py.File(path, "r") as file, warnings.catch_warnings(action="ignore"):
            keys = {"X": "X", "raw": "raw/X"} | {own: f"layers/{own}" for own in file.get("layers", ())}
            keys = {own: key for own, key in keys.items() if key in file}
            if (layer := layer or "X") not in keys:
                raise InputError(f"{name} has no matrix {quoted(layer)} for --layer, only {listed(list(keys))}.")
            stored = file[keys.pop(layer)]
            is_dense = isinstance(stored, h5py.Dataset)
            rows, columns = map(int, stored.shape if is_dense else stored.attrs["shape"])
            limits.check_shape(rows, columns, name)
            limits.check((stored if is_dense else stored["data"]).size, limits.CELLS, name, "values", _FEWER)
            var = file["raw/var" if stored.name == "/raw/X" else "var"]
            data, cells, genes = map(anndata.read_elem, (stored, file["obs"], var))
        if sparse.issparse(data):
            data.check_format()  # Indices out of range would crash the interpreter.
    except InputError:
        raise
    except Exception as error:  # anndata's error for an encoding that it does not know is not public.
        causes = "is damaged, no .h5ad file, or from a newer anndata, which pip install --upgrade anndata would read"
        raise InputError(f"{name} {causes} ({error}).") from error
    if not isinstance(cells, pd.DataFrame) or data.shape != (len(cells), len(genes)):
        raise InputError(f"{name} is damaged, or older than anndata 0.7: its obs and var do not fit its matrix.")
    matrix = Matrix(name, data, cells, genes, is_oriented=True)
    if keys:
        matrix.notes.append(f"Read {quoted(layer)} of {name}, and not {listed(list(keys))}. --layer picks one.")
    return matrix


def _open_market(name: str) -> Matrix:
    from scipy import io  # It is slow to import.

    # Files that call their values integers may hold 2.5 or 1e+05, which scipy would cut short.
    content = re.sub(rb"(?i)\A(.*) integer ", rb"\1 real ", read_bytes(name, 20 * limits.CELLS), count=1)
    if content.find(b",", content.find(b"\n", content.rfind(b"%"))) > 0:
        raise InputError(f"{name} has commas among its values. A Matrix Market file has decimal points.")
    try:
        rows, columns, entries, *_ = io.mminfo(BytesIO(content))
        limits.check(max(rows, columns, entries), limits.CELLS, name, "values", _FEWER)
        return Matrix(name, io.mmread(BytesIO(content)))
    except InputError:
        raise
    except (ValueError, OverflowError) as error:
        raise InputError(f"{name} is damaged, or no Matrix Market file ({error}).") from error


def find_10x(path: Path) -> tuple[Path, Path, Path] | None:
    """Return the matrix, barcodes and features that Cell Ranger wrote, given their folder or the matrix."""
    matrices = [file for file in (path.iterdir() if path.is_dir() else [path]) if _10X_MATRIX.fullmatch(file.name)]
    if len(matrices) > 1:
        raise InputError(f"{path} holds several matrices: {listed(sorted(file.name for file in matrices))}. Name one.")
    if not matrices:
        return None

    def beside(*stems: str) -> Path | None:
        names = [_10X_MATRIX.sub(rf"\g<1>{stem}.tsv{end}", matrices[0].name) for stem in stems for end in ("", ".gz")]
        return next(filter(Path.is_file, map(matrices[0].with_name, names)), None)

    barcodes, features = beside("barcodes"), beside("features", "genes")
    if path.is_dir() and not (barcodes and features):
        raise InputError(f"{path} has {matrices[0].name}, but lacks barcodes.tsv, or features.tsv or genes.tsv.")
    return (matrices[0], barcodes, features) if barcodes and features else None


def _open_10x(name: str, counts: Path, barcodes: Path, features: Path) -> Matrix:
    """Return cells by genes, with the genes' symbols as their names."""
    matrix = _open_market(str(counts))
    data, notes = sparse.csr_array(matrix.data.T), matrix.notes
    cells = _read_names(str(barcodes), data.shape[0], "cells", None, notes)
    genes = _read_names(str(features), data.shape[1], "genes", None, notes)
    if genes.shape[1] > 1 and (is_gene := (genes.iloc[:, 1] == "Gene Expression").to_numpy()).any():
        if len(kinds := genes.iloc[~is_gene, 1]):
            notes.append(f"Left out {counted(len(kinds), 'feature')} of {features}: {listed(kinds.unique())}.")
        data, genes = data[:, is_gene], genes[is_gene]
    genes = genes.set_index(genes.columns[0]) if genes.shape[1] else genes
    return Matrix(name, data, cells, genes, is_oriented=True, notes=notes)


def matrix_of(frame: Frame, request: Request) -> Matrix:
    """Return a table of nothing but numbers, perhaps after a column of names and below a header."""
    first = int(not frame.numeric[0] or 0 in frame.stated or (frame.titles is not None and not frame.titles[0]))
    return Matrix(
        frame.file.name,
        frame.amounts(list(range(first, len(frame.names))), request),
        pd.DataFrame(index=frame.strings(0)) if first else None,
        pd.DataFrame(index=frame.names[first:]) if frame.titles else None,
        notes=frame.file.notes,
    )


def read_matrix(matrix: Matrix, request: Request) -> Table:
    """Return the samples of `matrix`. Their label and group may be among what is known about them."""
    name, data, samples, about, notes = matrix.name, matrix.data, matrix.rows, matrix.columns, matrix.notes
    if request.categories or request.numeric or (request.text_column and not request.trained):
        raise InputError(f"{name} is read as a matrix of numbers, so --category, --numeric and --text do not apply.")
    if data.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold real numbers, not {data.dtype}.")
    if request.row_names:
        samples = _read_names(request.row_names, data.shape[0], "rows", request.encoding, notes)
    if request.column_names:
        about = _read_names(request.column_names, data.shape[1], "columns", request.encoding, notes)
    if is_turned := request.layout == "transposed" and not matrix.is_oriented:
        data, samples, about = data.T, about, samples
    elif not matrix.is_oriented and request.layout is None:
        notes.append(f"Took each row of {name} as a sample. If each column is one, pass --layout transposed.")
    limits.check_shape(data.shape[0], data.shape[1], name)
    data = sparse.csr_array(data) if sparse.issparse(data) else np.ascontiguousarray(data)
    titles = [""] * data.shape[1] if about is None else list(map(str, about.index))
    if about is None and len(request.known_features) == len(titles):
        titles = list(request.known_features)
        notes.append(f"Matched the features of {name} by their order, since they have no names.")
    names = distinct_names(titles, notes)
    chosen = _choose_features(names, name, request, notes)
    data = data if np.array_equal(chosen, np.arange(len(names))) else data[:, chosen]
    features = request.known_features or [names[index] for index in chosen]

    table = Table(data, features, {"layout": "transposed" if is_turned else "wide"}, notes=notes, form="matrix")
    _describe(table, pd.DataFrame(index=range(data.shape[0])) if samples is None else samples, name, request)
    return table


def _choose_features(names: list[str], name: str, request: Request, notes: list[str]) -> Any:
    """Return the columns that a trained model needs, in its order, or else those that are not ignored."""
    if not request.known_features:
        return np.setdiff1d(np.arange(len(names)), ignored_among(request.ignore, names, name, notes))
    chosen = indices_among(request.known_features, names)
    if lacking := [feature for feature, index in zip(request.known_features, chosen, strict=True) if index < 0]:
        raise InputError(f"{name} lacks features of the model: {listed(lacking)}. It has {listed(names)}.")
    if left := [names[index] for index in np.setdiff1d(np.arange(len(names)), chosen)]:
        notes.append(f"Left out {counted(len(left), 'feature')} that the model was not trained on: {listed(left)}.")
    return chosen


def _describe(table: Table, samples: pd.DataFrame, name: str, request: Request) -> None:
    """Give `table` the IDs, labels, groups and annotations in `samples`."""
    has_ids = not isinstance(samples.index, pd.RangeIndex)
    title = samples.index.name if samples.index.name not in {None, *samples.columns} else "sample ID"
    frame = frame_of(samples.rename_axis(title).reset_index(), name, Request())
    frame.file.notes = table.notes
    roles = named_roles(frame, request)
    roles.id = roles.id or (0 if has_ids else None)
    describe_samples(table, frame, roles, range(1, len(frame.names)), request)
    if not roles.id:
        table.reading.pop("id_column", None)
    aside = [own for column, own in enumerate(frame.names) if column not in {0, roles.id, roles.label}]
    if aside and not request.trained:
        table.notes.append(f"Set the samples' annotations aside: {listed(aside)}. --label makes one the class.")


def _read_names(name: str, count: int, what: str, encoding: str | None, notes: list[str]) -> pd.DataFrame:
    """Return a file of `count` lines, perhaps below a header, with its first column as the index."""
    separator = None if ".csv" in Path(name.lower()).suffixes else "\t"  # Names may hold commas.
    grid = read_text(name, Request(separator=separator, encoding=encoding, decimal="."))
    cells = grid.text()
    cells = cells.T if len(cells) == 1 and cells.shape[1] == count else cells
    if len(cells) not in {count, count + 1}:
        raise InputError(f"{name} has {counted(len(cells), 'name')}, and the matrix has {count:,} {what}.")
    titles = cells[0].tolist() if len(cells) > count else [""] * cells.shape[1]
    if len(cells) > count:
        notes.append(f"Took the first line of {name} as a header: {listed(titles)}.")
    notes += grid.file.notes
    texts = cells[len(cells) - count :]
    return pd.DataFrame(texts[:, 1:], pd.Index(texts[:, 0], name=titles[0] or None), distinct_names(titles, notes)[1:])
