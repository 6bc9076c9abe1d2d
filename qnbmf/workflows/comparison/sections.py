"""The sections of a config: changing them as options do, checking them, and building what they name."""

import contextlib
import copy
import dataclasses
import functools
import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar

from jsonargparse import ArgumentError, ArgumentParser, Namespace

from qnbmf.annealers import Annealer
from qnbmf.datamodules import DataModule
from qnbmf.errors import InputError, settings_error
from qnbmf.models import Model
from qnbmf.parsing import parsing
from qnbmf.training import Trainer

T = TypeVar("T")

_BASES = {"model": Model, "data": DataModule, "annealer": Annealer}
_KINDS = {dict: "a mapping", list: "a list", int: "a whole number", str: "text", bool: "true or false"}


def checked(kind: type[T], config: Mapping[str, Any], title: str) -> T:
    """Return `config` as the dataclass `kind`, whose defaults give its keys and their types. Errors call it `title`."""
    blank: Any = kind()
    defaults = dataclasses.asdict(blank)
    if "format" in defaults and config.get("format", blank.format) != blank.format:
        raise InputError(f"The config has format {config['format']}; this qnbmf reads format {blank.format}.")
    for key, value in config.items():
        if key not in defaults:
            raise InputError(f"{title} has no key {key!r}. Its keys are: {', '.join(defaults)}.")
        if None not in (defaults[key], value) and not isinstance(value, expected := type(defaults[key])):
            raise InputError(f"{key} must be {_KINDS[expected]}, not {value!r}.")
    return kind(**{key: value for key, value in config.items() if value is not None})


def applied(changes: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Apply changes that are spelt like options: `model.annealer.reads` is an argument of an argument of the model."""
    settings: dict[str, Any] = {}
    for key, value in copy.deepcopy(list(changes)):
        *way, last = [step for step in key.split(".") if step != "init_args"] or [key]
        node = settings
        for step in way:
            if not isinstance(node.get(step), dict):
                node[step] = {"class_path": node[step]} if node.get(step) else {}
            node = node[step].setdefault("init_args", {}) if "class_path" in node[step] else node[step]
        node[last] = node[last] | value if key == "trainer" and last in node and isinstance(value, dict) else value
    return settings


def spelt_out(section: str, spec: Any) -> Any:
    """Return the `spec` of a section as plain data, checked and with every default."""
    return _parsed(section, json.dumps(spec, sort_keys=True))[1]


def built(section: str, spec: Any) -> Any:
    """Return a new model, datamodule or annealer, or the arguments of a Trainer, as `qnbmf fit` builds them."""
    with _briefly():
        return _parser(section).instantiate(_parsed(section, json.dumps(spec, sort_keys=True))[0])[section]


@functools.lru_cache(maxsize=1024)
def _parsed(section: str, text: str) -> tuple[Namespace, Any]:
    parser = _parser(section)
    with _briefly():
        config = parser.parse_object({section: json.loads(text)})
        return config, json.loads(parser.dump(config, format="json", skip_unset=False))[section]


@functools.cache
def _parser(section: str) -> ArgumentParser:
    parser = ArgumentParser(exit_on_error=False)
    if section == "trainer":
        parser.add_class_arguments(Trainer, section, instantiate=False, fail_untyped=False)
    else:
        parser.add_subclass_arguments(_BASES[section], section, required=True)
    return parser


@contextlib.contextmanager
def _briefly() -> Iterator[None]:
    try:
        with parsing():
            yield
    except (ArgumentError, ValueError) as error:
        raise settings_error(str(error)) from error
