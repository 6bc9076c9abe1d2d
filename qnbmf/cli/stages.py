"""`qnbmf fit`, `validate`, `test` and `predict`: LightningCLI over our models, datamodules and Trainer."""

import argparse
import inspect
import json
import pydoc
import sys
import warnings
from pathlib import Path
from typing import Any, NoReturn

import yaml
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from qnbmf import checkpoints, models
from qnbmf.annealers import describe
from qnbmf.callbacks import LastCheckpoint, PredictionWriter
from qnbmf.callbacks.signals import honouring_signals
from qnbmf.cli.configs import find_config
from qnbmf.cli.printing import print_results
from qnbmf.datamodules import DataModule
from qnbmf.datamodules.new_samples import data_arguments
from qnbmf.errors import InputError, settings_error
from qnbmf.integration.logs import full_name
from qnbmf.integration.records import RecordCalls
from qnbmf.models import Model
from qnbmf.output import replacing
from qnbmf.parsing import read_config
from qnbmf.progress import activity
from qnbmf.spending import refuse_tokens
from qnbmf.training import CONFIG_FORMAT, Trainer, quiet

_ACTIVITIES = {"fit": "Training", "validate": "Validating", "test": "Testing", "predict": "Predicting"}


class _Parser(LightningArgumentParser):
    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        """Leave out the usage text, which is longer than a screen."""
        if not self.exit_on_error:
            super().error(message, ex)
        raise settings_error(message)

    def save(self, namespace: Any, path: Any, *_: Any, **__: Any) -> None:
        """Write a run's config as UTF-8. That of a run on a GPU then also works without one."""
        namespace = namespace.clone()
        if namespace["trainer.accelerator"] in ("gpu", "cuda"):
            namespace["trainer.accelerator"] = "auto"
            if isinstance(namespace["trainer.devices"], list) or "," in str(namespace["trainer.devices"]):
                namespace["trainer.devices"] = 1  # It names the GPUs of this machine.
        with replacing(Path(path)) as partial:
            partial.write_text(self.dump(namespace, skip_unset=False), "utf-8")


class _Cli(LightningCLI):
    """Builds the model, the datamodule and the Trainer for one command, and leaves running them to the caller."""

    def __init__(self, command: str, arguments: list[str]) -> None:
        self.command = command
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", message="LightningCLI's args parameter")
            super().__init__(
                Model,
                DataModule,
                trainer_class=Trainer,
                subclass_mode_model=True,
                subclass_mode_data=True,
                seed_everything_default=0,
                parser_class=_Parser,
                parser_kwargs={"prog": f"qnbmf {command}", "description": f"{_ACTIVITIES[command]} with a config."},
                args=arguments,
                run=False,
                auto_configure_optimizers=False,
                load_from_checkpoint_support=False,  # It would put the annealer among the hyperparameters.
                **({} if command == "fit" else {"save_config_callback": None}),
            )

    def before_instantiate_classes(self) -> None:
        refuse_tokens(self.config.as_dict())  # The config is about to be saved.

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        purpose = "to resume from" if self.command == "fit" else "that holds the model, or a folder of results"
        parser.add_argument("--ckpt_path", type=str | None, help=f"The checkpoint {purpose}.")
        parser.add_argument("--format", type=int, choices=[CONFIG_FORMAT], default=CONFIG_FORMAT, help="Of the config.")
        parser.epilog = "--accelerator gpu is short for --trainer.accelerator gpu."
        if self.command == "predict":
            parser.description = "Data can be a plain path: qnbmf predict FILE --ckpt_path CHECKPOINT --out FOLDER"
            parser.add_argument("--out", type=str | None, help="The folder to write to. By default, a new one.")
            parser.add_argument("--overwrite", action="store_true", help="Replace earlier files in --out.")


def run(command: str, arguments: list[str]) -> None:
    """Run one of the Trainer's four stages."""
    with quiet():
        try:
            cli = _Cli(command, _complete(command, arguments))
        except (ValueError, MisconfigurationException) as error:  # A class refused its settings.
            raise settings_error(str(error)) from error
        path = cli.config.ckpt_path and checkpoints.located(cli.config.ckpt_path)
        if path:
            checkpoint = checkpoints.read(path)
            cli.model.on_load_checkpoint(checkpoint)  # The datamodule needs the model's schema.
            if cli.trainer.is_global_zero:
                _note_substitutes(cli.model, checkpoint)
        elif command != "fit":
            raise InputError("Name the trained model with --ckpt_path.")
        trainer: Any = cli.trainer
        stage = {"model": cli.model, "datamodule": cli.datamodule, "ckpt_path": path}
        with honouring_signals(trainer), activity(_ACTIVITIES[command]):
            if command == "predict":
                writer = PredictionWriter(cli.config.out, cli.config.overwrite, report=True)
                trainer.callbacks += [writer, RecordCalls(cli.config.out)]
                trainer.predict(**stage, return_predictions=False, weights_only=True)
                results, findings = {"wrote": " ".join(map(str, writer.written))}, writer.findings
            else:
                silence = {} if command == "fit" else {"verbose": False}
                getattr(trainer, command)(**stage, **silence, weights_only=True)
                results, findings = _results(trainer), []
        if trainer.is_global_zero:
            sys.stderr.writelines(f"{note}\n" for note in [*cli.datamodule.notes, *cli.model.notes, *findings])
            print_results(results)


def _note_substitutes(model: Any, checkpoint: dict[str, Any]) -> None:
    """No checkpoint chooses its annealer or backend, which may be paid for or be the user's own code."""
    for role in {"annealer", "backend"} & (record := checkpoints.record(checkpoint)).keys():
        before, now = full_name(record[role]), full_name(describe(getattr(model, role)))
        if before != now:
            note = f"The model was trained with {before}, and now uses {now}, whose answers may differ."
            print(f"{note} --model.{role} chooses the {role}.", file=sys.stderr)


def _results(trainer: Any) -> dict[str, str]:
    metrics = {name: f"{value:.4f}" for name, value in sorted(trainer.callback_metrics.items())}
    saved = [callback.path for callback in trainer.callbacks if isinstance(callback, LastCheckpoint) and callback.path]
    logs = [logger.log_dir for logger in trainer.loggers if logger.log_dir]
    paths = {"checkpoint": " ".join(map(str, saved)), "logs": " ".join(logs)}
    return metrics | {name: path for name, path in paths.items() if path}


def _complete(command: str, arguments: list[str]) -> list[str]:
    """Return `arguments` with bundled configs found, a plain data path spelt out, and the checkpoint's model added.

    The checkpoint's settings come after the configs and before the other options, so only an option overrides them.
    """
    scanner = argparse.ArgumentParser(f"qnbmf {command}", add_help=False, allow_abbrev=False)
    scanner.add_argument("-c", "--config", action="append", default=[])
    scanner.add_argument("--ckpt_path")
    scanner.add_argument("--accelerator")
    data = arguments[0] if command == "predict" and arguments and not arguments[0].startswith("-") else None
    known, options = scanner.parse_known_args(arguments[1:] if data else arguments)
    configs = list(map(find_config, known.config))
    completed = [f"--config={config}" for config in configs]
    if known.ckpt_path:
        checkpoint = checkpoints.read(checkpoints.located(known.ckpt_path))
        _import_models(configs, options)
        completed += [f"--ckpt_path={known.ckpt_path}", _model_argument(checkpoint)]
        completed += [f"--data={json.dumps(data_arguments(Path(data), checkpoint))}"] if data else []
    elif data:
        raise InputError("Name the trained model with --ckpt_path.")
    if command == "predict" and any(option.partition("=")[0] == "--out" for option in options):
        completed.append("--trainer.logger=false")  # It would only leave an empty run behind.
    if known.accelerator:
        completed.append(f"--trainer.accelerator={known.accelerator}")
    return completed + options


def _import_models(configs: list[Path], options: list[str]) -> None:
    """Import the models that `configs` and `options` name. A checkpoint imports nothing, not even its own model."""
    scanner = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    scanner.add_argument("--model", "--model.class_path", action="append", default=[])
    for config in configs:
        if isinstance(sections := _loaded(read_config(config)), dict):
            _import_model(sections.get("model"), config.parent)
    for option in scanner.parse_known_args(options)[0].model:
        _import_model(_loaded(option), Path())


def _import_model(model: Any, folder: Path) -> None:
    """`model` is a class path, a mapping with one, or the name of a file in `folder` that holds such a mapping."""
    if isinstance(model, str) and (folder / model).is_file():
        model = _loaded(read_config(folder / model))
    class_path = model.get("class_path") if isinstance(model, dict) else model
    if isinstance(class_path, str) and "." in class_path:
        pydoc.locate(class_path)


def _loaded(text: str) -> Any:
    try:
        return yaml.safe_load(text)
    except yaml.YAMLError:  # The parser then names the cause.
        return None


def _model_argument(checkpoint: dict[str, Any]) -> str:
    kind = checkpoints.model_class(checkpoint, Model)  # type: ignore[type-abstract]
    module = "qnbmf.models" if getattr(models, kind.__name__, None) is kind else kind.__module__  # As configs have it.
    arguments = checkpoints.saved_arguments(checkpoint, kind)
    takes_optimizer = any(
        "optimizer" in inspect.signature(base).parameters for base in kind.__mro__ if issubclass(base, Model)
    )
    if takes_optimizer and (optimizer := checkpoints.saved_optimizer(checkpoint)):
        path = f"{optimizer.func.__module__}.{optimizer.func.__name__}"
        arguments["optimizer"] = {"class_path": path, "init_args": optimizer.keywords}
    return f"--model={json.dumps({'class_path': f'{module}.{kind.__qualname__}', 'init_args': arguments})}"
