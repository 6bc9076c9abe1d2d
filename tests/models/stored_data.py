"""The data behind the checkpoints in format_N/variants. A file's name begins with that of its data."""

import numpy as np
from sklearn.datasets import load_digits

from qnbmf.datamodules import ArrayDataModule

LABELS = np.arange(120) % 3


def groups(overlapping):
    """Return counts in three groups of four columns, with an empty row, a missing cell and a row of missing cells."""
    rng = np.random.default_rng(0)
    codes = rng.random((120, 3)) < 0.45 if overlapping else np.eye(3)[LABELS]
    counts = rng.poisson(0.2 + 12 * codes.repeat(4, axis=1)) * np.tile([1.0, 2, 1, 5], 3)
    counts[0], counts[1, 2], counts[2] = 0, np.nan, np.nan
    return counts


def heavy_tails():
    rng = np.random.default_rng(0)
    amounts = rng.random((120, 5)) * [1, 30, 5000, 2, 7] * rng.lognormal(0, 1.2, (120, 1))
    amounts[:, 3] += 2000 + LABELS
    return amounts


def samples_and_options(name):
    """Return the samples called `name`, and the other arguments of their datamodule."""
    digits, rng = load_digits(), np.random.default_rng(0)
    images = digits.images[digits.target < 3][:60], digits.target[digits.target < 3][:60]
    photos = rng.random((12, 3, 4, 4)).repeat(8, axis=2).repeat(8, axis=3)
    return {
        "separate": (groups(overlapping=False), {"nan_is_missing": True}),
        "overlapping": (groups(overlapping=True), {"nan_is_missing": True}),
        "unnamed": (heavy_tails(), {}),
        "named": (heavy_tails(), {"feature_names": list("abcde")}),
        "table": (heavy_tails(), {"labels": LABELS}),
        "blobs": (10 * np.eye(3)[LABELS] + rng.random((120, 3)), {}),
        "digits": (images[0], {"labels": images[1]}),
        "photos": (photos, {"labels": LABELS[:12]}),
        "unlabelled": (photos, {}),
    }[name]


def datamodule(name):
    samples, options = samples_and_options(name)
    return ArrayDataModule(samples, **options)
