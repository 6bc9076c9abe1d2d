import csv
import itertools
import subprocess
import sys
import unittest
from unittest import mock

import dimod
import numpy as np
import pytest
from dwave.samplers import SimulatedAnnealingSampler, TreeDecompositionSolver
from hypothesis import given, settings
from hypothesis import strategies as st

from qnbmf.annealers import DimodAnnealer, QuboSampler, to_bqms
from qnbmf.annealers.kernels.convex import Convex
from qnbmf.errors import InputError
from qnbmf.qubo import QuboBatch
from qnbmf.testing import Conformance, batch_of, brute_force, problem


@dimod.testing.load_sampler_bqm_tests(QuboSampler)
class TestDimodsOwnTests(unittest.TestCase):
    def test_the_interface(self):
        dimod.testing.assert_sampler_api(QuboSampler())


class TestAsAnAnnealer(Conformance):
    @pytest.fixture
    def annealer(self):
        return DimodAnnealer(QuboSampler(), reads=2)


def random_model(size, vartype, kind, density, seed):
    rng = np.random.default_rng(seed)
    matrix = {
        "real": rng.normal(size=(size, size)),
        "ties": rng.integers(-1, 2, (size, size)),
        "no fields": rng.choice([-1, 1], (size, size)) * (1 - np.eye(size)),
        "many scales": rng.normal(size=(size, size)) * 10.0 ** rng.integers(-4, 5, (size, size)),
        "tiny": 1e-30 * rng.normal(size=(size, size)),
    }[kind] * (rng.random((size, size)) < density)
    bqm = dimod.BQM(matrix.diagonal(), np.triu(matrix, 1), 0.0, vartype)
    return bqm.relabel_variables({i: [f"x{i}", (i, "y"), -i][i % 3] for i in range(size)})


KINDS = ["real", "ties", "no fields", "many scales", "tiny"]


@settings(max_examples=80)
@given(
    st.integers(1, 16),
    st.sampled_from(["SPIN", "BINARY"]),
    st.sampled_from(KINDS),
    st.sampled_from([0, 0.2, 1]),
    st.sampled_from([1, 2, 7, 100, 3000]),
    st.integers(0, 999),
)
def test_the_lowest_states_are_those_of_dimods_exact_solver(size, vartype, kind, density, reads, seed):
    bqm = random_model(size, vartype, kind, density, seed)
    found, every = QuboSampler().sample(bqm, num_reads=reads), np.sort(dimod.ExactSolver().sample(bqm).record.energy)
    np.testing.assert_allclose(found.record.energy, every[:reads], rtol=0, atol=1e-11 * np.abs(every).max())
    assert len(found.aggregate()) == len(found)
    assert found.info["proven"] is True


def test_all_states_of_sixteen_variables_can_be_listed():
    found = QuboSampler().sample(random_model(16, "SPIN", "real", 1, 0), num_reads=10**9)
    assert len(np.unique(found.record.sample, axis=0)) == 2**16
    assert found.info["proven"]


@given(st.sampled_from(KINDS), st.sampled_from([0, 1, 30, 300]), st.sampled_from([1, 20]), st.integers(0, 999))
def test_a_small_budget_gives_distinct_states_and_no_false_proof(kind, nodes, reads, seed):
    bqm = random_model(12, "SPIN", kind, 0.5, seed)
    found = QuboSampler().sample(bqm, num_reads=reads, nodes=nodes, num_sweeps=1)
    every = np.sort(dimod.ExactSolver().sample(bqm).record.energy)
    assert len(found.aggregate()) == reads
    if found.info["proven"]:
        np.testing.assert_allclose(found.record.energy, every[:reads], rtol=0, atol=1e-11 * np.abs(every).max())


def test_a_spin_glass_on_a_strip_reaches_the_ground_state_of_dynamic_programming():
    rng, sites = np.random.default_rng(0), [(x, y) for x in range(30) for y in range(6)]
    bonds = [((x, y), other) for x, y in sites for other in [(x + 1, y), (x, y + 1)] if other in sites]
    bqm = dimod.BQM({}, {bond: rng.choice([-1, 1]) for bond in bonds}, 0, "SPIN")
    found = QuboSampler().sample(bqm, num_reads=5)
    assert found.first.energy == TreeDecompositionSolver().sample(bqm, elimination_order=sites).first.energy
    assert (len(found.aggregate()), found.info["proven"]) == (5, False)


@pytest.mark.parametrize(("size", "density"), [(170, 1), (1100, 0.004)])
def test_large_models_are_solved_as_well_as_by_annealing_and_the_seed_repeats(size, density):
    bqm = random_model(size, "SPIN", "real", density, 0)
    found = QuboSampler().sample(bqm, seed=5)
    assert found.first.energy <= SimulatedAnnealingSampler().sample(bqm, num_reads=5, seed=0).first.energy + 1e-9
    assert found == QuboSampler().sample(bqm, seed=5)


@pytest.mark.parametrize("seed", range(3))
def test_a_tour_under_a_high_penalty_is_the_shortest_of_all_permutations(seed):
    places, same, every = np.random.default_rng(seed).random((9, 2)), np.eye(9), np.ones((9, 9))
    distances = np.linalg.norm(places[:, None] - places, axis=2)
    one_each = np.kron(same, every) + np.kron(every, same) - 4 * np.eye(81)
    bqm = dimod.BQM(np.kron(distances, np.roll(same, 1, axis=1)) + 1000 * one_each, "BINARY")
    tours = np.array([(0, *rest, 0) for rest in itertools.permutations(range(1, 9))])
    shortest = distances[tours[:, :-1], tours[:, 1:]].sum(axis=1).min()
    assert QuboSampler().sample(bqm).first.energy + 18 * 1000 == pytest.approx(shortest)


def test_numbers_are_split_as_evenly_as_their_sum_allows():
    numbers = np.random.default_rng(0).integers(1, 10**5, 150)
    spins = QuboSampler().sample(dimod.BQM(np.outer(numbers, numbers), "SPIN")).record.sample[0]
    assert abs(spins @ numbers) == numbers.sum() % 2


def test_the_work_on_the_couplings_is_reused_until_they_change():
    batch, sampler = batch_of(*problem(rank=10, rows=5)), QuboSampler()
    bqms = to_bqms(batch)
    with mock.patch.object(Convex, "of", wraps=Convex.of) as prepare:
        np.testing.assert_allclose([sampler.sample(bqm).first.energy for bqm in bqms], brute_force(batch))
        assert prepare.call_count == 1
        bqms[-1].add_quadratic(0, 1, -50)
        assert sampler.sample(bqms[-1]).first == dimod.ExactSolver().sample(bqms[-1]).first
        assert prepare.call_count == 2


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"num_reads": 0}, "at least 1"),
        ({"num_reads": 2.5}, "whole number"),
        ({"num_reads": 10**9}, "at most 83,886"),
        ({"beta_range": (1, 2)}, "does not take beta_range"),
    ],
)
def test_bad_settings_are_refused(options, complaint):
    with pytest.raises(InputError, match=complaint):
        QuboSampler().sample(dimod.BQM(50, "SPIN"), **options)


def test_a_bias_that_is_no_number_is_refused():
    with pytest.raises(InputError, match="holds nan"):
        QuboSampler().sample_ising({"a": float("nan")}, {})


def test_the_annealers_import_without_dimod_numba_or_lightning():
    script = (
        "import sys, qnbmf.annealers; print([name for name in ('dimod', 'numba', 'lightning') if name in sys.modules])"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "[]\n"


@pytest.mark.parametrize("name", ["mnist_k40", "faces_k35"])
def test_real_h_steps_are_proven_one_model_at_a_time(real_data, name):
    arrays, sampler = np.load(real_data / "qubo" / f"{name}.npz"), QuboSampler()
    found = [sampler.sample(bqm) for bqm in to_bqms(QuboBatch(arrays["gram"], arrays["correlation"], arrays["offset"]))]
    np.testing.assert_allclose([one.first.energy for one in found], arrays["optimum"], rtol=0, atol=1e-6)
    assert all(one.info["proven"] for one in found)


def test_every_beasley_problem_reaches_its_best_known_value(real_data):
    with (real_data / "qubo" / "best_known.csv").open() as file:
        best = {row[0]: float(row[-1]) for row in list(csv.reader(file))[1:]}
    found = {}
    for path in (real_data / "qubo" / "beasley").iterdir():
        size = int(path.read_text().split()[0])
        i, j, q = np.loadtxt(path, skiprows=1, dtype=int, unpack=True)
        matrix = np.zeros((size, size))
        matrix[i - 1, j - 1] = matrix[j - 1, i - 1] = q
        found[f"beasley/{path.name}"] = QuboSampler().sample(dimod.BQM(matrix, "BINARY")).first.energy
    assert len(found) == 30
    assert found == {name: best[name] for name in found}
