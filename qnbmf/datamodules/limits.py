"""The largest inputs that are read. Each is checked before the work that it bounds."""

from qnbmf.errors import InputError

TEXT_BYTES = 10**9  # Of a text table, or of a workbook once unpacked.
CELLS = 2 * 10**8  # That a table's file holds, or that a wide table has once its categories are spread out.
FEATURES = 1_000_000
SPARSE_CELLS = 10**11  # Samples times features, zeros included: a pass in dense batches visits them all.
IMAGE_PIXELS = 150 * 10**6  # Of one image file.
IMAGE_SIDE = 4096  # After resizing. Our models are also held to FEATURES.


def check(needed: int, limit: int, where: object, what: str, advice: str) -> None:
    """Refuse input at `where` that needs more of `what` than the `limit`."""
    if needed > limit:
        raise InputError(f"{where} needs {needed:,} {what}, and the limit is {limit:,}. {advice}")


def check_shape(samples: int, features: int, where: object) -> None:
    """Refuse data with too many features, or too many cells when its zeros are counted."""
    check(features, FEATURES, where, "features", "Leave out the rarest ones.")
    check(samples * features, SPARSE_CELLS, where, f"cells ({samples:,} × {features:,})", "Use fewer samples.")
