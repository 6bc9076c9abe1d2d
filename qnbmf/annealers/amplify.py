"""Fixstars Amplify, through its public API alone."""

import contextlib
import functools
import math
import os
import re
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

import numpy as np

from qnbmf.annealers.bqm import best_read, coefficients
from qnbmf.annealers.service import Order, ServiceAnnealer
from qnbmf.annealers.service.answers import Answers
from qnbmf.annealers.service.reads import sample_arrays
from qnbmf.errors import InputError, check_at_least, require
from qnbmf.qubo import QuboBatch, Solution
from qnbmf.spending import BudgetExceeded, Buyer, Call, Cost, Failure, ServiceError, Setup, diagnose_status, retrying
from qnbmf.spending.calls import plain

_DEFAULT_MILLISECONDS = 1000  # As in Asaoka and Kudo. The service's own default is ten times as long.
_TIME_LIMITS = {"time_limit_ms": 1e-3, "time_limit_sec": 1.0, "time_limit": 1.0, "timeout": 1.0}  # With their units.
_TIMES = ("execution_time", "response_time", "total_time")


@dataclass(frozen=True)
class AmplifyAnnealer(ServiceAnnealer):
    """Solves QUBOs on Fixstars Amplify, a paid service. Each QUBO is one request, and several are sent at once.

    It needs the `amplify` extra. A request that fails after it may have run is not repeated, since it could be billed
    twice. The training run stops instead, and running it again takes the earlier answers from the cache.

    Args:
        client: Any Amplify client. By default, the Amplify Annealing Engine, with the token from the environment
            variable AMPLIFY_TOKEN.
        time_limit_ms: The milliseconds that the Annealing Engine spends on each QUBO, 1,000 by default. If you pass a
            `client`, set the limit in its parameters instead.
        budget: The most seconds of solver time that this Python process may buy through Amplify, over all its runs.
    """

    client: Any = field(default=None, repr=False)
    time_limit_ms: int | None = None
    budget: float = field(default=300.0, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_at_least(1, time_limit_ms=self.time_limit_ms)
        if self.client is not None and self.time_limit_ms is not None:
            raise InputError("time_limit_ms is for the default client. Set the limit in your own client's parameters.")
        if self.client is not None and (not hasattr(self.client, "solve") or isinstance(self.client, type)):
            raise InputError(f"client must be an Amplify client, not a {type(self.client).__name__}.")

    @functools.cached_property
    def _client(self) -> Any:
        amplify = require("amplify", "amplify")
        if self.client is not None:
            return self.client
        client = amplify.AmplifyAEClient(token=os.environ.get("AMPLIFY_TOKEN", "").strip())
        client.parameters.time_limit_ms = timedelta(milliseconds=self.time_limit_ms or _DEFAULT_MILLISECONDS)
        return client

    @property
    def service(self) -> str:
        return "Amplify"

    @property
    def setup(self) -> Setup:
        parameters = plain(_public_values(getattr(self._client, "parameters", None)), self.tokens())
        return Setup.of(self, self.tokens(), solver=type(self._client).__name__, properties=parameters)

    def tokens(self) -> list[Any]:
        return [getattr(self._client, "token", None)]

    def identity(self, batch: QuboBatch) -> Any:
        kind, parameters = type(self._client), getattr(self._client, "parameters", None)
        endpoint = [str(getattr(self._client, name, None)) for name in ("url", "solver")]
        return kind.__module__, kind.__qualname__, endpoint, getattr(parameters, "__dict__", None) or str(parameters)

    def price(self, rows: int, rank: int, reads: int) -> Cost:
        return Cost(0, 1, self._time_limit())

    def _time_limit(self) -> float:
        parameters = getattr(self._client, "parameters", None)
        for name, unit in _TIME_LIMITS.items():
            if limit := getattr(parameters, name, None):
                return limit.total_seconds() if isinstance(limit, timedelta) else limit * unit
        return 10.0 if hasattr(parameters, "time_limit_ms") else math.nan

    def solve(self, batch: QuboBatch) -> Solution:
        if self.client is None and not self._client.token and not self.dry_run:
            raise ServiceError("Amplify needs an API token. Set AMPLIFY_TOKEN.")
        return super().solve(batch)

    def send(self, orders: list[Order], answers: Answers, buyer: Buyer) -> None:
        """Buy `orders` through `buyer`, and add what arrives to `answers`.

        Threads overlap the requests of a custom client. Those of Amplify's own overlap only in `parallel_solve`, which
        hides why a request failed. So the first one goes alone, and reveals a bad token or an outage.
        """
        if not isinstance(self._client, require("amplify", "amplify").BaseClient):
            return super().send(orders, answers, buyer)
        done = 0
        while done < len(orders):
            wave = orders[done : done + self.in_flight] if done else orders[:1]
            for order in wave:
                answers.begin(order)
            if len(wave) == 1:
                answers.keep(wave[0], self.request(wave[0], buyer))
                done += 1
            else:
                done += self._send_together(wave, answers, buyer)
        return None

    def _send_together(self, orders: list[Order], answers: Answers, buyer: Buyer) -> int:
        """Send as many of the first `orders` as the budget allows, and return their number."""
        amplify, unanswered = require("amplify", "amplify"), 0
        with contextlib.ExitStack() as stack:
            charges = [stack.enter_context(buyer.meter.call(self.cost_of(orders[0])))]
            with contextlib.suppress(BudgetExceeded):
                for order in orders[1:]:
                    charges.append(stack.enter_context(buyer.meter.call(self.cost_of(order))))
            matrices = [_matrix(order.batch) for order in orders[: len(charges)]]
            together = functools.partial(amplify.parallel_solve, matrices, self._client, concurrency=len(matrices))
            results = retrying(together, self.diagnose, 0, self.tokens())
            for order, charge, matrix, result in zip(orders, charges, matrices, results, strict=False):
                if result is None or not len(result):
                    unanswered += 1
                else:
                    answers.keep(order, call := self._call(order.batch, matrix, result))
                    charge.seconds = call.access_seconds or charge.seconds
        if unanswered:
            raise ServiceError(
                f"Amplify did not answer {unanswered} of {len(charges)} simultaneous requests, and its SDK returns no "
                "cause. They may have run and been billed, so they were not repeated. A rerun sends them again."
            )
        return len(charges)

    def request(self, order: Order, buyer: Buyer) -> Call:
        matrix, solve = _matrix(order.batch), require("amplify", "amplify").solve
        return buyer.request(self.cost_of(order), lambda: self._call(order.batch, matrix, solve(matrix, self._client)))

    def _call(self, batch: QuboBatch, matrix: Any, result: Any) -> Call:
        """All the solutions of a request come from one run."""
        found = np.reshape([matrix.variable_array.evaluate(one.values) for one in result.solutions], (-1, batch.rank))
        best_read(batch, 0, found)  # It refuses a faulty answer, before that is kept.
        objectives = [one.objective for one in result.solutions]
        timing = {name: getattr(result, name).total_seconds() for name in _TIMES}
        return Call(
            reads=1,
            problems=1,
            arrays=sample_arrays(found, range(batch.rank), objectives, np.ones(len(found))),
            parameters=self.setup.properties,
            timing=timing,
            access_seconds=timing["execution_time"],
            anneal_seconds=timing["execution_time"],
        )

    def diagnose(self, error: Exception) -> Failure:
        text = f"{type(error).__name__} {error}".lower()
        status = int(found[0]) if (found := re.search(r"\b(40[13]|429|50[0234])\b", text)) else None
        if status in (401, 403) or "unauthorized" in text:
            return Failure("Amplify refused the API token. Check AMPLIFY_TOKEN, or your client's token.")
        if failure := diagnose_status("Amplify", status):
            return failure
        if "timeout" in text or "timed out" in text:
            return Failure("The call to Amplify timed out, and may still run.")
        if (retried := "maximum retries" in text) or "connect" in text:  # Amplify's own clients retry by themselves.
            return Failure("The connection to Amplify was dropped, or could not be made.", transient=not retried)
        return Failure("The job failed at Amplify.")


def _matrix(batch: QuboBatch) -> Any:
    matrix = require("amplify", "amplify").VariableGenerator().matrix("Binary", batch.rank)
    linear, quadratic = coefficients(batch, 0)
    largest = max(np.abs(linear).max(), np.abs(quadratic).max())  # Amplify drops coefficients below 1e-10.
    matrix.linear, matrix.quadratic = linear / largest, quadratic / largest
    return matrix


def _public_values(parameters: Any) -> dict[str, Any]:
    values = {name: getattr(parameters, name) for name in dir(parameters) if not name.startswith("_")}
    return {name: value for name, value in values.items() if value is not None and not callable(value)}
