"""Small files of a user's, and what `factorize` and `classify` make of them."""

import csv

import numpy as np
import pandas as pd
from PIL import Image
from sklearn.datasets import load_digits

from qnbmf.cli import main
from qnbmf.datamodules import PlantedDataModule
from tests.structure.tables import grouped_counts

SCRIPT = "</script><script>document.title='ran'</script>"
NAMES = [SCRIPT, "=SUM(A1)", "Milk", "Tea", "Rice", "Soap", "Eggs", "Salt"]
IDS = ["007", "=1+1", "<img src=x onerror=alert(1)>", *(f"c{number}" for number in range(3, 80))]
PLANTED = PlantedDataModule(len(IDS), len(NAMES), 2, noise=0.01, seed=1)
GAPS = np.random.default_rng(0).random(PLANTED.data.shape) < 0.05 * np.arange(len(NAMES)).clip(0, 5)


def read(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file))


def write_table(path, gaps=False, labelled=False):
    cells = np.where(GAPS & gaps, "", np.char.mod("%.2f", 100 * PLANTED.data))
    labels = [["kind"], *([f"<b>{code}</b>"] for code in PLANTED.codes[:, 0])]
    lines = [["id", *NAMES], *([name, *row] for name, row in zip(IDS, cells, strict=True))]
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(line + label * labelled for line, label in zip(lines, labels, strict=True))
    return path


def write_groups(path):
    counts, groups = grouped_counts()
    table = pd.DataFrame(counts.astype(int)).add_prefix("gene ")
    table.assign(tissue=np.array([SCRIPT, "=skin", "bone"])[groups.argmax(axis=1)], day=table.index % 50).to_csv(
        path, index=False
    )
    return path


def write_images(folder, count=48):
    digits = load_digits(n_class=3)
    for number, (image, label) in enumerate(zip(digits.images[:count], digits.target, strict=False)):
        (folder / f"digit {label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray((15 * image).astype(np.uint8)).save(folder / f"digit {label}" / f"{number}.png")
    return folder


_RUNS = {
    "table": ("factorize", lambda folder: write_table(folder / "sales.csv"), ""),
    "gaps": ("factorize", lambda folder: write_table(folder / "sales.csv", gaps=True), "--rank 2 --epochs 4"),
    "groups": (
        "factorize",
        lambda folder: write_groups(folder / "cells.csv"),
        "--rank 3 --kind counts --exclusive --ignore tissue day",
    ),
    "labelled": ("classify", lambda folder: write_table(folder / "sales.csv", labelled=True), "--label kind --rank 3"),
    "images": ("factorize", lambda folder: write_images(folder / "scans"), "--rank 5 --epochs 3"),
    "patches": ("classify", lambda folder: write_images(folder / "scans"), "--rank 12 --epochs 2"),
}
KINDS = list(_RUNS)
_DONE = {}


def result(kind, tmp_path_factory):
    """Run the command for one of `KINDS`, once in a session. Return the data's path and the result's folder."""
    if kind not in _DONE:
        command, write, options = _RUNS[kind]
        source = write(folder := tmp_path_factory.mktemp(kind))
        main([command, str(source), "--out", str(folder / "out"), *options.split()])
        _DONE[kind] = source, folder / "out"
    return _DONE[kind]
