import importlib
import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from sklearn.cluster import KMeans
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import adjusted_rand_score, log_loss
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from qnbmf.cli import main
from qnbmf.datamodules import IrisDataModule
from qnbmf.models import FCNN, Model
from qnbmf.training import silent_trainer

CONFIG = {
    "seeds": [0, 1],
    "data": "IrisDataModule",
    "trainer": {"max_epochs": 2},
    "model": {"class_path": "NBMFClassifier", "init_args": {"rank": 4, "steps": 5}},
    "models": {"NBMF": {}},
    "figures": {"time": {"x": "model", "y": "seconds"}},
}
# Classes that a config names must be importable, in other processes too.
HELPERS = '''
import dataclasses, functools, os
import numpy as np
from lightning.pytorch import Callback
from qnbmf.annealers import Annealer
from qnbmf.qubo import Solution
from qnbmf.spending import Cost, Meter

class Trouble(Callback):
    def __init__(self, kind: str):
        self.kind = kind
    def on_train_epoch_end(self, trainer, model):
        if self.kind == "crash":
            os._exit(9)
        if os.path.exists("trouble"):
            raise KeyboardInterrupt if self.kind == "interrupt" else RuntimeError("<b>no luck</b>")

@dataclasses.dataclass(frozen=True)
class Paid(Annealer):
    """A second for each QUBO."""
    budget: float = 10_000
    dry_run: bool = False
    @functools.cached_property
    def meter(self):
        return Meter("the test service", "QUBOs", self.budget, self.dry_run)
    def cost(self, rows, rank):
        return Cost(rows, 1, rows)
    def solve(self, batch):
        with self.meter.call(self.cost(len(batch), batch.rank)), open("bought", "a") as file:
            file.write("x" * len(batch))
        return Solution.of(batch, np.ones(batch.correlation.shape), totals={"calls": 1})
'''


@pytest.fixture(autouse=True)
def helpers(tmp_path, monkeypatch):
    (tmp_path / "compare_helpers.py").write_text(HELPERS)
    monkeypatch.syspath_prepend(tmp_path)
    importlib.import_module("compare_helpers")  # A parse that an earlier test left in the cache would not import it.
    yield
    sys.modules.pop("compare_helpers", None)


def compare(*options, out="out", **changes):
    Path("config.yaml").write_text(yaml.safe_dump(CONFIG | changes, sort_keys=False))
    main(["compare", "config.yaml", "--out", out, *options])
    return results(out)


def results(out="out"):
    return pd.read_csv(f"{out}/results.csv") if Path(out).exists() else None


def trouble(kind):
    return {"trainer.callbacks": [{"class_path": "compare_helpers.Trouble", "init_args": {"kind": kind}}]}


def test_results_are_those_of_plain_fits_on_the_same_splits(capsys):
    models = {
        "FCNN": {"model": "FCNN", "model.hidden": ["$width"]},
        "logistic": {"model": "sklearn.linear_model.LogisticRegression", "model.max_iter": 500},
        "KMeans": {"model": [{"class_path": "sklearn.cluster.KMeans", "init_args": {"n_clusters": 3}}]},
    }
    table = compare(models=models, vary={"width": [3, 9]}, figures=None)
    assert table.model.tolist() == ["FCNN"] * 4 + ["logistic"] * 2 + ["KMeans"] * 2
    assert table.groupby("seed").splits.nunique().tolist() == [1, 1]
    assert table.splits.nunique() == 2

    data, model, trainer = IrisDataModule(seed=1), FCNN([9], seed=1), silent_trainer(max_epochs=2)
    trainer.fit(model, datamodule=data)
    fcnn, logistic, kmeans = (table.iloc[row] for row in (3, 5, 7))
    assert fcnn["test/cross_entropy"] == pytest.approx(
        trainer.test(model, data, verbose=False)[0]["test/cross_entropy"]
    )
    (x, y), (new, truth) = ([values.numpy() for values in data.splits[name][:]] for name in ("train", "test"))
    peer = LogisticRegression(max_iter=500).fit(x, y)
    assert logistic["test/accuracy"] == pytest.approx(peer.score(new, truth))
    assert logistic["test/cross_entropy"] == pytest.approx(log_loss(truth, peer.predict_proba(new)), rel=0.01)
    assert kmeans["test/ari"] == pytest.approx(
        adjusted_rand_score(truth, KMeans(3, random_state=1).fit(x).predict(new))
    )

    summary, pair = pd.read_csv("out/summary.csv").iloc[1], table["test/cross_entropy"][2:4].to_numpy()
    assert summary["test/cross_entropy mean"] == pytest.approx(pair.mean())
    assert summary["test/cross_entropy std"] == pytest.approx(abs(pair[0] - pair[1]) / 2**0.5)
    assert (
        Path("out/report.html").read_text().count('class="plot"') == len(list(Path("out/figures").glob("*.pdf"))) == 3
    )

    # The run's own files.
    folder = Path("out/runs/FCNN/width=9/seed=1")
    events = EventAccumulator(str(folder)).Reload()
    assert [event.step for event in events.Scalars("val/accuracy")] == [0, 1]
    assert b"width" in events.PluginTagToContent("hparams")["_hparams_/session_start_info"]
    assert Model.load_from_checkpoint(folder / "model.ckpt").layers[0].weight.equal(model.layers[0].weight)
    capsys.readouterr()
    main(["fit", "--config", str(folder / "config.yaml")])
    assert f"{fcnn['val/cross_entropy']:.4f}" in capsys.readouterr().out


def test_watching_the_test_set_changes_nothing_and_matches_shorter_fits():
    models = {
        "NBMF": {},
        "FCNN": {"model": "FCNN"},
        "read-out": {
            "model": "ClasswiseNBMF",
            "model.rank": 3,
            "trainer.check_val_every_n_epoch": 9,
        },
    }
    watched = compare("--trainer.max_epochs=3", models=models, seeds=[0], test_every_epoch=True)
    history = pd.read_csv("out/history.csv")
    for epochs in (1, 3):
        plain = compare("--trainer.max_epochs", str(epochs), models=models, seeds=[0], out=f"plain{epochs}")
        for name in ("test/cross_entropy", "val/cross_entropy"):
            np.testing.assert_allclose(history[history.epoch == epochs][name], plain[name], rtol=1e-6)
    np.testing.assert_allclose(watched["test/cross_entropy"], plain["test/cross_entropy"])
    best = history.groupby("model", sort=False)["test/accuracy"].max()
    np.testing.assert_allclose(watched["best_epoch/test/accuracy"], best, rtol=1e-6)


def test_a_failed_run_is_shown_and_tried_again_while_the_rest_are_kept():
    models = {"=unlucky": trouble("error"), "NBMF": {}}
    Path("trouble").touch()
    with pytest.raises(SystemExit, match="2 of 3 runs failed"):
        compare(models=models | {"typo": {"model.rnk": 2}}, seeds=[0])
    first = results()
    assert first.status.tolist() == ["failed", "done", "failed"]
    assert first.model[0] == "'=unlucky"
    assert "'rnk'" in first.error[2]
    assert "&lt;b&gt;no luck" in Path("out/report.html").read_text()
    Path("trouble").unlink()
    second = compare(models=models, seeds=[0])
    assert second.status.tolist() == ["done", "done"]
    assert second.seconds[1] == first.seconds[1]


def test_an_interrupted_comparison_continues(capsys):
    models = {"NBMF": {}, "stopped": trouble("interrupt")}
    Path("trouble").touch()
    with pytest.raises(SystemExit, match="130"):
        compare(models=models)
    Path("trouble").unlink()
    table = compare(models=models)
    assert "3 to do, 1 finished earlier" in capsys.readouterr().err
    assert table["test/rmse"][:2].tolist() == table["test/rmse"][2:].tolist()
    assert len(EventAccumulator("out/runs/stopped/seed=0").Reload().Scalars("val/accuracy")) == 2  # None are left over.


def test_changed_settings_or_data_never_reuse_a_result_and_lose_none():
    np.save("x.npy", np.random.default_rng(0).random((30, 5)))
    fixed = {"data": {"class_path": "NumpyDataModule", "init_args": {"path": "x.npy"}}, "model": "NBMF", "seeds": [0]}
    first = compare("--model.rank=2", **fixed)
    other = compare("--model.rank=4", **fixed, models={"renamed": {}})
    assert other["train/rmse"][0] < first["train/rmse"][0]
    assert [path.name for path in Path("out/runs").iterdir()] == ["renamed"]
    assert compare("--model.rank=2", **fixed).equals(first)  # Its time too, so it was not run again.
    np.save("x.npy", 10 * np.load("x.npy"))
    assert compare("--model.rank=2", **fixed)["train/rmse"][0] > 5 * first["train/rmse"][0]
    assert len(list(Path("out/earlier").iterdir())) == 2


def test_a_run_that_was_stored_without_a_clock_is_kept_and_claims_no_wall_time(capsys):
    models = {"a": {"model.annealer": {"class_path": "Recorded", "init_args": {"annealer": "GreedyAnnealer"}}}}
    assert compare(models=models, seeds=[0]).clock.tolist() == ["wall"]
    stored = Path("out/runs/a/seed=0/result.json")
    stored.write_text(stored.read_text().replace(', "clock": "wall"', ""))
    assert compare(models=models, seeds=[0]).clock.tolist() == ["reported"]
    assert "0 to do, 1 finished earlier" in capsys.readouterr().err


def test_a_run_is_not_reused_once_the_code_of_its_own_class_has_changed(capsys):
    for code, to_do in [(HELPERS, 2), (HELPERS, 0), (HELPERS.replace("no luck", "bad luck"), 1)]:
        Path("compare_helpers.py").write_text(code)
        compare(models={"NBMF": {}, "own": trouble("error")}, seeds=[0])
        assert f"{to_do} to do" in capsys.readouterr().err


def test_processes_give_the_same_results_and_outlive_one_that_dies():
    alone = compare(out="alone", seeds=[0])
    with pytest.raises(SystemExit, match="1 of 2 runs failed"):
        compare("--jobs", "2", models={"crash": trouble("crash"), "NBMF": {}}, seeds=[0])
    shared = results()
    assert shared["test/rmse"][1] == alone["test/rmse"][0]
    assert "process died" in shared.error[0]


PAID = {"models": {"paid": {"model.annealer": "compare_helpers.Paid"}}, "test_every_epoch": True}
EACH = 2 * (90 + 30 + 30) + 30  # Two epochs over all three splits, and the final test.


@pytest.mark.parametrize("own", [False, True])
def test_a_dry_run_counts_all_runs_and_does_nothing(capsys, own):
    models = {"free": {}, "paid": {"model.annealer": "compare_helpers.Paid", "model.annealer.dry_run": own}}
    compare(*([] if own else ["--dry_run"]), **PAID | {"models": models})
    assert f"{2 * EACH} QUBOs in      14 calls" in capsys.readouterr().err
    assert not Path("out").exists()
    assert not Path("bought").exists()


def test_one_budget_covers_all_runs_and_can_be_raised():
    with pytest.raises(SystemExit, match="1 of 2 runs failed"):
        compare("--budget", str(EACH + 50), "--jobs=2", **PAID)
    assert "budget" in results().error[1]
    assert len(Path("bought").read_text()) == EACH
    table = compare("--model.annealer.budget", str(2 * EACH), **PAID)
    assert len(Path("bought").read_text()) == 2 * EACH
    assert table["total/annealer/calls"].tolist() == [5, 5]


def test_a_mock_is_marked_and_its_made_up_times_are_left_out():
    sampler = {"class_path": "dwave.system.testing.MockDWaveSampler", "init_args": {"topology_shape": [3]}}
    line = {"model.annealer": "DWaveAnnealer", "model.annealer.sampler": sampler, "model.annealer.reads": 2}
    table = compare("--small", models={"QPU": line})
    assert table.model.tolist() == ["QPU (mock)"]
    assert table["total/annealer/calls"][0] > 0
    for file in ("results.csv", "history.csv"):
        assert not re.search("(anneal|access)_seconds", Path("out", file).read_text())


def test_options_and_extends_choose_the_runs():
    Path("base.yaml").write_text(yaml.safe_dump(CONFIG | {"models": {"a": {"model.rank": "$k"}, "b": {}, "c": {}}}))
    options = ["--small", "--seeds", "7", "8", "--vary", "k=3,5", "--annealer", "ExactSolver", "--models", "a"]
    table = compare(
        *options,
        extends="base.yaml",
        models={"b": False, "c": {"model.steps": "$n"}},
        vary={"k": [2], "n": [1]},
        trainer={},
    )
    assert table[["model", "seed"]].to_numpy().tolist() == [["a", 7], ["ExactSolver", 7]]
    assert table.k[0] == 3
    assert pd.read_csv("out/history.csv").epoch.max() == 2
    assert "ExactSolver" in Path("out", table.folder[1], "config.yaml").read_text()


@pytest.mark.parametrize(
    ("options", "changes", "complaint"),
    [
        ([], {"extends": "config.yaml"}, "extends itself"),
        (["--models", "FCNN"], {}, "no 'FCNN'. It has: NBMF"),
        (["--out", "."], {}, "not a comparison"),
        (["--model.annealer.sampler.token=abc"], {}, "hold a token"),
        (["--jobs=0"], {}, "jobs must be at least 1"),
        ([], {"figures": {"a": {"x": "rank", "y": "seconds"}}}, "x must be one of"),
        ([], {"models": {"a": {}, "A": {}}}, "only in case"),
        ([], {"models": {"a": {"model": "pathlib.Path"}}}, "No run can start"),
        (["--data.train_size", "500"], {}, "No run can start"),
    ],
)
def test_mistakes_end_in_a_message_before_anything_is_written(options, changes, complaint):
    with pytest.raises(SystemExit, match=complaint):
        compare(*options, **changes)
    assert not Path("out").exists()
