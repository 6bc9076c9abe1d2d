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
    """Simulates the circuits in Qiskit Aer, with error rates that you choose.

    Every qubit has the same error rates, and is wired to every other. It needs the `qiskit` extra.

    Args:
        shots: How many times each circuit is run and measured.
        one_qubit_error: The depolarizing error of each √X and X gate. Rz gates have no error, as on IBM's devices.
        two_qubit_error: The depolarizing error of each CNOT gate.
        readout_error: The probability that a measured bit is read wrongly.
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
    """Simulates the circuits in Qiskit Aer, with the wiring and the recorded noise of a real IBM device.

    It needs the `qiskit` extra, but no account.

    Args:
        shots: How many times each circuit is run and measured.
        device: The name of a class in `qiskit_ibm_runtime.fake_provider`. The default imitates IBMQX2, the five-qubit
            device that Khan et al. used.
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
        raise InputError(f"qiskit_ibm_runtime.fake_provider has no device {name!r}. Try FakeYorktownV2.")
    return kind()  # type: ignore[misc]
