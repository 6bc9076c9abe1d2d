"""The five circuits, in Qiskit. Each parameter `a[i]` is the angle of one Ry gate, in the order of `Method.angles`."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from qiskit import ClassicalRegister, QuantumCircuit, QuantumRegister
from qiskit.circuit import ParameterVector

from qnbmf.quantum.encoding import data_qubits, padded, qubits_for, state_angles


def multiplex(circuit: QuantumCircuit, angles: Iterator[Any], target: Any, controls: Sequence[Any]) -> None:
    """Turn a fresh `target` by another angle for each reading of `controls`, whose first qubit is the lowest bit."""
    circuit.ry(next(angles), target)
    for step in range(1, 2 ** len(controls)):
        circuit.cx(controls[(step & -step).bit_length() - 1], target)
        circuit.ry(next(angles), target)


def prepare(circuit: QuantumCircuit, angles: Iterator[Any], qubits: Sequence[Any], *controls: Any) -> None:
    """Amplitude-encode a real vector in fresh `qubits`: another one for each reading of `controls`."""
    for index in reversed(range(len(qubits))):
        multiplex(circuit, angles, qubits[index], [*qubits[index + 1 :], *controls])


def swap_test(features: int) -> QuantumCircuit:
    """An ancilla controls a swap of the sample and the reference, between two Hadamards."""
    size = data_qubits(features)
    circuit, (ancilla, sample, reference) = _blank(ancilla=1, sample=size, reference=size)
    angles = _parameters(2 * (2**size - 1))
    prepare(circuit, angles, sample)
    prepare(circuit, angles, reference)
    circuit.h(ancilla)
    for pair in zip(sample, reference, strict=True):
        circuit.cswap(ancilla, *pair)
    circuit.h(ancilla)
    return _measured(circuit, ancilla)


def interference(features: int, references: int) -> QuantumCircuit:
    """The ancilla's two branches hold the sample and the reference that the index names.

    For two references a class qubit copies the index, as published. For more, the index itself is read.
    """
    size, index_qubits = data_qubits(features), qubits_for(references)
    circuit, (index, ancilla, data, label) = _blank(
        index=index_qubits, ancilla=1, data=size, label=int(references == 2)
    )
    _spread(circuit, index, references)
    circuit.h(ancilla)
    prepare(circuit, _parameters(2 ** (index_qubits + 1) * (2**size - 1)), data, *ancilla, *index)
    if label:
        circuit.cx(index, label)
    circuit.h(ancilla)
    return _measured(circuit, [*ancilla, *(label or index)])


def optimised_interference(references: int) -> QuantumCircuit:
    """The ancilla's two branches hold a state and its mirror image, as far apart as the sample and the reference."""
    circuit, (index, ancilla, data) = _blank(index=qubits_for(references), ancilla=1, data=1)
    _spread(circuit, index, references)
    circuit.h(ancilla)
    multiplex(circuit, _parameters(2 ** len(index)), data[0], index)
    circuit.cx(ancilla, data)
    circuit.h(ancilla)
    return _measured(circuit, [*ancilla, *index])


def negative_rotations(pairs: int) -> QuantumCircuit:
    """Each qubit turns forward by a sample's angle and back by a reference's."""
    circuit, (qubits,) = _blank(pair=pairs)
    for parameter, index in zip(_parameters(2 * pairs), sorted(2 * list(range(pairs))), strict=True):
        circuit.ry(parameter, qubits[index])
    return _measured(circuit, qubits)


def destructive_interference(features: int) -> QuantumCircuit:
    """One state holds the sample and the reference end to end, and a Hadamard subtracts its halves."""
    circuit, (data, half) = _blank(data=data_qubits(features), half=1)
    prepare(circuit, _parameters(2**circuit.num_qubits - 1), [*data, *half])
    circuit.h(half)
    return _measured(circuit, half)


def _blank(**sizes: int) -> tuple[QuantumCircuit, list[list[Any]]]:
    registers = list(itertools.starmap(QuantumRegister, zip(sizes.values(), sizes, strict=True)))
    return QuantumCircuit(*filter(len, registers)), [list(register) for register in registers]


def _parameters(count: int) -> Iterator[Any]:
    return iter(ParameterVector("a", count))


def _spread(circuit: QuantumCircuit, index: Sequence[Any], count: int) -> None:
    """Put `index` in an even superposition of its first `count` readings."""
    if count == 2 ** len(index):
        for qubit in index:
            circuit.h(qubit)
    else:
        even = padded(torch.ones(1, count, dtype=torch.float64), len(index))
        prepare(circuit, iter(state_angles(even).tolist()), index)


def _measured(circuit: QuantumCircuit, qubits: Sequence[Any]) -> QuantumCircuit:
    bits = ClassicalRegister(len(qubits), "meas")  # Under another name, SamplerQNN pools the rows of a batch.
    circuit.add_register(bits)
    circuit.measure(qubits, bits)
    return circuit
