"""A batch of QUBOs as one Ising model on a chip."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from qnbmf.annealers.leap.cliques import Clique
from qnbmf.errors import require
from qnbmf.qubo import QuboBatch


def pack(
    batch: QuboBatch,
    cliques: list[Clique],
    flipped: list[list[int]],
    chain_strength: float,
    properties: Mapping[str, Any],
) -> tuple[Any, dict[int, int]]:
    """Return one Ising model for the chip, and the initial state of its qubits if the batch has a start.

    Each QUBO fills the chip's ranges, so that a large one drowns no other. Its `flipped` qubits have their spins
    reversed: with signs g, the model is hᵢgᵢ and Jᵢⱼgᵢgⱼ, and its states are sᵢgᵢ.
    """
    strongest_field = min(map(abs, properties.get("h_range", (-2, 2))))
    lowest, highest = properties.get("extended_j_range") or properties.get("j_range", (-1, 1))
    linear, quadratic, couplers, spins, qubits = [], [], [], [], list[int]()
    for row, clique in enumerate(cliques):
        h, j = clique.embed(batch.gram_of(row), batch.correlation[row], chain_strength)
        signs = signs_of(clique.qubits, flipped[row])
        h, j = h * signs, j * signs[clique.couplers].prod(axis=0)
        scale = max(np.abs(h).max() / strongest_field, j.min(initial=0) / lowest, j.max(initial=0) / highest)
        linear.append(h / scale)
        quadratic.append(j[j != 0] / scale)
        couplers.append(clique.couplers[:, j != 0] + len(qubits))
        qubits += clique.qubits
        if batch.start is not None:
            spins += (signs * (2 * batch.start[row, clique.owners].astype(int) - 1)).tolist()
    bqm = require("dimod", "dwave").BinaryQuadraticModel.from_numpy_vectors(
        np.concatenate(linear), (*np.hstack(couplers), np.concatenate(quadratic)), 0, "SPIN", variable_order=qubits
    )
    return bqm, dict(zip(qubits, spins, strict=False))


def signs_of(qubits: ArrayLike, flipped: ArrayLike) -> NDArray[np.int64]:
    """Return −1 for each of the `qubits` that is `flipped`, and 1 for the rest."""
    return np.where(np.isin(qubits, flipped), -1, 1)
