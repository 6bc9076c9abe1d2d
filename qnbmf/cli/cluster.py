"""`qnbmf cluster`. Torch is imported only once the options have been checked."""

import argparse
import functools
from pathlib import Path
from typing import TYPE_CHECKING, Any

from qnbmf.cli.hardware import add_accelerator
from qnbmf.cli.printing import print_table
from qnbmf.cli.sources import add_data_options, open_data
from qnbmf.errors import check_at_least, settings_error
from qnbmf.progress import activity
from qnbmf.workflows.folder import check_folder

if TYPE_CHECKING:
    from qnbmf.quantum import Backend


def run(command: str, arguments: list[str]) -> None:
    """Cluster a table, and print the scores."""
    parser = _parser(command)
    options, others = parser.parse_known_args(arguments)
    if unknown := [word for word in others if word.startswith("--") and not word.startswith("--backend.")]:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    check_at_least(2, **{"--clusters": options.clusters})
    check_at_least(1, **{f"--{name}": getattr(options, name) for name in ("epochs", "restarts")})
    source = Path(options.path).expanduser()
    name = source.resolve().name
    out = Path(options.out or Path("runs") / f"{Path(name).stem}-{command}").expanduser()
    check_folder(out, options.overwrite, vars(options), command)

    with activity("Loading the libraries"):
        from qnbmf.training import named_device
        from qnbmf.workflows.clustering import cluster
        from qnbmf.workflows.job import Job
        from qnbmf.workflows.recipes import Request

    backend, described = _backend([f"--backend={options.backend}", *others])
    data = open_data(options.path, options, seed=options.seed)
    say = functools.partial(print, flush=True)
    request = Request(epochs=options.epochs, scaling=options.scale, say=say, device=named_device(options.accelerator))
    job = Job(name, data, out, options.overwrite, request)
    settings = {name: getattr(options, name) for name in ("clusters", "method", "components", "restarts")}
    table = cluster(job, backend, settings | {"backend": described}).table()
    print()
    print_table(table)
    print(f"\nReport: {out / 'report.html'}")


def _parser(command: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        f"qnbmf {command}",
        usage="%(prog)s PATH --clusters K [options]",
        description="Put each sample into one of K clusters by k-means, with a quantum circuit that estimates which "
        "centre is nearest. By default the circuit is simulated on this machine. The command writes clusters.csv, "
        "centres.csv and report.html, which compares the result with scikit-learn's k-means. "
        "For example: qnbmf cluster iris.csv --clusters 3",
        epilog="A backend's own settings start with its option's name, as in --backend Shots --backend.shots 4096. "
        "For a paid backend, --backend.dry_run true prints the cost and stops, and --backend.budget SECONDS limits "
        "the device time that it may buy.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("path", metavar="PATH", help="a table (CSV, TSV, xlsx, Parquet), a folder of images, or a .npy or .npz file")
    add("--clusters", type=int, metavar="K", required=True, help="the number of clusters to find")
    add("--out", metavar="DIR", help=f"the folder for the result; by default runs/NAME-{command}, after the data")
    add("--overwrite", action="store_true", help="replace an earlier result in the --out folder")
    add(
        "--method",
        metavar="NAME",
        help="the circuit that estimates distances. destructive_interference, the default, gives the Euclidean "
        "distance. swap_test, interference, optimised_interference and negative_rotations compare only directions, "
        "and the last two need --components 2",
    )
    add(
        "--backend",
        default="Exact",
        metavar="NAME",
        help="what runs the circuits. Exact, the default, computes their probabilities from a formula, and Shots "
        "adds the randomness of measuring them. QiskitExact, NoisyAer and FakeDevice are Qiskit's simulators, the "
        "last two with noise. IBMDevice is a real, paid device",
    )
    add("--components", type=int, metavar="N", help="first reduce the data to N principal components, to save qubits")
    add(
        "--restarts",
        type=int,
        metavar="N",
        help="run k-means from N random starts, and keep the best; by default fewer on a slow or paid backend",
    )
    add(
        "--epochs",
        type=int,
        metavar="N",
        help="stop after at most N epochs. An epoch moves the centres once, or up to 30 times with the Exact backend",
    )
    add("--seed", type=int, default=0, metavar="N", help="the seed of the random starts and shots; 0 by default")
    add_accelerator(add)
    add_data_options(parser)
    return parser


def _backend(arguments: list[str]) -> tuple["Backend", dict[str, Any]]:
    """Return the backend that `arguments` choose, and how a config names it."""
    import jsonargparse

    from qnbmf.quantum import Backend

    parser = jsonargparse.ArgumentParser(exit_on_error=False)
    parser.add_subclass_arguments(Backend, "backend", required=True)
    try:
        config = parser.parse_args(arguments)
        return parser.instantiate(config).backend, config.as_dict()["backend"]
    except (jsonargparse.ArgumentError, ValueError) as error:
        raise settings_error(str(error)) from error
