"""Commands among the user's own modules, in other locales, and under signals."""

import builtins
import io
import os
import signal
import subprocess
import sys
from pathlib import Path

import jsonargparse.typing
import pandas as pd
import pytest
import yaml
from jsonargparse._common import parsing_settings

from qnbmf.cli import main
from qnbmf.models import NBMF, Model
from qnbmf.predictor import Predictor

CHECKPOINT = "runs/version_0/checkpoints/last.ckpt"
CONFIG = {
    "model": {"class_path": "NBMF", "init_args": {"rank": 2}},
    "data": {"class_path": "TableDataModule", "init_args": {"path": "shop.csv", "ignore": ["größe 茶"]}},
    "trainer": {"max_epochs": 2},
}
OWN = """
import numpy as np
import my_helpers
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
    Path("my_annealers.py").write_text(OWN)
    Path("my_helpers.py").touch()
    monkeypatch.setattr(sys, "path", [folder for folder in sys.path if folder])  # As for the installed command.
    yield
    sys.modules.pop("my_annealers", None)
    sys.modules.pop("my_helpers", None)


def save(name, config):
    Path(name).write_text(yaml.safe_dump(config, allow_unicode=True), "utf-8")


@pytest.mark.parametrize(
    "line",
    [
        "fit --config own.yaml",
        "fit --config fit.yaml --model.annealer=my_annealers.AllOnes",
        "fit --config fit.yaml --model.annealer=annealer.yaml",
        "compare compare.yaml --annealer my_annealers.AllOnes",
    ],
)
def test_a_class_in_the_current_folder_can_be_named(line):
    save("annealer.yaml", {"class_path": "my_annealers.AllOnes"})
    save("own.yaml", CONFIG | {"model": {"class_path": "NBMF", "init_args": {"annealer": "my_annealers.AllOnes"}}})
    main(line.split())
    assert Path("solved").exists()


@pytest.mark.parametrize("naming", ["--config=own.yaml", "--model=my_models.OwnModel", "--config=sub/outer.yaml"])
def test_a_checkpoints_model_is_imported_if_a_config_or_an_option_names_it(naming):
    def forget():  # As a new process would.
        sys.modules.pop("my_models").OwnModel.__name__ = "Forgotten"

    Path("my_models.py").write_text("from qnbmf.models import NBMF\nclass OwnModel(NBMF): pass")
    model = {"class_path": "my_models.OwnModel", "init_args": {"rank": 2}}
    Path("sub").mkdir()
    save("own.yaml", CONFIG | {"model": model})
    save("sub/inner.yaml", model)
    save("sub/outer.yaml", {"model": "inner.yaml"})
    main(["fit", "--config=own.yaml"])
    forget()
    with pytest.raises(SystemExit, match="of that name has been imported"):
        main(predict := ["predict", "shop.csv", "--ckpt_path", CHECKPOINT, "--out=out"])
    main([*predict, naming])
    forget()
    assert len(pd.read_csv("out/codes.csv")) == 9


def test_no_value_but_a_class_path_runs_a_file():
    for name in ("shop", "train", "probe", "optional"):
        Path(f"{name}.py").write_text("open('ran', 'w').close()")
    Path("shop.csv").write_text(Path("shop.csv").read_text("utf-8").replace("größe 茶", "train.Label"))
    data = {"class_path": "TableDataModule", "init_args": {"path": "shop.csv", "ignore": ["train.Label"]}}
    save("fit.yaml", CONFIG | {"data": data})
    save("compare.yaml", CONFIG | {"data": data, "models": {"probe.Model": {}}})

    def look_for_a_package(*_):
        with pytest.raises(ImportError):
            import optional  # noqa: F401

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(NBMF, "on_fit_end", look_for_a_package)
        main(["fit", "--config=fit.yaml", "--data.ignore+=train.Label"])
    main(["predict", "shop.csv", "--ckpt_path", CHECKPOINT, "--out", "probe.Results"])
    main(["compare", "compare.yaml", "--out", "probe.Compared"])
    assert not Path("ran").exists()


def test_a_command_leaves_the_parser_and_the_import_system_as_it_found_them():
    def state():
        return dict(parsing_settings), jsonargparse.typing.Path.read_text, list(sys.path), list(sys.meta_path)

    main(["fit", "--config=fit.yaml"])  # Libraries add finders of their own when they are first imported.
    before = state()
    main(["fit", "--config=fit.yaml", "--model.annealer=my_annealers.AllOnes"])
    assert state() == before
    assert jsonargparse.typing.Path.read_text.__module__.startswith("jsonargparse")


@pytest.mark.parametrize(
    ("given", "expected"), [({}, "10000"), ({"OMP_WAIT_POLICY": "ACTIVE"}, None), ({"GOMP_SPINCOUNT": "7"}, "7")]
)
def test_the_command_shortens_the_threads_spinning_unless_the_user_has_chosen(given, expected):
    program = "import os, qnbmf.cli; qnbmf.cli.main(); print(os.environ.get('GOMP_SPINCOUNT'))"
    environment = {name: value for name, value in os.environ.items() if "OMP_" not in name} | given
    printed = subprocess.check_output([sys.executable, "-c", program, "configs", "mnist_nbmf"], env=environment)
    assert printed.split()[-1].decode() == str(expected)


@pytest.mark.parametrize(("raised", "status"), [(SystemExit(3), 3), (SystemExit(1), 1), (KeyboardInterrupt(), 130)])
@pytest.mark.parametrize("line", ["fit --config fit.yaml", "compare compare.yaml", "factorize shop.csv --rank 2"])
def test_an_exit_within_a_fit_keeps_its_status(line, raised, status, monkeypatch):
    def stop(*_, **__):
        raise raised

    monkeypatch.setattr(Model, "on_train_batch_end", stop)
    with pytest.raises(SystemExit) as stopped:
        main(line.split())
    assert stopped.value.code == status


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
        ("factorize shop.csv --rank 2 --out out", "on_train_batch_end"),
        ("compare compare.yaml --out out", "on_train_batch_end"),
        (f"predict shop.csv --ckpt_path {CHECKPOINT} --out out --accelerator cpu", "on_predict_batch_start"),
        (f"predict shop.csv --ckpt_path {CHECKPOINT} --out out", "predict"),
    ],
)
def test_sigterm_ends_in_status_143_and_no_result(line, hook, monkeypatch):
    if "predict" in line:
        main(["fit", "--config=fit.yaml"])
    monkeypatch.setattr(
        Predictor if hook == "predict" else Model, hook, lambda *_, **__: signal.raise_signal(signal.SIGTERM)
    )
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
    main(["fit", "--config=runs/version_0/config.yaml"])
    assert "größe 茶" in Path("runs/version_1/config.yaml").read_text("utf-8")
    main(["compare", "compare.yaml", "--out=out"])
    assert pd.read_csv("out/results.csv").model.tolist() == ["模型"]
    main(["configs", "./configs/digits.yaml"])
    assert "×".encode() in printed.getvalue()
