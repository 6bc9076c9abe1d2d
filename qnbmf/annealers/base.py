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
    """The base class of annealers, the solvers that find a low-energy code for each QUBO of a `QuboBatch`.

    To write one, make a frozen dataclass whose fields are its settings, and implement `solve`. You can then choose it
    in a config. In Python, models also accept any plain function from a `QuboBatch` to a `Solution`.

    A batch gives its coefficients as NumPy arrays, even if they are on a GPU. An annealer that works on the GPU itself
    can read `QuboBatch.tensors` instead, which avoids the copy.

    Attributes:
        never_worse: Set it to true if the annealer never returns a worse code than the one in `QuboBatch.start`. The
            model can then skip comparing the two.
        allows_stand_ins: Set it to true if training may use a cheaper local search for its early steps, where rough
            codes are good enough. While it is false, this annealer solves every QUBO, which is what you want when you
            study it.
        descent: None, unless the annealer does nothing but qnbmf's steepest descent from a code of zeros. It is then
            the patience of that descent, and a model with millions of small QUBOs may run the same descent in faster
            code of its own.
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
        """Solve `batch`, and return the solution with the time that it took.

        Time spent compiling is left out. Unless `solve` reports its own figures, the whole time counts as one call of
        annealing, and none of it as billed.
        """
        began = clock()
        solution = self.solve(batch) if len(batch) else Solution.of(batch, np.zeros((0, batch.rank)))
        seconds = clock() - began
        local = {"calls": 1, "anneal_seconds": seconds, "access_seconds": 0.0} if len(batch) else {}
        return solution.timed(seconds, {**local, **solution.totals})

    @abstractmethod
    def solve(self, batch: QuboBatch) -> Solution:
        """Find a code for each QUBO of `batch`, which is never empty, and return `Solution.of(batch, codes)`."""

    def traceable_codes(self, gram: Tensor, correlation: Tensor) -> Tensor | None:
        """Return the codes for `gram` and `correlation` using only tensor operations, so that a model can be exported.

        An annealer that cannot work this way returns None.
        """
        return None


def describe(annealer: Callable[[QuboBatch], Solution]) -> dict[str, Any]:
    """Return the name and the settings of `annealer` as a dictionary of plain values, as checkpoints store them.

    A sampler or a client appears only as the name of its class, because the object may hold an API token.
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
