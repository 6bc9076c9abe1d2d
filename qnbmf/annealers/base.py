"""What every annealer is."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np
from torch import Tensor

from qnbmf.annealers.timing import clock
from qnbmf.qubo import QuboBatch, Solution
from qnbmf.spending import Meter, Recorder


class Annealer(ABC):
    """Finds a low-energy code for each row of a `QuboBatch`.

    A subclass is a frozen dataclass of settings that implements `solve`. Models also take any plain callable from a
    `QuboBatch` to a `Solution`. Either reads the batch's terms as NumPy arrays, whatever its device. One that works on
    the device reads `QuboBatch.tensors` instead.

    Attributes:
        never_worse: Whether no row's code is ever worse than `QuboBatch.start`, so that callers need not compare.
        allows_stand_ins: Whether a fit may give its early steps, which need no good codes, to cheaper local searches.
            An annealer that is paid for, or that is itself under study, leaves this false and answers every step.
        descent: If the annealer is nothing but our steepest descent from zero, its patience. A caller with millions of
            small QUBOs may then run the same descent inside a kernel of its own.
    """

    never_worse: ClassVar[bool] = False
    allows_stand_ins: ClassVar[bool] = False

    @property
    def meter(self) -> Meter | None:
        """The object that prints the estimate and enforces the budget, or None if the annealer costs nothing."""
        return None

    @property
    def recorder(self) -> Recorder | None:
        """The object that writes the annealer's record, or None if it keeps none."""
        return None

    @property
    def is_paid(self) -> bool:
        """Whether the annealer's calls cost money."""
        return self.meter is not None

    @property
    def descent(self) -> int | None:
        return None

    def __call__(self, batch: QuboBatch) -> Solution:
        """Solve `batch`, and time it without compiling. Unless `solve` says otherwise, it is one call of annealing."""
        began = clock()
        solution = self.solve(batch) if len(batch) else Solution.of(batch, np.zeros((0, batch.rank)))
        seconds = clock() - began
        local = {"calls": 1, "anneal_seconds": seconds, "access_seconds": 0.0} if len(batch) else {}
        return solution.timed(seconds, {**local, **solution.totals})

    @abstractmethod
    def solve(self, batch: QuboBatch) -> Solution:
        """Answer a batch of at least one row, through `Solution.of`."""

    def traceable_codes(self, gram: Tensor, correlation: Tensor) -> Tensor | None:
        """Return the codes for `gram` and `correlation` by tensor operations alone, or None if this annealer cannot."""
        return None


def describe(annealer: Callable[[QuboBatch], Solution]) -> dict[str, Any]:
    """Return an annealer's name and settings as plain data, for the record.

    Of a sampler or a client only the type is given, since the object may hold a token.
    """

    def plain(value: Any) -> Any:
        if isinstance(value, Annealer):
            return describe(value)
        if isinstance(value, Mapping):
            return {str(name): plain(item) for name, item in value.items()}
        return value if type(value) in {bool, int, float, str, type(None)} else type(value).__name__

    settings = dataclasses.fields(annealer) if dataclasses.is_dataclass(annealer) else ()
    name = getattr(annealer, "__name__", type(annealer).__name__)
    return {"name": name} | {setting.name: plain(getattr(annealer, setting.name)) for setting in settings}
