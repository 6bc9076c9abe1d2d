"""Device time: estimated, and as reported."""

from collections.abc import Mapping
from typing import Any

# For a solver that publishes no timing model: round figures, on the high side, in microseconds.
_PROGRAMMING, _READOUT = 20_000, 300


def access_seconds(qpu: Any, qubits: int, parameters: Mapping[str, Any]) -> float:
    """Return the estimated QPU access time of one call, by the solver's own timing model if it has one."""
    if qpu.properties.get("problem_timing_data") and hasattr(qpu, "solver"):
        return float(qpu.solver.estimate_qpu_access_time(qubits, **parameters)) / 1e6
    schedule = parameters.get("anneal_schedule") or [[parameters.get("annealing_time") or 20]]
    one_read = schedule[-1][0] + _READOUT + parameters.get("readout_thermalization", 0)
    programming = _PROGRAMMING + parameters.get("programming_thermalization", 0)
    return (programming + parameters.get("num_reads", 1) * one_read) / 1e6


def billed_seconds(sampleset: Any) -> float:
    """Return the time that a QPU or a hybrid solver reported as billed, or 0."""
    reported = reported_timing(sampleset)
    return reported.get("charge_time", reported.get("qpu_access_time", 0)) / 1e6


def anneal_seconds(sampleset: Any, reads: int) -> float:
    """Return the time that a QPU reported for annealing, or a hybrid solver for its run, or 0."""
    reported = reported_timing(sampleset)
    return reported.get("run_time", reads * reported.get("qpu_anneal_time_per_sample", 0)) / 1e6


def reported_timing(sampleset: Any) -> dict[str, Any]:
    """Return all the times that a sampler reported, under its own names."""
    hybrid = {name: value for name, value in sampleset.info.items() if name.endswith("_time")}
    return hybrid | dict(sampleset.info.get("timing") or {})
