"""A real IBM device as a backend."""

import dataclasses
import functools
import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from qnbmf.errors import check_at_least, require
from qnbmf.progress import activity
from qnbmf.quantum.ibm import runtime
from qnbmf.quantum.methods import Method
from qnbmf.quantum.sampling import SamplingBackend, check_width, chunk_size, circuit_key, circuit_of, needs_gradients
from qnbmf.spending import AnswerCache, Buyer, Call, Cost, Meter, Recorder, ServiceError, Setup, fingerprint

# IBM's rule of thumb for a job's usage. It holds for short circuits: a shot takes a fixed delay, and then its circuit.
_JOB_SECONDS = 2.0
_SHOT_SECONDS = 0.00035
_DELAY_SECONDS = 0.00025


@dataclass(frozen=True, kw_only=True)
class IBMDevice(SamplingBackend):
    """Runs the circuits on one of IBM's quantum computers, which costs money.

    It prints an estimate first, stops at a budget, and stores its results so that no job is bought twice. It needs the
    `qiskit` extra, and either an account saved by `QiskitRuntimeService.save_account` or a token in the environment
    variable QISKIT_IBM_TOKEN.

    Args:
        shots: How many times each circuit is run and measured.
        device: The name of the quantum computer, as `QiskitRuntimeService().backends()` lists it.
        budget: The most seconds of device time that this Python process may buy, over all its runs.
        dry_run: If true, print the estimate of the cost and stop, without buying anything.
        cache: The folder in which results are stored. By default, `qnbmf` in your user's cache folder.
        record: Where every job is saved for later analysis: a file, true for the run's folder, or false for nowhere.
    """

    job_limit: ClassVar[int] = 10_000_000

    device: str
    budget: float = 10.0
    dry_run: bool = False
    cache: str | None = None
    record: bool | str = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_at_least(0, budget=self.budget)

    @functools.cached_property
    def meter(self) -> Meter:
        return Meter("IBM Quantum", "circuits", self.budget, self.dry_run, option="--model.backend")

    @functools.cached_property
    def recorder(self) -> Recorder | None:
        return Recorder.of(self.record)

    @property
    def target(self) -> Any:
        return runtime.connection(self.device).target

    @property
    def lanes(self) -> int:
        return min(len(self.working_qubits), self.width or self.target.num_qubits)

    def check(self, method: Method, features: int, references: int) -> None:
        check_width(method, features, references, self.connected_qubits, self.device)

    def cost(self, method: Method, features: int, references: int, samples: int, gradients: bool) -> Cost:
        each = 1 if method.joint else references  # The readings that one sample takes.
        if gradients:  # Each parameter is shifted both ways.
            circuit, circuits = circuit_of(method, features, references), samples * each
            return self._cost(circuit, circuits) + self._cost(circuit, 2 * circuit.num_parameters * circuits)
        pairs, chunk = self.lanes if method.side_by_side else 1, chunk_size(features, references)
        circuit = circuit_of(method, features, references, pairs)
        full, rest = (self._cost(circuit, math.ceil(size * each / pairs)) for size in (chunk, samples % chunk))
        return full * (samples // chunk) + rest

    def _cost(self, circuit: Any, circuits: int) -> Cost:
        jobs = math.ceil(circuits / self.job_size)
        shot = max(_SHOT_SECONDS, _DELAY_SECONDS + self.transpiled(circuit).estimate_duration(self.target))
        return Cost(circuits, jobs, jobs * _JOB_SECONDS + circuits * self.shots * shot)

    def probabilities(self, method: Method, samples: Tensor, references: Tensor, seed: int = 0) -> Tensor:
        gradients = needs_gradients(samples, references)
        self.meter.expect(self.cost(method, samples.shape[1], len(references), len(samples), gradients))
        return super().probabilities(method, samples, references, seed)

    def execute(self, circuit: Any, values: NDArray[np.float64], seed: int) -> NDArray[np.uint8]:
        cache = AnswerCache(self.cache)
        key = fingerprint("IBM Quantum", self.device, self.shots, seed, circuit_key(circuit), values)
        (stored,) = cache.get([key])
        if stored is None and (shots := cache.get_format_1([key])[0]):
            return np.frombuffer(shots, np.uint8).reshape(len(values), self.shots, -1)
        if self.recorder:
            self.recorder.check()
        if stored is None:
            call = self._buy(key, cache, circuit, values)
            cache.put({key: call.to_bytes()})
        else:
            call = Call.from_bytes(stored)
        if self.recorder:
            self.recorder.add_calls(self._setup, [(self._in_full(call, circuit, values), {})], cached=bool(stored))
        return call.arrays["shots"]

    def _buy(self, key: bytes, cache: AnswerCache, circuit: Any, values: NDArray[np.float64]) -> Call:
        jobs = runtime.IBMJobs(self.device, self.meter.left)
        submit = functools.partial(jobs.submit, self.pub(circuit, values), self.shots)
        buyer = Buyer(self.meter, cache, runtime.diagnose, runtime.RETRIES, runtime.tokens())
        try:
            with activity(f"Waiting for {self.device}"):
                # A job costs seconds, not milliseconds, and may be listed late. So only a later run sends it again.
                return buyer.buy(key, self._cost(circuit, len(values)), jobs, submit, resend=False)
        except ServiceError as error:
            raise ServiceError(f"{self.device}: {error}{cache.assurance}") from None

    def _in_full(self, call: Call, circuit: Any, values: NDArray[np.float64]) -> Call:
        """Return `call` with its circuits, which the cache does not hold."""
        text = require("qiskit.qasm3", "qiskit").dumps(self.transpiled(circuit))
        parameters = {"shots": self.shots, "circuit": text, "names": [one.name for one in circuit.parameters]}
        return dataclasses.replace(call, arrays=call.arrays | {"values": values}, parameters=parameters)

    @functools.cached_property
    def _setup(self) -> Setup:
        couplers = sorted(map(list, self.target.build_coupling_map().get_edges()))
        return Setup.of(self, runtime.tokens(), solver=self.device, qubits=self.working_qubits, couplers=couplers)
