"""What TensorBoard shows of our runs and of a user's own module, as told by its own server."""

import csv
import json
from pathlib import Path

import lightning.pytorch as lightning
import pandas as pd
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

from qnbmf.callbacks import ComparableLogs
from qnbmf.cli import main
from qnbmf.datamodules import DigitsDataModule
from qnbmf.models import FCNN, NBMF, Model
from qnbmf.training import Trainer
from tests.callbacks.boards import hparams_tab, steps

LOADER = DataLoader(TensorDataset(torch.arange(20.0)[:, None]), batch_size=4)


class Own(lightning.LightningModule):
    def __init__(self, width=3):
        super().__init__()
        self.save_hyperparameters()
        self.layer = torch.nn.Linear(1, width)

    def training_step(self, batch):
        self.log("train/rmse", loss := self.layer(batch[0]).square().mean().sqrt(), on_step=False, on_epoch=True)
        return loss

    def test_step(self, batch):
        self.log("test/rmse", self.layer(batch[0]).square().mean().sqrt())

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.25)


def digits():
    return DigitsDataModule(train_size=100, val_size=20, test_size=20)


def test_the_hparams_tab_lists_every_run_with_its_settings_and_final_metrics(capsys):
    small = ["--trainer.max_epochs=2", "--data.train_size=50"]
    main(["fit", "--config=digits", *small, "--model.rank=5", "--model.optimizer.lr=0.5", "--seed_everything=3"])
    printed = dict(line.split() for line in capsys.readouterr().out.splitlines())
    main(["test", "--config=digits", *small, "--ckpt_path", printed["checkpoint"], "--model.annealer=GreedyAnnealer"])
    main(["fit", "--model=NMF", "--model.rank=2", "--data=DigitsDataModule", *small])
    lightning.Trainer(max_epochs=1, logger=TensorBoardLogger("runs", "fcnn")).fit(FCNN(seed=8), digits())
    lightning.seed_everything(4)
    (trainer := Trainer(max_epochs=2)).fit(own := Own(), LOADER)
    (tested,) = trainer.test(own, LOADER)

    columns = "model", "annealer", "optimizer", "learning_rate", "rank", "data", "size", "seed"
    tab = hparams_tab("runs")
    assert {run: [row.get(column) for column in columns] for run, row in tab.items()} == {
        "digits/version_0": ["NBMFClassifier", "AutoAnnealer", "ClampedRMSprop", 0.5, 5, "DigitsDataModule", 50, 3],
        "digits/version_1": ["NBMFClassifier", "GreedyAnnealer", "ClampedRMSprop", 0.5, 5, "DigitsDataModule", 50, 3],
        "version_0": ["NMF", "none", "none", None, 2, "DigitsDataModule", 50, 0],
        "fcnn/version_0": ["FCNN", "none", "Adam", 0.001, None, "DigitsDataModule", 100, 8],
        "version_1": ["Own", "none", "SGD", 0.25, None, "TensorDataset", 20, 4],
    }
    assert tab["digits/version_0"]["val/accuracy"] == pytest.approx(float(printed["val/accuracy"]), abs=1e-4)
    assert tab["digits/version_0"]["final/val/accuracy"] == tab["digits/version_0"]["val/accuracy"]
    assert (tab["version_1"]["width"], tab["version_1"]["test/rmse"]) == pytest.approx((3, tested["test/rmse"]))
    assert not any("hp_metric" in row for row in tab.values())


def test_a_comparisons_runs_are_listed_beside_other_runs():
    models = {"parts": {"model": "NBMF", "model.rank": 3}, "line": {"model": "sklearn.linear_model.RidgeClassifier"}}
    data = {"class_path": "DigitsDataModule", "init_args": {"train_size": 60, "val_size": 20, "test_size": 20}}
    config = {"data": data, "models": models, "seeds": [5], "trainer": {"max_epochs": 3}}
    Path("both.yaml").write_text(json.dumps(config))
    main(["compare", "both.yaml"])
    Trainer(max_epochs=1).fit(Own(), LOADER)
    tab = hparams_tab("runs")
    parts, line = (tab[f"both/runs/{name}/seed=5"] for name in models)
    assert [parts[name] for name in ("annealer", "optimizer", "rank")] == ["AutoAnnealer", "ClampedRMSprop", 3]
    assert [line[name] for name in ("model", "data", "size", "seed")] == ["line", "DigitsDataModule", 60, 5]
    results = pd.read_csv("runs/both/results.csv", index_col="model")
    assert line["test/accuracy"] == pytest.approx(results["test/accuracy"]["line"])
    assert steps("runs/both/runs/parts/seed=5", "test/rmse") == [2]
    assert tab["version_0"]["width"] == 3


@pytest.mark.parametrize("name", ["NBMF", "FCNN", "Own"])
@pytest.mark.parametrize("ours", [True, False])
def test_fits_resumes_and_tests_share_one_axis(name, ours):
    make, tag = {"NBMF": (lambda: NBMF(3), "rmse"), "FCNN": (FCNN, "accuracy"), "Own": (Own, "rmse")}[name]
    data = {"datamodule": digits()} if name != "Own" else {}
    loaders = [] if data else [LOADER]

    def trainer(run, epochs=1):
        settings = {"max_epochs": epochs, "logger": TensorBoardLogger("runs", run, ""), "enable_progress_bar": False}
        if ours:
            return Trainer(**settings)
        return lightning.Trainer(**settings, callbacks=ComparableLogs() if name == "Own" else None)

    (first := trainer("first", 3)).fit(model := make(), *loaders, **data)
    first.save_checkpoint("after.ckpt")
    within = first.checkpoint_callback.best_model_path
    first.test(model, *loaders, **data)
    trainer("resumed", 5).fit(make(), *loaders, **data, ckpt_path=within)
    trainer("fresh").test(model, *loaders, **data)
    trainer("within").test(make(), *loaders, **data, ckpt_path=within)
    trainer("after").test(make(), *loaders, **data, ckpt_path="after.ckpt")
    if data:
        trainer("loaded").test(Model.load_from_checkpoint("after.ckpt"), **data)
        assert steps("runs/loaded", f"test/{tag}") == [2]
        assert steps("runs/first", f"val/{tag}") == [0, 1, 2]
    assert steps("runs/first", f"train/{tag}") + steps("runs/resumed", f"train/{tag}") == [0, 1, 2, 3, 4]
    assert [steps(f"runs/{run}", f"test/{tag}") for run in ("first", "fresh", "within", "after")] == [[2]] * 4


def test_a_stream_of_unknown_length_is_listed_without_a_size():
    class Stream(IterableDataset):
        def __iter__(self):
            return iter(LOADER.dataset)

    Trainer(max_epochs=1).fit(Own(), DataLoader(Stream(), batch_size=4))
    assert (row := hparams_tab("runs")["version_0"])["data"] == "Stream"
    assert "size" not in row


def test_any_logger_gets_the_epoch_and_is_left_as_it_was():
    Trainer(max_epochs=3, logger=(logger := CSVLogger("runs"))).fit(FCNN(), digits())
    with Path(logger.log_dir, "metrics.csv").open() as file:
        assert sorted({row["step"] for row in csv.DictReader(file)}) == ["0", "1", "2"]
    assert "log_metrics" not in vars(logger)


@pytest.mark.parametrize("kind", [Trainer, lightning.Trainer])
def test_checkpoints_by_steps_are_named_by_their_steps(kind):
    saver = ModelCheckpoint("saved", every_n_train_steps=3, save_top_k=-1)
    kind(max_epochs=4, callbacks=saver).fit(FCNN(), DigitsDataModule(train_size=100, val_size=9, batch_size=10))
    saved = {path.name: torch.load(path)["global_step"] for path in Path("saved").iterdir()}
    assert saved == {f"epoch={(step - 1) // 10}-step={step}.ckpt": step for step in range(3, 41, 3)}
