"""The qnbmf command. Nothing heavy is imported before a command is chosen."""

import argparse
import atexit
import gc
import importlib
import io
import os
import sys
from collections.abc import Sequence

from qnbmf import __version__
from qnbmf.cli.configs import own_classes
from qnbmf.cli.status import status_line
from qnbmf.errors import DryRun, QnbmfError
from qnbmf.parsing import parsing
from qnbmf.progress import activity

# Each command's module, which has `run(command, arguments)`, and its line of help.
_COMMANDS = {
    "factorize": ("analyse", "find the parts that make up a table's rows or a folder's images"),
    "classify": ("analyse", "train a classifier that gives its reasons, and compare it with baselines"),
    "cluster": ("cluster", "cluster samples by k-means, with distances from a quantum circuit"),
    "fit": ("stages", "train the model that a YAML config describes"),
    "validate": ("stages", "score a trained model on its validation set"),
    "test": ("stages", "score a trained model on its test set"),
    "predict": ("predict", "apply a trained model to new data, and flag the unusual samples"),
    "export": ("export", "save a trained model as one ONNX file, which runs without torch or qnbmf"),
    "compare": ("compare", "train several models on the same data, and compare their scores"),
    "benchmark": ("benchmark", "compare annealers by their time to solve the same QUBOs"),
    "configs": ("configs", "list the configs that come with qnbmf, or print one"),
}
_DESCRIPTION = """\
Write each row of a table, or each image, as a sum of a few shared parts, by
nonnegative/binary matrix factorization (NBMF). For example:

  qnbmf factorize sales.csv --out groups     find groups of rows, which may overlap
  qnbmf classify photos --out model          learn from one subfolder for each class
  qnbmf fit --config digits                  train a demo, which needs no data of yours"""


def main(arguments: Sequence[str] | None = None) -> None:
    """Run one command. An error that is the user's to fix ends in one message, without a traceback."""
    if arguments is None:
        _tune_process()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # As stderr does, for what the locale cannot spell.
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    listing = "\n".join(f"  {name:<11}{summary}" for name, (_, summary) in _COMMANDS.items())
    parser = argparse.ArgumentParser(
        "qnbmf",
        description=_DESCRIPTION,
        epilog=f"commands:\n{listing}\n\n`qnbmf COMMAND --help` lists a command's options.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"qnbmf {__version__}")
    parser.add_argument("command", choices=_COMMANDS, metavar="COMMAND", help="one of the commands below")
    command = parser.parse_args(arguments[:1] or ["--help"]).command
    try:
        with status_line(f"qnbmf {command} is working"), own_classes(), parsing():
            with activity("Loading the libraries"):
                module = importlib.import_module(f"qnbmf.cli.{_COMMANDS[command][0]}")
            module.run(command, arguments[1:])
    except DryRun as stop:
        print(stop, file=sys.stderr)
    except (QnbmfError, OSError) as error:
        raise SystemExit(f"qnbmf {command}: {error}") from error
    except KeyboardInterrupt:
        raise SystemExit(130) from None


def _tune_process() -> None:
    """Change the settings that only the owner of a process may change."""
    gc.set_threshold(10_000)  # Scanning torch's objects for garbage would add a second or two.
    atexit.register(gc.freeze)
    # After each operation, torch's threads spin for milliseconds on the cores that our kernels need next. This ends
    # that after a fraction of one. GNU OpenMP reads it when torch is imported, and prefers it to a wait policy.
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "10000")
