"""Pages that need no other file, with matplotlib's figures inside them."""

import base64
import io
import warnings
from typing import Any

import jinja2
from matplotlib import rc_context
from matplotlib.figure import Figure

from qnbmf import __version__
from qnbmf.datamodules.wording import counted
from qnbmf.report.page import amount, percent

MISSING_GLYPHS = "Glyph .* missing|Matplotlib currently does not support"  # Its warnings about a script.


def render_template(name: str, **context: Any) -> str:
    """Return the page of the template `name`, with all text escaped."""
    loader = jinja2.PackageLoader("qnbmf.report")
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters |= {"amount": amount, "percent": percent, "counted": counted}
    return environment.get_template(name).render(context, version=__version__)


@rc_context({"svg.fonttype": "none"})
def figure_uri(figure: Figure) -> str:
    """Return `figure` as an SVG image whose text the browser draws, since that has fonts for every script."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", MISSING_GLYPHS)
        figure.savefig(file := io.BytesIO(), format="svg", dpi=150, metadata={"Date": None, "Creator": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(file.getvalue()).decode()}"
