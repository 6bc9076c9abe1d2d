"""Made-up tables with known groups."""

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment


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


def marked_counts(overlap, seed=0, samples=400, rank=6):
    """Return counts in which each group raises five columns, and the groups. The fraction `overlap` of rows has two."""
    rng = np.random.default_rng(seed)
    first, step = rng.integers(rank, size=samples), rng.integers(1, rank, size=samples)
    groups = np.eye(rank)[first] + np.eye(rank)[(first + step) % rank] * (rng.random((samples, 1)) < overlap)
    return 1.0 * rng.poisson((60 * groups.repeat(5, axis=1) + 1.5) * rng.lognormal(0, 0.3, (samples, 1))), groups


def customers(seed=0, samples=300):
    """Return a narrow table of amounts in unlike units, a year and a category, and the three habits that make it."""
    rng = np.random.default_rng(seed)
    habits = rng.random((samples, 3)) < [0.55, 0.4, 0.25]
    parts = np.array([[9, 6, 0, 0, 1, 0, 3], [0, 2, 15, 8, 0, 0, 0], [1, 0, 0, 3, 7, 4, 0]])
    amounts = (habits @ parts + 0.3) * rng.uniform(0.85, 1.15, (samples, 7)) * np.geomspace(0.1, 1000, 7)
    table = pd.DataFrame(amounts, columns=["milk", "bread", "fish", "wine", "soap", "paper", "rent"])
    return table.assign(plan=np.where(habits[:, 1], "business", "home")), 1.0 * habits


def f1(codes, groups):
    """Return the mean F1 of the groups with the parts, matched one to one."""
    codes, groups = np.asarray(codes, float), np.asarray(groups, float)
    scores = 2 * groups.T @ codes / (groups.sum(axis=0)[:, None] + codes.sum(axis=0)).clip(min=1)
    return scores[linear_sum_assignment(scores, maximize=True)].mean()
