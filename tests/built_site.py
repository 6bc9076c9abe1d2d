"""The manual as `make docs` builds it, in a browser. `make test-site` builds it and runs these tests."""

import importlib
import inspect
from pathlib import Path
from urllib.parse import quote

import pytest

from qnbmf import cli
from qnbmf.models import NBMF
from tests.report.conftest import chromium  # noqa: F401

DOCS = Path(__file__).parents[1] / "docs"
SITE = DOCS / "_build" / "html"
PHONE = {"width": 360, "height": 740, "deviceScaleFactor": 1, "mobile": False}


@pytest.fixture
def phone(chromium):  # noqa: F811
    chromium.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", PHONE)
    return chromium


@pytest.fixture
def extension(monkeypatch):
    monkeypatch.syspath_prepend(DOCS / "_extensions")
    return importlib.import_module


def search(phone, query):
    phone.get(f"{(SITE / 'search.html').as_uri()}?q={quote(query)}")


def scrolls_sideways(phone):
    """On a narrow screen, the theme scrolls the content within a box that is as wide as the window."""
    widths = "return ['html', '.content'].map((box) => document.querySelector(box).scrollWidth)"
    return max(phone.execute_script(widths)) > PHONE["width"]


def test_a_page_that_is_too_wide_is_noticed(phone):
    phone.get((SITE / "install.html").as_uri())
    phone.execute_script("document.querySelector('article p').style.whiteSpace = 'nowrap'")
    assert scrolls_sideways(phone)


def test_no_page_scrolls_sideways_on_a_phone_or_needs_a_network(phone):
    pages = sorted(set(SITE.rglob("*.html")) - set(SITE.glob("_static/*")))
    assert len(pages) > len(list(DOCS.glob("*.md")))
    too_wide, sources = [], set()
    for page in pages:
        phone.get(page.as_uri())
        if scrolls_sideways(phone):
            too_wide.append(page.name)
        loaded = "[...document.querySelectorAll('[src], link[rel=stylesheet]')].map((each) => each.src ?? each.href)"
        sources.update(phone.execute_script(f"return {loaded}"))
    assert too_wide == []
    assert {source.partition(":")[0] for source in sources} == {"file"}


def test_a_formula_is_typeset(phone):
    phone.get((SITE / "glossary.html").as_uri())
    base, exponent = phone.find_elements("css selector", "article math msup > *")[:2]
    assert exponent.rect["y"] < base.rect["y"]
    assert "$" not in phone.find_element("css selector", "article").text


@pytest.mark.parametrize(
    ("query", "name", "owner"),
    [
        ("--out", "--out", "qnbmf factorize"),
        ("--rank", "--rank", "qnbmf factorize"),
        ("jobs", "--jobs", "qnbmf compare"),
        ("reseed", "reseed", NBMF.__name__),
        ("--model.reseed false", "reseed", NBMF.__name__),
    ],
)
def test_a_search_starts_with_the_definition_and_links_to_it(phone, query, name, owner):
    search(phone, query)
    assert phone.find_element("css selector", "article").text.splitlines()[0] == name
    meaning = phone.find_element("css selector", ".definition:not([hidden]) .meaning")
    first_words = meaning.text.split()[:4]
    meaning.find_element("link text", owner).click()
    defined = phone.execute_script("return document.querySelector(':target').parentNode.innerText")
    assert name in defined
    assert " ".join(first_words) in " ".join(defined.split())


def test_every_option_and_every_argument_of_a_public_class_has_a_definition(phone, extension):
    parsers = map(extension("command_options").parser_of, cli._COMMANDS)
    actions = (action for parser in parsers for action in parser._actions if action.help != "==SUPPRESS==")
    options = {flag for action in actions for flag in action.option_strings if flag[:2] == "--" and ":" not in flag}
    api = extension("api_arguments")
    modules = [importlib.import_module(f"qnbmf.{name}") for name in api.PUBLIC_MODULES]
    classes = filter(inspect.isclass, (getattr(module, name) for module in modules for name in module.__all__))
    arguments = {name for kind in classes for name in api.constructor_arguments(kind) if name[0] != "*"}
    assert {"--out", "reseed"} <= options | arguments

    search(phone, "")
    defined = phone.execute_script("return [...document.querySelectorAll('.definition h2')].map((h) => h.textContent)")
    assert (options | arguments) - set(defined) <= {"--help"}
