from unittest import mock

import numpy as np
import pytest
import torch
from dwave.samplers import SimulatedAnnealingSampler
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import lsq_linear
from scipy.stats import ks_2samp

from qnbmf.annealers import stages, to_bqms
from qnbmf.annealers.kernels.convex import Convex
from qnbmf.annealers.local import AutoAnnealer, ExactSolver, GreedyAnnealer, SimulatedAnnealer, relax
from qnbmf.errors import InputError
from qnbmf.qubo import QuboBatch
from qnbmf.testing import CASES, Conformance, awkward_batch, batch_of, brute_force, problem, tolerance

# One node leaves every row to the beam search.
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


def with_nearly_optimal_starts(rank, rows, seed, scale=1.0):
    """Return an H step whose parts overlap little, so that a good start fixes variables. One part is zero."""
    rng = np.random.default_rng(seed)
    basis = rng.normal(size=(rank, 4 * rank)) * rng.uniform(0.2, 2, (rank, 1)) * scale
    basis[seed % rank] = 0
    batch = batch_of(basis, rng.uniform(-0.3, 1.3, (rows, rank)) @ basis)
    assert len(Convex.of(batch.gram).for_good_starts().curvatures) == rank
    return batch.starting_from(ExactSolver()(batch).codes ^ (rng.random((rows, rank)) < 0.04))


@given(st.integers(0, 999), st.sampled_from([1e-30, 1, 1e30]), st.sampled_from([1, 100_000]))
def test_variables_that_a_good_start_fixes_never_hide_the_optimum(seed, scale, nodes):
    batch = with_nearly_optimal_starts(16, 11, seed, scale)
    solution = AutoAnnealer(nodes, width=0, reads=0)(batch)
    assert solution.proven.all() or nodes == 1
    np.testing.assert_allclose(solution.energies[solution.proven], brute_force(batch)[solution.proven], rtol=1e-6)
    assert (solution.energies <= batch.energies(batch.start) * (1 + 1e-6)).all()


def test_with_variables_fixed_a_code_does_not_depend_on_its_batch():
    batch, annealer = with_nearly_optimal_starts(40, 30, seed=0), AutoAnnealer(nodes=60, width=0, reads=0)
    whole, alone = annealer(batch), [annealer(batch[row : row + 1]) for row in range(30)]
    assert 0 < whole.proven.mean() < 1
    np.testing.assert_array_equal([own.codes[0] for own in alone], whole.codes)
    np.testing.assert_array_equal([own.proven[0] for own in alone], whole.proven)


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
    batch = awkward_batch(case, rank=22, rows=150)
    whole = annealer(batch).codes
    np.testing.assert_array_equal([annealer(batch[row : row + 1]).codes[0] for row in range(9)], whole[:9])
    torch.set_num_threads(3)
    np.testing.assert_array_equal(annealer(batch[np.arange(150)[::-1].copy()]).codes, whole[::-1])


@pytest.mark.parametrize("annealer", [annealer for annealer in ANNEALERS if annealer.never_worse], ids=repr)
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
    ("name", "fraction"), [("mnist_k40", 1), ("faces_k35", 1), ("mnist_k100", 1), ("faces_k72", 0.99)]
)
def test_real_h_steps_reach_the_known_optimum(real_data, name, fraction):
    arrays = np.load(real_data / "qubo" / f"{name}.npz")
    solution = AutoAnnealer()(QuboBatch(arrays["gram"], arrays["correlation"], arrays["offset"]))
    reached = solution.energies <= arrays["optimum"] + 1e-7
    assert reached.mean() >= fraction
    assert reached[solution.proven].all()


@given(st.sampled_from(CASES), st.integers(7, 12), st.integers(0, 999), st.booleans())
def test_windows_never_lose_the_start_and_prove_only_optima(case, rank, seed, warm):
    batch = awkward_batch(case, rank, rows=9, seed=seed)
    batch = batch.starting_from(warm * np.random.default_rng(seed).integers(0, 2, (9, batch.rank)))
    with mock.patch.multiple(stages, WHOLE_RANK=6, _WINDOW=5, _WINDOW_ROWS=4):
        solution, exact = AutoAnnealer(reads=0)(batch), ExactSolver()(batch)
    optimum = brute_force(batch) + tolerance(batch)
    assert (solution.energies <= optimum)[solution.proven].all()
    assert (solution.energies <= batch.energies(batch.start) + tolerance(batch)).all()
    assert exact.proven.all()
    assert (exact.energies <= optimum).all()


@pytest.mark.parametrize(("density", "prover"), [(0.05, AutoAnnealer()), (0.5, ExactSolver())], ids=repr)
def test_planted_codes_of_a_high_rank_come_back_and_can_be_proven(density, prover):
    rng = np.random.default_rng(0)
    basis, planted = rng.random((300, 600)) * (rng.random((300, 600)) < 0.1), rng.random((3, 300)) < density
    batch = batch_of(basis, planted @ basis)
    np.testing.assert_array_equal(AutoAnnealer()(batch).codes, planted)
    assert prover(batch).proven.all()


def test_windows_depend_on_neither_the_batch_nor_the_threads():
    batch = awkward_batch("few features", rank=170, rows=10)
    annealer = AutoAnnealer(nodes=3000, width=48)
    whole = annealer(batch).codes
    np.testing.assert_array_equal(annealer(batch[3:4]).codes, whole[3:4])
    torch.set_num_threads(3)
    np.testing.assert_array_equal(annealer(batch[::-1]).codes, whole[::-1])


def test_h_steps_that_have_lost_their_diagonal_are_still_proven():
    batch = batch_of(*problem(rank=36, rows=8, features=40))
    solution = AutoAnnealer(width=0, reads=0)(QuboBatch.from_bqms(to_bqms(batch)))
    assert solution.proven.all()
    np.testing.assert_allclose(solution.energies, ExactSolver()(batch).energies)


@pytest.mark.parametrize(("sweeps", "betas"), [(3, (0.05, 2.0)), (30, (0.1, 0.5)), (10, None)])
def test_annealing_matches_dwave_samplers_in_distribution(sweeps, betas):
    batch = QuboBatch.from_qubo(np.triu(np.random.default_rng(0).normal(size=(60, 60))))
    ours = [SimulatedAnnealer(1, sweeps, seed, betas)(batch).energies[0] for seed in range(400)]
    hot = np.sqrt((batch.gram**2).sum(axis=1).mean()) / 2
    schedule = {"num_sweeps": sweeps, "beta_range": betas or (1 / hot, 200 / hot)}
    theirs = SimulatedAnnealingSampler().sample(to_bqms(batch)[0], num_reads=2000, seed=0, **schedule).record.energy
    assert len(set(ours)) > 10
    assert ks_2samp(np.round(ours, 6), theirs.round(6)).pvalue > 0.01


def test_annealing_ignores_the_start_and_leaves_zero_parts_off():
    batch, annealer = awkward_batch("zero parts", rank=24), SimulatedAnnealer(reads=1, sweeps=2)
    codes = annealer(batch).codes
    np.testing.assert_array_equal(annealer(batch.starting_from(ExactSolver()(batch).codes)).codes, codes)
    assert not codes[:, ::2].any()


@pytest.mark.parametrize("betas", [(0, 1), (1, float("nan")), (1, 2, 3)])
def test_an_impossible_schedule_is_refused(betas):
    with pytest.raises(InputError, match="beta_range"):
        SimulatedAnnealer(beta_range=betas)
