"""A breadth-first search of the tree in exact.py. It has few branches, so a node costs far less than depth first.

Each node has a slot in `misses`, which holds y − Lᵀu for its flips u. The child that does not flip inherits the slot,
so only a flip costs a vector's work. `history` links each flip to the one before it.
"""

import math
from typing import Any

import numpy as np

from qnbmf.annealers.kernels.blocks import entry
from qnbmf.annealers.kernels.exact import BOUND, LEVEL_BITS, keep
from qnbmf.annealers.kernels.lanes import LANES, device, load, put, scratch, store

_SAMPLES = 128  # The cut of a wide level is estimated from at most so many nodes.
_NARROW = 24  # A beam's width tapers towards the root and the leaves, down to this.


def new_room(rank: int, width: int) -> tuple[Any, ...]:
    """Return the scratch arrays for searches of up to `width` nodes a level."""
    blocks, most = -(-rank // LANES), 2 * width + 1
    vectors = scratch(2 * most, blocks, clear=False), scratch(1, blocks)
    costs, slots = np.empty((2, most)), np.empty((2, most), np.int32)
    history = np.empty(2 * most, np.int64), np.empty(rank * most, np.int64)
    return *vectors, *costs, *slots, *history, np.empty((rank + 1) * most, np.int32)


@device
def _cut(room: Any, count: int, level: int, diagonal: float, width: float) -> float:
    """Return a cost that steers a level of `count` nodes towards `width`, which is far quicker than to sort them.

    It lies above the mean cost of the nodes' cheaper children if there are too few nodes, and below if too many.
    """
    misses, _, costs, _, slots, _, _, _, _ = room
    stride, samples, total, low = 1 + count // _SAMPLES, 0, 0.0, math.inf
    for t in range(0, count, stride):
        miss = entry(misses, load(slots, t), level)
        cheaper = load(costs, t) + min(miss * miss, (miss - diagonal) * (miss - diagonal))
        samples, total, low = samples + 1, total + cheaper, min(low, cheaper)
    return low * (1 + 1e-12) + 1e-300 + max(total / samples - low, 0.0) * (width / count)


@device
def descend(matrix: Any, lane: int, rank: int, bound: float, width: int, persist: bool, room: Any) -> tuple[int, bool]:
    """Go down `rank` levels with the nodes that cost less than `bound`.

    Where a level has more than `width` of them, go on with about so many of the cheapest if `persist`, and else give
    up. Return the number of leaves, and whether no node was dropped.
    """
    misses, column, costs, flip_costs, slots, flip_slots, last_flips, history, free = room
    store(misses, (0, max(rank - 1, 0) >> 3), 0.0)
    for j in range(rank):
        put(misses, (0, 0, j), load(matrix, (rank, j, lane)))
    costs[0], slots[0], last_flips[0] = 0.0, 0, -1
    count, used, events, first_free, end_free, whole = 1, 1, 0, 0, 0, True
    for level in range(rank - 1, -1, -1):
        diagonal, limit = load(matrix, (level, level, lane)), bound
        if persist:
            depth = 1 - level / rank  # The best path lies furthest behind at about two thirds of the way down.
            wanted = max(min(width, _NARROW), width * max(1 / 16, 6.75 * depth * depth * (1 - depth)))
            if 4 * count > wanted and count > 1:
                limit = min(bound, _cut(room, count, level, diagonal, wanted))
                whole &= limit == bound
        kept, flipped, freed = 0, 0, end_free
        for t in range(count):
            slot, cost = load(slots, t), load(costs, t)
            miss = entry(misses, slot, level)
            stay, flip = cost + miss * miss, cost + (miss - diagonal) * (miss - diagonal)
            put(slots, kept, slot)
            put(costs, kept, stay)
            put(flip_slots, flipped, slot)
            put(flip_costs, flipped, flip)
            put(free, end_free + t - kept, slot)  # It is used again from the next level on.
            kept += stay < limit
            flipped += flip < limit
        end_free += count - kept
        if kept + flipped == 0 or (kept + flipped > width and not persist):
            return 0, whole and kept + flipped == 0
        if kept + flipped > 2 * width:  # There is room for no more.
            flipped, whole = 2 * width - kept, False
        for j in range(level if flipped else 0):
            put(column, (0, 0, j), load(matrix, (level, j, lane)))
        reused = min(flipped, freed - first_free)
        for t in range(flipped):
            parent, slot = load(flip_slots, t), load(free, first_free + min(t, reused))
            slot = slot if t < reused else used + t - reused
            put(history, events + t, load(last_flips, parent) << LEVEL_BITS | level)
            put(last_flips, slot, events + t)
            put(slots, kept + t, slot)
            put(costs, kept + t, load(flip_costs, t))
        for block in range((level + 7) >> 3 if flipped else 0):  # The long loop is inside, where branches are foreseen.
            step = load(column, (0, block))
            for t in range(flipped):
                store(misses, (load(slots, kept + t), block), load(misses, (load(flip_slots, t), block)) - step)
        count, used, events, first_free = kept + flipped, used + flipped - reused, events + flipped, first_free + reused
    return count, whole


@device
def write_leaf(room: Any, leaf: int, work: Any, flips: Any, code: Any, lane: int) -> None:
    """Write to `code` one of the leaves that `descend` has left in `room`."""
    _, _, _, _, slots, _, last_flips, history, _ = room
    event, count = load(last_flips, load(slots, leaf)), 0
    while event >= 0:
        put(flips, count, load(history, event) & (1 << LEVEL_BITS) - 1)
        event, count = load(history, event) >> LEVEL_BITS, count + 1
    keep(work, flips, count, code, lane)


@device
def beam(matrix: Any, work: Any, lane: int, width: int, persist: bool, room: Any, flips: Any, code: Any) -> bool:
    """Improve `code` by one descent, and return whether no node was dropped, which proves it."""
    leaves, whole = descend(matrix, lane, len(code), load(work, (BOUND, 0, lane)), width, persist, room)
    if leaves:
        costs, best = room[2], 0
        for leaf in range(leaves):
            best = leaf if load(costs, leaf) < load(costs, best) else best
        put(work, (BOUND, 0, lane), load(costs, best))
        write_leaf(room, best, work, flips, code, lane)
    return whole
