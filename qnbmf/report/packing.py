"""Columns of data in a form that a page holds compactly, and that the browser unpacks by itself."""

import base64
import gzip
import json
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Columns: TypeAlias = Mapping[str, NDArray[Any] | list[Any]]
Packed: TypeAlias = dict[str, tuple[str, str]]

_TYPES = {"f": "Float32", "i": "Int32", "u": "Uint8", "b": "Uint8"}  # JavaScript's names, by NumPy's kind.


def pack(columns: Columns) -> Packed:
    """Return each column's type, and its bytes after gzip and Base64. A list goes as JSON."""
    packed = {}
    for name, values in columns.items():
        if isinstance(values, list):
            kind, data = "json", json.dumps(values, separators=(",", ":"), allow_nan=False).encode()
        else:
            kind = _TYPES[values.dtype.kind]
            data = values.astype(np.dtype(kind.lower()).newbyteorder("<")).tobytes()
        packed[name] = kind, base64.b64encode(gzip.compress(data, 4, mtime=0)).decode()
    return packed
