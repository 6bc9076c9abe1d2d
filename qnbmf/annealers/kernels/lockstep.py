"""A beam search of sixteen trees in step, one in each float32 lane. No branch depends on a value.

A node is a cost and its path, with a bit for each depth. `nodes` has shape (nodes, 1 + words, lanes): the cost, and
then the path in words of 32 bits. The trees are those that `exact.factorize` leaves in `matrix`.
"""

import functools
import math
from typing import Any

import numpy as np

from qnbmf.annealers.kernels.exact import BEST, COLUMN
from qnbmf.annealers.kernels.lanes import (
    bits_and,
    bits_left,
    bits_or,
    bits_right,
    device,
    if_less,
    load,
    scratch,
    spread,
    store,
)

_EXPONENT = 23  # The lowest bit of a float32's exponent.
_SCALES = 2.0 ** (127 - 2 ** np.arange(8))  # The inverse of the float32 in which one bit of the exponent is set.
_NARROW = 16  # A beam's width tapers towards the root and the leaves, down to this.


@functools.cache
def shape_of_beam(depths: int, width: int) -> tuple[Any, Any, Any]:
    """Return for each depth the beam's width, the nodes that `_thin` challenges first, and a share of the best cost.

    The best path has seldom spent more than that share at that depth.
    """
    depth = np.arange(depths)
    down = (depth + 1) / depths
    taper = 5.4 * down**1.5 * (1 - down)  # The best path lies furthest behind at about 60% of the way down.
    widths = np.minimum(np.maximum(width * taper, _NARROW), width).astype(np.int64)
    widths[-1] = 1
    offsets = depth[:, None] * np.array([0, 0.618, 0.414, 0.732]) % 1  # So that the same nodes do not keep meeting.
    rivals = widths[:, None] * (np.arange(4) + 0.8 * offsets) / 4
    return widths, rivals.astype(np.int64), np.minimum(1, 0.3 + 0.82 * down)


def new_nodes(depths: int, width: int) -> Any:
    """Return the scratch array of `descend`."""
    return scratch(2 * width, 1 + math.ceil(depths / 32), clear=False, dtype=np.float32)


@device
def _byte(nodes: Any, node: int, depth: int) -> Any:
    """Return a path's bits from `depth` on, moved so that the first eight are a float32's exponent."""
    return bits_left(bits_right(load(nodes, (node, 1 + (depth >> 5))), depth & 31), _EXPONENT)


@device
def _branch(nodes: Any, count: int, depth: int, work: Any, target: Any, diagonal: Any) -> None:
    """Replace each of `count` nodes with its cheaper child, and append the dearer ones.

    A bit of an exponent, taken alone, is zero or a known power of two. The column of L in `work` is divided by those
    powers, so an `and` and a multiply-add select and sum each entry. Comparing and blending takes twice as long.
    """
    last = 1 + (depth >> 5)
    for node in range(count):
        miss = target
        for above in range(0, depth, 8):
            byte = _byte(nodes, node, above)
            total = bits_and(byte, 1 << _EXPONENT) * load(work, (COLUMN, above))
            for bit in range(1, 8):
                total += bits_and(byte, 1 << (_EXPONENT + bit)) * load(work, (COLUMN, above + bit))
            miss -= total
            store(nodes, (count + node, 1 + (above >> 5)), load(nodes, (node, 1 + (above >> 5))))
        cost, with_zero = load(nodes, (node, 0)), load(nodes, (node, last))
        off, on = cost + miss * miss, cost + (miss - diagonal) * (miss - diagonal)
        store(nodes, (node, 0), min(on, off))
        store(nodes, (count + node, 0), max(on, off))
        with_one = bits_or(with_zero, 1 << (depth & 31))
        store(nodes, (node, last), if_less(on, off, with_one, with_zero))
        store(nodes, (count + node, last), if_less(on, off, with_zero, with_one))


@device
def _meet(nodes: Any, node: int, challenger: Any) -> tuple[Any, Any]:
    """Give `node` the lower of its own cost and the challenger's. Return its own, and the higher."""
    holder = load(nodes, (node, 0))
    store(nodes, (node, 0), if_less(challenger, holder, challenger, holder))
    return holder, max(holder, challenger)


@device
def _follow(nodes: Any, node: int, word: int, carried: Any, challenger: Any, holder: Any) -> Any:
    """Where the challenger has won, put `carried` into a word of the path of `node`. Return the loser's word."""
    held = load(nodes, (node, word))
    store(nodes, (node, word), if_less(challenger, holder, carried, held))
    return if_less(challenger, holder, held, carried)


@device
def _thin(nodes: Any, count: int, width: int, words: int, rivals: Any) -> Any:
    """Keep `width` cheap nodes of `count`, and return the least cost that was dropped.

    In place of a sort, each surplus node meets four that are kept. The loser of one meeting goes on to the next, so
    only the dearest of five is dropped.
    """
    dropped = spread(math.inf, nodes)
    i, j, k, m = load(rivals, 0), load(rivals, 1), load(rivals, 2), load(rivals, 3)
    for node in range(width, count):
        first = load(nodes, (node, 0))
        a, second = _meet(nodes, i, first)
        b, third = _meet(nodes, j, second)
        c, fourth = _meet(nodes, k, third)
        d, loser = _meet(nodes, m, fourth)
        dropped = min(dropped, loser)
        for word in range(1, 1 + words):
            bits = _follow(nodes, i, word, load(nodes, (node, word)), first, a)
            bits = _follow(nodes, j, word, bits, second, b)
            bits = _follow(nodes, k, word, bits, third, c)
            _follow(nodes, m, word, bits, fourth, d)
        i, j, k, m = (i or width) - 1, (j or width) - 1, (k or width) - 1, (m or width) - 1
    return dropped


@device
def descend(matrix: Any, work: Any, nodes: Any, shape: Any, stop: Any) -> tuple[Any, Any, Any]:
    """Write the best leaf to `work`, by level. Return its cost, and two things about the nodes that were dropped.

    These are their least cost, which no leaf below them can beat, and the least that such a leaf is likely to cost.
    """
    widths, rivals, shares = shape
    depths, count = len(widths), 1
    bound = likely = spread(math.inf, work)
    store(nodes, (0, 0), 0.0)
    for depth in range(depths):
        if load(stop, 0):
            break
        level, word = depths - 1 - depth, 1 + (depth >> 5)
        for node in range(0 if depth & 31 else count):
            store(nodes, (node, word), 0.0)
        for above in range(depth + 8):  # No entry exceeds G's largest, which is 1, so this cannot overflow.
            entry = load(matrix, (depths - 1 - above, level)) if above < depth else spread(0.0, work)
            store(work, (COLUMN, above), entry * _SCALES[above & 7])
        _branch(nodes, count, depth, work, load(matrix, (depths, level)), load(matrix, (level, level)))
        dropped = _thin(nodes, 2 * count, load(widths, depth), word, rivals[depth])
        bound, likely = min(bound, dropped), min(likely, dropped / load(shares, depth))
        count = min(2 * count, load(widths, depth))
    for depth in range(depths):
        store(work, (BEST, depths - 1 - depth), bits_and(_byte(nodes, 0, depth), 1 << _EXPONENT) * _SCALES[0])
    return load(nodes, (0, 0)), bound, likely
