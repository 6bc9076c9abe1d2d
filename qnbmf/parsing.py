"""How configs are read."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from qnbmf.errors import InputError


def read_config(path: os.PathLike[str]) -> str:
    """Return the text of a config, which is UTF-8 whatever the locale."""
    try:
        return Path(path).read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text ({error}). Save it as UTF-8.") from error


@contextlib.contextmanager
def parsing() -> Iterator[None]:
    """Meanwhile, have jsonargparse read files as UTF-8, and build no class for an argument of no particular type.

    It has these settings only for the whole process, so they are put back afterwards.
    """
    from jsonargparse._common import parsing_settings  # No public function unsets a setting.
    from jsonargparse.typing import Path as ConfigPath

    settings, read_text = dict(parsing_settings), ConfigPath.read_text
    parsing_settings["instantiate_subclass_spec_in_any"] = False
    ConfigPath.read_text = read_config  # type: ignore[assignment]
    try:
        yield
    finally:
        parsing_settings.update(settings)
        ConfigPath.read_text = read_text  # type: ignore[method-assign]
