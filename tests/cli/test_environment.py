"""Commands among the user's own modules, in other locales, and under signals."""

import builtins
import io
import signal
import sys
from pathlib import Path

import pandas as pd
import pytest
import yaml

from qnbmf.cli import main
from qnbmf.models import NBMF

CHECKPOINT = "lightning_logs/version_0/checkpoints/last.ckpt"
CONFIG = {
    "model": {"class_path": "NBMF", "init_args": {"rank": 2}},
    "data": {"class_path": "TableDataModule", "init_args": {"path": "shop.csv", "ignore": ["größe 茶"]}},
    "trainer": {"max_epochs": 2},
}
OWN = """
import numpy as np
from qnbmf.annealers import Annealer
from qnbmf.qubo import Solution

class AllOnes(Annealer):
    def solve(self, batch):
        open("solved", "w").close()
        return Solution.of(batch, np.ones((len(batch), batch.rank)))
"""


@pytest.fixture(autouse=True)
def shop(clean_surroundings, monkeypatch):
    rows = "".join(f"{row / 2},{row % 3}.5,{row * row}.5\n" for row in range(9))
    Path("shop.csv").write_text(f"milk,tea,größe 茶\n{rows}", "utf-8")
    save("fit.yaml", CONFIG)
    save("compare.yaml", CONFIG | {"models": {"模型": {}}, "figures": {"none": {"x": "model", "y": "none"}}})
    monkeypatch.setattr(sys, "path", [folder for folder in sys.path if folder])  # As for the installed command.
    yield
    sys.modules.pop("my_annealers", None)


def save(name, config):
    Path(name).write_text(yaml.safe_dump(config, allow_unicode=True), "utf-8")


@pytest.mark.parametrize(
    "line",
    [
        "fit --config own.yaml",
        "fit --config fit.yaml --model.annealer=my_annealers.AllOnes",
        "compare compare.yaml --annealer my_annealers.AllOnes",
    ],
)
def test_a_class_in_the_current_folder_can_be_named(line):
    Path("my_annealers.py").write_text(OWN)
    save("own.yaml", CONFIG | {"model": {"class_path": "NBMF", "init_args": {"annealer": "my_annealers.AllOnes"}}})
    main(line.split())
    assert Path("solved").exists()


def test_a_module_that_no_class_is_named_in_does_not_run():
    for name in ("shop", "remark"):
        Path(f"{name}.py").write_text("raise RuntimeError")
    Path("more.yaml").write_text("seed_everything: 1  # Not remark.Mine\n")
    main(["fit", "--config=fit.yaml", "--config=more.yaml"])
    assert not {"shop", "remark"} & sys.modules.keys()


def test_predict_says_when_it_uses_another_annealer_than_training_did(capsys):
    main(["fit", "--config=fit.yaml", "--model.annealer=SimulatedAnnealer"])
    main(predict := ["predict", "shop.csv", "--ckpt_path", CHECKPOINT])
    assert "trained with SimulatedAnnealer, and now uses AutoAnnealer" in capsys.readouterr().err
    main([*predict, "--model.annealer=SimulatedAnnealer"])
    assert "trained with" not in capsys.readouterr().err


@pytest.mark.parametrize(
    ("line", "hook"),
    [
        ("fit --config fit.yaml", "on_train_batch_end"),
        ("compare compare.yaml --out out", "on_train_batch_end"),
        (f"predict shop.csv --ckpt_path {CHECKPOINT} --out out", "on_predict_batch_start"),
    ],
)
def test_sigterm_ends_in_status_143_and_no_result(line, hook, monkeypatch):
    if "predict" in line:
        main(["fit", "--config=fit.yaml"])
    monkeypatch.setattr(NBMF, hook, lambda *_, **__: signal.raise_signal(signal.SIGTERM))
    with pytest.raises(SystemExit) as stop:
        main(line.split())
    assert stop.value.code == 143
    assert not list(Path("out").rglob("*.csv"))


@pytest.mark.parametrize("code_page", ["cp1252", "cp932"])
def test_configs_and_results_are_utf_8_in_any_locale(code_page, monkeypatch):
    real_open = io.open

    def open_in_locale(file, mode="r", buffering=-1, encoding=None, *others, **settings):
        encoding = code_page if "b" not in mode and encoding in (None, "locale") else encoding
        return real_open(file, mode, buffering, encoding, *others, **settings)

    monkeypatch.setattr(builtins, "open", open_in_locale)
    monkeypatch.setattr(io, "open", open_in_locale)
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(printed := io.BytesIO(), code_page, write_through=True))
    save("data.yaml", CONFIG["data"])
    main(["fit", "--config=fit.yaml", "--data=data.yaml"])
    main(["fit", "--config=lightning_logs/version_0/config.yaml"])
    assert "größe 茶" in Path("lightning_logs/version_1/config.yaml").read_text("utf-8")
    main(["compare", "compare.yaml", "--out=out"])
    assert pd.read_csv("out/results.csv").model.tolist() == ["模型"]
    main(["configs", "./configs/digits.yaml"])
    assert "×".encode() in printed.getvalue()
