"""Jobs behind composites, which hide their IDs and alone know how to read their answers.

To fetch such a job, the composites run again with the same random choices. The sampler at the bottom is then given the
same model as before, and answers with the job that was already bought.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any

import numpy as np

from qnbmf.annealers.leap.connection import connected, layers
from qnbmf.errors import require
from qnbmf.spending import fingerprint


@contextlib.contextmanager
def intercepting(
    sampler: Any, buy: Callable[[Any, Any, dict[str, Any]], Any], call_seed: int, embedding_seed: int
) -> Iterator[None]:
    """Within the block, what `sampler` would send to Leap goes to `buy(layer, bqm, parameters)`, once it is waited for.

    The embeddings' seed is the same for all calls, since a composite may keep its first embedding for the rest.
    """
    dimod, search = require("dimod", "dwave"), require("minorminer", "dwave").find_embedding
    seeded = functools.partial(search, random_seed=embedding_seed)

    def deferred(layer: Any) -> Callable[..., Any]:
        def sample(bqm: Any, **parameters: Any) -> Any:
            model = bqm.copy()  # A composite may go on to change it.
            return dimod.SampleSet.from_future(Future(), lambda _: buy(layer, model, parameters))

        return sample

    with contextlib.ExitStack() as stack:
        for layer in connected(sampler):
            stack.enter_context(_overriding(layer, "sample", deferred(layer)))
        for layer in layers(sampler):
            if isinstance(getattr(layer, "rng", None), np.random.Generator):  # As for spin-reversal transforms.
                stack.enter_context(_overriding(layer, "rng", np.random.default_rng(call_seed)))
            if getattr(layer, "find_embedding", None) is search:
                stack.enter_context(_overriding(layer, "find_embedding", seeded))
        yield


def model_key(bqm: Any) -> bytes:
    """Return a key that is the same for equal models, in whatever order they were built."""
    linear, quadratic, _, labels = bqm.to_numpy_vectors(sort_indices=True, sort_labels=True, return_labels=True)
    return fingerprint(bqm.vartype.name, labels, linear, *quadratic)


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
