"""Every example in the README and docs/ runs.

The ```sh and ```python blocks of a page run in order, in one empty folder with benchmarks/ linked into it.
A line before a block changes that:

    <!-- test with: ARGS -->      appends ARGS to each command, to make it small
    <!-- needs an account -->     skips the block
    <!-- run by CI -->            skips a block of `make` and `pip install` lines, which set up what the tests run in
    <!-- tests make flower_photos instead -->   writes a few stand-ins in place of that download

Nothing is downloaded: a tiny untrained network stands in for the pretrained one.
A plain `qnbmf` or `python` command runs in this process, which spares each the import of torch. Others go to bash.
"""

import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from qnbmf.cli import main
from tests.example_data import example_data, write_flowers  # noqa: F401
from tests.photos.examples import tiny_module

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"(?:^<!-- ([^\n]*?) -->\n\s*)?^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
# One line with its continuations, and the body of its here-document if it has one.
COMMAND = re.compile(r"^[^\n]*<<-?\s*['\"]?(\w+)['\"]?[^\n]*\n.*?^\1$|(?:[^\n]*\\\n)*[^\n]+", re.MULTILINE | re.DOTALL)
NOT_RUN = {"text", "yaml", "csv", "json", "toml", "mermaid", "math"}
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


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


@each_page
def test_examples_run(page, monkeypatch, request):
    is_real = request.getfixturevalue("example_data")
    Path("benchmarks").symlink_to(ROOT / "benchmarks")
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr("qnbmf.preprocessing.backbones._pretrained", lambda *_: (tiny_module(), "d1"))
    names = {"__name__": "__main__"}
    for mark, language, block in BLOCK.findall(page.read_text("utf-8")):
        assert language in {"sh", "python", *NOT_RUN}, f"Say what this block is, so that it is run or not:\n{block}"
        if mark == "run by CI":
            assert all(re.match(r"make\b|(\S+/)?pip install ", command) for command in commands(block))
        elif mark == "tests make flower_photos instead":
            write_flowers(Path("flower_photos"))
        elif language == "python" and mark != "needs an account":
            exec(compile(block, page.name, "exec"), names)
        elif language == "sh" and mark != "needs an account":
            assert not mark or mark.startswith("test with: "), f"Unknown mark: {mark}"
            for command in commands(block):
                if "benchmarks/" in command and "QNBMF_DATA" in command and not is_real:
                    pytest.skip("The rest of this page is a benchmark on real data, and QNBMF_DATA is not set")
                run_command(command, mark.removeprefix("test with: "))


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


def test_the_readme_lists_every_page():
    listed = set(
        re.findall(r"\]\((docs/[^)#]*\.md)", (ROOT / "README.md").read_text("utf-8").partition("## Manual")[2])
    )
    includes = {"index.md", "CHANGELOG.md", "CONTRIBUTING.md"}  # The site's copies of the pages beside docs/.
    assert listed == {page.relative_to(ROOT).as_posix() for page in PAGES[1:] if page.name not in includes}
