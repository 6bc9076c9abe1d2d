"""A Parquet file, or a folder of its parts, as a data frame."""

import mimetypes
from pathlib import Path
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa

from qnbmf.datamodules import limits
from qnbmf.datamodules.wording import natural
from qnbmf.errors import InputError

SUFFIXES = {".parquet", ".pq", ".parq"}
_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi", "metadata/*.metadata.json": "Iceberg"}


def part_files(folder: Path) -> list[Path]:
    """Return the Parquet files in `folder` in order, unless it holds images. Those such as _metadata do not count."""
    files = []
    for path in folder.rglob("*"):
        if not any(part.startswith(("_", ".")) for part in path.relative_to(folder).parts):
            if (mimetypes.guess_type(path.name)[0] or "").startswith("image/"):
                return []
            if path.suffix.lower() in SUFFIXES and path.is_file():
                files.append(path)
    return sorted(files, key=lambda path: natural(str(path)))


def read_parquet(path: Path, name: str) -> pd.DataFrame:
    """Return the rows of all parts, with the columns of any, and a category for each key of folders like year=2024."""
    from pyarrow import parquet  # It is slow to import.

    for log, system in _LOGS.items():
        if any(path.glob(log)):
            raise InputError(f"{name} is a {system} table, whose files also hold deleted rows. Export it to Parquet.")
    files, parts, keys = part_files(path) if path.is_dir() else [path], [], set()
    try:
        cells = sum(own.num_rows * own.num_columns for own in map(parquet.read_metadata, files))
        limits.check(cells, limits.CELLS, name, "cells", "Use fewer rows, or a .npy or .npz file.")
        for file in files:
            # As floats, long whole numbers beside a missing cell would lose digits.
            parts.append(parquet.ParquetFile(file).read().to_pandas(integer_object_nulls=True, self_destruct=True))
            for key, sign, value in (unquote(folder).partition("=") for folder in file.relative_to(path).parts[:-1]):
                if sign:
                    parts[-1][key] = None if value == "__HIVE_DEFAULT_PARTITION__" else value
                    keys.add(key)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{name} is damaged, or no Parquet file ({error}).") from error
    if not path.is_dir():
        return parts[0]
    only_counts = all(part.index.name is None and part.index.dtype.kind == "i" for part in parts)  # Each part's rows.
    return pd.concat(parts, ignore_index=only_counts).astype(dict.fromkeys(keys, "category"))
