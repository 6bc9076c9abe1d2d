"""What the backends that run real circuits through a Qiskit sampler share."""

import functools
import importlib
from abc import abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from qnbmf.errors import InputError, check_at_least, require
from qnbmf.quantum.backends import Backend, batch_seed, check_kept
from qnbmf.quantum.methods import Method
from qnbmf.qubo import derive_seed
from qnbmf.spending import fingerprint

SIMULATED_QUBITS = 20
_ANGLES = 2**24  # About this many parameter values are worked out at a time.


@dataclass(frozen=True)
class QiskitExact(Backend):
    """Builds the circuits in Qiskit, and simulates them exactly, without shots or noise.

    It gives the same probabilities as `Exact`, far more slowly. Gradients come from the parameter-shift rule, through
    `SamplerQNN` of qiskit-machine-learning. It needs the `qiskit` extra.
    """

    def check(self, method: Method, features: int, references: int) -> None:
        check_width(method, features, references, SIMULATED_QUBITS, "the simulator")

    def resources(self, method: Method, features: int, references: int) -> dict[str, int]:
        return size_of(circuit_of(method, features, references))

    def probabilities(self, method: Method, samples: Tensor, references: Tensor, seed: int = 0) -> Tensor:
        self.check(method, samples.shape[1], len(references))
        return _through_network(method, samples, references, None)


@dataclass(frozen=True)
class SamplingBackend(Backend):
    """Transpiles each circuit once, and sends arrays of parameter values in jobs of limited size.

    Where gradients are wanted, the circuits go through `SamplerQNN` and `TorchConnector`, by the parameter-shift rule.

    Args:
        shots: How many times each circuit is run and measured.
        width: How many pairs of a sample and a reference the method negative_rotations runs side by side, one on each
            qubit. By default it uses every qubit of a real device. A simulator uses five, since each further qubit
            doubles its work.
    """

    job_limit: ClassVar[int] = 2**20  # Circuits times shots.

    shots: int = 1024
    width: int | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        check_at_least(1, width=self.width)
        if not 1 <= self.shots <= self.job_limit:
            raise InputError(f"shots must be from 1 to {self.job_limit:,}, not {self.shots}.")

    @property
    @abstractmethod
    def target(self) -> Any:
        """The device's gates and wiring, as a Qiskit `Target`."""

    @abstractmethod
    def execute(self, circuit: Any, values: NDArray[np.float64], seed: int) -> NDArray[np.uint8]:
        """Run one job. Return the array of its `BitArray`, shape (rows of `values`, shots, bytes)."""

    @functools.cached_property
    def working_qubits(self) -> list[int]:
        """Those that can be measured. A device's `Target` counts its faulty qubits too."""
        return [q for q in range(self.target.num_qubits) if self.target.instruction_supported("measure", (q,))]

    @functools.cached_property
    def connected_qubits(self) -> int:
        """The size of the largest group of qubits that working gates join."""
        wiring = self.target.build_coupling_map()
        return len(wiring.largest_connected_component() if wiring else self.working_qubits)

    @property
    def lanes(self) -> int:
        """The number of pairs that run side by side."""
        return min(len(self.working_qubits), self.width or 5, SIMULATED_QUBITS)

    @property
    def job_size(self) -> int:
        """The number of circuits in a full job."""
        return self.job_limit // self.shots

    def check(self, method: Method, features: int, references: int) -> None:
        check_width(method, features, references, SIMULATED_QUBITS, "the simulator")

    def transpiled(self, circuit: Any) -> Any:
        """Return `circuit` in the device's own gates and wiring."""
        key = circuit_key(circuit)
        if key not in self._transpiled:
            transpile = require("qiskit", "qiskit").transpile
            self._transpiled[key] = transpile(circuit, target=self.target, optimization_level=3, seed_transpiler=0)
        return self._transpiled[key]

    @functools.cached_property
    def _transpiled(self) -> dict[bytes, Any]:
        return {}

    def pub(self, circuit: Any, values: NDArray[np.float64]) -> tuple[Any, dict[tuple[str, ...], Any]]:
        """Return the transpiled circuit with `values`, bound by name, as a sampler takes them."""
        return self.transpiled(circuit), {tuple(parameter.name for parameter in circuit.parameters): values}

    def run(self, circuit: Any, values: NDArray[np.float64], seed: int) -> NDArray[np.uint8]:
        """`execute` any number of rows of `values`, in as many jobs as that takes."""
        starts = range(0, len(values), self.job_size)
        jobs = (self.execute(circuit, values[at : at + self.job_size], derive_seed(seed, at)) for at in starts)
        return np.concatenate(list(jobs))

    def resources(self, method: Method, features: int, references: int) -> dict[str, int]:
        pairs = self.lanes if method.side_by_side else 1
        return size_of(self.transpiled(circuit_of(method, features, references, pairs)))

    def probabilities(self, method: Method, samples: Tensor, references: Tensor, seed: int = 0) -> Tensor:
        self.check(method, samples.shape[1], len(references))
        if needs_gradients(samples, references) or not len(samples):
            run = functools.partial(self.run, seed=batch_seed(seed, samples))
            fractions = _through_network(method, samples, references, run)
        else:
            chunks = samples.split(chunk_size(samples.shape[1], len(references)))
            fractions = torch.cat([self._read(method, chunk, references, batch_seed(seed, chunk)) for chunk in chunks])
        check_kept(method, fractions, self.shots)
        return fractions

    def _read(self, method: Method, samples: Tensor, references: Tensor, seed: int) -> Tensor:
        count, pairs = len(references), self.lanes if method.side_by_side else 1
        angles = method.angles(samples.detach().double(), references.detach().double()).flatten(0, 1)
        values = functional.pad(angles, (0, 0, 0, -len(angles) % pairs)).reshape(-1, pairs * angles.shape[1])
        circuit = circuit_of(method, samples.shape[1], count, pairs)
        fractions = []
        for shots in self.run(circuit, values.cpu().numpy(), seed):
            bits = np.unpackbits(shots[:, ::-1], axis=1, count=circuit.num_clbits, bitorder="little")
            if method.joint:
                readings = np.bincount(bits @ 2 ** np.arange(circuit.num_clbits), minlength=2 * count)
                fractions.append(readings[method.outcomes(count)] / self.shots)
            else:
                fractions.append(bits.mean(axis=0))
        return torch.from_numpy(np.concatenate(fractions)[: len(samples) * count]).reshape(-1, count).to(samples)


@functools.lru_cache(maxsize=64)
def circuit_of(method: Method, features: int, references: int, pairs: int = 1) -> Any:
    """Return `method.circuit`, built once. It must not be changed."""
    return method.circuit(features, references, pairs)


def chunk_size(features: int, references: int) -> int:
    """Return how many samples are read at a time, where no gradients are wanted."""
    return max(1, _ANGLES // (4 * features * references))


def circuit_key(circuit: Any) -> bytes:
    """Return a key that is the same for circuits of the same gates."""
    return fingerprint(
        [(gate.name, [circuit.find_bit(q).index for q in gate.qubits], list(map(str, gate.params))) for gate in circuit]
    )


def size_of(circuit: Any) -> dict[str, int]:
    """Return the qubits that a circuit uses, its depth with the measurement, and its gates on two or more qubits."""
    used = {qubit for gate in circuit for qubit in gate.qubits}
    return {"qubits": len(used), "depth": circuit.depth(), "two_qubit_gates": circuit.num_nonlocal_gates()}


def needs_gradients(samples: Tensor, references: Tensor) -> bool:
    """Whether a backward pass may follow."""
    return torch.is_grad_enabled() and (samples.requires_grad or references.requires_grad)


def check_width(method: Method, features: int, references: int, qubits: int, device: str) -> None:
    """Refuse a circuit that needs more than the `qubits` of `device`."""
    method.check(features)
    if (needed := method.qubits(features, references)) > qubits:
        fewer = "fewer features (components), fewer references" if method.joint else "fewer features (components)"
        raise InputError(
            f"{method.name} needs {needed} qubits for {features} features and {references} references, and {device} "
            f"has {qubits}. Use {fewer}, a wider device, or the backend Shots."
        )


def _through_network(method: Method, samples: Tensor, references: Tensor, run: Any) -> Tensor:
    if not len(samples):
        return method.probabilities(samples, references)
    require("qiskit_machine_learning", "qiskit")
    circuit, outcomes = circuit_of(method, samples.shape[1], len(references)), method.outcomes(len(references))
    network = importlib.import_module("qnbmf.quantum.network").connect(circuit, outcomes, run)
    angles = method.angles(samples.double(), references.double()).flatten(0, 1)
    return network(angles)[:, :-1].reshape(len(samples), len(references)).to(samples)
