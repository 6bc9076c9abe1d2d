"""Failures of a service: which to retry, and how to tell of them without giving a token away."""

import itertools
import os
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TypeVar

from qnbmf.errors import InputError, QnbmfError

T = TypeVar("T")

FIRST_PAUSE = 1.0  # Seconds before the first retry. Each later pause is twice as long.
_TOKEN_VARIABLES = ("DWAVE_API_TOKEN", "AMPLIFY_TOKEN", "QISKIT_IBM_TOKEN")


class ServiceError(QnbmfError):
    """Raised when a solver or a service gives no usable answer. Any API token is removed from the message."""


class JobLost(ServiceError):
    """A job has ended without an answer, though the SDK saw no failure, or none that it explains.

    Attributes:
        seconds: The device time that it used, if that is known.
    """

    def __init__(self, message: str, seconds: float = 0.0) -> None:
        super().__init__(message)
        self.seconds = seconds


@dataclass(frozen=True)
class Failure:
    """What an SDK's exception means.

    Attributes:
        cause: A sentence or two: what happened, and what to do.
        transient: Whether it is worthwhile to try again.
        refused: Whether the service turned the request down, so that a submission surely started no job.
        lost: Whether the job will never give an answer: it failed, was cancelled, or is no longer known.
    """

    cause: str
    transient: bool = False
    refused: bool = False
    lost: bool = False


def scrub(text: str, tokens: Iterable[object] = ()) -> str:
    """Return `text` without `tokens`, nor the vendors' tokens in the environment."""
    for token in (*tokens, *map(os.environ.get, _TOKEN_VARIABLES)):
        if isinstance(token, str) and token.strip():
            text = text.replace(token.strip(), "[token]")
    return text


def refuse_tokens(settings: object) -> None:
    """Refuse nested `settings` that hold a token, since a run saves its settings beside its logs."""
    if isinstance(settings, Mapping):
        if settings.get("token"):
            raise InputError(
                "The settings hold a token, which would be saved with the run. "
                f"Remove it, and set the vendor's variable instead: {', '.join(_TOKEN_VARIABLES)}."
            )
        settings = list(settings.values())
    for value in settings if isinstance(settings, list | tuple) else ():
        refuse_tokens(value)


def retrying(
    request: Callable[[], T], diagnose: Callable[[Exception], Failure], retries: int, tokens: Iterable[object] = ()
) -> T:
    """Return `request()`, tried up to `retries` more times while its failure is transient.

    Any other failure becomes a `ServiceError`. The SDK's exception is not chained to it, since it may quote a token.
    """
    for attempt in itertools.count(1):
        try:
            return request()
        except QnbmfError:
            raise
        except Exception as error:  # Each SDK has exceptions of its own.
            failure, detail = diagnose(error), f"{type(error).__name__}: {error}"
        if not failure.transient or attempt > retries:
            break
        time.sleep(FIRST_PAUSE * 2 ** (attempt - 1))
    tries = f"tried {attempt} times; " if attempt > 1 else ""
    raise ServiceError(scrub(f"{failure.cause} ({tries}{detail})", tokens))


def diagnose_status(service: str, status: object) -> Failure | None:
    """Return the meaning of an HTTP status that means the same on every service, else None."""
    if status in (404, 410):
        return Failure(f"The job is not known at {service}. A rerun sends it again.", refused=True, lost=True)
    if status == 429:
        cause = f"{service} is taking no more requests for now (429). Try later, or send fewer at once."
        return Failure(cause, transient=True, refused=True)
    if status in (500, 502, 503, 504):
        return Failure(f"{service} had a server error ({status}). Try later.", transient=True)
    return None
