import sys

import dimod
import numpy as np
import openjij
import pytest
from dwave.samplers import SimulatedAnnealingSampler
from dwave.system import EmbeddingComposite, LeapHybridSampler
from hypothesis import given
from hypothesis import strategies as st

from qnbmf.annealers import (
    AmplifyAnnealer,
    Audited,
    DimodAnnealer,
    DWaveAnnealer,
    GreedyAnnealer,
    GurobiSolver,
    Polished,
    PyQUBOAnnealer,
    Recorded,
    to_bqms,
)
from qnbmf.errors import DryRun, InputError, MissingExtraError
from qnbmf.qubo import QuboBatch, Solution
from qnbmf.spending import BudgetExceeded, Cost, ServiceError
from qnbmf.testing import CASES, Conformance, all_codes, awkward_batch, batch_of, brute_force, problem
from tests.annealers.loopback import Chip


class Unruly(dimod.Sampler):
    """Answers in spins, with variables and samples out of order, without those in `omitted` or without terms."""

    parameters = properties = {}  # noqa: RUF012

    def __init__(self, omitted=()):
        self.omitted = omitted

    def sample(self, bqm):
        rng = np.random.default_rng(0)
        found = dimod.ExactSolver().sample(bqm).truncate(5)
        used = [v for v in bqm.variables if (bqm.linear[v] or any(bqm.adj[v].values())) and v not in self.omitted]
        order = rng.permutation(used).tolist()
        spins = [[2 * sample[v] - 1 for v in order] for sample in found.samples()][::-1]
        return dimod.SampleSet.from_samples((spins, order), "SPIN", energy=range(len(spins)), sort_labels=False)


ANNEALERS = {
    "SA": lambda: DimodAnnealer(SimulatedAnnealingSampler()),
    "tabu": lambda: DimodAnnealer("dwave.samplers.TabuSampler", 10, {"timeout": None, "num_restarts": 1}),
    "OpenJij": lambda: DimodAnnealer(openjij.SASampler()),
    "unruly": lambda: DimodAnnealer(Unruly()),
    "paid": lambda: DimodAnnealer(Unruly(), paid=True),
    "PyQUBO": lambda: pytest.importorskip("pyqubo") and PyQUBOAnnealer(sweeps=100),
    "Gurobi": GurobiSolver,
    "polished": lambda: Polished(GurobiSolver()),
    "recorded": lambda: Recorded(GreedyAnnealer(20), reads=2),
    "audited": lambda: Audited(DimodAnnealer(Unruly())),
}


class TestSamplers(Conformance):
    @pytest.fixture(params=ANNEALERS)
    def annealer(self, request):
        return ANNEALERS[request.param]()


@given(st.sampled_from(CASES), st.integers(0, 1000))
def test_exported_models_give_every_code_its_energy(case, seed):
    batch = awkward_batch(case, seed=seed)
    codes, bqms = all_codes(batch.rank), to_bqms(batch)
    expected = np.array([batch.energies(np.tile(code, (len(batch), 1))) for code in codes]).T
    found = [bqm.energies((codes, range(batch.rank))) for bqm in bqms]
    np.testing.assert_allclose(found, expected, atol=1e-12 * np.abs(expected).max())


def test_omitting_a_variable_that_has_terms_is_an_error():
    with pytest.raises(ServiceError, match="lacks a variable"):
        DimodAnnealer(Unruly(omitted=[2]))(awkward_batch("plain"))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: DimodAnnealer(SimulatedAnnealingSampler(), parameters={"sweeps": 5}), "not take sweeps.*num_sweeps"),
        (lambda: DimodAnnealer(Unruly(), parameters={"num_reads": 5}), "`reads`"),
        (lambda: DimodAnnealer("dwave.samplers.Tabu"), "not found"),
        (lambda: DimodAnnealer("pathlib.Path"), "not a class of dimod samplers"),
        (lambda: DimodAnnealer(Unruly), "must be a dimod sampler"),
        (lambda: DWaveAnnealer(Unruly()), "Give it to DimodAnnealer"),
        (lambda: DWaveAnnealer(EmbeddingComposite(Chip())), "embeds by itself"),
        (lambda: DWaveAnnealer(reverse="yes"), "relaxation"),
        (lambda: DWaveAnnealer(budget=float("nan")), "budget"),
        (lambda: AmplifyAnnealer("a token"), "not a str"),
        (lambda: Audited(GurobiSolver(), DWaveAnnealer()), "proves optima"),
    ],
)
def test_bad_settings_are_refused(make, message):
    with pytest.raises(InputError, match=message):
        make()(awkward_batch("plain"))


@pytest.mark.parametrize(
    ("annealer", "module", "extra"),
    [
        (DWaveAnnealer(), "dimod", "dwave"),
        (DimodAnnealer("dwave.samplers.TabuSampler"), "dimod", "dwave"),
        (PyQUBOAnnealer(), "pyqubo", "dwave"),
        (AmplifyAnnealer(), "amplify", "amplify"),
        (GurobiSolver(), "gurobipy", "gurobi"),
    ],
)
def test_a_missing_extra_names_its_install_command(monkeypatch, annealer, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(MissingExtraError, match=rf"pip install .*\[{extra}\]"):
        annealer(awkward_batch("plain"))


@pytest.mark.parametrize(
    "make",
    [
        lambda seed: DimodAnnealer(SimulatedAnnealingSampler(), 1, {"num_sweeps": 1}, seed=seed),
        lambda seed: pytest.importorskip("pyqubo") and PyQUBOAnnealer(1, 1, seed),
    ],
)
def test_seeds_decide_the_answers_of_local_samplers(make):
    batch = batch_of(*problem(rank=20, features=30))
    first, again, other = (make(seed)(batch).codes.tolist() for seed in (0, 0, 1))
    assert first == again != other


def test_local_samplers_are_free_and_leave_no_cache(tmp_path, capsys):
    DimodAnnealer(EmbeddingComposite(Chip()), budget=0)(awkward_batch("plain"))
    assert not capsys.readouterr().err
    assert not (tmp_path / ".cache").exists()


def test_a_qpu_inside_composites_is_paid_work(leap):
    sampler, batch = dimod.TruncateComposite(EmbeddingComposite(leap.sampler()), 5), awkward_batch("plain")
    with pytest.raises(DryRun):
        DimodAnnealer(sampler, dry_run=True)(batch)
    with pytest.raises(BudgetExceeded):
        DimodAnnealer(sampler, budget=0.04)(batch)
    assert len(leap.solved) == 2
    solution = DimodAnnealer(sampler)(batch)
    assert len(leap.solved) == 4
    np.testing.assert_allclose(solution.energies, brute_force(batch))
    assert solution.totals["access_seconds"] == pytest.approx(2 * 0.017)


class Hybrid(LeapHybridSampler):
    """Leap's hybrid sampler with neither a client nor a solver."""

    properties = {"minimum_time_limit": [[1, 3.0], [1024, 3.0]]}  # noqa: RUF012
    parameters = {"time_limit": []}  # noqa: RUF012
    client = solver = None

    def __init__(self):
        pass

    def sample(self, bqm, time_limit=None):
        found = dimod.ExactSolver().sample(bqm)
        found.info.update(charge_time=2_990_000, run_time=2_900_000)
        return found


def test_a_hybrid_solver_is_paid_for_its_time_limit():
    assert DimodAnnealer(Hybrid(), parameters={"time_limit": 5}).cost(4, 5) == Cost(4, 4, 20)
    with pytest.raises(BudgetExceeded, match="hybrid"):
        DimodAnnealer(Hybrid())(awkward_batch("plain"))
    totals = DimodAnnealer(Hybrid(), budget=12)(awkward_batch("plain")).totals
    assert totals == {"calls": 1, "cached": 3, "access_seconds": 2.99, "anneal_seconds": 2.9}


def test_gurobi_proves_its_answers_and_never_makes_one_up():
    batch = batch_of(*problem(rank=10))
    solution = GurobiSolver()(batch)
    assert solution.proven.all()
    np.testing.assert_allclose(solution.energies, brute_force(batch))
    with pytest.raises(ServiceError, match="Raise time_limit"):
        GurobiSolver(time_limit=0)(batch)


def all_ones(batch):
    return Solution.of(batch, np.ones(batch.correlation.shape), totals={"calls": 7})


def test_polishing_is_reported_apart():
    batch = QuboBatch(np.eye(3), [[1, 0, 0], [1, 1, 1]], [1, 3])
    solution = Polished(all_ones)(batch)
    assert solution.codes.tolist() == [[1, 0, 0], [1, 1, 1]]
    assert solution.means == {"unpolished_energy": 1, "polish_gain": 1, "polished": 0.5}
    assert solution.totals["calls"] == 7


def test_an_audit_reports_the_gap_and_changes_nothing():
    batch = awkward_batch("missing cells", rank=8, rows=9)
    solution = Audited(all_ones)(batch)
    gaps = solution.energies - brute_force(batch)
    assert solution.codes.all()
    assert not solution.proven.any()
    assert solution.means == pytest.approx({"gap": gaps.mean(), "optimal": (gaps < 1e-9).mean(), "audit_proven": 1})
    assert Audited(GurobiSolver()).solve(batch).means["optimal"] == 1
    assert Audited(GurobiSolver(), GreedyAnnealer()).solve(batch).means["optimal"] == 0
