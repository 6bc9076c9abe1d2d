"""A random subset of a stream of rows."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeAlias

import torch
from torch import Tensor

from qnbmf import cells, distributed
from qnbmf.core import streams
from qnbmf.core.state import Batch
from qnbmf.errors import InputError

_Held: TypeAlias = list[tuple[Tensor, Tensor]]  # Random keys, each with its row.


@dataclass(frozen=True)
class Drawn:
    """Some `rows` of each block that has any, in a random order, out of a `total` of rows in all blocks.

    The rows that were `seen` include those of no block.
    """

    rows: dict[int, Tensor]
    total: int
    seen: int


def draw(batches: Iterable[Batch], count: int, *keys: int) -> Drawn:
    """Return `count` rows of each block, or all if there are fewer. Sparse rows stay sparse.

    The `keys` and the rows' indices decide which, so every process gets the same rows, at any batch size.
    """
    held: defaultdict[int, _Held] = defaultdict(list)
    total, seen, device = 0, 0, torch.device("cpu")
    for batch in batches:
        numbers, device = streams.uniform(batch.first, (len(batch), 1), *keys)[:, 0], batch.rows.device
        seen += len(batch)
        for block, own in batch.by_block():
            held[block].append((numbers.to(device)[own].cpu(), cells.selected(batch.rows, own)))
            total += len(held[block][-1][0])
            if sum(len(drawn) for drawn, _ in held[block]) > 2 * count:
                held[block] = [_least(held[block], count)]
    ours = {block: _least(pieces, count) for block, pieces in held.items()}
    if distributed.world_size() > 1:
        everyone = distributed.all_gather({block: (drawn, rows.cpu()) for block, (drawn, rows) in ours.items()})
        blocks = {block for theirs in everyone for block in theirs}
        ours = {block: _least([own[block] for own in everyone if block in own], count) for block in blocks}
    rows = {block: cells.selected(ours[block][1], ours[block][0].argsort()).to(device) for block in sorted(ours)}
    total, seen = map(sum, zip(*distributed.all_gather((total, seen)), strict=True))
    return Drawn({block: own for block, own in rows.items() if len(own)}, total, seen)


def check_not_empty(count: float) -> None:
    """Refuse a training set whose `count` of rows is zero."""
    if not count:
        raise InputError("The training set is empty, or holds nothing but blank samples.")


def _least(held: _Held, count: int) -> tuple[Tensor, Tensor]:
    """Return the `count` least keys, and their rows."""
    keys = torch.cat([own for own, _ in held])
    last = keys.kthvalue(count).values if len(keys) > count else 1.0
    return keys[keys <= last], cells.joined([cells.selected(rows, (own <= last).nonzero()[:, 0]) for own, rows in held])
