"""How a run ends when it is told to stop."""

import contextlib
import signal
from collections.abc import Iterator

from lightning.pytorch import Trainer


@contextlib.contextmanager
def honouring_signals(*trainers: Trainer) -> Iterator[None]:
    """End with status 143 after SIGTERM, where Lightning reports success, and keep Ctrl-C a KeyboardInterrupt."""
    try:
        yield
    except SystemExit as stop:
        if not any(trainer.received_sigterm for trainer in trainers):
            if stop.code == 1 and isinstance(stop.__context__, KeyboardInterrupt):  # Lightning's answer to Ctrl-C.
                raise KeyboardInterrupt from None
            raise
    if any(trainer.received_sigterm for trainer in trainers):
        raise SystemExit(128 + signal.SIGTERM)
