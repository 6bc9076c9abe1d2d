"""The estimate, the dry run and the budget."""

import contextlib
import math
import sys
import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from tqdm import tqdm

from qnbmf.errors import DryRun, QnbmfError, check_at_least

# Seconds bought from each service. It belongs to the process, so that twenty trials do not get twenty budgets.
_spent: defaultdict[str, float] = defaultdict(float)
_lock = threading.Lock()


class BudgetExceeded(QnbmfError):
    """Raised instead of sending a call that would take the device time beyond the budget."""


def forget_spending() -> None:
    """Reset the count of device time that this Python process has bought, so that every budget is whole again.

    All runs in one process share a budget for each service. In a notebook, call this to give a new experiment a budget
    of its own.
    """
    _spent.clear()


@dataclass(frozen=True)
class Cost:
    """An estimate of paid work, as the `cost` method of a paid annealer or a backend returns it.

    Costs can be added together, and multiplied by a whole number.

    Attributes:
        problems: The number of QUBOs or circuits.
        calls: The number of requests to the service.
        seconds: The device time that will be billed, or NaN if it cannot be known in advance.
    """

    problems: int = 0
    calls: int = 0
    seconds: float = 0.0

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(self.problems + other.problems, self.calls + other.calls, self.seconds + other.seconds)

    def __mul__(self, times: int) -> "Cost":
        return Cost(self.problems * times, self.calls * times, self.seconds * times if times else 0.0)


@dataclass
class Charge:
    """The seconds that one call counts for: its estimate, until the caller sets what the service reported."""

    seconds: float


@dataclass
class Meter:
    """Stands between one paid client and its service.

    Attributes:
        service: Meters of one service draw on one total, which lasts as long as the process.
        unit: What the problems are called, in the plural.
        budget: The seconds of device time that this total may reach.
        dry_run: Whether to stop once the estimate is printed.
        option: The path of the client's settings on the command line, for the advice in messages.
        processes: The number of processes that share the budget equally.
    """

    service: str
    unit: str
    budget: float
    dry_run: bool = False
    option: str = "--model.annealer"
    processes: int = 1
    _announced: bool = field(default=False, init=False)
    _longest: float = field(default=0.0, init=False)

    def __post_init__(self) -> None:
        check_at_least(0, budget=self.budget)

    @property
    def spent(self) -> float:
        """The seconds that this process has bought from the service."""
        return _spent[self.service]

    @property
    def left(self) -> float:
        """The seconds that this process may still buy."""
        return max(0.0, self.budget / self.processes - self.spent)

    def announce(self, stages: Mapping[str, Cost], note: str = "", show: bool = True) -> None:
        """Print what each stage of a run will cost. A dry run ends here, with `DryRun`."""
        total, left = sum(stages.values(), Cost()), self.left * self.processes
        rows = {**stages, "total": total} if len(stages) > 1 else stages
        lines = [f"Paid work on {self.service}{note}, if no answer is in the cache yet:"]
        for name, cost in rows.items():
            time = "device time unknown" if math.isnan(cost.seconds) else f"about {cost.seconds:,.2f} s of device time"
            lines.append(f"  {name:<12}{cost.problems:>10,} {self.unit} in {cost.calls:>7,} calls, {time}")
        lines.append(f"  {left:,.2f} s are left of the budget of {self.budget:g} s.")
        if total.seconds > left:
            enough = math.ceil(1.2 * (total.seconds + self.spent * self.processes))
            lines.append(f"  The budget would run out about {left / total.seconds:.0%} of the way through.")
            lines.append(f"  {self._advice(enough)}")
        if show:
            tqdm.write("\n".join(lines), file=sys.stderr)  # Above a progress bar, and not in the middle of it.
        self._announced = True
        if self.dry_run:
            raise DryRun(f"This was a dry run: nothing was sent to {self.service}.")

    def expect(self, cost: Cost) -> None:
        """Announce `cost`, unless a Trainer or an earlier call has announced this meter's work."""
        if self.dry_run or not self._announced:
            self.announce({"this batch": cost})

    @contextlib.contextmanager
    def call(self, cost: Cost) -> Iterator[Charge]:
        """Reserve `cost` around one call, or raise `BudgetExceeded`. Threads may call at once.

        A call that fails stays charged, since the service may have run it. One of unknown length reserves as much as
        the longest so far.
        """
        self.expect(cost)
        with _lock:
            reserved = self._longest if math.isnan(cost.seconds) else cost.seconds
            if (self.spent + reserved) * self.processes > self.budget or not self.budget:
                raise BudgetExceeded(
                    f"The budget of {self.budget:g} s on {self.service} is used up: {self.spent * self.processes:.3g} s"
                    f" are spent or under way, and the next call takes about {reserved:.3g} s. {self._advice()}"
                )
            _spent[self.service] += reserved
        charge = Charge(reserved)
        try:
            yield charge
        finally:
            with _lock:
                _spent[self.service] += charge.seconds - reserved
                self._longest = max(self._longest, charge.seconds)

    def _advice(self, seconds: int | str = "SECONDS") -> str:
        return f"To raise it: {self.option}.budget {seconds}, or budget={seconds} in Python."
