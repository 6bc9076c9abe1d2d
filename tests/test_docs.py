"""Every example in the README and docs/ runs, and prints what its page shows.

The ```sh and ```python blocks of a page run in order, in one empty folder with benchmarks/ linked into it.
CONTRIBUTING.md lists the marks that a line before a block can hold, under "The manual".

Nothing is downloaded: a tiny untrained network stands in for the pretrained one.
A plain `qnbmf` or `python` command runs in this process, which spares each the import of torch. Others go to bash.
"""

import contextlib
import glob
import os
import re
import runpy
import shlex
import subprocess
import sys
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

import pytest

from qnbmf.cli import main
from tests.example_data import example_data, write_flowers  # noqa: F401
from tests.photos.examples import tiny_module

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(
    r"(?:^<!-- ([^\n]*?) -->\n\s*)?^```(\w*)\n((?:(?!```).*\n)*)```$"
    r"(?:\s*^<!-- output -->\s*^```text\n((?:(?!```).*\n)*)```$)?",
    re.MULTILINE,
)
# One line with its continuations, and the body of its here-document if it has one.
COMMAND = re.compile(r"^[^\n]*<<-?\s*['\"]?(\w+)['\"]?[^\n]*\n.*?^\1$|(?:[^\n]*\\\n)*[^\n]+", re.MULTILINE | re.DOTALL)
NOT_RUN = {"text", "yaml", "csv", "json", "toml", "math"}
MARK = re.compile(r"test with: .+|fails|needs an account|run by CI|tests make flower_photos instead|not output")
# A comment that gives a value: any after a print, and elsewhere one that starts like a number, a list or an array.
VALUE_IN_A_COMMENT = re.compile(r"^\s*print\(.*\)(  |\n\s*)# |  # ([-≈~→]? ?[\d.]+%?$|[(\[{'\"]|tensor|array)", re.M)
FORMULA = re.compile(r"`[^`]*`|\$\$(.+?)\$\$|\$([^\s$](?:[^$]*[^\s$])?)\$", re.DOTALL)
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


class Block(NamedTuple):
    mark: str
    language: str
    code: str
    output: str


def blocks(text):
    return [Block(*found) for found in BLOCK.findall(text)]


def matches(shown, printed):
    """Whether `printed` is what a page shows, however it is spaced. Three dots stand for anything."""
    pattern, text = (f" {' '.join(each.split())} " for each in (glob.escape(shown), printed))
    return fnmatchcase(text, re.sub(r"(?<= )\.\.\. |\.\.\.", "*", pattern))


def faults(block):
    """Yield the ways in which a block escapes being run, or shows output that nothing compares."""
    if block.language not in {"sh", "python", *NOT_RUN}:
        yield "Say what language this block is in, so that it is run or not."
    if block.mark and not MARK.fullmatch(block.mark):
        yield "This mark is unknown, or this output does not stand straight after its code."
    if block.language == "text" and not block.mark:
        yield "Put <!-- output --> over this block and its code before that, or else <!-- not output -->."
    is_run = block.language not in NOT_RUN and block.mark.partition(":")[0] in {"", "test with", "fails"}
    if block.output and not is_run:
        yield "This block is not run, so its output cannot be compared."
    if block.language == "python" and VALUE_IN_A_COMMENT.search(block.code):
        yield "Print the value, and show it under <!-- output -->. Other comments go above the print."
    if re.search(r"^(>>> |\$ |qnbmf [a-z]+ )", block.code, re.MULTILINE) and block.language == "text":
        yield "Write commands in a sh or python block."


def commands(block):
    found = (match[0].strip() for match in COMMAND.finditer(block))
    return [text if "<<" in text else text.replace("\\\n", " ") for text in found if text and text[0] != "#"]


def run_command(command, extra):
    if "<<" not in command:
        command = re.sub(r"\s+# .*", "", command) + f" {extra}"
    if not re.match(r"qnbmf |python \S+\.py", command) or re.search(r"[|&;<>*`]|\$\(", command):
        subprocess.run(["bash", "-e", "-o", "pipefail", "-c", command], check=True, timeout=600)
        return
    program, *arguments = shlex.split(os.path.expandvars(command))
    try:
        if program == "qnbmf":
            main(arguments)
        else:
            run_script(arguments)
    except SystemExit as end:
        if end.code:
            raise AssertionError(f"{command}\nended with: {end.code}") from end


def run_script(arguments):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", arguments)
        patch.syspath_prepend(Path(arguments[0]).resolve().parent)
        runpy.run_path(arguments[0], run_name="__main__")


def run_failing(command):
    """Run a `qnbmf` command that must end in a message, and print that as the interpreter would."""
    with pytest.raises(SystemExit) as end:
        main(shlex.split(command)[1:])
    assert isinstance(end.value.code, str)
    print(end.value.code, file=sys.stderr)


def run_page(text, capfd, is_real=True):
    names = {"__name__": "__main__"}
    for mark, language, code, output in blocks(text):
        capfd.readouterr()
        if mark == "run by CI":
            assert all(re.match(r"make\b|pip (install|wheel) ", command) for command in commands(code))
        elif mark == "tests make flower_photos instead":
            write_flowers(Path("flower_photos"))
        elif mark == "fails":
            *before, last = commands(code)
            for command in before:
                run_command(command, "")
            run_failing(last)
        elif language == "python" and mark != "needs an account":
            exec(compile(code, "<example>", "exec"), names)
        elif language == "sh" and mark != "needs an account":
            for command in commands(code):
                if "benchmarks/" in command and "QNBMF_DATA" in command and not is_real:
                    pytest.skip("The rest of this page is a benchmark on real data, and QNBMF_DATA is not set")
                run_command(command, mark.removeprefix("test with: "))
        out, err = capfd.readouterr()
        if output and not (matches(output, out) or matches(output, err + out)):
            pytest.fail(f"{code}\nThe page shows:\n{output}\nStandard error:\n{err}\nStandard output:\n{out}", False)


@each_page
def test_examples_run(page, monkeypatch, request, capfd):
    is_real = request.getfixturevalue("example_data")
    Path("benchmarks").symlink_to(ROOT / "benchmarks")
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr("qnbmf.preprocessing.backbones._pretrained", lambda *_: (tiny_module(), "d1"))
    run_page(page.read_text("utf-8"), capfd, is_real)


@each_page
def test_all_output_that_is_shown_is_compared(page):
    found = [f"{fault}\n{block.code}" for block in blocks(page.read_text("utf-8")) for fault in faults(block)]
    assert not found, "\n".join(found)


@each_page
def test_formulas_parse_and_suit_github(page):
    converter = pytest.importorskip("math_core").LatexToMathML()
    text = page.read_text("utf-8")
    for block in blocks(text):
        if block.language == "math":
            converter.convert_with_local_state(block.code, displaystyle=True)
    for formula in filter(None, map("".join, FORMULA.findall(BLOCK.sub("", text)))):
        converter.convert_with_local_state(formula, displaystyle=True)
        # GitHub reads these as Markdown before it looks for formulas.
        assert not re.search(r"\\[^a-zA-Z ]|\*|<[a-zA-Z]|\\operatorname", formula), formula


@each_page
def test_links_and_figures_exist(page):
    for target, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text("utf-8"))):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_a_block_is_split_into_its_commands():
    block = "# a remark\ncat > a <<'END'\nx\n\ny\nEND\nqnbmf fit \\\n  --config a\n\nls\n"
    assert commands(block) == ["cat > a <<'END'\nx\n\ny\nEND", "qnbmf fit    --config a", "ls"]


@pytest.mark.parametrize("command", ["qnbmf configs nothing", "false | cat"])
def test_a_failing_example_is_noticed(command):
    with pytest.raises((AssertionError, subprocess.CalledProcessError)):
        run_command(command, "")


@pytest.mark.parametrize(
    ("shown", "agrees"),
    [
        ("rank 30\n[1.25]", True),
        ("rank   30 [1.2...]", True),
        ("...\nrank 30\n...\n[1.25]\n...", True),
        ("rank 30", False),
        ("rank 3\n...", False),
        ("rank 30\n1", False),
        ("...\n[1.25]\nrank 30", False),
    ],
)
@pytest.mark.parametrize("code", ["python\nprint('rank 30', [1.25])", "sh\necho rank 30 >&2\necho '[1.25]'"])
def test_output_is_compared_with_the_page(code, shown, agrees, capfd):
    with contextlib.nullcontext() if agrees else pytest.raises(pytest.fail.Exception, match="The page shows"):
        run_page(f"```{code}\n```\n\n<!-- output -->\n```text\n{shown}\n```\n", capfd)


@pytest.mark.parametrize(
    "text",
    [
        "```sh\nls\n```\n\n```text\na\n```",
        "```sh\nls\n```\nIt prints:\n\n<!-- output -->\n```text\na\n```",
        "<!-- needs an account -->\n```sh\nls\n```\n<!-- output -->\n```text\na\n```",
        "```python\nprint(score)  # about 0.97\n```",
        "```python\nprint(score)\n# 0.97\n```",
        "```python\ncodes.shape  # (3, 4)\n```",
        "<!-- not output -->\n```text\n>>> 1 + 1\n2\n```",
        "```console\n$ ls\na\n```",
    ],
)
def test_output_that_is_shown_in_another_way_is_noticed(text):
    assert [fault for block in blocks(text) for fault in faults(block)]


def test_the_readme_lists_every_page():
    listed = set(
        re.findall(r"\]\((docs/[^)#]*\.md)", (ROOT / "README.md").read_text("utf-8").partition("## Manual")[2])
    )
    includes = {"index.md", "CHANGELOG.md", "CONTRIBUTING.md"}  # The site's copies of the pages beside docs/.
    assert listed == {page.relative_to(ROOT).as_posix() for page in PAGES[1:] if page.name not in includes}
