"""Sphinx's settings. `make docs` builds the site, and needs no network."""

import sys
from pathlib import Path

from pygments.lexers import TextLexer
from sphinx.highlighting import lexer_classes

sys.path[:0] = [str(Path(__file__).parents[1]), str(Path(__file__).with_name("_extensions"))]

import qnbmf  # noqa: E402

project = "qnbmf"
release = qnbmf.__version__

extensions = [
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx.ext.napoleon",
    "sphinx_copybutton",
    "api_arguments",
    "command_options",
    "definitions",
    "formulas",
]
exclude_patterns = ["_build"]
templates_path = ["_templates"]
default_role = "py:obj"  # A name in backticks links to its page, where it has one.
smartquotes_action = "D"  # Quotation marks are often those of code.

lexer_classes["csv"] = TextLexer  # GitHub knows this language, and Pygments does not.

myst_enable_extensions = ["colon_fence", "dollarmath"]
myst_dmath_allow_space = False  # As on GitHub, so that "$5 or $6" is text.
myst_fence_as_directive = ["math"]
myst_heading_anchors = 3

autodoc_inherit_docstrings = False
autodoc_member_order = "bysource"
autodoc_typehints = "none"
napoleon_numpy_docstring = False
napoleon_custom_sections = [("Attributes", "params_style")]

html_theme = "furo"
html_title = f"qnbmf {release}"
html_math_renderer = "mathml"
html_show_copyright = False
html_static_path = ["_static"]
html_css_files = ["site.css"]
