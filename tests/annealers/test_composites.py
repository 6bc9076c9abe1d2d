"""Whatever composites stand between `DimodAnnealer` and a paid device, the estimate covers what is bought."""

import dimod
import numpy as np
import pytest
from dwave.preprocessing import (
    ConnectedComponentsComposite,
    FixVariablesComposite,
    ScaleComposite,
    SpinReversalTransformComposite,
)
from dwave.system import (
    AutoEmbeddingComposite,
    EmbeddingComposite,
    FixedEmbeddingComposite,
    LazyFixedEmbeddingComposite,
    ReverseAdvanceComposite,
    ReverseBatchStatesComposite,
)

from qnbmf.annealers import DimodAnnealer
from qnbmf.errors import DryRun, InputError
from qnbmf.qubo import QuboBatch
from qnbmf.spending import BudgetExceeded
from qnbmf.testing import awkward_batch, brute_force
from tests.annealers.loopback import Chip

BACK = [[0, 1], [5, 0.3], [400, 1]]


class Repeating(dimod.ComposedSampler):
    """A user's own composite, which samples as often as `times(bqm)` says."""

    children = parameters = properties = None

    def __init__(self, child, times):
        self.children, self.parameters, self.properties, self.times = [child], child.parameters, {}, times

    def sample(self, bqm, **parameters):
        return dimod.concatenate([self.child.sample(bqm, **parameters) for _ in range(self.times(bqm))])


def reversals(qpu):
    return SpinReversalTransformComposite(EmbeddingComposite(qpu))


# Each with its parameters, and the jobs that it makes of one QUBO.
COMPOSITES = {
    "automatic": (AutoEmbeddingComposite, {}, 1),
    "scaled": (lambda qpu: ScaleComposite(LazyFixedEmbeddingComposite(qpu)), {}, 1),
    "spin reversals": (reversals, {"num_spin_reversal_transforms": 5}, 5),
    "reversed qubits": (
        lambda qpu: EmbeddingComposite(SpinReversalTransformComposite(qpu)),
        {"num_spin_reversal_transforms": 2},
        2,
    ),
    "given reversals": (reversals, {"srts": np.eye(4, dtype=bool)[:3]}, 3),
    "schedules": (lambda qpu: ReverseAdvanceComposite(EmbeddingComposite(qpu)), {"anneal_schedules": [BACK] * 2}, 2),
    "starts": (lambda qpu: ReverseBatchStatesComposite(EmbeddingComposite(qpu)), {"anneal_schedule": BACK}, 6),
    "nested": (lambda qpu: Repeating(reversals(qpu), lambda bqm: 3), {}, 3),
}


@pytest.mark.parametrize("name", COMPOSITES)
def test_the_estimate_counts_every_job_of_a_composite(leap, name):
    (wrap, parameters, jobs), batch = COMPOSITES[name], awkward_batch("plain", rank=4, rows=2)
    annealer = DimodAnnealer(wrap(leap.sampler()), reads=6, parameters=parameters)
    estimate = annealer.cost(2, 4)
    assert not leap.submissions
    solution = annealer(batch)
    assert estimate.calls == len(leap.solved) == solution.totals["calls"] == 2 * jobs
    assert solution.totals["access_seconds"] == pytest.approx(annealer.meter.spent)
    assert annealer.meter.spent <= estimate.seconds * (1 + 1e-9)
    np.testing.assert_allclose(solution.energies, brute_force(batch))


@pytest.mark.filterwarnings("ignore:All bqm biases are zero")
@pytest.mark.parametrize(
    "wrap", [ConnectedComponentsComposite, lambda child: FixVariablesComposite(child, algorithm="roof_duality")]
)
@pytest.mark.parametrize("case", ["plain", "zero parts", "uncoupled"])
def test_where_the_jobs_depend_on_the_qubo_the_estimate_is_their_most(leap, wrap, case):
    batch = QuboBatch(np.eye(4), [[1, 0, 1, 0]]) if case == "uncoupled" else awkward_batch(case, rank=4, rows=1)
    annealer = DimodAnnealer(wrap(EmbeddingComposite(leap.sampler())))
    np.testing.assert_allclose(annealer(batch).energies, brute_force(batch), atol=1e-9)
    assert len(leap.solved) <= annealer.cost(1, 4).calls


def test_jobs_beyond_the_estimate_are_not_sent(leap):
    sampler = Repeating(EmbeddingComposite(leap.sampler()), lambda bqm: 9 if bqm.num_interactions == 6 else 2)
    with pytest.raises(InputError, match="more work for this QUBO"):
        DimodAnnealer(sampler)(awkward_batch("plain", rank=4, rows=1))
    assert not leap.submissions


def test_the_jobs_of_a_device_that_is_not_on_leap_are_counted_and_charged_too(capsys):
    qpu, batch = Chip(), awkward_batch("plain", rank=4, rows=3)
    settings = {"paid": True, "parameters": {"num_spin_reversal_transforms": 5}, "in_flight": 1}
    with pytest.raises(DryRun):
        DimodAnnealer(reversals(qpu), dry_run=True, **settings)(batch)
    assert "3 QUBOs in      15 calls" in capsys.readouterr().err
    with pytest.raises(BudgetExceeded):
        DimodAnnealer(reversals(qpu), budget=0.01, **settings)(batch)
    assert not qpu.calls
    assert DimodAnnealer(reversals(qpu), **settings)(batch).totals["calls"] == len(qpu.calls) == 15


def test_a_paid_composite_of_the_users_own_is_never_run_for_an_estimate():
    """It may pay for something itself, where no stand-in can come between."""
    runs = []
    sampler = Repeating(dimod.ExactSolver(), lambda bqm: runs.append(bqm) or 1)
    assert DimodAnnealer(sampler, paid=True).cost(3, 4).calls == 3
    assert not runs


def test_an_estimate_leaves_no_trace_in_the_composites(leap):
    sampler = dimod.TrackingComposite(lazy := LazyFixedEmbeddingComposite(leap.sampler()))
    DimodAnnealer(sampler).cost(1, 4)
    assert (sampler.inputs, lazy.embedding, "embedding" in lazy.properties) == ([], None, False)


def test_a_fixed_embedding_needs_only_the_couplers_that_the_qubos_use(leap):
    qpu = leap.sampler()
    first, second = qpu.edgelist[0]
    apart = next(qubit for qubit in qpu.nodelist[::-1] if not qpu.adjacency[qubit] & {first, second})
    sampler = FixedEmbeddingComposite(qpu, {0: [first], 1: [second], 2: [apart]})
    batch = QuboBatch([[2, 1, 0], [1, 2, 0], [0, 0, 2]], [[2, 1, 2]])
    assert DimodAnnealer(sampler)(batch).codes.tolist() == [[1, 0, 1]]


@pytest.mark.parametrize(
    ("wrap", "settings", "message"),
    [
        (lambda qpu: qpu, {}, "does not fit the solver's graph"),
        (EmbeddingComposite, {"reads": 20_000}, "num_reads from 1 to 10000"),
        (EmbeddingComposite, {"parameters": {"fast_anneal": True}}, "no biases"),
        (EmbeddingComposite, {"parameters": {"flux_biases": [0.0]}}, "one for each qubit"),
        (EmbeddingComposite, {"parameters": {"h_gain_schedule": [[0, 1], [30, 0]]}}, "ends at 30"),
        (EmbeddingComposite, {"parameters": {"anneal_schedule": BACK}}, "initial_state"),
        (
            lambda qpu: ReverseAdvanceComposite(EmbeddingComposite(qpu)),
            {"parameters": {"anneal_schedules": [BACK, [[0, 1], [9000, 1]]]}},
            "not 9000",
        ),
    ],
)
def test_a_job_that_d_wave_would_reject_is_refused_before_any_is_sent(leap, wrap, settings, message):
    with pytest.raises(InputError, match=message):
        DimodAnnealer(wrap(leap.sampler()), **settings)(awkward_batch("plain"))
    assert not leap.submissions
