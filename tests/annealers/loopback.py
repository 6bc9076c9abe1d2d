"""Stand-ins for the services, on this machine: a server for D-Wave's real client, and a custom client for Amplify."""

import base64
import json
import threading
import time
import zlib
from concurrent.futures import Future
from datetime import timedelta
from urllib.parse import parse_qs, urlparse

import amplify
import dimod
import numpy as np
from dwave.cloud.testing.mocks import hybrid_bqm_solver_data, qpu_pegasus_solver_data
from dwave.samplers import SimulatedAnnealingSampler
from dwave.system import DWaveSampler, LeapHybridSampler
from dwave.system.testing import MockDWaveSampler

from qnbmf.testing import all_codes
from tests.server import SPOILED, TOKEN, Handler, Server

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


def gauge_invariant(sample):
    """Make `sample(bqm, parameters)` find the same states under every spin-reversal transform.

    An annealer draws its transforms from a cache key, which holds the endpoint, and so a port that changes with each
    run. Here every spin is first turned so that its field is positive, which gives one model for all of them.
    """

    def invariant(bqm, parameters):
        upright = bqm.change_vartype("SPIN", inplace=False)
        turned = [qubit for qubit, field in upright.linear.items() if field < 0]
        for qubit in turned:
            upright.flip_variable(qubit)
        found = sample(upright, parameters)
        found.record.sample[:, [found.variables.index(qubit) for qubit in turned]] *= -1
        return found.change_vartype(bqm.vartype)

    return invariant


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


class Leap(Server):
    """A Pegasus QPU behind D-Wave's API, which enforces its limits. Each submission meets the next of `faults`.

    A fault is one of these:

    - None: it is answered at once.
    - An HTTP status, or "drop": it is refused, or hung up on.
    - "offline" or "failed": the job fails.
    - "stuck": it takes until `recover`. "lost": polls fail until then.
    - "unconfirmed": the job runs, but the reply is a 504. "blackout": it runs, and nothing is answered until `recover`.
    - One of `SPOILED`: the job runs, and its reply is spoiled on the way.
    - "cancelled": the job is cancelled.
    - A function, which is called once the job has run, in place of a reply.

    Attributes:
        solved: The problems that ran, and so were paid for.
        sent: The samples of each job by its ID.
    """

    def __init__(self, size=3, tls=None, **properties):
        super().__init__(LeapHandler, tls)
        mock = MockDWaveSampler(topology_type="pegasus", topology_shape=[size])
        known = {name: "" for name in mock.parameters if name != "warnings"}
        limits = {"problem_timing_data": TIMING_MODEL, "problem_run_duration_range": [0, 1e6], "parameters": known}
        limits["extended_j_range"] = [-1, 1]  # In a lopsided range, a transform changes a QUBO's scale too.
        self.solver = qpu_pegasus_solver_data(size, **limits | properties)
        self.solver["properties"]["num_qubits"] = max(mock.nodelist) + 1
        self.faults, self.submissions, self.solved, self.samplers, self.uploads = [], 0, [], [], []
        self.jobs, self.pending, self.sent, self.models = {}, set(), {}, {}
        self.outage, self.lock = None, threading.Lock()
        self.sample = gauge_invariant(lambda bqm, parameters: anneal(bqm, parameters.get("num_reads", 1)))

    def sampler(self, token=TOKEN):
        self.samplers.append(DWaveSampler(endpoint=self.url, token=token, config_file=False))
        return self.samplers[-1]

    def hybrid_sampler(self):
        """Serve a hybrid solver instead. Its model is handed over directly, and only the job goes through HTTP."""

        def upload(file):
            self.uploads.append(dimod.BQM.from_file(file))
            (uploaded := Future()).set_result(str(len(self.uploads) - 1))
            return uploaded

        self.solver = hybrid_bqm_solver_data()
        self.samplers.append(LeapHybridSampler(endpoint=self.url, token=TOKEN, config_file=False))
        self.samplers[-1].solver.upload_bqm = upload
        return self.samplers[-1]

    def recalibrate(self):
        """Give the solver another working graph, without its first qubit."""
        chip = self.solver["properties"]
        lost = chip["qubits"].pop(0)
        chip["couplers"] = [pair for pair in chip["couplers"] if lost not in pair]
        self.solver["identity"] = self.solver["identity"] | {"version": {"graph_id": f"without_{lost}"}}

    def recover(self):
        self.pending, self.outage = set(), None

    def close(self):
        self.recover()
        for sampler in self.samplers:
            sampler.client.close()
        super().close()

    def run(self, problem, fault):
        job, limits = f"job-{len(self.jobs)}", self.solver["properties"]
        reads = problem["params"].get("num_reads", 0 if problem["type"] == "bqm" else 1)
        schedule = problem["params"].get("anneal_schedule") or [[problem["params"].get("annealing_time", 20)]]
        microseconds = 15_000 + reads * (schedule[-1][0] + 180)
        if reads and (reads > limits["num_reads_range"][1] or microseconds > limits["problem_run_duration_range"][1]):
            return {"error_code": 400, "error_msg": "Over the solver's limits"}
        if problem["solver"] != self.solver["identity"]:
            return {"error_code": 400, "error_msg": "No such solver"}
        known = {name: problem.get(name) for name in ("type", "solver", "label")}
        self.jobs[job] = known | {"id": job, "submitted_on": "2030-01-01T00:00:00Z"}
        if fault in ("offline", "failed"):
            self.jobs[job] |= {"status": "FAILED", "error_message": f"Solver is {fault} for {TOKEN}"}
            return self.jobs[job]
        if fault == "cancelled":
            self.jobs[job]["status"] = "CANCELLED"
            return self.jobs[job]
        self.solved.append(problem)
        timing = {"qpu_access_time": microseconds, "qpu_anneal_time_per_sample": 20}
        self.jobs[job] |= {"status": "COMPLETED", "answer": self.answer(job, problem) | {"timing": timing}}
        if fault in ("stuck", "lost"):
            self.pending.add(job)
        return self.status(job)

    def answer(self, job, problem):
        def encoded(values):
            return base64.b64encode(values.tobytes()).decode()

        if problem["type"] == "bqm":
            best = dimod.ExactSolver().sample(self.uploads[int(problem["data"]["data"])]).truncate(1)
            best.info.update(charge_time=1_000_000, run_time=900_000)
            return {"format": "bq", "data": best.to_serializable()}
        chip = self.solver["properties"]
        fields, couplings = (np.frombuffer(base64.b64decode(problem["data"][part])) for part in ("lin", "quad"))
        h = {qubit: bias for qubit, bias in zip(chip["qubits"], fields, strict=True) if not np.isnan(bias)}
        couplers = [(u, v) for u, v in chip["couplers"] if u in h and v in h]
        vartype = "SPIN" if problem["type"] == "ising" else "BINARY"
        self.models[job] = dimod.BQM(h, dict(zip(couplers, couplings, strict=True)), 0, vartype)
        self.sent[job] = found = self.sample(self.models[job], problem["params"])
        return {
            "format": "qp",
            "num_variables": chip["num_qubits"],
            "active_variables": encoded(np.array(found.variables, "<i4")),
            "solutions": encoded(np.packbits(found.record.sample > 0, axis=1)),
            "energies": encoded(found.record.energy),
            "num_occurrences": encoded(found.record.num_occurrences.astype("<i4")),
        }

    def status(self, job):
        return {"id": job, "status": "PENDING"} if job in self.pending else self.jobs[job]


class LeapHandler(Handler):
    def do_GET(self):
        leap, address = self.server, urlparse(self.path)
        if (token := self.headers["X-Auth-Token"]) != TOKEN:
            return self.reply(401, {"error_code": 401, "error_msg": f"Unknown token {token}"})
        if "solvers" in self.path:
            return self.reply(200, [leap.solver] if "remote/?" in self.path else leap.solver)
        if leap.outage:
            return self.reply(leap.outage, "")
        query = parse_qs(address.query)
        if "label" in query:
            return self.reply(200, [job for job in list(leap.jobs.values()) if [job["label"]] == query["label"]])
        if "id" in query:
            time.sleep(0.02)
            return self.reply(200, [leap.status(job) for job in query["id"][0].split(",")])
        job = address.path.strip("/").split("/")[-1]
        return self.reply(200, leap.status(job)) if job in leap.jobs else self.reply(404, "")

    def do_POST(self):
        problems, leap = json.loads(zlib.decompress(self.body())), self.server
        with leap.lock:
            leap.submissions += 1
            fault = leap.faults.pop(0) if leap.faults else None
            if isinstance(fault, int):
                return self.reply(fault, {"error_code": fault, "error_msg": f"Refused {TOKEN}"})
            replies = [] if fault == "drop" else [leap.run(problem, fault) for problem in problems]
            leap.outage = {"lost": 429, "blackout": 503}.get(fault, leap.outage)
            if callable(fault):
                return fault()
            if fault in SPOILED:
                return self.spoil(fault)
            if fault == "unconfirmed":
                return self.reply(504, "")
            return None if fault in ("drop", "blackout") else self.reply(200, replies)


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

    def __init__(self):
        self.token, self.faults, self.requests = TOKEN, [], 0

    def solve(self, objective, constraints=None, dry_run=False):
        self.requests += 1
        if fault := self.faults and self.faults.pop(0):
            if fault == "empty":
                return LocalResult([])
            raise fault
        terms = objective.as_dict()
        codes = all_codes(1 + max(max(term, default=0) for term in terms))
        energies = sum(weight * codes[:, list(term)].prod(axis=1) for term, weight in terms.items())
        return LocalResult(codes[np.argsort(energies)[1::-1]].tolist())
