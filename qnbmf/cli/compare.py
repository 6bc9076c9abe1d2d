"""`qnbmf compare`: several models, settings and seeds on the same splits."""

import argparse
from pathlib import Path
from typing import Any

import yaml
from jsonargparse import get_loader

from qnbmf.cli.configs import find_config
from qnbmf.cli.printing import print_table
from qnbmf.errors import InputError, QnbmfError
from qnbmf.parsing import read_config
from qnbmf.progress import activity

_SECTIONS = ("--model", "--data", "--trainer")


def _parser(command: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        f"qnbmf {command}",
        description="Train several models on the same data, with each setting and seed that a config lists, and "
        "compare their scores in results.csv and report.html. If you stop it, the same command continues with the "
        "runs that are left. For example: qnbmf compare papers/planted --small",
        epilog="You can also pass the options of `qnbmf fit`. Those for the data and the Trainer, such as "
        "--trainer.max_epochs 5, apply to every run. Those for the model, such as --model.alpha 0.1, change the "
        "config's `model` section, from which the entries under `models` start.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("config", help="a YAML file, or the name of a bundled config, such as papers/asaoka_epochs")
    add("--out", type=Path, metavar="DIR", help="the folder for the results; by default runs/NAME, after the config")
    add("--jobs", type=int, default=1, metavar="N", help="how many runs to train at the same time; 1 by default")
    add("--small", action="store_true", help="try the config quickly, with one seed, few samples and two epochs")
    add("--seeds", type=int, nargs="+", metavar="N", help="repeat each run with these seeds instead of the config's")
    add("--models", nargs="+", metavar="NAME", help="train only these entries of the config's `models` section")
    add(
        "--vary",
        action="append",
        default=[],
        metavar="NAME=VALUES",
        help="try other values for a setting in the config's `vary` section, as in --vary rank=20,40",
    )
    add(
        "--annealer",
        action="append",
        default=[],
        metavar="CLASS",
        help="also train the config's `model` with this annealer, such as SimulatedAnnealer; may be repeated",
    )
    add("--dry_run", action="store_true", help="print the number of runs and what they would cost, and train nothing")
    add(
        "--budget",
        type=float,
        metavar="SECONDS",
        help="the most device time that all runs together may buy from each paid service",
    )
    return parser


def run(command: str, arguments: list[str]) -> None:
    """Run a comparison, and print its table."""
    arguments, options = _split(arguments)
    chosen = _parser(command).parse_args(arguments)
    config = read_extended(find_config(chosen.config))

    with activity("Loading the libraries"):  # It takes seconds, which --help need not wait for.
        from qnbmf.workflows.comparison import Plan, compare

    Plan.of(config)
    plan = Plan.of(_changed(config, chosen))
    folder = chosen.out or Path("runs", Path(chosen.config).stem + "_small" * chosen.small)
    flags = {name: getattr(chosen, name) for name in ("jobs", "small", "dry_run", "budget")}
    added = list(plan.models)[len(config["models"]) :]
    models = chosen.models and chosen.models + added
    if (results := compare(plan, folder, options, models=models, **flags)) is None:
        print("This was a dry run: nothing was trained, sent or written.")
        return
    print_table(results.table(plan.table))
    print(f"\nWrote {folder / 'results.csv'} and {folder / 'report.html'}. TensorBoard's runs: {folder / 'runs'}")
    if failed := (results.runs.status != "done").sum():
        raise QnbmfError(f"{failed} of {len(results.runs)} runs failed. The same command tries them again.")


def _split(arguments: list[str]) -> tuple[list[str], dict[str, Any]]:
    """Part this command's own arguments from those that change the runs."""
    own, options, rest = [], {}, iter(arguments)
    for argument in rest:
        name, equals, value = argument.partition("=")
        if name.partition(".")[0] not in _SECTIONS:
            own.append(argument)
        elif not equals and not (value := next(rest, "")):
            raise InputError(f"{name} needs a value.")
        elif name.endswith(".budget"):  # As a paid annealer advises, whichever line of the config holds it.
            own.append(f"--budget={value}")
        elif name.endswith(".dry_run"):
            own += ["--dry_run"] if load_yaml(value, name) else []
        else:
            options[name.removeprefix("--")] = load_yaml(value, name)
    return own, options


def load_yaml(text: str, source: object) -> Any:
    """Return the value of `text`. An error names its `source`."""
    try:
        return get_loader("yaml")(text)
    except yaml.YAMLError as error:
        raise InputError(f"{source} is not valid YAML: {error}") from error


def read_extended(path: Path, children: tuple[Path, ...] = ()) -> dict[str, Any]:
    """Return the config in `path`, over the one that it extends. Lines and axes merge; other keys replace."""
    if path.resolve() in children:
        raise InputError(f"{path} extends itself.")
    if not isinstance(config := load_yaml(read_config(path), path), dict):
        raise InputError(f"{path} must hold keys and their values. `qnbmf configs` lists examples.")
    if (name := config.pop("extends", None)) is None:
        return config
    beside = path.parent / str(name)
    parent = read_extended(beside if beside.is_file() else find_config(str(name)), (*children, path.resolve()))
    for key in ("models", "vary", "annealers"):
        if isinstance(parent.get(key), dict) and isinstance(config.get(key), dict):
            config[key] = {name: value for name, value in (parent[key] | config[key]).items() if value is not False}
    return parent | config


def named_annealer(text: str, lines: dict[str, Any]) -> tuple[str, Any]:
    """Return a name that none of the `lines` has, and the annealer, for the `text` of an option --annealer."""
    annealer = load_yaml(text, "--annealer")
    name = str(annealer.get("class_path") if isinstance(annealer, dict) else annealer).rpartition(".")[2]
    return f"{name} {len(lines) + 1}" if name in lines else name, annealer


def _changed(config: dict[str, Any], chosen: argparse.Namespace) -> dict[str, Any]:
    """Return `config` with the seeds, annealers and axes that the options choose."""
    models = {str(name): line for name, line in config["models"].items()}
    _only(models, chosen.models or [], "--models")
    for text in chosen.annealer:
        name, annealer = named_annealer(text, models)
        models[name] = {"model.annealer": annealer}
    vary = dict(config.get("vary") or {})
    for text in chosen.vary:
        axis, _, listed = text.partition("=")
        (old,) = _only(vary, [axis], "--vary").values()
        new = load_yaml(f"[{listed.strip('[]')}]", "--vary")
        vary[axis] = _only(old, new, f"--vary {axis}") if isinstance(old, dict) else new
    return config | {"models": models, "vary": vary} | ({"seeds": chosen.seeds} if chosen.seeds else {})


def _only(entries: dict[Any, Any], names: list[Any], option: str) -> dict[Any, Any]:
    if unknown := [name for name in names if name not in list(entries)]:
        raise InputError(f"{option}: the config has no {unknown[0]!r}. It has: {', '.join(map(str, entries))}.")
    return {name: entries[name] for name in names}
