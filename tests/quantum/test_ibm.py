"""IBM's real SDK, against a server on this machine."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

from qnbmf.datamodules.clusters import ClustersDataModule
from qnbmf.errors import InputError
from qnbmf.models import DistanceClassifier, Model, QuantumKMeans
from qnbmf.quantum import METHODS, Exact, IBMDevice, ibm
from qnbmf.records import Record
from qnbmf.spending import BudgetExceeded, DryRun, ServiceError, forget_spending
from qnbmf.training import silent_trainer
from tests.server import SPOILED, TOKEN, trusted_tls

runtime = pytest.importorskip("qiskit_ibm_runtime", "0.52")  # The server speaks the protocol of this version.

from tests.quantum.loopback import DEVICE, Runtime  # noqa: E402

METHOD, SAMPLES = METHODS["destructive_interference"], torch.tensor([[1.0, 0], [-1, 0.5], [0, 3]])


@pytest.fixture(autouse=True)
def service(request, monkeypatch, tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    server = Runtime(trusted_tls(monkeypatch, home) if "tls" in request.node.originalname else None)
    accounts = home / "accounts.json"
    accounts.write_text(
        json.dumps({"mine": {"channel": "ibm_cloud", "token": "saved-secret", "url": server.url}}), "utf-8"
    )
    monkeypatch.setattr("qiskit_ibm_runtime.accounts.management._DEFAULT_ACCOUNT_CONFIG_JSON_FILE", str(accounts))
    for name, value in server.environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("USAGE_DATA_OPT_OUT", "True")  # Or the SDK inspects the whole stack for each request.
    monkeypatch.setattr("urllib3.util.Retry.get_backoff_time", lambda retry: 0)
    yield server
    ibm.connection.cache_clear()
    server.close()


def measure(method=METHOD, **settings):
    """Run as a new process would, and check the result against the closed form."""
    ibm.connection.cache_clear()
    forget_spending()
    found = IBMDevice(device=DEVICE, shots=200, **settings).probabilities(method, SAMPLES, SAMPLES[:2])
    assert torch.allclose(found, method.probabilities(SAMPLES, SAMPLES[:2]), atol=0.15)
    return found


def data(samples=6):
    return ClustersDataModule(samples, clusters=2, test_size=0)


def each(service, name):
    return [job[name] for job in service.jobs.values()]


def test_a_job_is_announced_charged_as_reported_and_paid_once(service, capsys):
    service.usage, device = 3, IBMDevice(device=DEVICE, shots=500)
    first, again = (device.probabilities(METHOD, SAMPLES, SAMPLES[:2]) for _ in range(2))
    assert torch.allclose(first, METHOD.probabilities(SAMPLES, SAMPLES[:2]), atol=0.1)
    assert torch.equal(first, again)
    assert (each(service, "circuits"), each(service, "limit"), device.meter.spent) == ([6], [10], 3)
    assert "6 circuits in       1 calls, about 3.05 s" in capsys.readouterr().err


@pytest.mark.parametrize("fault", ["lost", "blackout"])
def test_a_rerun_fetches_the_job_that_an_outage_left_behind(service, fault):
    service.faults = [fault]
    with pytest.raises(ServiceError, match="connection to IBM failed") as failure:
        measure()
    assert TOKEN not in str(failure.value)
    service.recover()
    measure(budget=0)
    assert service.submissions == 1
    assert Record("calls.sqlite").calls.job.tolist() == ["job-0"]


@pytest.mark.parametrize(
    ("fault", "statuses"), [("unconfirmed", ["Completed"]), ("repeated", ["Completed", "Cancelled"])]
)
def test_after_a_504_the_job_is_found_by_its_tag_and_not_sent_again(service, fault, statuses):
    service.faults = [fault] * 6
    measure()
    assert (service.submissions, each(service, "status")) == (1, statuses)


@pytest.mark.parametrize("fault", SPOILED)
def test_a_job_whose_reply_is_spoiled_over_tls_runs_once_and_is_found_by_its_tag(service, fault):
    service.faults = [fault] * 6
    measure()
    assert service.url.startswith("https")
    assert service.submissions == 1


def test_a_job_that_ran_to_its_time_limit_is_charged_for_all_of_it(service):
    service.faults = ["too long"]
    with pytest.raises(ServiceError, match="time limit"):
        measure(budget=8)
    assert each(service, "limit") == [8] == [IBMDevice(device=DEVICE).meter.spent]


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (504, "did not take"),
        (429, "did not take"),
        (400, "400"),
        ("failed", "failed at.*rerun"),
        ("cancelled", "cancelled.*rerun"),
        ("too long", "time limit.*Raise `budget`"),
        ("no result", "no result.*rerun"),
        ("gone", "not known.*rerun"),
    ],
)
def test_a_job_that_gave_nothing_is_sent_again_only_by_a_rerun(service, fault, cause):
    service.faults = [fault]
    with pytest.raises(ServiceError, match=cause) as failure:
        measure()
    assert service.submissions == 1
    assert TOKEN not in str(failure.value)
    assert "saved-secret" not in str(failure.value)
    measure()
    assert service.submissions == 2


@pytest.mark.parametrize(("fault", "statuses"), [("queued", ["Cancelled", "Completed"]), (None, ["Completed"])])
def test_an_interrupt_cancels_a_job_only_while_it_is_unpaid(service, monkeypatch, fault, statuses):
    def interrupt(job):
        raise KeyboardInterrupt

    service.faults = [fault]
    with monkeypatch.context() as patch:
        patch.setattr(runtime.RuntimeJobV2, "result", interrupt)
        with pytest.raises(KeyboardInterrupt):
            measure()
    measure()
    assert each(service, "status") == statuses


def test_shots_count_even_if_their_usage_cannot_be_read(service):
    service.usage = None
    measure()
    assert IBMDevice(device=DEVICE).meter.spent == pytest.approx(2 + 6 * 200 * 0.00035)


def test_a_job_that_the_service_has_forgotten_is_bought_anew(service):
    service.faults = ["lost"]
    with pytest.raises(ServiceError):
        measure()
    service.recover()
    service.jobs.clear()
    measure()
    assert service.submissions == 2


@pytest.mark.parametrize("qubit", [1, 2])
def test_only_working_qubits_count(service, qubit):
    service.break_qubit(qubit)
    measure(METHODS["negative_rotations"])
    measure()
    assert each(service, "circuits") == [2, 6]
    for circuit in each(service, "circuit"):
        assert qubit not in {circuit.find_bit(used).index for gate in circuit for used in gate.qubits}


def test_a_circuit_wider_than_the_connected_qubits_is_refused(service):
    service.break_qubit(2)  # It joins the pairs 0, 1 and 3, 4.
    with pytest.raises(InputError, match=r"needs 3 qubits.* has 2"):
        IBMDevice(device=DEVICE).check(METHODS["swap_test"], 2, 2)


def test_the_record_holds_the_shots_that_were_sent_and_no_token(service):
    service.usage = 4
    measure(record="jobs.sqlite")
    record = Record("jobs.sqlite")
    (call,) = record.calls.itertuples()
    assert (call.job, call.problems, call.reads, call.access_seconds) == ("job-0", 6, 200, 4)
    assert call.parameters["circuit"].startswith("OPENQASM 3")
    np.testing.assert_array_equal(record.arrays(call.Index)["shots"], service.jobs["job-0"]["bits"].array)
    assert record.annealers["IBMDevice"].qubits == [0, 1, 2, 3, 4]
    assert not [path for path in Path().rglob("*") if path.is_file() and TOKEN.encode() in path.read_bytes()]


def test_a_dry_run_prints_the_whole_fit_and_sends_nothing(service, capsys):
    model = QuantumKMeans(2, restarts=3, backend=IBMDevice(device=DEVICE, dry_run=True))
    with pytest.raises(DryRun):
        silent_trainer(max_epochs=5).fit(model, data())
    assert f"{6 * 2 * 3 * 5} circuits in      15 calls" in capsys.readouterr().err
    assert not service.submissions


def test_the_estimate_counts_the_circuits_of_a_gradient(service):
    model = DistanceClassifier(1, backend=IBMDevice(device=DEVICE, shots=8))
    silent_trainer(max_epochs=1).fit(model, data(2))
    estimate = model.cost(2, "training")
    assert each(service, "circuits") == [4, 24]
    assert (estimate.problems, estimate.calls, estimate.seconds) == (28, 2, pytest.approx(model.meter.spent))


@pytest.mark.parametrize("gradients", [False, True])
@pytest.mark.parametrize("name", METHODS)
def test_the_estimate_counts_every_job_of_a_batch_that_is_read_in_chunks(service, monkeypatch, name, gradients):
    monkeypatch.setattr("qnbmf.quantum.sampling._ANGLES", 32)  # Two samples at a time.
    device, method = IBMDevice(device=DEVICE, shots=64, budget=100), METHODS[name]
    found = device.probabilities(method, SAMPLES.clone().requires_grad_(gradients), SAMPLES[:2])
    if gradients:
        found.sum().backward()
    estimate = device.cost(method, 2, references=2, samples=3, gradients=gradients)
    assert (estimate.calls, estimate.problems) == (service.submissions, sum(each(service, "circuits")))
    assert estimate.seconds == pytest.approx(device.meter.spent)


def test_the_estimate_grows_with_a_circuit_that_takes_long(service):
    for gate in service.properties["gates"]:
        for parameter in gate["parameters"]:
            if gate["gate"] == "cx" and parameter["name"] == "gate_length":
                parameter["value"] = 1e6  # A millisecond.
    device = IBMDevice(device=DEVICE, shots=1000)
    assert device.resources(METHOD, 2, 1)["two_qubit_gates"] == 1
    assert device.cost(METHOD, 2, 1, 1, gradients=False).seconds == pytest.approx(2 + 1000 * 1.25e-3, abs=0.02)


def test_the_budget_stops_a_backward_pass(service):
    model = DistanceClassifier(1, backend=IBMDevice(device=DEVICE, shots=8, budget=3))
    with pytest.raises(BudgetExceeded, match=r"--model\.backend\.budget"):
        silent_trainer(max_epochs=1).fit(model, data(2))
    assert each(service, "circuits") == [4]


def test_a_stopped_fit_leaves_a_checkpoint_that_does_not_choose_the_device(service):
    model = QuantumKMeans(2, restarts=4, backend=IBMDevice(device=DEVICE, shots=8, budget=3))
    with pytest.raises(BudgetExceeded):
        silent_trainer(max_epochs=3).fit(model, data())
    assert service.submissions == 1
    (path,) = Path().rglob("*.ckpt")
    assert Model.load_from_checkpoint(path).backend == Exact()


def test_jobs_stay_within_ten_million_executions():
    cost = IBMDevice(device=DEVICE, shots=4000).cost(METHOD, 2, references=3, samples=2000, gradients=False)
    assert (cost.problems, cost.calls) == (6000, 3)
    rotations = METHODS["negative_rotations"]
    assert [IBMDevice(device=DEVICE, width=w).cost(rotations, 2, 3, 10, False).problems for w in (None, 2)] == [6, 15]
