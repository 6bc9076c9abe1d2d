"""What each scaling does to a table of customers; `qnbmf classify` and `qnbmf cluster` beside their baselines.

python benchmarks/tables.py DATA [scaling] [classify] [cluster] [--quick]
"""

import argparse
import contextlib
import io
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import datasets

from qnbmf import cli
from qnbmf.datamodules import TableDataModule
from qnbmf.metrics import cluster_scores
from qnbmf.models import NBMF
from qnbmf.training import quiet, silent_trainer


def scaling(data: Path, quick: bool) -> None:
    """Fit the wholesale customers at rank 8, and score the six columns of spending in their own units."""
    for name in ("max", "auto") if quick else ("max", "columns", "auto", "rows", "log"):
        datamodule, model = TableDataModule(data / "tables/wholesale_customers.csv"), NBMF(8, scaling=name)
        silent_trainer(max_epochs=2 if quick else 20).fit(model, datamodule)
        (samples,) = datamodule.splits["train"][:]
        codes, true = model(samples)["codes"], samples[:, -6:]
        errors = model.reconstruct(samples)[:, -6:] - true
        print(
            f"{name:<9}median customer's error {(errors.norm(dim=1) / true.norm(dim=1)).median():.2f}, "
            f"all {errors.norm() / true.norm():.2f}, smallest part {codes.sum(dim=0).min()} customers, "
            f"in no part {(codes.sum(dim=1) == 0).sum()}"
        )


def command(*arguments: object) -> None:
    with contextlib.redirect_stdout(io.StringIO()):
        cli.main([*map(str, arguments), "--out=out", "--overwrite"])


def classify(data: Path, quick: bool) -> None:
    """The mean accuracy on the held-out quarter, over five splits."""
    labels = {"wisc_bc_data": "diagnosis", "credit": "default", "whitewines": "quality", "letterdata": "letter"}
    for name, label in list(labels.items())[: 1 if quick else None]:
        accuracies = []
        for seed in range(1 if quick else 5):
            command("classify", data / f"tables/{name}.csv", "--label", label, "--seed", seed)
            accuracies.append(pd.read_csv("out/scores.csv", index_col="model").accuracy)
        means = pd.DataFrame(accuracies).mean()
        print(f"{name:<14}" + ", ".join(f"{model} {mean:.1%}" for model, mean in means.items()), flush=True)


def matched_accuracy(labels: pd.Series, file: str) -> float:
    return cluster_scores(labels, pd.read_csv(file).cluster)["matched_accuracy"]


def cluster(data: Path, quick: bool) -> None:
    """The mean matched accuracy on scikit-learn's tables, over five seeds."""
    for name in ["wine", "breast_cancer", "iris", "digits"][: 1 if quick else None]:
        table, accuracies = getattr(datasets, f"load_{name}")(as_frame=True), []
        table.data.to_csv("table.csv", index=False)
        for seed in range(1 if quick else 5):
            arguments = "cluster", "table.csv", "--clusters", table.target.nunique(), "--seed", seed
            command(*arguments)
            own = [matched_accuracy(table.target, f"out/{file}.csv") for file in ("clusters", "sklearn_clusters")]
            command(*arguments, "--scale=none")
            accuracies.append([*own, matched_accuracy(table.target, "out/clusters.csv")])
        print("{:<14}ours {:.1%}, scikit-learn {:.1%}, unscaled {:.1%}".format(name, *np.mean(accuracies, axis=0)))


def main() -> None:
    jobs = {job.__name__: job for job in (scaling, classify, cluster)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=lambda path: Path(path).resolve(), help="the folder that holds tables/")
    parser.add_argument("jobs", nargs="*", default=list(jobs), help="by default, all")
    parser.add_argument("--quick", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), quiet():
        for job in options.jobs:
            jobs[job](options.data, options.quick)


if __name__ == "__main__":
    main()
