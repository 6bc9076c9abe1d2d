"""Five ways to compare a sample t with a reference c by a circuit (Khan, Awan and Vall-Llosera, arXiv 1909.12183).

Everything but `circuit` is batched, differentiable torch, and needs no Qiskit. `samples` has shape (samples, features)
and `references` has shape (references, features). t̂ is t at length 1.
"""

import importlib
import math
from abc import ABC, abstractmethod
from typing import Any, ClassVar, Literal, TypeAlias

import torch
from torch import Tensor
from torch.nn import functional

from qnbmf.errors import InputError, require
from qnbmf.quantum.encoding import angle, data_qubits, multiplexer_angles, padded, qubits_for, state_angles, unit

MethodName: TypeAlias = Literal[
    "destructive_interference", "swap_test", "interference", "optimised_interference", "negative_rotations"
]


class Method(ABC):
    """The base class of the circuits that compare a sample with a reference, such as a cluster's centre.

    A method builds its circuit, knows the formula for the probability that the circuit measures, and converts that
    probability to a squared distance. Unless a subclass says otherwise, each pair of a sample and a reference has its
    own circuit, and the probability is that of measuring 1.
    """

    name: ClassVar[MethodName]
    # Whether one circuit compares a sample with all the references.
    joint: ClassVar[bool] = False
    # Whether one circuit can hold many pairs, one on each qubit.
    side_by_side: ClassVar[bool] = False
    # Whether it tells t from −t.
    sees_sign: ClassVar[bool] = True
    # For a method that is bound to two features, the nearest one that is not.
    alternative: ClassVar[MethodName | None] = None

    @abstractmethod
    def qubits(self, features: int, references: int) -> int:
        """Return the least number of qubits that the circuit needs for so many `features` and `references`."""

    @abstractmethod
    def circuit(self, features: int, references: int, pairs: int = 1) -> Any:
        """Return the `QuantumCircuit`, with its measurements, for so many `features` and `references`.

        A method that can run several pairs side by side builds one for so many `pairs`. The others ignore that.
        """

    @abstractmethod
    def angles(self, samples: Tensor, references: Tensor) -> Tensor:
        """Return the rotation angles that load `samples` and `references` into the circuit.

        The shape is (samples, references, parameters), or (samples, 1, parameters) if one circuit holds all the
        references.
        """

    @abstractmethod
    def probabilities(self, samples: Tensor, references: Tensor) -> Tensor:
        """Return an ideal circuit's probability for each pair of `samples` and `references`, as a matrix."""

    @abstractmethod
    def decode(self, probabilities: Tensor, samples: Tensor, references: Tensor) -> Tensor:
        """Convert measured `probabilities` to squared distances from `samples` to `references`."""

    def distances(self, samples: Tensor, references: Tensor) -> Tensor:
        """Return the exact squared distances from `samples` to `references`, without going through probabilities.

        For most methods, this is the squared distance between the two vectors after each is scaled to length 1.
        """
        self.check(samples.shape[1])
        return torch.rsub(_cosines(samples, references), 2, alpha=2)

    def outcomes(self, references: int) -> list[int]:
        """Return the measurement outcomes whose probabilities are needed, in a circuit for so many `references`."""
        return [1]

    def check(self, features: int) -> None:
        """Raise an error if the circuit cannot hold so many `features`."""
        if self.alternative and features > 2:
            raise InputError(
                f"{self.name} encodes a sample as one angle, so it takes two features, and these have {features}. "
                f"Use the method {self.alternative}, or reduce the data with components=2."
            )

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class DestructiveInterference(Method):
    """P(1) = ‖t − c‖²/2N², with N² = ‖t‖² + ‖c‖². The only method that gives the Euclidean distance."""

    name = "destructive_interference"

    def qubits(self, features: int, references: int) -> int:
        return data_qubits(features) + 1

    def circuit(self, features: int, references: int, pairs: int = 1) -> Any:
        return _circuits().destructive_interference(features)

    def angles(self, samples: Tensor, references: Tensor) -> Tensor:
        return state_angles(torch.cat(_pairs(_amplitudes(samples), _amplitudes(references)), dim=-1)[:, :, None])

    def probabilities(self, samples: Tensor, references: Tensor) -> Tensor:
        squares = _squares(samples, references)
        return 0.5 - samples @ references.T / (squares + (squares == 0))

    def decode(self, probabilities: Tensor, samples: Tensor, references: Tensor) -> Tensor:
        return 2 * _squares(samples, references) * probabilities

    def distances(self, samples: Tensor, references: Tensor) -> Tensor:
        return torch.addmm(_squares(samples, references), samples, references.T, alpha=-2)  # N² cancels.


class SwapTest(Method):
    """P(1) = (1 − ⟨t̂, ĉ⟩²)/2. The squared distance is 1 − ⟨t̂, ĉ⟩², which sees neither length nor sign."""

    name = "swap_test"
    sees_sign = False

    def qubits(self, features: int, references: int) -> int:
        return 2 * data_qubits(features) + 1

    def circuit(self, features: int, references: int, pairs: int = 1) -> Any:
        return _circuits().swap_test(features)

    def angles(self, samples: Tensor, references: Tensor) -> Tensor:
        halves = (state_angles(_amplitudes(vectors)[:, None]) for vectors in (samples, references))
        return torch.cat(_pairs(*halves), dim=-1)

    def probabilities(self, samples: Tensor, references: Tensor) -> Tensor:
        return self.distances(samples, references) / 2

    def distances(self, samples: Tensor, references: Tensor) -> Tensor:
        return 1 - _cosines(samples, references).square()

    def decode(self, probabilities: Tensor, samples: Tensor, references: Tensor) -> Tensor:
        return 2 * probabilities


class NegativeRotations(Method):
    """P(1) = sin²((θₜ − θ_c)/2), for the angles θ of two-feature vectors. The squared distance is ‖t̂ − ĉ‖²."""

    name = "negative_rotations"
    side_by_side = True
    alternative = "destructive_interference"

    def qubits(self, features: int, references: int) -> int:
        return 1

    def circuit(self, features: int, references: int, pairs: int = 1) -> Any:
        self.check(features)
        return _circuits().negative_rotations(pairs)

    def angles(self, samples: Tensor, references: Tensor) -> Tensor:
        self.check(samples.shape[1])
        return torch.cat(_pairs(angle(samples)[:, None], -angle(references)[:, None]), dim=-1)

    def probabilities(self, samples: Tensor, references: Tensor) -> Tensor:
        return self.distances(samples, references) / 4

    def decode(self, probabilities: Tensor, samples: Tensor, references: Tensor) -> Tensor:
        return 4 * probabilities


class Interference(Method):
    """The classifier of Schuld, Fingerhuth and Petruccione (arXiv 1703.10793). The squared distance is ‖t̂ − ĉ‖².

    A shot is kept where the ancilla reads 0. Among M references, P(keep, and the index names c) = ‖t̂ + ĉ‖²/4M. So a
    row of `probabilities` adds up to P(keep), and a class's fraction of that sum is P(class).
    """

    name: ClassVar[MethodName] = "interference"
    joint = True

    def qubits(self, features: int, references: int) -> int:
        return qubits_for(references) + 1 + data_qubits(features) + (references == 2)

    def circuit(self, features: int, references: int, pairs: int = 1) -> Any:
        return _circuits().interference(features, references)

    def angles(self, samples: Tensor, references: Tensor) -> Tensor:
        indexed = functional.pad(references, (0, 0, 0, 2 ** qubits_for(len(references)) - len(references)))
        branches = torch.stack(_pairs(_amplitudes(samples), _amplitudes(indexed)), dim=2)
        return state_angles(branches.flatten(1, 2))[:, None]

    def probabilities(self, samples: Tensor, references: Tensor) -> Tensor:
        return (4 - self.distances(samples, references)) / (4 * len(references))

    def decode(self, probabilities: Tensor, samples: Tensor, references: Tensor) -> Tensor:
        return 4 - 4 * len(references) * probabilities

    def outcomes(self, references: int) -> list[int]:
        return list(range(0, 2 * references, 2))  # The ancilla is the lowest bit.


class OptimisedInterference(Interference):
    """`Interference` from a shallower circuit, which holds only the angle between the sample and each reference.

    It is bound to two features. With more, finding that angle would be the very work that the circuit is there to do.
    """

    name = "optimised_interference"
    alternative = "interference"

    def qubits(self, features: int, references: int) -> int:
        return qubits_for(references) + 2

    def circuit(self, features: int, references: int, pairs: int = 1) -> Any:
        self.check(features)
        return _circuits().optimised_interference(references)

    def angles(self, samples: Tensor, references: Tensor) -> Tensor:
        self.check(samples.shape[1])
        between = padded(angle(samples)[:, None] - angle(references), qubits_for(len(references)))
        return multiplexer_angles(math.pi / 2 - between)[:, None]


METHODS: dict[str, Method] = {
    kind.name: kind()
    for kind in (DestructiveInterference, SwapTest, Interference, OptimisedInterference, NegativeRotations)
}


def method_named(name: str) -> Method:
    """Return the method that a setting names."""
    if name not in METHODS:
        raise InputError(f"method must be one of {', '.join(METHODS)}, not {name!r}.")
    return METHODS[name]


def _circuits() -> Any:
    require("qiskit", "qiskit")
    return importlib.import_module("qnbmf.quantum.circuits")


def _amplitudes(vectors: Tensor) -> Tensor:
    return padded(vectors, data_qubits(vectors.shape[1]))


def _pairs(samples: Tensor, references: Tensor) -> tuple[Tensor, ...]:
    return torch.broadcast_tensors(samples[:, None], references[None])


def _cosines(samples: Tensor, references: Tensor) -> Tensor:
    return functional.linear(unit(samples), unit(references))


def _squares(samples: Tensor, references: Tensor) -> Tensor:
    """Return N² for each pair."""
    return torch.linalg.vector_norm(samples, dim=1, keepdim=True).square() + references.square().sum(dim=1)
