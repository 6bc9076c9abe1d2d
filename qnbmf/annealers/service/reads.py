"""What identifies a problem, and its samples as a call's arrays and back."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from qnbmf.qubo import Codes, QuboBatch
from qnbmf.spending import Call, Reads, Recorder, Setup, fingerprint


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


def local_ids(recorder: Recorder, setup: Setup, batch: QuboBatch, rows: Iterable[int]) -> dict[int, str]:
    """Record `rows` as the problems of a local annealer, and return their IDs, which a resumed run gives them too."""
    return recorder.add_problems(setup, batch, problem_keys(batch, rows, setup.compressed))


def sample_arrays(
    bits: NDArray[Any], variables: Sequence[int], energies: ArrayLike, occurrences: ArrayLike, spin: bool = False
) -> dict[str, NDArray[Any]]:
    """Return `Call.arrays` for `bits`, shape (reads, variables). `spin` says that the energies are an Ising model's."""
    return {
        "variables": np.array(variables, np.int32),
        "samples": np.packbits(bits > 0, axis=1),
        "energies": np.array(energies, np.float64),
        "occurrences": np.array(occurrences, np.int64),
        "spin": np.array(spin),
    }


def bits_of(call: Call, variables: ArrayLike) -> Codes:
    """Return what a call read for `variables`, shape (reads, variables)."""
    known = call.arrays["variables"]
    order = known.argsort(kind="stable")
    columns = order[np.searchsorted(known, variables, sorter=order)]
    return np.unpackbits(call.arrays["samples"], axis=1)[:, columns]


def reads_of(call: Call) -> Reads:
    """Return the reads of a call whose variables are those of one QUBO."""
    codes, breaks = bits_of(call, call.arrays["variables"]), call.arrays.get("chain_breaks")
    return Reads(codes, call.arrays["occurrences"], call.anneal_seconds, breaks, embedding=call.embedding)
