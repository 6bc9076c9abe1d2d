"""A result of each kind that has a page, each made once in a session."""

import contextlib
from unittest import mock

import numpy as np
import pandas as pd
import yaml

from qnbmf.cli import main
from qnbmf.report.findings import Score
from tests.cli import results as plain
from tests.photos.examples import TINY, tiny_module, write_photos

LONG = "a name that goes on for much longer than any column of a table is wide"
ITEMS = [f"item {number}" for number in range(90)]


def write_baskets(folder):
    """Three kinds of basket, and at the end one with 45 items."""
    rng = np.random.default_rng(0)
    kinds = [ITEMS[-5:], ITEMS[-10:-5], ITEMS[-15:-10]]
    baskets = [[*rng.choice(kinds[row % 3], 4, replace=False), ITEMS[row % 75]] for row in range(90)] + [ITEMS[45:]]
    (path := folder / "baskets.csv").write_text("".join(",".join(basket) + "\n" for basket in baskets))
    return path


def write_spending(folder):
    """Large amounts under long names, a category, and a row that is far larger than the others."""
    rng = np.random.default_rng(0)
    amounts = (rng.random((60, 2)) < 0.6) @ rng.random((2, 5)) * 3e7 + rng.random((60, 5)) * 1e6
    amounts[7] = 12 * amounts.mean(axis=0)
    frame = pd.DataFrame(amounts.round(-2), columns=[f"{LONG} {column}" for column in "abcd"] + ["x" * 70])
    frame.insert(0, "id", [f"{LONG} {row}" for row in range(60)])
    frame.assign(channel=rng.choice(["shop", "web"], 60)).to_csv(path := folder / "spending.csv", index=False)
    return path


def write_classes(folder, count):
    rng, labels = np.random.default_rng(0), np.arange(8 * count) % count
    frame = pd.DataFrame(
        (rng.random((count, 4))[labels] + rng.normal(0, 0.15, (len(labels), 4))).round(3), columns=[*"abcd"]
    )
    frame.assign(kind=[f"{LONG[: 3 * label].strip()} #{label}".strip() for label in labels]).to_csv(
        path := folder / "kinds.csv", index=False
    )
    return path


def write_customers(folder):
    """Customers of three kinds. Seven columns say that one kind is offline, and a Yes or No says who leaves."""
    rng, kinds = np.random.default_rng(0), np.arange(150) % 3
    frame = pd.DataFrame({"internet": np.array(["none at all", "cable", "fibre"])[kinds]})
    for extra in "abcdef":
        frame[f"extra {extra}"] = np.where(kinds == 0, "offline", rng.choice(["taken", "declined"], 150))
    frame["bill"] = (20 + 30 * kinds + 10 * rng.random(150)).round(2)
    frame["churn"] = np.where(rng.random(150) < np.array([0.02, 0.3, 0.8])[kinds], "Yes", "No")
    frame.to_csv(path := folder / "customers.csv", index=False)
    return path


def write_comparison(folder):
    config = {
        "seeds": [0, 1],
        "data": "IrisDataModule",
        "trainer": {"max_epochs": 2},
        "model": {"class_path": "NBMFClassifier", "init_args": {"rank": "$rank", "steps": 5}},
        "vary": {"rank": [2, 4]},
        "models": {"_x": {}, f"模型 {LONG}": {"model.alpha": 1.0}},
    }
    (path := folder / "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    return path


def _photos(folder):
    return write_photos(folder / "photos", 12)


def _split_photos(folder):
    write_photos(folder / "photos/train", 12)
    write_photos(folder / "photos/test", 9, seed=1)
    return folder / "photos"


_RUNS = {
    "baskets": ("factorize", write_baskets, "--layout baskets --rank 3"),
    "spending": ("factorize", write_spending, "--kind plain --rank 2 --epochs 12"),
    "logarithms": ("factorize", write_spending, "--kind plain --rank 2 --epochs 2 --scale log"),
    "customers": ("factorize", write_customers, "--rank 3 --exclusive --ignore churn"),
    "customer classes": ("classify", write_customers, "--label churn --balanced --rank 4 --epochs 2"),
    "26 classes": ("classify", lambda folder: write_classes(folder, 26), "--label kind --rank 2 --epochs 1"),
    "40 classes": ("classify", lambda folder: write_classes(folder, 40), "--label kind --rank 7 --epochs 1"),
    "photos": ("classify", _photos, "--rank 8 --epochs 2"),
    "split photos": ("classify", _split_photos, "--rank 8 --epochs 2"),
    "photo parts": ("factorize", _photos, f"--rank 8 --epochs 2 --backbone {TINY}"),
    "clusters": ("cluster", write_spending, "--clusters 3"),
    "comparison": ("compare", write_comparison, ""),
}
KINDS = [*plain.KINDS, *_RUNS]
_DONE = {}


def result(kind, tmp_path_factory):
    """Run the command for one of `KINDS`, with a tiny backbone and one baseline. Return its input and its folder."""
    if kind in plain.KINDS:
        return plain.result(kind, tmp_path_factory)
    if kind not in _DONE:
        command, write, options = _RUNS[kind]
        source, baselines = write(folder := tmp_path_factory.mktemp("report")), [Score("Guess", 0.1, 0.1, 0.5, 0.1, 0)]
        with (
            contextlib.chdir(folder),
            mock.patch("qnbmf.preprocessing.backbones._pretrained", return_value=(tiny_module(), "d1")),
            mock.patch("qnbmf.workflows.baselines.score_baselines", return_value=(baselines, [])),
        ):
            main([command, str(source), "--out", str(folder / "out"), *options.split()])
        _DONE[kind] = source, folder / "out"
    return _DONE[kind]
