"""Two things that we need of D-Wave's cloud client, and that it has no public way to do."""

import threading
import weakref
from typing import Any

from qnbmf.errors import require

_sending_once: weakref.WeakSet[Any] = weakref.WeakSet()
_lock = threading.Lock()


def stop_resending(client: Any) -> None:
    """Keep `client` from sending a submission again by itself, and so buying it again.

    urllib3 repeats even a POST after what it calls an "other" error, such as a reply that fails TLS's check. Each of
    the client's submitting threads reads that setting when it starts, so they are ended and started anew.
    """
    with _lock:
        if client in _sending_once:
            return
        client.config.request_retry = client.config.request_retry.model_copy(update={"other": 0})
        queue, workers = client._submission_queue, client._submission_workers
        queue.join()
        for _ in workers:
            queue.put(None)
        for worker in workers:
            worker.join()
        workers[:] = [threading.Thread(target=client._do_submit_problems, daemon=True) for _ in workers]
        for worker in workers:
            worker.start()
        _sending_once.add(client)


def retrieve(solver: Any, job: str) -> Any:
    """Return the sampleset of a job that was sent to `solver`. It may still be pending.

    The client's own `retrieve_answer` looks the solver up again, and finds none once its working graph has changed.
    """
    future = require("dwave.cloud.computation", "dwave").Future(solver, job)
    solver.client._jobs.inc()
    solver.client._load(future)
    return future.sampleset
