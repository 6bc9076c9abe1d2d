"""One writer in a folder at a time."""

import contextlib
import secrets
from collections.abc import Iterator
from pathlib import Path

import filelock

from qnbmf.errors import InputError

LOCK = ".qnbmf.lock"


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Refuse any other writer in `folder` meanwhile. The folder is made if need be, and not left behind empty."""
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    # The system frees its own lock when a writer is killed. A soft lock, which is just the file, stays.
    kind = filelock.FileLock if _has_locks(folder) else filelock.SoftFileLock
    try:
        held = kind(folder / LOCK).acquire(blocking=False)
    except filelock.Timeout:
        stale = f" If that command was killed, delete {folder / LOCK}." if kind is filelock.SoftFileLock else ""
        raise InputError(
            f"Another command is writing to {folder}. Wait for it, or choose another folder with --out.{stale}"
        ) from None
    try:
        with held:
            try:
                yield
            finally:
                if kind is not filelock.SoftFileLock:
                    with contextlib.suppress(OSError):  # Windows removes no open file.
                        (folder / LOCK).unlink()
    finally:
        if is_new:
            with contextlib.suppress(OSError):  # It is not empty.
                folder.rmdir()


def _has_locks(folder: Path) -> bool:
    """Whether the file system can lock a file that nobody else knows. Some network mounts cannot."""
    probe = folder / f"{LOCK}.{secrets.token_hex(6)}"
    try:
        with filelock.FileLock(probe).acquire(blocking=False):
            return True
    except (OSError, NotImplementedError):
        return False
    finally:
        probe.unlink(missing_ok=True)
