"""Groups in tables, beside k-means and NMF; which parts are trusted; and filled-in cells, beside the usual baselines.

python benchmarks/groups.py DATA [profiles] [separate] [trust] [clouds] [filling] [ratings] [command] [--quick]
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
from scipy.stats import norm
from sklearn import datasets
from sklearn.cluster import KMeans
from sklearn.decomposition import NMF, PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import normalize, scale

from qnbmf.datamodules import TableDataModule
from qnbmf.estimators import BinaryFactorizer
from qnbmf.structure.stability import matched_jaccard

Known = Iterator[tuple[str, str, np.ndarray, np.ndarray]]  # A name, a kind, a table, and its groups as 0 and 1.


def f1(codes: np.ndarray, groups: np.ndarray) -> float:
    """Return the groups' mean F1 with the parts, matched one to one."""
    scores = 2 * (groups.T @ codes) / (groups.sum(axis=0)[:, None] + codes.sum(axis=0))
    return float(scores[linear_sum_assignment(scores, maximize=True)].mean())


def for_peers(table: np.ndarray, kind: str) -> np.ndarray:
    """Give the peers the usual transform for the kind of data."""
    if kind == "counts":
        return TfidfTransformer().fit_transform(np.sqrt(table)).toarray()
    return scale(table) if table.shape[1] < 32 else table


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


def compare(known: Known, quick: bool, exclusive: bool) -> None:
    print(f"{'F1':<18}{'kind':<8}{'ours':>6}{'k-means':>9}{'NMF':>6}")
    lines = []
    for name, kind, table, groups in itertools.islice(known, 1 if quick else None):
        rank, prepared, scores = groups.shape[1], for_peers(table, kind), []
        for seed in range(1 if quick else 3):
            ours = BinaryFactorizer(rank, seed, kind=kind, exclusive=exclusive).fit_transform(table)
            found = ours, kmeans(prepared, rank, seed), thresholded_nmf(prepared, rank, seed)
            scores.append([f1(codes, groups) for codes in found])
        lines.append(np.mean(scores, axis=0))
        print("{:<18}{:<8}{:6.2f}{:9.2f}{:6.2f}".format(name, kind, *lines[-1]), flush=True)
    print("{:<26}{:6.3f}{:9.3f}{:6.3f}".format("mean", *np.mean(lines, axis=0)))


def stored(data: Path, kind: str, names: str) -> Known:
    for name in names.split():
        file = np.load(data / f"groups/{name}.npz")
        yield name, kind, file["data"].astype(float), file["groups"].astype(float)


def profiles(data: Path, quick: bool) -> None:
    """Overlapping parts in counts and words."""
    compare(stored(data, "counts", "all_aml pbmc hashtags medical news pbmc_mixed medical_mixed"), quick, False)


def separate(data: Path, quick: bool) -> None:
    """One part a row, where the groups are separate."""

    def known() -> Known:
        yield from stored(data, "counts", "all_aml pbmc hashtags medical news")
        yield from stored(data, "plain", "scene embeddings")
        yield "iris", "plain", datasets.load_iris().data, one_hot(datasets.load_iris().target)
        tumours = pd.read_csv(data / "tables/wisc_bc_data.csv")
        yield "tumours", "plain", tumours.iloc[:, 2:].to_numpy(), one_hot(tumours["diagnosis"])
        letters = pd.read_csv(data / "tables/letterdata.csv").query("letter <= 'H'")[:2000]
        yield "letters A to H", "plain", letters.iloc[:, 1:].to_numpy(float), one_hot(letters["letter"])
        customers = pd.read_csv(data / "tables/wholesale_customers.csv")
        yield "wholesale", "plain", customers.iloc[:, 2:].to_numpy(float), one_hot(customers["Channel"])

    compare(known(), quick, True)


def clouds(data: Path, quick: bool) -> None:
    """Count the trusted parts of correlated tables that hold no groups."""
    for name, margin in {"normal": np.asarray, "log-normal": np.exp, "uniform": norm.cdf}.items():
        verdicts, cases = [], itertools.product([(300, 6), (3000, 12), (2000, 40)], (2, 4, 8), (False, True))
        for seed, ((rows, columns), rank, exclusive) in enumerate(itertools.islice(cases, 1 if quick else None)):
            rng = np.random.default_rng(seed)
            cloud = rng.normal(size=(rows, 2)) @ rng.normal(size=(2, columns)) + 0.6 * rng.normal(size=(rows, columns))
            table = pd.DataFrame(margin(scale(cloud))).add_prefix("column ")
            verdicts += BinaryFactorizer(rank, seed, kind="auto", exclusive=exclusive).fit(table).verdicts_
        print(f"{name}: {verdicts.count('trusted')} of {len(verdicts)} parts are trusted", flush=True)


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
        fits = [BinaryFactorizer(8, seed, kind="baskets").fit(table) for seed in range(2 if quick else 5)]
        pairs = itertools.combinations([fit.transform(table) for fit in fits], 2)
        agreement = [matched_jaccard(*pair).mean() for pair in pairs]
        shuffled = (np.random.default_rng(seed).permuted(table, axis=0) for seed in range(1 if quick else 10))
        by_chance = [int(BinaryFactorizer(8, 0, kind="baskets").fit(copy).supported_.sum()) for copy in shuffled]
        print(
            f"{name}, rank 8: seeds agree at {np.mean(agreement):.3f} (least {min(agreement):.3f}), "
            f"supported {[int(fit.supported_.sum()) for fit in fits]}, shuffled {by_chance}",
            flush=True,
        )


def filling(data: Path, quick: bool) -> None:
    """Hide a tenth of the cells. The error is the columns' mean RMSE, each as a multiple of that of its mean."""
    tables = {"noise": np.random.default_rng(0).random((300, 8))}
    for name in () if quick else ("wholesale_customers", "whitewines", "wisc_bc_data", "credit", "snsdata"):
        numbers = pd.read_csv(data / f"tables/{name}.csv").select_dtypes("number").dropna()[:5000]
        tables[name] = numbers.loc[:, numbers.nunique() > 10].drop(columns="id", errors="ignore").to_numpy(float)
    for name, table in tables.items():
        ratios = []
        for seed in range(1 if quick else 5):
            hidden = np.random.default_rng(seed + 1).random(table.shape) < 0.1
            shown = pd.DataFrame(np.where(hidden, np.nan, table)).add_prefix("column ")
            columns = (fitted := BinaryFactorizer(8, seed).fit(shown)).feature_names_
            assert list(columns) == list(shown), columns
            guesses = fitted.inverse_transform(fitted.transform(shown)), shown.mean().to_numpy()
            ours, means = (np.sqrt(((guess - table) ** 2 * hidden).sum(axis=0)) for guess in guesses)
            ratios.append(ours / means)
        ratios = np.mean(ratios, axis=0)
        print(f"{name:<22}{ratios.mean():.2f}, and {ratios.max():.2f} in the worst column", flush=True)


def ratings(data: Path, quick: bool) -> None:
    """Hold out each of five tenths of MovieLens in turn. The settings were chosen on another random tenth."""
    table = read(data / "tables/movielens/ratings.csv")[: 40 if quick else None]
    rows, columns = np.nonzero(~np.isnan(table))
    tenths, errors = np.array_split(np.random.default_rng(0).permutation(len(rows)), 10), []
    for held in tenths[: 1 if quick else 5]:
        cells, shown = (rows[held], columns[held]), table.copy()
        shown[cells] = np.nan
        known, mean, user = ~np.isnan(shown), np.nanmean(shown), np.zeros((len(shown), 1))
        for _ in range(10):  # The usual baseline: a damped bias for each film and each user.
            film = np.nansum(shown - mean - user, axis=0) / (known.sum(axis=0) + 5)
            user = np.nansum(shown - mean - film, axis=1, keepdims=True) / (known.sum(axis=1, keepdims=True) + 5)
        fitted = BinaryFactorizer(8, 0, kind="ratings", max_iter=2 if quick else None).fit(shown)
        films = np.where(known.any(axis=0), np.nansum(shown, axis=0) / known.sum(axis=0).clip(min=1), mean)
        guesses = {
            "ours, rank 8": fitted.inverse_transform(fitted.transform(shown)),
            "film and user biases": mean + film + user,
            "each film's mean": np.broadcast_to(films, table.shape),
        }
        errors.append({name: np.sqrt(np.mean((own[cells] - table[cells]) ** 2)) for name, own in guesses.items()})
    for name, error in pd.DataFrame(errors).mean().items():
        print(f"{name:<28}RMSE {error:.4f}")


def command(data: Path, quick: bool) -> None:
    """Time `qnbmf factorize` with no options, from the command to the report."""
    with tempfile.TemporaryDirectory() as folder:
        began, path = time.perf_counter(), data / "tables" / ("wholesale_customers.csv" if quick else "snsdata.csv")
        options = ["--out", folder, *(["--rank", "2"] if quick else [])]
        subprocess.run([sys.executable, "-m", "qnbmf", "factorize", str(path), *options], check=True)
        print(f"{path.name}: {time.perf_counter() - began:.1f} s")


def main() -> None:
    jobs = {job.__name__: job for job in (profiles, separate, trust, clouds, filling, ratings, command)}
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
