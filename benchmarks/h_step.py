"""Time the H step beside its peers on one thread: python benchmarks/h_step.py DATA_FOLDER

Each qubo/*.npz in the folder holds `gram`, `correlation`, `offset` and the `optimum` of each row. We solve all rows.
Peers solve the first rows, until their time is up. Every time includes building the solver's own model.
"""

import argparse
import functools
import time
from pathlib import Path

import dimod
import faiss
import numpy as np
import openjij
import torch
from dwave import samplers
from speed import crops
from threadpoolctl import threadpool_limits

from qnbmf.annealers import AutoAnnealer, GurobiSolver, QuboSampler, SimulatedAnnealer
from qnbmf.core import factorize
from qnbmf.qubo import QuboBatch

PAPERS = "dwave-samplers SA, 50 × 1,000"


def sampled(sampler, batch, **settings):
    """The couplings are built once for all rows, which favours the peer."""
    couplings, variables = dimod.BQM(batch.gram, "BINARY"), range(batch.rank)
    for correlation in batch.correlation:
        model = couplings.copy()
        model.add_linear_from_array(-2 * correlation)
        samples = sampler.sample(model, **settings)
        columns = [samples.variables.index(variable) for variable in variables]
        yield samples.record.sample[samples.record.energy.argmin(), columns]


def gurobi(batch):
    return (answer.code for answer in GurobiSolver(time_limit=2).answers(batch))


def local_search_quantizer(batch, iterations):
    """Each part is a codebook of two words, zero and the part. It takes 32 rows at a time, and shares work on them."""
    values, vectors = np.linalg.eigh(batch.gram)
    basis = vectors * np.sqrt(values.clip(min=0))
    samples = batch.correlation @ np.linalg.pinv(basis).T
    quantizer = faiss.LocalSearchQuantizer(batch.rank, batch.rank, 1)
    faiss.copy_array_to_vector(np.stack([0 * basis, basis], axis=1).astype(np.float32).ravel(), quantizer.codebooks)
    quantizer.is_trained, quantizer.encode_ils_iters = True, iterations
    for first in range(0, len(batch), 32):
        packed = quantizer.compute_codes(samples[first : first + 32].astype(np.float32))
        yield np.unpackbits(packed, axis=1, count=batch.rank, bitorder="little")


def peers():
    """Yield each peer setting's name, and a function that yields a batch's codes, one or a few rows at a time."""
    anneal = functools.partial(sampled, samplers.SimulatedAnnealingSampler(), seed=0)
    for reads, sweeps in [(50, 1000), (50, 100), (10, 30)]:
        name = f"dwave-samplers SA, {reads} × {sweeps:,}"
        yield name, functools.partial(anneal, num_reads=reads, num_sweeps=sweeps)
    for reads in (20, 50, 500):
        descend = functools.partial(sampled, samplers.SteepestDescentSolver(), num_reads=reads, seed=0)
        yield f"dwave-samplers steepest descent, {reads} reads", descend
    yield "dwave-samplers tabu", functools.partial(sampled, samplers.TabuSampler(), seed=0)
    yield "OpenJij SA, 10 × 100", functools.partial(sampled, openjij.SASampler(), num_reads=10, num_sweeps=100)
    for iterations in (16, 256):
        name = f"faiss LocalSearchQuantizer, {iterations} iterations"
        yield name, functools.partial(local_search_quantizer, iterations=iterations)
    yield "Gurobi, at most 2 s", gurobi


def time_peer(solve, batch, seconds):
    """Return the energies of the rows that were solved, and the seconds for one."""
    list(solve(QuboBatch(batch.gram[:4, :4], batch.correlation[:1, :4])))  # Warm up.
    began, answers = time.perf_counter(), []
    for answer in solve(batch):
        answers.append(answer)
        if (spent := time.perf_counter() - began) > seconds:
            break
    codes = np.vstack(answers)
    return batch[: len(codes)].energies(codes), spent / len(codes)


def time_ours(annealer, batch, repeats):
    annealer(batch[:64])  # Compile.
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        solution = annealer(QuboBatch(batch.gram, batch.correlation, batch.offset, batch.start))
        times.append(time.perf_counter() - began)
    return solution.energies, np.median(times) / len(batch)


def milliseconds(seconds):
    return f"{float(f'{seconds * 1e3:.3g}'):,g} ms"


def cell(energies, seconds, optimum):
    fraction = np.mean(energies <= optimum[: len(energies)] + 1e-6)
    return fraction, f"{milliseconds(seconds)}, {fraction:.1%} of {len(energies)}".replace(".0%", "%")


def known_optima(folder, seconds, rows):
    names, table = ["mnist_k40", "faces_k35", "mnist_k100", "faces_k72"], {}
    for name in names:
        arrays = np.load(folder / "qubo" / f"{name}.npz")
        batch = QuboBatch(arrays["gram"], arrays["correlation"], arrays["offset"])[:rows]
        runs = {peer: time_peer(solve, batch, seconds) for peer, solve in peers()}
        runs["`SimulatedAnnealer()`"] = time_ours(SimulatedAnnealer(), batch, 1)
        runs["**`AutoAnnealer()`**"] = _, ours = time_ours(AutoAnnealer(), batch, 5)
        runs["`QuboSampler()`, one BQM a call"] = time_peer(functools.partial(sampled, QuboSampler()), batch, seconds)
        good = []
        for solver, (energies, taken) in runs.items():
            fraction, text = cell(energies, taken, arrays["optimum"])
            table.setdefault(solver, []).append(text)
            good += [taken] if fraction >= 0.99 and "`" not in solver else []
        ratios = {"SA at 50 × 1,000": runs[PAPERS][1], "Gurobi": runs["Gurobi, at most 2 s"][1]}
        for rival, taken in (ratios | {"the fastest peer at 99%": min(good, default=None)}).items():
            table.setdefault(f"Times faster than {rival}", []).append(f"{taken / ours:,.0f}" if taken else "none")
    print("| Time for one row, and rows at the optimum | " + " | ".join(f"`{name}`" for name in names) + " |")
    print("|---" * (len(names) + 1) + "|")
    for solver, cells in table.items():
        print(f"| {solver} | " + " | ".join(cells) + " |", flush=True)


def image_sets(folder):
    from torchvision.datasets import MNIST

    sets = {"faces": np.load(folder / "cbcl_faces.npz")["images"], "MNIST": MNIST(folder).data.numpy()[:3000]}
    return {name: images.reshape(len(images), -1).astype(np.float32) / 255 for name, images in sets.items()}


def by_rank(folder, ranks, training, rows):
    """Fit three epochs, and then solve held-out images against that basis."""
    print("| Data | Rank | The fit | Ours | SA at 50 × 1,000 | Our mean energy | SA's |\n" + "|---" * 7 + "|")
    for name, images in image_sets(folder).items():
        factorize(images[:16], max(ranks), epochs=1)  # Compile.
        for rank in ranks:
            began = time.perf_counter()
            basis = factorize(images[rows : rows + training], rank, epochs=3).basis
            fit = time.perf_counter() - began
            basis, samples = np.asarray(basis, np.float64), images[:rows].astype(np.float64)
            batch = QuboBatch(basis @ basis.T, samples @ basis.T, (samples**2).sum(axis=1))
            ours, fast = time_ours(AutoAnnealer(), batch, 1)
            theirs, slow = time_peer(dict(peers())[PAPERS], batch, np.inf)
            times = f"{fit:.2f} s | {milliseconds(fast)} | {milliseconds(slow)}"
            print(f"| {name} | {rank} | {times} | {ours.mean():.4f} | {theirs.mean():.4f} |", flush=True)


def warm_starts(folder, ranks, training):
    """Solve the last H step of a fit of 20 epochs again, from the codes of the epoch before and from nothing."""
    batches = []

    def annealer(batch):
        batches.append(batch)
        return AutoAnnealer()(batch)

    print("| Data | Rank | Cold | Warm | Ratio | Mean energy, cold | Warm |\n" + "|---" * 7 + "|")
    for name, images in (image_sets(folder) | {"crops": crops(training)[0].reshape(training, -1) / 255}).items():
        for rank in ranks:
            factorize(images[:training], rank, epochs=20, annealer=annealer)
            last = next(batch for batch in reversed(batches) if batch.start is not None)
            cold, slow = time_ours(AutoAnnealer(), QuboBatch(last.gram, last.correlation, last.offset), 9)
            warm, fast = time_ours(AutoAnnealer(), last, 9)
            times = f"{milliseconds(slow)} | {milliseconds(fast)} | {slow / fast:.2f}"
            print(f"| {name} | {rank} | {times} | {cold.mean():.5f} | {warm.mean():.5f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seconds", type=float, default=3, help="for each peer setting on each problem")
    parser.add_argument("--ranks", action="store_true", help="compare mean energies at ranks up to 512 instead")
    parser.add_argument("--warm", action="store_true", help="time a warm start against a cold one instead")
    parser.add_argument("--quick", action="store_true", help="a few rows, to see that it runs")
    options = parser.parse_args()
    torch.set_num_threads(1)
    training = 30 if options.quick else 1000
    with threadpool_limits(1):
        if options.ranks:
            by_rank(
                options.data, [8] if options.quick else [8, 32, 64, 128, 256, 512], training, 2 if options.quick else 8
            )
        elif options.warm:
            warm_starts(options.data, [8] if options.quick else [40, 72], training)
        else:
            known_optima(options.data, 0 if options.quick else options.seconds, 8 if options.quick else None)


if __name__ == "__main__":
    main()
