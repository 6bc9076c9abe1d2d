"""The jobs behind composites, which hide their number and their IDs, and alone know how to read their answers.

So we stand in for the device at the bottom. To count its jobs, the composites run with made-up answers. To fetch a job,
they run again with the same random choices, and the device is given the same model as before.
"""

import contextlib
import copy
import functools
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from qnbmf.annealers.leap.connection import devices, layers
from qnbmf.errors import require
from qnbmf.spending import fingerprint

# Composites keep state while they embed, so one thread at a time runs them. Calls overlap only while they wait.
submitting = threading.RLock()


@dataclass(frozen=True)
class Submission:
    """A model and its parameters, on their way to a device."""

    device: Any
    bqm: Any
    parameters: dict[str, Any]

    @property
    def key(self) -> bytes:
        """The same for equal models, in whatever order they were built."""
        vectors = self.bqm.to_numpy_vectors(sort_indices=True, sort_labels=True, return_labels=True)
        linear, quadratic, _, labels = vectors
        return fingerprint(self.bqm.vartype.name, labels, linear, *quadratic)

    def send(self, **further: Any) -> Any:
        """Give it to the device itself, past any stand-in, and return the sampleset."""
        sample = self.device.sample
        own = sample.own if isinstance(sample, _StandIn) else sample
        return own(self.bqm, **self.parameters | further)


@dataclass(frozen=True)
class _StandIn:
    """Takes the place of a device's `own` method `sample`."""

    device: Any
    own: Callable[..., Any]
    answer: Callable[[Submission], Any]

    def __call__(self, bqm: Any, **parameters: Any) -> Any:
        dimod = require("dimod", "dwave")
        if isinstance(self.device, dimod.Structured) and not self.device.valid_bqm_graph(bqm):
            # At once, as the device would: `AutoEmbeddingComposite` then embeds the model.
            raise dimod.exceptions.BinaryQuadraticModelStructureError(
                "The QUBO does not fit the solver's graph. Use DWaveAnnealer, or a composite that embeds it."
            )
        return self.answer(Submission(self.device, bqm.copy(), parameters))  # A composite may go on to change it.


@contextlib.contextmanager
def intercepting(
    sampler: Any, answer: Callable[[Submission], Any], call_seed: int, embedding_seed: int
) -> Iterator[None]:
    """Within the block, what `sampler` would send to a device goes to `answer`, which returns a sampleset.

    The embeddings' seed is the same for all calls, since a composite may keep its first embedding for the rest.
    """
    search = require("minorminer", "dwave").find_embedding
    seeded = functools.partial(search, random_seed=embedding_seed)
    with submitting, contextlib.ExitStack() as stack:
        for device in devices(sampler):
            stack.enter_context(_overriding(device, "sample", _StandIn(device, device.sample, answer)))
        for layer in _composites(sampler):
            if isinstance(vars(layer).get("rng"), np.random.Generator):  # As for spin-reversal transforms.
                stack.enter_context(_overriding(layer, "rng", np.random.default_rng(call_seed)))
            if vars(layer).get("find_embedding") is search:
                stack.enter_context(_overriding(layer, "find_embedding", seeded))
        yield


def rehearse(sampler: Any, sample: Callable[[], Any]) -> list[Submission]:
    """Return what `sample()` would send through `sampler`. Nothing is sent, and its composites remember nothing."""
    submissions = []

    def made_up(submission: Submission) -> Any:
        submissions.append(submission)
        bqm, info = submission.bqm, {"timing": defaultdict[str, int](int)}
        return require("dimod", "dwave").SampleSet.from_samples_bqm(dict.fromkeys(bqm.variables, 1), bqm, info=info)

    with submitting, contextlib.ExitStack() as stack:
        for layer in _composites(sampler):
            stack.enter_context(_restoring(layer))
        with intercepting(sampler, made_up, 0, 0):
            sample().resolve()
    return submissions


def _composites(sampler: Any) -> list[Any]:
    inner = {id(layer) for device in devices(sampler) for layer in layers(device)}
    return [layer for layer in layers(sampler) if id(layer) not in inner]


@contextlib.contextmanager
def _restoring(layer: Any) -> Iterator[None]:
    own = vars(layer)
    before = dict(own)
    own.update({name: copy.copy(value) for name, value in before.items() if isinstance(value, list | dict)})
    try:
        yield
    finally:
        for name in own.keys() - before.keys():
            del own[name]
        own.update(before)


@contextlib.contextmanager
def _overriding(layer: Any, name: str, value: Any) -> Iterator[None]:
    own = vars(layer)
    before = {name: own[name]} if name in own else {}
    own[name] = value
    try:
        yield
    finally:
        if own[name] is value:  # Or the layer has set it itself, as one does that keeps its first embedding.
            del own[name]
            own.update(before)
