"""How far a new sample lies from what a model was trained on."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from qnbmf import cells
from qnbmf.core import streams
from qnbmf.core.topk import TopK
from qnbmf.pieces import Piece
from qnbmf.proportions import Proportions

NO_REFERENCE = (
    "This model cannot tell which samples are unusual. If it was saved before qnbmf 0.3, or before its last epoch, "
    "train it again. With the features Patches, it also needs a head."
)

# The fractions of held-out training samples that pass the three tests.
_EXPLAINED, _WITHIN_RANGE, _IN_PROPORTION = 0.99, 0.985, 0.995
_LEAST_THRESHOLD = 0.02  # However closely the training samples are fitted, one that leaves less is not unusual.
_LEAST_TOLERANCE = 0.1
_MOST_LEVERAGE = 0.95
_FEWEST, _MOST, _MOST_CELLS = 100, 1000, 2**21  # Of the training samples that are drawn.
_DRAW = 7  # A stream of random numbers.


class Assessment(NamedTuple):
    """How familiar a batch of samples is.

    Attributes:
        unexplained: Each sample's squared error, as a fraction of the training samples' variation.
        unfamiliarity: The sample's worst result in the tests, in multiples of that test's limit.
        worst_column: For a sample with a value that is out of range, the feature that is furthest out, and else −1.
        out_of_range: For each feature, the number of samples in which it is out of range.
        disproportionate: For a sample whose values are all in range, any feature that is out of proportion to the
            others, and else −1.
    """

    unexplained: Tensor
    unfamiliarity: Tensor
    worst_column: Tensor
    out_of_range: Tensor
    disproportionate: Tensor

    @property
    def unusual(self) -> Tensor:
        """Whether each sample is less familiar than nearly all held-out training samples."""
        return self.unfamiliarity > 1


class Familiarity(Piece):
    """Tests a sample by what the parts leave unexplained, by its columns' ranges, and by its amounts' `Proportions`.

    Attributes:
        centre: For a model without parts, the mean of the scaled training samples, from which errors are measured.
        variation: The training rows' mean squared distance from their mean.
        threshold: The unexplained fraction above which a sample is unusual. It is 0 until it has been measured.
        ends: Each column's lowest, highest and least positive usual value, in the user's units. Images have none.
        tolerance: How far beyond those a value may lie, as a fraction of the column's range.
    """

    resizable = ("centre", "ends")

    centre: Tensor
    variation: Tensor
    threshold: Tensor
    ends: Tensor
    tolerance: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(0))
        self.register_buffer("variation", torch.ones(()))
        self.register_buffer("threshold", torch.zeros(()))
        self.register_buffer("ends", torch.zeros(3, 0, dtype=torch.float64))
        self.register_buffer("tolerance", torch.ones(()))
        self.proportions = Proportions()

    @property
    def is_fitted(self) -> bool:
        """Whether there is a reference to compare new samples with."""
        return bool(self.threshold > 0)

    def fit_errors(self, held_out: Tensor, variation: Tensor | float = 1.0) -> None:
        """Set the threshold from the squared errors that training samples have when they are `held_out`."""
        self.variation.fill_(float(variation) or 1.0)
        self.threshold.fill_(max(_LEAST_THRESHOLD, _upper_quantile(held_out, _EXPLAINED) / float(self.variation)))

    def fit_centre(self, rows: Tensor) -> None:
        """Set the threshold for a model without parts, from some scaled training `rows`."""
        self.centre = cells.means(rows).to(self.centre)
        errors = self.distances(rows)
        self.fit_errors(errors * (len(rows) / max(1, len(rows) - 1)) ** 2, errors.mean())

    def fit_ranges(self, values: Tensor, tamed: Tensor) -> None:
        """Set the ranges and proportions from the dense `values` of some training samples, in the user's units.

        `tamed` are the same without their outliers. Those do not widen a range, unless they are too common to flag.
        """
        if len(values) < 2:
            return
        with_outliers = int(((values - tamed).abs() > 0).any(dim=1).sum())
        values = (values if with_outliers > max(1, (1 - _WITHIN_RANGE) * len(values)) else tamed).double()
        signs = values.new_tensor([[-1.0], [1.0], [-1.0]])
        signed = torch.stack([values, values, values.where(values > 0, torch.nan)]) * signs[:, None]
        (ends, next_ends), (holders, _) = (found.unbind(1) for found in signed.nan_to_num_(-torch.inf).topk(2, dim=1))
        ends, next_ends = (torch.where(next_ends.isfinite(), own, 0.0) * signs for own in (ends, next_ends))
        self.ends = ends.to(self.ends)
        worst = values.new_zeros(len(values))
        for end, own, theirs in zip(torch.eye(3, dtype=torch.bool, device=values.device), ends, holders, strict=True):
            # Held out, only the sample that holds an end lies outside the range of the others.
            worst.scatter_reduce_(0, theirs, _beyond(own, *torch.where(end[:, None], next_ends, ends)), "amax")
        self.tolerance.fill_(max(_LEAST_TOLERANCE, _tolerance(worst, _WITHIN_RANGE)))
        self.proportions.tolerance.fill_(_tolerance(self.proportions.fit(values), _IN_PROPORTION))

    def distances(self, rows: Tensor) -> Tensor:
        """Return the squared distance of each of the scaled `rows` from the `centre`, over its known cells."""
        return (rows.to_dense() - self.centre).square_().nansum(dim=1)

    def forward(self, values: Tensor, errors: Tensor) -> Assessment:
        """Assess samples by their flat `values` in the user's units, and by their squared `errors`."""
        unexplained = errors.double() / self.variation
        worst, column = torch.zeros_like(unexplained), torch.full_like(unexplained, -1, dtype=torch.int64)
        counts = column.new_zeros(values.shape[1])
        if self.ends.numel() and len(values):
            excess = self.excess(values)
            counts = cells.counts(values, excess > 1)
            worst, column = _row_maxima(values, excess)
        disproportion, blamed = self.proportions(values)
        return Assessment(
            unexplained,
            torch.stack([unexplained / self.threshold, worst, disproportion]).amax(dim=0),
            column.where(worst > 1, -1),
            counts,
            blamed.where((disproportion > 1) & (worst <= 1), -1),
        )

    def excess(self, values: Tensor) -> Tensor:
        """Return how far each stored cell of `values` lies outside its column's range, over the tolerance."""
        ends = (cells.of_columns(values, end) for end in self.ends.double())
        return _beyond(cells.stored(values).double(), *ends) / self.tolerance


class Draw:
    """A random few of the training samples, each with anything else that is known of it.

    Which ones are drawn depends on neither the batches nor the processes.
    """

    def __init__(self, features: int, seed: int) -> None:
        self.seed, self.seen = seed, 0
        self._kept = TopK(min(_MOST, max(_FEWEST, _MOST_CELLS // features)))

    def add(self, first: int, samples: Tensor, *known: Tensor) -> None:
        """Look at a batch of `samples` from the index `first` on, and at what is `known` of each."""
        keys = streams.uniform(first, (len(samples), 1), self.seed, _DRAW)[:, 0]
        self._kept.add(keys, samples.coalesce() if samples.is_sparse else samples, *known)
        self.seen += len(samples)

    def all_gather(self) -> list[Tensor]:
        """Return the dense samples that were drawn from all processes, and then what is known of them."""
        return self._kept.all_gather()


def held_out_errors(errors: Tensor, codes: Tensor, ridge: float, fraction: float, distances: Tensor) -> Tensor:
    """Return the squared errors that training rows would have if the parts had been fitted without each in turn.

    With the codes held fixed, that is error/(1 − leverage)², and takes no further fit. The other rows' codes were
    fitted with each row in view too, so the factor is applied twice.

    Args:
        errors: Those of a random draw of the training rows.
        codes: Theirs, shape (rows, blocks, rank). Each row's are zero in all blocks but its own.
        ridge: The penalty on the parts.
        fraction: The size of the draw, as a fraction of all training rows.
        distances: Each row's squared distance from the mean. Twice that bounds the estimate, and stands in for that of
            a row which alone decides a part.
    """
    by_block = codes.double().transpose(0, 1)
    gram = by_block.mT @ by_block / fraction
    gram.diagonal(dim1=1, dim2=2).add_(ridge + 1e-9 * gram.max() + 1e-30)
    whitened = torch.linalg.solve_triangular(torch.linalg.cholesky_ex(gram).L, by_block.mT, upper=False)
    leverage = whitened.square().sum(dim=(0, 1))
    most = 2 * distances.maximum(errors).double()
    return torch.where(leverage < _MOST_LEVERAGE, most.minimum(errors / (1 - leverage) ** 4), most)


def _beyond(values: Tensor, lowest: Tensor, highest: Tensor, least: Tensor) -> Tensor:
    """Return how far `values` lie outside a range, as a fraction of it. It is 0 if either is unknown or does not vary.

    A larger unit brings an amount close to zero, and so hardly out of range. Amounts below the `least` positive one are
    therefore compared in logarithms.
    """
    outside = ((values - highest).maximum(lowest - values) / (highest - lowest)).where(highest > lowest, 0.0)
    is_small = (lowest >= 0) & (values > 0) & (values < least) & (least < highest)
    return torch.where(is_small, (least / values).log() / (highest / least).log(), outside.where(outside > 0, 0.0))


def _row_maxima(values: Tensor, excess: Tensor) -> tuple[Tensor, Tensor]:
    """Return the largest `excess` among the stored cells of each row of `values`, and its column."""
    if not values.is_sparse:
        return excess.max(dim=1)
    rows, columns = values.indices()
    worst = excess.new_zeros(len(values)).scatter_reduce_(0, rows, excess, "amax")
    is_worst = excess == worst[rows]
    return worst, rows.new_zeros(len(values)).scatter_reduce_(0, rows[is_worst], columns[is_worst], "amax")


def _tolerance(held_out: Tensor, fraction: float) -> float:
    """Return the limit that a `fraction` of samples pass. It is doubled if those `held_out` are too few to show it."""
    return _upper_quantile(held_out, fraction) * (2 if len(held_out) * (1 - fraction) < 1 else 1)


def _upper_quantile(values: Tensor, fraction: float) -> float:
    """Return the one of `values` that a further draw stays below in that `fraction` of cases, or else the largest."""
    position = min(len(values), math.ceil(fraction * (len(values) + 1)))
    return float(values.double().sort().values[position - 1])
