"""The checks with which `make docs` finds what is not documented."""

import argparse
import importlib
from pathlib import Path

import pytest

from qnbmf.models import PatchNBMF

pytest.importorskip("sphinx")

ROOT = Path(__file__).parents[1]


@pytest.fixture
def extension(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "docs" / "_extensions")
    return importlib.import_module


class Base:
    """A base.

    Args:
        size: How large.
    """

    def __init__(self, size=3, forgotten=None): ...


class Child(Base):
    """Its prose names `colour`, which is no entry.

    Args:
        shape: How round.
    """

    def __init__(self, shape="oval", colour=None, **settings): ...

    def grow(self, factor, limit):
        """Grow by `factor`."""


class Closed(Base):
    """Passes nothing on."""

    def __init__(self, size=5): ...


def test_arguments_without_a_description_are_found_through_settings(extension):
    undocumented = extension("api_arguments").undocumented
    assert undocumented(Child) == ["colour", "forgotten"]
    assert undocumented(Closed) == []
    assert undocumented(Child.grow) == ["limit"]


def test_a_page_lists_inherited_arguments_with_the_nearest_default(extension):
    args_section = extension("api_arguments").args_section
    assert args_section(Closed) == "Args:\n    size: How large. Default ``5``.\n"
    entries = dict(line.strip().split(": ", 1) for line in args_section(PatchNBMF).splitlines()[1:])
    assert {"patch_size", "alpha", "reseed", "scaling"} <= entries.keys()
    assert entries["rank"].endswith("``128``.")


def test_options_are_shown_as_they_are_typed(extension):
    group = argparse.ArgumentParser().add_argument_group()
    group.add_argument("--ignore", nargs="+", metavar="COLUMN", help="sets 5%% aside")
    group.add_argument("--overwrite", action="store_true")
    options = extension("command_options")
    assert options.options_of(group) == (("--ignore COLUMN …", "sets 5% aside"), ("--overwrite", ""))
    assert options.parser_of("cluster").prog == "qnbmf cluster"
