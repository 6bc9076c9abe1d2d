"""QuboSampler beside dwave-samplers on general QUBOs, on one thread: python benchmarks/sampler.py

The problems are drawn at random. Every call gets a new sampler, so that no work is reused.
"""

import argparse
import time

import dimod
import networkx as nx
import numpy as np
import torch
from dwave.samplers import SimulatedAnnealingSampler, TabuSampler
from threadpoolctl import threadpool_limits

from qnbmf.annealers import QuboSampler


def families(rng):
    """Return a model of each kind of problem."""

    def qubo(size, density):
        entries = rng.integers(-100, 101, (size, size)) * (rng.random((size, size)) < density)
        return dimod.BQM(np.triu(entries).astype(float), "BINARY")

    def ising(graph, coupling):
        return dimod.BQM({}, {edge: coupling() for edge in graph.edges}, 0, "SPIN")

    def sign():
        return rng.choice([-1, 1])

    def independent_set(graph):
        return dimod.BQM(dict.fromkeys(graph, -1), dict.fromkeys(graph.edges, 2), 0, "BINARY")

    return {
        "Random, 60 variables, dense": qubo(60, 1),
        "Random, 200, 3% coupled": qubo(200, 0.03),
        "Random, 500, 1% coupled": qubo(500, 0.01),
        "Random, 500, 10% coupled": qubo(500, 0.1),
        "Random, 500, dense": qubo(500, 1),
        "Max-cut, 500, degree 3": ising(nx.random_regular_graph(3, 500, rng), lambda: 1),
        "Max-cut, 200, half of all edges": ising(nx.gnp_random_graph(200, 0.5, rng), lambda: 1),
        "±1 spin glass, 22 × 22": ising(nx.grid_graph([22, 22], periodic=True), sign),
        "±1 spin glass, 8 × 8 × 8": ising(nx.grid_graph([8, 8, 8], periodic=True), sign),
        "±1 spin glass, 300, complete": ising(nx.complete_graph(300), sign),
        "Gaussian spin glass, 7 × 7 × 7": ising(nx.grid_graph([7, 7, 7], periodic=True), rng.normal),
        "Independent set, 300": independent_set(nx.gnp_random_graph(300, 0.03, rng)),
    }


def penalty_models(rng):
    """Return a model of each kind whose couplings are mostly those of a constraint."""

    def tour(cities, penalty):
        places, same, every = rng.random((cities, 2)), np.eye(cities), np.ones((cities, cities))
        distances = np.linalg.norm(places[:, None] - places, axis=2)
        one_each = np.kron(same, every) + np.kron(every, same) - 4 * np.eye(cities**2)
        return dimod.BQM(np.kron(distances, np.roll(same, 1, axis=1)) + penalty * distances.max() * one_each, "BINARY")

    def partition(size, largest):
        numbers = rng.integers(1, largest, size).astype(float)
        return dimod.BQM(np.outer(numbers, numbers), "SPIN")

    return {
        "Tour of 12 cities": tour(12, 1),
        "Tour of 12 cities, with five times the penalty": tour(12, 5),
        "Tour of 20 cities": tour(20, 1),
        "Partition of 40 numbers below 10⁶": partition(40, 10**6),
        "Partition of 150 numbers below 10⁵": partition(150, 10**5),
    }


def timed(sampler, bqm, **settings):
    began = time.perf_counter()
    energy = sampler.sample(bqm, **settings).first.energy
    return energy, time.perf_counter() - began


def compare(draw, peer_name, peer, settings, options):
    drawn = [draw(np.random.default_rng(100 + seed)) for seed in range(1 if options.quick else options.instances)]
    print(f"| Problem | Ours is lower, equal, higher | Ours | {peer_name} | Ratio |\n" + "|---" * 5 + "|")
    for name in list(drawn[0])[: 1 if options.quick else None]:
        bqms = [family[name] for family in drawn]
        QuboSampler().sample(bqms[0])  # Compile.
        ours, fast = np.transpose([timed(QuboSampler(), bqm) for bqm in bqms])
        theirs, slow = np.transpose([timed(peer, bqm, seed=0, **settings) for bqm in bqms])
        signs = np.sign((ours - theirs).round(6))
        counts = ", ".join(str((signs == sign).sum()) for sign in (-1, 0, 1))
        times = f"{1e3 * fast.mean():,.0f} ms | {1e3 * slow.mean():,.0f} ms | {fast.sum() / slow.sum():.2f}"
        print(f"| {name} | {counts} | {times} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--instances", type=int, default=5, help="of each kind")
    parser.add_argument("--quick", action="store_true", help="one problem a table, to see that it runs")
    options = parser.parse_args()
    torch.set_num_threads(1)
    with threadpool_limits(1):
        compare(families, "SA at 50 × 1,000", SimulatedAnnealingSampler(), {"num_reads": 50}, options)
        compare(penalty_models, "Tabu search", TabuSampler(), {}, options)


if __name__ == "__main__":
    main()
