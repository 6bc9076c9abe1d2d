"""Trains, resumes, tests and predicts with every model. The tests run it alone, and on two nodes."""

import sys
from pathlib import Path

import numpy as np
import torch
from torch.utils.data import DataLoader

from qnbmf import distributed
from qnbmf.annealers import GreedyAnnealer
from qnbmf.callbacks import PredictionWriter
from qnbmf.core import L1Penalty
from qnbmf.datamodules import ArrayDataModule, DigitsDataModule
from qnbmf.models import NBMF, NMF, ClasswiseNBMF
from qnbmf.training import Trainer, quiet
from tests.models.examples import SMALL_MODELS


def digits():
    # Odd counts, and one process's last batch is empty.
    return DigitsDataModule(train_size=101, val_size=31, test_size=41, batch_size=50)


def with_copies():
    return DigitsDataModule(train_size=41, val_size=9, test_size=20, augment=2, batch_size=61)  # One batch is empty.


def with_gaps():
    rng = np.random.default_rng(0)
    return ArrayDataModule(rng.random((61, 9)), observed=rng.random((61, 9)) < 0.8, val_size=7, test_size=9)


class UnevenShares(DigitsDataModule):
    """Gives the first of two processes a fifth of the training samples."""

    def __init__(self):
        super().__init__(train_size=100, val_size=31, test_size=41, batch_size=100)

    def train_dataloader(self):
        samples, _ = self.splits["train"][:]
        shares = samples.split([20, 80]) if distributed.world_size() > 1 else [samples]
        return DataLoader(OneBatch(shares[distributed.rank()]), batch_size=None)


class OneBatch(torch.utils.data.IterableDataset):
    def __init__(self, samples):
        self.samples = samples

    def __iter__(self):
        yield self.samples


JOBS = {name: (make, digits) for name, make in SMALL_MODELS.items()}
JOBS["missing cells"] = (lambda: NBMF(4, scaling="auto", steps=20), with_gaps)
EVERY_OPTION = {
    "signed": True,
    "offset": True,
    "prior": 0.4,
    "column_weights": [1, 2, 3] * 3,
    "penalty": L1Penalty(0.01),
}
JOBS["every option"] = (lambda: NBMF(4, steps=20, **EVERY_OPTION), with_gaps)
JOBS["subsets"] = (lambda: NBMF(4, steps=20, subset_steps=6), digits)
JOBS["copies"] = (SMALL_MODELS["PatchNBMF"], with_copies)
JOBS["few landmarks"] = (lambda: SMALL_MODELS["PatchNBMF"](landmarks=30), with_copies)
SEARCH = {"tabular": True, "scaling": "minmax", "start": "rotation", "search_epochs": 3}
JOBS["search by class"] = (lambda: ClasswiseNBMF(4, steps=10, **SEARCH), with_copies)
JOBS["uneven NBMF"] = (lambda: NBMF(12, annealer=GreedyAnnealer(), steps=20), UnevenShares)
JOBS["uneven NMF"] = (lambda: NMF(6), UnevenShares)


def run(folder, **settings):
    for name, (make, make_data) in JOBS.items():
        path, data = None, make_data()
        for epochs in (1, 3 if name == "search by class" else 2):
            own = {"default_root_dir": folder / name, "logger": False}
            own["callbacks"] = PredictionWriter(folder / name, report=True)
            trainer = Trainer(max_epochs=epochs, enable_progress_bar=False, **own, **settings)
            trainer.fit(model := make(), datamodule=data, ckpt_path=path)
            path, metrics = trainer.checkpoint_callback.path, dict(trainer.callback_metrics)
            trainer.strategy.barrier()
        metrics |= trainer.test(model, datamodule=data, verbose=False)[0]
        trainer.predict(model, datamodule=data, return_predictions=False)
        if trainer.is_global_zero:
            scores = {key: float(value) for key, value in metrics.items() if not key.endswith(("seconds", "calls"))}
            torch.save(scores, folder / name / "scores.pt")


if __name__ == "__main__":
    with quiet():
        run(Path(sys.argv[1]), num_nodes=2, strategy="ddp")
