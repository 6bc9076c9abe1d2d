"""From a comparison's config to its runs: models × the values of each axis × seeds."""

import itertools
import json
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from qnbmf.errors import InputError
from qnbmf.workflows.comparison.sections import applied, checked

FORMAT_VERSION = 1
MAX_RUNS = 100_000
SMALL_EPOCHS = 2
SMALL_SIZES = {"train": 40, "val": 20, "test": 20}
SECTIONS = ("model", "data", "trainer")
# Columns of the results that no axis may be named after.
RESERVED = (
    "model",
    "seed",
    "epoch",
    "status",
    "error",
    "note",
    "seconds",
    "runs",
    "failed",
    "splits",
    "folder",
    "clock",
)

_PLACEHOLDER = re.compile(r"\$(\w+)((?:\.\w+)*)")
_DECIDES_SPLITS = re.compile(r"data(\.(class_path|seed|(train|val|test)_size|init_args))?")


@dataclass(frozen=True)
class Run:
    """One model, at one value of each axis that it depends on, with one seed.

    Attributes:
        settings: The `model`, `data` and `trainer` sections, as in a config of `qnbmf fit`.
        budget: Replaces the budget of the model's paid service, if it has one.
        key: A digest of all that decides the result, once the run has been checked.
    """

    model: str
    labels: dict[str, Any]
    seed: int
    settings: dict[str, Any]
    note: str = ""
    test_every_epoch: bool = False
    small: bool = False
    budget: float | None = None
    key: str = ""

    @property
    def steps(self) -> list[str]:
        """What tells this run from the others, from the model down to the seed."""
        return [self.model, *(f"{axis}={label}" for axis, label in self.labels.items()), f"seed={self.seed}"]

    @property
    def data_name(self) -> str:
        """The name of the data's file, or else of its class."""
        data = self.settings["data"]
        data = data if isinstance(data, dict) else {"class_path": data}
        if path := (data.get("init_args") or {}).get("path"):
            return Path(str(path)).name
        return str(data.get("class_path")).rpartition(".")[2].removesuffix("DataModule")

    def __str__(self) -> str:
        return ", ".join(self.steps)


@dataclass(frozen=True)
class Plan:
    """A comparison's config. docs/compare.md describes each field."""

    models: dict[str, Any] = field(default_factory=dict)
    model: Any = None
    data: Any = None
    trainer: dict[str, Any] = field(default_factory=dict)
    vary: dict[str, Any] = field(default_factory=dict)
    seeds: list[int] = field(default_factory=lambda: [0])
    test_every_epoch: bool = False
    title: str = "Comparison"
    about: str = ""
    table: list[str] = field(default_factory=list)
    figures: dict[str, Any] = field(default_factory=dict)
    format: int = FORMAT_VERSION

    @classmethod
    def of(cls, config: Mapping[str, Any]) -> Self:
        """Check the keys of `config` and the types of their values."""
        plan = checked(cls, config, "A comparison")
        if not plan.models or plan.data is None:
            raise InputError("A comparison needs `data` and `models`. A config of one model is for `qnbmf fit`.")
        whole = all(type(seed) is int and 0 <= seed < 2**32 for seed in plan.seeds)
        if not plan.seeds or not whole or len(set(plan.seeds)) < len(plan.seeds):
            raise InputError(f"seeds must list different whole numbers from 0 to 2³² − 1, not {plan.seeds}.")
        return plan

    @property
    def axes(self) -> dict[str, dict[Any, Any]]:
        """The values of each axis, by their labels."""
        axes = {}
        for name, values in self.vary.items():
            if name in RESERVED or not re.fullmatch(r"\w+", str(name)):
                raise InputError(f"vary: {name!r} cannot name an axis. Use a plain word, and write it where it acts.")
            if not isinstance(values, dict | list) or not values or any(isinstance(v, dict | list) for v in values):
                raise InputError(f"vary.{name} must be a list of numbers or words, or map labels to values.")
            pairs = values.items() if isinstance(values, dict) else zip(values, values, strict=True)
            axes[name] = {label if type(label) in (int, float) else str(label): value for label, value in pairs}
        return axes

    def runs(self, options: Mapping[str, Any] | None = None, small: bool = False) -> list[Run]:
        """Return every run.

        Args:
            options: Changes such as {"data.root": "here"}. Those of `model` go to the shared model.
            small: Whether to keep only the first seed and the first value of each list, for at most two epochs.
        """
        axes = self.axes
        if (count := math.prod(map(len, [self.models, self.seeds, *axes.values()]))) > MAX_RUNS:
            raise InputError(f"The config asks for up to {count:,} runs, and the limit is {MAX_RUNS:,}. Vary less.")
        if idle := axes.keys() - set(_placeholders([self.model, self.data, self.trainer, self.models])):
            raise InputError(f"vary.{min(idle)} changes nothing. Write ${min(idle)} where its values should go.")
        if small:
            axes |= {name: self._small_axis(name, axes[name]) for name in axes if isinstance(self.vary[name], list)}
        runs = []
        for name in self.models:
            changes, line = self._changes(name, options or {}), self.models[name] or {}
            note, watched = str(line.get("note", "")), bool(line.get("test_every_epoch", self.test_every_epoch))
            used = set(_placeholders(applied(changes)))
            if unknown := used - axes.keys():
                raise InputError(f"models.{name} uses ${min(unknown)}, and `vary` has no axis of that name.")
            own = {axis: values for axis, values in axes.items() if axis in used}
            for labels in (dict(zip(own, chosen, strict=True)) for chosen in itertools.product(*own.values())):
                values = {axis: own[axis][label] for axis, label in labels.items()}
                settings = applied([(key, _filled(value, values)) for key, value in changes])
                for seed in self.seeds[: 1 if small else None]:
                    runs.append(Run(str(name), labels, seed, settings, note, watched, small))
        return runs

    def _small_axis(self, name: str, values: dict[Any, Any]) -> dict[Any, Any]:
        """Return the first of an axis's `values`, cut down as the run will be, so that its label stays true."""
        label, value = next(iter(values.items()))
        settings = json.dumps([self.data, self.trainer, self.models], default=str)
        limits = {f"{split}_size": most for split, most in SMALL_SIZES.items()} | {"max_epochs": SMALL_EPOCHS}
        for setting, most in limits.items():
            if f'{setting}": "${name}"' in settings and isinstance(value, int) and value > most:
                return {most: most}
        return {label: value}

    def _changes(self, name: str, options: Mapping[str, Any]) -> list[tuple[str, Any]]:
        """Return what makes the settings of one line of `models`, in order."""
        if not isinstance(line := self.models[name] or {}, dict):
            raise InputError(f"models.{name} must be a mapping such as {{model: NBMF, model.rank: 8}}, not {line!r}.")
        own = {str(key): value for key, value in line.items() if key not in ("note", "test_every_epoch")}
        if "class_path" in own:  # The line is a model, with nothing else to change.
            own = {"model": own}
        for key in own:
            if key.partition(".")[0] not in SECTIONS:
                raise InputError(f"{key} is not a setting. A setting starts with one of: {', '.join(SECTIONS)}.")
            if _DECIDES_SPLITS.fullmatch(key.replace(".init_args.", ".")):
                raise InputError(f"models.{name} sets {key}, but all models share their splits. Put that under `vary`.")
        early = {key: value for key, value in options.items() if key.partition(".")[0] == "model"}
        if self.model is None and (early or "model" not in own):
            raise InputError(f"models.{name} or an option changes the shared `model`, and the config has none.")
        late = [(key, value) for key, value in options.items() if key not in early]
        shared = [(section, getattr(self, section)) for section in SECTIONS]
        return [*shared, *early.items(), *own.items(), *late]


def _placeholders(value: Any) -> Iterator[str]:
    """Yield the axis of each placeholder in `value`."""
    for match in re.finditer(f'"{_PLACEHOLDER.pattern}"', json.dumps(value, default=str)):
        yield match[1]


def _filled(value: Any, values: Mapping[str, Any]) -> Any:
    """Return `value` with each `$axis` or `$axis.key` of the given axes replaced."""
    if isinstance(value, dict):
        return {key: _filled(item, values) for key, item in value.items()}
    if isinstance(value, list):
        return [_filled(item, values) for item in value]
    if not (isinstance(value, str) and (match := _PLACEHOLDER.fullmatch(value)) and match[1] in values):
        return value
    found = values[match[1]]
    for key in match[2].split(".")[1:]:
        if not isinstance(found, dict) or key not in found:
            raise InputError(f"{value} needs the key {key!r} in each value of vary.{match[1]}; {found!r} lacks it.")
        found = found[key]
    return found
