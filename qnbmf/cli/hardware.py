"""The option that chooses where a command runs."""

from collections.abc import Callable
from typing import Any


def add_accelerator(add: Callable[..., Any]) -> None:
    """Declare `--accelerator` through a parser's `add_argument`."""
    text = "where to run: cpu, which is the default; gpu, for a CUDA GPU; or auto, for a GPU if there is one"
    add("--accelerator", choices=["cpu", "gpu", "cuda", "auto"], default="cpu", metavar="NAME", help=text)
