"""From the user's units to the model's, and back."""

from collections.abc import Iterable
from typing import Literal, TypeAlias, get_args

import torch
from torch import Tensor

from qnbmf import cells, distributed
from qnbmf.errors import InputError
from qnbmf.pieces import Piece
from qnbmf.preprocessing import outliers
from qnbmf.preprocessing.outliers import Passes
from qnbmf.qubo import is_recording
from qnbmf.schema import Schema

Scaling: TypeAlias = Literal["none", "max", "auto", "columns", "rows", "log", "minmax", "standard", "centred"]

SHIFTING = ("minmax", "standard", "centred")  # These take negative values, and leave no zero where it was.

_KEPT, _LARGE = 0.95, 2.5  # A sample is shrunk if it is larger than this fraction of them, and this many median ones.
_DAMPING, _ROUNDS = 5, 5  # A bias counts so many imagined cells without any. Rows and columns take so many turns.
_FAR = 100  # Under "max", a column is measured from its lowest value if that is so many times its range.
_STEPS, _OCTAVES = 32, 64  # Sizes are counted in this many steps an octave, over this many octaves below 1.


class Scaler(Piece):
    """Scales samples before they are factorized, with statistics of the training data.

    - "none" leaves the samples alone.
    - "max" divides all values by the largest magnitude. A table's column that lies very far from zero, such as a
      timestamp, is first measured from its lowest value.
    - "columns" divides each column in proportion to the mean magnitude of its nonzero cells.
    - "auto" is "max" for arrays and images, whose values share one unit. Named columns each have a unit of their own,
      and get "columns" with two additions. A column that lies far from zero, such as a year, is measured from its
      lowest value. And the few samples that dwarf the rest are shrunk to one size, each keeping its mix.
    - "rows" brings every sample to one size, so that only its mix counts.
    - "log" takes log(1 + x/m), where m is a quarter of the column's mean nonzero cell. Parts then multiply.
    - "minmax" brings each column to [0, 1], and so takes negative values.
    - "standard" gives each column a mean of 0 and a standard deviation of 1.
    - "centred" is for ratings. It subtracts the table's mean and each column's bias, fitted along with the rows'.

    A sample's size is the root mean square of its known cells. Missing cells play no part in the statistics, and stay
    missing. Except under "none", a table's extreme outliers are first clipped to the range of their column.
    """

    resizable = ("limits", "divisor", "offset")

    limits: Tensor  # Each column's lowest and highest ordinary value. It has no columns if there were no outliers.
    divisor: Tensor
    offset: Tensor  # In float64, so that a large common value does not round the differences away.
    size: Tensor  # What samples are brought to ("rows"), or shrunk to ("auto"). 0 if they keep their sizes.
    span: Tensor  # Divides the logarithms.

    def __init__(self, scaling: Scaling, schema: Schema) -> None:
        super().__init__()
        if scaling not in get_args(Scaling):
            raise InputError(f"scaling must be one of {get_args(Scaling)}, not {scaling!r}.")
        self.scaling = "max" if scaling == "auto" and (schema.is_image or not schema.feature_names) else scaling
        self.features, self.is_image, self.shifts = schema.features, schema.is_image, scaling in SHIFTING
        self.register_buffer("limits", torch.zeros(2, 0, dtype=torch.float64))
        self.register_buffer("divisor", torch.ones(() if self.scaling in {"none", "max", "rows"} else self.features))
        may_subtract = self.shifts or (self.scaling in {"auto", "max"} and not self.is_image)
        self.register_buffer("offset", torch.zeros(self.features if may_subtract else (), dtype=torch.float64))
        self.register_buffer("size", torch.zeros(()))
        self.register_buffer("span", torch.ones(()))

    @property
    def subtracts(self) -> bool:
        """Whether columns may be measured from another origin than zero. Samples are then best given in float64."""
        return self.offset.ndim > 0

    def fit(self, batches: Passes) -> None:
        """Fit to the training data: each call of `batches` is one pass over this process's rows, of any precision."""
        if self.scaling == "none":
            return
        limits = self.find_limits(batches)
        self.limits = (self.limits[:, :0] if limits is None else limits).to(self.limits)

        def ordinary() -> Iterable[Tensor]:
            return (outliers.clamped(rows, self.limits) for rows in batches() if len(rows))

        if self.shifts:
            self._fit_shift(ordinary)
            return
        if self.scaling == "auto":
            self.offset.copy_(origins(*self._ends(ordinary)))
        elif self.scaling == "max" and not self.is_image:
            self._fit_far_origins(ordinary)
        self._fit_divisor(lambda: map(self._from_origin, ordinary()))

    def find_limits(self, batches: Passes) -> Tensor | None:
        """Return the range of each column's ordinary cells, if some cells of a table would upset this scaling."""
        if self.is_image or self.scaling == "none":
            return None
        return outliers.find_limits(batches, self.features, centred=self.shifts, shared_unit=not self.divisor.ndim)

    def _fit_far_origins(self, batches: Passes) -> None:
        """Find the columns whose differences would vanish beside their size, such as timestamps. Most data has none."""
        ends = self.offset.new_full((2, self.features), -torch.inf)
        for rows in outliers.pieces(batches()):
            ends = ends.maximum(cells.ends(rows))
            if (_FAR * ends.sum(dim=0) >= -2 * ends.amin(dim=0)).all():  # Further rows can only widen the ranges.
                break
        negated, highest = distributed.all_max(ends).nan_to_num(neginf=0.0)
        found = origins(-negated, highest, _FAR) - origins(-highest, negated, _FAR)
        self.offset = found if found.any() else found.new_zeros(())

    def _fit_divisor(self, batches: Passes) -> None:
        peaks, means = self._magnitudes(batches)
        if not (used := peaks > 0).any():
            return
        self.divisor.fill_(peaks.max())
        if self.scaling == "log":
            self.divisor.copy_(torch.where(used, means, means.max()) / 4)
            self.span.copy_((peaks / self.divisor).log1p().max())
        elif self.scaling in {"columns", "auto"}:
            divisors = torch.where(used, means.double() * (peaks / means)[used].max(), peaks.max())
            self.divisor.copy_(divisors.clamp_max(torch.finfo(self.divisor.dtype).max))
        if self.scaling in {"auto", "rows"}:
            median, kept, largest = self._size_quantiles(batches, (0.5, _KEPT, 1.0))
            limit = max(kept, _LARGE * median)
            self.size.fill_(median if self.scaling == "rows" else limit if largest > limit else 0.0)

    def _magnitudes(self, batches: Passes) -> tuple[Tensor, Tensor]:
        """Return each column's largest magnitude, and the mean of its nonzero ones where that is needed."""
        sums = self.divisor.new_zeros(2, self.features, dtype=torch.float64)
        peaks = torch.zeros_like(sums[0])
        for magnitudes in map(cells.magnitudes, batches()):
            peaks = peaks.maximum(cells.peaks(magnitudes))
            if self.divisor.ndim:
                sums[0] += cells.sums(magnitudes, dim=0)
                sums[1] += cells.sums(cells.changed(magnitudes, torch.sign), dim=0)
        (totals, counts), peaks = distributed.all_reduce(sums), distributed.all_max(peaks)
        self._check_precision(peaks)
        return peaks.to(self.divisor), (totals / counts.clamp_min(1)).to(self.divisor)

    def _ends(self, batches: Passes) -> tuple[Tensor, Tensor]:
        """Return each column's lowest and highest value, or zeros if it has none."""
        ends = self.offset.new_full((2, self.features), -torch.inf)
        for rows in batches():
            ends = ends.maximum(cells.ends(rows))
        negated, highest = distributed.all_max(ends).nan_to_num(neginf=0.0)
        return -negated, highest

    def _fit_shift(self, batches: Passes) -> None:
        origin, highest = self._ends(batches)
        self._check_precision(origin.abs().maximum(highest.abs()))
        spread = highest - origin
        if self.scaling == "centred":
            origin, spread = _column_biases(batches, origin), spread.max().expand_as(spread)
        elif self.scaling == "standard":
            sums = origin.new_zeros(3, self.features)
            for rows in batches():
                values = rows - origin  # Their squares lose no digits to a large mean.
                sums += torch.stack([(~values.isnan()).sum(dim=0), values.nansum(dim=0), values.square().nansum(dim=0)])
            sums = distributed.all_reduce(sums)
            mean, square = sums[1:] / sums[0].clamp_min(1)
            origin, spread = origin + mean, (square - mean.square()).clamp_min(0).sqrt()
        self.offset.copy_(origin)
        self.divisor.copy_(
            torch.where(spread > 0, spread, highest.abs()).clamp_max(torch.finfo(self.divisor.dtype).max)
        )
        self.divisor.masked_fill_(self.divisor == 0, 1.0)

    def _check_precision(self, magnitudes: Tensor) -> None:
        if 0 < (peak := float(magnitudes.max())) < 100 * torch.finfo(self.divisor.dtype).tiny:
            raise InputError(f"The largest value is {peak:g}, too small for 32-bit floats. Use a smaller unit.")

    def _size_quantiles(self, batches: Passes, fractions: tuple[float, ...]) -> list[float]:
        """Return quantiles of the nonzero sizes of the divided samples, rounded up to the next step."""
        counts = self.divisor.new_zeros(_STEPS * _OCTAVES, dtype=torch.int64)
        for rows in batches():
            sizes = _sizes(cells.divided(rows, self.divisor))
            steps = (1e-3 - _STEPS * sizes[sizes > 0].double().log2()).long().clamp(0, len(counts) - 1)
            counts += steps.bincount(minlength=len(counts))
        below = distributed.all_reduce(counts).flip(0).cumsum(0)
        return [2 ** ((int((below < q * int(below[-1])).sum()) + 1 - len(below)) / _STEPS) for q in fractions]

    @property
    def unit(self) -> float:
        """The factor from a scaled error to the user's units; 1 where no single factor does that."""
        low, high = torch.aminmax(self.divisor)
        return float(high) if low == high and not self.size and self.scaling != "log" else 1.0

    def forward(self, rows: Tensor) -> Tensor:
        """Scale `rows`, shape (samples, features), and bring them to the model's precision.

        A step that would change nothing is skipped, except in an export, which cannot ask a tensor.
        """
        rows = self._from_origin(outliers.clamped(rows, self.limits)).to(self.divisor.dtype)
        if self.scaling == "none":
            return rows
        if is_recording() or (self.divisor != 1).any():
            rows = cells.divided(rows, self.divisor)
        if self.scaling == "log":
            return cells.changed(rows, lambda values: values.sign() * values.abs().log1p() / self.span)
        return cells.divided(rows, self._excess(rows)) if is_recording() or self.size else rows

    def _from_origin(self, rows: Tensor) -> Tensor:
        origin = self.offset.to(rows.dtype)
        if self.shifts:
            return (rows - origin).clamp_min_(0) if self.scaling == "minmax" else rows - origin
        if not (self.subtracts and (is_recording() or origin.any())):
            return rows
        origin = cells.of_columns(rows, origin)
        # A new value that lies between zero and its column's origin counts as the origin, and so keeps its sign.
        return cells.changed(rows, lambda values: (values - origin).masked_fill((values - origin) * origin < 0, 0))

    def inverse(self, scaled: Tensor, rows: Tensor | None = None) -> Tensor:
        """Return `scaled` in the user's units. Given the unscaled `rows` behind it, each gets its size back."""
        if self.size and rows is not None:
            scaled = scaled * self.size_factors(rows)
        values = self.in_user_units(scaled)
        return (values + self.offset).to(values.dtype if rows is None else rows.dtype)

    def size_factors(self, rows: Tensor) -> Tensor:
        """Return by how much each of the unscaled `rows` is shrunk, shape (samples, 1), if there is a `size`."""
        return self._excess(cells.divided(self._from_origin(outliers.clamped(rows, self.limits)), self.divisor))

    @property
    def is_additive(self) -> bool:
        """Whether parts add up in the user's units as well."""
        return self.scaling != "log"

    def in_user_units(self, parts: Tensor) -> Tensor:
        """Return what each of `parts`, shape (rank, features), adds to a sample of ordinary size that has no other."""
        if self.scaling == "log":
            parts = parts.sign() * (parts.abs() * self.span).expm1()
        return parts * self.divisor

    def describe(self) -> str:
        """Say in words what is done to the samples, and how to read the parts."""
        fixed = {
            "none": "Values were used as they are.",
            "rows": "Every sample was brought to the median size, so parts show its mix and not its size.",
            "log": "Values were put on a logarithmic scale. A part shows its amounts alone; together, parts multiply.",
            "minmax": "Each column was brought to the range 0 to 1. Parts add to each column's lowest value.",
            "standard": "Each column was measured from its mean, in standard deviations, to put all on one scale.",
            "centred": "Each column's usual value, such as a film's mean rating, was subtracted.",
        }
        if self.scaling in fixed:
            return fixed[self.scaling]
        if self.divisor.min() == self.divisor.max():
            text = "All values were divided by the largest one."
        else:
            text = "Each column was divided by its typical value, so that small columns count as much as large ones."
        if self.offset.any():
            text += " A column that lies far from zero was measured from its lowest values."
        return text + (" The few largest samples were shrunk to one size, each keeping its mix." if self.size else "")

    def _excess(self, divided: Tensor) -> Tensor:
        """Return the factor by which each row is too large, shape (samples, 1)."""
        excess = _sizes(divided)[:, None] / self.size
        return torch.where((self.size > 0) & (excess > (0 if self.scaling == "rows" else 1)), excess, 1.0)


def origins(lowest: Tensor, highest: Tensor, far: float = 1.0) -> Tensor:
    """Return the origin from which to measure each column, given its `lowest` and `highest` value.

    It is the lowest value if that is at least `far` times the column's range, and zero if it is under half as much.
    """
    return (2 * lowest - far * (highest - lowest)).minimum(lowest).clamp_min(0) * (lowest < highest)


def check_sign(scaling: Scaling, needs_nonnegative: bool) -> None:
    """Refuse a scaling that gives negative values to a model that cannot take them."""
    if needs_nonnegative and scaling in {"standard", "centred"}:
        raise InputError(
            f'scaling="{scaling}" gives negative values. Choose "minmax", or allow signed parts or an offset.'
        )


def _column_biases(batches: Passes, like: Tensor) -> Tensor:
    """Return the table's mean plus each column's damped bias, fitted in turn with a bias for each row."""
    centres, mean = torch.zeros_like(like), None
    for _ in range(_ROUNDS):
        sums = like.new_zeros(2, len(like))
        for rows in batches():
            known = ~rows.isnan()
            biases = 0 if mean is None else ((rows - centres).nansum(dim=1) / (known.sum(dim=1) + _DAMPING))[:, None]
            sums += torch.stack([known.sum(dim=0), (rows - biases).nansum(dim=0, dtype=torch.float64)])
        counts, totals = distributed.all_reduce(sums)
        mean = totals.sum() / counts.sum().clamp_min(1) if mean is None else mean
        centres = (totals + _DAMPING * mean) / (counts + _DAMPING)
    return centres


def _sizes(rows: Tensor) -> Tensor:
    """Return the root mean square of each row's known cells."""
    if not is_recording() and not cells.has_missing(rows):
        return cells.lengths(rows) / rows.shape[1] ** 0.5
    known = rows.shape[1] - cells.sums(cells.missing(rows), dim=1)
    return cells.lengths(cells.changed(rows, torch.nan_to_num)) / known.clamp_min(1).sqrt().to(rows.dtype)
