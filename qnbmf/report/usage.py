"""How a data set uses a model's parts, added up a batch at a time."""

import functools
from array import array
from collections import Counter

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from qnbmf import cells
from qnbmf.models.base import Outputs
from qnbmf.models.factorization import Factorization
from qnbmf.qubo import Codes

NO_PART, EVERYONE = -2, -1


class Usage:
    """Sums over *groups* of samples: the users of each part, then those in `NO_PART`, then `EVERYONE`.

    Attributes:
        count: The number of samples.
        has_codes: Whether the model gives each sample a code. Without one, only `probabilities` is kept.
        together: How many samples two groups share, shape (groups, groups). None for a classifier.
        totals: Each group's sum of each feature in the user's units, shape (groups, features).
        cells: The number of known cells in each of those sums.
        classes: Each group's number of samples of each class, shape (groups, classes).
        combinations: How often each code occurs, by its packed bits.
        idle: The places of the samples in no part.
        errors: Each sample's squared error in the model's units.
        probabilities: Each sample's class probabilities, one sample after another.
    """

    def __init__(self, model: Factorization) -> None:
        self.model = model
        groups, features = len(model.parts) + 2, model.schema.features
        self.count, self.has_codes = 0, False
        self._sizes, self._binary = torch.zeros(groups, dtype=torch.int64), torch.ones(features, dtype=torch.bool)
        self.together = None if model.needs_labels else torch.zeros(groups, groups, dtype=torch.float64)
        self.totals, self.cells = (torch.zeros(groups, features, dtype=torch.float64) for _ in range(2))
        self.classes = torch.zeros(groups, model.schema.classes, dtype=torch.float64)
        self.combinations: Counter[bytes] = Counter()
        self.idle: list[int] = []
        self._bits = bytearray()
        # A small tensor kept from each batch would pin the freed batches in the heap: gigabytes, over a large table.
        self.errors, self.probabilities = array("d"), array("f")
        self._moments = torch.zeros(2, features, dtype=torch.float64)  # Of the scaled columns: Σx and Σx².
        self._squares = torch.zeros(features, dtype=torch.float64)  # Of the columns in the user's units.

    @torch.no_grad()
    def add(self, samples: Tensor, labels: Tensor | None, outputs: Outputs) -> None:
        """Add a batch of samples with the model's outputs for them."""
        if "probabilities" in outputs:
            self.probabilities.extend(outputs["probabilities"].flatten().tolist())
        if (errors := self.model.errors(rows := self.model.rows(samples), outputs)) is not None:
            self.has_codes, rows = True, cells.changed(rows, torch.nan_to_num)
            self.errors.extend(errors.tolist())
            self._moments += torch.stack([cells.sums(rows, dim=0), _squares(rows)]).cpu()
            self._add_groups(samples.flatten(1).cpu(), labels, outputs["codes"].cpu() > 0)
        self.count += len(samples)

    def _add_groups(self, values: Tensor, labels: Tensor | None, used: Tensor) -> None:
        values, idle = values.double(), ~used.any(dim=1)  # Sums of large float32 values overflow.
        members = torch.column_stack([used, idle, torch.ones_like(idle)]).double()
        self._sizes += members.sum(dim=0).long()
        if self.together is not None:
            self.together += members.T @ members
        self.combinations.update(map(bytes, bits := np.packbits(used.numpy(), axis=1)))
        self._bits += bits.tobytes()
        self.idle += (self.count + idle.nonzero()[:, 0]).tolist()
        if self.model.schema.has_missing and not values.is_sparse:
            self.cells += members.T @ (~values.isnan()).double()
            values = values.nan_to_num()
        else:
            self.cells += members.sum(dim=0)[:, None]
        self.totals += (values.T @ members).T
        self._squares += _squares(values)
        self._binary &= cells.sums(cells.changed(values, lambda cell: (cell * (cell - 1)).abs_()), dim=0) == 0
        if labels is not None:
            self.classes += members.T @ functional.one_hot(labels.cpu(), self.classes.shape[1]).double()

    @property
    def sizes(self) -> list[int]:
        """The number of samples in each group."""
        return self._sizes.tolist()

    @property
    def codes(self) -> Codes:
        """Each sample's code, shape (samples, parts)."""
        bits = np.frombuffer(self._bits, np.uint8).reshape(self.count, -1)
        return np.unpackbits(bits, axis=1, count=len(self.model.parts))

    @functools.cached_property
    def components(self) -> Tensor:
        """The model's parts in the user's units."""
        return self.model.components.cpu()

    @functools.cached_property
    def has_negative_parts(self) -> bool:
        """Whether any part lowers a value."""
        return bool(self.components.min() < 0)

    @functools.cached_property
    def binary(self) -> Tensor:
        """Whether each feature is a yes or a no. A column of a few ratings that happen to be 1 is not."""
        return self._binary & ((self.cells[EVERYONE] >= self.count / 2) | self._binary.all())

    def means(self, group: int) -> tuple[Tensor, Tensor]:
        """Return each feature's mean within a group, and outside it. It is NaN where no cell is known."""
        totals, known = self.totals[group], self.cells[group]
        others = self.cells[EVERYONE] - known
        return totals / known, torch.where(others > 0, (self.totals[EVERYONE] - totals) / others, torch.nan)

    def contrasts(self, group: int) -> Tensor:
        """Return by how many standard errors each feature's mean is higher within a group than outside it."""
        (inside, outside), own, known = self.means(group), self.cells[group], self.cells[EVERYONE]
        mean_square = self._squares / known
        variance = mean_square - (self.totals[EVERYONE] / known).square()
        contrasts = (inside - outside) * (own * (1 - own / known) / variance).sqrt()
        return torch.where(variance > 1e-6 * mean_square, contrasts, 0).nan_to_num().float()

    @property
    def explained(self) -> float | None:
        """The share of the scaled data's variance about its column means that the parts account for, if it varies."""
        if not self.has_codes:
            return None
        sums, squares = self._moments
        variance = float((squares - sums.square() / self.cells[EVERYONE].clamp_min(1)).sum())
        return 1 - sum(self.errors) / variance if variance > 1e-6 * squares.sum() else None


def _squares(rows: Tensor) -> Tensor:
    """Return each column's sum of squares."""
    return cells.sums(cells.changed(rows, lambda values: values.double().square()), dim=0)
