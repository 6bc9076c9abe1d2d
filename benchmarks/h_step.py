"""Time the H step beside its peers on one thread: python benchmarks/h_step.py DATA_FOLDER

Each qubo/*.npz in the folder holds `gram`, `correlation`, `offset` and the `optimum` of each row. `qnbmf benchmark`
does the measuring, so every solver gets the same rows, and its wall time includes building its own model.
"""

import argparse
import tempfile
from dataclasses import dataclass
from pathlib import Path

import faiss
import numpy as np
import pandas as pd
import torch
from threadpoolctl import threadpool_limits

from qnbmf.annealers import Annealer
from qnbmf.qubo import Solution
from qnbmf.workflows.benchmark import Plan, benchmark

OURS, PAPERS = "**`AutoAnnealer()`**", "dwave-samplers SA, 50 × 1,000"
REPEATS = 9  # Every read of our solver gives the same codes, so these only steady its time.


@dataclass(frozen=True)
class LocalSearchQuantizer(Annealer):
    """faiss takes each part as a codebook of two words, zero and the part, and shares work among the rows."""

    iterations: int = 16

    def solve(self, batch):
        values, vectors = np.linalg.eigh(batch.gram)
        basis = vectors * np.sqrt(values.clip(min=0))
        quantizer = faiss.LocalSearchQuantizer(batch.rank, batch.rank, 1)
        faiss.copy_array_to_vector(np.stack([0 * basis, basis], axis=1).astype(np.float32).ravel(), quantizer.codebooks)
        quantizer.is_trained, quantizer.encode_ils_iters = True, self.iterations
        packed = quantizer.compute_codes((batch.correlation @ np.linalg.pinv(basis).T).astype(np.float32))
        return Solution.of(batch, np.unpackbits(packed, axis=1, count=batch.rank, bitorder="little"))


def once(name, **settings):
    return {"class_path": name, "init_args": settings, "reads": 1}


def sampler(path, reads, **parameters):
    return {"class_path": "DimodAnnealer", "init_args": {"sampler": path, "parameters": parameters}, "reads": reads}


def annealers(peers=False, seconds=2):
    anneal = "dwave.samplers.SimulatedAnnealingSampler"
    lines = {OURS: {"class_path": "AutoAnnealer", "reads": REPEATS}, PAPERS: sampler(anneal, 50, num_sweeps=1000)}
    if peers:
        for reads, sweeps in [(50, 100), (10, 30)]:
            lines[f"dwave-samplers SA, {reads} × {sweeps}"] = sampler(anneal, reads, num_sweeps=sweeps)
        for reads in (20, 50, 500):
            descend = sampler("dwave.samplers.SteepestDescentSolver", reads)
            lines[f"dwave-samplers steepest descent, {reads} reads"] = descend
        lines["dwave-samplers tabu"] = sampler("dwave.samplers.TabuSampler", 1)
        lines["OpenJij SA, 10 × 100"] = sampler("openjij.SASampler", 10, num_sweeps=100)
        for iterations in (16, 256):
            quantize = once("LocalSearchQuantizer", iterations=iterations)
            lines[f"faiss LocalSearchQuantizer, {iterations} iterations"] = quantize
        lines[f"Gurobi, at most {seconds:g} s"] = once("GurobiSolver", time_limit=seconds)
        lines["`AutoAnnealer(width=3000)`"] = once("AutoAnnealer", width=3000)
        lines["`SimulatedAnnealer()`"] = once("SimulatedAnnealer")
        lines["`QuboSampler()`, one BQM a call"] = sampler("qnbmf.annealers.QuboSampler", 1)
    return lines


def measured(qubos, lines, rows):
    """Return the benchmark's summary, with the `seconds` that each solver takes for one row."""
    with tempfile.TemporaryDirectory() as folder:
        results = benchmark(Plan(qubos, lines, count=rows), Path(folder))
    if results.failures:
        raise SystemExit("\n".join(results.failures))
    summary = pd.DataFrame(results.summary)
    reads = (summary.reads / summary.qubos).mask(summary.annealer == OURS, 1)
    return summary.assign(seconds=summary.read_seconds * reads)


def milliseconds(seconds):
    return f"{float(f'{seconds * 1e3:.3g}'):,g} ms"


def print_rows(header, rows):
    for cells in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def known_optima(folder, lines, rows):
    names = ["mnist_k40", "faces_k35", "mnist_k100", "faces_k72"]
    summary = measured({"files": [str(folder / "qubo" / f"{name}.npz") for name in names]}, lines, rows)
    table = [
        [name, *(f"{milliseconds(row.seconds)}, {row.solved:.1%} of {row.qubos}" for row in own.itertuples())]
        for name, own in summary.groupby("annealer", sort=False)
    ]
    seconds = summary.pivot(index="annealer", columns="set", values="seconds")[names]
    rivals = {name: seconds.loc[name] for name in lines if name == PAPERS or name.startswith("Gurobi")}
    if len(lines) > 2:
        good = summary[(summary.solved >= 0.99) & ~summary.annealer.str.contains("`")]
        rivals["the fastest peer at 99%"] = good.groupby("set").seconds.min().reindex(names)
    for rival, taken in rivals.items():
        ratios = (taken / seconds.loc[OURS]).map("{:,.0f}".format, na_action="ignore").fillna("none")
        table.append([f"Times faster than {rival}", *ratios])
    print_rows(["Time for one row, and rows at the optimum", *(f"`{name}`" for name in names)], table)


def by_rank(folder, ranks, training, rows):
    """Fit three epochs, and then solve some of the images against that basis. Gaps are in pixels from 0 to 1."""
    table = []
    for name, images in image_sets(folder).items():
        with tempfile.TemporaryDirectory() as temporary:
            np.save(path := f"{temporary}/images.npy", images[:training])
            data = {"class_path": "NumpyDataModule", "init_args": {"path": path}}
            summary = measured({"data": data, "ranks": ranks, "epochs": 3}, annealers(), rows)
        for rank, own in summary.groupby("rank"):
            table.append([name, rank, *map(milliseconds, own.seconds), *(f"{gap:.4f}" for gap in own.best_gap)])
    print_rows(["Data", "Rank", "Ours", "SA at 50 × 1,000", "Our mean gap to the best known", "SA's"], table)


def image_sets(folder):
    from torchvision.datasets import MNIST

    sets = {"faces": np.load(folder / "cbcl_faces.npz")["images"], "MNIST": MNIST(folder).data.numpy()[:3000]}
    return {name: images.reshape(len(images), -1).astype(np.float32) / 255 for name, images in sets.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--peers", action="store_true", help="add all other peers to the papers' simulated annealing")
    parser.add_argument("--seconds", type=float, default=2, help="Gurobi's limit for one row")
    parser.add_argument("--rows", type=int, default=500, help="the most rows of each file")
    parser.add_argument("--ranks", action="store_true", help="compare gaps at ranks up to 512 instead")
    parser.add_argument("--quick", action="store_true", help="a few rows, to see that it runs")
    options = parser.parse_args()
    torch.set_num_threads(1)
    training = 30 if options.quick else 1000
    with threadpool_limits(1):
        if options.ranks:
            ranks = [8] if options.quick else [8, 32, 64, 128, 256, 512]
            by_rank(options.data, ranks, training, 2 if options.quick else 8)
        else:
            known_optima(options.data, annealers(options.peers, options.seconds), 2 if options.quick else options.rows)


if __name__ == "__main__":
    main()
