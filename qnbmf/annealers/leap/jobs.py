"""Leap's jobs: sending one under a label, waiting for it, and fetching it later."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from qnbmf.annealers.leap.client import retrieve, stop_resending
from qnbmf.annealers.leap.failures import diagnose
from qnbmf.annealers.leap.timing import billed_seconds
from qnbmf.errors import require
from qnbmf.spending import JobLost, Jobs, ServiceError


class Job(NamedTuple):
    """A device's answer, and the device time that is billed for it."""

    sampleset: Any
    access_seconds: float


@dataclass(frozen=True)
class LeapJobs(Jobs):
    """The jobs of a sampler that talks to Leap itself.

    Attributes:
        timeout: Seconds to wait for one job.
        title: The user's own label for the jobs, which ours follows.
    """

    sampler: Any
    timeout: float
    title: str | None = None

    def new_label(self) -> str:
        return self._titled(super().new_label())

    def submit(self, send: Callable[..., Any], label: str) -> tuple[str, Callable[[], Job]]:
        """Call `send`. Return the job's ID once Leap has named it, and a function that waits for the answer."""
        stop_resending(self.sampler.client)
        sampleset = send(label=label)
        _wait_until(lambda: sampleset.done() or _id_of(sampleset), self.timeout)
        if (job := _id_of(sampleset)) is None:
            self._answer(sampleset)  # The SDK's errors surface only here.
        return job or sampleset.info["problem_id"], lambda: self._answer(sampleset)

    def find(self, label: str) -> str | None:
        labels = {label, self._titled(label)}  # qnbmf 0.2 noted a label without its title.
        with require("dwave.cloud.api", "dwave").Problems.from_config(self.sampler.client.config) as problems:
            listed = [problem for one in labels for problem in problems.list_problems(label=one)]
        return next((problem.id for problem in listed if problem.label in labels), None)

    def collect(self, job: str) -> Job:
        return self._answer(retrieve(self.sampler.solver, job))

    def _answer(self, sampleset: Any) -> Job:
        try:
            return Job(resolved(sampleset, self.timeout), billed_seconds(sampleset))
        except Exception as error:
            if diagnose(error).lost and self._is_recalibrated():
                raise JobLost(
                    "D-Wave did not run the job. The solver's working graph has changed since "
                    "this program connected. Run it again with a new sampler, which reads the new graph."
                ) from None
            raise

    def _is_recalibrated(self) -> bool:
        """Whether the solver has another working graph now. The client's copies on disk are brought up to date."""
        ours, client = self.sampler.solver, self.sampler.client
        if not any(one.name == ours.name and one.identity != ours.identity for one in client.get_solvers(refresh=True)):
            return False
        client.get_solvers(refresh=True, name=ours.name)  # It keeps another copy for those who ask by name.
        return True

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
