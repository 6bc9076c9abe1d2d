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
    return (_PROGRAMMING + parameters.get("programming_thermalization", 0) + parameters["num_reads"] * one_read) / 1e6


def reported_seconds(sampleset: Any, reads: int) -> tuple[float, float]:
    """Return the billed time and the annealing time that a QPU or a hybrid solver reported, or zeros."""
    info, timing = sampleset.info, sampleset.info.get("timing") or {}
    if "qpu_access_time" in timing:
        return timing["qpu_access_time"] / 1e6, reads * timing.get("qpu_anneal_time_per_sample", 0) / 1e6
    return info.get("charge_time", 0) / 1e6, info.get("run_time", 0) / 1e6


def reported_timing(sampleset: Any) -> dict[str, Any]:
    """Return all the times that a sampler reported, under its own names."""
    hybrid = {name: value for name, value in sampleset.info.items() if name.endswith("_time")}
    return hybrid | dict(sampleset.info.get("timing") or {})
