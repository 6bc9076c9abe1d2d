"""A stand-in for IBM's service, on this machine, for the real qiskit-ibm-runtime."""

import json
from pathlib import Path
from urllib.parse import parse_qs, urlparse

import jwt
import numpy as np
from ibm_quantum_schemas.common import CompressedTensorModel
from ibm_quantum_schemas.executor import version_2_0 as schema
from qiskit.primitives import StatevectorSampler
from qiskit_ibm_runtime.fake_provider import FakeYorktownV2
from qiskit_ibm_runtime.quantum_program.converters import quantum_program_from_2_0

from tests.server import SPOILED, TOKEN, Handler, Server

DEVICE = "ibm_loopback"
INSTANCE = "crn:v1:bluemix:public:quantum-computing:us-east:a/account:instance::"


class Runtime(Server):
    """One device, wired as IBMQX2 and free of noise. Each submission meets the next of `faults`.

    A fault is one of these:

    - None: the job is done at once.
    - An HTTP status: it is refused.
    - "failed": the job fails. "queued": it waits until `recover`.
    - "lost": it runs, and polls fail until `recover`.
    - "unconfirmed": it runs, but the reply is a 504. "blackout": so it is, and all else fails until `recover`.
    - "repeated": as "unconfirmed", with a second copy of the job in the queue.
    - One of `SPOILED`: it runs, and the reply is spoiled on the way.
    - "too long": it is cancelled at its time limit. "cancelled": it is cancelled in the queue.
    - "no result", "gone": it completes, but a request for its result is answered with 204, or with 410.

    Attributes:
        jobs: By ID, each with the number of its `circuits`, its time `limit`, and the `bits` that it read.
    """

    def __init__(self, tls=None):
        super().__init__(RuntimeHandler, tls)
        files = Path(FakeYorktownV2.dirname)
        self.configuration = json.loads((files / FakeYorktownV2.conf_filename).read_text("utf-8"))
        self.configuration["backend_name"] = DEVICE
        self.properties = json.loads((files / FakeYorktownV2.props_filename).read_text("utf-8"))
        self.faults, self.submissions, self.jobs, self.outage, self.usage = [], 0, {}, None, 0

    @property
    def environment(self):
        """The variables that send all of the SDK's requests here."""
        return {
            "QISKIT_IBM_TOKEN": TOKEN,
            "QISKIT_IBM_URL": f"{self.url}experimental",  # Any other URL would be rewritten to a host of IBM's.
            "QISKIT_IBM_INSTANCE": INSTANCE,
            "QISKIT_FUNCTIONS_EXPERIMENTAL": "1",  # The instance is taken as given, and not searched for.
            "IAM_URL": self.url,
        }

    def break_qubit(self, qubit):
        flag = {"name": "operational", "value": 0, "unit": "", "date": "2030-01-01T00:00:00Z"}
        self.properties["qubits"][qubit].append(flag)

    def recover(self):
        self.outage = None
        for job in self.jobs.values():
            job["status"] = job["status"].replace("Queued", "Completed")

    def run(self, request, status):
        parameters = schema.ParamsModel.model_validate(request["params"])
        program = quantum_program_from_2_0(parameters)[0]
        ((circuit, values),) = ((item.circuit, item.circuit_arguments) for item in program.items)
        sampler = StatevectorSampler(seed=np.random.default_rng(len(self.jobs)))
        bits = sampler.run([(circuit, values)], shots=program.shots).result()[0].data.meas
        tensor = CompressedTensorModel.from_numpy(bits.to_bool_array("little"))
        result = schema.QuantumProgramResultModel(
            data=[{"results": {"meas": tensor}, "metadata": {}}],
            metadata={"chunk_timing": []},
            passthrough_data=parameters.quantum_program.passthrough_data,
            semantic_role=parameters.quantum_program.semantic_role,
        )
        job = f"job-{len(self.jobs)}"
        self.jobs[job] = {"status": status, "tags": request.get("tags"), "result": result.model_dump(mode="json")}
        self.jobs[job] |= {"circuits": len(values), "limit": request["cost"], "bits": bits, "circuit": circuit}
        return job

    def described(self, job):
        state = {"state": {"status": self.jobs[job]["status"]}, "tags": self.jobs[job]["tags"]}
        if self.jobs[job].get("fault") == "too long":
            state["state"] |= {"reason": "RAN TOO LONG", "reason_code": 1305}
        return {"id": job, "backend": DEVICE, "program": {"id": "executor"}} | state


class RuntimeHandler(Handler):
    def do_GET(self):
        service, address = self.server, urlparse(self.path)
        match address.path.split("/")[2:]:
            case ["backends"]:
                self.reply(200, {"devices": [{"name": DEVICE}]})
            case ["backends", _, "configuration" | "properties" as part]:
                self.reply(200, getattr(service, part))
            case ["backends", _, "status"]:
                self.reply(200, {"state": True, "status": "active"})
            case ["instances", "usage"]:
                self.reply(200, {})
            case _ if service.outage:
                self.reply(service.outage, f"Not now, {TOKEN}")
            case ["jobs"]:
                tagged = [
                    job for job, known in service.jobs.items() if known["tags"] == parse_qs(address.query)["tags"]
                ]
                self.reply(200, {"jobs": list(map(service.described, tagged)), "count": len(tagged)})
            case ["jobs", job] if job in service.jobs:
                self.reply(200, service.described(job))
            case ["jobs", job, "results"] if service.jobs[job].get("fault") in ("no result", "too long"):
                self.send_response(204)
                self.end_headers()
            case ["jobs", job, "results"] if service.jobs[job].get("fault") == "gone":
                self.reply(410, "")
            case ["jobs", job, "results"]:
                self.reply(200, service.jobs[job]["result"])
            case ["jobs", _, "metrics"] if service.usage is not None:
                self.reply(200, {"usage": {"status": "complete", "qpu_charge_time_seconds": service.usage}})
            case _:
                self.reply(404, "")

    def do_POST(self):
        service, body = self.server, self.body()
        match urlparse(self.path).path.strip("/").split("/"):
            case [*_, "identity", "token"]:
                self.reply(200, {"access_token": jwt.encode({"iat": 0, "exp": 2**32}, None, "none")})
            case [_, "jobs", job, "cancel"]:
                service.jobs[job]["status"] = "Cancelled"
                self.reply(200, "")
            case [_, "jobs"]:
                self.submit(json.loads(body))

    def submit(self, request):
        service = self.server
        service.submissions += 1
        fault = service.faults.pop(0) if service.faults else None
        if isinstance(fault, int):
            return self.reply(fault, f"Refused {TOKEN} and saved-secret")
        statuses = {"failed": "Failed", "queued": "Queued", "too long": "Cancelled", "cancelled": "Cancelled"}
        job = service.run(request, statuses.get(fault, "Completed"))
        service.jobs[job]["fault"] = fault
        if fault in SPOILED:
            return self.spoil(fault)
        if fault == "repeated":
            service.run(request, "Queued")
        service.outage = 502 if fault in ("lost", "blackout") else None
        if fault in ("unconfirmed", "blackout", "repeated"):
            return self.reply(504, "")
        return self.reply(200, {"id": job, "backend": DEVICE})
