"""Writing a table, and reading it back."""

import csv
import io
from pathlib import Path

from qnbmf.datamodules import TableDataModule


def text_of(rows, separator=",", end="\n"):
    csv.writer(buffer := io.StringIO(), delimiter=separator, lineterminator=end).writerows(rows)
    return buffer.getvalue()


def read(content, trained=None, name="t.csv", **settings):
    """Return the datamodule for `content`, with its `.cells`, `.ids`, `.schema`, `.features` and notes as `.said`."""
    if content is not None:
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    table = TableDataModule(name, **settings)
    source = table.read(trained and trained.schema)
    table.schema, table.samples, table.features = source.schema, source.samples, source.schema.feature_names
    table.cells, table.ids = source.samples[:][0].numpy(), source.samples.names.tolist()
    table.said = " ".join(table.notes)
    return table
