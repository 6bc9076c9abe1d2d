"""What the sample browser knows of every sample."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from qnbmf.qubo import Floats
from qnbmf.report.packing import Columns

_MOST_SAMPLES = 100_000
_MOST_BIT_BYTES, _MOST_STEP_BYTES = 2**25, 2**23  # Bits are many only for many classes, and are then mostly 0.
_WORST = 100


@dataclass(frozen=True)
class Listing:
    """A line for each sample. What does not apply to the model is None.

    Attributes:
        ids: Each sample's ID.
        codes: Packed bits; or, if `has_fractions`, the fraction of the sample that each part covers, `in_steps`.
        label: The true class.
        unexplained: The squared error, as a fraction of the average sample's variation.
        size: The factor by which the sample was shrunk before it was fitted.
        predicted: The predicted class, with its `probability`. For a sample that was `held_out`, the one in the scores.
    """

    ids: NDArray[Any]
    codes: NDArray[np.uint8]
    has_fractions: bool
    label: NDArray[np.int64] | None = None
    unexplained: Floats | None = None
    size: Floats | None = None
    predicted: NDArray[np.int64] | None = None
    probability: Floats | None = None
    held_out: NDArray[np.bool_] | None = None

    @property
    def file(self) -> str:
        """The name of the file that holds the `lines`."""
        return "fit.csv" if self.predicted is None else "decisions.csv"

    def by_priority(self) -> NDArray[np.int64]:
        """Return the indices of those that a page lists: mistakes, held-out samples or the worst fits first."""
        order = np.random.default_rng(0).permutation(len(self.ids))
        if self.held_out is not None:
            urgency = self.held_out * (1 + (self.label != self.predicted))
            order = order[np.argsort(-urgency[order], kind="stable")]
        elif self.unexplained is not None:
            worst = np.argsort(-self.unexplained, kind="stable")[:_WORST]
            order = np.concatenate([worst, order[~np.isin(order, worst)]])
        most_bytes = _MOST_STEP_BYTES if self.has_fractions else _MOST_BIT_BYTES
        return order[: min(_MOST_SAMPLES, most_bytes // self.codes.shape[1])]

    def columns(self, indices: NDArray[np.int64]) -> Columns:
        """Return what the page holds of the samples at `indices`."""
        figures = {name: values[indices] for name, values in self._figures().items() if name != "size"}
        return {"ids": list(map(str, self.ids[indices].tolist())), "codes": self.codes[indices], **figures}

    def lines(self, classes: Sequence[str]) -> Iterator[Sequence[Any]]:
        """Yield the header and the lines of the `file`."""
        yield ["id", *(figures := self._figures())]
        names, columns = np.array(classes, object), [self.ids]
        for name, values in figures.items():
            columns.append(names[values] if name in {"label", "predicted"} else np.round(values * 1, 6))
        yield from zip(*(column.tolist() for column in columns), strict=True)

    def _figures(self) -> dict[str, NDArray[Any]]:
        return {
            name: values
            for name, values in vars(self).items()
            if isinstance(values, np.ndarray) and name not in {"ids", "codes"}
        }


def in_steps(fractions: Tensor) -> NDArray[np.uint8]:
    """Return 0 for none, and else 1 plus the number of whole half percents: enough to round to the right percent."""
    return ((200 * fractions.double()).floor() + fractions.sign()).byte().cpu().numpy()


def answers(probabilities: NDArray[np.floating], held_out: NDArray[np.int64]) -> dict[str, Any]:
    """Return a classifier's fields of a `Listing`, given all samples' `probabilities` and the indices `held_out`."""
    return {
        "predicted": probabilities.argmax(axis=1),
        "probability": probabilities.max(axis=1).astype(np.float64),
        "held_out": np.isin(np.arange(len(probabilities)), held_out),
    }
