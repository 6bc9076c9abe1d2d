"""Made-up tables with known groups."""

import numpy as np


def grouped_counts(seed=0, overlapping=False, samples=150, rank=3):
    """Return counts of 40 things, in rows whose totals differ widely, and each row's groups as 0 and 1."""
    rng = np.random.default_rng(seed)
    groups = rng.random((samples, rank)) < 0.35 if overlapping else np.eye(rank)[rng.integers(rank, size=samples)]
    profiles = rng.dirichlet(np.full(40, 0.4), rank + 1)
    rates = np.column_stack([groups, np.ones(samples)]) @ profiles
    return rng.poisson(rates * rng.lognormal(5, 0.8, (samples, 1))).astype(float), 1.0 * groups


def baskets(seed=0, samples=1500):
    """Return baskets of 30 goods, of which the first three sets of four go together, and who has each habit."""
    rng = np.random.default_rng(seed)
    habits, chances = rng.random((samples, 3)) < 0.15, np.full((samples, 30), 0.03)
    chances[:, :12] += 0.7 * habits.repeat(4, axis=1)
    chances[:, -1] = 0.4  # A bestseller that goes with nothing.
    return 1.0 * (rng.random(chances.shape) < chances), 1.0 * habits
