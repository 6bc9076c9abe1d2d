"""Batches as loaders give them, and extra passes over the training data."""

import copy
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.utilities.model_helpers import is_overridden
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import DataLoader

from qnbmf import distributed
from qnbmf.errors import InputError
from qnbmf.qubo import derive_seed
from qnbmf.schema import Schema

_SAMPLE_KEYS = ("samples", "sample", "x", "image", "images", "features", "inputs", "input", "data", "pixel_values")
_LABEL_KEYS = ("labels", "label", "y", "target", "targets")
_MOST_NEIGHBOURS = 200


def unpack(batch: Any) -> tuple[Tensor, Tensor | None]:
    """Split a batch, which is `samples`, `(samples,)`, `(samples, labels)` or a dictionary that names them."""
    if isinstance(batch, Mapping):
        entries = {str(key).lower(): values for key, values in batch.items()}
        samples, labels = ([entries[key] for key in keys if key in entries] for keys in (_SAMPLE_KEYS, _LABEL_KEYS))
        if len(samples) != 1 or len(labels) > 1:
            raise InputError(
                f"A batch is a dictionary with the keys {list(batch)}. It needs one key for the samples, such as "
                '"samples", "x" or "image", and at most one for the labels, such as "labels" or "y".'
            )
        batch = (*samples, *labels)
    elif not isinstance(batch, list | tuple):
        batch = (batch,)
    if not batch or not all(isinstance(values, Tensor | np.ndarray) for values in batch[:2]):
        kinds = ", ".join(type(values).__name__ for values in batch[:2])
        raise InputError(f"A batch must hold a tensor of samples, and may hold one of labels. This holds: {kinds}.")
    return torch.as_tensor(batch[0]), (torch.as_tensor(batch[1]).long().reshape(-1) if len(batch) > 1 else None)


def ends_epoch(trainer: Trainer, batch_index: int) -> bool:
    """Whether the training batch with this index is the last of its epoch."""
    return trainer.is_last_batch or batch_index + 1 == trainer.num_training_batches


def is_last_epoch(trainer: Trainer) -> bool:
    """Whether the Trainer's limit on epochs or on steps is reached with the present epoch."""
    return trainer.current_epoch + 1 == trainer.max_epochs or trainer.global_step == trainer.max_steps


def planned_epochs(trainer: Trainer) -> int | None:
    """Return the most epochs that the Trainer gives a model which takes one step in each, or None without a limit."""
    return min(
        (limit for limit in (trainer.max_epochs, trainer.max_steps) if limit is not None and limit >= 0), default=None
    )


def extra_pass(model: LightningModule, loader: Any, limit: float = math.inf) -> Iterator[tuple[Tensor, Tensor | None]]:
    """Yield the samples and the labels of a loader's first batches as a step gets them, without disturbing the run."""
    if isinstance(loader, Iterator):
        raise InputError("The data is read more than once, which would use up this iterator. Pass a DataLoader.")
    if isinstance(loader, DataLoader) and loader.persistent_workers:
        loader = copy.copy(loader)
        loader._iterator = None  # Otherwise we would restart the one that Lightning is using.
    trainer: Any = model.trainer
    hooks = trainer.datamodule if is_overridden("on_before_batch_transfer", trainer.datamodule) else model
    with torch.random.fork_rng(devices=[]):  # A loader draws from the generator that training uses.
        for batch in itertools.islice(loader, int(limit) if math.isfinite(limit) else None):
            batch = hooks.on_before_batch_transfer(trainer.precision_plugin.convert_input(batch), 0)
            yield unpack(trainer.strategy.batch_to_device(batch))


class TrainingData:
    """This process's training data, for a model that looks at it outside the Trainer's own passes.

    Iterating yields samples and labels. In a distributed run, every process must ask for a count at the same time.
    """

    def __init__(self, model: LightningModule, whole_epochs: bool) -> None:
        self._model, self._whole_epochs = model, whole_epochs
        self._counted: tuple[int, list[int], Tensor] | None = None  # For which loader, and what `_count` returns.

    @property
    def loader(self) -> Any:
        """The Trainer's one training loader."""
        self._model.trainer.fit_loop.setup_data()  # It does nothing once the loader is open.
        loader = self._model.trainer.train_dataloader
        if loader is None:
            raise InputError("There are no training batches: limit_train_batches is 0.")
        members = loader.values() if isinstance(loader, Mapping) else loader if isinstance(loader, list | tuple) else ()
        if members:
            raise InputError(
                "Training takes one loader, and the Trainer takes this list or dictionary for several. Join the data "
                "sets with ConcatDataset, or wrap a list of batches as DataLoader(batches, batch_size=None)."
            )
        return loader

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor | None]]:
        return self._pass(limited=True)

    def _pass(self, limited: bool) -> Iterator[tuple[Tensor, Tensor | None]]:
        loader, trainer = self.loader, self._model.trainer
        limit = trainer.num_training_batches if limited or not _has_length(loader) else math.inf
        if math.isinf(trainer.num_training_batches) and trainer.max_steps > 0 and not self._whole_epochs:
            limit = trainer.max_steps  # The stream may have no end.
        if set_epoch := getattr(getattr(loader, "sampler", None), "set_epoch", None):
            set_epoch(trainer.current_epoch)  # As the Trainer does for its own pass.
        stage, trainer.training = trainer.state.stage, True  # A batch-transfer hook may ask.
        try:
            yield from extra_pass(self._model, loader, limit)
        finally:
            trainer.state.stage = stage

    def infer_schema(self) -> Schema:
        """Read the schema off a loader that comes without one. Classes are named by their numbers."""
        shape, classes = None, 0
        for samples, labels in self._pass(limited=False):
            shape = tuple(samples.shape[1:])
            if labels is None:
                break
            classes = max(classes, int(labels.max()) + 1)
        if shape is None:
            raise InputError("The training set is empty.")
        names = tuple(map(str, range(max(distributed.all_gather(classes)))))
        return Schema((1, *shape) if len(shape) == 2 else shape, names)

    @property
    def ids(self) -> Any:
        """The names of the samples in the order in which they come, if the data set has names and a fixed order."""
        names = self._in_order("names")
        return None if names is None else names[getattr(self.loader.sampler, "first", 0) :]

    def _in_order(self, attribute: str) -> Any:
        """Return an `attribute` of the data set, if it has it and its samples come in their own order."""
        is_shuffled = getattr(getattr(self.loader, "sampler", None), "shuffle", True)
        return None if is_shuffled else getattr(self.loader.dataset, attribute, None)

    @property
    def views(self) -> int:
        """The length of each run of training samples that are copies of one, and so are held out together."""
        return getattr(getattr(self.loader, "dataset", None), "views", 1)

    @property
    def total(self) -> int:
        """The number of samples of all processes."""
        return sum(self._count()[0])

    @property
    def first(self) -> int:
        """The index of this process's first sample among those of all processes."""
        return sum(self._count()[0][: distributed.rank()]) if distributed.world_size() > 1 else 0

    def class_counts(self, classes: int) -> Tensor:
        """Return the number of samples of each class in all processes, without copies."""
        counts = self._count()[1]
        return torch.nn.functional.pad(counts, (0, classes - len(counts))) / self.views

    def groups(self, seed: int) -> Tensor:
        """Return, for each sample of all processes, a number that its copies and the others of its group share.

        The numbers run from 0, in a random order. Cross-validation holds out together the samples that share one.
        """
        return self._for_each_copy(self._group_numbers(seed))

    def shuffled_order(self, seed: int) -> Tensor:
        """Return, for each sample of all processes, the position of its original in a random order of the originals.

        A group's samples are neighbours, so that a prefix holds whole groups. Those past its first 200 come last.
        """
        numbers = self._group_numbers(seed)
        order = np.argsort(numbers, kind="stable")
        is_late = np.arange(len(order)) - np.searchsorted(numbers[order], numbers[order]) >= _MOST_NEIGHBOURS
        return self._for_each_copy(np.argsort(order[np.argsort(is_late, kind="stable")]))

    def _group_numbers(self, seed: int) -> NDArray[np.int64]:
        numbers, names = np.arange(-(-self.total // self.views)), self._in_order("group_names")
        if names is not None:
            numbers = np.unique(names[: len(numbers)], return_inverse=True)[1]
        return np.random.default_rng(derive_seed(seed)).permutation(numbers.max(initial=-1) + 1)[numbers]

    def _for_each_copy(self, values: NDArray[np.int64]) -> Tensor:
        return torch.from_numpy(values).repeat_interleave(self.views)[: self.total].to(self._model.device)

    def _count(self) -> tuple[list[int], Tensor]:
        """Return the number of samples of each process, and of each label."""
        if self._counted is None or self._counted[0] != id(self.loader):
            count, seen = 0, [torch.zeros(0, dtype=torch.int64)]
            for samples, labels in self:
                count += len(samples)
                seen += [] if labels is None else [labels.cpu().clamp_min(0)]
            counts, everyones = zip(*distributed.all_gather((count, torch.cat(seen))), strict=True)
            self._counted = id(self.loader), list(counts), torch.cat(everyones).bincount()
        return self._counted[1:]


def _has_length(loader: Iterable[Any]) -> bool:
    try:
        len(loader)  # type: ignore[arg-type]
    except (TypeError, NotImplementedError):
        return False
    return True
