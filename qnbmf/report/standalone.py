"""Pages that need no other file, with matplotlib's figures inside them."""

import base64
import functools
import io
import warnings
from typing import Any

import jinja2
from matplotlib import rc_context
from matplotlib.figure import Figure

from qnbmf import __version__
from qnbmf.datamodules.wording import counted
from qnbmf.report.formats import amount, decimals, percent, whole

MISSING_GLYPHS = "Glyph .* missing|Matplotlib currently does not support"  # Its warnings about a script.
_NO_METADATA = {"Date": None, "Creator": None}


def render_template(name: str, **context: Any) -> str:
    """Return the page of the template `name`, with all text escaped."""
    return _environment().get_template(name).render(context, version=__version__)


@functools.cache
def _environment() -> jinja2.Environment:
    loader = jinja2.PackageLoader("qnbmf.report")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {function.__name__: function for function in (amount, counted, decimals, percent, whole)}
    return environment


@rc_context({"svg.fonttype": "none"})
def figure_uri(figure: Figure) -> str:
    """Return `figure` as an SVG image whose text the browser draws, since that has fonts for every script."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", MISSING_GLYPHS)
        figure.savefig(file := io.BytesIO(), format="svg", dpi=150, transparent=True, metadata=_NO_METADATA)
    return f"data:image/svg+xml;base64,{base64.b64encode(file.getvalue()).decode()}"
