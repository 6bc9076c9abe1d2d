"""Training and prediction without logs or files."""

import contextlib
import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from qnbmf.callbacks.signals import honouring_signals
from qnbmf.datamodules import DataModule, SourceDataModule
from qnbmf.datamodules.base import Source
from qnbmf.datamodules.samples import Samples
from qnbmf.datamodules.splitting import take
from qnbmf.models.base import Model, Outputs
from qnbmf.models.nbmf import NBMF
from qnbmf.preprocessing import outliers
from qnbmf.schema import Schema
from qnbmf.training import Trainer, quiet, silent_trainer
from qnbmf.workflows.recipes import CPU, Recipe


@contextlib.contextmanager
def running(device: torch.device = CPU, **settings: Any) -> Iterator[Trainer]:
    """Yield a silent Trainer on `device`, under which Ctrl-C and SIGTERM end the program as they would without it."""
    if device.type == "cuda":
        settings |= {"accelerator": "gpu", "devices": [device.index]}
    with quiet(), honouring_signals(trainer := silent_trainer(**settings)):
        yield trainer


@dataclasses.dataclass(frozen=True, eq=False)
class _Resident(Samples):
    """Samples whose batches are moved to a `device` once, and then stay there."""

    device: torch.device = CPU
    moved: dict[Any, list[Tensor]] = dataclasses.field(default_factory=dict)

    def __getitem__(self, index: Any) -> tuple[Tensor, ...]:
        if not isinstance(index, slice):
            return super().__getitem__(index)
        if (key := (index.indices(len(self)), self.dtype)) not in self.moved:
            self.moved[key] = [values.to(self.device) for values in super().__getitem__(index)]
        return tuple(values.clone() for values in self.moved[key])  # A batch may be changed in place.


@contextlib.contextmanager
def kept_on(device: torch.device, data: DataModule) -> Iterator[None]:
    """Within the block, keep the training split of `data` on a GPU, if it is dense and takes under half of its room."""
    data.setup()
    samples = data.splits["train"]
    if device.type == "cuda" and not (data.augment or data.train_transform or sparse.issparse(samples.data)):
        size = len(samples) * math.prod(samples.data.shape[1:]) * np.dtype(samples.exact().dtype).itemsize
        if 2 * size < torch.cuda.mem_get_info(device)[0]:
            data.splits["train"] = _Resident(**vars(samples), device=device)
    try:
        yield
    finally:
        data.splits["train"] = samples


def train_recipe(recipe: Recipe, schema: Schema, samples: Samples) -> NBMF:
    """Return the model of `recipe`, trained on all `samples`."""
    fit(model := recipe.build(), schema, samples, recipe.epochs, recipe.device, **recipe.data)
    return model


def fit(
    model: Model, schema: Schema, samples: Samples, epochs: int, device: torch.device = CPU, **data_settings: Any
) -> None:
    """Train `model` on all `samples`, and leave it on the CPU, with no reference to the Trainer or the data."""
    data = SourceDataModule(Source(schema, samples), seed=model.seed, **data_settings)
    with running(device, max_epochs=epochs, barebones=True) as trainer, kept_on(device, data):
        trainer.fit(model, datamodule=data)
    model.trainer = None
    model.eval()


def batches(samples: Samples, size: int | None = None) -> Iterator[Tensor]:
    """Yield `samples` in order, without labels, in batches of a given `size` or else of a bounded one."""
    size = size or samples.large_batch
    return (samples[start : start + size][0] for start in range(0, len(samples), size))


def predict(model: Model, samples: Samples, device: torch.device | None = None, reasons: bool = False) -> Outputs:
    """Return a trained model's outputs for all `samples` on the CPU, with the `reasons` of a factorization if asked.

    The model visits any other `device` for that.
    """
    home = model.device
    try:
        return _outputs(model if device in (None, home) else model.to(device), samples, reasons)
    finally:
        if model.device != home:
            model.to(home)


@torch.no_grad()
def _outputs(model: Any, samples: Samples, reasons: bool) -> Outputs:
    whole: Outputs = {}
    done = 0
    for batch in batches(samples.suited_to(model)):
        outputs = model.chain().predict(model.rows(batch), reasons=True) if reasons else model(batch)
        for name, values in outputs.items():
            if not done:  # Made once, since a list of small pieces would pin the freed batches in the heap.
                whole[name] = torch.empty(len(samples), *values.shape[1:], dtype=values.dtype)
            whole[name][done : done + len(batch)] = values.cpu()
        done += len(batch)
    return whole


def outlier_notes(model: Model, samples: Samples) -> list[str]:
    """Name the outliers among all `samples`, whether or not the trained `model` has seen them."""

    def rows() -> Iterator[Tensor]:
        return map(model.unscaled_rows, batches(samples.suited_to(model)))

    return outliers.describe(rows(), model.scaler.find_limits(rows), model.schema, samples.names)


def at_most(samples: Samples, count: int, cells: int, seed: int) -> Samples:
    """Return a random subset within a `count` of samples and a number of `cells`, with the classes in proportion."""
    count = min(count, len(samples), max(50, cells // int(np.prod(samples.data.shape[1:]))))
    return take(samples, count, np.random.default_rng(seed), "The subset")[0]


def labels_of(samples: Samples) -> np.ndarray:
    """Return the class number of each of `samples`."""
    assert samples.labels is not None
    return np.asarray(samples.labels[samples.indices])
