import csv

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import lsq_linear

from qnbmf.annealers.local import AutoAnnealer, ExactSolver, GreedyAnnealer, SimulatedAnnealer, relax
from qnbmf.errors import InputError
from qnbmf.qubo import QuboBatch
from qnbmf.testing import CASES, Conformance, awkward_batch, batch_of, brute_force, problem, tolerance

# One node leaves every row to the beam search and the anneals.
ANNEALERS = [AutoAnnealer(), AutoAnnealer(nodes=1), ExactSolver(), SimulatedAnnealer(), GreedyAnnealer(patience=30)]
each_annealer = pytest.mark.parametrize("annealer", ANNEALERS, ids=repr)


class TestLocalAnnealers(Conformance):
    @pytest.fixture(params=ANNEALERS, ids=repr)
    def annealer(self, request):
        return request.param


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("rank", [2, 7, 8, 11, 14])
def test_the_default_proves_the_brute_force_minimum(case, rank):
    batch = awkward_batch(case, rank, rows=11, seed=rank)
    solution = AutoAnnealer()(batch)
    np.testing.assert_allclose(solution.energies, brute_force(batch), rtol=0, atol=tolerance(batch))
    assert solution.proven.all()


@given(st.sampled_from(CASES), st.integers(1, 12), st.integers(0, 60), st.sampled_from([0, 1, 3]), st.integers(0, 999))
def test_a_proven_row_is_optimal_whatever_the_budget(case, rank, nodes, width, seed):
    batch = awkward_batch(case, rank, rows=9, seed=seed)
    batch = batch.starting_from(np.random.default_rng(seed).integers(0, 2, (9, batch.rank)))
    solution = AutoAnnealer(nodes, width, reads=0)(batch)
    assert (solution.energies <= brute_force(batch) + tolerance(batch))[solution.proven].all()
    assert (solution.energies <= batch.energies(batch.start) + tolerance(batch)).all()


def test_a_small_budget_leaves_hard_rows_unproven():
    batch = batch_of(*problem(rank=40, rows=16, features=12))
    assert not AutoAnnealer(nodes=50, width=0)(batch).proven.any()


def test_many_zero_parts_do_not_stall_the_proof():
    basis, samples = problem(rank=8)
    solution = AutoAnnealer()(batch_of(np.vstack([np.zeros((60, 9)), basis]), samples))
    assert solution.proven.all()
    assert not solution.codes[:, :60].any()
    np.testing.assert_allclose(solution.energies, brute_force(batch_of(basis, samples)))


@each_annealer
@pytest.mark.parametrize("case", ["few features", "missing cells"])
def test_a_code_depends_on_neither_its_batch_nor_the_threads(annealer, case):
    batch, threads = awkward_batch(case, rank=22, rows=150), torch.get_num_threads()
    whole = annealer(batch).codes
    np.testing.assert_array_equal([annealer(batch[row : row + 1]).codes[0] for row in range(9)], whole[:9])
    torch.set_num_threads(3)
    try:
        np.testing.assert_array_equal(annealer(batch[np.arange(150)[::-1].copy()]).codes, whole[::-1])
    finally:
        torch.set_num_threads(threads)


@each_annealer
def test_an_optimal_start_is_not_lost(annealer):
    batch = batch_of(*problem(rank=24, rows=6, features=30))
    best = ExactSolver()(batch)
    np.testing.assert_allclose(annealer(batch.starting_from(best.codes)).energies, best.energies)


def test_no_single_flip_improves_a_greedy_code():
    batch = batch_of(*problem(rank=19, rows=20, features=30))
    solution = GreedyAnnealer()(batch)
    for flip in np.eye(19, dtype=np.uint8):
        assert (batch.energies(solution.codes ^ flip) >= solution.energies - 1e-9).all()


def test_the_relaxation_is_near_bounded_least_squares():
    basis, samples = problem(rank=6, rows=10, features=40)
    expected = [lsq_linear(basis.T, 0.8 * sample, bounds=(0, 1)).x for sample in samples]
    np.testing.assert_allclose(relax(batch_of(basis, 0.8 * samples)), expected, atol=0.03)


@pytest.mark.parametrize("settings", [{"reads": 0}, {"sweeps": -1}])
def test_no_effort_is_refused(settings):
    with pytest.raises(InputError, match="must be at least 1"):
        SimulatedAnnealer(**settings)


@pytest.mark.parametrize(
    ("name", "share"), [("mnist_k40", 1), ("faces_k35", 1), ("mnist_k100", 1), ("faces_k72", 0.95)]
)
def test_real_h_steps_reach_the_known_optimum(real_data, name, share):
    arrays = np.load(real_data / "qubo" / f"{name}.npz")
    solution = AutoAnnealer()(QuboBatch(arrays["gram"], arrays["correlation"], arrays["offset"]))
    reached = solution.energies <= arrays["optimum"] + 1e-7
    assert reached.mean() >= share
    assert reached[solution.proven].all()


def test_annealing_reaches_the_best_known_value_of_every_beasley_problem(real_data):
    with (real_data / "qubo" / "best_known.csv").open() as file:
        best = {row[0]: float(row[-1]) for row in list(csv.reader(file))[1:]}
    found = {}
    for path in (real_data / "qubo" / "beasley").iterdir():
        size = int(path.read_text().split()[0])
        i, j, q = np.loadtxt(path, skiprows=1, dtype=int, unpack=True)
        matrix = np.zeros((size, size))
        matrix[i - 1, j - 1] = matrix[j - 1, i - 1] = q
        solution = SimulatedAnnealer(reads=100, sweeps=300)(QuboBatch(matrix, np.zeros((1, size))))
        found[f"beasley/{path.name}"] = solution.energies[0]
    assert len(found) == 30
    assert found == {name: best[name] for name in found}
