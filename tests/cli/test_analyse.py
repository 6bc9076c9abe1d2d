import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn import metrics

from qnbmf.cli import main
from qnbmf.models import NBMF, Model
from tests.cli.results import GAPS, IDS, NAMES, PLANTED, SCRIPT, read, result, write_images, write_table


def numbers(path):
    return np.array([line[1:] for line in read(path)[1:]], float)


def snapshot(folder):
    return {path.name: path.read_bytes() for path in folder.glob("[!.]*")}


def test_codes_times_parts_give_the_table_in_its_own_units(tmp_path_factory):
    _, out = result("table", tmp_path_factory)
    tables = {f"{name}.csv" for name in ("codes", "parts", "trust", "fit", "epochs", "ranks")}
    assert set(snapshot(out)) == tables | {"report.html", "model.ckpt", "config.yaml"}
    assert read(out / "codes.csv")[0] == ["id", "part_0", "part_1"]
    assert numbers(out / "codes.csv") @ numbers(out / "parts.csv") == pytest.approx(100 * PLANTED.data, abs=5)


def test_names_and_ids_stay_text_in_the_csv_files(tmp_path_factory):
    _, out = result("table", tmp_path_factory)
    assert [line[0] for line in read(out / "codes.csv")[1:]] == ["007", "'=1+1", *IDS[2:]]
    assert read(out / "parts.csv")[0] == ["part", SCRIPT, "'=SUM(A1)", *NAMES[2:]]


def test_missing_cells_are_guessed(tmp_path_factory):
    lines = read(result("gaps", tmp_path_factory)[1] / "filled.csv")[1:]
    indices = [[IDS.index(name.lstrip("'")), NAMES.index(feature.lstrip("'"))] for name, feature, _ in lines]
    assert indices == np.argwhere(GAPS).tolist()
    assert np.abs([float(line[2]) for line in lines] - 100 * PLANTED.data[GAPS]).mean() < 3


@pytest.mark.parametrize("kind", ["table", "gaps", "groups", "labelled", "patches"])
def test_predict_and_the_config_repeat_the_result(kind, tmp_path_factory):
    source, out = result(kind, tmp_path_factory)
    main(["predict", str(source), "--ckpt_path", str(out), "--out", "new"])
    assert read(Path("new/codes.csv")) == read(out / "codes.csv")
    main(["fit", "--config", str(out / "config.yaml")])
    again = Model.load_from_checkpoint(next(Path().rglob("last.ckpt")))
    assert torch.equal(again.parts, Model.load_from_checkpoint(out / "model.ckpt").parts)


@pytest.mark.parametrize("kind", ["labelled", "patches"])
def test_scores_are_those_of_the_held_out_predictions(kind, tmp_path_factory):
    _, out = result(kind, tmp_path_factory)
    ids, labels, guesses = zip(*read(out / "held_out.csv")[1:], strict=True)
    predictions = {line[0]: line[1] for line in read(out / "predictions.csv")[1:]}
    assert len(ids) == len(predictions) // 4
    assert [predictions[name] for name in ids] == list(guesses)
    header, ours, *baselines = read(out / "scores.csv")
    accuracy = float(ours[header.index("balanced_accuracy")])
    assert accuracy == pytest.approx(metrics.balanced_accuracy_score(labels, guesses), abs=1e-4)
    assert accuracy > 0.9
    assert ours[0] == {"labelled": "TableNBMF", "patches": "PatchNBMF"}[kind]
    boosting = ["Gradient boosting"] if kind == "labelled" else []
    assert [line[0] for line in baselines] == ["Logistic regression", "RBF SVM", *boosting, "FCNN", "Commonest class"]


@pytest.mark.parametrize("seed", range(3))
def test_a_class_of_two_against_198_is_refused(seed):
    rows = [f"{row % 7}.5,{row % 11}.5,{'rare' if row < 2 else 'usual'}" for row in range(200)]
    Path("skewed.csv").write_text("\n".join(["a,b,kind", *rows]))
    with pytest.raises(SystemExit, match=r'"rare" has . to train on and . held out'):
        main(["classify", "skewed.csv", "--label", "kind", "--seed", str(seed)])


def test_a_folder_called_val_is_held_out_if_none_is_called_test(monkeypatch, capsys):
    monkeypatch.setattr("qnbmf.workflows.baselines._NETWORK_STEPS", 1)
    write_images(Path("scans/train"), 12)
    write_images(Path("scans/val"), 6)
    main(["classify", "scans", "--rank", "4", "--epochs", "1"])
    assert [line[0].split("/")[0] for line in read(Path("runs/scans-classify/held_out.csv"))[1:]] == ["val"] * 6
    header, ours = read(Path("runs/scans-classify/scores.csv"))[:2]
    printed = next(line for line in capsys.readouterr().out.splitlines() if line.startswith("PatchNBMF"))
    assert printed.split()[-2] == f"{float(ours[header.index('accuracy')]):.1%}"


def test_an_earlier_result_survives_a_refusal_and_an_interruption(tmp_path_factory, monkeypatch):
    source, out = result("gaps", tmp_path_factory)
    before = snapshot(out := shutil.copytree(out, Path("out")))
    arguments = ["factorize", str(source), "--out", "out", "--rank", "3"]
    with pytest.raises(SystemExit, match="--overwrite"):
        main(arguments)

    def interrupt(model):
        raise KeyboardInterrupt

    monkeypatch.setattr(NBMF, "update", interrupt)
    with pytest.raises(SystemExit, match="130"):
        main([*arguments, "--overwrite"])
    assert snapshot(out) == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("factorize sales.csv --rank 0", "--rank must be at least 1"),
        ("factorize sales.csv --rank 5000", "from 1 to 1024.* not 5000"),
        ("factorize sales.csv --out sales.csv", "is a file"),
        ("factorize absent.csv", "no file or folder absent.csv"),
        ("classify sales.csv", "no labels.*--label"),
        ("classify sales.csv --label Milk", "look like IDs or amounts"),
        ("classify sales.csv --label kind --scale log", "Leave out --scale log"),
        ("classify sales.csv --label kind --test-size 0", "No labelled sample is held out"),
    ],
)
def test_a_mistake_is_explained_and_leaves_nothing_behind(arguments, message, tmp_path):
    write_table(Path("sales.csv"), labelled="kind" in arguments)
    with pytest.raises(SystemExit, match=message):
        main(arguments.split())
    assert [path.name for path in tmp_path.iterdir()] == ["sales.csv"]


@pytest.mark.parametrize("text", ["a,b\n0,0\n0,0\n", "a,b\n1.5,3\n", "a\n1.5\n2.5\n", "a,b\n1.5,\n2.5,3.5\n,1.5\n"])
def test_the_smallest_tables_get_a_report(text):
    Path("tiny.csv").write_text(text)
    main(["factorize", "tiny.csv", "--rank", "3", "--epochs", "1", "--out", "out"])
    assert len(read(Path("out/codes.csv"))) == text.count("\n")
    assert ">nan" not in Path("out/report.html").read_text("utf-8")


def test_help_imports_nothing_heavy():
    script = "import sys, qnbmf.cli.analyse as cli; cli._parser('classify'); print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
