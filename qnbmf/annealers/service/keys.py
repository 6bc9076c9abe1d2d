"""The keys under which the cache holds the answers to problems."""

import contextlib
import pickle
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from qnbmf.qubo import QuboBatch
from qnbmf.spending import fingerprint

# Parameters that name a job or add remarks to its answer, and leave its reads as they are.
_REMARKS = {"label", "warnings", "return_embedding"}


def problem_keys(batch: QuboBatch, rows: Iterable[int], settings: Any) -> dict[int, tuple[bytes, int]]:
    """Return a hash of each row's problem under `settings`, and a count that tells the batch's equal rows apart."""
    keys, seen = {}, Counter[bytes]()
    shared = fingerprint(settings, batch.seed, batch.gram if batch.shares_gram else None)
    for row in rows:
        gram = None if batch.shares_gram else batch.gram[row]
        problem = fingerprint(shared, gram, batch.correlation[row], None if batch.start is None else batch.start[row])
        seen[problem] += 1
        keys[row] = problem, seen[problem]
    return keys


def spellings(settings: Any, former: Any) -> list[Any]:
    """Return the forms of some settings under which answers may be stored. New answers go under the first.

    That one is the same for all settings that ask the same of a device. qnbmf 0.1 and 0.2 stored answers under the
    `former` settings, just as the user wrote them.
    """
    forms = _by_value(_without_remarks(settings)), former, _without_remarks(former)
    return list({fingerprint(form): form for form in forms}.values())


def _without_remarks(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: item for name, item in value.items() if name not in _REMARKS}
    if isinstance(value, list | tuple):
        return [_without_remarks(item) for item in value]
    return value


def _by_value(value: Any) -> Any:
    """Return `value` as plain data, in which 2 is 2.0, an array is a list, and a function is not its address."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(name): _by_value(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_by_value(item) for item in value]
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if callable(value):
        with contextlib.suppress(pickle.PicklingError, AttributeError, TypeError):  # A lambda has no lasting name.
            return pickle.dumps(value, protocol=4).hex()
    return value
