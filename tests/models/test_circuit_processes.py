import json
import os
import subprocess
import sys

import pytest
import torch

from qnbmf.models import Model

SCRIPT = """
import json
import scipy.optimize, torch._dynamo  # Or each forked process would import them again.
from qnbmf.callbacks import LastCheckpoint
from qnbmf.datamodules import ClustersDataModule
from qnbmf.models.distance import DistanceClassifier
from qnbmf.models.kmeans import QuantumKMeans
from qnbmf.training import silent_trainer

SAVING = {"enable_checkpointing": True}
MODELS = {
    "restarts": lambda: QuantumKMeans(5, components=3, steps=2),
    "empty": lambda: QuantumKMeans(init=[[0] * 4, [500] * 4, [900] * 4]),
    "classifier": lambda: DistanceClassifier(2, components=3),
}
for devices in (2, 1):  # A process that has run a backward pass cannot fork another.
    for name, make in MODELS.items():
        strategy, saver = "ddp_fork" if devices > 1 else "auto", LastCheckpoint(f"{name}{devices}")
        trainer = silent_trainer(max_epochs=3, devices=devices, strategy=strategy, callbacks=saver, **SAVING)
        trainer.fit(make(), ClustersDataModule(201, 4, spread=3, val_size=31))
        print(json.dumps({key: float(value) for key, value in trainer.callback_metrics.items()}))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
def test_two_processes_cluster_as_one_does_and_train_a_classifier():
    no_gpu = os.environ | {"CUDA_VISIBLE_DEVICES": ""}  # A process cannot fork once CUDA has started in it.
    result = subprocess.run([sys.executable, "-c", SCRIPT], env=no_gpu, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    metrics = [json.loads(line) for line in result.stdout.splitlines() if line.startswith("{")]
    for index, name in enumerate(["restarts", "empty"]):
        one, two = (Model.load_from_checkpoint(f"{name}{devices}/last.ckpt") for devices in (1, 2))
        assert torch.allclose(one.centres, two.centres)
        assert metrics[index] == pytest.approx(metrics[index + 3])
    assert metrics[2]["val/accuracy"] > 0.9
