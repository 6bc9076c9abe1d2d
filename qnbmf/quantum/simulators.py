"""Noisy simulators, in Qiskit Aer."""

import functools
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qnbmf.errors import InputError, require
from qnbmf.quantum.methods import Method
from qnbmf.quantum.sampling import SIMULATED_QUBITS, SamplingBackend, check_width


class _AerBackend(SamplingBackend):
    @property
    @abstractmethod
    def simulator(self) -> Any:
        """The `AerSimulator`, with its noise."""

    def execute(self, circuit: Any, values: NDArray[np.float64], seed: int) -> NDArray[np.uint8]:
        sampler = require("qiskit_aer.primitives", "qiskit").SamplerV2.from_backend(self.simulator, seed=seed)
        return sampler.run([self.pub(circuit, values)], shots=self.shots).result()[0].data.meas.array


@dataclass(frozen=True)
class NoisyAer(_AerBackend):
    """Aer, with every qubit wired to every other, and the same noise on each.

    Args:
        shots: The runs of each circuit.
        one_qubit_error: The depolarising parameter of each √X and X gate. Rz is free, as on IBM's devices.
        two_qubit_error: That of each CNOT.
        readout_error: The chance that a bit is read wrongly.
    """

    one_qubit_error: float = 0.001
    two_qubit_error: float = 0.01
    readout_error: float = 0.02

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("one_qubit_error", "two_qubit_error", "readout_error"):
            if not 0 <= getattr(self, name) <= 1:
                raise InputError(f"{name} must be from 0 to 1, not {getattr(self, name)}.")

    @functools.cached_property
    def target(self) -> Any:
        gates = ["rz", "sx", "x", "cx", "measure"]
        return require("qiskit.transpiler", "qiskit").Target.from_configuration(gates, SIMULATED_QUBITS)

    @functools.cached_property
    def simulator(self) -> Any:
        noise = require("qiskit_aer.noise", "qiskit")
        model, wrong = noise.NoiseModel(), self.readout_error
        model.add_all_qubit_quantum_error(noise.depolarizing_error(self.one_qubit_error, 1), ["sx", "x"])
        model.add_all_qubit_quantum_error(noise.depolarizing_error(self.two_qubit_error, 2), ["cx"])
        model.add_all_qubit_readout_error([[1 - wrong, wrong], [wrong, 1 - wrong]])
        return require("qiskit_aer", "qiskit").AerSimulator(noise_model=model)


@dataclass(frozen=True)
class FakeDevice(_AerBackend):
    """Aer, with the wiring and the recorded noise of an IBM device.

    Args:
        shots: The runs of each circuit.
        device: A class in `qiskit_ibm_runtime.fake_provider`. The default is IBMQX2, of five qubits.
    """

    device: str = "FakeYorktownV2"

    @property
    def target(self) -> Any:
        return _fake(self.device).target

    @functools.cached_property
    def simulator(self) -> Any:
        return require("qiskit_aer", "qiskit").AerSimulator.from_backend(_fake(self.device))

    def check(self, method: Method, features: int, references: int) -> None:
        check_width(method, features, references, self.connected_qubits, self.device)
        super().check(method, features, references)


@functools.cache
def _fake(name: str) -> Any:
    kind = getattr(require("qiskit_ibm_runtime.fake_provider", "qiskit"), name, None)
    if not hasattr(kind, "backend_name"):
        raise InputError(f"qiskit_ibm_runtime.fake_provider has no device {name!r}. One that it has is FakeYorktownV2.")
    return kind()  # type: ignore[misc]
