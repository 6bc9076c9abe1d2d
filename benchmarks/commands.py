"""Time `qnbmf factorize` and the estimators beside scikit-learn, and count how often the planted rank is chosen."""

import argparse
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits
from sklearn.decomposition import NMF
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import SVC

from qnbmf.datamodules import PlantedDataModule
from qnbmf.estimators import BinaryFactorizer, PartsClassifier, QuantumClusterer


def commands(folder: Path, quick: bool) -> None:
    """Run each command in a new process, from its start to the written report."""
    runs = ["wholesale_customers.csv --rank 4", "wholesale_customers.csv", "groceries.csv --rank 8"]
    for name, *options in map(str.split, runs[: 1 if quick else None]):
        with tempfile.TemporaryDirectory() as out:
            command = [sys.executable, "-m", "qnbmf", "factorize", folder / "tables" / name, *options, "--out", out]
            began = time.perf_counter()
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            print(f"qnbmf factorize {' '.join([name, *options]):<36}{time.perf_counter() - began:6.1f} s")


def estimators(quick: bool) -> None:
    """Fit each estimator and its peer to scikit-learn's digits. The figures are means over five seeds and splits."""
    X, y = (values[: 330 if quick else None] for values in load_digits(return_X_y=True))

    def relative_error(model, seed):
        return np.linalg.norm(model.inverse_transform(model.fit_transform(X)) - X) / np.linalg.norm(X)

    def accuracy(model, seed):
        train, test = np.split(np.random.default_rng(seed).permutation(len(X)), [30 if quick else 300])
        return model.fit(X[train], y[train]).score(X[test], y[test])

    def inertia(model, seed):
        return model.fit(X).inertia_

    for measure, model in [
        (relative_error, BinaryFactorizer(16)),
        (relative_error, NMF(16)),
        (accuracy, PartsClassifier((8, 8))),
        (accuracy, SVC(C=10)),
        (inertia, QuantumClusterer(10)),
        (inertia, KMeans(10, n_init=4)),
    ]:
        began = time.perf_counter()
        figures = [measure(model.set_params(random_state=seed), seed) for seed in range(1 if quick else 5)]
        seconds = (time.perf_counter() - began) / len(figures)
        print(f"{type(model).__name__:<20}{measure.__name__:<16}{np.mean(figures):14,.3f}{seconds:7.2f} s")


def ranks(quick: bool) -> None:
    """Choose the rank of planted data of 300 samples, 30 features and noise 0.05, with several seeds."""
    for rank, seeds in [(2, 1)] if quick else [(4, 10), (7, 3)]:
        sets = (PlantedDataModule(300, 30, rank, noise=0.05, seed=seed) for seed in range(seeds))
        chosen = [BinaryFactorizer("auto", data.seed, max_iter=1).fit(data.data).n_components_ for data in sets]
        print(f"planted rank {rank}: chose {chosen}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the data folder, which holds tables/")
    parser.add_argument("--only", choices=["commands", "estimators", "ranks"])
    parser.add_argument("--quick", action="store_true", help="run a small version")
    options = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    BinaryFactorizer(16, max_iter=2).fit(load_digits().data[:100])  # Compiles the kernels, if they are not cached.
    if options.only in (None, "commands"):
        commands(options.folder, options.quick)
    if options.only in (None, "estimators"):
        estimators(options.quick)
    if options.only in (None, "ranks"):
        ranks(options.quick)
