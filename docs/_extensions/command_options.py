"""The directive `command-options`: a section for each command, from its parser. An option without help is a warning."""

import argparse
import contextlib
import re
from typing import TypeAlias
from unittest import mock

from docutils import nodes
from sphinx.application import Sphinx
from sphinx.util import logging
from sphinx.util.docutils import SphinxDirective

from qnbmf import cli

logger = logging.getLogger(__name__)

Options: TypeAlias = tuple[tuple[str, str], ...]  # Each as it is typed, with its help.


def parser_of(command: str) -> argparse.ArgumentParser:
    """Return the parser that answers `qnbmf COMMAND --help`."""
    printing = mock.patch.object(argparse.ArgumentParser, "print_help", autospec=True)
    with printing as printed, contextlib.suppress(SystemExit):
        cli.main([command, "--help"])
    return printed.call_args.args[0]


def as_typed(action: argparse.Action) -> str:
    """Return an option with its values, such as "--ignore COLUMN …"."""
    choices = "{" + ",".join(map(str, action.choices)) + "}" if action.choices else None
    value = action.metavar or choices or action.dest.rpartition(".")[2].upper()
    values = [value] * (action.nargs if isinstance(action.nargs, int) else 1)
    flags = ", ".join(flag for flag in action.option_strings if ":" not in flag)
    return " ".join([flags, *values, "…" if action.nargs == "+" else ""]).strip()


def options_of(group: argparse._ArgumentGroup) -> Options:
    return tuple(
        (as_typed(action), (action.help or "").replace("%%", "%"))
        for action in group._group_actions
        if action.help != argparse.SUPPRESS and "--help" not in action.option_strings
    )


def paragraph(text: str) -> nodes.paragraph:
    """Return `text` with its options, and what it has in backticks, set as code."""
    pieces = re.split(r"(`+[^`]+`+|--[\w.-]*\w)", text)
    inline = [
        nodes.literal(text=piece.strip("`")) if odd % 2 else nodes.Text(piece) for odd, piece in enumerate(pieces)
    ]
    return nodes.paragraph("", "", *inline)


class CommandOptions(SphinxDirective):
    def run(self) -> list[nodes.Node]:
        self.first_shown: dict[Options, str] = {}
        return [self.section(command, summary) for command, (_, summary) in cli._COMMANDS.items()]

    def section(self, command: str, summary: str) -> nodes.section:
        parser = parser_of(command)
        section = nodes.section("", nodes.title(text=parser.prog), ids=[f"qnbmf-{command}"])
        section += paragraph(f"{summary[0].upper()}{summary[1:]}.")
        for group in parser._action_groups:
            if options := options_of(group):
                owner, dot, _ = group._group_actions[-1].dest.partition(".")
                is_class = dot or owner in {"model", "data"}  # Its group has its docstring as a title.
                section += nodes.rubric(text=f"The {owner}" if is_class else group.title[0].upper() + group.title[1:])
                section += self.listing(command, options)
        if parser.epilog:
            section += paragraph(parser.epilog)
        return section

    def listing(self, command: str, options: Options) -> nodes.Node:
        """List `options`, or refer to an earlier command that has the same."""
        if len(options) > 1 and (first := self.first_shown.setdefault(options, command)) != command:
            link = nodes.reference(text=f"qnbmf {first}", refid=f"qnbmf-{first}")
            return nodes.paragraph("", "As for ", link, nodes.Text("."))
        listing = nodes.definition_list(classes=["simple"])
        for typed, summary in options:
            if not summary:
                logger.warning("qnbmf %s has no help for %s", command, typed)
            term = nodes.term("", "", nodes.literal(text=typed))
            meaning = nodes.definition("", paragraph(summary))
            flags = re.findall(r"--[\w.+-]+", typed)
            listing += nodes.definition_list_item("", term, meaning, command=command, flags=flags)
        return listing


def setup(app: Sphinx) -> None:
    app.add_directive("command-options", CommandOptions)
