"""A line on the terminal that says what a command is busy with, whenever it has printed nothing for a moment."""

import contextlib
import os
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from typing import Any, TextIO

from tqdm.utils import disp_len, disp_trim

from qnbmf import progress

PAUSE = 1.0  # Seconds of silence before the line appears.


@contextlib.contextmanager
def status_line(label: str) -> Iterator[None]:
    """Show the innermost `progress.activity`, or else `label`, with the time so far. Only a terminal gets it."""
    if not sys.stderr.isatty() or os.environ.get("LOCAL_RANK", "0") != "0":
        yield
        return
    line, ended = _StatusLine(sys.stderr, label), threading.Event()

    def tick() -> None:
        while not ended.wait(PAUSE / 4):
            line.show()

    stdout: Any = _Stream(sys.stdout, line) if sys.stdout.isatty() else sys.stdout
    stderr: Any = _Stream(sys.stderr, line)
    (ticker := threading.Thread(target=tick, daemon=True)).start()
    try:
        with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
            yield
    finally:
        ended.set()
        ticker.join()
        line.hide()


class _StatusLine:
    """Shares the terminal's last line with whatever stands there unfinished, such as a progress bar."""

    def __init__(self, terminal: TextIO, label: str) -> None:
        self._terminal, self._label, self._lock = terminal, label, threading.RLock()
        self._began = self._written = time.monotonic()
        self._unfinished = self._shown = ""
        self._is_bar = False  # Whether what is unfinished began with a carriage return.

    def write(self, stream: TextIO, text: str) -> None:
        """Pass the command's own `text` on."""
        with self._lock:
            if text:
                self.hide()
                if self._is_bar and text[0] not in "\r\n":  # A note takes the bar's line, and the bar comes again.
                    text = f"\r{' ' * disp_len(self._unfinished)}\r{text}"
                    self._is_bar = False
                else:
                    self._is_bar = "\r" in text.rpartition("\n")[2]
                stream.write(text)
                stream.flush()
                self._unfinished = (self._unfinished + text).rpartition("\n")[2].rpartition("\r")[2]
                self._written = time.monotonic()

    def show(self) -> None:
        """Draw the line, if the command has been silent for long enough."""
        with self._lock:
            if (now := time.monotonic()) - self._written >= PAUSE:
                width = (os.get_terminal_size(self._terminal.fileno()).columns or 80) - 1
                clock = " ({}:{:02})".format(*divmod(int(now - self._began), 60))
                label = "".join(filter(str.isprintable, progress.current() or self._label))
                status = disp_trim(label, max(0, width - len(clock))) + clock
                before = disp_trim(self._unfinished, max(0, width - disp_len(status) - 2))
                self._draw(f"{before}  {status}" if before else status)

    def hide(self) -> None:
        """Put back what the line covered."""
        with self._lock:
            if self._shown:
                self._draw("")
                self._terminal.write(f"\r{self._unfinished}")
                self._terminal.flush()

    def _draw(self, text: str) -> None:
        if text != self._shown:
            covered = disp_len(self._shown or self._unfinished)
            self._terminal.write(f"\r{text}{' ' * (covered - disp_len(text))}")
            self._terminal.flush()
            self._shown = text


class _Stream:
    """Stands in for stdout or stderr, and writes through the status line."""

    def __init__(self, stream: TextIO, line: _StatusLine) -> None:
        self._stream, self._line = stream, line

    def write(self, text: str) -> int:
        self._line.write(self._stream, text)
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        self.write("".join(lines))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
