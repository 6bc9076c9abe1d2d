"""IBM's service: connecting, its jobs, and what its exceptions mean."""

import contextlib
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from qnbmf.errors import require
from qnbmf.spending import Call, Failure, JobLost, Jobs, diagnose_status, retrying
from qnbmf.spending.calls import plain

RETRIES = 3
_LONGEST_JOB = 10_800
_ACCOUNT = "Check its name, and the account in QISKIT_IBM_TOKEN or from QiskitRuntimeService.save_account."


@functools.cache
def connection(device: str) -> Any:
    """Return the SDK's backend. It holds the token, so it is kept here, where no copy of a model takes it along."""

    def connect() -> Any:
        service = require("qiskit_ibm_runtime", "qiskit").QiskitRuntimeService()
        backend = service.backend(device)
        _ = backend.target  # It is downloaded on first use.
        for client in service._get_api_clients().values():
            _stop_resending(client._session)
        return backend

    def failure(error: Exception) -> Failure:
        return Failure(f"{device} could not be opened. {_ACCOUNT}", diagnose(error).transient)

    return retrying(connect, failure, RETRIES, tokens())


def _stop_resending(session: Any) -> None:
    """Keep the SDK from sending a submission again, and so buying it again. It has no public setting for that.

    Its subclass of `Retry` repeats a POST after a 5xx. Any `Retry` does so after an "other" error, such as one of TLS.
    """
    from urllib3.util import Retry

    for adapter in session.adapters.values():
        theirs = adapter.max_retries
        adapter.max_retries = Retry(
            theirs.total,
            theirs.connect,
            other=0,
            backoff_factor=theirs.backoff_factor,
            status_forcelist=theirs.status_forcelist,
        )


def tokens() -> list[Any]:
    """Return the tokens of the saved accounts."""
    accounts = require("qiskit_ibm_runtime", "qiskit").QiskitRuntimeService.saved_accounts()
    return [account.get("token") for account in accounts.values()]


def diagnose(error: Exception) -> Failure:
    """Say what an exception of IBM's SDK means."""
    kinds = {kind.__name__ for kind in type(error).__mro__}
    # The SDK wraps the error that has the status. It gives −1 where the line failed, or its own retries ran out.
    status = getattr(error, "status_code", None) or getattr(error.__context__, "status_code", None)
    if kinds & {"RuntimeJobFailureError", "RuntimeInvalidStateError", "RuntimeJobNotFound"}:
        return Failure(
            "The job failed at IBM, was cancelled, or is not known there. A rerun sends it again.", lost=True
        )
    if "IBMNotAuthorizedError" in kinds:
        return Failure("IBM refused the account's token.", refused=True)
    if status == -1 or isinstance(error, OSError):
        return Failure("The connection to IBM failed.", transient=True)
    return diagnose_status("IBM", status) or Failure("The call to IBM failed.", refused=status in range(400, 500))


@dataclass(frozen=True)
class IBMJobs(Jobs):
    """The jobs on one device. An answer is a `Call` whose array "shots" is that of the job's `BitArray`.

    Attributes:
        device: Its name.
        seconds_left: What remains of the budget. IBM itself ends a job that takes longer.
    """

    device: str
    seconds_left: float

    @property
    def _limit(self) -> int:
        return math.ceil(min(self.seconds_left, _LONGEST_JOB))

    def submit(self, pub: Any, shots: int, label: str) -> tuple[str, Callable[[], Call]]:
        """Send a job. Return its ID, and a function that waits for the answer."""
        options = {"max_execution_time": self._limit, "environment": {"job_tags": [label]}}
        sampler = require("qiskit_ibm_runtime", "qiskit").SamplerV2(connection(self.device), options=options)
        job = sampler.run([pub], shots=shots)
        return job.job_id(), functools.partial(self._wait, job)

    def find(self, label: str) -> str | None:
        listed = connection(self.device).service.jobs(job_tags=[label], descending=False)
        jobs = [job for job in listed if label in (job.tags or ())]
        for duplicate in jobs[1:]:  # A proxy may have repeated the request.
            _cancel_if_queued(duplicate)
        return jobs[0].job_id() if jobs else None

    def collect(self, job: str) -> Call:
        return self._wait(connection(self.device).service.job(job))

    def _wait(self, job: Any) -> Call:
        try:
            result = job.result()
        except KeyboardInterrupt:
            retrying(functools.partial(_cancel_if_queued, job), diagnose, 0, tokens())
            raise
        except _errors().RuntimeJobMaxTimeoutError:
            raise JobLost(
                "IBM ended the job at its time limit, which was what remained of the budget, and bills that time. "
                "Raise `budget` or take fewer `shots` before a rerun, which sends the job again.",
                self._limit,
            ) from None
        if not result:
            raise JobLost("The job has ended, and IBM has no result for it. A rerun sends it again.")
        shots, usage, timing = result[0].data.meas.array, 0.0, {}
        # Without these the shots are still good, and the estimate stands.
        with contextlib.suppress(_errors().IBMRuntimeError):
            usage = job.usage() or 0.0  # It reads 0 until IBM has worked it out.
            timing = plain(job.metrics())
        return Call(shots.shape[1], len(shots), {"shots": shots}, job.job_id(), timing=timing, access_seconds=usage)


def _cancel_if_queued(job: Any) -> None:
    """A job that has begun is paid for, so it is left for a later run to fetch."""
    if job.status() in ("INITIALIZING", "QUEUED"):
        with contextlib.suppress(_errors().RuntimeInvalidStateError):  # It has ended meanwhile.
            job.cancel()


def _errors() -> Any:
    return require("qiskit_ibm_runtime.exceptions", "qiskit")
