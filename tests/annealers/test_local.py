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


def test_a_small_budget_leaves_hard_rows_unproven():
    batch = batch_of(*problem(rank=24, rows=16, features=8))
    assert not AutoAnnealer(nodes=50, width=0)(batch).proven.any()


def test_many_zero_parts_do_not_stall_the_proof():
    basis, samples = problem(rank=8)
    solution = AutoAnnealer()(batch_of(np.vstack([np.zeros((60, 9)), basis]), samples))
    assert not solution.codes[:, :60].any()
    np.testing.assert_allclose(solution.energies, brute_force(batch_of(basis, samples)))
    assert ExactSolver()(batch_of(np.vstack([np.zeros((60, 9)), basis]), samples)).proven.all()


@each_annealer
@pytest.mark.parametrize(("case", "rank"), [("few features", 22), ("missing cells", 22), ("missing cells", 28)])
def test_a_code_depends_on_neither_its_batch_nor_the_threads(annealer, case, rank):
    batch = awkward_batch(case, rank, rows=150)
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
    ("name", "width", "fraction"),
    [("mnist_k40", 256, 0.998), ("faces_k35", 256, 0.998), ("mnist_k100", 256, 0.998), ("faces_k72", 3000, 0.99)],
)
def test_real_h_steps_reach_the_known_optimum(real_data, name, width, fraction):
    arrays = np.load(real_data / "qubo" / f"{name}.npz")
    solution = AutoAnnealer(width=width)(QuboBatch(arrays["gram"], arrays["correlation"], arrays["offset"]))
    reached = solution.energies <= arrays["optimum"] + 1e-7
    assert reached.mean() >= fraction
    assert reached[solution.proven].all()


def by_beams(batch, width=256, window=96):
    """Solve a batch as the default solves one of a higher rank."""
    with mock.patch.multiple(stages, _SMALL_RANK=0, _FIRST_WINDOW=window // 2, _WINDOW=window):
        return AutoAnnealer(width=width, reads=0)(batch)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("rank", [2, 9, 13])
def test_beams_reach_the_brute_force_minimum(case, rank):
    batch = awkward_batch(case, rank, rows=19, seed=rank)
    solution = by_beams(batch, width=4096)
    np.testing.assert_allclose(solution.energies, brute_force(batch), rtol=1e-6, atol=tolerance(batch))
    assert solution.proven.mean() > 0.8 or case != "plain"


@given(st.sampled_from(CASES), st.integers(1, 12), st.integers(0, 9), st.sampled_from([4, 10, 96]), st.integers(0, 999))
def test_beams_never_lose_the_start_and_prove_only_optima(case, rank, width, window, seed):
    batch = awkward_batch(case, rank, rows=19, seed=seed)
    batch = batch.starting_from(np.random.default_rng(seed).integers(0, 2, (19, batch.rank)))
    solution = by_beams(batch, width, window)
    assert (solution.energies <= brute_force(batch) + tolerance(batch))[solution.proven].all()
    assert (solution.energies <= batch.energies(batch.start) + tolerance(batch)).all()


@given(st.integers(0, 999), st.sampled_from([1e-40, 1, 1e40]), st.sampled_from([0, 2, 20]))
def test_what_float32_cannot_tell_apart_is_never_proven_wrongly(seed, scale, decades):
    rng, (basis, _) = np.random.default_rng(seed), problem(rank=10, features=20, seed=seed)
    basis[1] = basis[0] * (1 + 1e-8 * rng.normal(size=20))
    basis *= scale * 10 ** rng.uniform(-decades, 0, (10, 1))
    batch = batch_of(basis, rng.uniform(-0.2, 1.2, (40, 10)) @ basis)
    solution, rounding = by_beams(batch, width=4096), 1e-4 * tolerance(batch)
    assert (solution.energies <= brute_force(batch) + rounding)[solution.proven].all()
    assert (solution.energies <= brute_force(batch) + 1e-5 * np.abs(batch.gram).max()).all()


@pytest.mark.parametrize(("rank", "features"), [(33, 40), (64, 120), (90, 400)])
def test_beams_reach_the_optima_that_the_exact_search_proves(rank, features):
    rng = np.random.default_rng(rank)
    basis = rng.random((rank, features)) * (rng.random((rank, features)) < 0.3)
    batch = batch_of(basis, rng.uniform(-1, 1.5, (20, rank)).clip(0, 1) @ basis)
    exact = ExactSolver()(batch)
    assert exact.proven.all()
    np.testing.assert_allclose(AutoAnnealer()(batch).energies, exact.energies)


def test_parts_of_very_unequal_sizes_do_not_crowd_the_beam():
    rng = np.random.default_rng(0)
    basis = rng.random((60, 90)) * (rng.random((60, 90)) < 0.3) * 10 ** rng.uniform(-1.5, 0, (60, 1))
    batch = batch_of(basis, rng.random((30, 60)) @ basis + 0.05 * rng.normal(size=(30, 90)))
    assert AutoAnnealer()(batch).energies.mean() < 1.005 * ExactSolver(nodes=10**6)(batch).energies.mean()


def test_more_nodes_than_the_default_ask_for_proofs():
    batch = batch_of(*problem(rank=110, rows=4, features=400))
    assert not AutoAnnealer()(batch).proven.any()
    assert AutoAnnealer(nodes=200_000)(batch).proven.all()


def test_planted_codes_of_a_high_rank_come_back_and_can_be_proven():
    rng = np.random.default_rng(0)
    basis = rng.random((300, 600)) * (rng.random((300, 600)) < 0.1)
    planted = rng.random((3, 300)) < [[0.05], [0.2], [0.5]]
    batch = batch_of(basis, planted @ basis)
    np.testing.assert_array_equal(AutoAnnealer()(batch).codes, planted)
    assert ExactSolver()(batch).proven.all()


@pytest.mark.parametrize("annealer", [AutoAnnealer(), AutoAnnealer(width=0, reads=0)], ids=repr)
def test_a_few_of_many_signed_parts_come_back_from_fewer_features(annealer):
    rng = np.random.default_rng(0)
    basis, planted = rng.normal(size=(400, 128)), rng.random((16, 400)) < 0.04
    samples = planted @ basis + 0.3 * rng.normal(size=(16, 128))
    np.testing.assert_array_equal(annealer(batch_of(basis, samples)).codes, planted)


@pytest.mark.parametrize("case", ["few features", "missing cells"])
def test_windows_depend_on_neither_the_batch_nor_the_threads_nor_the_unit(case):
    batch, annealer = awkward_batch(case, rank=130, rows=37), AutoAnnealer(width=600)
    batch = QuboBatch(batch.gram, 0.7 * batch.correlation)
    whole = annealer(batch).codes
    np.testing.assert_array_equal(annealer(batch[3:4]).codes, whole[3:4])
    np.testing.assert_array_equal(annealer(QuboBatch(3.7 * batch.gram, 3.7 * batch.correlation)).codes, whole)
    torch.set_num_threads(3)
    np.testing.assert_array_equal(annealer(batch[::-1]).codes, whole[::-1])


def test_a_batch_may_mix_definite_and_indefinite_rows():
    own, general = awkward_batch("missing cells", rank=30), awkward_batch("indefinite", rank=30, rows=1)
    batch = QuboBatch(np.vstack([own.gram, general.gram[None]]), np.vstack([own.correlation, general.correlation]))
    np.testing.assert_allclose(AutoAnnealer()(batch).energies, ExactSolver()(batch).energies)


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
