"""Many QUBOs side by side on one chip, each on its own clique embedding."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qnbmf.annealers.leap.connection import is_qpu
from qnbmf.errors import InputError, require
from qnbmf.qubo import Codes, Flags, Floats

Indices = NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class Clique:
    """A chain of qubits for each variable, with couplers between chains. A whole clique takes any QUBO.

    Attributes:
        qubits: Their labels on the chip, chain after chain.
        lengths: The number of qubits in each chain.
        owners: The variable of each qubit.
        couplers: Shape (2, couplers): indices into `qubits`.
        fractions: For each coupler, 1 over the number of those that join the same two chains.
    """

    qubits: list[int]
    lengths: Indices
    owners: Indices
    couplers: Indices
    fractions: Floats

    @classmethod
    def of(cls, chains: Sequence[Sequence[int]], graph: Any) -> "Clique":
        """Return the clique that `chains` form in a working graph."""
        qubits, lengths = [qubit for chain in chains for qubit in chain], np.array([len(chain) for chain in chains])
        index, owners = {qubit: i for i, qubit in enumerate(qubits)}, np.repeat(np.arange(len(chains)), lengths)
        pairs = [(i, index[other]) for qubit, i in index.items() for other in graph[qubit] if index.get(other, -1) > i]
        couplers = np.array(pairs, np.int64).reshape(-1, 2).T
        joined = owners[couplers[0]] * len(chains) + owners[couplers[1]]
        return cls(qubits, lengths, owners, couplers, 1 / np.bincount(joined)[joined])

    @property
    def chains(self) -> list[list[int]]:
        """The qubits of each variable."""
        return [chain.tolist() for chain in np.split(np.array(self.qubits), np.cumsum(self.lengths)[:-1])]

    def check_couples(self, coupled: Flags) -> None:
        """Refuse QUBOs in which `coupled`, shape (rank, rank), joins two variables whose chains do not touch."""
        touching = np.eye(len(self.lengths), dtype=bool)
        left, right = self.owners[self.couplers]
        touching[left, right] = touching[right, left] = True
        if len(apart := np.argwhere(coupled & ~touching)):
            first, second = apart[0]
            raise InputError(
                f"A QUBO couples the variables {first} and {second}, and in one of the embeddings no working coupler "
                "joins their chains. Use a clique embedding, in which every chain touches every other."
            )

    def embed(self, gram: Floats, correlation: Floats, chain_strength: float) -> tuple[Floats, Floats]:
        """Return the biases of the qubits and the couplers for one QUBO.

        With h = (s + 1)/2, hᵀGh − 2bᵀh is a constant plus Σ (½ Σⱼ Gᵢⱼ − bᵢ) sᵢ + Σ_{i<j} ½ Gᵢⱼ sᵢ sⱼ. Chains are held
        by `chain_strength` times the root mean square, over the variables, of the length of their couplings.
        """
        fields, couplings = gram.sum(axis=1) / 2 - correlation, (gram - np.diag(gram.diagonal())) / 2
        hold = chain_strength * np.sqrt(np.square(couplings).sum() / len(gram))
        left, right = self.owners[self.couplers]
        return (fields / self.lengths)[self.owners], np.where(
            left == right, -hold, couplings[left, right] * self.fractions
        )


def unembed(bits: Codes, lengths: Indices) -> tuple[Codes, Flags]:
    """Return each read's code by majority vote, and which chains broke. A chain's first qubit breaks a tie.

    `bits` has shape (reads, qubits), with chains of these `lengths` one after another.
    """
    firsts = np.cumsum(lengths) - lengths
    ones = np.add.reduceat(bits, firsts, axis=1, dtype=np.int64)
    return np.where(2 * ones == lengths, bits[:, firsts], 2 * ones > lengths), (ones > 0) & (ones < lengths)


class Chip:
    """A working graph, and the cliques found on it so far. None is searched for twice.

    Args:
        qpu: Gives the graph.
        embeddings: The user's own, to use in place of any search.
    """

    def __init__(self, qpu: Any, embeddings: Sequence[Mapping[int, Sequence[int]]] = ()) -> None:
        if not is_qpu(qpu):
            raise InputError(
                f"{type(qpu).__name__} is not a QPU of a known topology. Give it to DimodAnnealer instead."
            )
        self.graph = qpu.to_networkx_graph()
        self._own = embeddings
        _check_embeddings(embeddings, self.graph)
        self._found: dict[int, list[Clique]] = {}
        self._free: dict[int, Any] = {}  # For each rank that may have room for more, the qubits not yet taken.

    def cliques(self, rank: int, wanted: int) -> list[Clique]:
        """Return `wanted` cliques that share no qubit, or as many as the chip holds."""
        if rank not in self._found and self._own:
            self._found[rank] = [Clique.of(_first_chains(embedding, rank), self.graph) for embedding in self._own]
        elif rank not in self._found:
            self._found[rank], self._free[rank] = [], self.graph.copy()
        found = self._found[rank]
        while len(found) < wanted and rank in self._free:
            if chains := find_chains(rank, self._free[rank]):
                found.append(Clique.of(chains, self.graph))
                self._free[rank].remove_nodes_from(found[-1].qubits)
            else:
                del self._free[rank]
        if not found:
            raise InputError(
                f"Rank {rank} does not fit on this chip, with its {len(self.graph):,} working qubits. "
                f"The largest rank that fits is {self._largest(rank)}."
            )
        return found[:wanted]

    def _largest(self, too_large: int) -> int:
        fits = 0
        while too_large - fits > 1:
            middle = (fits + too_large) // 2
            fits, too_large = (middle, too_large) if find_chains(middle, self.graph) else (fits, middle)
        return fits


def find_chains(rank: int, graph: Any) -> list[tuple[int, ...]]:
    """Return the chains of one clique in `graph`, or an empty list."""
    busclique = require("minorminer.busclique", "dwave")
    # On these topologies busclique allocates without end when asked for a clique that needs chains and yet fits within
    # one tile. So we ask for the next size that does not, and use part of it.
    tile = graph.graph["tile"]
    unchained, in_tile = {"zephyr": (4, 2 * tile), "chimera": (2, tile)}.get(graph.graph["family"], (0, 0))
    size = in_tile + 1 if unchained < rank <= in_tile else rank
    chains = busclique.find_clique_embedding(size, graph, seed=0, use_cache=False) if len(graph) >= size else {}
    return sorted(map(tuple, chains.values()), key=len)[:rank] if len(chains) == size else []


def _first_chains(embedding: Mapping[int, Sequence[int]], rank: int) -> list[Sequence[int]]:
    if lacking := sorted(set(range(rank)) - embedding.keys()):
        raise InputError(f"An embedding has no chain for variable {lacking[0]}. Rank {rank} needs 0 to {rank - 1}.")
    return [embedding[variable] for variable in range(rank)]


def _check_embeddings(embeddings: Sequence[Mapping[int, Sequence[int]]], graph: Any) -> None:
    """Refuse chains that leave the working graph, fall apart, or share a qubit."""
    networkx, taken = require("networkx", "dwave"), set[int]()
    for number, embedding in enumerate(embeddings):
        for variable, chain in embedding.items():
            where = f"In embedding {number}, the chain of variable {variable}"
            for qubit in chain:
                if qubit not in graph:
                    raise InputError(f"{where} holds {qubit}, which is no working qubit of this solver.")
                if qubit in taken:
                    raise InputError(f"{where} holds qubit {qubit}, which is already in use. They all run at once.")
                taken.add(qubit)
            if not (chain and networkx.is_connected(graph.subgraph(chain))):
                raise InputError(f"{where} is empty, or not connected by working couplers.")
