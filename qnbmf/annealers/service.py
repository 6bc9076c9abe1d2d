"""What annealers on a paid service share: calls in flight, retries, the budget and the cache."""

import dataclasses
import functools
import threading
from abc import abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from qnbmf.annealers.answers import Answers, Reply
from qnbmf.annealers.base import Annealer
from qnbmf.errors import check_at_least
from qnbmf.qubo import QuboBatch, Solution
from qnbmf.spending import AnswerCache, Cost, Failure, Meter, ServiceError, retrying


@dataclass(frozen=True)
class Call:
    """The rows and reads of one request, and what to do with its reply."""

    batch: QuboBatch
    reads: int
    keep: Callable[[Reply], None]


@dataclass(frozen=True, kw_only=True)
class ServiceAnnealer(Annealer):
    """An annealer whose calls may cost money.

    Args:
        budget: Seconds of device time that this process may buy from the service, over all its runs.
        dry_run: Whether to stop once the estimate is printed.
        cache: Where answers are kept: a folder, true for the user's cache folder, or false for nowhere.
        seed: Joins the model's seed. Runs share cached answers only if both seeds are the same.
        in_flight: The most calls under way at once.
        retries: How often a call is sent again after a passing failure. Every try counts toward the budget.
    """

    budget: float = 10.0
    dry_run: bool = False
    cache: bool | str = True
    seed: int = 0
    in_flight: int = 4
    retries: int = 3

    def __post_init__(self) -> None:
        check_at_least(0, budget=self.budget, retries=self.retries)
        check_at_least(1, in_flight=self.in_flight)

    @property
    @abstractmethod
    def service(self) -> str | None:
        """The name of what is paid, or None if nothing is."""

    @abstractmethod
    def identity(self, batch: QuboBatch) -> Any:
        """Return, as plain data, the device and the settings that shape an answer."""

    @abstractmethod
    def seconds(self, rows: int, rank: int, reads: int) -> float:
        """Return the estimated device time of one call, or NaN."""

    @abstractmethod
    def request(self, batch: QuboBatch, reads: int) -> Reply:
        """Make one call. It runs in a thread."""

    @abstractmethod
    def diagnose(self, error: Exception) -> Failure:
        """Say what an exception from `request` means."""

    def tokens(self) -> list[Any]:
        """Return the secrets that no message may show."""
        return []

    def room(self, rows: int, rank: int) -> int:
        """Return how many of `rows` QUBOs go into one call."""
        return 1

    def rounds(self) -> list[int]:
        """Return the reads of each call that one QUBO takes part in."""
        return [1]

    def prepare(self, batch: QuboBatch) -> QuboBatch:
        """Return `batch` with the starting codes that the device is given: by default, none."""
        return QuboBatch(batch.gram, batch.correlation, batch.offset, None, batch.seed)

    @functools.cached_property
    def meter(self) -> Meter | None:
        """Holds the budget, and prints the estimate."""
        return Meter(self.service, "QUBOs", self.budget, self.dry_run) if self.service else None

    @property
    def _meter(self) -> Meter:
        assert self.meter is not None
        return self.meter

    def cost(self, rows: int, rank: int) -> Cost:
        """Return the estimate for a batch of `rows` QUBOs of which none is cached. Nothing is bought."""
        room = self.room(max(1, rows), rank)
        sizes = [(size, n) for size, n in ((room, rows // room), (rows % room, 1)) if size and n]
        calls = (Cost(0, 1, self.seconds(size, rank, reads)) * n for size, n in sizes for reads in self.rounds())
        return sum(calls, Cost(rows))

    def solve(self, batch: QuboBatch) -> Solution:
        batch, rounds = self.prepare(batch), self.rounds()
        cache = AnswerCache(None if self.cache is True else self.cache) if self.cache else None
        answers = Answers(batch, rounds, cache, (self.identity(batch), self.seed))
        calls = [
            Call(batch[np.array(rows)], reads, functools.partial(answers.keep, turn, rows))
            for turn, reads in enumerate(rounds)
            for rows in self._split(answers.missing(turn), batch.rank)
        ]
        if calls or self.dry_run:
            cost = sum(map(self._cost_of, calls), Cost())
            self._meter.expect(dataclasses.replace(cost, problems=len(answers.wanted)))
        try:
            self.send(calls)
        except ServiceError as error:
            kept = f" The answers so far are kept in {cache.path}, and will not be bought again." if cache else ""
            raise ServiceError(f"{error}{kept}") from None
        return answers.solution()

    def send(self, calls: list[Call]) -> None:
        """Make `calls`, several at once. After a failure or an interrupt none starts, and those under way are kept."""
        stop = threading.Event()

        def unless_stopped(call: Call) -> None:
            try:
                if not stop.is_set():
                    self._make(call)
            except BaseException:
                stop.set()
                raise

        with ThreadPoolExecutor(self.in_flight) as pool:
            try:
                list(pool.map(unless_stopped, calls))
            finally:
                stop.set()

    def _make(self, call: Call) -> None:
        def attempt() -> Reply:
            with self._meter.call(self._cost_of(call)) as charge:
                reply = self.request(call.batch, call.reads)
                charge.seconds = reply.access_seconds or charge.seconds
            return reply

        call.keep(retrying(attempt, self.diagnose, self.retries, self.tokens()))

    def _cost_of(self, call: Call) -> Cost:
        return Cost(len(call.batch), 1, self.seconds(len(call.batch), call.batch.rank, call.reads))

    def _split(self, rows: Sequence[int], rank: int) -> list[Sequence[int]]:
        room = self.room(max(1, len(rows)), rank)
        return [rows[start : start + room] for start in range(0, len(rows), room)]

    def __getstate__(self) -> dict[str, Any]:
        """Keep an open connection, and so its token, out of a pickle."""
        return {setting.name: getattr(self, setting.name) for setting in dataclasses.fields(self)}

    def __deepcopy__(self, memo: Any) -> Self:
        return self  # The settings are frozen, and a connection cannot be copied.
