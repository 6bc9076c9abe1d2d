"""Random numbers that depend on a sample's index, and not on its batch or its process."""

import numpy as np
import torch
from torch import Tensor

from qnbmf.qubo import derive_seed


def uniform(first: int, shape: tuple[int, ...], *keys: int) -> Tensor:
    """Return float64 numbers in [0, 1): the rows from `first` on, of an endless table that the `keys` decide."""
    stream = np.random.PCG64(derive_seed(*keys))
    stream.advance(first * shape[1])
    return torch.from_numpy(np.random.Generator(stream).random(shape))
