"""A problem's samples as a call's arrays and back."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from qnbmf.annealers.service.keys import problem_keys
from qnbmf.qubo import Codes, QuboBatch
from qnbmf.spending import Call, Reads, Recorder, Setup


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
