import math

import dimod
import numpy as np
import pytest
from dwave.samplers import SimulatedAnnealingSampler
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.stats import binomtest

from qnbmf.annealers import AmplifyAnnealer, DimodAnnealer, DWaveAnnealer, GreedyAnnealer, Recorded
from qnbmf.errors import InputError
from qnbmf.records import Analysis, Record
from qnbmf.records.statistics import mean_interval, median_to_solution, probability_interval, reads_to_solution
from qnbmf.testing import awkward_batch, brute_force
from tests.annealers.loopback import LocalClient
from tests.records.test_record import noise


def test_figures_follow_from_the_reads_and_brute_force(leap):
    leap.sample, batch = lambda *job: noise(*job).aggregate(), awkward_batch("plain", rank=3, rows=9)
    DWaveAnnealer(leap.sampler(), reads=120, spin_reversal_transforms=2)(batch)
    record = Record("calls.sqlite")
    analysis, all_gaps, times = Analysis(record), [], []
    for problem, optimum in zip(analysis.problems.itertuples(), brute_force(batch), strict=True):
        reads = record.sampleset(problem.Index).record
        gaps = np.repeat(reads.energy, reads.num_occurrences) - optimum
        p, interval = (gaps < 1e-9).mean(), binomtest(int((gaps < 1e-9).sum()), 120).proportion_ci()
        times.append(20e-6 * math.log(0.01) / math.log(1 - p) if p else math.inf)
        assert (problem.optimum, problem.success_probability, problem.tts99) == pytest.approx((optimum, p, times[-1]))
        assert problem.tts99_low == pytest.approx(20e-6 * math.log(0.01) / math.log(1 - interval.high))
        assert problem.mean_gap == pytest.approx(gaps.mean())
        assert problem.chain_breaks == pytest.approx(
            np.average(reads.chain_break_fraction, weights=reads.num_occurrences)
        )
        all_gaps += gaps.tolist()
    (summary,) = analysis.summary().itertuples()
    assert summary.tts99_low < summary.tts99 == pytest.approx(np.median(times))
    assert summary.tts99 < summary.tts99_high < math.inf
    assert summary.clock == "device"
    assert summary.gap_50 == pytest.approx(np.quantile(all_gaps, 0.5, method="inverted_cdf"))
    assert (summary.qubos, summary.reads, summary.proven) == (9, 1080, 1)
    success, time, *_ = analysis.figure().axes
    assert set(success.lines[0].get_xdata()) == set(analysis.problems.success_probability)
    assert time.lines[0].get_ydata() == [summary.tts99]


def test_all_solutions_of_one_request_are_one_run():
    AmplifyAnnealer(LocalClient())(awkward_batch("duplicate parts"))
    summary = Analysis(Record("calls.sqlite")).summary("annealer").loc["AmplifyAnnealer"]
    assert (summary.reads, summary.success_probability, summary.tts99) == (4, 1, 0.25)


def test_no_success_is_claimed_without_a_proof_and_nothing_is_bought():
    Recorded(GreedyAnnealer())(awkward_batch("plain"))
    analysis = Analysis(Record("calls.sqlite"), GreedyAnnealer())
    assert analysis.problems[["success_probability", "success_probability_low", "tts99"]].isna().all(axis=None)
    assert analysis.summary()[["solved", "tts99"]].isna().all(axis=None)
    assert "no proven optimum" in analysis.figure().axes[0].texts[0].get_text()
    with pytest.raises(InputError, match="no paid annealer"):
        Analysis(analysis.record, DWaveAnnealer())


@given(st.integers(1, 300).flatmap(lambda reads: st.tuples(st.integers(0, reads), st.just(reads))))
def test_the_interval_of_a_probability_is_scipys(counts):
    found = probability_interval(*(np.array([count], float) for count in counts))
    np.testing.assert_allclose(np.ravel(found), binomtest(*counts).proportion_ci(), atol=1e-9)


def test_reads_to_solution_run_from_one_to_infinity():
    np.testing.assert_allclose(reads_to_solution([0, 0.9, 0.99, 0.999, 1]), [np.inf, 2, 1, 1, 1])


POPULATIONS = {
    "all alike": stats.uniform(0.05, 1e-9),
    "even": stats.uniform(0.05, 0.4),
    "mostly hard": stats.beta(0.5, 20),
    "mostly easy": stats.beta(9, 1),
    "over decades": stats.loguniform(1e-4, 1),
    "nearly half unsolvable": stats.rv_histogram(([45, 0, 55], [0, 1e-9, 0.1, 0.11]), density=False),
}


@pytest.mark.parametrize("name", POPULATIONS)
@pytest.mark.parametrize(("qubos", "reads"), [(100, 20), (100, 1000), (1000, 20), (1000, 50), (1000, 1000)])
def test_the_interval_covers_the_true_median(name, qubos, reads):
    def cost(p):  # Harder QUBOs take longer, so the median time is that of the median probability.
        return 2 - p

    rng, middle, covered = np.random.default_rng(0), POPULATIONS[name].median(), 0
    truth = cost(middle) * max(1, math.log(0.01) / math.log(1 - middle))
    for _ in range(20):
        p = POPULATIONS[name].rvs(size=qubos, random_state=rng)
        median, low, high = median_to_solution(rng.binomial(reads, p), np.full(qubos, reads), cost(p))
        assert low <= median <= high
        covered += low <= truth <= high
    assert covered >= 18


def test_the_interval_narrows_with_more_reads_and_has_no_ends_for_few_qubos():
    rng = np.random.default_rng(0)

    def interval(qubos, reads):
        successes = rng.binomial(reads, rng.uniform(0.05, 0.45, qubos))
        return median_to_solution(successes, np.full(qubos, reads), np.ones(qubos))[1:]

    (low, high), (nearer_low, nearer_high) = interval(1000, 50), interval(1000, 1000)
    assert nearer_high / nearer_low < 1.7 < high / low < 4
    assert interval(6, 1000) == (0, math.inf)
    assert interval(7, 1000)[1] < math.inf


@given(st.lists(st.integers(0, 99), min_size=2, unique=True))
def test_the_interval_of_a_mean_is_scipys(values):
    np.testing.assert_allclose(mean_interval(values)[1:], stats.ttest_1samp(values, 0).confidence_interval(), atol=1e-9)


class Walk(dimod.RandomSampler):
    def __init__(self):
        super().__init__()
        self.properties = {"independent_reads": False}


@pytest.mark.parametrize(
    "sampler",
    [
        "qnbmf.annealers.QuboSampler",
        "dwave.samplers.TreeDecompositionSolver",
        dimod.TruncateComposite(SimulatedAnnealingSampler(), 2, aggregate=False),
        Walk(),
    ],
    ids=["ours", "tree", "the best two", "by its own word"],
)
def test_reads_that_are_not_independent_get_a_gap_and_no_success_probability(sampler):
    solution = DimodAnnealer(sampler, reads=10, record=True)(batch := awkward_batch("plain", rank=5))
    (summary,) = Analysis(Record("calls.sqlite")).summary().itertuples()
    assert np.isnan([summary.success_probability, summary.reads_to_solution, summary.tts99]).all()
    assert summary.best_gap == pytest.approx((solution.energies - brute_force(batch)).mean(), abs=1e-9)
    assert summary.solved == np.isclose(solution.energies, brute_force(batch)).mean()


def test_reverse_anneals_that_continue_each_other_are_not_independent(leap):
    batch = awkward_batch("plain", rank=5)
    DWaveAnnealer(leap.sampler(), reverse="relaxation", parameters={"reinitialize_state": False})(batch)
    assert not Record("calls.sqlite").problems.independent.any()


class Boastful(dimod.RandomSampler):
    def sample(self, bqm, num_reads=1):
        sampleset = super().sample(bqm, num_reads=num_reads)
        sampleset.info["timing"] = {"sampling_ns": 10**15}
        return sampleset


@pytest.mark.parametrize("wrapped", [False, True])
def test_a_samplers_inner_clock_is_not_believed(wrapped):
    annealer = Recorded(DimodAnnealer(Boastful())) if wrapped else DimodAnnealer(Boastful(), record=True)
    wall = annealer(awkward_batch("plain", rank=5)).seconds
    problems = Record("calls.sqlite").problems
    assert set(problems.clock) == {"wall"}
    assert 0 < problems.anneal_seconds.sum() <= wall


def test_times_of_two_clocks_are_never_pooled_and_other_qubos_are_mentioned():
    batch = awkward_batch("plain", rank=5)
    AmplifyAnnealer(LocalClient())(batch)
    Recorded(GreedyAnnealer(20))(batch)
    analysis = Analysis(Record("calls.sqlite"))
    assert analysis.summary("annealer").clock.tolist() == ["device", "wall"]
    assert analysis.summary("annealer").tts99.notna().all()
    assert analysis.summary("stage").tts99.isna().all()
    assert "clocks differ" in (figure := analysis.figure()).axes[1].texts[0].get_text()
    assert "different QUBOs" not in figure.legends[0].get_title().get_text()
    Recorded(GreedyAnnealer(20))(awkward_batch("plain", rank=4))
    assert "different QUBOs" in Analysis(Record("calls.sqlite")).figure().legends[0].get_title().get_text()
