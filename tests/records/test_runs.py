"""Records under a Trainer, the command line and a comparison."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import lightning.pytorch as lightning
import numpy as np
import pandas as pd
import pytest
import torch
import yaml

from qnbmf.annealers import AmplifyAnnealer, DWaveAnnealer, ExactSolver, Polished, Recorded
from qnbmf.cli import main
from qnbmf.datamodules import DigitsDataModule, PlantedDataModule
from qnbmf.errors import DryRun
from qnbmf.models import NBMF, ClasswiseNBMF
from qnbmf.records import Analysis, Record
from qnbmf.training import silent_trainer
from tests.annealers.loopback import Chip, LocalClient

FIT = ["fit", "--config=annealers/dwave", "--model.rank=6", "--data.train_size=20", "--data.val_size=10"]
FIT += ["--trainer.max_epochs=3", "--model.annealer.reads=4", "--model.annealer.in_flight=1"]


def data():
    return PlantedDataModule(21, 12, 3, noise=0.1, val_size=5, test_size=4, batch_size=7)


def samples_by_stage(record):
    problems = record.problems.fillna({"epoch": -1})
    return problems.groupby(["stage", "epoch"])["sample"].agg(sorted).to_dict()


def test_after_a_kill_and_a_resume_the_record_holds_each_call_once(leap):
    leap.faults = [None] * 7 + [lambda: process.kill()]  # In the second epoch, once the job has run.
    process = subprocess.Popen([sys.executable, "-m", "qnbmf", *FIT])
    assert process.wait(300) != 0
    killed = Record("runs/dwave/version_0")
    assert (len(killed.calls), len(leap.solved), killed.calls.epoch.max()) == (7, 8, 1)
    shutil.move("runs", "moved")
    main([*FIT, "--ckpt_path=moved/dwave/version_0/checkpoints/last.ckpt"])
    record = Record("runs/dwave/version_0")
    assert record.calls.job.tolist() == list(leap.jobs)
    assert len({json.dumps(job["data"]) for job in leap.solved}) == len(leap.solved)
    sizes = {"train": 20, "val": 10}
    assert samples_by_stage(record) == {(stage, n): list(range(sizes[stage])) for stage in sizes for n in range(3)}
    assert (record.reads.groupby("problem").occurrences.sum() == 4).all()
    assert (record.problems.reads == 4).all()


def test_lightnings_own_trainer_ties_each_read_to_its_stage_epoch_and_sample():
    model, datamodule = NBMF(3, Polished(AmplifyAnnealer(LocalClient())), scaling="none"), data()
    trainer = lightning.Trainer(accelerator="cpu", max_epochs=2, enable_progress_bar=False, enable_model_summary=False)
    for stage in (trainer.fit, trainer.test, trainer.predict):
        stage(model, datamodule=datamodule)
    record = Record(trainer.log_dir)
    found = samples_by_stage(record)
    assert [found["train", 0], found["train", 1], found["val", 1]] == [list(range(12))] * 2 + [list(range(5))]
    assert {stage for stage, epoch in found if epoch == -1} == {"test", "predict"}
    tested, samples = record.problems.query("stage == 'test'"), torch.cat([b[0] for b in datamodule.test_dataloader()])
    correlations = (samples @ model.basis.detach().T)[tested["sample"].tolist()]
    np.testing.assert_allclose(record.qubos(tested.index).correlation, correlations, rtol=1e-5)
    model(samples[:1] + 1)
    assert Record("calls.sqlite").problems[["stage", "sample"]].to_numpy().tolist() == [["", 0]]


def test_runs_in_one_folder_have_a_record_each_and_a_resume_goes_on_in_its_own():
    def fit(seed, epochs, path=None):
        trainer = silent_trainer(max_epochs=epochs)
        trainer.fit(NBMF(3, Recorded(ExactSolver()), seed=seed), data(), ckpt_path=path)
        trainer.save_checkpoint(f"{seed}.ckpt")

    fit(0, 1)
    fit(1, 1)
    fit(0, 2, "0.ckpt")
    records = {path.name: Record(path).problems.epoch.unique().tolist() for path in Path().glob("*.sqlite")}
    assert records == {"record.sqlite": [0, 1], "record-v1.sqlite": [0]}


def test_a_resume_takes_nothing_from_another_runs_record_of_the_same_name(capsys):
    for seed in (0, 1):
        Path("record.sqlite").unlink(missing_ok=True)
        trainer = silent_trainer(max_epochs=1)
        trainer.fit(NBMF(3, Recorded(ExactSolver()), seed=seed), data())
        trainer.save_checkpoint(f"{seed}.ckpt")
    silent_trainer(max_epochs=2).fit(NBMF(3, Recorded(ExactSolver()), seed=0), data(), ckpt_path="0.ckpt")
    assert [set(Record(name).problems.epoch) for name in ("record.sqlite", "record-v1.sqlite")] == [{0}, {1}]
    assert "lacks the earlier epochs" in capsys.readouterr().err


def test_the_calls_that_fit_a_read_out_are_told_from_those_of_validation():
    trainer = silent_trainer(max_epochs=1)
    trainer.fit(ClasswiseNBMF(2, annealer=Recorded(ExactSolver())), DigitsDataModule(train_size=30, val_size=10))
    stages = Record(".").problems.groupby("stage")["sample"]
    assert set(stages.get_group("val")) == set(range(10))
    assert set(stages.get_group("train")) == set(range(30))
    assert stages.get_group("other").isna().all()


def test_neither_a_dry_run_nor_a_free_annealer_leaves_a_record():
    with pytest.raises(DryRun):
        silent_trainer(max_epochs=1).fit(NBMF(3, DWaveAnnealer(Chip(), dry_run=True)), data())
    silent_trainer(max_epochs=1).fit(NBMF(3), data())
    assert not list(Path().glob("*.sqlite"))


def test_a_config_gives_a_schedule_embeddings_transforms_and_parameters(leap):
    chains = DWaveAnnealer().chip.cliques(6, 1)[0].chains
    settings = {"anneal_schedule": [[0, 0], [5, 0.5], [30, 1]], "parameters": {"readout_thermalization": 10}}
    settings |= {"embeddings": [dict(enumerate(chains))], "spin_reversal_transforms": 2, "record": "mine.sqlite"}
    small = ["--trainer.max_epochs=1", "--trainer.limit_val_batches=0"]
    main(
        [
            *FIT,
            *small,
            *(f"--model.annealer.{name}={json.dumps(value).strip(chr(34))}" for name, value in settings.items()),
        ]
    )
    sent = {"num_reads": 2, "anneal_schedule": settings["anneal_schedule"], "readout_thermalization": 10}
    assert [job["params"] for job in leap.solved] == Record("mine.sqlite").calls.parameters.tolist() == [sent] * 40


def test_a_comparison_plots_the_statistics_of_its_records():
    config = {
        "data": {"class_path": "DigitsDataModule", "init_args": {"train_size": 10, "val_size": 0, "test_size": 10}},
        "trainer": {"max_epochs": 2},
        "model": {"class_path": "NBMF", "init_args": {"rank": 3}},
        "test_every_epoch": True,
        "models": {
            "QPU": {"model.annealer": "DWaveAnnealer", "model.annealer.sampler": "tests.annealers.loopback.Chip"}
        },
        "figures": {"success": {"x": "epoch", "y": "train/record/success_probability"}},
    }
    Path("qpu.yaml").write_text(yaml.safe_dump(config), "utf-8")
    main(["compare", "qpu.yaml", "--out=out"])
    summary = Analysis(Record("out/runs/QPU/seed=0")).summary(["stage", "epoch"])
    history = pd.read_csv("out/history.csv")
    for stage in ("train", "test"):
        assert summary.loc[stage].qubos.iloc[:2].tolist() == [10, 10]
        np.testing.assert_allclose(history[f"{stage}/record/gap_90"], summary.loc[stage].gap_90.iloc[:2])
    assert not [name for name in history if "tts99" in name]  # A mock's times are made up.
    assert {"success.png", "QPU_record.png"} <= {path.name for path in Path("out/figures").iterdir()}
    assert not list(Path().glob("*.sqlite"))
