"""A record as data frames and dimod's objects. `qnbmf.spending.recorder` defines the file."""

import hashlib
import json
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from qnbmf.annealers.bqm import to_bqm
from qnbmf.errors import InputError, require
from qnbmf.qubo import Codes, Floats, QuboBatch
from qnbmf.spending import Reads, Setup
from qnbmf.spending.calls import read_npz
from qnbmf.spending.recorder import RUN_FILE, open_record

_ORIGIN = ["annealer", "stage", "epoch", "sample", "row"]
_DETAILS = ["job", "time", "problems", "reads", "access_seconds", "anneal_seconds", "parameters", "timing"]
# Samplers whose reads are the lowest distinct states, and so no independent draws.
_ENUMERATING = ("QuboSampler", "TreeDecompositionSolver")

# Each clock that a record's times may come from, in words.
CLOCKS = {
    "wall": "wall clock",
    "device": "device's annealing time",
    "reported": "solver's own clock",
    "mock": "mock's made-up clock",
}


class Record:
    """Opens a record, the file in which an annealer saved its QUBOs, its calls and every one of its reads.

    A read is one attempt at one QUBO. The object shows the file as it was when it was opened, so open it again to see
    later calls. `Analysis` computes statistics from it.

    Args:
        path: The record's file, or the folder of the run that wrote it.

    Attributes:
        annealers: For each annealer's name, its settings, its solver and the solver's working qubits. The name is that
            of the class, with a number if the record holds several of that class.
        calls: A data frame with one row for each request to an annealer, indexed by the call's ID.
        problems: A data frame with one row for each QUBO, indexed by the QUBO's ID.
    """

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path) / RUN_FILE if Path(path).is_dir() else Path(path)
        if not self.path.is_file():
            raise InputError(
                f"There is no record at {self.path}. A run keeps one only if it calls a paid service, or if its "
                "annealer is wrapped in Recorded."
            )
        with open_record(self.path, write=False) as database:
            setups = dict(database.execute("SELECT * FROM setups ORDER BY rowid"))
            self._grams = dict(database.execute("SELECT * FROM grams"))
            problems = database.execute("SELECT * FROM problems ORDER BY rowid").fetchall()
            calls = database.execute(
                "SELECT id, setup, stage, epoch, cached, details FROM calls ORDER BY rowid"
            ).fetchall()
            reads = database.execute("SELECT * FROM reads ORDER BY rowid").fetchall()
        self.annealers, names = _named({key: Setup.from_compressed(data) for key, data in setups.items()})
        self.calls = _frame(
            [
                (key, names[setup], stage, epoch, bool(cached), *map(json.loads(details).get, _DETAILS))
                for key, setup, stage, epoch, cached, details in calls
            ],
            ["call", "annealer", "stage", "epoch", "cached", *_DETAILS],
        )
        self._terms = {row[0]: row[6:] for row in problems}
        self._reads: defaultdict[str, dict[str, Reads]] = defaultdict(dict)
        for problem, call, *stored in reads:
            self._reads[problem][call] = _unpacked(self._rank(problem), *stored)
        by_id = {call.Index: call for call in self.calls.itertuples()}
        self.problems = _frame(
            [
                (key, names[setup], *row[:4], self._rank(key), self._digest(key), *self._effort(key, by_id))
                for key, setup, *row in problems
            ],
            ["problem", *_ORIGIN, "rank", "qubo", "reads", "independent", "anneal_seconds", "clock"],
        )

    @cached_property
    def reads(self) -> pd.DataFrame:
        """A data frame with one row for each read: its code, its energy and its broken chains.

        Identical reads of one call may share a row, and `occurrences` then gives their number.
        """
        columns: defaultdict[str, list[Any]] = defaultdict(list)
        for problem in self.problems.index:
            for call, reads in self._reads[problem].items():
                count = len(reads.codes)
                columns["problem"] += [problem] * count
                columns["call"] += [call] * count
                columns["energy"] += self._energies(problem, reads.codes).tolist()
                columns["occurrences"] += reads.occurrences.tolist()
                columns["chain_breaks"] += (
                    [math.nan] * count if reads.chain_breaks is None else list(reads.chain_breaks)
                )
                columns["code"] += _digits(reads.codes)
                columns["broken"] += [None] * count if reads.broken is None else _digits(reads.broken)
        values = ["energy", "occurrences", "chain_breaks", "code", "broken"]
        frame = pd.DataFrame(columns, columns=["problem", "call", *values]).join(self.problems[_ORIGIN], on="problem")
        return frame[["problem", "call", *_ORIGIN, *values]]

    def qubos(self, problems: Sequence[str]) -> QuboBatch:
        """Return the QUBOs whose IDs are `problems` as a `QuboBatch`, which any annealer can solve again.

        They must all have the same rank. If each was given a starting code, the batch includes those codes.
        """
        grams, correlations, offsets, starts = zip(*(self._terms[problem] for problem in problems), strict=True)
        correlation = np.stack([_floats(row) for row in correlations])
        rank = correlation.shape[1]
        matrices = [
            _floats(self._grams[gram]).reshape(rank, rank) for gram in (grams[:1] if len(set(grams)) == 1 else grams)
        ]
        start = None if None in starts else _bits(b"".join(starts), rank)
        return QuboBatch(matrices[0] if len(matrices) == 1 else np.stack(matrices), correlation, offsets, start)

    def batches(self) -> list[list[str]]:
        """Return the IDs of the QUBOs that have reads, in groups that share a Gram matrix."""
        groups = defaultdict(list)
        for problem in self.problems.index[self.problems.reads > 0]:
            groups[self._terms[problem][0]].append(problem)
        return list(groups.values())

    def bqm(self, problem: str) -> Any:
        """Return the QUBO with the ID `problem` as a `dimod.BinaryQuadraticModel`."""
        return to_bqm(self.qubos([problem]), 0)

    def sampleset(self, problem: str) -> Any:
        """Return all reads of the QUBO with the ID `problem` as a `dimod.SampleSet`, with the energies of its `bqm`.

        Its `info["calls"]` gives for each call the `embedding`, and the qubits that were `flipped`.
        """
        calls, bqm = self._reads[problem], self.bqm(problem)
        if not calls:
            raise InputError(f"The record has no reads of the QUBO {problem}.")
        vectors = {"num_occurrences": np.concatenate([reads.occurrences for reads in calls.values()])}
        if breaks := [reads.chain_breaks for reads in calls.values() if reads.chain_breaks is not None]:
            vectors["chain_break_fraction"] = np.concatenate(breaks)
        placed = {
            call: {"embedding": dict(enumerate(reads.embedding or ())), "flipped": reads.flipped or []}
            for call, reads in calls.items()
        }
        codes = np.concatenate([reads.codes for reads in calls.values()]).astype(np.int8)
        samples = codes, range(codes.shape[1])
        return require("dimod", "dwave").SampleSet.from_samples_bqm(samples, bqm, info={"calls": placed}, **vectors)

    def raw_sampleset(self, call: str) -> Any:
        """Return the answer to the call with the ID `call` just as the sampler gave it, as a `dimod.SampleSet`.

        A QPU's answer has a spin for each qubit, and covers all the QUBOs that shared the chip.
        """
        arrays, details = self.arrays(call), self.calls.loc[call]
        if "samples" not in arrays:
            raise InputError(f"The call {call} went to no sampler, so it has no sampleset. Use `reads` or `arrays`.")
        bits = _bits(arrays["samples"].tobytes(), len(arrays["variables"])).astype(np.int8)
        return require("dimod", "dwave").SampleSet.from_samples(
            (2 * bits - 1 if arrays["spin"] else bits, arrays["variables"].tolist()),
            "SPIN" if arrays["spin"] else "BINARY",
            arrays["energies"],
            info={"problem_id": details.job, "timing": details.timing},
            num_occurrences=arrays["occurrences"],
        )

    def arrays(self, call: str) -> dict[str, NDArray[Any]]:
        """Return the stored answer to the call with the ID `call`, as NumPy arrays by name.

        For an IBM job, these are the `values` of the circuit's parameters and the measured `shots`.
        """
        with open_record(self.path, write=False) as database:
            found = database.execute("SELECT arrays FROM calls WHERE id = ?", (call,)).fetchone()
        if found is None:
            raise KeyError(call)
        return read_npz(found[0])

    def _rank(self, problem: str) -> int:
        return len(_floats(self._terms[problem][1]))

    def _digest(self, problem: str) -> str:
        """Return a name for a QUBO's coefficients, which is the same in every record."""
        gram, correlation, offset, _ = self._terms[problem]
        return hashlib.sha256(gram.encode() + correlation + np.float64(offset).tobytes()).hexdigest()[:16]

    def _effort(self, problem: str, calls: dict[str, Any]) -> tuple[int, bool, float, str]:
        """Return a QUBO's number of reads, whether they are independent, their seconds, and the clock of those."""
        answers = [(calls[call], reads) for call, reads in self._reads[problem].items()]
        return (
            sum(call.reads for call, _ in answers),
            all(_are_independent(self.annealers[call.annealer], call, reads) for call, reads in answers),
            sum(reads.seconds for _, reads in answers),
            next((_clock(self.annealers[call.annealer], call) for call, _ in answers), ""),
        )

    def _energies(self, problem: str, codes: Codes) -> Floats:
        gram, correlation, offset, _ = self._terms[problem]
        h, rank = codes.astype(np.float64), codes.shape[1]
        return ((h @ _floats(self._grams[gram]).reshape(rank, rank) - 2 * _floats(correlation)) * h).sum(
            axis=1
        ) + offset


def _are_independent(setup: Setup, call: Any, reads: Reads) -> bool:
    """Whether each of a call's reads is a trial of its own."""
    enumerates = any(path.rpartition(".")[2] in _ENUMERATING for path in setup.properties.get("samplers", ()))
    is_selection = reads.occurrences.sum() < call.reads  # A composite has kept only the best.
    is_chained = call.parameters.get("reinitialize_state") is False  # Each reverse anneal starts where the last ended.
    declines = setup.properties.get("independent_reads") is False
    return call.reads == 1 or not (enumerates or is_selection or is_chained or declines)


def _clock(setup: Setup, call: Any) -> str:
    if setup.mock:
        return "mock"
    if "wall_seconds" in call.timing:
        return "wall"
    return "device" if call.access_seconds else "reported"


def _named(setups: dict[str, Setup]) -> tuple[dict[str, Setup], dict[str, str]]:
    """Return the setups by name, and the name of each key."""
    counts, seen, names = Counter(setup.name for setup in setups.values()), Counter[str](), {}
    for key, setup in setups.items():
        seen[setup.name] += 1
        number = f" {seen[setup.name]}" if counts[setup.name] > 1 else ""
        names[key] = setup.name + number + (" (mock)" if setup.mock else "")
    return {names[key]: setup for key, setup in setups.items()}, names


def _frame(rows: list[tuple[Any, ...]], columns: list[str]) -> pd.DataFrame:
    frame = pd.DataFrame(rows, columns=columns).set_index(columns[0])
    return frame.astype({name: "Int64" for name in ("epoch", "sample") if name in frame})


def _unpacked(
    rank: int,
    seconds: float,
    codes: bytes,
    occurrences: bytes,
    chain_breaks: bytes | None,
    broken: bytes | None,
    embedding: str | None,
    flipped: str | None,
) -> Reads:
    return Reads(
        _bits(codes, rank),
        np.frombuffer(occurrences, "<i8"),
        seconds,
        None if chain_breaks is None else _floats(chain_breaks),
        None if broken is None else _bits(broken, rank).astype(bool),
        None if embedding is None else json.loads(embedding),
        None if flipped is None else json.loads(flipped),
    )


def _floats(data: bytes) -> Floats:
    return np.frombuffer(data, "<f8")


def _bits(data: bytes, width: int) -> Codes:
    return np.unpackbits(np.frombuffer(data, np.uint8).reshape(-1, -(-width // 8)), axis=1, count=width)


def _digits(bits: NDArray[Any]) -> list[str]:
    """Return each row as text, such as "0110"."""
    return [row.tobytes().decode("ascii") for row in bits.astype(np.uint8) + np.uint8(ord("0"))]
