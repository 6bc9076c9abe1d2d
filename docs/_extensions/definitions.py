"""Collects the definitions of all options and arguments, which the search page shows above its other results.

Sphinx's own search drops an option's dashes, and does not tell a definition from a mention.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from docutils import nodes
from sphinx import addnodes
from sphinx.application import Sphinx


class Definition(NamedTuple):
    name: str
    text: str
    owner: str
    anchor: str


def options(page: nodes.document) -> Iterator[Definition]:
    """Yield the options that `command-options` has listed, and give each an anchor."""
    for item in page.findall(nodes.definition_list_item):
        for flag in item.get("flags", []):
            item[0]["ids"].append(anchor := f"{item['command']}{flag}")
            yield Definition(flag, item[1].astext(), f"qnbmf {item['command']}", anchor)


def arguments(page: nodes.document) -> Iterator[Definition]:
    """Yield the arguments of the classes and functions on a page, and give each an anchor."""
    for described in page.findall(addnodes.desc):
        signature, content = described[0], described[-1]
        fields = (field for child in content if isinstance(child, nodes.field_list) for field in child)
        for body in (body for title, body in fields if title.astext() in {"Parameters", "Attributes"}):
            for entry in body.findall(nodes.paragraph):
                name, dash, text = entry.astext().partition(" – ")
                if dash:
                    entry["ids"].append(anchor := f"{signature['fullname']}-{name}")
                    yield Definition(name, text, signature["fullname"], anchor)


def collect(app: Sphinx, page: nodes.document) -> None:
    app.env.metadata[app.env.docname]["definitions"] = [*options(page), *arguments(page)]


def give_to_search_page(app: Sphinx, page: str, template: str, context: dict[str, Any], *_: Any) -> None:
    """Give each name's meanings, each with links to all that share it. They come in the order of the manual."""
    if page != "search":
        return
    meanings: dict[str, dict[str, dict[str, str]]] = defaultdict(lambda: defaultdict(dict))
    for source in app.env.collect_relations():
        for name, text, owner, anchor in app.env.metadata[source].get("definitions", []):
            meanings[name][" ".join(text.split())][owner] = f"{context['pathto'](source)}#{anchor}"
    context["definitions"] = meanings


def setup(app: Sphinx) -> None:
    app.connect("doctree-read", collect)
    app.connect("html-page-context", give_to_search_page)
