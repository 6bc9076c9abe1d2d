"""The kind of data in a table, told from its values alone. It decides how the parts are found."""

import math
from typing import Literal, TypeAlias, get_args

import numpy as np
import torch

from qnbmf.core.first_codes import kmeans_codes
from qnbmf.core.objective import Objective
from qnbmf.core.rotation import rotated_codes
from qnbmf.qubo import Floats

GroupKind: TypeAlias = Literal["counts", "amounts", "words", "baskets", "measurements", "embeddings"]
Kind: TypeAlias = Literal[GroupKind, "sums", "ratings", "plain"]

KINDS: tuple[Kind, ...] = get_args(Kind)
GROUP_KINDS: tuple[GroupKind, ...] = get_args(GroupKind)
TREATMENTS: dict[Kind, str] = {
    "counts": "Rows are compared by the square roots of their proportions, so a row's total plays no part.",
    "amounts": "Rows are compared by the square roots of their proportions, so a row's total plays no part.",
    "words": "Rare words or items weigh more (tf-idf), and a row's length plays no part.",
    "baskets": "Every item counts alike, however common, and parts are made of items that occur together.",
    "measurements": "Each column is standardised, and parts may lower a value as well as raise it.",
    "embeddings": "Rows are compared by their direction from the mean row, and parts are signed.",
    "sums": "The rows are sums of a few parts and some noise, and are fitted as they are.",
    "ratings": "Most cells are missing. Signed parts adjust each column's mean, and are held back where cells are few.",
    "plain": "The parts reconstruct the cells as closely as they can.",
}
WIDE = 32  # Columns.

_FEWEST_ROWS, _FEWEST_COLUMNS = 16, 2
_MOST_MISSING = 0.05  # Beyond this fraction a row's proportions are unknown, and filling in is the point.
_STRAY = 0.02  # In a column with at most this fraction of negative cells, they may be mistakes.
_LONG_TAILED = 0.7  # A typical column's deviation over its mean.
_ONE_UNIT = 100.0  # Columns whose means lie within this factor may share a unit.
_LIKE_SIZE = 4.0  # Columns within this factor are on one scale.
_SHORT_ROW, _LONG_TEXT = 10, 300  # Entries in a row.
_GAP = 3.0  # Between the variances of two principal components.
_CRISP, _TWO_VALUED, _BLURRED = (
    0.95,
    0.85,
    0.68,
)  # What a bit explains of a component. Of a normal one it explains 0.64.
_CLUSTERED = 0.92
_MANY_PARTS, _MOST_PARTS = 10, 64
_WHITE = 1.25  # Variances within this factor are alike.
_CHECKED_ROWS = 2000
_SMALLEST_SIDE = 12  # Of a flattened image. A coarser one is as much a table of measurements.


def detect_kind(rows: Floats) -> Kind:
    """Return the kind of the table that `rows`, shape (samples, features), were drawn from. NaN is a missing cell."""
    missing = np.isnan(rows).mean()
    if missing > _MOST_MISSING:
        peaks = np.fmax.reduce(np.abs(rows), axis=0)
        return "ratings" if missing > 0.5 and (peaks > 0).any() and _spread(peaks[peaks > 0]) <= _LIKE_SIZE else "plain"
    rows = np.where(np.isnan(rows), np.nansum(rows, axis=0) / (~np.isnan(rows)).sum(axis=0).clip(min=1), rows)
    if are_pixels(rows):
        return "plain"
    rows = rows[:, np.ptp(rows, axis=0) > 0]
    if len(rows) < _FEWEST_ROWS or rows.shape[1] < _FEWEST_COLUMNS:
        return "plain"
    is_signed = ((rows < 0).sum(axis=0) > max(1, _STRAY * len(rows))).any()
    sparse_kind = None if is_signed else _sparse_kind(np.abs(rows))
    if summed_parts(rows, strict=sparse_kind is not None):  # A common item is a binary code all by itself.
        return "sums"
    if summed_parts(rows / rows.std(axis=0), strict=True):  # Sums, in columns of different units.
        return "plain"
    if is_signed:
        return "embeddings" if rows.shape[1] >= WIDE and _spread(rows.std(axis=0)) <= _LIKE_SIZE else "measurements"
    return sparse_kind or _dense_kind(np.abs(rows))


def _sparse_kind(rows: Floats) -> Kind | None:
    filled, entries = np.median((rows > 0).mean(axis=0)), np.median((rows > 0).sum(axis=1))
    if filled <= 0.25 and entries < _SHORT_ROW and len(rows) >= 10 * rows.shape[1]:
        return "baskets"
    return "words" if filled <= 0.1 and entries < _LONG_TEXT else None


def _dense_kind(rows: Floats) -> Kind:
    numbers = rows[:, ((rows > 0) & (rows < rows.max(axis=0))).any(axis=0)]  # Not the columns of yes and no.
    if not numbers.size:
        return "counts"
    means, are_whole = numbers.mean(axis=0), bool((numbers == numbers.round()).all())
    if are_whole and numbers.shape[1] >= 3 * WIDE:
        return "counts"
    is_long_tailed = np.median(numbers.std(axis=0) / means) >= _LONG_TAILED
    is_bounded = numbers.shape[1] >= WIDE and _spread(numbers.max(axis=0)) < 1.5  # As after min-max scaling.
    if not is_long_tailed or is_bounded or _spread(means) > _ONE_UNIT or numbers.shape[1] < 3:
        return "measurements"
    return "counts" if are_whole and np.median(numbers) < 100 else "amounts"


def _spread(sizes: Floats) -> float:
    """Return the ratio of a large one of `sizes` to a small one."""
    low, high = np.quantile(sizes, [0.1, 0.9])
    return float(high / low)


def are_pixels(rows: Floats) -> bool:
    """Whether each row is a flattened square image, in which a pixel is like its neighbours across and down."""
    rows = rows[:_CHECKED_ROWS] - rows[:_CHECKED_ROWS].mean(axis=0)
    for channels, last in ((1, 1), (3, 1), (3, 3)):  # Colours come first or last.
        side = math.isqrt(rows.shape[1] // channels)
        if side >= _SMALLEST_SIDE and channels * side**2 == rows.shape[1]:
            images = rows.reshape(-1, side, side, last)
            near = max(np.square(np.diff(images, axis=axis)).mean() for axis in (1, 2))
            if near < 0.7 * np.square(images - np.roll(images, (side // 2, side // 2), (1, 2))).mean():
                return True
    return False


def summed_parts(rows: Floats, strict: bool = False) -> int:
    """Return the number of parts that the `rows` are sums of, beside what all share and some noise, or else 0.

    So many principal components stand clear of the rest, or above a rest that is white noise, and turn into codes that
    occur in many combinations. If `strict`, the noise must be slight.
    """
    rows = rows[:_CHECKED_ROWS]
    most = min(_MOST_PARTS, rows.shape[1] - 1, len(rows) // 4)
    if most < 2 or np.isnan(rows).any():
        return 0
    from sklearn.utils.extmath import randomized_svd  # It takes a second to import.

    left, singular, _ = randomized_svd(centred := rows - rows.mean(axis=0), most + 1, n_iter=3, random_state=0)
    variances = singular**2 + 1e-6 * singular[0] ** 2 + 1e-300
    rests = np.square(centred).sum() - np.cumsum(singular**2)
    for rank in range(most, 1, -1):
        gap, (height, width) = variances[rank - 1] / variances[rank], (size - rank for size in rows.shape)
        noise = rests[rank - 1] / (height * width)
        is_white = variances[rank] <= _WHITE * noise * (height**0.5 + width**0.5) ** 2  # Marchenko and Pastur's edge.
        is_low = 3 * rank <= 2 * rows.shape[1]
        if gap >= _GAP or (is_white and is_low and gap >= _WHITE):
            blur = float(np.mean(noise * len(rows) / variances[:rank]))
            least = _CRISP if strict else max(_BLURRED, _TWO_VALUED - blur / 2)
            if rank >= _MANY_PARTS and is_low and gap >= _GAP and is_white:
                least = 0  # The rotation often falls short with many parts, where such a gap is evidence enough.
            return rank if _are_codes(torch.from_numpy(left[:, :rank] * len(rows) ** 0.5), least, blur) else 0
    return 0


def _are_codes(white: torch.Tensor, least: float, blur: float) -> bool:
    """Whether binary codes explain at `least` some fraction of whitened components, which hold a `blur` of noise.

    They can for separate clusters too. But k-means then explains all but the noise.
    """
    rank = white.shape[1]
    codes = rotated_codes(white, rank, Objective(signed=True, offset=True), torch.Generator().manual_seed(0))
    if (explained := _explained(white, codes)) < least:
        return False
    return _explained(white, kmeans_codes(white, rank + 1, 3, 0)) < min(explained, _CLUSTERED * (1 - blur))


def _explained(white: torch.Tensor, codes: torch.Tensor) -> float:
    centred = codes - codes.mean(dim=0)
    return float((centred @ (torch.linalg.pinv(centred) @ white)).square().mean())
