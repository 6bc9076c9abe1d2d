"""Stand-ins for the services, on this machine: a server for D-Wave's real client, and a custom client for Amplify."""

import base64
import json
import threading
import time
import zlib
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlparse

import amplify
import dimod
import numpy as np
from dwave.cloud.testing.mocks import qpu_pegasus_solver_data
from dwave.samplers import SimulatedAnnealingSampler
from dwave.system import DWaveSampler
from dwave.system.testing import MockDWaveSampler

from qnbmf.testing import all_codes

TOKEN = "planted-7f3a9c1e5b"
TIMING_MODEL = {
    "version": "1.0.0",
    "typical_programming_time": 14_000,
    "default_programming_thermalization": 1000,
    "default_annealing_time": 20,
    "readout_time_model": "pwl_linear",
    "readout_time_model_parameters": [0, 6000, 160, 160],
    "qpu_delay_time_per_sample": 20,
    "default_readout_thermalization": 0,
    "decorrelation_max_nominal_anneal_time": 2000,
    "decorrelation_time_range": [500, 10_000],
    "reverse_annealing_with_reinit_prog_time_delta": 0,
    "reverse_annealing_without_reinit_prog_time_delta": 0,
    "reverse_annealing_with_reinit_delay_time_delta": 0,
    "reverse_annealing_without_reinit_delay_time_delta": 0,
}


def anneal(bqm, reads):
    return SimulatedAnnealingSampler().sample(bqm, num_reads=reads, num_sweeps=50, seed=0)


class Chip(MockDWaveSampler):
    """D-Wave's mock, with simulated annealing inside. It keeps each call's model and keywords."""

    def __init__(self, topology="pegasus", size=3, dead=0.0, **settings):
        shape = {"topology_type": topology, "topology_shape": {"pegasus": [size], "zephyr": [size, 4]}.get(topology)}
        qubits = MockDWaveSampler(**shape).nodelist if dead else []
        broken = set(np.random.default_rng(0).permutation(qubits)[: round(dead * len(qubits))].tolist())
        inside = {"substitute_sampler": Annealing(), "parameter_warnings": False}
        super().__init__(**shape, broken_nodes=broken or None, **inside | settings)
        self.calls = []

    def sample(self, bqm, **keywords):
        self.calls.append((bqm, keywords))
        return super().sample(bqm, **keywords)


class Annealing:
    def sample(self, bqm, num_reads, **_):
        return anneal(bqm, num_reads)


class Server(ThreadingHTTPServer):
    """Serves a `Handler` on a free port of the loopback interface."""

    def __init__(self, handler):
        super().__init__(("127.0.0.1", 0), handler)
        self.url = f"http://127.0.0.1:{self.server_port}/"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    def body(self):
        return self.rfile.read(int(self.headers.get("Content-Length", 0)))

    def reply(self, status, content):
        data = json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Type", self.headers.get("Accept", "application/json"))
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


class Leap(Server):
    """A Pegasus QPU behind D-Wave's API, which enforces its limits. Each submission meets the next of `faults`.

    A fault is None, an HTTP status, or "drop", "offline", "failed", "slow", "stuck" or "lost".
    """

    def __init__(self, size=3, **properties):
        super().__init__(LeapHandler)
        mock = MockDWaveSampler(topology_type="pegasus", topology_shape=[size])
        known = {name: "" for name in mock.parameters if name != "warnings"}
        limits = {"problem_timing_data": TIMING_MODEL, "problem_run_duration_range": [0, 1e6], "parameters": known}
        self.solver = qpu_pegasus_solver_data(size, **limits | properties)
        self.solver["properties"]["num_qubits"] = max(mock.nodelist) + 1
        self.faults, self.submissions, self.solved, self.pending, self.samplers = [], 0, [], {}, []
        self.most_pending, self.lock = 0, threading.Lock()

    def sampler(self, token=TOKEN):
        self.samplers.append(DWaveSampler(endpoint=self.url, token=token, config_file=False))
        return self.samplers[-1]

    def close(self):
        self.pending = dict.fromkeys(self.pending, (0, None))
        for sampler in self.samplers:
            sampler.client.close()
        super().close()

    def run(self, problem, fault):
        job, limits = f"job-{self.submissions}-{len(self.solved)}", self.solver["properties"]
        reads = problem["params"]["num_reads"]
        microseconds = 15_000 + reads * (problem["params"].get("annealing_time", 20) + 180)
        if reads > limits["num_reads_range"][1] or microseconds > limits["problem_run_duration_range"][1]:
            return {"error_code": 400, "error_msg": "Over the solver's limits"}
        if fault in ("offline", "failed"):
            return {"id": job, "status": "FAILED", "error_message": f"Solver is {fault} for {TOKEN}"}
        self.solved.append(problem)
        timing = {"qpu_access_time": microseconds, "qpu_anneal_time_per_sample": 20}
        done = {
            "id": job,
            "status": "COMPLETED",
            "type": problem["type"],
            "answer": self.answer(problem) | {"timing": timing},
        }
        if fault is None:
            return done
        self.pending[job] = (time.monotonic() + (0.2 if fault == "slow" else 1e9), fault if fault == "lost" else done)
        self.most_pending = max(self.most_pending, len(self.pending))
        return {"id": job, "status": "PENDING"}

    def answer(self, problem):
        def encoded(values):
            return base64.b64encode(values.tobytes()).decode()

        chip = self.solver["properties"]
        fields, couplings = (np.frombuffer(base64.b64decode(problem["data"][part])) for part in ("lin", "quad"))
        h = {qubit: bias for qubit, bias in zip(chip["qubits"], fields, strict=True) if not np.isnan(bias)}
        couplers = [(u, v) for u, v in chip["couplers"] if u in h and v in h]
        vartype = "SPIN" if problem["type"] == "ising" else "BINARY"
        bqm = dimod.BQM(h, dict(zip(couplers, couplings, strict=True)), 0, vartype)
        found = anneal(bqm, problem["params"]["num_reads"])
        return {
            "format": "qp",
            "num_variables": chip["num_qubits"],
            "active_variables": encoded(np.array(found.variables, "<i4")),
            "solutions": encoded(np.packbits(found.record.sample > 0, axis=1)),
            "energies": encoded(found.record.energy),
            "num_occurrences": encoded(found.record.num_occurrences.astype("<i4")),
        }

    def status(self, job):
        ready, done = self.pending[job]
        if time.monotonic() < ready:
            return {"id": job, "status": "PENDING"}
        del self.pending[job]
        return done or {"id": job, "status": "CANCELLED"}


class LeapHandler(Handler):
    def do_GET(self):
        if (token := self.headers["X-Auth-Token"]) != TOKEN:
            return self.reply(401, {"error_code": 401, "error_msg": f"Unknown token {token}"})
        if "solvers" in self.path:
            return self.reply(200, [self.server.solver] if "remote/?" in self.path else self.server.solver)
        jobs = parse_qs(urlparse(self.path).query)["id"][0].split(",")
        if any(self.server.pending[job][1] == "lost" for job in jobs):
            return self.reply(429, "")
        time.sleep(0.02)
        return self.reply(200, [self.server.status(job) for job in jobs])

    def do_POST(self):
        problems, leap = json.loads(zlib.decompress(self.body())), self.server
        with leap.lock:
            leap.submissions += 1
            fault = leap.faults.pop(0) if leap.faults else None
            if isinstance(fault, int):
                self.reply(fault, {"error_code": fault, "error_msg": f"Refused {TOKEN}"})
            elif fault != "drop":
                self.reply(200, [leap.run(problem, fault) for problem in problems])


class LocalResult:
    def __init__(self, values):
        self._solutions = [(list(row), timedelta(0)) for row in values]
        self._response_time, self._execution_time = timedelta(seconds=0.3), timedelta(seconds=0.25)


class LocalClient:
    """A client after `amplify.CustomClientProtocol` that tries every code. Each request meets the next of `faults`.

    A fault is None, an exception, or "empty".
    """

    version = "1"
    acceptable_degrees = amplify.AcceptableDegrees(objective={"Binary": "Quadratic"})

    def __init__(self, pause: float = 0.0):
        self.pause, self.token = pause, TOKEN
        self.faults, self.requests, self.busy, self.most_busy = [], 0, [], 0

    def solve(self, objective, constraints=None, dry_run=False):
        self.requests += 1
        if fault := self.faults and self.faults.pop(0):
            if fault == "empty":
                return LocalResult([])
            raise fault
        self.busy.append(None)
        self.most_busy = max(self.most_busy, len(self.busy))
        time.sleep(self.pause)
        self.busy.pop()
        terms = objective.as_dict()
        codes = all_codes(1 + max(max(term, default=0) for term in terms))
        energies = sum(weight * codes[:, list(term)].prod(axis=1) for term, weight in terms.items())
        return LocalResult(codes[np.argsort(energies)[1::-1]].tolist())
