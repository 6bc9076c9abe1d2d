"""Leap's jobs: sending one under a label, waiting for it, and fetching it later."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from qnbmf.annealers.leap.client import retrieve, stop_resending
from qnbmf.annealers.leap.failures import diagnose
from qnbmf.annealers.leap.timing import reported_seconds
from qnbmf.errors import require
from qnbmf.spending import JobLost, Jobs, ServiceError


@dataclass(frozen=True)
class LeapJobs(Jobs):
    """The jobs of a sampler that talks to Leap itself. An answer is a `dimod.SampleSet`.

    Attributes:
        timeout: Seconds to wait for one job.
        title: The user's own label for the jobs, which ours follows.
    """

    sampler: Any
    timeout: float
    title: str | None = None

    def submit(self, bqm: Any, parameters: Mapping[str, Any], label: str) -> tuple[str, Callable[[], Any]]:
        """Send `bqm`. Return the job's ID once Leap has named it, and a function that waits for the answer."""
        stop_resending(self.sampler.client)
        # Through its class, since `intercepting` may stand in for this sampler's own method meanwhile.
        sampleset = type(self.sampler).sample(self.sampler, bqm, **{**parameters, "label": self._titled(label)})
        _wait_until(lambda: sampleset.done() or _id_of(sampleset), self.timeout)
        if (job := _id_of(sampleset)) is None:
            self._answer(sampleset)  # The SDK's errors surface only here.
        return job or sampleset.info["problem_id"], lambda: self._answer(sampleset)

    def find(self, label: str) -> str | None:
        with require("dwave.cloud.api", "dwave").Problems.from_config(self.sampler.client.config) as problems:
            listed = problems.list_problems(label=self._titled(label))
        return next((problem.id for problem in listed if problem.label == self._titled(label)), None)

    def collect(self, job: str) -> Any:
        return self._answer(retrieve(self.sampler.solver, job))

    def seconds(self, answer: Any) -> float:
        return reported_seconds(answer, 0)[0]

    def _answer(self, sampleset: Any) -> Any:
        try:
            return resolved(sampleset, self.timeout)
        except Exception as error:
            if diagnose(error).lost and self._is_recalibrated():
                raise JobLost(
                    "D-Wave did not run the job. The solver's working graph has changed since "
                    "this program connected. Run it again with a new sampler, which reads the new graph."
                ) from None
            raise

    def _is_recalibrated(self) -> bool:
        ours = self.sampler.solver
        online = self.sampler.client.get_solvers(refresh=True, name=ours.name)
        return any(solver.identity != ours.identity for solver in online)

    def _titled(self, label: str) -> str:
        return f"{self.title} {label}" if self.title else label


def resolved(sampleset: Any, timeout: float) -> Any:
    """Return `sampleset` once it has arrived."""
    _wait_until(sampleset.done, timeout)
    sampleset.resolve()
    return sampleset


def _wait_until(is_ready: Callable[[], object], timeout: float) -> None:
    began = time.monotonic()
    while not is_ready():
        if (waited := time.monotonic() - began) > timeout:
            raise ServiceError(
                f"The call timed out after {timeout:g} s. It was not sent again, since it may still run. "
                "Try later, or raise `timeout`."
            )
        time.sleep(min(0.05, 0.001 + waited / 50))


def _id_of(sampleset: Any) -> str | None:
    try:
        return sampleset.wait_id(timeout=0)
    except TimeoutError:
        return None
