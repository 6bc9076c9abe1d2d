"""The base of the annealers that reach their device through a dimod sampler."""

import functools
import time
from abc import abstractmethod
from collections.abc import Callable
from typing import Any

from qnbmf.annealers.leap import connection, failures, timing
from qnbmf.annealers.leap.composites import Submission
from qnbmf.annealers.leap.jobs import Job, LeapJobs, resolved
from qnbmf.annealers.service import ServiceAnnealer
from qnbmf.spending import Buyer, Cost, Failure, Setup


class SamplerAnnealer(ServiceAnnealer):
    """Buys the jobs of a sampler. Those on Leap can be fetched later, and those of any other device cannot."""

    timeout: float

    @property
    @abstractmethod
    def _sampler(self) -> Any:
        """The sampler, built on first use."""

    @functools.cached_property
    def setup(self) -> Setup:
        return connection.setup_of(self, self._sampler)

    def tokens(self) -> list[Any]:
        return connection.tokens(self._sampler)

    def diagnose(self, error: Exception) -> Failure:
        return failures.diagnose(error)

    def _buy(self, buyer: Buyer, key: bytes, cost: Cost, submission: Submission, send: Callable[..., Any]) -> Job:
        """Return the answer to `submission`, which `send(**further_parameters)` gives to its device."""
        if connection.connected(submission.device):
            jobs = LeapJobs(submission.device, self.timeout, submission.parameters.get("label"))
            return buyer.buy(key, cost, jobs, functools.partial(jobs.submit, send))

        def run() -> Job:
            began = time.perf_counter()
            sampleset = resolved(send(), self.timeout)
            return Job(sampleset, timing.billed_seconds(sampleset) or time.perf_counter() - began)

        return buyer.request(cost, run)
