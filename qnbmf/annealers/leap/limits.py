"""Checks of schedules and parameters against what a solver allows, before anything is bought."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from qnbmf.annealers.bqm import check_keywords
from qnbmf.errors import InputError, require


def check_parameters(qpu: Any, parameters: Mapping[str, Any]) -> None:
    """Refuse a parameter that the solver does not take, a number outside its range, or a schedule it cannot run."""
    check_keywords(qpu, parameters)
    schedule = parameters.get("anneal_schedule")
    shortest, longest = qpu.properties.get("annealing_time_range", (0, np.inf))
    length = schedule[-1][0] if schedule else parameters.get("annealing_time")
    if length is not None and not shortest <= length <= longest:
        raise InputError(f"This solver's anneals last {shortest:g} to {longest:g} microseconds, not {length:g}.")
    if schedule and "max_anneal_schedule_points" in qpu.properties:
        try:  # Through the class, since D-Wave's mock lacks the method.
            require("dwave.system", "dwave").DWaveSampler.validate_anneal_schedule(qpu, schedule)
        except ValueError as error:
            raise InputError(f"This solver cannot run the schedule {schedule}: {error}") from None
    for name, value in parameters.items():
        if isinstance(value, int | float) and (limits := qpu.properties.get(f"{name}_range")):
            low, high = limits
            if not low <= value <= high:
                raise InputError(f"This solver takes a {name} from {low:g} to {high:g}, not {value:g}.")


def as_schedule(points: Any) -> list[list[float]]:
    """Return `points` as a list of [microseconds, s], or refuse them."""
    try:
        times, fractions = np.array(points, np.float64).T
        is_valid = times[0] == 0 and (np.diff(times) > 0).all() and ((fractions >= 0) & (fractions <= 1)).all()
    except (ValueError, TypeError, IndexError):
        is_valid = False
    if not (is_valid and len(times) > 1 and fractions[0] in (0, 1) and fractions[-1] == 1):
        raise InputError(
            "anneal_schedule must be points [microseconds, s] whose times rise from 0. s lies from 0 to 1, begins at 0 "
            f"(forward) or 1 (reverse), and ends at 1. It is {points}."
        )
    return np.stack([times, fractions], axis=1).tolist()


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
