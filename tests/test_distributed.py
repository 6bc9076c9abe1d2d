import os
import re
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
import torch

from qnbmf.annealers import GreedyAnnealer
from qnbmf.core import factorize
from qnbmf.models import Model
from qnbmf.models.gradient import GradientClassifier
from qnbmf.training import silent_trainer
from tests import distributed_job, guest_job
from tests.photos.examples import shared_weights

LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo", "MASTER_ADDR": "127.0.0.1"}


def test_two_nodes_give_one_processs_result_for_every_model(tmp_path, pytestconfig):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--master-addr=127.0.0.1"]
    job = [f"--master-port={port}", "-m", "tests.distributed_job", str(tmp_path / "two")]
    nodes = [
        subprocess.Popen([*torchrun, f"--node-rank={node}", *job], cwd=pytestconfig.rootpath, env=os.environ | LOOPBACK)
        for node in range(2)
    ]
    try:
        distributed_job.run(tmp_path / "one")
        assert [node.wait(timeout=240) for node in nodes] == [0, 0]
    finally:
        for node in nodes:
            node.terminate()

    # The nodes' files of weights went with them, and a checkpoint holds no annealer.
    unsaved = {"ConceptNBMF": {"weights": shared_weights()}, "uneven NBMF": {"annealer": GreedyAnnealer()}}
    for name, (_, make_data) in distributed_job.JOBS.items():
        one, two = (tmp_path / run / name for run in ("one", "two"))
        model, scores = (
            Model.load_from_checkpoint(two / "checkpoints/last.ckpt", **unsaved.get(name, {})),
            torch.load(two / "scores.pt"),
        )
        (alone,) = silent_trainer().test(model, datamodule=make_data(), verbose=False)
        compared = [metric for metric in alone if not metric.endswith(("seconds", "calls"))]
        assert compared, name
        for metric in compared:
            assert scores[metric] == pytest.approx(alone[metric], rel=1e-5), (name, metric)
        if isinstance(model, GradientClassifier):  # Two processes make its batches twice as large.
            continue
        single = Model.load_from_checkpoint(one / "checkpoints/last.ckpt")
        torch.testing.assert_close({name: model.state_dict()}, {name: single.state_dict()}, rtol=1e-3, atol=1e-4)
        assert scores == pytest.approx(torch.load(one / "scores.pt"), rel=1e-3), name
        files = list(one.glob("*.csv"))
        assert files, name
        for file in files:
            tables = (pd.read_csv(run / file.name).filter(regex=r"^(?!reason|value)") for run in (one, two))
            pd.testing.assert_frame_equal(*tables, rtol=1e-2, atol=1e-3, obj=f"{name}/{file.name}")
        counts = (re.findall(r"<b>[\d,]+</b>", (run / "report.html").read_text("utf-8"))[:2] for run in (one, two))
        assert next(counts) == next(counts), name
    with np.load(tmp_path / "one/ConceptNBMF/masks.npz") as one, np.load(tmp_path / "two/ConceptNBMF/masks.npz") as two:
        assert one.files == two.files != []
        assert all(np.array_equal(one[image], two[image]) for image in one)


def test_killing_one_process_leaves_the_last_checkpoint_whole():
    path = Path("runs/version_0/checkpoints/last.ckpt")
    options = ["--model=NBMF", "--model.rank=6", "--data=PlantedDataModule", "--trainer.max_epochs=-1"]
    command = [sys.executable, "-m", "qnbmf", "fit", *options, "--trainer.devices=2"]
    with subprocess.Popen(command, env=os.environ | LOOPBACK) as process:
        try:
            while not path.exists() or torch.load(path)["global_step"] < 3:
                assert process.poll() is None
                time.sleep(0.05)
            (second,) = psutil.Process(process.pid).children()
            second.kill()
            assert process.wait(timeout=60) != 0
        finally:
            process.kill()
    trainer = silent_trainer(max_epochs=torch.load(path)["global_step"] + 1)
    data = distributed_job.ArrayDataModule(np.random.default_rng(0).random((500, 50)))
    trainer.fit(Model.load_from_checkpoint(path), datamodule=data, ckpt_path=path)
    assert trainer.global_step == trainer.max_epochs


def test_in_a_users_process_group_only_a_fit_that_is_given_the_group_is_shared(tmp_path, pytestconfig):
    def start(rank):
        as_torchrun = {"RANK": str(rank), "LOCAL_RANK": str(rank), "WORLD_SIZE": "2", "TORCHELASTIC_RUN_ID": "test"}
        environment = os.environ | LOOPBACK | as_torchrun | {"LOCAL_WORLD_SIZE": "2", "GROUP_RANK": "0"}
        command = [sys.executable, "-m", "tests.guest_job", str(rank), str(tmp_path)]
        return subprocess.Popen(command, cwd=pytestconfig.rootpath, env=environment)

    processes = [start(rank) for rank in range(2)]
    try:
        expected = [guest_job.alone(samples) for samples in guest_job.SHARES]
        assert [process.wait(timeout=240) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    first, second = (dict(np.load(f"{rank}.npz")) for rank in range(2))
    for name in ("function", "estimator"):
        own = [first[name], second[name], first[f"only {name}"]]
        np.testing.assert_allclose(own, [expected[share][name] for share in (0, 1, 1)], atol=1e-5)
    joint = factorize(np.concatenate(guest_job.SHARES), 3)
    np.testing.assert_allclose([first["basis"], second["basis"]], [joint.basis] * 2, atol=1e-4)
    np.testing.assert_array_equal(np.concatenate([first["codes"], second["codes"]]), joint.codes)
