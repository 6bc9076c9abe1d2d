"""Time the codes at high ranks on one thread: python benchmarks/codes.py DATA_FOLDER

The rows are not those that the basis was fitted to. With --released, another checkout solves the same H steps.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from threadpoolctl import threadpool_limits

from qnbmf.annealers import AutoAnnealer
from qnbmf.core import factorize
from qnbmf.qubo import QuboBatch


def grey_crops(folder, count, rng):
    """Return crops of 32 × 32 pixels from a folder of classes of photos."""
    photos = [np.asarray(Image.open(path).convert("L").resize((96, 96))) for path in sorted(folder.glob("*/*"))[::4]]
    places = zip(rng.integers(len(photos), size=count), *rng.integers(65, size=(2, count)), strict=True)
    return np.array([photos[n][top : top + 32, left : left + 32].ravel() for n, top, left in places]) / 255


def problems(folder, training, rows, ranks):
    """Yield each problem's name, basis and samples."""
    rng, count = np.random.default_rng(0), rows + training
    images = {
        "MNIST": np.fromfile(folder / "MNIST/raw/t10k-images-idx3-ubyte", np.uint8, offset=16).reshape(-1, 784) / 255,
        "Crops of tiles": grey_crops(folder / "photos/tiles", count, rng),
        "Crops of solar cells": grey_crops(folder / "photos/elpv", count, rng),
    }
    for name, data in images.items():
        for rank in ranks:
            basis = factorize(data[rows:count], rank, epochs=10, annealer=AutoAnnealer(width=0, reads=0)).basis
            yield name, np.asarray(basis, np.float64), data[:rows]
    for rank, features, density in [(256, 384, 0.5), (512, 256, 0.5), (1024, 384, 0.14)][: len(ranks)]:
        basis = rng.normal(size=(rank, features)) / np.sqrt(features)
        planted = rng.random((rows // 2, rank)) < density
        samples = planted @ basis + 0.3 * rng.normal(size=(len(planted), features))
        yield f"Signed, {features} features, {density:.0%} on", basis, samples


def measure(path, **effort):
    """Return the CPU seconds for one row of a stored H step, and the mean squared error."""
    batch, annealer = QuboBatch(**np.load(path)), AutoAnnealer(**effort)
    annealer(batch[:32])  # Compile.
    began = time.process_time()
    solution = annealer(batch)
    return (time.process_time() - began) / len(batch), solution.energies.mean()


def measure_in(checkout, paths):
    """Return `measure` of each path under another version of the package."""
    script = "import sys, codes\nfor path in sys.argv[1:]: print(*codes.measure(path))"
    settings = {"PYTHONPATH": str(checkout.resolve()), "OMP_NUM_THREADS": "1"}
    output = subprocess.check_output(
        [sys.executable, "-c", script, *paths], cwd=Path(__file__).parent, env=os.environ | settings
    )
    return np.array(output.split(), float).reshape(-1, 2)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--released", type=Path, help="a checkout of another version")
    parser.add_argument("--quick", action="store_true", help="a few rows, to see that it runs")
    options = parser.parse_args()
    torch.set_num_threads(1)
    sizes = (40, 4, [8]) if options.quick else (2000, 256, [100, 128, 256])
    with tempfile.TemporaryDirectory() as folder, threadpool_limits(1):
        labels, paths = [], []
        for name, basis, samples in problems(options.data, *sizes):
            labels.append(f"{name}, rank {len(basis):,}")
            paths.append(Path(folder) / f"{len(paths)}.npz")
            np.savez(paths[-1], gram=basis @ basis.T, correlation=samples @ basis.T, offset=(samples**2).sum(axis=1))
        others = {
            "`width=0, reads=0`": [measure(path, width=0, reads=0) for path in paths],
            "`width=3000`": [measure(path, width=3000) for path in paths],
        }
        if options.released:
            others["The other checkout"] = measure_in(options.released, paths)
        print(f"| Data | Default | {' | '.join(others)} |\n" + "|---" * (2 + len(others)) + "|")
        for label, (seconds, ours), *results in zip(labels, map(measure, paths), *others.values(), strict=True):
            cells = [f"{1e6 * taken:,.0f} µs, {np.sqrt(error / ours) - 1:+.2%}" for taken, error in results]
            print(f"| {label} | {1e6 * seconds:,.0f} µs | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
