"""The checkpoint format: Lightning's own, with a versioned record of plain data under "qnbmf"."""

import dataclasses
import functools
import inspect
import json
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.optim import Optimizer

from qnbmf import migrations, optim
from qnbmf.errors import InputError
from qnbmf.pieces import Piece

M = TypeVar("M", bound=torch.nn.Module)
_Maker: TypeAlias = Callable[[type[Piece], dict[str, Any]], Any]

FORMAT_VERSION = 3


def located(path: str | Path) -> Path:
    """Return the checkpoint that `path` names: itself, or the one in a result's folder."""
    path = Path(path).expanduser()
    return path / "model.ckpt" if path.is_dir() else path


def read(path: str | Path) -> dict[str, Any]:
    """Load a checkpoint onto the CPU without running code from it, and bring it to the present format."""
    if not Path(path).is_file():
        raise InputError(f"There is no checkpoint at {path}.")
    try:
        with zipfile.ZipFile(path) as archive:
            if member := archive.testzip():  # torch reads on past a wrong checksum.
                raise zipfile.BadZipFile(member)
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # What torch raises depends on where the damage lies.
        raise InputError(f"{path} is damaged, or is not a checkpoint of plain data. Use another copy.") from error
    record(checkpoint, str(path))
    return checkpoint


def record(checkpoint: Any, source: str = "The checkpoint") -> dict[str, Any]:
    """Return our record in a loaded checkpoint, which is first brought to the present format, in place."""
    entry = checkpoint.get("qnbmf") if isinstance(checkpoint, dict) else None
    if not isinstance(entry, dict) or not {"format", "model", "schema"} <= entry.keys():
        raise InputError(f"{source} was not written by a qnbmf model.")
    for version, migrate in enumerate((migrations.to_format_2, migrations.to_format_3), start=1):
        if entry["format"] == version:
            migrate(checkpoint, entry)
    if entry["format"] != FORMAT_VERSION:
        raise InputError(
            f"{source} has format {entry['format']}, and this qnbmf reads up to {FORMAT_VERSION}. Upgrade qnbmf."
        )
    return entry


def model_class(checkpoint: dict[str, Any], base: type[M]) -> type[M]:
    """Return the class of the model in `checkpoint`: `base`, or one of its subclasses that has been imported."""
    return _subclass(base, record(checkpoint)["model"])


def _subclass(base: type[M], name: str) -> type[M]:
    kinds = [base]
    for kind in kinds:
        if kind.__name__ == name:
            return kind
        kinds += kind.__subclasses__()
    raise InputError(f"The checkpoint holds a {name}, and no {base.__name__} of that name has been imported.")


def saved_arguments(checkpoint: dict[str, Any], kind: Any, make: _Maker | None = None) -> dict[str, Any]:
    """Return the arguments of a model's class that `checkpoint` may set: plain data, and nothing to import.

    Features and a head are described as in a config, unless `make` makes them from their class and their arguments.
    """
    saved, pieces = checkpoint.get("hyper_parameters", {}), record(checkpoint).get("pieces", {})
    arguments = {name: value for name, value in saved.items() if name not in kind.unsaved and not name.startswith("_")}
    return arguments | {name: make_pieces(own, make or config_entry) for name, own in pieces.items()}


def _instance(kind: type[Piece], arguments: dict[str, Any]) -> Piece:
    return kind(**arguments)


def make_pieces(described: Any, make: _Maker = _instance) -> Any:
    """Undo `describe_pieces`. `make` is given the class and the arguments of each piece that is `described`."""
    if isinstance(described, list):
        return [make_pieces(own, make) for own in described]
    return make(_subclass(Piece, described["name"]), described["arguments"])


def are_numbers(model: torch.nn.Module) -> bool:
    """Whether the parameters of `model` are finite, and its buffers hold no NaN."""
    has_nan = any(values.isnan().any() for values in model.buffers())
    return not has_nan and all(values.isfinite().all() for values in model.parameters())


def restore(checkpoint: dict[str, Any], base: type[M], **overrides: Any) -> M:
    """Return the model in `checkpoint`, with its optimizer. `overrides` replace or add arguments."""
    kind = model_class(checkpoint, base)
    for name in overrides:
        record(checkpoint).get("pieces", {}).pop(name, None)
    model: Any = kind(**saved_arguments(checkpoint, kind, _instance) | overrides)
    if "optimizer" not in overrides:
        model.make_optimizer = saved_optimizer(checkpoint) or model.make_optimizer
    model.on_load_checkpoint(checkpoint)
    return model


def describe_pieces(pieces: Piece | list[Piece]) -> Any:
    """Return the class name and the arguments of a head, or of each of some features, as plain data."""
    if isinstance(pieces, list):
        return list(map(describe_pieces, pieces))
    arguments = {name: plain(value) for name, value in pieces.arguments().items()}
    try:
        json.dumps(arguments)
    except TypeError as error:
        raise InputError(
            f"A checkpoint holds only plain data, and {type(pieces).__name__} was given more: {error}. Override its "
            "method `arguments` to leave that out, and pass it to load_from_checkpoint."
        ) from error
    return {"name": type(pieces).__name__, "arguments": arguments}


def config_entry(kind: type, arguments: dict[str, Any]) -> dict[str, Any]:
    """Return how a config names an instance of `kind` with these `arguments`."""
    return {"class_path": f"{kind.__module__}.{kind.__qualname__}", "init_args": arguments}


def describe_optimizer(optimizer: Optimizer) -> dict[str, Any]:
    """Return an optimizer's class name and settings."""
    accepted = inspect.signature(type(optimizer)).parameters
    settings = {name: plain(value) for name, value in optimizer.defaults.items() if name in accepted}
    return {"name": type(optimizer).__name__, "settings": settings}


def saved_optimizer(checkpoint: dict[str, Any]) -> functools.partial[Optimizer] | None:
    """Return a maker of the optimizer that `checkpoint` was trained with, if it is one of ours or torch's."""
    description = record(checkpoint)["optimizer"]
    kind: Callable[..., Any] | None = getattr(
        optim, description["name"], getattr(torch.optim, description["name"], None)
    )
    if isinstance(kind, type) and issubclass(kind, Optimizer):
        return functools.partial(kind, **description["settings"])
    return None


def plain(value: Any) -> Any:
    """Return `value` in the types that load with `weights_only=True`, and that a config can hold."""
    if isinstance(value, np.generic | np.ndarray | Tensor):
        return value.tolist()
    if isinstance(value, list | tuple):
        return type(value)(plain(item) for item in value)
    return str(value) if isinstance(value, Path) else value


def pack(facts: dict[str, Any]) -> Tensor:
    """Return `facts` as the bytes of their JSON, so that a `state_dict` that holds them still holds only tensors."""
    return torch.frombuffer(bytearray(json.dumps(facts, default=dataclasses.asdict), "ascii"), dtype=torch.uint8)


def unpack(packed: Tensor) -> dict[str, Any]:
    """Undo `pack`. Lists come back as tuples."""

    def with_tuples(facts: dict[str, Any]) -> dict[str, Any]:
        return {name: tuple(value) if isinstance(value, list) else value for name, value in facts.items()}

    return json.loads(packed.to("cpu", torch.uint8).numpy().tobytes(), object_hook=with_tuples)
