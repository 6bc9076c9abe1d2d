import subprocess
import sys
import threading
from datetime import timedelta

import amplify
import numpy as np
import pytest

from qnbmf.annealers import AmplifyAnnealer
from qnbmf.errors import DryRun
from qnbmf.spending import BudgetExceeded, Cost, ServiceError
from qnbmf.testing import Conformance, awkward_batch, batch_of, brute_force, problem
from tests.annealers.loopback import TOKEN, LocalClient


class TestLocalClient(Conformance):
    @pytest.fixture
    def annealer(self):
        return AmplifyAnnealer(LocalClient())


def test_coefficients_that_amplify_would_drop_are_kept():
    batch = batch_of(*(values * 1e-7 for values in problem()))
    np.testing.assert_allclose(AmplifyAnnealer(LocalClient())(batch).energies, brute_force(batch))


def test_requests_overlap_and_their_time_is_reported():
    meeting, threads = threading.Barrier(3, timeout=60), set()

    class Gathering(LocalClient):
        def solve(self, *request, **options):
            threads.add(threading.get_ident())
            meeting.wait()
            return super().solve(*request, **options)

    solution = AmplifyAnnealer(Gathering(), in_flight=3)(awkward_batch("plain", rows=6))
    assert len(threads) == 3
    assert solution.totals == {"calls": 6, "cached": 0, "access_seconds": 1.5, "anneal_seconds": 1.5}


@pytest.mark.parametrize(
    ("fault", "cause", "requests"),
    [
        (RuntimeError(f"401: Unauthorized {TOKEN}"), "refused the API token", 1),
        (RuntimeError("429: Too Many Requests"), "429", 2),
        (RuntimeError("500: Internal Server Error"), "server error", 2),
        (ConnectionResetError("reset by peer"), "connection", 2),
        (TimeoutError(), "timed out", 1),
        (RuntimeError("the solver crashed"), "job failed.*crashed", 1),
        ("empty", "no sample", 1),
    ],
)
def test_a_failure_names_its_cause_and_the_answers_so_far_are_kept(fault, cause, requests):
    client, batch = LocalClient(), awkward_batch("plain")
    annealer = AmplifyAnnealer(client, in_flight=1, retries=1)
    client.faults = [None] + [fault] * requests
    with pytest.raises(ServiceError, match=cause) as failure:
        annealer(batch)
    assert client.requests == 1 + requests
    assert TOKEN not in str(failure.value)
    solution = annealer(batch)
    np.testing.assert_allclose(solution.energies, brute_force(batch))
    assert (solution.totals["cached"], solution.totals["calls"]) == (1, 3)


def test_a_transient_failure_is_overcome():
    client, batch = LocalClient(), awkward_batch("plain")
    client.faults = [RuntimeError("503: Service Unavailable")] * 3
    np.testing.assert_allclose(AmplifyAnnealer(client, in_flight=1)(batch).energies, brute_force(batch))


# It knows nothing of the service: it answers any request with the status in its path, or hangs up. It is a process of
# its own because Amplify's clients let no other thread run while they wait.
REFUSING_SERVER = """
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if status := int(self.path.split("/")[1]):
            self.send_error(status)

server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
print(server.server_port, flush=True)
server.serve_forever()
"""


@pytest.fixture(scope="module")
def refusing_url():
    with subprocess.Popen([sys.executable, "-c", REFUSING_SERVER], stdout=subprocess.PIPE, text=True) as server:
        yield f"http://127.0.0.1:{int(server.stdout.readline())}"
        server.kill()


@pytest.mark.parametrize(("status", "cause"), [(401, "API token"), (500, "server error"), (0, "connection")])
def test_the_errors_of_amplifys_own_client_are_understood(refusing_url, status, cause, capfd):
    annealer = AmplifyAnnealer(amplify.AmplifyAEClient(token=TOKEN, url=f"{refusing_url}/{status}"), in_flight=1)
    with pytest.raises(ServiceError, match=cause) as failure:
        annealer(awkward_batch("plain"))
    assert TOKEN not in f"{failure.value}{annealer}{capfd.readouterr()}"


def test_amplifys_own_clients_are_sent_waves_in_which_none_is_no_answer(monkeypatch):
    client, batch, waves, parallel_solve = LocalClient(), awkward_batch("plain", rows=9), [], amplify.parallel_solve

    def losing_the_first(models, client, concurrency):
        waves.append(concurrency)
        return [None, *parallel_solve(models, client)[1:]]

    monkeypatch.setattr(amplify, "BaseClient", LocalClient)
    monkeypatch.setattr(amplify, "parallel_solve", losing_the_first)
    client.parameters = amplify.AmplifyAEClient(url="http://127.0.0.1:0").parameters
    client.parameters.time_limit_ms = timedelta(milliseconds=250)
    with pytest.raises(BudgetExceeded):
        AmplifyAnnealer(client, budget=2)(batch)
    assert (waves, client.requests) == ([4, 3], 8)
    solution = AmplifyAnnealer(client)(batch)
    np.testing.assert_allclose(solution.energies, brute_force(batch))
    assert (solution.totals["cached"], solution.totals["calls"]) == (6, 3)


def test_the_estimate_follows_the_time_limit_and_needs_no_token():
    assert AmplifyAnnealer(time_limit_ms=200).cost(30, 40) == Cost(30, 30, pytest.approx(6))
    client = amplify.AmplifyAEClient(url="http://127.0.0.1:0")
    assert AmplifyAnnealer(client).cost(3, 40).seconds == 30
    client.parameters.time_limit_ms = timedelta(seconds=2)
    assert AmplifyAnnealer(client).cost(3, 40).seconds == 6
    with pytest.raises(DryRun):
        AmplifyAnnealer(client, dry_run=True)(awkward_batch("plain"))


def test_a_missing_token_is_named_before_any_request():
    with pytest.raises(ServiceError, match="Set AMPLIFY_TOKEN"):
        AmplifyAnnealer(budget=0)(awkward_batch("plain"))
