"""How configs are read."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from qnbmf.errors import InputError


def read_config(path: os.PathLike[str]) -> str:
    """Return the text of a config, which is UTF-8 whatever the locale."""
    try:
        return Path(path).read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text ({error}). Save it as UTF-8.") from error


@contextlib.contextmanager
def parsing() -> Iterator[None]:
    """Meanwhile, have jsonargparse read files as UTF-8, keep counts whole, and build no class for an untyped argument.

    It can be told so only for the whole process, and only through its internals, so all is put back afterwards.
    """
    from jsonargparse import _common, _typehints, typing

    with contextlib.ExitStack() as undo:
        undo.callback(_common.parsing_settings.update, dict(_common.parsing_settings))
        _common.parsing_settings["instantiate_subclass_spec_in_any"] = False
        for owner, name, ours in [
            (typing.Path, "read_text", read_config),
            (_typehints, "sort_subtypes_for_union", partial(_int_before_float, _typehints.sort_subtypes_for_union)),
        ]:
            undo.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, ours)
        yield


def _int_before_float(sort: Callable[..., Iterable[Any]], *arguments: Any) -> list[Any]:
    """Python's cache of types can turn `int | float` into `float | int`, which would read a count as a fraction."""
    types = list(sort(*arguments))
    if int in types and float in types:
        first, second = sorted([types.index(int), types.index(float)])
        types[first], types[second] = int, float
    return types
