"""A run's model, datamodule and Trainer settings, built from its config as `qnbmf fit` builds them."""

import copy
import functools
import hashlib
import json
import os
import re
import sys
from pathlib import Path
from typing import Any

import numpy as np
from lightning.pytorch import seed_everything

from qnbmf import __version__
from qnbmf.datamodules import DataModule
from qnbmf.datamodules.splitting import take
from qnbmf.errors import InputError
from qnbmf.training import CONFIG_FORMAT, epoch_limit
from qnbmf.workflows.comparison.plan import SECTIONS, SMALL_EPOCHS, SMALL_SIZES, Run
from qnbmf.workflows.comparison.sections import built, spelt_out
from qnbmf.workflows.comparison.sklearn_models import estimator_of


def _built(section: str, spec: Any, seed: int) -> Any:
    seed_everything(seed, verbose=False)
    return built(section, spec)


def model_of(run: Run) -> Any:
    """Return a new model, or a scikit-learn estimator."""
    if (estimator := estimator_of(run.settings["model"], run.seed)) is not None:
        return estimator
    model = _built("model", run.settings["model"], run.seed)
    if model.meter and run.budget is not None:
        model.meter.budget = run.budget
    return model


def trainer_settings(run: Run) -> dict[str, Any]:
    """Return the arguments of the run's Trainer."""
    settings = dict(vars(_built("trainer", run.settings["trainer"], run.seed)))
    if not re.fullmatch(r"1|\[\d+\]", str(settings["devices"])):
        raise InputError("Each run of a comparison has one device. To run several at a time, pass --jobs.")
    settings["max_epochs"] = epoch_limit(**settings)
    if run.small and not 0 <= settings["max_epochs"] <= SMALL_EPOCHS:
        settings["max_epochs"] = SMALL_EPOCHS
    return settings


@functools.lru_cache(maxsize=1)
def _data(seed: int, text: str, small: bool) -> tuple[DataModule, str]:
    data = _built("data", json.loads(text), seed)
    data.prepare_data()
    data.setup()
    digest = hashlib.sha256()
    for name, most in SMALL_SIZES.items():
        if small and len(data.splits[name]) > most:
            data.splits[name] = take(data.splits[name], most, np.random.default_rng(seed), name)[0]
        samples, step = data.splits[name], max(1, 2**22 // data.schema.features)
        digest.update(name.encode())
        for start in range(0, len(samples), step):
            for values in samples[start : start + step]:
                digest.update(values.contiguous().numpy())
    return data, digest.hexdigest()[:12]


def data_of(run: Run) -> tuple[DataModule, str]:
    """Return the run's datamodule, set up, and a digest of the values in its splits."""
    data, digest = _data(*data_order(run), run.small)
    return copy.copy(data), digest  # A Trainer attaches itself to its datamodule.


def data_order(run: Run) -> tuple[int, str]:
    """The sort key that puts runs on the same splits together, so that these are read once."""
    return run.seed, json.dumps(run.settings["data"], sort_keys=True)


def forget() -> None:
    """Drop the data that is kept between runs, which a file may no longer hold, and the last run's seed."""
    _data.cache_clear()
    os.environ.pop("PL_GLOBAL_SEED", None)


def config_of(run: Run) -> dict[str, Any]:
    """Return the run's config for `qnbmf fit`, with every default spelt out."""
    ours = SECTIONS if estimator_of(run.settings["model"], run.seed) is None else ("data",)
    config = {section: spelt_out(section, run.settings[section]) for section in ours}
    return {"format": CONFIG_FORMAT, "seed_everything": run.seed, "model": run.settings["model"]} | config


def _deciding(config: Any) -> Any:
    """Return `config` without what changes no result, and with a digest of each module of the user's that it names."""
    if isinstance(config, list):
        return list(map(_deciding, config))
    if isinstance(config, dict):
        return {name: _deciding(value) for name, value in config.items() if name not in ("budget", "dry_run")}
    module = sys.modules.get(config.rpartition(".")[0]) if isinstance(config, str) else None
    if module and module.__name__.partition(".")[0] != "qnbmf" and (file := getattr(module, "__file__", None)):
        return [config, hashlib.sha256(Path(file).read_bytes()).hexdigest()]
    return config


def key_of(run: Run) -> str:
    """Return a digest of all that decides the run's result: settings, defaults, the data's values and our version."""
    facts = [__version__, _deciding(config_of(run)), data_of(run)[1], run.test_every_epoch, run.small]
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:16]
