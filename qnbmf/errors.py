"""Errors that are the user's to fix. The command line prints them without a traceback."""

import importlib
import re
from types import ModuleType

# The lines in which jsonargparse describes its own search through a type.
_NOISE = re.compile(r"Does not validate|Subtypes:|Errors:|Given value|Expected a (<class 'NoneType'>|path but)|$")


class QnbmfError(Exception):
    """A failure whose message says what went wrong, where, and what to do."""


class InputError(QnbmfError, ValueError):
    """Data, a file or a setting that cannot be used."""


class UnfamiliarDataWarning(UserWarning):
    """New samples are unlike the training samples, so the model's answers for them may be wrong."""


class DryRun(QnbmfError):
    """A dry run has printed its estimate, and sent nothing."""


class MissingExtraError(QnbmfError, ImportError):
    """An optional dependency is not installed."""


def require(module: str, extra: str) -> ModuleType:
    """Import `module`, or name the command that installs the `extra` that holds it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"{module} could not be imported ({error}). In the qnbmf checkout, run: pip install '.[{extra}]'"
        ) from error


def check_at_least(minimum: float, **settings: float | None) -> None:
    """Refuse any of the named `settings` that is below `minimum`, or NaN. None passes."""
    for name, value in settings.items():
        if value is not None and not value >= minimum:
            raise InputError(f"{name} must be at least {minimum}, not {value}.")


def settings_error(message: str) -> InputError:
    """Return jsonargparse's `message`, which can fill a screen, as one line that names the cause."""
    lines = (line.strip().removeprefix("- ") for line in message.splitlines())
    gist = " ".join(line for line in lines if not _NOISE.match(line))
    gist = re.sub(r'Parser key "(.+?)":|Problem with given class_path \'(.+?)\':', r"\1\2:", gist)
    return InputError(gist.replace("Expected a dot import path string:", "there is no class called"))
