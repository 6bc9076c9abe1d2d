"""The top k rows of a stream."""

import torch
from torch import Tensor

from qnbmf import cells, distributed


class TopK:
    """Keeps the `count` entries with the largest keys. Of entries with equal keys, the earlier comes first.

    An entry is one row of each of some tensors. The result depends neither on the batches nor on the processes.
    """

    def __init__(self, count: int) -> None:
        self.count = count
        self._columns: list[Tensor] = []  # The keys, the largest first, and then the entries.

    def add(self, keys: Tensor, *entries: Tensor) -> None:
        """Look at a batch."""
        if len(order := keys.argsort(descending=True, stable=True)[: self.count]):
            found = [cells.selected(column, order).to_dense() for column in (keys, *entries)]
            self._columns = self._merge([self._columns, found])

    def all_gather(self) -> list[Tensor]:
        """Return the entries, the largest key first, or an empty list. Those of several processes are on the CPU."""
        if distributed.world_size() == 1:
            return self._columns[1:]
        return self._merge(distributed.all_gather([column.cpu() for column in self._columns]))[1:]

    def _merge(self, lists: list[list[Tensor]]) -> list[Tensor]:
        columns = [torch.cat(pieces) for pieces in zip(*filter(None, lists), strict=True)]
        order = columns[0].argsort(descending=True, stable=True)[: self.count] if columns else None
        return [column[order] for column in columns]
