"""How a data set uses a model's parts, added up a batch at a time."""

import functools
from array import array
from collections import Counter

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from qnbmf import cells
from qnbmf.chain import Explains, Outputs
from qnbmf.models.factorization import Factorization
from qnbmf.qubo import Codes, Floats
from qnbmf.report.listing import in_steps

NO_PART, EVERYONE = -2, -1

_DARK = 1 / 3  # Images are dark if nearly all of their mean lies below this fraction of white.
_ROUNDING = 1e-12  # A variance below this fraction of the mean square is none. That of calendar years is 1e-7.


class Usage:
    """Sums over *groups* of samples: the users of each part come first, and those in `NO_PART` and `EVERYONE` last.

    If each class has parts of its own, the samples that were given each class form the groups in between.

    Attributes:
        count: The number of samples.
        rank: The number of parts.
        explains: What the model can explain. The sums are kept only if that includes whole samples.
        together: How many samples two groups share, shape (groups, groups). None for a classifier.
        totals: Each group's sum of each feature in the user's units, shape (groups, features).
        cells: The number of known cells in each of those sums.
        classes: Each group's number of samples of each class, shape (groups, classes).
        combinations: How often each code occurs, by its packed bits.
        errors: Each sample's squared error in the model's units.
        size_factors: By how much each sample was shrunk, if the scaling does that.
        probabilities: Each sample's class probabilities, one sample after another.
        fractions: Likewise the fraction of each sample that each part covers, where its patches have codes.
    """

    def __init__(self, model: Factorization) -> None:
        self.model = model
        self.count, self._pixel_range = 0, (0.0, float(model.schema.unit_pixels))
        self.explains: Explains = model.explains
        compared = model.schema.classes if self.explains.decisions == "by_feature" else 0
        self.rank = len(model.parts)
        groups, features = self.rank + compared + 2, model.schema.features if self.explains.samples else 0
        self._sizes, self._binary = torch.zeros(groups, dtype=torch.int64), torch.ones(features, dtype=torch.bool)
        self.together = None if model.needs_labels else torch.zeros(groups, groups, dtype=torch.float64)
        self.totals, self.cells = (torch.zeros(groups, features, dtype=torch.float64) for _ in range(2))
        self.classes = torch.zeros(groups, model.schema.classes, dtype=torch.float64)
        self._class_sums = torch.zeros(2, compared, features, dtype=torch.float64)
        self.combinations: Counter[bytes] = Counter()
        self._codes = bytearray()
        # A small tensor kept from each batch would pin the freed batches in the heap: gigabytes, over a large table.
        self.errors, self.size_factors = array("d"), array("d")
        self.probabilities, self.fractions = array("f"), array("f")
        self._moments = torch.zeros(2, features, dtype=torch.float64)  # Of the scaled columns: Σx and Σx².
        self._squares = torch.zeros(features, dtype=torch.float64)  # Of the columns in the user's units.

    @torch.no_grad()
    def add(self, samples: Tensor, labels: Tensor | None, outputs: Outputs) -> None:
        """Add a batch of samples with the model's outputs for them."""
        if "probabilities" in outputs:
            self.probabilities.extend(outputs["probabilities"].flatten().tolist())
        if self.explains.samples:
            self._add_groups(samples.cpu() if samples.is_sparse else samples.flatten(1).cpu(), labels, outputs)
        else:
            self.fractions.extend(outputs["codes"].flatten().tolist())
            self._codes += in_steps(outputs["codes"]).tobytes()
        if self.explains.samples and "probabilities" not in outputs:
            errors = self.model.errors(rows := self.model.rows(samples), outputs)
            assert errors is not None
            rows = cells.changed(rows, torch.nan_to_num)
            self.errors.extend(errors.tolist())
            self._moments += torch.stack([cells.sums(rows, dim=0), _squares(rows)]).cpu()
        if self.model.scaler.size:
            self.size_factors.extend(self.model.scaler.size_factors(self.model.unscaled_rows(samples))[:, 0].tolist())
        if self.model.schema.is_image and not self.model.schema.unit_pixels:
            ends = [*self._pixel_range, *map(float, samples.nan_to_num().aminmax())]
            self._pixel_range = min(ends), max(ends)
        self.count += len(samples)

    def _add_groups(self, values: Tensor, labels: Tensor | None, outputs: Outputs) -> None:
        used, answers = outputs["codes"].cpu() > 0, []
        if classes := self._class_sums.shape[1]:
            answers.append(functional.one_hot(outputs["probabilities"].argmax(dim=1).cpu(), classes))
        values, idle = values.double(), ~used.any(dim=1)  # Sums of large float32 values overflow.
        members = torch.column_stack([used, *answers, idle, torch.ones_like(idle)]).double()
        self._sizes += members.sum(dim=0).long()
        if self.together is not None:
            self.together += members.T @ members
        self.combinations.update(map(bytes, bits := np.packbits(used.numpy(), axis=1)))
        self._codes += bits.tobytes()
        missing = cells.missing(values) if cells.has_missing(values) else None
        values = values if missing is None else cells.changed(values, torch.nan_to_num)

        def sums(groups: Tensor) -> Tensor:
            """Return each group's sum of each feature, and its number of known cells."""
            known = groups.sum(dim=0)[:, None] - (0 if missing is None else (missing.T @ groups).T)
            return torch.stack([(values.T @ groups).T, known.expand(-1, values.shape[1])])

        if self._class_sums.numel() and labels is not None:
            self._class_sums += sums(functional.one_hot(labels.cpu(), self._class_sums.shape[1]).double())
        totals, known = sums(members)
        self.totals += totals
        self.cells += known
        self._squares += _squares(values)
        self._binary &= cells.sums(cells.changed(values, lambda cell: (cell * (cell - 1)).abs_()), dim=0) == 0
        if labels is not None:
            self.classes += members.T @ functional.one_hot(labels.cpu(), self.classes.shape[1]).double()

    @property
    def sizes(self) -> list[int]:
        """The number of samples in each group."""
        return self._sizes.tolist()

    @property
    def packed_codes(self) -> NDArray[np.uint8]:
        """Each sample's code, as a `Listing` holds it."""
        return np.frombuffer(self._codes, np.uint8).reshape(self.count, -1)

    @property
    def codes(self) -> Codes:
        """Each sample's bits, shape (samples, parts)."""
        return np.unpackbits(self.packed_codes, axis=1, count=self.rank)

    @functools.cached_property
    def class_means(self) -> Tensor:
        """If decisions are explained by feature, each one's mean in each true class, shape (classes, features)."""
        return self._class_sums[0] / self._class_sums[1]

    @functools.cached_property
    def brightening(self) -> float:
        """The one factor by which all pictures of the images are brightened. It is 1 unless they are dark."""
        if not self.explains.samples or self._pixel_range[0] < 0:
            return 1.0
        bright = float(np.quantile(self.means(EVERYONE)[0].nan_to_num().numpy(), 0.99))
        return round(self._pixel_range[1] / (2 * bright), 1) if 0 < bright < _DARK * self._pixel_range[1] else 1.0

    @property
    def shown_range(self) -> tuple[float, float]:
        """The values that are black and white in a picture."""
        return self._pixel_range[0], self._pixel_range[1] / self.brightening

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

    def peers(self, group: int) -> int:
        """Return the larger group within which `group` is compared: `EVERYONE`, or for a class's own part that class.

        Only samples that were given a class can have its parts. Against everyone, they would all show the class.
        """
        if group < 0 or not self._class_sums.numel():
            return EVERYONE
        answered = self.rank + self._owners[group]
        return answered if self._sizes[answered] > self._sizes[group] else EVERYONE

    @functools.cached_property
    def _owners(self) -> list[int]:
        assert self.explains.class_weights is not None
        return self.explains.class_weights.argmax(dim=1).tolist()

    def means(self, group: int) -> tuple[Tensor, Tensor]:
        """Return each feature's mean in a group, and in the rest of its `peers`. It is NaN where no cell is known."""
        totals, known, peers = self.totals[group], self.cells[group], self.peers(group)
        others = self.cells[peers] - known
        return totals / known, torch.where(others > 0, (self.totals[peers] - totals) / others, torch.nan)

    def contrasts(self, group: int) -> Tensor:
        """Return by how many standard errors the first of each feature's `means` is higher than the second."""
        (inside, outside), own, known = self.means(group), self.cells[group], self.cells[EVERYONE]
        mean_square = self._squares / known
        variance = mean_square - (self.totals[EVERYONE] / known).square()
        contrasts = (inside - outside) * (own * (1 - own / self.cells[self.peers(group)]) / variance).sqrt()
        return torch.where(variance > _ROUNDING * mean_square, contrasts, 0).nan_to_num().float()

    @property
    def unexplained(self) -> float | None:
        """The report's one measure of fit: the squared error over the variation, if the data varies."""
        return sum(self.errors) / self._variation if self._variation else None

    @property
    def unexplained_by_sample(self) -> Floats | None:
        """Each sample's squared error over the average sample's variation. Their mean is `unexplained`."""
        return np.asarray(self.errors) * self.count / self._variation if self._variation else None

    def unexplained_at(self, relative_error: float) -> float:
        """Return `unexplained` for a fit whose logged error is ‖V − HW‖/‖V‖."""
        return relative_error**2 * float(self._moments[1].sum()) / self._variation

    @property
    def _variation(self) -> float:
        """The scaled data's sum of squares about its column means, or 0 if that is only rounding."""
        sums, squares = self._moments
        variation = float((squares - sums.square() / self.cells[EVERYONE].clamp_min(1)).sum())
        return variation if variation > 1e-6 * squares.sum() else 0.0


def _squares(rows: Tensor) -> Tensor:
    """Return each column's sum of squares."""
    return cells.sums(cells.changed(rows, lambda values: values.double().square()), dim=0)
