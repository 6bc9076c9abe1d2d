"""Pages that need no other file."""

import functools
from typing import Any

import jinja2

from qnbmf import __version__
from qnbmf.datamodules.wording import counted
from qnbmf.report.formats import amount, apart, decimals, percent, whole


def render_template(name: str, **context: Any) -> str:
    """Return the page of the template `name`, with all text escaped."""
    return _environment().get_template(name).render(context, version=__version__)


@functools.cache
def _environment() -> jinja2.Environment:
    loader = jinja2.PackageLoader("qnbmf.report")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    filters = amount, apart, counted, decimals, percent, whole
    environment.filters |= {function.__name__: function for function in filters}
    return environment
