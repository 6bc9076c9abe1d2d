"""Data with known factors."""

from typing import Any

import numpy as np

from qnbmf.datamodules.array_source import source_of
from qnbmf.datamodules.generated import GeneratedDataModule
from qnbmf.datamodules.samples import Source
from qnbmf.errors import check_at_least
from qnbmf.schema import Schema


class PlantedDataModule(GeneratedDataModule):
    """Samples that are `codes @ basis`, for random binary `codes` and a `basis` that is uniform in [0, 1).

    Args:
        samples: The number of samples.
        features: The number of features.
        rank: The number of parts.
        density: The chance that a sample uses a part.
        noise: The standard deviation of added Gaussian noise. Values stay nonnegative.
    """

    def __init__(
        self,
        samples: int = 500,
        features: int = 50,
        rank: int = 8,
        density: float = 0.5,
        noise: float = 0.0,
        **settings: Any,
    ) -> None:
        super().__init__(**settings)
        check_at_least(1, samples=samples, features=features, rank=rank)
        check_at_least(0, density=density, noise=noise)
        self.samples, self.features, self.rank, self.density, self.noise = samples, features, rank, density, noise
        self.generate()

    def generate(self) -> None:
        rng = np.random.default_rng([self.seed, self.samples, self.features, self.rank])
        self.basis = rng.random((self.rank, self.features))
        self.codes = (rng.random((self.samples, self.rank)) < self.density).astype(np.uint8)
        noise = self.noise * rng.standard_normal((self.samples, self.features))
        self.data = (self.codes @ self.basis + noise).clip(min=0)

    def read(self, trained: Schema | None) -> Source:
        return source_of({"samples": (self.data, None)}, trained)
