"""How hard the kernels search."""

from typing import NamedTuple


class Pass(NamedTuple):
    """One tree for each row.

    Attributes:
        window: The variables in the tree: 32 or 64.
        widths: Of the beams that try it in turn, each a power of two from 2 on.
        bend: The fraction of G's diagonal that the relaxation makes linear, below 1. It drives points to the corners,
            which sparse codes need. With 0 the relaxation is convex, and rows can be proven.
        afresh: Whether to relax from the best code so far, and not on from the last pass's point.
    """

    window: int
    widths: tuple[int, ...]
    bend: float = 0.0
    afresh: bool = False


class Plan(NamedTuple):
    """How hard to search.

    Attributes:
        passes: With none, there is only the tabu search, from the start or from zero.
        patience: The flips in a row that a tabu search tries without finding a better code.
        tolerance: A relaxation ends with a move this short.
    """

    passes: tuple[Pass, ...]
    patience: int = 16
    tolerance: float = 0.002


QUICK = Plan((Pass(32, (8, 64)),), tolerance=0.005)
DEFAULT = Plan((Pass(64, (16, 256)),))
THOROUGH = Plan((Pass(64, (32, 1024)), Pass(64, (32, 512), 0.03, True), Pass(64, (32, 256), 0.08, True)))
SPARSE = Plan(tuple(Pass(64, (16,), bend) for bend in (0.1, 0.2, 0.3)), 64, 0.01)


def plan_for(rank: int, is_signed: bool, width: int) -> Plan:
    """Return the plan for parts of a `rank`, where a search on the host would keep up to `width` nodes."""
    if is_signed and rank > 64:  # A convex relaxation leaves more of their variables undecided than a window holds.
        return SPARSE
    if width <= 64:
        return QUICK
    return DEFAULT if width <= 1024 else THOROUGH
