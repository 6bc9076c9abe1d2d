"""A Parquet file, or a folder of its parts, as a data frame."""

from pathlib import Path

import pandas as pd
import pyarrow as pa

from qnbmf.datamodules import limits
from qnbmf.datamodules.wording import natural
from qnbmf.errors import InputError

SUFFIXES = {".parquet", ".pq", ".parq"}


def part_files(folder: Path) -> list[str]:
    """Return the files in `folder` in order, if all are Parquet. Those such as _SUCCESS do not count."""
    files = []
    for path in folder.rglob("*"):
        if path.is_file() and not any(part.startswith(("_", ".")) for part in path.relative_to(folder).parts):
            if path.suffix.lower() not in SUFFIXES:
                return []
            files.append(str(path))
    return sorted(files, key=natural)


def read_parquet(path: Path, name: str) -> pd.DataFrame:
    """Return the rows of all parts, with the columns of any, and one for each level of folders such as year=2024."""
    from pyarrow import dataset

    files = part_files(path) if path.is_dir() else [str(path)]
    folders = {"partitioning": "hive", "partition_base_dir": str(path)} if path.is_dir() else {}
    try:
        parts = dataset.dataset(files, **folders)
        schemas = [part.physical_schema for part in parts.get_fragments()]
        if len(schemas) > 1:
            schema = pa.unify_schemas([parts.schema, *schemas], promote_options="permissive")
            parts = dataset.dataset(files, schema, **folders)
        cells = parts.count_rows() * len(parts.schema)
        limits.check(cells, limits.CELLS, name, "cells", "Use fewer rows, or a .npy or .npz file.")
        # As floats, long whole numbers beside a missing cell would lose digits.
        return parts.to_table().to_pandas(integer_object_nulls=True, self_destruct=True)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{name} is damaged, or no Parquet file ({error}).") from error
