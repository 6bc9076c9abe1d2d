import pickle
import time
from concurrent.futures import ThreadPoolExecutor

import dimod
import numpy as np
import pytest
from dwave.embedding import verify_embedding
from dwave.embedding.chain_strength import uniform_torque_compensation
from hypothesis import given
from hypothesis import strategies as st
from minorminer import busclique

from qnbmf.annealers import DWaveAnnealer, to_bqms
from qnbmf.annealers.leap.cliques import Chip as Cliques
from qnbmf.errors import InputError
from qnbmf.qubo import QuboBatch
from qnbmf.spending import ServiceError
from qnbmf.testing import Conformance, all_codes, awkward_batch, batch_of, brute_force, problem
from tests.annealers.loopback import TOKEN, Chip


class TestThroughTheRealClient(Conformance):
    @pytest.fixture
    def annealer(self, leap):
        return DWaveAnnealer(leap.sampler())


class TestMockWithDeadQubits(Conformance):
    @pytest.fixture(params=["pegasus", "zephyr"])
    def annealer(self, request):
        return DWaveAnnealer(Chip(request.param, dead=0.03))


class TestReverse(Conformance):
    @pytest.fixture
    def annealer(self):
        return DWaveAnnealer(Chip(), reverse="relaxation")


def planted(rows, rank, seed=0):
    codes = np.random.default_rng(seed).integers(0, 2, (rows, rank))
    return codes, batch_of(np.eye(rank), codes)


def test_300_qubos_of_40_variables_take_17_calls_on_a_whole_pegasus():
    sampler, (codes, batch) = Chip(size=16), planted(300, 40)
    annealer = DWaveAnnealer(sampler, reads=2)
    estimate, solution = annealer.cost(300, 40), annealer(batch)
    assert len(sampler.calls) == solution.totals["calls"] == estimate.calls == 17
    np.testing.assert_array_equal(solution.codes, codes)


@pytest.mark.parametrize("topology", ["pegasus", "zephyr", "chimera"])
@pytest.mark.parametrize("rank", [1, 3, 4, 5, 8, 9])
def test_cliques_are_valid_and_share_no_qubit(topology, rank):
    chip = Cliques(Chip(topology, dead=0.03))
    cliques = chip.cliques(rank, 12)
    for clique in cliques:
        chains = {i: np.array(clique.qubits)[clique.owners == i].tolist() for i in range(rank)}
        assert verify_embedding(chains, dimod.to_networkx_graph(dimod.generators.ran_r(1, rank)), chip.graph)
    qubits = [qubit for clique in cliques for qubit in clique.qubits]
    assert len(qubits) == len(set(qubits))


@given(st.integers(2, 9), st.integers(0, 1000))
def test_unbroken_chains_keep_every_difference_in_energy(rank, seed):
    batch, (clique,) = awkward_batch("indefinite", rank, 1, seed), Cliques(Chip()).cliques(rank, 1)
    h, j = clique.embed(batch.gram, batch.correlation[0], 2.0)
    codes = all_codes(rank)
    spins = (2 * codes - 1)[:, clique.owners]
    embedded = spins @ h + (spins[:, clique.couplers[0]] * spins[:, clique.couplers[1]]) @ j
    logical = ((codes @ batch.gram) * codes).sum(axis=1) - 2 * codes @ batch.correlation[0]
    np.testing.assert_allclose(embedded - embedded[0], logical, atol=1e-9)
    within = np.equal(*clique.owners[clique.couplers])
    ocean = uniform_torque_compensation(to_bqms(batch)[0].change_vartype("SPIN"), prefactor=2.0)
    np.testing.assert_allclose(j[within], -ocean)


def test_each_qubo_of_a_call_fills_the_ranges_of_the_chip():
    sampler, (basis, samples) = Chip(), problem(rows=2)
    annealer = DWaveAnnealer(sampler)
    annealer(batch_of(basis, samples * [[1], [1000]]))
    ((bqm, _),) = sampler.calls
    for clique in annealer.chip.cliques(5, 2):
        h = [abs(bqm.linear[qubit]) / 4 for qubit in clique.qubits]
        j = [max(bias, -bias / 2) for (u, _), bias in bqm.quadratic.items() if u in clique.qubits]
        assert max(h + j) == pytest.approx(1)


def test_embeddings_are_searched_for_once_though_zeros_come_and_go(monkeypatch):
    searches, search = [], busclique.find_clique_embedding
    monkeypatch.setattr(busclique, "find_clique_embedding", lambda *a, **k: searches.append(a) or search(*a, **k))
    annealer, counts = DWaveAnnealer(Chip()), []
    for case in ("zero parts", "plain", "missing cells"):
        batch = awkward_batch(case, rows=23)
        np.testing.assert_allclose(annealer(batch).energies, brute_force(batch))
        counts.append(len(searches))
    assert counts[0] == counts[2] > 0


def test_a_rank_too_large_is_refused_with_the_largest_that_fits():
    sampler = Chip(dead=0.05)
    with pytest.raises(InputError, match="Rank 40 does not fit") as refusal:
        DWaveAnnealer(sampler)(planted(1, 40)[1])
    assert not sampler.calls
    largest = int(str(refusal.value).split()[-1].rstrip("."))
    assert DWaveAnnealer(sampler).cost(1, largest).calls == 1
    with pytest.raises(InputError, match=f"fits is {largest}"):
        DWaveAnnealer(sampler).cost(1, largest + 1)


class Echo:
    """Answers with the initial state, so that the answer is surely the device's own."""

    def __init__(self, flipped=()):
        self.flipped = flipped

    def sample(self, bqm, initial_state, **_):
        read = {qubit: -spin if qubit in self.flipped else spin for qubit, spin in reversed(initial_state.items())}
        return dimod.SampleSet.from_samples_bqm(read, bqm, sort_labels=False)


def test_reverse_annealing_starts_from_the_previous_codes_and_nothing_is_polished():
    sampler, (codes, batch) = Chip(substitute_sampler=Echo()), planted(7, 9)
    solution = DWaveAnnealer(sampler, reverse="previous")(batch.starting_from(1 - codes))
    np.testing.assert_array_equal(solution.codes, 1 - codes)
    keywords = sampler.calls[0][1]
    np.testing.assert_allclose(keywords["anneal_schedule"], [[0, 1], [10, 0.55], [20, 0.55], [30, 1]])
    assert keywords["reinitialize_state"]
    assert solution.means == {"chain_breaks": 0, "mock": 1}


def test_reverse_annealing_can_start_from_the_rounded_relaxation():
    batch = QuboBatch(np.eye(4), [[0.9, 0.4, 0.6, -1]], start=[[0, 1, 0, 1]])
    solution = DWaveAnnealer(Chip(substitute_sampler=Echo()), reverse="relaxation")(batch)
    assert solution.codes.tolist() == [[1, 0, 1, 0]]


def test_a_broken_chain_is_counted_and_outvoted():
    echo, (codes, batch) = Echo(), planted(1, 20)
    annealer = DWaveAnnealer(Chip(substitute_sampler=echo), reverse="previous")
    (clique,) = annealer.chip.cliques(20, 1)
    assert clique.lengths[-1] >= 3
    echo.flipped = [clique.qubits[-clique.lengths[-1]]]
    solution = annealer(batch.starting_from(codes))
    np.testing.assert_array_equal(solution.codes, codes)
    assert solution.means["chain_breaks"] == 1 / 20


def test_the_real_client_sends_reverse_anneals_and_forward_ones_without_a_start(leap):
    annealer, (codes, batch) = DWaveAnnealer(leap.sampler(), reverse="previous"), planted(2, 4)
    annealer(batch.starting_from(codes))
    annealer(batch)
    reverse, forward = (job["params"] for job in leap.solved)
    assert reverse["initial_state"].count(1) == codes.sum()
    assert forward == {"num_reads": 50}


@pytest.mark.parametrize("limit", [{"num_reads_range": [1, 20]}, {"problem_run_duration_range": [0, 19_100]}])
def test_reads_beyond_a_limit_are_spread_over_calls(leap, limit):
    leap.solver["properties"] |= limit
    annealer, batch = DWaveAnnealer(leap.sampler()), awkward_batch("plain")
    estimate, solution = annealer.cost(4, 5), annealer(batch)
    assert sorted(job["params"]["num_reads"] for job in leap.solved) == [16, 17, 17]
    np.testing.assert_allclose(solution.energies, brute_force(batch))
    assert solution.totals["access_seconds"] == pytest.approx(estimate.seconds) == 3 * 0.015 + 50 * 200e-6
    assert solution.totals["anneal_seconds"] == pytest.approx(50 * 20e-6)


def test_an_anneal_that_the_solver_cannot_run_is_refused_before_any_call(leap):
    with pytest.raises(InputError, match="1 to 2000 microseconds, not 5000"):
        DWaveAnnealer(leap.sampler(), anneal_microseconds=5000)(awkward_batch("plain"))
    assert not leap.submissions


def test_several_calls_are_in_flight(leap):
    leap.faults, (codes, batch) = ["stuck"] * 5, planted(5, 20)
    with ThreadPoolExecutor(1) as pool:
        solving = pool.submit(DWaveAnnealer(leap.sampler(), reads=2, in_flight=3, timeout=60), batch)
        while len(leap.pending) < 3 and not solving.done():
            time.sleep(0.01)
        time.sleep(0.2)  # A fourth call would arrive meanwhile.
        under_way, leap.faults = len(leap.pending), []
        leap.recover()
    assert under_way == 3
    np.testing.assert_array_equal(solving.result().codes, codes)


@pytest.mark.parametrize(("fault", "cause"), [(429, "429"), (500, "server error"), ("drop", "connection")])
def test_transient_failures_are_retried_a_bounded_number_of_times(leap, fault, cause):
    annealer, (codes, batch) = DWaveAnnealer(leap.sampler(), retries=2, cache=False), planted(2, 4)
    leap.faults = [fault] * 2
    np.testing.assert_array_equal(annealer(batch).codes, codes)
    leap.faults = [fault] * 9
    with pytest.raises(ServiceError, match=f"{cause}.*tried 3 times") as failure:
        annealer(batch)
    assert leap.submissions == 6
    assert TOKEN not in str(failure.value)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [(401, "token"), ("offline", "is offline"), ("failed", "job failed"), ("stuck", "timed out"), ("lost", "429")],
)
def test_other_failures_name_their_cause_and_the_answers_so_far_are_not_bought_again(leap, fault, cause):
    annealer = DWaveAnnealer(leap.sampler(), reads=2, in_flight=1, timeout=3 if fault == "stuck" else 60)
    codes, batch = planted(4, 20)
    leap.faults = [None, None, fault]
    with pytest.raises(ServiceError, match=f"{cause}.*answers so far are kept") as failure:
        annealer(batch)
    assert leap.submissions == 3
    assert TOKEN not in str(failure.value)
    leap.recover()
    solution = DWaveAnnealer(leap.sampler(), reads=2)(batch)
    np.testing.assert_array_equal(solution.codes, codes)
    assert len(leap.solved) == 4
    assert (solution.totals["cached"], solution.totals["calls"]) == (2, 2)


@pytest.mark.parametrize("token", ["wrong-0d9e8f", None])
def test_a_bad_or_missing_token_is_named_and_not_shown(leap, monkeypatch, tmp_path, token):
    monkeypatch.delenv("DWAVE_API_TOKEN")
    (tmp_path / "dwave.conf").write_text(f"[defaults]\ntoken = {token}" if token else "")
    with pytest.raises(ServiceError, match="valid API token") as failure:
        DWaveAnnealer()(awkward_batch("plain"))
    assert "0d9e8f" not in str(failure.value)
    assert failure.value.__context__ is None


def test_an_offline_solver_is_named_at_once(leap):
    leap.solver["status"] = "OFFLINE"
    with pytest.raises(ServiceError, match="offline"):
        DWaveAnnealer()(awkward_batch("plain"))


def test_a_connected_annealer_pickles_without_its_token(leap):
    annealer = DWaveAnnealer(solver=leap.solver["identity"]["name"], reads=3)
    annealer(awkward_batch("plain"))
    assert TOKEN.encode() not in pickle.dumps(annealer)
    assert pickle.loads(pickle.dumps(annealer)) == annealer


def test_mocks_with_other_stand_ins_share_no_cached_answers():
    from dwave.samplers import SimulatedAnnealingSampler
    from dwave.system.testing import MockDWaveSampler

    def cached(sweeps):
        settings = {"substitute_sampler": SimulatedAnnealingSampler(), "substitute_kwargs": {"num_sweeps": sweeps}}
        return DWaveAnnealer(MockDWaveSampler(**settings), reads=2)(QuboBatch([[1, 0], [0, 1]], [[1, 0]])).totals[
            "cached"
        ]

    assert [cached(sweeps) for sweeps in (5, 6, 5)] == [0, 0, 1]
