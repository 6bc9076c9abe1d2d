"""Whatever befalls a call to D-Wave, no job is bought twice."""

import numpy as np
import pytest
from dwave.preprocessing import SpinReversalTransformComposite
from dwave.system import EmbeddingComposite, LazyFixedEmbeddingComposite

from qnbmf.annealers import DimodAnnealer, DWaveAnnealer
from qnbmf.spending import Buyer, ServiceError, forget_spending
from qnbmf.testing import awkward_batch, brute_force
from tests.annealers.loopback import Chip, Leap
from tests.server import SPOILED, TOKEN, trusted_tls

SETTINGS = {"reads": 20, "in_flight": 1, "retries": 1}
ANNEALERS = {
    "packed": lambda qpu, **more: DWaveAnnealer(qpu, **SETTINGS | more),
    "transforms": lambda qpu, **more: DWaveAnnealer(qpu, spin_reversal_transforms=2, **SETTINGS | more),
    "composite": lambda qpu, **more: DWaveAnnealer(SpinReversalTransformComposite(qpu), **SETTINGS | more),
    "labelled": lambda qpu, **more: DWaveAnnealer(qpu, parameters={"label": "mine"}, **SETTINGS | more),
    "embedding": lambda qpu, **more: DimodAnnealer(EmbeddingComposite(qpu), **SETTINGS | more),
    "nested": lambda qpu, **more: DimodAnnealer(
        SpinReversalTransformComposite(LazyFixedEmbeddingComposite(qpu)),
        parameters={"num_spin_reversal_transforms": 2},
        **SETTINGS | more,
    ),
}


@pytest.mark.parametrize(
    ("name", "jobs"), [("packed", 1), ("transforms", 2), ("composite", 1), ("embedding", 2), ("nested", 4)]
)
@pytest.mark.parametrize("fault", ["lost", "blackout"])
def test_a_rerun_fetches_the_job_that_an_outage_left_behind(leap, name, jobs, fault):
    batch, make = awkward_batch("plain", rank=4, rows=2), ANNEALERS[name]
    leap.faults = [None] * (jobs - 1) + [fault]
    with pytest.raises(ServiceError, match="will not be bought again") as failure:
        make(leap.sampler())(batch)
    assert TOKEN not in str(failure.value)
    leap.recover()
    forget_spending()
    solution = make(leap.sampler(), budget=0)(batch)
    np.testing.assert_allclose(solution.energies, brute_force(batch))
    assert len(leap.solved) == jobs


@pytest.mark.parametrize("name", ["composite", "labelled", "embedding"])
@pytest.mark.parametrize("fault", ["unconfirmed", lambda: None], ids=["504", "hung up"])
def test_a_job_that_ran_without_a_reply_is_found_by_its_label(leap, name, fault):
    batch, leap.faults = awkward_batch("plain", rank=4, rows=1), [fault]
    np.testing.assert_allclose(ANNEALERS[name](leap.sampler(), cache=False)(batch).energies, brute_force(batch))
    assert len(leap.solved) == 1


@pytest.fixture
def leap_over_tls(monkeypatch, tmp_path):
    server = Leap(tls=trusted_tls(monkeypatch, tmp_path))
    yield server
    server.close()


@pytest.mark.parametrize(
    ("name", "fault"), [*(("packed", fault) for fault in SPOILED), ("embedding", "corrupt"), ("hybrid", "corrupt")]
)
def test_a_job_whose_reply_is_spoiled_over_tls_runs_once_and_is_found_by_its_label(leap_over_tls, name, fault):
    leap, batch = leap_over_tls, awkward_batch("plain", rank=4, rows=1)
    leap.faults = [fault] * 12
    annealer = DimodAnnealer(leap.hybrid_sampler()) if name == "hybrid" else ANNEALERS[name](leap.sampler())
    solution = annealer(batch)
    np.testing.assert_allclose(solution.energies, brute_force(batch))
    assert len(leap.solved) == solution.totals["calls"] == 1


@pytest.mark.parametrize("name", ["packed", "embedding"])
@pytest.mark.parametrize(("fault", "cause"), [("cancelled", "cancelled"), ("failed", "failed")])
def test_a_job_that_ended_without_an_answer_is_sent_again_only_by_a_rerun(leap, name, fault, cause):
    batch, leap.faults = awkward_batch("plain", rank=4, rows=1), [fault]
    with pytest.raises(ServiceError, match=f"{cause}.*rerun"):
        ANNEALERS[name](leap.sampler())(batch)
    assert leap.submissions == 1
    np.testing.assert_allclose(ANNEALERS[name](leap.sampler())(batch).energies, brute_force(batch))
    assert leap.submissions == 2


@pytest.mark.parametrize("name", ["packed", "embedding"])
def test_a_job_is_fetched_though_the_chip_was_recalibrated_during_the_outage(leap, name):
    batch, leap.faults = awkward_batch("plain", rank=4, rows=1), ["blackout"]
    annealer = ANNEALERS[name](qpu := leap.sampler())
    with pytest.raises(ServiceError):
        annealer(batch)
    leap.recover()
    leap.recalibrate()
    qpu.client.get_solvers(refresh=True)  # As the client does by itself after some minutes.
    np.testing.assert_allclose(annealer(batch).energies, brute_force(batch))
    assert len(leap.solved) == 1


@pytest.mark.parametrize("named", [False, True])
def test_a_job_for_the_former_working_graph_names_the_cause_and_a_rerun_uses_the_new_one(leap, named):
    batch, settings = awkward_batch("plain"), {"solver": leap.solver["identity"]["name"] if named else None}
    (annealer := DWaveAnnealer(**settings)).cost(1, 5)
    leap.recalibrate()
    with pytest.raises(ServiceError, match="working graph has changed"):
        annealer(batch)
    np.testing.assert_allclose(DWaveAnnealer(**settings)(batch).energies, brute_force(batch))


@pytest.mark.parametrize("name", ["packed", "embedding"])
def test_answers_outlast_a_recalibration(leap, name):
    batch = awkward_batch("plain", rank=4, rows=2)
    ANNEALERS[name](leap.sampler())(batch)
    leap.recalibrate()
    (qpu := leap.sampler()).trigger_failover()  # It reads the new graph, past the client's cache on disk.
    assert str(qpu.solver.identity) != str(leap.samplers[0].solver.identity)
    np.testing.assert_allclose(ANNEALERS[name](qpu, budget=0)(batch).energies, brute_force(batch))


def test_a_new_program_fetches_a_job_that_ran_on_the_former_working_graph(leap):
    batch, leap.faults = awkward_batch("plain", rank=4, rows=2), ["blackout"]
    with pytest.raises(ServiceError):
        ANNEALERS["transforms"](leap.sampler(), reads=40)(batch)
    leap.recover()
    leap.recalibrate()
    (qpu := leap.sampler()).trigger_failover()
    np.testing.assert_allclose(ANNEALERS["transforms"](qpu, reads=40)(batch).energies, brute_force(batch))
    assert [job["solver"] == leap.solver["identity"] for job in leap.solved] == [False, True]


@pytest.mark.parametrize("name", ["packed", "embedding"])
@pytest.mark.parametrize(("first", "second"), [("Monday", "Tuesday"), (None, "Tuesday"), ("Monday", None)])
def test_a_rerun_under_another_label_finds_the_job(leap, name, first, second):
    batch, leap.faults = awkward_batch("plain", rank=4, rows=1), ["blackout"]
    with pytest.raises(ServiceError):
        ANNEALERS[name](leap.sampler(), parameters={"label": first})(batch)
    leap.recover()
    ANNEALERS[name](leap.sampler(), parameters={"label": second}, budget=0)(batch)
    assert [job["label"].split("qnbmf-")[0].strip() for job in leap.solved] == [first or ""]


@pytest.mark.parametrize("name", ["packed", "embedding"])
def test_a_job_is_found_as_version_0_2_noted_it(leap, monkeypatch, name):
    """Its keys held the user's label and the graph's ID, and its note lacked the user's label."""

    def note(buyer, key, label, job=None):
        noted(buyer, key, label and label.removeprefix("mine "), job)

    batch, leap.faults, noted = awkward_batch("plain", rank=4, rows=1), ["blackout"], Buyer._note
    with monkeypatch.context() as patch:
        patch.setattr("qnbmf.annealers.service.base.spellings", lambda settings, former: [former])
        patch.setattr(Buyer, "_note", note)
        with pytest.raises(ServiceError):
            ANNEALERS[name](leap.sampler(), parameters={"label": "mine"})(batch)
    leap.recover()
    solution = ANNEALERS[name](leap.sampler(), parameters={"label": "mine"}, budget=0)(batch)
    np.testing.assert_allclose(solution.energies, brute_force(batch))


def test_a_qpu_that_is_not_on_leap_is_not_sent_a_job_again_after_a_dropped_line():
    class Dropping(Chip):
        def sample(self, bqm, **keywords):
            super().sample(bqm, **keywords)
            raise ConnectionError

    with pytest.raises(ServiceError, match="connection"):
        DWaveAnnealer(qpu := Dropping())(awkward_batch("plain"))
    assert len(qpu.calls) == 1


def test_a_rerun_with_other_batches_finds_each_qubo_in_the_job(leap):
    batch, leap.faults = awkward_batch("plain", rows=3), ["blackout"]
    with pytest.raises(ServiceError):
        ANNEALERS["composite"](leap.sampler())(batch)
    leap.recover()
    for rows in ([2], [1, 0]):
        part = batch[np.array(rows)]
        np.testing.assert_allclose(ANNEALERS["composite"](leap.sampler())(part).energies, brute_force(part))
    assert len(leap.solved) == 1


@pytest.mark.parametrize("fault", ["lost", "blackout"])
def test_a_job_that_the_service_has_forgotten_is_bought_anew(leap, fault):
    batch, leap.faults = awkward_batch("plain"), [fault]
    with pytest.raises(ServiceError):
        ANNEALERS["packed"](leap.sampler())(batch)
    leap.recover()
    leap.jobs.clear()
    np.testing.assert_allclose(ANNEALERS["packed"](leap.sampler())(batch).energies, brute_force(batch))
    assert len(leap.solved) == 2


def test_the_loopback_qpu_answers_alike_under_every_transform(leap):
    batch = awkward_batch("plain", rank=8, rows=3)
    solutions = [ANNEALERS["composite"](leap.sampler(), reads=1, seed=seed)(batch) for seed in range(4)]
    assert len({job["data"]["lin"] for job in leap.solved}) == 4
    assert len({solution.codes.tobytes() for solution in solutions}) == 1


def test_composites_are_left_as_they_were(leap):
    sampler = EmbeddingComposite(transforms := SpinReversalTransformComposite(qpu := leap.sampler()))
    before = sampler.find_embedding, transforms.rng, None
    DimodAnnealer(sampler)(awkward_batch("plain", rows=2))
    assert (sampler.find_embedding, transforms.rng, vars(qpu).get("sample")) == before


@pytest.mark.parametrize("fault", ["lost", "blackout"])
def test_a_hybrid_solvers_job_is_fetched_too(leap, fault):
    batch, leap.faults = awkward_batch("plain", rows=1), [fault]
    with pytest.raises(ServiceError):
        DimodAnnealer(leap.hybrid_sampler(), **SETTINGS)(batch)
    leap.recover()
    solution = DimodAnnealer(leap.hybrid_sampler(), budget=0, **SETTINGS)(batch)
    np.testing.assert_allclose(solution.energies, brute_force(batch))
    assert (len(leap.solved), solution.totals["access_seconds"]) == (1, 1)


def test_a_job_that_cannot_be_looked_for_is_not_sent_again(leap):
    class Opaque:
        """Keeps its QPU where no one can see it."""

        parameters = ()

        def sample(self, bqm):
            return EmbeddingComposite(leap.sampler()).sample(bqm, num_reads=1)

    leap.faults = [429, "unconfirmed"]
    with pytest.raises(ServiceError, match="504"):
        DimodAnnealer(Opaque(), paid=True)(awkward_batch("plain", rows=1))
    assert (leap.submissions, len(leap.solved)) == (2, 1)
