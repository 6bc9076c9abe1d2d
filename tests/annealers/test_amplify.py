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
        (RuntimeError("500: Internal Server Error"), "server error.*not repeated", 1),
        (ConnectionResetError("reset by peer"), "connection.*not repeated", 1),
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


def test_a_request_that_was_turned_down_is_repeated():
    client, batch = LocalClient(), awkward_batch("plain")
    client.faults = [RuntimeError("429: Too Many Requests")] * 3
    np.testing.assert_allclose(AmplifyAnnealer(client, in_flight=1)(batch).energies, brute_force(batch))


# It knows nothing of the service: it answers any request with the status in its path, or hangs up. It adds each path
# to a file. It is a process of its own because Amplify's clients let no other thread run while they wait.
REFUSING_SERVER = """
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        with open(sys.argv[1], "a") as log:
            print(self.path, file=log)
        if status := int(self.path.split("/")[1]):
            self.send_error(status)

server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
print(server.server_port, flush=True)
server.serve_forever()
"""


@pytest.fixture(scope="module")
def request_log(tmp_path_factory):
    return tmp_path_factory.mktemp("server") / "paths.txt"


@pytest.fixture(scope="module")
def refusing_url(request_log):
    command = [sys.executable, "-c", REFUSING_SERVER, request_log]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        yield f"http://127.0.0.1:{int(server.stdout.readline())}"
        server.kill()


@pytest.mark.parametrize(("status", "cause"), [(401, "API token"), (500, "server error"), (0, "connection")])
def test_a_failure_of_amplifys_own_client_is_named_and_sent_once(refusing_url, request_log, status, cause, capfd):
    request_log.write_text("")
    annealer = AmplifyAnnealer(amplify.AmplifyAEClient(token=TOKEN, url=f"{refusing_url}/{status}"))
    with pytest.raises(ServiceError, match=cause) as failure:
        annealer(awkward_batch("plain"))
    assert TOKEN not in f"{failure.value}{annealer}{capfd.readouterr()}"
    assert annealer.meter.spent == annealer.cost(1, 5).seconds
    assert len(request_log.read_text().split()) == (1 if status else 4)  # The SDK itself reconnects three times.


@pytest.fixture
def own_client(monkeypatch):
    """A local client that passes for one of Amplify's own. `waves` has the size of each `parallel_solve`."""
    client, parallel_solve = LocalClient(), amplify.parallel_solve
    client.waves, client.replies_to_lose = [], 0
    client.parameters = amplify.AmplifyAEClient(url="http://127.0.0.1:0").parameters
    client.parameters.time_limit_ms = timedelta(milliseconds=250)

    def losing_replies(models, client, concurrency):
        client.waves.append(concurrency)
        return [None] * client.replies_to_lose + parallel_solve(models, client)[client.replies_to_lose :]

    monkeypatch.setattr(amplify, "BaseClient", LocalClient)
    monkeypatch.setattr(amplify, "parallel_solve", losing_replies)
    return client


def test_amplifys_own_clients_are_sent_waves_within_the_budget(own_client):
    batch = awkward_batch("plain", rows=11)
    with pytest.raises(BudgetExceeded):
        AmplifyAnnealer(own_client, budget=2)(batch)
    assert (own_client.waves, own_client.requests) == ([4, 3], 8)
    solution = AmplifyAnnealer(own_client)(batch)
    np.testing.assert_allclose(solution.energies, brute_force(batch))
    assert (solution.totals["cached"], own_client.requests) == (8, 11)


def test_a_request_of_a_wave_whose_reply_is_lost_is_sent_again_only_by_a_rerun(own_client):
    batch, own_client.replies_to_lose = awkward_batch("plain", rows=9), 1
    with pytest.raises(ServiceError, match=r"1 of 4 simultaneous requests.*not repeated"):
        AmplifyAnnealer(own_client)(batch)
    assert own_client.requests == 5
    own_client.replies_to_lose = 0
    solution = AmplifyAnnealer(own_client)(batch)
    np.testing.assert_allclose(solution.energies, brute_force(batch))
    assert (solution.totals["cached"], solution.totals["calls"]) == (4, 5)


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
