"""Extreme outliers among a table's cells, such as a mistyped amount, or 999999 for "unknown" in any number of cells."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

import torch
from torch import Tensor

from qnbmf import cells, distributed
from qnbmf.schema import Schema

Passes: TypeAlias = Callable[[], Iterable[Tensor]]  # Each call is one pass over this process's rows.

_GAP = 3  # Outliers lie beyond this many octaves of distance that hold no cell.
_OCTAVES = 160
_FRACTION = 0.02  # Of a column's cells. More than that are a group of their own. One cell can always be an outlier.
_FEWEST_OTHERS = 10  # Nonzero ones.
_ROUNDS = 3  # An outlier pulls the mean along, and so can hide a smaller one.
_CODE_GAP, _LEAST_CODE = 32, 99  # A repeated code lies this many spans of the other cells away, and is this large.
_NAMED = 5
_PIECE_CELLS = 2**18


def find_limits(passes: Passes, features: int, *, centred: bool, shared_unit: bool = False) -> Tensor | None:
    """Return the lowest and the highest ordinary value of each column, shape (2, features), or None if all are.

    A column without outliers gets infinite limits.

    Args:
        passes: Over the rows.
        features: Their width.
        centred: Whether distances are measured from a column's mean, and not from zero. The rows must then be dense.
        shared_unit: Whether a cell is an outlier only if it also dwarfs the ordinary cells of all other columns.
    """
    limits: Tensor | None = None

    def ordinary() -> Iterable[Tensor]:
        return (clamped(rows, limits) for rows in passes())

    def narrowed(found: Tensor) -> Tensor:
        return found if limits is None else torch.where(found.isfinite(), found, limits)

    ends, total = _ends(ordinary, features, centred)
    while (found := _repeated_codes(ordinary, ends, total, centred, shared_unit)) is not None:
        limits = narrowed(found)
        ends, _ = _ends(ordinary, features, centred)
    for _ in range(_ROUNDS if centred else 1):
        centres = _means(ordinary, features) if centred else None
        peaks = _peaks(ordinary, centres) if centres is not None else ends.amax(dim=0)
        if (found := _rare_outliers(ordinary, peaks, total, centres, shared_unit)) is None:
            break
        limits = narrowed(found)
    return limits


def clamped(rows: Tensor, limits: Tensor | None) -> Tensor:
    """Return `rows` with each cell brought within its column's `limits`."""
    if limits is None or not limits.numel():
        return rows
    low, high = (cells.of_columns(rows, bound) for bound in limits.to(rows.device, rows.dtype))
    return cells.changed(rows, lambda values: values.clamp(low, high))


def describe(batches: Iterable[Tensor], limits: Tensor | None, schema: Schema, ids: Any) -> list[str]:
    """Return a note on each of the first cells of `batches` that lie outside `limits`, and one that counts the rest."""
    if limits is None or not limits.numel():
        return []
    notes: list[str] = []
    count = first = 0
    for rows in batches:
        values = cells.stored(rows)
        is_clipped = (values - cells.stored(clamped(rows, limits))).abs() > 0
        positions = rows.indices().T[is_clipped] if rows.is_sparse else is_clipped.nonzero()
        for (sample, column), value in zip(positions[: _NAMED - len(notes)].tolist(), values[is_clipped], strict=False):
            name = f'"{schema.feature_names[column]}"' if schema.feature_names else column
            low, high = limits[:, column].tolist()
            notes.append(
                f"Sample {first + sample if ids is None else ids[first + sample]}, column {name}: {value:.7g} lies far "
                f"outside the column's other values, {low:g} to {high:g}. It was clipped to that range, so that it "
                "does not spoil the fit. If it stands for a missing value, empty the cell."
            )
        count, first = count + len(positions), first + len(rows)
    return notes + ([f"In all, {count:,} cells were clipped as outliers."] if count > _NAMED else [])


def _ends(passes: Passes, features: int, centred: bool) -> tuple[Tensor, int]:
    """Return `cells.ends` of all rows, which span zero unless they are `centred`, and the number of rows."""
    ends, total = _no_ends(features, centred), 0
    for rows in filter(len, passes()):
        ends, total = ends.maximum(cells.ends(rows).cpu()), total + len(rows)
    return distributed.all_max(ends), sum(distributed.all_gather(total))


def _no_ends(features: int, centred: bool) -> Tensor:
    return torch.full((2, features), -torch.inf if centred else 0.0, dtype=torch.float64)


def _peaks(passes: Passes, centres: Tensor) -> Tensor:
    """Return each column's largest distance from its centre."""
    peaks = torch.zeros_like(centres)
    for rows in filter(len, passes()):
        peaks = peaks.maximum(cells.peaks(_distances(rows, centres)).cpu())
    return distributed.all_max(peaks)


def _repeated_codes(passes: Passes, ends: Tensor, total: int, centred: bool, shared_unit: bool) -> Tensor | None:
    """Return limits that leave out a column's lowest or highest value, if a minority holds it far from all the rest."""
    inner, is_large = _no_ends(ends.shape[1], centred), ends.abs() >= _LEAST_CODE  # The ends without that value.
    is_all_nines = ends.abs() + 1 == 10 ** (ends.abs() + 1).log10().round()  # As codes usually are.

    def suspects() -> Tensor:
        spans = torch.where(is_large, inner, ends).max() if shared_unit else inner + ends.flip(0)
        return is_large & (ends - inner > torch.where(is_all_nines, 2**_GAP, _CODE_GAP) * spans)

    at_end, nonzero = torch.zeros_like(ends), torch.zeros_like(ends)
    for rows in pieces(passes()) if suspects().any() else ():
        nonzero += cells.counts(rows, cells.stored(rows).abs() > 0).cpu()
        for side, end in enumerate([-ends[0], ends[1]]):
            is_end = cells.stored(rows) == cells.of_columns(rows, end.to(rows.device, rows.dtype))
            rest = cells.changed(rows, functools.partial(torch.masked_fill, mask=is_end, value=torch.nan))
            inner[side] = inner[side].maximum(cells.ends(rest)[side].cpu())
            at_end[side] += cells.counts(rows, is_end).cpu()
        if not suspects().any():  # For most tables, the first few rows show it.
            break
    inner = distributed.all_max(inner)
    at_end, nonzero = torch.stack(distributed.all_gather(torch.stack([at_end, nonzero]))).sum(dim=0)
    is_minority = 2 * at_end < torch.where(is_all_nines, total, nonzero)
    is_code = suspects() & is_minority & (nonzero - at_end >= _FEWEST_OTHERS) & (inner + ends.flip(0) > 0)
    limits = torch.where(is_code, inner, ends).where(is_code.any(dim=0), torch.inf)
    return torch.stack([0 - limits[0], limits[1]]) if is_code.any() else None


def _rare_outliers(
    passes: Passes, peaks: Tensor, total: int, centres: Tensor | None, shared_unit: bool
) -> Tensor | None:
    """Return limits that leave out the few cells of a column that a wide gap parts from all others."""
    features, most_outliers = len(peaks), max(1, _FRACTION * total)

    def has_none(near_peak: Tensor) -> bool:
        is_ordinary = (near_peak > most_outliers) | (peaks == 0)
        return bool(2**_GAP * (peaks * is_ordinary).max() >= peaks.max() if shared_unit else is_ordinary.all())

    counts = torch.zeros(2, features, dtype=torch.float64)  # Of the cells that are nonzero, and of those near the peak.
    for rows in pieces(passes()):
        distances = _distances(rows, centres)
        near = cells.of_columns(rows, (peaks / 2**_GAP).to(rows.device, rows.dtype))
        counts[0] += cells.counts(rows, cells.stored(rows).abs() > 0).cpu()
        counts[1] += cells.counts(rows, cells.stored(distances) > near).cpu()
        if has_none(counts[1]):  # For most tables, the first few rows show it.
            break
    nonzero, near_peak = sum(distributed.all_gather(counts), torch.zeros_like(counts))
    allowed = (_FRACTION * nonzero).clamp_min(1).minimum(nonzero - _FEWEST_OTHERS)
    suspects = ((near_peak <= allowed) & (peaks > 0)).nonzero()[:, 0]
    if not len(suspects) or has_none(near_peak):
        return None

    reaches = torch.full_like(peaks, torch.inf)  # How far from its centre an ordinary cell can lie.
    reaches[suspects] = _reaches(passes, centres, peaks, suspects, allowed[suspects])
    if shared_unit:
        reaches[peaks <= 2**_GAP * reaches.minimum(peaks).max()] = torch.inf
    return _ordinary_range(passes, centres, reaches)


def _reaches(passes: Passes, centres: Tensor | None, peaks: Tensor, suspects: Tensor, allowed: Tensor) -> Tensor:
    """Count the `suspects`' cells by octave below their peak, and return the middle of the lowest gap, or infinity."""
    histogram = torch.zeros(len(suspects) * _OCTAVES, dtype=torch.int64)
    for rows in passes():
        own, distances = _nonzero_cells(_distances(rows, centres), suspects)
        octaves = (peaks[suspects[own]] / distances).log2().long().clamp(0, _OCTAVES - 1)
        histogram += (own * _OCTAVES + octaves).bincount(minlength=len(histogram))
    above = sum(distributed.all_gather(histogram), torch.zeros_like(histogram)).view(-1, _OCTAVES).cumsum(dim=1)
    gaps = (above[:, :-_GAP] == above[:, _GAP:]) & (above[:, _GAP:] <= allowed[:, None])
    gaps &= above[:, _GAP:] < above[:, -1:]
    lowest = (gaps * torch.arange(1, gaps.shape[1] + 1)).amax(dim=1)
    return torch.where(lowest > 0, peaks[suspects] / 2.0 ** (lowest + _GAP / 2).double(), torch.inf)


def _ordinary_range(passes: Passes, centres: Tensor | None, reaches: Tensor) -> Tensor | None:
    """Return the limits of the cells within reach of their centres, in the columns where those vary."""
    if not len(columns := reaches.isfinite().nonzero()[:, 0]):
        return None
    ends = torch.full((2, len(columns)), 0.0 if centres is None else -torch.inf, dtype=torch.float64)
    for rows in filter(len, passes()):
        if centres is None:
            own, values = _nonzero_cells(rows, columns)
            ordinary = values.abs() <= reaches[columns[own]]
            for end, signed in zip(ends, (-values, values), strict=True):
                end.scatter_reduce_(0, own[ordinary], signed[ordinary], "amax")
        else:
            values = rows[:, columns].double().cpu()
            ordinary = (values - centres[columns]).abs() <= reaches[columns]
            ends = ends.maximum(torch.stack([-values, values]).where(ordinary, -torch.inf).amax(dim=1))
    ends, limits = distributed.all_max(ends), torch.full((2, len(reaches)), torch.inf, dtype=torch.float64)
    limits[:, columns] = ends.where(ends.sum(dim=0) > 0, torch.inf)
    limits[0] = 0 - limits[0]
    return limits if limits.isfinite().any() else None


def _means(passes: Passes, features: int) -> Tensor:
    sums = torch.zeros(2, features, dtype=torch.float64)
    for rows in passes():
        sums += torch.stack([rows.nansum(dim=0, dtype=torch.float64), (~rows.isnan()).sum(dim=0)]).cpu()
    totals, counts = sum(distributed.all_gather(sums), torch.zeros_like(sums))
    return totals / counts.clamp_min(1)


def pieces(batches: Iterable[Tensor]) -> Iterator[Tensor]:
    """Yield the rows of `batches` in small pieces, for a search that the first few rows usually settle."""
    for rows in filter(len, batches):
        yield from [rows] if rows.is_sparse else rows.split(max(1, _PIECE_CELLS // rows.shape[1]))


def _distances(rows: Tensor, centres: Tensor | None) -> Tensor:
    return cells.magnitudes(rows if centres is None else rows - centres.to(rows))


def _nonzero_cells(rows: Tensor, columns: Tensor) -> tuple[Tensor, Tensor]:
    """Return the nonzero cells of some `columns` on the CPU: each one's index in `columns`, and its value."""
    chosen = rows.index_select(1, columns.to(rows.device)).to_sparse_coo().coalesce().cpu()
    kept = chosen.values().abs() > 0
    return chosen.indices()[1][kept], chosen.values()[kept].double()
