"""A breadth-first search of the tree in exact.py. It has few branches, so a node costs far less than depth first.

Each node has a slot in `misses`, which holds y − Lᵀu for its flips u. The child that does not flip inherits the slot,
so only a flip costs a vector's work. `history` links each flip to the one before it.
"""

from typing import Any

import numpy as np

from qnbmf.annealers.kernels.blocks import add, entry
from qnbmf.annealers.kernels.exact import BOUND, LEVEL_BITS, keep
from qnbmf.annealers.kernels.lanes import LANES, device, load, put, scratch, store

_SAMPLES = 64  # The cut of a wide level is estimated from the children of at least so many nodes.
_BINS = 128
_NARROW = 16  # A beam's width tapers towards the root and the leaves, down to this.


def new_room(rank: int, width: int) -> tuple[Any, ...]:
    """Return the scratch arrays for searches of up to `width` nodes a level."""
    blocks, most = -(-rank // LANES), 2 * width + 1
    vectors = scratch(2 * most, blocks, clear=False), scratch(1, blocks)
    costs, slots = np.empty((2, max(most, 4 * _SAMPLES))), np.empty((2, most), np.int32)
    history = np.empty(2 * most, np.int64), np.empty(rank * most, np.int64)
    return *vectors, *costs, *slots, *history, np.empty((rank + 1) * most, np.int32), np.empty(_BINS + 1, np.int32)


@device
def _cut(room: Any, count: int, level: int, diagonal: float, bound: float, width: int) -> float:
    """Return `bound`, or a lower cost below which about `width` children of the `count` nodes lie."""
    misses, _, costs, children, slots, _, _, _, _, histogram = room
    stride, size, below, low, high = max(1, count // _SAMPLES), 0, 0, bound, 0.0
    for sample in range(count // stride):
        miss, cost = entry(misses, load(slots, sample * stride), level), load(costs, sample * stride)
        stay, flip = cost + miss * miss, cost + (miss - diagonal) * (miss - diagonal)
        put(children, size, stay)
        put(children, size + 1, flip)
        low, high = min(low, min(stay, flip)), max(high, max(stay, flip))
        size, below = size + 2, below + (stay < bound) + (flip < bound)
    wanted = max(1, width * size // (2 * count))
    if below <= wanted:
        return bound
    bins = min(_BINS, 2 * wanted)
    for cell in range(bins + 1):
        put(histogram, cell, 0)
    span = (min(high, bound) - low + 1e-12 * low + 1e-300) / bins
    scale = 1 / span
    for t in range(size):
        cell = int(min((load(children, t) - low) * scale, float(bins)))
        put(histogram, cell, load(histogram, cell) + 1)
    cell, total = 1, load(histogram, 0)
    while total + load(histogram, cell) <= wanted:
        total += load(histogram, cell)
        cell += 1
    return min(bound, low + cell * span)


@device
def descend(matrix: Any, lane: int, bound: float, width: int, persist: bool, room: Any) -> tuple[int, bool]:
    """Go down level by level with the nodes that cost less than `bound`.

    Where a level has more than `width` of them, go on with the cheapest if `persist`, and else give up. Return the
    number of leaves, and whether no node was dropped.
    """
    misses, column, costs, flip_costs, slots, flip_slots, last_flips, history, free, _ = room
    rank = matrix.shape[1]
    store(misses, (0, misses.shape[1] - 1), 0.0)
    for j in range(rank):
        put(misses, (0, 0, j), load(matrix, (rank, j, lane)))
    costs[0], slots[0], last_flips[0] = 0.0, 0, -1
    count, used, events, first_free, end_free, whole = 1, 1, 0, 0, 0, True
    for level in range(rank - 1, -1, -1):
        diagonal, limit = load(matrix, (level, level, lane)), bound
        if persist:
            depth = 1 - level / rank  # The best path lies furthest behind at about two thirds of the way down.
            wanted = min(width, max(_NARROW, width >> 4, int(width * 6.75 * depth * depth * (1 - depth))))
            if 3 * count > 2 * wanted:
                limit = _cut(room, count, level, diagonal, bound, wanted)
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
        if kept + flipped > 2 * width:  # Only ties get past the cut in such numbers.
            flipped, whole = 2 * width - kept, False
        for j in range(level if flipped else 0):
            put(column, (0, 0, j), load(matrix, (level, j, lane)))
        reused = min(flipped, freed - first_free)
        for t in range(flipped):
            parent, slot = load(flip_slots, t), load(free, first_free + min(t, reused))
            slot = slot if t < reused else used + t - reused
            add(misses, slot, misses, parent, -1.0, column, 0, level)
            put(history, events + t, load(last_flips, parent) << LEVEL_BITS | level)
            put(last_flips, slot, events + t)
            put(slots, kept + t, slot)
            put(costs, kept + t, load(flip_costs, t))
        count, used, events, first_free = kept + flipped, used + flipped - reused, events + flipped, first_free + reused
    return count, whole


@device
def write_leaf(room: Any, leaf: int, work: Any, flips: Any, code: Any, lane: int) -> None:
    """Write to `code` one of the leaves that `descend` has left in `room`."""
    _, _, _, _, slots, _, last_flips, history, _, _ = room
    event, count = load(last_flips, load(slots, leaf)), 0
    while event >= 0:
        put(flips, count, load(history, event) & (1 << LEVEL_BITS) - 1)
        event, count = load(history, event) >> LEVEL_BITS, count + 1
    keep(work, flips, count, code, lane)


@device
def beam(matrix: Any, work: Any, lane: int, width: int, persist: bool, room: Any, flips: Any, code: Any) -> bool:
    """Improve `code` by one descent, and return whether no node was dropped, which proves it."""
    leaves, whole = descend(matrix, lane, load(work, (BOUND, 0, lane)), width, persist, room)
    if leaves:
        costs, best = room[2], 0
        for leaf in range(leaves):
            best = leaf if load(costs, leaf) < load(costs, best) else best
        put(work, (BOUND, 0, lane), load(costs, best))
        write_leaf(room, best, work, flips, code, lane)
    return whole
