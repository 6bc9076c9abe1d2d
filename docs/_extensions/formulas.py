"""Turns formulas into MathML while the site is built, so that a browser shows them without a script or a network.

Pages write them between dollar signs, as GitHub does. One that does not parse is a warning.
"""

from typing import NoReturn

from docutils import nodes
from math_core import LatexError, LatexToMathML
from sphinx.application import Sphinx
from sphinx.util import logging
from sphinx.writers.html5 import HTML5Translator

logger = logging.getLogger(__name__)


def write_formula(writer: HTML5Translator, node: nodes.math | nodes.math_block) -> NoReturn:
    is_block = isinstance(node, nodes.math_block)
    try:
        mathml = LatexToMathML(fancy_error=False).convert_with_local_state(node.astext(), displaystyle=is_block)
    except LatexError as error:
        logger.warning("The formula %s does not parse: %s", node.astext(), error, location=node)
    else:
        tag = "div" if is_block else "span"
        writer.body.append(f'<{tag} class="formula">{mathml}</{tag}>')
    raise nodes.SkipNode


def setup(app: Sphinx) -> None:
    app.add_html_math_renderer("mathml", (write_formula, None), (write_formula, None))
