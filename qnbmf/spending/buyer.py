"""Buying a job once, whatever happens to the line or to this process.

A job gets a label of ours, which goes into the cache before the job is sent. Its ID follows as soon as the service
names it. After a failure the job is fetched by its ID, or else looked for by its label. It is sent again only once the
service has said that it has no such job.
"""

import json
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias, TypeVar

from qnbmf.spending.cache import AnswerCache, fingerprint
from qnbmf.spending.failures import Failure, JobLost, ServiceError, retrying, scrub
from qnbmf.spending.meter import Cost, Meter


class Billed(Protocol):
    """A service's answer."""

    @property
    def access_seconds(self) -> float:
        """The device time that is billed for it, or 0 if that is not known."""


T = TypeVar("T")
Answer = TypeVar("Answer", bound=Billed)

# Sends a job under a label. It returns the job's ID, and a function that waits for the answer.
Submit: TypeAlias = Callable[[str], tuple[str, Callable[[], Any]]]


class Jobs(ABC):
    """The jobs of a service that can be asked for them later."""

    def new_label(self) -> str:
        """Return a label that no job has."""
        return f"qnbmf-{uuid.uuid4().hex}"

    @abstractmethod
    def find(self, label: str) -> str | None:
        """Return the ID of the job that carries `label`, or None if the service has none."""

    @abstractmethod
    def collect(self, job: str) -> Any:
        """Wait for a job, and return its answer, which is `Billed`."""


@dataclass(frozen=True)
class Buyer:
    """Makes calls within the budget, with retries.

    Attributes:
        meter: Is charged for each submission.
        cache: Keeps the labels and IDs of jobs.
        diagnose: Says what an exception of the SDK means.
        retries: How often to try again after a transient failure.
        tokens: The secrets that no message may show.
    """

    meter: Meter
    cache: AnswerCache
    diagnose: Callable[[Exception], Failure]
    retries: int
    tokens: Sequence[object]

    def request(self, cost: Cost, send: Callable[[], Answer]) -> Answer:
        """Return `send()`, for a service whose jobs cannot be asked for later.

        The request is repeated only if the service turned it down. After any other failure it may have run.
        """

        def diagnose(error: Exception) -> Failure:
            failure = self.diagnose(error)
            if failure.refused or not failure.transient:
                return failure
            return Failure(f"{failure.cause} The request may have run and been billed, so it was not repeated.")

        return retrying(lambda: self._charged(cost, send), diagnose, self.retries, self.tokens)

    def fetch(self, key: bytes, jobs: Jobs) -> Any:
        """Return the answer of the job that was sent for `key`, or None if there is no such job. This is free."""
        (ticket,) = self.cache.get([fingerprint("job", key)])

        def attempt(label: str, job: str | None) -> Any:
            try:
                job = job or jobs.find(label)
                return jobs.collect(job) if job else None
            except Exception as error:
                if isinstance(error, JobLost) or self.diagnose(error).lost:
                    return None
                raise

        if ticket is None:
            return None
        answer = self._retrying(lambda: attempt(**json.loads(ticket)))
        if answer is None:
            self._note(key, None)
        return answer

    def buy(self, key: bytes, cost: Cost, jobs: Jobs, submit: Submit, resend: bool = True) -> Any:
        """Return the answer of the job that was sent for `key`, and send it if none was.

        Without `resend`, a submission that did not arrive ends the run.
        """
        if (answer := self.fetch(key, jobs)) is not None:
            return answer
        label = scrub(jobs.new_label(), self.tokens)
        job, failure = None, None
        may_have_arrived = False

        def send() -> Any:
            nonlocal job, may_have_arrived, failure
            self._note(key, label)
            try:
                job, wait = submit(label)
            except Exception as error:
                failure = f"{type(error).__name__}: {error}"
                may_have_arrived |= not self.diagnose(error).refused
                self._note(key, label if may_have_arrived else None)
                raise
            self._note(key, label, job)
            return wait()

        def attempt() -> Any:
            nonlocal job
            if may_have_arrived and not job:
                job = jobs.find(label)
            if job:
                return jobs.collect(job)
            if failure and not resend:
                cause = f"{self.meter.service} did not take the job, and it was not sent again. ({failure})"
                raise ServiceError(scrub(cause, self.tokens))
            return self._charged(cost, send)

        return self._retrying(attempt)

    def _charged(self, cost: Cost, send: Callable[[], Answer]) -> Answer:
        with self.meter.call(cost) as charge:
            try:
                answer = send()
            except JobLost as lost:
                charge.seconds = max(charge.seconds, lost.seconds)
                raise
            charge.seconds = answer.access_seconds or charge.seconds
        return answer

    def _note(self, key: bytes, label: str | None, job: str | None = None) -> None:
        ticket = None if label is None else json.dumps({"label": label, "job": job}).encode()
        self.cache.put({fingerprint("job", key): ticket})

    def _retrying(self, attempt: Callable[[], T]) -> T:
        return retrying(attempt, self.diagnose, self.retries, self.tokens)
