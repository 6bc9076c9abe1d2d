"""Random clusters."""

from typing import Any

import numpy as np

from qnbmf.datamodules.array_source import source_of
from qnbmf.datamodules.generated import GeneratedDataModule
from qnbmf.datamodules.samples import Source
from qnbmf.errors import check_at_least
from qnbmf.schema import Schema


class ClustersDataModule(GeneratedDataModule):
    """Gaussian clouds of equal size about `centres` that are uniform in [−10, 10). A sample's label is its cloud.

    Args:
        samples: The number of samples.
        features: The number of features.
        clusters: The number of clouds.
        spread: The standard deviation of each cloud.
    """

    default_fractions = (0.0, 0.2)

    def __init__(
        self, samples: int = 500, features: int = 2, clusters: int = 3, spread: float = 1.0, **settings: Any
    ) -> None:
        super().__init__(**settings)
        check_at_least(1, samples=samples, features=features, clusters=clusters)
        check_at_least(0, spread=spread)
        self.samples, self.features, self.clusters, self.spread = samples, features, clusters, spread
        self.generate()

    def generate(self) -> None:
        rng = np.random.default_rng([self.seed, self.features, self.clusters])
        self.centres = rng.uniform(-10, 10, (self.clusters, self.features))
        self.labels = rng.permutation(self.samples) % self.clusters
        self.data = self.centres[self.labels] + self.spread * rng.standard_normal((self.samples, self.features))

    def read(self, trained: Schema | None) -> Source:
        return source_of({"samples": (self.data, self.labels)}, trained)
