"""D-Wave's quantum annealers."""

import dataclasses
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np

from qnbmf.annealers.bqm import check_keywords
from qnbmf.annealers.leap import connection, limits, timing
from qnbmf.annealers.leap.annealer import SamplerAnnealer
from qnbmf.annealers.leap.cliques import Chip, unembed
from qnbmf.annealers.leap.composites import Submission
from qnbmf.annealers.leap.jobs import Job, LeapJobs
from qnbmf.annealers.leap.packing import pack, signs_of
from qnbmf.annealers.local import relax
from qnbmf.annealers.service import Order
from qnbmf.annealers.service.reads import bits_of, sample_arrays
from qnbmf.errors import InputError, check_at_least
from qnbmf.qubo import QuboBatch, Solution
from qnbmf.spending import Buyer, Call, Cost, Reads, ServiceError
from qnbmf.spending.calls import plain

_RAMP = 10.0  # Microseconds for each leg of a reverse anneal, as in Golden and O'Malley (2021).
# The solver's parameters that a setting governs.
_SETTINGS = {
    "num_reads": "reads",
    "annealing_time": "anneal_microseconds",
    "anneal_schedule": "anneal_schedule",
    "initial_state": "reverse",
    "num_spin_reversal_transforms": "spin_reversal_transforms",
}


@dataclass(frozen=True)
class DWaveAnnealer(SamplerAnnealer):
    """Solves QUBOs on a D-Wave quantum annealer (a QPU), placing as many side by side as the chip holds.

    Each variable is represented by a chain of qubits, and takes the value of their majority. For each QUBO, the read
    with the lowest energy is returned, without any further improvement. It needs the `dwave` extra, and a real QPU
    costs money.

    Args:
        sampler: A `DWaveSampler`, or a `MockDWaveSampler` for a free rehearsal. By default, the largest QPU that your
            account offers, with the token from the environment variable DWAVE_API_TOKEN or from D-Wave's configuration
            file.
        solver: The name of the QPU to use, if you pass no `sampler`.
        reads: The number of anneals for each QUBO. If one call does not allow so many, they are spread over several.
        chain_strength: How strongly the qubits of a chain are coupled, relative to the QUBO's own couplings. It is the
            prefactor of Ocean's uniform torque compensation, applied to each QUBO separately.
        anneal_microseconds: The length of a forward anneal. By default, the solver's own.
        reverse: Turns on reverse annealing, which searches near a starting code. With "previous", that is the sample's
            code from the previous epoch, and a sample without one is annealed forward. With "relaxation", it is the
            rounded solution of the QUBO with variables between 0 and 1.
        reversal: How far a reverse anneal goes back. The anneal fraction s falls from 1 to 1 − reversal.
        hold_microseconds: How long a reverse anneal pauses there, before it returns to s = 1.
        timeout: The most seconds to wait for one call.
        anneal_schedule: Your own schedule, as a list of points [microseconds, s]. One that starts at s = 0 is used for
            forward anneals, and one that starts at s = 1 for reverse anneals.
        embeddings: Your own embeddings, instead of those that would be searched for. Each is a dictionary from the
            variables 0 to rank − 1 to their chains of qubits. A call runs one QUBO on each, so they must not share a
            qubit.
        spin_reversal_transforms: Divide the reads among this many calls, each with a random half of the spins reversed.
            This averages out systematic errors of the chip.
        parameters: Any further parameters of the solver, such as `readout_thermalization`.
    """

    sampler: Any = field(default=None, repr=False)
    solver: str | None = None
    reads: int = 50
    chain_strength: float = 2.0
    anneal_microseconds: float | None = None
    reverse: Literal["previous", "relaxation"] | None = None
    reversal: float = 0.45
    hold_microseconds: float = 10.0
    timeout: float = 600.0
    anneal_schedule: list[list[float]] | None = field(default=None, hash=False)
    embeddings: list[dict[int, list[int]]] | None = field(default=None, hash=False)
    spin_reversal_transforms: int = 0
    parameters: dict[str, Any] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_at_least(1, reads=self.reads, hold_microseconds=self.hold_microseconds)
        check_at_least(0, chain_strength=self.chain_strength, timeout=self.timeout)
        if self.reverse not in (None, "previous", "relaxation"):
            raise InputError(f'reverse must be "previous", "relaxation" or None, not {self.reverse!r}.')
        if not 0 < self.reversal <= 1:
            raise InputError(f"reversal must be above 0 and at most 1, not {self.reversal}.")
        if self.solver is not None and self.sampler is not None:
            raise InputError("Give either a sampler or the name of a solver, not both.")
        if not 0 <= self.spin_reversal_transforms <= self.reads:
            raise InputError(
                f"spin_reversal_transforms must be from 0 to the number of reads, {self.reads}, "
                f"not {self.spin_reversal_transforms}."
            )
        if taken := sorted(self.parameters.keys() & _SETTINGS):
            raise InputError(f"Leave {taken[0]} out of parameters: the setting for it is `{_SETTINGS[taken[0]]}`.")
        if self.anneal_schedule is not None:
            vars(self)["anneal_schedule"] = schedule = limits.as_schedule(self.anneal_schedule)
            if schedule[0][1] == 1 and not self.reverse:
                raise InputError(
                    "This anneal_schedule begins at s = 1, so it is a reverse anneal and needs a starting code. "
                    'Set `reverse` to "previous" or "relaxation".'
                )
            if schedule[0][1] == 0 and (self.anneal_microseconds is not None or self.reverse == "relaxation"):
                raise InputError(
                    "This anneal_schedule begins at s = 0, so it defines the forward anneals. It works with neither "
                    'anneal_microseconds, which sets their length too, nor reverse="relaxation", which makes none.'
                )
        if self.embeddings is not None:
            vars(self)["embeddings"] = limits.as_embeddings(self.embeddings)

    @cached_property
    def _sampler(self) -> Any:
        sampler = "dwave.system.DWaveSampler" if self.sampler is None else self.sampler
        return connection.connect(sampler, self.retries, **({"solver": self.solver} if self.solver else {}))

    @cached_property
    def _qpu(self) -> Any:
        """The QPU. A composite around it would hide the job's ID, so we make its spin-reversal transform ourselves."""
        sampler, name = self._sampler, type(self._sampler).__name__
        if "chain_strength" in sampler.parameters:
            raise InputError(f"{name} embeds by itself. Pass the QPU inside, or use DimodAnnealer.")
        if name == "SpinReversalTransformComposite":
            sampler = sampler.child
        if hasattr(sampler, "child"):
            raise InputError(
                f"{type(sampler).__name__} would change the reads. Pass the QPU inside, or use DimodAnnealer."
            )
        return sampler

    @property
    def _transforms(self) -> int:
        return max(self.spin_reversal_transforms, int(self._qpu is not self._sampler))

    @cached_property
    def chip(self) -> Chip:
        """The working graph and its cliques."""
        return Chip(self._qpu, self.embeddings or ())

    @property
    def is_mock(self) -> bool:
        """Whether the sampler is D-Wave's mock, whose timings are made up."""
        return self.sampler is not None and connection.is_mock(self._sampler)

    @property
    def service(self) -> str:
        return "a mock of D-Wave's QPUs (no real cost)" if self.is_mock else "D-Wave's QPUs"

    def identity(self, batch: QuboBatch) -> Any:
        _, chip, *settings = self.former_identity(batch)
        return connection.identity(self._sampler), None if connection.connected(self._qpu) else chip, settings

    def former_identity(self, batch: QuboBatch) -> Any:
        chip = self._qpu.properties.get("chip_id"), len(self.chip.graph), self.chip.graph.number_of_edges()
        anneal = self._anneal(batch.start is not None)
        usual = connection.former_identity(self._sampler), chip, self.chain_strength, anneal
        further = {"embeddings": self.embeddings, "transforms": self._transforms}
        return (*usual, further) if any(further.values()) else usual

    def prepare(self, batch: QuboBatch) -> QuboBatch:
        if self.embeddings:
            coupled = (batch.gram != 0).reshape(-1, batch.rank, batch.rank).any(axis=0)
            for clique in self.chip.cliques(batch.rank, len(batch)):
                clique.check_couples(coupled)
        if self.reverse == "relaxation":
            return batch.starting_from(relax(batch) > 0.5)
        return batch if self.reverse else super().prepare(batch)

    def room(self, rows: int, rank: int) -> int:
        return len(self.chip.cliques(rank, rows))

    def rounds(self) -> list[int]:
        qubits, properties = len(self.chip.graph), self._qpu.properties
        for parameters in self._kinds_of_anneal():
            check_keywords(self._qpu, parameters)
            limits.check_parameters(self._qpu, parameters)
        idle, one = (self._access_seconds(qubits, reads) for reads in (0, 1))
        longest = properties.get("problem_run_duration_range", (0, 1e6))[1] / 1e6
        most = min(properties.get("num_reads_range", (1, self.reads))[1], int((longest - idle) / (one - idle) - 1e-9))
        if most < 1:
            raise InputError(
                f"One read takes {one:.3g} s, and the solver allows {longest:g} s a call. Shorten the anneal."
            )
        calls = max(-(-self.reads // most), self._transforms)
        return [(self.reads + call) // calls for call in range(calls)]

    def price(self, rows: int, rank: int, reads: int) -> Cost:
        qubits = sum(len(clique.qubits) for clique in self.chip.cliques(rank, rows))
        return Cost(0, 1, self._access_seconds(qubits, reads))

    def solve(self, batch: QuboBatch) -> Solution:
        solution = super().solve(batch)
        return dataclasses.replace(solution, means={**solution.means, "mock": 1.0}) if self.is_mock else solution

    def place(self, rank: int, keys: list[bytes]) -> list[Any]:
        placements = []
        for clique, key in zip(self.chip.cliques(rank, len(keys)), keys, strict=True):
            draws = np.random.default_rng(int.from_bytes(key)).random(len(clique.qubits))
            flipped = np.array(clique.qubits)[draws < 0.5].tolist() if self._transforms else []
            placements.append({"chains": clique.chains, "flipped": flipped, "among": len(keys)})
        return placements

    def decode(self, call: Call, placement: Any) -> Reads:
        chains, flipped = placement["chains"], placement["flipped"]
        qubits = np.concatenate(chains)
        codes, broken = unembed(bits_of(call, qubits) ^ np.isin(qubits, flipped), np.array(list(map(len, chains))))
        occurrences = call.arrays["occurrences"]
        return Reads(codes, occurrences, call.anneal_seconds, broken.mean(axis=1), broken, chains, flipped)

    def request(self, order: Order, buyer: Buyer) -> Call:
        cliques = self.chip.cliques(order.batch.rank, len(order.rows))
        flipped = [placement["flipped"] for placement in order.placements]
        bqm, start = pack(order.batch, cliques, flipped, self.chain_strength, self._qpu.properties)
        parameters = self._parameters(order) | ({"initial_state": start} if start else {})
        if "flux_biases" in parameters:  # They act as fields do.
            biases = np.array(parameters["flux_biases"])
            parameters["flux_biases"] = (biases * signs_of(range(len(biases)), np.concatenate(flipped))).tolist()
        submission = Submission(self._qpu, bqm, parameters)
        return self._call(order, self._buy(buyer, order.key, self.cost_of(order), submission, submission.send))

    def fetch(self, order: Order, buyer: Buyer) -> Call | None:
        if not connection.connected(self._qpu):
            return None
        job = buyer.fetch(order.key, LeapJobs(self._qpu, self.timeout, self.parameters.get("label")))
        return None if job is None else self._call(order, job)

    def _call(self, order: Order, job: Job) -> Call:
        sampleset = job.sampleset
        qubits, record = list(sampleset.variables), sampleset.record
        placed = {qubit for placement in order.placements for chain in placement["chains"] for qubit in chain}
        if not len(sampleset) or not placed.issubset(qubits):
            raise ServiceError("The solver's answer has no sample, or lacks a qubit.")
        return Call(
            order.reads,
            order.placements[0]["among"],
            sample_arrays(record.sample, qubits, record.energy, record.num_occurrences, spin=True),
            job=sampleset.info.get("problem_id"),
            parameters=plain(self._parameters(order), self.tokens()),
            timing=plain(timing.reported_timing(sampleset)),
            access_seconds=job.access_seconds,
            anneal_seconds=timing.anneal_seconds(sampleset, order.reads),
        )

    def _parameters(self, order: Order) -> dict[str, Any]:
        return {"num_reads": order.reads} | self._anneal(order.batch.start is not None)

    def _anneal(self, reverse: bool) -> dict[str, Any]:
        """Return the solver's parameters for a forward or a reverse anneal, but for its reads and initial state."""
        own = self.anneal_schedule if self.anneal_schedule and self.anneal_schedule[0][1] == reverse else None
        if reverse:
            turn, held = 1 - self.reversal, _RAMP + self.hold_microseconds
            points = own or [[0.0, 1.0], [_RAMP, turn], [held, turn], [held + _RAMP, 1.0]]
            return {"anneal_schedule": points, "reinitialize_state": True} | self.parameters
        length = self.anneal_microseconds
        if self.reverse and "h_gain_schedule" in self.parameters and length is None and not own:
            length = self._anneal(True)["anneal_schedule"][-1][0]  # One gain schedule must end with both kinds.
        forward = self.parameters | {"anneal_schedule": own, "annealing_time": length}
        return {name: value for name, value in forward.items() if value is not None and name != "reinitialize_state"}

    def _kinds_of_anneal(self) -> list[dict[str, Any]]:
        forward, reverse = self._anneal(False), self._anneal(True) | {"initial_state": [1]}
        return {None: [forward], "previous": [forward, reverse], "relaxation": [reverse]}[self.reverse]

    def _access_seconds(self, qubits: int, reads: int) -> float:
        """Return the estimate for the longer of the kinds of anneal in use."""
        kinds = self._kinds_of_anneal()
        return max(timing.access_seconds(self._qpu, qubits, kind | {"num_reads": reads}) for kind in kinds)
