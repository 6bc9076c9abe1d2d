"""One run of a command on the user's data, and the config that repeats it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from qnbmf import __version__, checkpoints
from qnbmf.datamodules import DataModule, limits
from qnbmf.pieces import Piece
from qnbmf.training import CONFIG_FORMAT
from qnbmf.workflows.recipes import Recipe, Request


@dataclass(frozen=True)
class Job:
    """One run of `factorize`, `classify` or `cluster`.

    Attributes:
        title: The name of the data, for the report.
        data: A datamodule that has a `config` and is not set up yet. Its seed is that of the whole job.
        out: The folder of the result.
        overwrite: Whether an earlier result there may be replaced.
        request: What is asked for.
        network: For images: a timm name or a file of weights; None for no backbone; or "auto" to go by their size.
        weights: A local file of weights for the backbone.
    """

    title: str
    data: DataModule
    out: Path
    overwrite: bool = False
    request: Request = field(default_factory=Request)
    network: str | None = "auto"
    weights: str | None = None

    def say(self, text: str) -> None:
        """Pass on a line of news."""
        self.request.say(text)

    def read(self) -> list[str]:
        """Read the data, and tell and return what the reader noted."""
        self.data.setup()
        features = self.data.schema.features
        limits.check(features, limits.FEATURES, self.title, "features", "Choose a smaller --image-size.")
        for note in self.data.notes:
            self.say(note)
        return list(self.data.notes)

    def use_training_split(self, done: str = "factorized") -> list[str]:
        """Leave out any held-out splits that the data came with. Tell and return a note on what is `done`."""
        splits = self.data.splits
        if splits["predict"] is not splits["test"] and not len(splits["val"]):
            return []
        splits["predict"] = splits["train"]
        self.say(note := f"The data has splits of its own. Only the training split was {done}.")
        return [note]


def write_config(path: Path, recipe: Recipe, data: Any, sizes: dict[str, float]) -> None:
    """Write the config with which `qnbmf fit` trains `recipe` again. `sizes` join those that `data` was given."""
    given = {name: getattr(data, name) for name in ("train_size", "val_size", "test_size", "seed")}
    described = data.config()
    settings = described["init_args"] | {name: value for name, value in given.items() if value is not None}
    if (source := Path(settings["path"])).exists():
        settings["path"] = str(source.expanduser().resolve())
    arguments = {name: _entry(value) for name, value in recipe.arguments.items()}
    config = {
        "format": CONFIG_FORMAT,
        "model": checkpoints.config_entry(recipe.model, arguments),
        "data": described | {"init_args": settings | sizes | recipe.data},
        "trainer": {"max_epochs": recipe.epochs, "check_val_every_n_epoch": recipe.epochs},
    }
    text = yaml.safe_dump(config, sort_keys=False, allow_unicode=True)
    path.write_text(
        f"# Written by qnbmf {__version__}. To train again: qnbmf fit --config config.yaml\n{text}", "utf-8"
    )


def _entry(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_entry, value))
    if isinstance(value, Piece):
        return checkpoints.config_entry(type(value), value.arguments())
    return f"{value.__module__}.{value.__name__}" if isinstance(value, type) else value
