"""Any dimod sampler, one QUBO at a time."""

import dataclasses
import functools
import math
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from qnbmf.annealers.bqm import best_read, check_keywords, columns, has_terms, keywords, to_bqm
from qnbmf.annealers.leap import connection, limits, timing
from qnbmf.annealers.leap.annealer import SamplerAnnealer
from qnbmf.annealers.leap.composites import Submission, intercepting, rehearse, submitting
from qnbmf.annealers.leap.jobs import Job
from qnbmf.annealers.service import Order
from qnbmf.annealers.service.reads import local_ids, reads_of, sample_arrays
from qnbmf.annealers.timing import clock
from qnbmf.errors import InputError, check_at_least, require
from qnbmf.qubo import QuboBatch, Solution, derive_seed
from qnbmf.spending import Buyer, Call, Cost, fingerprint, retrying, scrub
from qnbmf.spending.calls import plain


@dataclass(frozen=True)
class DimodAnnealer(SamplerAnnealer):
    """Solves QUBOs with any dimod sampler, one at a time, and returns the lowest-energy result for each.

    It needs the `dwave` extra. The estimate, the budget, the cache and the retries apply only if the sampler costs
    money. A free sampler keeps a record only if you set `record`.

    Args:
        sampler: A sampler, or the path of its class, such as "dwave.samplers.TabuSampler".
        reads: The number of attempts at each QUBO. It is passed as `num_reads`, if the sampler takes that.
        parameters: Further keywords for the sampler's `sample` method. One that it does not know is refused.
        paid: Whether the sampler costs money. By default this is true if it comes from D-Wave's cloud, dwave-hybrid or
            Amazon Braket, or wraps a sampler that does.
        timeout: The most seconds to wait for one paid call.
    """

    sampler: Any = field(repr=False)
    reads: int = 10
    parameters: dict[str, Any] = field(default_factory=dict, hash=False)
    paid: bool | None = None
    timeout: float = 600.0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_at_least(1, reads=self.reads)
        check_at_least(0, timeout=self.timeout)
        if taken := sorted(self.parameters.keys() & {"num_reads", "seed"}):
            raise InputError(f"Leave {' and '.join(taken)} out of parameters: the settings are `reads` and `seed`.")

    @cached_property
    def _sampler(self) -> Any:
        sampler = connection.connect(self.sampler, self.retries)
        check_keywords(sampler, self.parameters)
        return sampler

    @cached_property
    def _keywords(self) -> set[str]:
        return keywords(self._sampler)

    @cached_property
    def _prices(self) -> dict[int, Cost]:
        return {}

    @property
    def service(self) -> str | None:
        known = connection.is_paid(self._sampler)
        if not (known if self.paid is None else self.paid):
            return None
        device = connection.devices(self._sampler)[-1]
        if known and connection.is_hybrid(device):
            return "D-Wave's hybrid solvers"
        return "D-Wave's QPUs" if known and connection.is_qpu(device) else type(self._sampler).__name__

    def identity(self, batch: QuboBatch) -> Any:
        return connection.identity(self._sampler), self.parameters

    def former_identity(self, batch: QuboBatch) -> Any:
        return connection.former_identity(self._sampler), self.parameters

    def rounds(self) -> list[int]:
        return [self.reads]

    def price(self, rows: int, rank: int, reads: int) -> Cost:
        if rank not in self._prices:
            costs = [sum(map(_price_of, submissions), Cost()) for submissions in self._rehearsals(rank)]
            seconds = float(np.max([cost.seconds for cost in costs]))  # NaN if any is.
            self._prices[rank] = Cost(0, max(cost.calls for cost in costs), seconds)
        return self._prices[rank]

    def _rehearsals(self, rank: int) -> list[list[Submission]]:
        """Return the jobs that the sampler makes of each of the `_trial_qubos` that it takes."""
        trials, rehearsals = _trial_qubos(rank), []
        for row in range(len(trials)):
            try:
                rehearsals.append(rehearse(self._sampler, functools.partial(self._sample, trials, row)))
            except Exception as error:  # A fixed embedding, for one, may lack a trial's couplers.
                failure = scrub(f"{type(error).__name__}: {error}", self.tokens())
        if not rehearsals:
            raise InputError(
                f"The sampler failed on trial QUBOs of rank {rank}, so its jobs cannot be counted. Nothing was sent. "
                f"({failure})"
            )
        return rehearsals

    def request(self, order: Order, buyer: Buyer) -> Call:
        allowed, ordered = self.price(1, order.batch.rank, order.reads), Cost()
        jobs: list[Job] = []
        anneals: list[float] = []

        def buy(submission: Submission, cost: Cost) -> Any:
            key = fingerprint(order.key, len(jobs), submission.key)
            job = self._buy(buyer, key, cost, submission, functools.partial(_send, submission))
            jobs.append(job)
            anneals.append(timing.anneal_seconds(job.sampleset, submission.parameters.get("num_reads", 1)))
            return job.sampleset

        def buy_when_read(submission: Submission) -> Any:
            nonlocal ordered
            cost = _price_of(submission)
            ordered += cost
            if ordered.calls > allowed.calls or ordered.seconds > allowed.seconds:
                raise InputError(
                    f"{type(self._sampler).__name__} orders more work for this QUBO than for the trial QUBOs from "
                    "which the estimate was made. The further jobs were not sent. Use a composite whose jobs do not "
                    "depend on the problem or on its answers."
                )
            return require("dimod", "dwave").SampleSet.from_future(Future(), lambda _: buy(submission, cost))

        def sample() -> Any:
            with intercepting(self._sampler, buy_when_read, int.from_bytes(order.key), derive_seed(self.seed)):
                sampleset = self._sample(order.batch, 0)
            sampleset.resolve()
            return sampleset

        call = self._call(order.batch, 0, retrying(sample, self.diagnose, 0, self.tokens()), jobs)
        return dataclasses.replace(call, anneal_seconds=sum(anneals))

    def solve(self, batch: QuboBatch) -> Solution:
        if self.meter:
            return super().solve(batch)
        if self.dry_run:
            raise InputError(
                f"dry_run is set, but {type(self._sampler).__name__} is not known to be paid, so there is no cost to "
                "estimate. Leave out dry_run, or set paid to true if this sampler does cost money."
            )
        calls = {}

        def keep(row: int, sampleset: Any, seconds: float) -> None:
            call = self._call(batch, row, sampleset, [])
            calls[row] = dataclasses.replace(
                call, anneal_seconds=seconds, timing=call.timing | {"wall_seconds": seconds}
            )

        sample, labels = functools.partial(self._sample, batch), list(range(batch.rank))
        solution = sample_rows(batch, sample, labels, keep if self.recorder else None)
        if self.recorder:
            ids = local_ids(self.recorder, self.setup, batch, calls)
            named = {ids[row]: dataclasses.replace(call, id=ids[row]) for row, call in calls.items()}
            self.recorder.add_calls(self.setup, [(call, {id_: reads_of(call)}) for id_, call in named.items()])
        return solution

    def _parameters(self, batch: QuboBatch) -> dict[str, Any]:
        offered = {"num_reads": self.reads, "seed": derive_seed(self.seed, batch.seed), "return_embedding": True}
        return {name: value for name, value in offered.items() if name in self._keywords} | self.parameters

    def _sample(self, batch: QuboBatch, row: int) -> Any:
        return self._sampler.sample(to_bqm(batch, row), **self._parameters(batch))

    def _call(self, batch: QuboBatch, row: int, sampleset: Any, jobs: list[Job]) -> Call:
        """Return the call that ended in `sampleset`. `jobs` are the service's own answers behind it."""
        variables, record = list(range(batch.rank)), sampleset.record
        best_read(batch, row, bits := columns(sampleset, variables))  # It refuses a faulty answer, before that is kept.
        arrays = sample_arrays(bits, variables, record.energy, record.num_occurrences)
        if "chain_break_fraction" in record.dtype.names:
            arrays["chain_breaks"] = record.chain_break_fraction
        # Without `num_reads`, all the samples come from one run.
        reads = max(self.reads, int(record.num_occurrences.sum())) if "num_reads" in self._keywords else 1
        answers = [job.sampleset for job in jobs] or [sampleset]
        chains = sampleset.info.get("embedding_context", {}).get("embedding")
        return Call(
            reads,
            1,
            arrays,
            job=" ".join(str(answer.info["problem_id"]) for answer in answers if "problem_id" in answer.info) or None,
            parameters=plain(self._parameters(batch), self.tokens()),
            timing=plain(timing.reported_timing(answers[0])),
            embedding=plain([chains.get(variable, ()) for variable in variables]) if chains else None,
            access_seconds=sum(job.access_seconds for job in jobs),
        )


def _trial_qubos(rank: int) -> QuboBatch:
    """Return two QUBOs that are quick to embed, and on which composites make the most jobs that they can.

    One has no couplings, and falls apart into its variables. The other is a frustrated strip of triangles, of which no
    variable can be settled in advance.
    """
    strip = np.abs(np.subtract.outer(range(rank), range(rank))) <= 2
    grams = np.stack([np.eye(rank), strip])
    return QuboBatch(grams, grams.sum(axis=2) / 2 + 0.01)


def _price_of(submission: Submission) -> Cost:
    """Return the estimate for one job, or refuse one that its device would reject."""
    device, bqm, parameters = submission.device, submission.bqm, submission.parameters
    if connection.is_hybrid(device):
        return Cost(0, 1, float(parameters.get("time_limit") or device.min_time_limit(bqm)))
    if connection.is_qpu(device):
        limits.check_parameters(device, parameters, has_biases=any(bqm.spin.linear.values()))
        return Cost(0, 1, timing.access_seconds(device, len(device.nodelist), parameters))
    return Cost(0, 1, math.nan)


def _send(submission: Submission, **further: Any) -> Any:
    if connection.connected(submission.device):
        return submission.send(**further)
    with submitting:  # Nothing says that any other sampler can be called from several threads.
        return submission.send(**further)


def sample_rows(
    batch: QuboBatch, sample: Any, labels: list[Any], keep: Callable[[int, Any, float], None] | None = None
) -> Solution:
    """Answer each row on this machine, with the best of the sampleset `sample(row)`, whose variables are `labels`.

    `keep` is given each row, its sampleset and the seconds that it took by the wall clock.
    """
    codes, calls, total = np.zeros(batch.correlation.shape, np.uint8), 0, 0.0
    for row in range(len(batch)):
        if has_terms(batch, row).any():  # Otherwise any code is optimal, and samplers warn or fail.
            began = clock()
            sampleset = sample(row)
            reported = sampleset.info.get("timing") or {}  # This waits for a sampler that answers later.
            wall = clock() - began
            seconds = reported["sampling_ns"] / 1e9 if "sampling_ns" in reported else wall
            codes[row], calls, total = best_read(batch, row, columns(sampleset, labels)), calls + 1, total + seconds
            if keep:
                keep(row, sampleset, wall)
    return Solution.of(batch, codes, totals={"calls": calls, "anneal_seconds": total, "access_seconds": 0.0})
