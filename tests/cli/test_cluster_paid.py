"""`qnbmf cluster` through IBM's SDK, against a server on this machine."""

from pathlib import Path

import pandas as pd
import pytest

from qnbmf.cli import main
from qnbmf.spending import forget_spending
from tests.quantum.test_ibm import DEVICE, service  # noqa: F401


def cluster(options):
    forget_spending()
    backend = f"--backend IBMDevice --backend.device {DEVICE} --backend.shots 200"
    main(f"cluster points.csv --clusters 2 --epochs 2 --out out {backend} {options}".split())


def test_jobs_are_announced_kept_within_the_budget_bought_once_and_recorded(service, capsys):  # noqa: F811
    Path("points.csv").write_text("x,y\n0.1,0.2\n0.3,0.1\n0.2,0.4\n5.1,6.2\n5.3,6.1\n5.2,6.4\n")
    cluster("--backend.dry_run true")
    assert f"{6 * 2 * 2} circuits in       2 calls" in capsys.readouterr().err
    assert not service.submissions

    with pytest.raises(SystemExit, match=r"used up.* --backend\.budget"):
        cluster("--backend.budget 3")
    assert service.submissions == 1
    assert "--ckpt_path" not in capsys.readouterr().err  # This command has no such option.
    assert not Path("out").exists()

    cluster("--backend.budget 30")
    assert service.submissions <= 3  # Two steps and the assignment, of which the first step was bought before.
    assert pd.read_csv("out/clusters.csv").cluster.tolist() in ([0, 0, 0, 1, 1, 1], [1, 1, 1, 0, 0, 0])
    assert [path.parent.name for path in Path().glob("[!.]*/*.sqlite")] == ["out"]
    assert not list(Path().glob("*.sqlite"))

    main(["predict", "points.csv", "--ckpt_path", "out", "--out", "new"])
    assert "trained with IBMDevice, and now uses Exact" in capsys.readouterr().err
    device = f"--model.backend IBMDevice --model.backend.device {DEVICE} --model.backend.shots 100"
    main(f"predict points.csv --ckpt_path out --out paid {device} --model.backend.budget 30".split())
    assert sorted(path.name for path in Path("paid").glob("[!.]*")) == [
        "fit.csv",
        "predictions.csv",
        "record.sqlite",
        "report.html",
    ]
