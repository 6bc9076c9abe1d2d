"""Building a sampler, and telling what it is made of."""

import inspect
import pkgutil
from collections.abc import Mapping
from typing import Any

from qnbmf.annealers.leap.failures import diagnose
from qnbmf.errors import InputError, require
from qnbmf.spending import Setup, retrying
from qnbmf.spending.calls import plain

_PAID_MODULES = ("dwave.cloud.", "dwave.system.samplers.", "hybrid.", "braket.")


def connect(sampler: Any, retries: int, **settings: Any) -> Any:
    """Return `sampler`, or an instance if it is a class's path or a config's `class_path` with `init_args`.

    Only dimod samplers are ever built, and that buys nothing.
    """
    if _is_spec(sampler):
        given = {**sampler.get("init_args", {}), **sampler.get("dict_kwargs", {})}
        settings |= {name: connect(value, retries) if _is_spec(value) else value for name, value in given.items()}
        sampler = sampler["class_path"]
    if not isinstance(sampler, str):
        if not hasattr(sampler, "sample") or isinstance(sampler, type):
            raise InputError(
                f"sampler must be a dimod sampler or the path of its class, not a {type(sampler).__name__}."
            )
        return sampler
    dimod, config = require("dimod", "dwave"), require("dwave.cloud.config", "dwave")
    try:
        kind = pkgutil.resolve_name(sampler)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"The sampler {sampler} was not found ({error}). Install it, or correct the path.") from error
    if not (isinstance(kind, type) and issubclass(kind, dimod.Sampler)):
        raise InputError(f"{sampler} is not a class of dimod samplers, as dwave.samplers.TabuSampler is.")
    secrets = retrying(lambda: [config.load_config().get("token")], diagnose, 0) if _is_paid_class(kind) else []
    return retrying(lambda: kind(**settings), diagnose, retries, secrets)


def _is_spec(value: Any) -> bool:
    return isinstance(value, Mapping) and "class_path" in value


def layers(sampler: Any) -> list[Any]:
    """Return a sampler, and then the samplers inside it."""
    found = [sampler]
    for layer in found:
        for held in (*getattr(layer, "children", ()), *getattr(layer, "__dict__", {}).values()):
            if hasattr(held, "sample") and hasattr(held, "parameters") and not any(held is one for one in found):
                found.append(held)
    return found


def is_paid(sampler: Any) -> bool:
    """Whether a sampler, or one inside it, is known to call a paid service."""
    held = (value for layer in layers(sampler) for value in (layer, *getattr(layer, "__dict__", {}).values()))
    return any(_is_paid_class(type(value)) for value in held)


def _is_paid_class(kind: type) -> bool:
    return any(base.__module__.startswith(_PAID_MODULES) for base in kind.__mro__)


def is_mock(sampler: Any) -> bool:
    """Whether a sampler is or holds D-Wave's mock of a QPU, whose timings are made up."""
    return any(kind.__name__ == "MockDWaveSampler" for layer in layers(sampler) for kind in type(layer).__mro__)


def connected(sampler: Any) -> list[Any]:
    """Return those layers of a sampler that talk to Leap themselves."""
    return [layer for layer in layers(sampler) if hasattr(getattr(layer, "client", None), "config")]


def devices(sampler: Any) -> list[Any]:
    """Return the layers whose every call is a job: those that talk to Leap, or else what Ocean's composites hold."""
    if on_leap := connected(sampler):
        return on_leap
    composite = require("dimod", "dwave").Composite
    while isinstance(sampler, composite) and type(sampler).__module__.startswith(("dimod.", "dwave.")):
        sampler = sampler.child
    return [sampler]


def is_qpu(device: Any) -> bool:
    """Whether a device has a working graph, and is billed by its reads."""
    return hasattr(device, "to_networkx_graph")


def is_hybrid(device: Any) -> bool:
    """Whether a device is one of Leap's hybrid solvers, which are billed by their time limit."""
    return hasattr(device, "min_time_limit")


def tokens(sampler: Any) -> list[Any]:
    """Return the tokens that a sampler holds."""
    return [layer.client.config.token for layer in connected(sampler)]


def identity(sampler: Any) -> Any:
    """Return what tells this sampler's answers from another's: its classes, solvers, endpoints and composites.

    A solver on Leap is known by its name, so that its answers stay good when its working graph changes.
    """
    classes, solvers, endpoints = former_identity(sampler)
    names = [layer.solver.name for layer in connected(sampler)]
    composite = require("dimod", "dwave").Composite
    settings = [_settings_of(layer) for layer in layers(sampler) if isinstance(layer, composite)]
    return classes, names or solvers, endpoints, settings


def _settings_of(composite: Any) -> dict[str, Any]:
    """Return the plain data that a composite has kept of its constructor's arguments, and none of its changing state.

    Ocean keeps an argument under its own name, with or without an underscore, or among some keywords.
    """
    arguments = inspect.signature(type(composite)).parameters
    settings = {
        name: plain(value)
        for name, value in vars(composite).items()
        if (name.lstrip("_") in arguments or name.endswith("_kwargs")) and not callable(value)
    }
    if isinstance(composite, require("dwave.system", "dwave").FixedEmbeddingComposite):
        settings["embedding"] = dict(composite.embedding)
    return settings


def former_identity(sampler: Any) -> Any:
    """Return what qnbmf 0.1 and 0.2 knew a sampler by."""
    solvers = [str(getattr(getattr(layer, "solver", None), "identity", "")) for layer in layers(sampler)]
    classes = [f"{type(layer).__module__}.{type(layer).__qualname__}" for layer in layers(sampler)]
    # What stands in for a mock's QPU is among the layers, and its settings shape the answers too.
    solvers += [repr(own) for layer in layers(sampler) if (own := getattr(layer, "substitute_kwargs", None))]
    return classes, solvers, [layer.client.config.endpoint for layer in connected(sampler)]


def setup_of(annealer: Any, sampler: Any) -> Setup:
    """Describe an annealer, with the solver behind its sampler, for the record."""
    device = (connected(sampler) or layers(sampler))[-1]
    solver = str(device.solver.identity) if connected(sampler) else type(device).__name__
    properties = getattr(device, "properties", None) or {}
    published = {name: value for name, value in properties.items() if name not in ("qubits", "couplers")}
    return Setup.of(
        annealer,
        tokens(sampler),
        solver=solver,
        mock=is_mock(sampler),
        properties=plain(published | {"samplers": identity(sampler)[0]}, tokens(sampler)),
        qubits=plain(getattr(device, "nodelist", [])),
        couplers=plain(getattr(device, "edgelist", [])),
    )
