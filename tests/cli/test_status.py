"""The status line, on a real pseudo-terminal."""

import contextlib
import os
import select
import sys

import pytest

from qnbmf.cli import main, status
from qnbmf.progress import activity

pty = pytest.importorskip("pty")


class Terminal:
    """Plays what is written to a pseudo-terminal onto lines of text."""

    def __init__(self, reader):
        self.reader, self.output = reader, b""

    def lines(self):
        while select.select([self.reader], [], [], 0.02)[0]:
            self.output += os.read(self.reader, 4096)
        screen = []
        for line in self.output.decode().split("\n"):
            shown = ""
            for piece in line.split("\r"):
                shown = piece + shown[len(piece) :]
            screen.append(shown.rstrip())
        return screen

    def wait_for(self, text):
        for _ in range(1000):
            if text in (line := self.lines()[-1]):
                return line
        raise AssertionError(self.lines())


@contextlib.contextmanager
def terminal(monkeypatch):
    monkeypatch.setattr(status, "PAUSE", 0.02)
    reader, writer = pty.openpty()
    stream = os.fdopen(writer, "w", encoding="utf-8")
    with stream, contextlib.redirect_stdout(stream), contextlib.redirect_stderr(stream):
        yield Terminal(reader)
    os.close(reader)


def test_silent_work_is_named_and_leaves_only_the_commands_own_output(monkeypatch):
    with terminal(monkeypatch) as screen:
        with status.status_line("Working"):
            screen.wait_for("Working (0:")
            with activity("Reading \x1b[2J\n" + "a long name " * 20):
                assert len(screen.wait_for("Reading [2Ja long")) < 80
                print("A note.")
            sys.stderr.write("\repoch 1/9")
            screen.wait_for("epoch 1/9  Working (0:")
            print("Hm.")
            sys.stderr.write("\repoch 9/9")
            screen.wait_for("epoch 9/9  Working (0:")
            sys.stderr.writelines(["\n", "Done.\n"])
            screen.wait_for("Working")
        assert screen.lines() == ["A note.", "Hm.", "epoch 9/9", "Done.", ""]


def test_a_command_shows_the_line_while_it_loads_and_clears_it_on_a_failure(monkeypatch):
    def load(name):
        screen.wait_for("Loading the libraries")
        raise OSError("broken install")

    with terminal(monkeypatch) as screen:
        monkeypatch.setattr("qnbmf.cli.importlib.import_module", load)
        with pytest.raises(SystemExit, match="broken install"):
            main(["fit"])
        assert screen.lines() == [""]
