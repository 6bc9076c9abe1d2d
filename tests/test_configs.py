"""Every bundled config runs, at a small size."""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

from qnbmf.cli import main
from tests.annealers.test_paid_runs import services  # noqa: F401
from tests.example_data import example_data  # noqa: F401

pytestmark = pytest.mark.usefixtures("example_data")
CONFIGS = Path(__file__).parents[1] / "qnbmf" / "configs"
SMALL_FIT = ["--trainer.max_epochs", "1", "--data.train_size", "40"]


def is_comparison(text):
    return bool({"models", "extends"} & yaml.safe_load(text).keys())


@pytest.mark.parametrize("path", sorted(CONFIGS.rglob("*.yaml")), ids=lambda path: str(path.relative_to(CONFIGS)))
def test_config_runs(path, capsys, request):
    text = path.read_text("utf-8")
    assert text.startswith("# "), "`qnbmf configs` shows the first line as a summary."
    for command in re.findall(r"^# First run: qnbmf (.*)", text, re.MULTILINE):
        main([*shlex.split(command), *SMALL_FIT])
    capsys.readouterr()
    if "annealers" in yaml.safe_load(text):
        main(["benchmark", str(path), "--small", "--out", "out"])
        assert set(pd.read_csv("out/summary.csv").annealer) == yaml.safe_load(text)["annealers"].keys()
    elif is_comparison(text):
        main(["compare", str(path), "--small", "--out", "out"])
        assert set(pd.read_csv("out/results.csv").status) == {"done"}
        assert "is not drawn" not in capsys.readouterr().err
        assert list(Path("out/figures").glob("*.png"))
    else:
        if paid := "Paid:" in text.partition("\n")[0]:
            request.getfixturevalue("services")  # Stand-ins on this machine, which take only small QUBOs.
        main(["fit", "--config", str(path), *SMALL_FIT, *["--model.rank=6"] * paid])
        printed = dict(line.split(maxsplit=1) for line in capsys.readouterr().out.splitlines() if " " in line)
        assert Path(printed["checkpoint"]).is_file()
        metrics = [float(value) for name, value in printed.items() if name.startswith("train/")]
        assert metrics
        assert np.isfinite(metrics).all()
