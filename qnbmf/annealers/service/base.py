"""The base of annealers on a paid service."""

import dataclasses
import functools
import threading
from abc import abstractmethod
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Self

from qnbmf.annealers.base import Annealer
from qnbmf.annealers.service.answers import Answers, Order
from qnbmf.annealers.service.keys import spellings
from qnbmf.annealers.service.reads import reads_of
from qnbmf.errors import check_at_least
from qnbmf.progress import activity
from qnbmf.qubo import QuboBatch, Solution
from qnbmf.spending import AnswerCache, Buyer, Call, Cost, Failure, Meter, NoCache, Reads, Recorder, ServiceError, Setup


@dataclass(frozen=True, kw_only=True)
class ServiceAnnealer(Annealer):
    """An annealer whose calls may cost money. It prints an estimate, keeps to a budget, and stores its answers.

    Args:
        budget: The most seconds of device time that this Python process may buy from the service, over all its runs. A
            call that would exceed it is not sent.
        dry_run: If true, print the estimate of the cost and stop, without buying anything.
        cache: Where answers are stored, so that none is bought twice: a folder, true for your user's cache folder, or
            false for nowhere.
        record: Where every call and read is saved for later analysis: a file, true for the run's folder, or false for
            nowhere. By default, a record is kept if the calls cost money.
        seed: Is combined with the model's seed. A cached answer is used only if both seeds are the same, so change
            either one for an independent trial.
        in_flight: The most calls that may be waiting for an answer at once.
        retries: How often to try again after a temporary failure. A job is sent again only if it is known not to have
            run, and every attempt counts toward the budget.
    """

    budget: float = 10.0
    dry_run: bool = False
    cache: bool | str = True
    record: bool | str | None = None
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

    @property
    @abstractmethod
    def setup(self) -> Setup:
        """The settings and the device, for the record."""

    @abstractmethod
    def identity(self, batch: QuboBatch) -> Any:
        """Return, as plain data, the device and the settings that shape an answer."""

    @abstractmethod
    def price(self, rows: int, rank: int, reads: int) -> Cost:
        """Return the most calls and device time that one order for so many `rows` takes."""

    @abstractmethod
    def request(self, order: Order, buyer: Buyer) -> Call:
        """Fill one order through `buyer`. It runs in a thread."""

    @abstractmethod
    def diagnose(self, error: Exception) -> Failure:
        """Say what an exception of the SDK means."""

    def former_identity(self, batch: QuboBatch) -> Any:
        """Return the `identity` under which qnbmf 0.1 and 0.2 stored their answers."""
        return self.identity(batch)

    def fetch(self, order: Order, buyer: Buyer) -> Call | None:
        """Return the answer to an order of an earlier run, if the service has it. It may have held further rows."""
        return None

    def place(self, rank: int, keys: list[bytes]) -> list[Any]:
        """Return what `decode` needs to find each QUBO of a call, as plain data. `keys` identify the QUBOs."""
        return [None] * len(keys)

    def decode(self, call: Call, placement: Any) -> Reads:
        """Return the reads of one QUBO of a call."""
        return reads_of(call)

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
        return QuboBatch(batch.gram, batch.correlation, batch.offset, None, batch.seed, batch.indices)

    @functools.cached_property
    def meter(self) -> Meter | None:
        """Holds the budget, and prints the estimate."""
        return Meter(self.service, "QUBOs", self.budget, self.dry_run) if self.service else None

    @functools.cached_property
    def recorder(self) -> Recorder | None:
        """Writes the record, if one is kept."""
        return Recorder.of(self.meter is not None if self.record is None else self.record)

    def cost(self, rows: int, rank: int) -> Cost:
        """Return the estimate for a batch of `rows` QUBOs of which none is cached. Nothing is bought."""
        room = self.room(max(1, rows), rank)
        sizes = [(size, n) for size, n in ((room, rows // room), (rows % room, 1)) if size and n]
        calls = (self.price(size, rank, reads) * n for size, n in sizes for reads in self.rounds())
        return sum(calls, Cost(rows))

    def cost_of(self, order: Order) -> Cost:
        """Return the estimate for one order."""
        return Cost(len(order.rows)) + self.price(len(order.rows), order.batch.rank, order.reads)

    def solve(self, batch: QuboBatch) -> Solution:
        assert self.meter is not None
        batch, rounds = self.prepare(batch), self.rounds()
        cache = AnswerCache(None if self.cache is True else self.cache) if self.cache else NoCache()
        settings = spellings((self.identity(batch), self.seed), (self.former_identity(batch), self.seed))
        answers = Answers(batch, rounds, cache, settings, self.decode)
        buyer = Buyer(self.meter, cache, self.diagnose, self.retries, self.tokens())
        if self.recorder and not self.dry_run:
            answers.record_with(self.recorder, self.setup)
        try:
            with activity(f"Waiting for {self.service}"):
                for order in () if self.dry_run else answers.open_orders:
                    if call := self.fetch(order, buyer):
                        answers.keep(order, call)
                orders = [
                    answers.order(turn, rows, functools.partial(self.place, batch.rank))
                    for turn in range(len(rounds))
                    for rows in self._split(answers.missing(turn), batch.rank)
                ]
                if orders or self.dry_run:
                    problems = len({row for order in orders for row in order.rows})
                    self.meter.expect(dataclasses.replace(sum(map(self.cost_of, orders), Cost()), problems=problems))
                self.send(orders, answers, buyer)
        except ServiceError as error:
            raise ServiceError(f"{error}{cache.assurance}") from None
        return answers.solution()

    def send(self, orders: list[Order], answers: Answers, buyer: Buyer) -> None:
        """Send `orders`, several at once. After a failure or an interrupt none starts, and those under way are kept."""
        stop = threading.Event()

        def unless_stopped(order: Order) -> None:
            try:
                if not stop.is_set():
                    answers.begin(order)
                    answers.keep(order, self.request(order, buyer))
            except BaseException:
                stop.set()
                raise

        with ThreadPoolExecutor(self.in_flight) as pool:
            try:
                list(pool.map(unless_stopped, orders))
            finally:
                stop.set()

    def _split(self, rows: Sequence[int], rank: int) -> list[Sequence[int]]:
        room = self.room(max(1, len(rows)), rank)
        return [rows[start : start + room] for start in range(0, len(rows), room)]

    def __getstate__(self) -> dict[str, Any]:
        """Keep an open connection, and so its token, out of a pickle."""
        return {setting.name: getattr(self, setting.name) for setting in dataclasses.fields(self)}

    def __deepcopy__(self, memo: Any) -> Self:
        return self  # The settings are frozen, and a connection cannot be copied.
