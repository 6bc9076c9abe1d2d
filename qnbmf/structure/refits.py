"""Further fits of one table, each to another draw of its rows and from another seed."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from qnbmf.core import decode, encode, factorize
from qnbmf.optim import CoordinateDescent
from qnbmf.qubo import Codes, derive_seed
from qnbmf.structure.embedding import Embedding, dimensions, has_entries
from qnbmf.structure.kinds import GroupKind
from qnbmf.structure.search import QUICK_ANNEALER, find_groups

COUNT, DRAWN = 5, 0.8  # So many refits, each to this fraction of the rows.

_STARTS, _SEARCH_EPOCHS = 3, 8
_MOST_SEARCHED = 6000  # Rows. The embedding, which varies most between draws, still sees the whole draw.


@dataclass(frozen=True)
class Refit:
    """The `codes` of all rows, and the squared `error` on those left out, relative to the mean row's."""

    codes: Codes
    error: float


class Refits(ABC):
    """Refits of `rows`, shape (samples, features), at any rank. Every rank gets the same draws."""

    def __init__(self, rows: Tensor, seed: int) -> None:
        self.rows, self.drawn = rows, max(1, round(DRAWN * len(rows)))
        self._seeds = [derive_seed(seed, run) for run in range(COUNT)]
        self._orders = [torch.from_numpy(np.random.default_rng(own).permutation(len(rows))) for own in self._seeds]

    def __call__(self, rank: int, run: int) -> Refit:
        """Return the refit with the index `run`, below `COUNT`."""
        seen, unseen = self._orders[run].split([self.drawn, len(self.rows) - self.drawn])
        codes, values, decoded = self._fit(rank, run, seen, unseen)
        mean = values[seen].nanmean(dim=0).nan_to_num(float(values.nanmean()))
        error, variance = (float((values[unseen] - guess).double().square().nansum()) for guess in (decoded, mean))
        return Refit(codes.numpy().astype(np.uint8), error / (variance or 1.0))

    @abstractmethod
    def _fit(self, rank: int, run: int, seen: Tensor, unseen: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Fit to the `seen` rows. Return the codes of all, the rows as the fit sees them, and the `unseen` decoded."""


class PlainRefits(Refits):
    """Brief fits of NBMF to scaled `rows`, with the `options` of its objective."""

    def __init__(self, rows: Tensor, seed: int, **options: Any) -> None:
        super().__init__(rows, seed)
        self.options = options

    def _fit(self, rank: int, run: int, seen: Tensor, unseen: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        brief: dict[str, Any] = {"search_epochs": _SEARCH_EPOCHS, "optimizer": CoordinateDescent, "steps": 5}
        settings = brief | self.options
        settings.update(scaling="none", annealer=QUICK_ANNEALER, seed=self._seeds[run])
        found = factorize(self.rows[seen], rank, epochs=_SEARCH_EPOCHS + 2, **settings)
        codes = encode(self.rows, found.basis, QUICK_ANNEALER, offset=found.offset)
        return codes, self.rows, decode(codes[unseen], found.basis, found.offset)


class GroupRefits(Refits):
    """Searches for groups, each in an embedding of its own draw, for ranks up to `most`."""

    def __init__(self, rows: Tensor, seed: int, kind: GroupKind, most: int) -> None:
        super().__init__(rows, seed)
        self.kind, self._has_entries, self._embedded = kind, has_entries(kind, rows), []
        for own, order in zip(self._seeds, self._orders, strict=True):
            embedding = Embedding(kind, rows.shape[1], dimensions(kind, most, rows.shape[1]))
            embedding.fit(rows[self._with_entries(order[: self.drawn])], own)
            self._embedded.append((embedding, embedding.components(rows)))

    def _fit(self, rank: int, run: int, seen: Tensor, unseen: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        embedding, components = self._embedded[run]
        components = components[:, : dimensions(self.kind, rank, self.rows.shape[1])]
        searched = self._with_entries(seen)[:_MOST_SEARCHED]
        groups = find_groups(embedding, components[searched], rank, _STARTS, self._seeds[run])
        codes = groups.encode(embedding.points(components)) * self._has_entries[:, None]
        values, design = embedding.transformed(self.rows), torch.nn.functional.pad(codes, (0, 1), value=1)
        return codes, values, design[unseen] @ (torch.linalg.pinv(design[seen]) @ values[seen])

    def _with_entries(self, indices: Tensor) -> Tensor:
        kept = indices[self._has_entries[indices]]
        return kept if len(kept) else indices
