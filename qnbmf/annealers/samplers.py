"""Any dimod sampler, one QUBO a call."""

import dataclasses
import functools
import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from qnbmf.annealers.bqm import best_read, check_keywords, columns, has_terms, keywords, to_bqm
from qnbmf.annealers.leap import connection, failures, timing
from qnbmf.annealers.leap.composites import intercepting, model_key
from qnbmf.annealers.leap.jobs import LeapJobs, resolved
from qnbmf.annealers.service import Order, ServiceAnnealer
from qnbmf.annealers.service.reads import local_ids, reads_of, sample_arrays
from qnbmf.annealers.timing import clock
from qnbmf.errors import InputError, check_at_least
from qnbmf.qubo import QuboBatch, Solution, derive_seed
from qnbmf.spending import Buyer, Call, Failure, Setup, fingerprint, retrying
from qnbmf.spending.calls import plain

_submitting = threading.Lock()  # Composites keep state while they embed. Calls overlap only while they wait.


@dataclass(frozen=True)
class DimodAnnealer(ServiceAnnealer):
    """Sends each row to a dimod sampler, and takes the sample of least energy.

    The estimate, the budget, the cache and retries apply only to a paid sampler. So does the record, unless `record`
    asks for it.

    Args:
        sampler: A sampler, or the path of its class, such as "dwave.samplers.TabuSampler".
        reads: Samples for each QUBO, if the sampler takes `num_reads`.
        parameters: Further keywords for its `sample` method.
        paid: Whether it costs money. By default, whether it is or holds a sampler of D-Wave's or Amazon's service.
        timeout: Seconds to wait for one paid call.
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

    def _layer(self, attribute: str) -> Any:
        """Return the innermost layer that has `attribute`."""
        return next((layer for layer in connection.layers(self._sampler)[::-1] if hasattr(layer, attribute)), None)

    @property
    def service(self) -> str | None:
        known = connection.is_paid(self._sampler)
        if not (known if self.paid is None else self.paid):
            return None
        if known and self._layer("min_time_limit"):
            return "D-Wave's hybrid solvers"
        return "D-Wave's QPUs" if known and self._layer("to_networkx_graph") else type(self._sampler).__name__

    @cached_property
    def setup(self) -> Setup:
        return connection.setup_of(self, self._sampler)

    def tokens(self) -> list[Any]:
        return connection.tokens(self._sampler)

    def diagnose(self, error: Exception) -> Failure:
        """Say what `error` means. A job that cannot be looked for is sent again only if it was surely turned down."""
        failure = failures.diagnose(error)
        may_retry = failure.refused or bool(connection.connected(self._sampler))
        return dataclasses.replace(failure, transient=failure.transient and may_retry)

    def identity(self, batch: QuboBatch) -> Any:
        return connection.identity(self._sampler), self.parameters

    def rounds(self) -> list[int]:
        return [self.reads]

    def seconds(self, rows: int, rank: int, reads: int) -> float:
        if hybrid := self._layer("min_time_limit"):
            blank = to_bqm(QuboBatch(np.eye(rank), np.zeros((1, rank))), 0)
            return float(self.parameters.get("time_limit") or hybrid.min_time_limit(blank))
        if qpu := self._layer("to_networkx_graph"):
            return timing.access_seconds(qpu, len(qpu.nodelist), self.parameters | {"num_reads": reads})
        return math.nan

    def request(self, order: Order, buyer: Buyer) -> Call:
        if connection.connected(self._sampler):
            return self._request_from_leap(order, buyer)

        def send() -> Call:
            began = time.perf_counter()
            with _submitting:
                sampleset = self._sample(order.batch, 0)
            call = self._call(order.batch, 0, resolved(sampleset, self.timeout), [sampleset])
            return dataclasses.replace(call, access_seconds=call.access_seconds or time.perf_counter() - began)

        return buyer.request(self.cost_of(order), send)

    def _request_from_leap(self, order: Order, buyer: Buyer) -> Call:
        answers: list[Any] = []

        def buy(layer: Any, bqm: Any, parameters: dict[str, Any]) -> Any:
            jobs = LeapJobs(layer, self.timeout, parameters.get("label"))
            key = fingerprint(order.key, len(answers), model_key(bqm))
            answers.append(buyer.buy(key, self.cost_of(order), jobs, functools.partial(jobs.submit, bqm, parameters)))
            return answers[-1]

        def sample() -> Any:
            with _submitting, intercepting(self._sampler, buy, int.from_bytes(order.key), derive_seed(self.seed)):
                sampleset = self._sample(order.batch, 0)
            sampleset.resolve()
            return sampleset

        return self._call(order.batch, 0, retrying(sample, self.diagnose, 0, self.tokens()), answers)

    def solve(self, batch: QuboBatch) -> Solution:
        if self.meter:
            return super().solve(batch)
        if self.dry_run:
            raise InputError(
                f"dry_run is set, and {type(self._sampler).__name__} is not known to be paid. Set paid too."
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

    def _call(self, batch: QuboBatch, row: int, sampleset: Any, jobs: list[Any]) -> Call:
        """Return the call that ended in `sampleset`. `jobs` are the service's own answers behind it."""
        variables, record = list(range(batch.rank)), sampleset.record
        best_read(batch, row, bits := columns(sampleset, variables))  # It refuses a faulty answer, before that is kept.
        arrays = sample_arrays(bits, variables, record.energy, record.num_occurrences)
        if "chain_break_fraction" in record.dtype.names:
            arrays["chain_breaks"] = record.chain_break_fraction
        # Without `num_reads`, all the samples come from one run.
        reads = max(self.reads, int(record.num_occurrences.sum())) if "num_reads" in self._keywords else 1
        access, anneal = np.reshape([timing.reported_seconds(job, self.reads) for job in jobs], (-1, 2)).sum(axis=0)
        chains = sampleset.info.get("embedding_context", {}).get("embedding")
        return Call(
            reads,
            1,
            arrays,
            job=" ".join(str(job.info["problem_id"]) for job in jobs if "problem_id" in job.info) or None,
            parameters=plain(self._parameters(batch), self.tokens()),
            timing=plain(timing.reported_timing(jobs[0] if jobs else sampleset)),
            embedding=plain([chains.get(variable, ()) for variable in variables]) if chains else None,
            access_seconds=float(access),
            anneal_seconds=float(anneal),
        )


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
