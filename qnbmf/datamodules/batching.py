"""Which samples make up each batch."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch.utils.data import DataLoader, DistributedSampler, SequentialSampler


@dataclass(frozen=True)
class Draw:
    """A batch's indices, and the epoch that decides its random transforms. It carries the epoch to loader workers."""

    indices: slice | NDArray[np.int64]
    epoch: int


@dataclass
class Passes:
    """Counts the passes over training data that no Trainer drives."""

    count: int = 0


def _shard(count: int, process: int, processes: int) -> range:
    """Return the run of `count` samples that belongs to one process. Runs neither overlap nor repeat a sample."""
    return range(count * process // processes, count * (process + 1) // processes)


class Batches(DistributedSampler[Any]):
    """Yields the indices of whole batches, shuffled. Every process gets as many batches, and no sample is repeated.

    It is a `DistributedSampler` so that Lightning does not swap it for one, which would pad with repeats.

    Args:
        draws: Whether to yield each batch as a `Draw`.
        passes: If given, every pass is a new epoch, until `set_epoch` takes over.

    Attributes:
        first: The position of this process's first sample.
    """

    shuffles = True

    def __init__(
        self,
        samples: Any,
        size: int,
        seed: int,
        process: tuple[int, int],
        draws: bool = False,
        passes: Passes | None = None,
    ) -> None:
        super().__init__(samples, process[1], process[0], self.shuffles, seed)
        self.count, self.size, self.draws, self.passes = len(samples), size, draws, passes
        self.first = _shard(self.count, *process).start

    def __len__(self) -> int:
        return -(-self.num_samples // self.size)

    def __iter__(self) -> Iterator[Any]:
        if self.passes is not None:
            self.epoch = self.passes.count
            self.passes.count += 1
        epoch, ours = self.epoch, _shard(self.count, self.rank, self.num_replicas)
        order = np.random.default_rng([self.seed, epoch]).permutation(self.count) if self.shuffle else None
        for start in range(ours.start, ours.start + len(self) * self.size, self.size):
            span = slice(start, min(start + self.size, ours.stop))
            indices = span if order is None else order[span]
            yield Draw(indices, epoch) if self.draws else indices

    def set_epoch(self, epoch: int) -> None:
        self.epoch, self.passes = epoch, None

    def in_order(self) -> "OrderedBatches":
        """Return the same samples without shuffling."""
        process = self.rank, self.num_replicas
        return OrderedBatches(self.dataset, self.size, self.seed, process, self.draws, self.passes)


class OrderedBatches(Batches, SequentialSampler):
    """The samples in their own order. As a `SequentialSampler`, it is left alone by `overfit_batches`."""

    shuffles = False


class Loader(DataLoader[Any]):
    """Takes whole batches from a data set, which is many times faster than collating single samples."""

    def __init__(self, dataset: Any, batches: Batches, **settings: Any) -> None:
        # For overfit_batches, Lightning makes the loader again with a sampler of single samples in order.
        self.batches = batches.in_order() if type(settings.get("sampler")) is SequentialSampler else batches
        settings.update(batch_size=None, sampler=self.batches)
        super().__init__(dataset, **settings)

    def __iter__(self) -> Any:
        # Workers start at the first batch. Lightning asks for the iterator before it sets the epoch of a resume.
        yield from super().__iter__()
