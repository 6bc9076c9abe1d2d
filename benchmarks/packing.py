"""What it costs to get QUBOs onto a D-Wave chip and back: `DWaveAnnealer` beside Ocean's composites.

No real device is used. The chip is D-Wave's mock of a whole Pegasus P16, and the time inside it is left out.
"""

import argparse
import tempfile
import time
from pathlib import Path

import dimod
import numpy as np
from dwave.samplers import SimulatedAnnealingSampler
from dwave.system import EmbeddingComposite, FixedEmbeddingComposite, ParallelEmbeddingComposite
from dwave.system.testing import MockDWaveSampler

from qnbmf.annealers import DWaveAnnealer, to_bqms
from qnbmf.qubo import QuboBatch

READS = 50


class Stopwatch(MockDWaveSampler):
    """Answers with random reads, and counts its calls and its own time."""

    calls, seconds = 0, 0.0

    def sample(self, bqm, num_reads):
        began = time.perf_counter()
        reads = np.random.default_rng(self.calls).choice(np.int8(sorted(bqm.vartype.value)), (num_reads, len(bqm)))
        answer = dimod.SampleSet.from_samples((reads, bqm.variables), bqm.vartype, np.zeros(num_reads))
        self.calls, self.seconds = self.calls + 1, self.seconds + time.perf_counter() - began
        return answer


def overhead(batch: QuboBatch, size: int) -> None:
    chip = Stopwatch(topology_type="pegasus", topology_shape=[size])

    def measure(name, rows, solve):
        chip.calls, chip.seconds, began = 0, 0.0, time.perf_counter()
        solve()
        milliseconds = 1000 * (time.perf_counter() - began - chip.seconds) / rows
        print(f"{name:<46}{rows:>6}{chip.calls:>7}{milliseconds:>13.2f}", flush=True)

    def loop(composite, rows):
        return [composite.sample(bqm, num_reads=READS).first for bqm in to_bqms(batch[:rows])]

    def side_by_side(composite):
        bqms = [bqm.change_vartype("SPIN") for bqm in to_bqms(batch)]
        for first in range(0, len(bqms), len(chains)):
            part = bqms[first : first + len(chains)]
            part += part[-1:] * (len(chains) - len(part))
            for answer in composite.sample_multiple(part, num_reads=READS)[0]:
                answer.first  # noqa: B018

    with tempfile.TemporaryDirectory() as cache:
        annealer, began = (
            DWaveAnnealer(chip, reads=READS, cache=cache, record=f"{cache}/record.sqlite", in_flight=1),
            time.perf_counter(),
        )
        cliques = annealer.chip.cliques(batch.rank, len(batch))
        print(f"{len(cliques)} cliques of {batch.rank} variables, found once in {time.perf_counter() - began:.2f} s")
        print(f"{'':<46}{'QUBOs':>6}{'calls':>7}{'ms per QUBO':>13}")
        measure("DWaveAnnealer, writing its cache and record", len(batch), lambda: annealer(batch))
    chains = [{i: np.array(one.qubits)[one.owners == i].tolist() for i in range(batch.rank)} for one in cliques]
    parallel = ParallelEmbeddingComposite(chip, embeddings=chains, one_to_iterable=True)
    fixed, rows = FixedEmbeddingComposite(chip, chains[0]), min(len(batch), 60)
    measure("ParallelEmbeddingComposite", len(batch), lambda: side_by_side(parallel))
    measure("A loop over FixedEmbeddingComposite", rows, lambda: loop(fixed, rows))
    searching = EmbeddingComposite(chip, embedding_parameters={"random_seed": 0})
    measure("A loop over EmbeddingComposite", 2, lambda: loop(searching, 2))


def chain_strengths(batch: QuboBatch, optimum: np.ndarray, size: int, sweeps: int) -> None:
    """Print how chain strength bears on simulated annealing of the embedded problems. A QPU will differ."""
    inside = {"substitute_sampler": SimulatedAnnealingSampler(), "substitute_kwargs": {"num_sweeps": sweeps, "seed": 0}}
    chip = MockDWaveSampler(topology_type="pegasus", topology_shape=[size], **inside)
    print(f"{'chain strength':<16}{'broken chains':>14}{'energy / optimum':>18}")
    for strength in (1, 1.414, 2, 3):
        solution = DWaveAnnealer(chip, reads=READS, chain_strength=strength, cache=False, record=False)(batch)
        print(f"{strength:<16}{solution.means['chain_breaks']:>14.1%}{solution.energies.sum() / optimum.sum():>18.3f}")


def load(data: Path, name: str, rows: int) -> tuple[QuboBatch, np.ndarray]:
    saved = np.load(data / "qubo" / f"{name}.npz")
    chosen = np.arange(rows) % len(saved["offset"])
    return QuboBatch(saved["gram"], saved["correlation"][chosen], saved["offset"][chosen]), saved["optimum"][chosen]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds qubo/*.npz")
    parser.add_argument("--chains", action="store_true", help="compare chain strengths instead")
    parser.add_argument("--quick", action="store_true", help="a small chip and few QUBOs, to see that it runs")
    options = parser.parse_args()
    if options.chains:
        size, rows, sweeps = (5, 2, 10) if options.quick else (16, 18, 1000)
        for name in ("mnist_k40", "faces_k35"):
            print(name)
            chain_strengths(*load(options.data, name, rows), size, sweeps)
    elif options.quick:
        batch, _ = load(options.data, "mnist_k40", 4)
        overhead(QuboBatch(batch.gram[:8, :8], batch.correlation[:, :8]), 4)
    else:
        overhead(load(options.data, "mnist_k40", 300)[0], 16)


if __name__ == "__main__":
    main()
