"""Training and prediction without logs or files."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from qnbmf.callbacks.signals import honouring_signals
from qnbmf.datamodules import SourceDataModule
from qnbmf.datamodules.base import Source
from qnbmf.datamodules.samples import Samples
from qnbmf.datamodules.splitting import take
from qnbmf.models.base import Model, Outputs
from qnbmf.models.nbmf import NBMF
from qnbmf.preprocessing import outliers
from qnbmf.schema import Schema
from qnbmf.training import Trainer, quiet, silent_trainer
from qnbmf.workflows.recipes import Recipe


@contextlib.contextmanager
def running(**settings: Any) -> Iterator[Trainer]:
    """Yield a silent Trainer, under which Ctrl-C and SIGTERM end the program as they would without it."""
    with quiet(), honouring_signals(trainer := silent_trainer(**settings)):
        yield trainer


def train_recipe(recipe: Recipe, schema: Schema, samples: Samples) -> NBMF:
    """Return the model of `recipe`, trained on all `samples`."""
    fit(model := recipe.build(), schema, samples, recipe.epochs, **recipe.data)
    return model


def fit(model: Model, schema: Schema, samples: Samples, epochs: int, **data_settings: Any) -> None:
    """Train `model` on all `samples`, and leave it ready to predict, with no reference to the Trainer or the data."""
    with running(max_epochs=epochs, barebones=True) as trainer:
        trainer.fit(model, datamodule=SourceDataModule(Source(schema, samples), seed=model.seed, **data_settings))
    model.trainer = None
    model.eval()


def batches(samples: Samples, size: int | None = None) -> Iterator[Tensor]:
    """Yield `samples` in order, without labels, in batches of a given `size` or else of a bounded one."""
    size = size or samples.large_batch
    return (samples[start : start + size][0] for start in range(0, len(samples), size))


@torch.no_grad()
def predict(model: Model, samples: Samples) -> Outputs:
    """Return a trained model's outputs for all `samples`, on the CPU."""
    whole: Outputs = {}
    done = 0
    for batch in batches(samples.suited_to(model)):
        for name, values in model(batch).items():
            if not done:  # Made once, since a list of small pieces would pin the freed batches in the heap.
                whole[name] = torch.empty(len(samples), *values.shape[1:], dtype=values.dtype)
            whole[name][done : done + len(batch)] = values
        done += len(batch)
    return whole


def wild_cell_notes(model: Model, samples: Samples) -> list[str]:
    """Name the wild cells among all `samples`, whether or not the trained `model` has seen them."""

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
