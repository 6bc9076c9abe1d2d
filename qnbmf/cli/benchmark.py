"""`qnbmf benchmark`: several annealers on the same QUBOs."""

import argparse
from pathlib import Path

from qnbmf.cli.compare import named_annealer, read_extended
from qnbmf.cli.configs import find_config
from qnbmf.cli.printing import print_table
from qnbmf.errors import QnbmfError
from qnbmf.progress import activity


def _parser(command: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        f"qnbmf {command}",
        description="Compare annealers on the same problems (QUBOs). For each annealer, the command measures how often "
        "it finds the optimum and how long that takes, prints a table, and writes CSV files and figures.",
        epilog="Example: qnbmf benchmark benchmarks/solvers --out solvers",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add(
        "config",
        help="A YAML file that says where the QUBOs come from and which annealers to run, or the name of a bundled "
        "one. `qnbmf configs benchmarks/solvers` prints an example.",
    )
    add("--out", type=Path, metavar="DIR", help="The folder for the results. By default, runs/ and the config's name.")
    add("--overwrite", action="store_true", help="Replace the results of an earlier benchmark in that folder.")
    add(
        "--annealer",
        action="append",
        default=[],
        metavar="NAME",
        help="Add an annealer to those of the config, such as DWaveAnnealer. You can give this option several times.",
    )
    add("--small", action="store_true", help="Check that the config works, with only a few ranks, QUBOs and reads.")
    add("--dry_run", action="store_true", help="Print what any paid annealers would cost, and stop without a result.")
    add(
        "--budget",
        "--annealer.budget",
        type=float,
        metavar="SECONDS",
        help="The most device time to buy from each paid service, for all annealers together. By default, the budget "
        "in the annealer's own settings applies.",
    )
    return parser


def run(command: str, arguments: list[str]) -> None:
    """Run a benchmark, and print its table."""
    chosen = _parser(command).parse_args(arguments)
    config = read_extended(find_config(chosen.config))

    with activity("Loading the libraries"):  # It takes seconds, which --help need not wait for.
        from qnbmf.workflows.benchmark import Plan, benchmark

    for text in chosen.annealer:
        lines = Plan.of(config).annealers
        config["annealers"] = lines | dict([named_annealer(text, lines)])
    plan = Plan.of(config).shrunk() if chosen.small else Plan.of(config)
    folder = chosen.out or Path("runs", Path(chosen.config).stem + ("_small" if chosen.small else ""))
    results = benchmark(plan, folder, overwrite=chosen.overwrite, dry_run=chosen.dry_run, budget=chosen.budget)
    if results is None:
        print("This was a dry run: no annealer was called, and nothing was written.")
        return
    if results.summary:
        print_table(results.table())
        print("", *results.remarks(), f"Wrote {folder / 'summary.csv'} and {folder / 'figures'}.", sep="\n")
    if results.failures:
        raise QnbmfError("\n".join([*results.failures, "To try again, pass --overwrite. Cached answers cost nothing."]))
