"""Counting the unusual samples among new ones, and saying what is wrong with them."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor

from qnbmf import cells
from qnbmf.chain import Outputs
from qnbmf.datamodules.samples import NewCategories
from qnbmf.datamodules.wording import counted, quoted
from qnbmf.familiarity import Assessment
from qnbmf.predictor import Trained
from qnbmf.report.formats import amount, percent

EXPECTED = 0.05  # At most this fraction of ordinary samples is unusual.

_NAMED = 5  # Columns.
_NEW_CATEGORY = 2.0  # The least unfamiliarity of a sample that has one.


class Tally:
    """Assesses new samples a batch at a time, and keeps the counts.

    Args:
        model: It must have a reference for what is familiar.
        new_categories: What the reader found, for the samples by their index.

    Attributes:
        count: The number of samples.
        unusual: The number of unusual ones.
    """

    def __init__(self, model: Trained, new_categories: Sequence[NewCategories] = ()) -> None:
        self.new_categories, self.count, self.unusual = new_categories, 0, 0
        self._names, self._usual = model.schema.feature_names, model.familiarity.ends.cpu()
        self._faults = torch.zeros(2, model.schema.features, dtype=torch.int64)  # Of range, and of proportion.
        self._ends = torch.full((2, model.schema.features), -torch.inf, dtype=torch.float64)  # As `cells.ends`.

    def add(self, model: Trained, values: Tensor, outputs: Outputs, indices: np.ndarray) -> Assessment:
        """Return how familiar samples are to `model`, given its `outputs` and their `indices` in the data.

        `values` are the samples as the model's `inlet` returns them, on the CPU.
        """
        found = Assessment(*(own.cpu() for own in model.assess(values, outputs)))
        for column in self.new_categories:
            is_new = torch.from_numpy(np.isin(indices, column.rows))
            found.unfamiliarity[is_new] = found.unfamiliarity[is_new].clamp_min(_NEW_CATEGORY)
        self.count += len(values)
        self.unusual += int(found.unusual.sum())
        blamed = found.disproportionate[found.disproportionate >= 0]
        self._faults += torch.stack([found.out_of_range, blamed.bincount(minlength=self._faults.shape[1])])
        if self._usual.numel():
            self._ends = self._ends.maximum(cells.ends(values))
        return found

    def causes(self, found: Assessment, indices: np.ndarray) -> list[str]:
        """Return, for each sample that was `found`, a few words on why it is unusual, or an empty text."""
        causes = [[f"out of range: {self._name(own)}"] if own >= 0 else [] for own in found.worst_column.tolist()]
        for sample in (found.disproportionate >= 0).nonzero()[:, 0].tolist():
            causes[sample].append(f"out of proportion: {self._name(int(found.disproportionate[sample]))}")
        for column in self.new_categories:
            for sample in np.flatnonzero(np.isin(indices, column.rows)).tolist():
                causes[sample].append(f"new category: {column.column}")
        by_fit = ("unlike the training samples" if is_unusual else "" for is_unusual in found.unusual.tolist())
        return ["; ".join(own) or otherwise for own, otherwise in zip(causes, by_fit, strict=True)]

    def joined(self, others: Sequence[Self]) -> Self:
        """Add the tallies of `others` to this one, and return it."""
        for other in others:
            self.count, self.unusual = self.count + other.count, self.unusual + other.unusual
            self._faults, self._ends = self._faults + other._faults, self._ends.maximum(other._ends)
        return self

    @property
    def is_beyond_chance(self) -> bool:
        """Whether more samples are unusual than ordinary data would plausibly have."""
        expected = EXPECTED * self.count
        return self.unusual > expected + 2 * expected**0.5

    @property
    def summary(self) -> str:
        """A sentence that counts the unusual samples."""
        text = f"Unusual samples: {self.unusual:,} of {self.count:,} ({percent(self.unusual / max(1, self.count))})."
        advice = " Do not rely on the answers for unusual samples." if self.is_beyond_chance else ""
        return f"{text} Up to {EXPECTED:.0%} is normal.{advice}"

    def column_notes(self) -> list[str]:
        """Return a note on each of the columns that are most often out of range or out of proportion."""
        counts, columns = self._faults.sum(dim=0).sort(descending=True, stable=True)
        notes = [self._column_note(column) for column in columns[counts > 0][:_NAMED].tolist()]
        rest = int((counts > 0).sum()) - _NAMED
        return notes + ([f"There are unusual values in {counted(rest, 'more column')}."] if rest > 0 else [])

    def _column_note(self, column: int) -> str:
        name, (outside, blamed), sentences = quoted(self._name(column)), self._faults[:, column].tolist(), []
        if outside:
            sentences.append(f"{name} is out of range in {counted(outside, 'sample')}: {self._ranges(column)}.")
        if blamed:
            sentences.append(f"{name} is out of proportion to the other columns in {counted(blamed, 'sample')}.")
        if 2 * (outside + blamed) > self.count:
            sentences.append("Check whether its unit has changed.")
        return " ".join(sentences)

    def _ranges(self, column: int) -> str:
        (negated, highest), (low, high, least) = self._ends[:, column].tolist(), self._usual[:, column].tolist()
        if low <= -negated and highest <= high:
            return f"its amounts lie far below {amount(least)}, the smallest usual one above zero"
        found, usual = f"{amount(-negated)} to {amount(highest)}", f"{amount(low)} to {amount(high)}"
        return f"it runs from {found} here, and usually from {usual}"

    def _name(self, feature: int) -> str:
        return self._names[feature] if self._names else f"feature_{feature}"
