"""Paid annealers under a Trainer and the command line."""

import functools
import json
import re
from pathlib import Path

import amplify
import dwave.system
import lightning.pytorch as lightning
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.utils.data import DataLoader

from qnbmf.annealers import AmplifyAnnealer, AutoAnnealer, DimodAnnealer, DWaveAnnealer, Polished
from qnbmf.cli import main
from qnbmf.datamodules import DigitsDataModule, PlantedDataModule
from qnbmf.errors import DryRun, InputError
from qnbmf.models import NBMF
from qnbmf.models.classwise import ClasswiseNBMF
from qnbmf.models.patch import PatchNBMF
from qnbmf.spending import BudgetExceeded, forget_spending
from qnbmf.training import silent_trainer
from tests.annealers.loopback import TOKEN, Chip, LocalClient
from tests.annealers.test_samplers import Hybrid, Unruly

SMALL = ["--model.rank=6", "--data.train_size=20", "--data.val_size=10", "--trainer.max_epochs=2"]


def fit(config, *options):
    main(["fit", f"--config=annealers/{config}", *SMALL, "--trainer.enable_progress_bar=false", *options])


def logged(config):
    events = EventAccumulator(f"runs/{config}/version_0").Reload()
    return {tag: [event.value for event in events.Scalars(tag)] for tag in events.Tags()["scalars"]}


def totals(printed):
    """Return the QUBOs and calls of each estimate, from its last row."""
    rows = re.findall(r"([\d,]+) QUBOs in +([\d,]+) calls.*\n.* are left", printed)
    return [tuple(int(count.replace(",", "")) for count in row) for row in rows]


@pytest.fixture
def services(leap, monkeypatch):
    """Stand-ins behind every config that is paid."""

    def local_client(token):
        client = LocalClient()
        client.token, client.parameters = token, type("Parameters", (), {})()
        return client

    monkeypatch.setenv("AMPLIFY_TOKEN", TOKEN)
    monkeypatch.setattr(amplify, "AmplifyAEClient", local_client)
    monkeypatch.setattr(dwave.system, "LeapHybridSampler", Hybrid)
    return leap


@pytest.mark.parametrize(
    "config", ["dwave", "dwave_reverse", "dwave_mock", "leap_hybrid", "amplify", "pyqubo", "gurobi", "tabu"]
)
def test_each_config_trains_logs_its_timing_and_leaves_no_token(services, config, capfd):
    if config == "pyqubo":
        pytest.importorskip("pyqubo")
    services.faults = [500]  # Its message quotes the token.
    fit(config)
    scalars, printed = logged(config), capfd.readouterr()
    assert scalars["train/relative_error"][-1] < 0.6
    for name in ("solver_seconds", "annealer/anneal_seconds", "annealer/calls"):
        assert min(scalars[f"train/{name}"] + scalars[f"val/{name}"]) > 0
    paid = config not in ("pyqubo", "gurobi", "tabu")
    assert (min(scalars["train/annealer/access_seconds"]) > 0) == paid
    calls = sum(scalars["train/annealer/calls"] + scalars["val/annealer/calls"])
    assert totals(printed.err) == [(60, calls)] * paid
    files = [path for path in Path().rglob("*") if path.is_file()]
    assert {".yaml", ".ckpt", *[".sqlite"] * paid} <= {path.suffix for path in files}
    assert not [path for path in files if TOKEN.encode() in path.read_bytes()]
    assert TOKEN not in printed.out + printed.err


def test_a_dry_run_sends_nothing_and_saves_no_checkpoint(leap, capsys):
    fit("dwave", "--model.annealer.dry_run=true")
    printed = capsys.readouterr().err
    assert re.search(r"training +40 QUBOs.*\n +validation +20 QUBOs.*about .* s of device time", printed)
    assert not leap.submissions
    assert not list(Path().rglob("*.ckpt"))


def test_after_a_budget_stop_its_advice_finishes_the_run_and_nothing_is_bought_twice(leap, capsys):
    with pytest.raises(SystemExit, match=r"budget of 0\.14 s.*--model\.annealer\.budget"):
        fit("dwave", "--model.annealer.budget=0.14")
    printed = capsys.readouterr().err
    ((_, calls),) = totals(printed)
    assert 0 < len(leap.solved) < calls
    forget_spending()
    fit("dwave", *re.search(r"--model.annealer.budget \d+", printed)[0].split(), *printed.split()[-2:])
    assert len(leap.solved) == calls
    fit("dwave", "--model.annealer.cache=false")
    resumed, whole = (NBMF.load_from_checkpoint(f"runs/dwave/version_{n}/checkpoints/last.ckpt") for n in (1, 2))
    assert torch.equal(resumed.basis, whole.basis)


def test_a_checkpoint_never_selects_the_paid_annealer(leap):
    fit("dwave")
    checkpoint, bought = "runs/dwave/version_0/checkpoints/last.ckpt", leap.submissions
    assert NBMF.load_from_checkpoint(checkpoint).annealer == AutoAnnealer()
    main(["validate", "--data=DigitsDataModule", "--data.val_size=20", f"--ckpt_path={checkpoint}"])
    assert leap.submissions == bought


def plain_trainer(**settings):
    return lightning.Trainer(accelerator="cpu", enable_progress_bar=False, enable_model_summary=False, **settings)


def data():
    return PlantedDataModule(21, 12, 3, noise=0.1, val_size=5, test_size=4, batch_size=7)


@pytest.mark.parametrize(
    "settings", [{}, {"check_val_every_n_epoch": 2}, {"val_check_interval": 1}, {"limit_val_batches": 0}]
)
def test_lightnings_own_trainer_prints_what_each_stage_then_sends(settings, capsys):
    client, sent = LocalClient(), []
    model, trainer = NBMF(3, AmplifyAnnealer(client, cache=False)), plain_trainer(max_epochs=3, **settings)
    for stage in (trainer.fit, trainer.test, trainer.predict) + (trainer.validate,) * (not settings):
        client.requests = 0
        stage(model, datamodule=data())
        sent.append((client.requests, client.requests))
    assert totals(capsys.readouterr().err) == sent
    assert not list(Path().rglob("stopped*"))


@pytest.mark.parametrize("kind", [ClasswiseNBMF, functools.partial(PatchNBMF, side=8, patch_size=7, cells=1)])
def test_the_estimate_covers_the_calls_that_fit_a_read_out(kind, capsys):
    sampler = Chip(size=4)
    model = kind(rank=5, annealer=DWaveAnnealer(sampler, reads=1, cache=False, budget=100))
    silent_trainer(max_epochs=1).fit(model, DigitsDataModule(train_size=20, val_size=10))
    printed = capsys.readouterr().err
    assert "read-out" in printed
    assert len(sampler.calls) <= totals(printed)[0][1] <= 2 * len(sampler.calls)


def test_plain_loaders_are_counted_and_an_iterator_is_refused(capsys):
    model, samples = NBMF(3, AmplifyAnnealer(LocalClient())), torch.rand(9, 5)
    trainer = silent_trainer(max_epochs=1)
    trainer.fit(model, DataLoader(samples, 4), [DataLoader(samples[:2])])
    trainer.predict(model, DataLoader(samples, 2))
    assert totals(capsys.readouterr().err) == [(11, 11), (9, 9)]
    with pytest.raises(InputError, match="use up this iterator"):
        trainer.predict(model, iter([samples]))


@pytest.mark.parametrize("budget", [1, 8])
def test_a_budget_stop_leaves_a_checkpoint_under_any_trainer(budget):
    def train(client, budget, cache=True, path=None):
        model = NBMF(3, Polished(AmplifyAnnealer(client, budget=budget, cache=cache, in_flight=1)))
        plain_trainer(max_epochs=3, logger=False, enable_checkpointing=False).fit(model, data(), ckpt_path=path)
        return model.basis

    client, unbroken = LocalClient(), LocalClient()
    with pytest.raises(BudgetExceeded, match=r"--model\.annealer\.annealer\.budget"):
        train(client, budget)
    assert client.requests == budget / 0.25
    (checkpoint,) = Path().rglob("*.ckpt")
    assert torch.equal(train(client, 100, path=checkpoint), train(unbroken, 100, cache=False))
    assert client.requests == unbroken.requests == 3 * 17


def test_trials_share_a_budget_and_no_answers():
    def requests(model_seed, annealer_seed, budget=100):
        client = LocalClient()
        model = NBMF(3, AmplifyAnnealer(client, seed=annealer_seed, budget=budget), seed=model_seed)
        silent_trainer(max_epochs=1).fit(model, data())
        return client.requests

    assert [requests(0, 0), requests(0, 0), requests(1, 0), requests(0, 1)] == [17, 0, 17, 17]
    with pytest.raises(BudgetExceeded):
        requests(2, 0, budget=3 * 17 * 0.25)


def test_a_rank_too_large_stops_a_fit_before_any_call():
    sampler = Chip()
    with pytest.raises(InputError, match="largest rank that fits is 24"):
        silent_trainer().fit(NBMF(25, DWaveAnnealer(sampler)), data())
    assert not sampler.calls


def test_a_dry_run_stops_a_model_that_is_called_without_a_trainer():
    model = NBMF(3)
    silent_trainer(max_epochs=1).fit(model, data())
    model.annealer = DimodAnnealer(Unruly(), paid=True, dry_run=True)
    with pytest.raises(DryRun):
        model(torch.rand(2, 12))


def test_a_token_in_a_config_is_refused_before_it_is_saved(leap):
    sampler = {"class_path": "dwave.system.DWaveSampler", "dict_kwargs": {"token": TOKEN, "endpoint": leap.url}}
    with pytest.raises(SystemExit, match="DWAVE_API_TOKEN"):
        fit("dwave", f"--model.annealer.sampler={json.dumps(sampler)}")
    assert not Path("runs").exists()
