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
        description="Give the same QUBOs to several annealers, and measure how surely and fast each solves them.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("config", help="a YAML file, or a bundled config such as benchmarks/solvers")
    add("--out", type=Path, help="the folder for the results; by default runs/ and the config's name")
    add("--overwrite", action="store_true", help="replace an earlier benchmark in that folder")
    add("--annealer", action="append", default=[], help="add an annealer to the config's, such as DWaveAnnealer")
    add("--small", action="store_true", help="check the config quickly, with a few QUBOs and reads")
    add("--dry_run", action="store_true", help="print the estimate of the paid work, and stop")
    add("--budget", "--annealer.budget", type=float, metavar="SECONDS", help="the device time to buy from each service")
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
