"""Checks of schedules and parameters against what a solver allows, before anything is bought."""

from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

import numpy as np

from qnbmf.errors import InputError, require
from qnbmf.qubo import Floats

_EXCLUSIVE = [
    ("annealing_time", "anneal_schedule"),
    ("flux_biases", "auto_scale"),
    ("fast_anneal", "h_gain_schedule"),
    ("fast_anneal", "initial_state"),
]


def check_parameters(qpu: Any, parameters: Mapping[str, Any], has_biases: bool = True) -> None:
    """Refuse the parameters of a job that D-Wave would reject. `has_biases` says whether any of its qubits has one."""
    given = {name: value for name, value in parameters.items() if value is not None}
    for name, value in given.items():
        if isinstance(value, Real) and name != "annealing_time":
            _check_range(qpu, name, [value], f"{name}_range")
    if given.get("answer_mode", "raw") not in ("raw", "histogram"):
        raise InputError(f'answer_mode must be "raw" or "histogram", not {given["answer_mode"]!r}.')
    if given.get("fast_anneal") and has_biases:
        raise InputError("fast_anneal allows no biases on the qubits, and the QUBOs of an H step have them.")
    for first, second in _EXCLUSIVE:
        if given.get(first, False) is not False and given.get(second, False) is not False:
            raise InputError(f"D-Wave does not take {first} together with {second}.")
    length = _check_anneal(qpu, given)
    if "h_gain_schedule" in given:
        _check_gains(qpu, given["h_gain_schedule"], length)
    for name in sorted(given.keys() & {"flux_biases", "anneal_offsets"}):
        _check_qubit_values(qpu, name, given[name])


def _check_anneal(qpu: Any, given: Mapping[str, Any]) -> float:
    """Refuse an anneal that the solver cannot run, and return its length in microseconds."""
    schedule = as_schedule(given["anneal_schedule"]) if "anneal_schedule" in given else None
    usual = qpu.properties.get("default_annealing_time", 20)
    length = schedule[-1][0] if schedule else given.get("annealing_time", usual)
    protocol = "fast_anneal_time_range" if given.get("fast_anneal") else "annealing_time_range"
    shortest, longest = qpu.properties.get(protocol, (0, np.inf))
    if not shortest <= length <= longest:
        raise InputError(f"This solver's anneals last {shortest:g} to {longest:g} microseconds, not {length:g}.")
    if bool(schedule and schedule[0][1] == 1) != ("initial_state" in given):
        raise InputError("A reverse anneal needs both an initial_state and an anneal_schedule that begins at s = 1.")
    if schedule and "max_anneal_schedule_points" in qpu.properties and not given.get("fast_anneal"):
        try:  # Through the class, since D-Wave's mock lacks the method.
            require("dwave.system", "dwave").DWaveSampler.validate_anneal_schedule(qpu, schedule)
        except ValueError as error:
            raise InputError(f"This solver cannot run the schedule {schedule}: {error}") from None
    return length


def _check_gains(qpu: Any, points: Any, length: float) -> None:
    if (curve := _as_curve(points)) is None:
        raise InputError(
            f"h_gain_schedule must be points [microseconds, gain] whose times rise from 0. It is {points}."
        )
    times, gains = curve.T
    if not np.isclose(times[-1], length):
        raise InputError(
            f"h_gain_schedule ends at {times[-1]:g} microseconds, and must end with the anneal, at {length:g}. "
            'With reverse="previous", this holds for both the forward and the reverse anneals.'
        )
    if len(times) > (most := qpu.properties.get("max_h_gain_schedule_points", np.inf)):
        raise InputError(f"This solver takes an h_gain_schedule of at most {most} points, not {len(times)}.")
    _check_range(qpu, "gain", gains, "h_gain_schedule_range")


def _check_qubit_values(qpu: Any, name: str, values: Any) -> None:
    qubits, array = qpu.properties.get("num_qubits"), np.asarray(values)
    if qubits and (array.shape != (qubits,) or not np.issubdtype(array.dtype, np.number)):
        raise InputError(
            f"{name} must be a list of {qubits:,} numbers, one for each qubit of this solver, working or not. "
            f"Its length is {array.size:,}."
        )
    if name == "flux_biases":
        _check_range(qpu, "flux bias", array, "flux_bias_range")
    elif ranges := qpu.properties.get("anneal_offset_ranges"):
        for qubit, (offset, (low, high)) in enumerate(zip(array, ranges, strict=False)):
            if offset and not low <= offset <= high:
                raise InputError(f"Qubit {qubit} takes an anneal offset from {low:g} to {high:g}, not {offset:g}.")


def _check_range(qpu: Any, name: str, values: Iterable[Any], limits: str) -> None:
    low, high = qpu.properties.get(limits) or (-np.inf, np.inf)
    for value in values:
        if not low <= value <= high:
            raise InputError(f"This solver takes a {name} from {low:g} to {high:g}, not {value:g}.")


def _as_curve(points: Any) -> Floats | None:
    """Return `points` with shape (points, 2) if they are two or more whose times rise from 0, else None."""
    try:
        times, values = np.array(points, np.float64).T
        is_curve = len(times) > 1 and times[0] == 0 and (np.diff(times) > 0).all()
    except (ValueError, TypeError):
        return None
    return np.stack([times, values], axis=1) if is_curve else None


def as_schedule(points: Any) -> list[list[float]]:
    """Return `points` as a list of [microseconds, s], or refuse them."""
    if (curve := _as_curve(points)) is not None:
        fractions = curve[:, 1]
        if fractions[0] in (0, 1) and fractions[-1] == 1 and ((fractions >= 0) & (fractions <= 1)).all():
            return curve.tolist()
    raise InputError(
        "anneal_schedule must be points [microseconds, s] whose times rise from 0. s lies from 0 to 1, begins at 0 "
        f"(forward) or 1 (reverse), and ends at 1. It is {points}."
    )


def as_embeddings(embeddings: Any) -> list[dict[int, list[int]]]:
    """Return one embedding or several as a list of plain mappings, or refuse them."""
    try:
        listed = [embeddings] if isinstance(embeddings, Mapping) else list(embeddings)
        chains = [{int(variable): list(map(int, chain)) for variable, chain in one.items()} for one in listed]
    except (ValueError, TypeError, AttributeError):
        chains = []
    if not chains:
        raise InputError("embeddings must be mappings from each variable's number to its qubits, as [{0: [30, 31]}].")
    return chains
