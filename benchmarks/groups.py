"""Groups in tables, beside k-means and NMF; which parts are trusted; and filled-in cells, beside the usual baselines.

python benchmarks/groups.py DATA [groups] [others] [trust] [filling] [ratings] [command] [--quick]
"""

import argparse
import itertools
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment
from sklearn import datasets
from sklearn.cluster import KMeans
from sklearn.decomposition import NMF, PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer
from sklearn.preprocessing import normalize, scale

from qnbmf.datamodules import TableDataModule
from qnbmf.estimators import BinaryFactorizer
from qnbmf.structure.stability import matched_jaccard

Known = Iterator[tuple[str, np.ndarray, np.ndarray]]  # A name, a table, and its groups as 0 and 1.


def f1(codes: np.ndarray, groups: np.ndarray) -> float:
    """Return the groups' mean F1 with the parts, matched one to one."""
    scores = 2 * (groups.T @ codes) / (groups.sum(axis=0)[:, None] + codes.sum(axis=0))
    return float(scores[linear_sum_assignment(scores, maximize=True)].mean())


def for_peers(table: np.ndarray, kind: str) -> np.ndarray:
    """Give the peers the usual transform for the kind of data that we found."""
    if kind in {"words", "baskets"}:
        return TfidfTransformer().fit_transform(table).toarray()
    if kind in {"counts", "amounts"}:
        return normalize(np.sqrt(table))
    return scale(table) if kind == "measurements" else table


def kmeans(table: np.ndarray, rank: int, seed: int) -> np.ndarray:
    components = PCA(min(3 * rank, *table.shape), random_state=seed).fit_transform(table)
    return np.eye(rank)[KMeans(rank, n_init=16, random_state=seed).fit_predict(normalize(components))]


def thresholded_nmf(table: np.ndarray, rank: int, seed: int) -> np.ndarray:
    """Cut each of NMF's codes at Otsu's threshold. Signed columns are split into their two signs."""
    table = table if table.min() >= 0 else np.hstack([table.clip(min=0), (-table).clip(min=0)])
    weights = NMF(rank, random_state=seed).fit_transform(table)
    ordered, below = np.sort(weights, axis=0), np.arange(1, len(table))[:, None]
    between = np.cumsum(ordered - ordered.mean(axis=0), axis=0)[:-1] ** 2 / (below * (len(table) - below))
    return (weights > ordered[between.argmax(axis=0), np.arange(rank)]).astype(float)


def compare(known: Known, quick: bool) -> None:
    print(f"{'F1':<18}{'kind':<14}{'ours':>6}{'plain':>7}{'k-means':>9}{'NMF':>6}")
    lines = []
    for name, table, groups in itertools.islice(known, 1 if quick else None):
        rank, scores = groups.shape[1], []
        for seed in range(1 if quick else 3):
            ours, plain = (BinaryFactorizer(rank, seed, kind=kind).fit(table) for kind in ("auto", "plain"))
            prepared = for_peers(table, ours.kind_)
            found = ours.transform(table), plain.transform(table), *(peer(prepared, rank, seed) for peer in PEERS)
            scores.append([f1(codes, groups) for codes in found])
        lines.append(np.mean(scores, axis=0))
        print("{:<18}{:<14}{:6.2f}{:7.2f}{:9.2f}{:6.2f}".format(name, ours.kind_, *lines[-1]), flush=True)
    print("{:<32}{:6.3f}{:7.3f}{:9.3f}{:6.3f}".format("mean", *np.mean(lines, axis=0)))


PEERS = kmeans, thresholded_nmf


def groups(data: Path, quick: bool) -> None:
    """The sets that the recipe was settled on."""
    files = ((path.stem, np.load(path)) for path in sorted((data / "groups").glob("*.npz")))
    compare(((name, file["data"].astype(float), file["groups"].astype(float)) for name, file in files), quick)


def others(data: Path, quick: bool) -> None:
    """Other sets. They were first tried once the recipe stood, and two of its details came after that."""

    def known() -> Known:
        rng = np.random.default_rng(0)
        yield "iris", datasets.load_iris().data, one_hot(datasets.load_iris().target)
        tumours = pd.read_csv(data / "tables/wisc_bc_data.csv")
        yield "tumours", tumours.iloc[:, 2:].to_numpy(), one_hot(tumours["diagnosis"])
        letters = pd.read_csv(data / "tables/letterdata.csv").query("letter <= 'H'")[:2000]
        yield "letters A to H", letters.iloc[:, 1:].to_numpy(float), one_hot(letters["letter"])
        customers = pd.read_csv(data / "tables/wholesale_customers.csv")
        yield "wholesale", customers.iloc[:, 2:].to_numpy(float), one_hot(customers["Channel"])
        messages = pd.read_csv(data / "tables/sms_spam.csv")[:2000]
        words = CountVectorizer(min_df=3).fit_transform(messages["text"]).toarray().astype(float)
        yield "messages", words, one_hot(messages["type"])
        has, topics = rng.random((1000, 6)) < 0.25, rng.dirichlet(np.full(300, 0.2), 7)
        rates = np.column_stack([has * rng.gamma(6, 1 / 6, has.shape), np.ones(len(has))]) @ topics
        yield "made-up topics", rng.poisson(rates * rng.lognormal(3.5, 0.6, (len(has), 1))).astype(float), 1.0 * has

    compare(known(), quick)


def one_hot(labels: np.ndarray) -> np.ndarray:
    return pd.get_dummies(labels).to_numpy(float)


def read(path: Path) -> np.ndarray:
    """Return a table as the commands read it."""
    (datamodule := TableDataModule(path)).setup()
    return datamodule.splits["train"][:][0].numpy()


def trust(data: Path, quick: bool) -> None:
    """Fit five seeds to a table, and one to each of ten copies in which each column is shuffled by itself."""
    tables = {"profile words": pd.read_csv(data / "tables/snsdata.csv").iloc[:, -36:].to_numpy(float)}
    tables["groceries"] = read(data / "tables/groceries.csv")
    for name, table in tables.items():
        table = table[:1000] if quick else table
        fits = [BinaryFactorizer(8, seed).fit(table) for seed in range(2 if quick else 5)]
        pairs = itertools.combinations([fit.transform(table) for fit in fits], 2)
        agreement = [matched_jaccard(*pair).mean() for pair in pairs]
        shuffled = (np.random.default_rng(seed).permuted(table, axis=0) for seed in range(1 if quick else 10))
        by_chance = [int(BinaryFactorizer(8, 0).fit(copy).supported_.sum()) for copy in shuffled]
        print(
            f"{name}, rank 8: seeds agree at {np.mean(agreement):.3f} (least {min(agreement):.3f}), "
            f"supported {[int(fit.supported_.sum()) for fit in fits]}, shuffled {by_chance}",
            flush=True,
        )


def filling(data: Path, quick: bool) -> None:
    """Hide a tenth of the cells. The error is the columns' mean RMSE, each as a multiple of that of its mean."""
    tables = {"noise": np.random.default_rng(0).random((300, 8))}
    for name in () if quick else ("wholesale_customers", "whitewines", "wisc_bc_data", "credit", "snsdata"):
        tables[name] = pd.read_csv(data / f"tables/{name}.csv").select_dtypes("number").dropna().to_numpy(float)[:5000]
    for name, table in tables.items():
        hidden = np.random.default_rng(1).random(table.shape) < 0.1
        shown = np.where(hidden, np.nan, table)
        fitted = BinaryFactorizer(8, 0).fit(shown)
        guesses = fitted.inverse_transform(fitted.transform(shown)), np.nanmean(shown, axis=0)
        ours, means = (np.sqrt(((guess - table) ** 2 * hidden).sum(axis=0))[table.std(axis=0) > 0] for guess in guesses)
        print(f"{name:<22}{np.mean(ours / means):.2f}, and {np.max(ours / means):.2f} in the worst column", flush=True)


def ratings(data: Path, quick: bool) -> None:
    """Hold out a tenth of MovieLens. The settings were chosen on another random tenth."""
    table = read(data / "tables/movielens/ratings.csv")[: 40 if quick else None]
    rows, columns = np.nonzero(~np.isnan(table))
    held = np.random.default_rng(0).permutation(len(rows))[: len(rows) // 10]
    cells, shown = (rows[held], columns[held]), table.copy()
    shown[cells] = np.nan
    known, mean, user = ~np.isnan(shown), np.nanmean(shown), np.zeros((len(shown), 1))
    for _ in range(10):  # The usual baseline: a damped bias for each film and each user.
        film = np.nansum(shown - mean - user, axis=0) / (known.sum(axis=0) + 5)
        user = np.nansum(shown - mean - film, axis=1, keepdims=True) / (known.sum(axis=1, keepdims=True) + 5)
    fitted = BinaryFactorizer(8, 0, max_iter=2 if quick else None).fit(shown)
    films = np.where(known.any(axis=0), np.nansum(shown, axis=0) / known.sum(axis=0).clip(min=1), mean)
    guesses = {
        "ours, rank 8": fitted.inverse_transform(fitted.transform(shown)),
        "film and user biases": mean + film + user,
        "each film's mean": np.broadcast_to(films, table.shape),
    }
    for name, guess in guesses.items():
        print(f"{name:<28}RMSE {np.sqrt(np.mean((guess[cells] - table[cells]) ** 2)):.4f}")


def command(data: Path, quick: bool) -> None:
    """Time `qnbmf factorize` with no options, from the command to the report."""
    with tempfile.TemporaryDirectory() as folder:
        began, path = time.perf_counter(), data / "tables" / ("wholesale_customers.csv" if quick else "snsdata.csv")
        options = ["--out", folder, *(["--rank", "2"] if quick else [])]
        subprocess.run([sys.executable, "-m", "qnbmf", "factorize", str(path), *options], check=True)
        print(f"{path.name}: {time.perf_counter() - began:.1f} s")


def main() -> None:
    jobs = {job.__name__: job for job in (groups, others, trust, filling, ratings, command)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder that holds groups/ and tables/")
    parser.add_argument("jobs", nargs="*", default=list(jobs), help="by default, all")
    parser.add_argument("--quick", action="store_true")
    options = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)  # NMF's, at its default number of iterations.
    for job in options.jobs:
        jobs[job](options.data, options.quick)


if __name__ == "__main__":
    main()
