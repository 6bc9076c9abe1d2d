"""Lists all arguments of a class on its page, inherited ones included, and warns of whatever is not documented.

A constructor's argument needs an entry under `Args:` or `Attributes:`, in the docstring of its class or of a base.
For a function or a method it is enough that the docstring names the argument.
"""

import importlib
import inspect
import re
from collections.abc import Callable
from inspect import Parameter
from typing import Any

from docstring_parser import google
from sphinx.application import Sphinx
from sphinx.environment import BuildEnvironment
from sphinx.util import logging

logger = logging.getLogger(__name__)

PUBLIC_MODULES = [
    "annealers",
    "callbacks",
    "core",
    "datamodules",
    "estimators",
    "models",
    "nn",
    "optim",
    "quantum",
    "records",
]
ARGS_SECTION = re.compile(r"^Args:\n(?: +.*\n?)+", re.MULTILINE)
# Outside backticks, reST takes a name such as components_ for a link, and |H| for a substitution.
ACCIDENTAL_MARKUP = re.compile(r"(`+[^`]*`+)|((?<=\w)_\b|\|)")


def own_bases(kind: type) -> list[type]:
    """Return `kind` and those of its bases that are of its package."""
    package = kind.__module__.partition(".")[0]
    return [base for base in kind.__mro__ if base.__module__.partition(".")[0] == package]


def constructor_arguments(kind: type) -> dict[str, Parameter]:
    """Return what `kind` takes, following `**settings` to its bases. Those that go to another library stay so."""
    arguments: dict[str, Parameter] = {}
    passed_on = None
    for base in own_bases(kind):
        if "__init__" not in vars(base):
            continue
        passed_on = None
        for parameter in list(inspect.signature(base.__init__).parameters.values())[1:]:
            if parameter.kind is Parameter.VAR_KEYWORD:
                passed_on = parameter
            else:
                arguments.setdefault(parameter.name, parameter)
        if not passed_on:
            break
    return arguments | ({f"**{passed_on.name}": passed_on} if passed_on else {})


def descriptions(kind: type, section: str) -> dict[str, str]:
    """Return the entries of a section, "param" or "attribute", each from the nearest class that has it."""
    entries = (entry for base in reversed(own_bases(kind)) for entry in google.parse(base.__doc__).params)
    return {
        name.strip(): " ".join(entry.description.split())
        for entry in entries
        for name in entry.arg_name.split(",")
        if entry.args[0] == section and entry.description
    }


def undocumented(thing: Callable[..., Any]) -> list[str]:
    """Return the arguments of a class, a function or a method that have no description."""
    if inspect.isclass(thing):
        described = descriptions(thing, "param") | descriptions(thing, "attribute")
        return [name for name in constructor_arguments(thing) if name not in described]
    words = {"self", "cls", *re.findall(r"\w+", thing.__doc__ or "")}
    return [name for name in inspect.signature(thing).parameters if name not in words and not name.startswith("_")]


def args_section(kind: type) -> str:
    """Return an `Args:` section with all arguments of `kind`, and their defaults."""
    described = descriptions(kind, "param")
    entries = [
        f"    {name}: {described[name]}{_default(parameter)}\n"
        for name, parameter in constructor_arguments(kind).items()
        if name in described
    ]
    return "".join(["Args:\n", *entries]) if entries else ""


def _default(parameter: Parameter) -> str:
    """A default of None is left to the description, which says what it means."""
    if isinstance(parameter.default, bool | int | float | str | tuple):
        return f" Default ``{parameter.default!r}``."
    if inspect.isclass(parameter.default) and parameter.default is not Parameter.empty:
        return f" Default `{parameter.default.__name__}`."
    return ""


def complete_docstring(app: Sphinx, what: str, name: str, thing: Any, options: Any, lines: list[str]) -> None:
    if not lines:
        if what in {"class", "exception", "function"}:  # A method without one overrides a base's, and is not shown.
            logger.warning("%s has no docstring", name)
        return
    if what in {"class", "function", "method"} and (missing := undocumented(thing)):
        logger.warning("%s does not document its arguments: %s", name, ", ".join(missing))
    text = "\n".join(lines)
    if what == "property":
        text = f": {text}"  # Napoleon takes what stands before the first colon for a type.
    if what == "class":
        prose, heading, attributes = ARGS_SECTION.sub("", text).partition("\nAttributes:\n")
        text = f"{prose}\n\n{args_section(thing)}{heading}{attributes}\n"
    lines[:] = ACCIDENTAL_MARKUP.sub(lambda found: found[1] or f"\\{found[2]}", text).split("\n")


def is_generated(app: Sphinx, what: str, name: str, *_: Any) -> bool | None:
    """Leave out the methods that scikit-learn adds to an estimator for routing metadata."""
    return True if re.fullmatch(r"set_\w+_request", name) else None


def check_exports(app: Sphinx, env: BuildEnvironment) -> None:
    listed = env.domains.python_domain.objects
    for module in (importlib.import_module(f"qnbmf.{name}") for name in PUBLIC_MODULES):
        for name in module.__all__:
            exported = getattr(module, name)
            is_code = inspect.isclass(exported) or inspect.isfunction(exported)
            if is_code and f"{module.__name__}.{name}" not in listed:
                logger.warning("%s.%s is missing from docs/reference/api.rst", module.__name__, name)


def setup(app: Sphinx) -> None:
    app.connect("autodoc-process-docstring", complete_docstring, priority=400)  # Before Napoleon reads the sections.
    app.connect("autodoc-skip-member", is_generated)
    app.connect("env-check-consistency", check_exports)
