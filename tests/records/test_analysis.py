import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from qnbmf.annealers import AmplifyAnnealer, DWaveAnnealer, GreedyAnnealer, Recorded
from qnbmf.errors import InputError
from qnbmf.records import Analysis, Record
from qnbmf.records.statistics import median_to_solution, probability_interval, reads_to_solution
from qnbmf.testing import awkward_batch, brute_force
from tests.annealers.loopback import LocalClient
from tests.records.test_record import noise


def test_figures_follow_from_the_reads_and_brute_force(leap):
    leap.sample, batch = lambda *job: noise(*job).aggregate(), awkward_batch("plain", rank=5, rows=5)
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
    assert summary.gap_50 == pytest.approx(np.quantile(all_gaps, 0.5, method="inverted_cdf"))
    assert (summary.qubos, summary.reads, summary.proven) == (5, 600, 1)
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


def test_the_interval_of_the_median_holds_the_true_one():
    rng, truth, held = np.random.default_rng(0), math.log(0.01) / math.log(1 - 0.25), []
    for _ in range(40):
        successes = rng.binomial(50, rng.uniform(0.05, 0.45, 30))
        _, low, high = median_to_solution(successes, np.full(30, 50), np.ones(30))
        held.append(low <= truth <= high < 3 * low)
    assert np.mean(held) >= 0.9
