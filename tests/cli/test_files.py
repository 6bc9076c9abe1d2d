"""What the commands do to the files in their folders. Each test starts from the results that version 0.1 wrote."""

import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest

from qnbmf.callbacks import PredictionWriter
from qnbmf.cli import main
from qnbmf.output import ResultFolder
from tests.cli.results import read

FACTORIZE = "factorize shop.csv --rank 3 --epochs 1 --out"
COMPARE = "compare compare.yaml --out compared"


@pytest.fixture(autouse=True)
def old_results(clean_surroundings):
    with zipfile.ZipFile(Path(__file__).with_name("results_of_0.1.zip")) as archive:
        archive.extractall()


def qnbmf(line):
    main(line.split())


def snapshot(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()
    }


def test_an_old_result_opens_and_is_replaced_whole_on_request():
    qnbmf("predict shop.csv --ckpt_path classified --out again")
    assert read(Path("again/codes.csv")) == read(Path("classified/codes.csv"))
    with pytest.raises(SystemExit, match="--overwrite"):
        qnbmf(f"{FACTORIZE} classified")
    qnbmf(f"{FACTORIZE} classified --overwrite")
    assert len(read(Path("classified/codes.csv"))[0]) == 4
    assert not {"scores.csv", "held_out.csv", "predictions.csv"} & snapshot("classified").keys()


def test_the_users_files_outlast_every_result_even_if_they_look_like_ours():
    shutil.copy("classified/scores.csv", "factorized")
    Path("factorized/predictions.csv").write_text("day,weather\n")
    theirs = {name: snapshot("factorized")[name] for name in ("scores.csv", "predictions.csv")}
    for _ in range(2):
        qnbmf(f"{FACTORIZE} factorized --overwrite")
        assert theirs.items() < snapshot("factorized").items()
    before = snapshot("factorized")
    with pytest.raises(SystemExit, match=r"predictions\.csv is your own"):
        qnbmf("classify shop.csv --label label --out factorized --overwrite")
    assert snapshot("factorized") == before


def test_a_file_that_the_user_saved_over_an_old_results_is_kept():
    Path("factorized/parts.csv").write_bytes(b"part,price\r\nbolt,3\r\n")
    with pytest.raises(SystemExit, match=r"parts\.csv is your own"):
        qnbmf(f"{FACTORIZE} factorized --overwrite")


def test_an_old_results_files_are_archived_when_they_are_replaced_since_an_edit_cannot_be_told():
    with Path("factorized/codes.csv").open("a") as file:
        file.write("checked by hand\n")
    before = snapshot("factorized")
    for _ in range(2):
        qnbmf(f"{FACTORIZE} factorized --overwrite")
    (path,) = Path("factorized").glob("*.zip")
    with zipfile.ZipFile(path) as archive:
        assert {name: archive.read(name) for name in archive.namelist()} == before


@pytest.mark.parametrize("line", ["predict shop.csv --ckpt_path classified --out", FACTORIZE])
def test_an_edit_is_kept_in_a_result_that_was_copied_without_its_list(line):
    qnbmf(f"{line} new")
    shutil.copytree("new", "copy", ignore=shutil.ignore_patterns(".*"))
    with Path("copy/codes.csv").open("a") as file:
        file.write("checked by hand\n")
    before = snapshot("copy")
    with pytest.raises(SystemExit, match="has no list"):
        qnbmf(f"{line} copy --overwrite")
    assert snapshot("copy") == before


def test_new_predictions_leave_none_of_another_models():
    qnbmf("predict shop.csv --ckpt_path classified --out new")
    qnbmf("predict shop.csv --ckpt_path factorized --out new --overwrite")
    assert snapshot("new").keys() == {"codes.csv", "report.html", ".qnbmf-files.json"}


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("predict new/codes.csv --ckpt_path of_codes --out new", "its input"),
        ("predict bare.csv --ckpt_path of_bare --data.row_names new/codes.csv --out new", "its input"),
        ("factorize shop.csv --row-names factorized/codes.csv --out factorized", "its input"),
        ("classify shop.csv --weights classified/model.ckpt --out classified", "its input"),
        ("predict shop.csv --ckpt_path factorized --out factorized", "its input"),
        ("predict shop.csv --ckpt_path factorized --out classified", "holds a model"),
        ("factorize classified/codes.csv --out classified", "its input"),
        ("factorize shop.csv --out compared", "holds a comparison"),
    ],
)
def test_overwrite_loses_neither_the_input_nor_another_kind_of_result(line, complaint):
    if "new" in line:
        qnbmf("predict shop.csv --ckpt_path classified --out new")
    if "of_bare" in line:  # As many rows as codes.csv has lines.
        np.savetxt("bare.csv", np.random.default_rng(0).random((len(read(Path("new/codes.csv"))), 3)), delimiter=",")
        qnbmf("factorize bare.csv --rank 1 --epochs 1 --out of_bare")
    if "of_codes" in line:
        qnbmf("factorize new/codes.csv --rank 1 --epochs 1 --out of_codes")
    before = snapshot(out := line.split()[-1])
    with pytest.raises(SystemExit, match=complaint):
        qnbmf(f"{line} --overwrite")
    assert snapshot(out) == before


def test_of_two_predictions_at_once_one_is_whole_and_one_is_refused(monkeypatch):
    write = PredictionWriter.on_predict_batch_end

    def write_and_start_another(*arguments):
        write(*arguments)
        monkeypatch.setattr(PredictionWriter, "on_predict_batch_end", write)
        with pytest.raises(SystemExit, match="Another command"):
            qnbmf("predict shop.csv --ckpt_path factorized --out new --overwrite")

    monkeypatch.setattr(PredictionWriter, "on_predict_batch_end", write_and_start_another)
    qnbmf("predict shop.csv --ckpt_path classified --out new")
    assert read(Path("new/codes.csv")) == read(Path("classified/codes.csv"))


def test_what_a_killed_command_left_is_cleared_by_the_next():
    for name in (".qnbmf.partial", ".partial-my_notes"):
        shutil.copytree("predicted", Path("factorized", name))
    qnbmf(f"{FACTORIZE} factorized --overwrite")
    assert [path.name for path in Path("factorized").glob("*partial*")] == [".partial-my_notes"]


def test_a_comparison_keeps_the_users_files_and_its_earlier_runs():
    shutil.copy("compared/figures/time.png", "compared/figures/for_paper.png")
    (stopped := Path("compared/runs/NBMF/seed=1")).mkdir()
    (stopped / "result.json").write_text('{"key": "", "status": "not run"}')
    (stopped / "events.out.tfevents.0").write_text("cut short")
    for folder in Path("compared/runs/NBMF").iterdir():
        (folder / "notes.txt").write_text(folder.name)
    before = snapshot("compared")
    for seeds in ("1", "0 1", "2"):
        qnbmf(f"{COMPARE} --seeds {seeds}")
    after = snapshot("compared")
    assert after["figures/for_paper.png"] == before["figures/for_paper.png"] != after["figures/time.png"]
    assert {b"seed=0", b"seed=1", before["runs/NBMF/seed=0/model.ckpt"]} < {*after.values()}
    assert b"cut short" not in after.values()


def test_a_comparison_outlasts_a_full_disk_and_an_emptied_mark(monkeypatch):
    def fill_the_disk(path, *_):
        path.write_bytes(b"")
        raise OSError("No space left on device")

    before = snapshot("compared")
    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_text", fill_the_disk)
        with pytest.raises(SystemExit, match="No space"):
            qnbmf(COMPARE)
    assert all(snapshot("compared")[name] == before[name] for name in (".comparison.json", "results.csv"))
    Path("compared/.comparison.json").write_bytes(b"")
    qnbmf(COMPARE)
    assert snapshot("compared")[".comparison.json"] == before[".comparison.json"]


def test_a_second_comparison_in_the_same_folder_is_refused():
    with ResultFolder(Path("compared"), "comparison", overwrite=True).writing():
        runs = snapshot("compared/runs")
        with pytest.raises(SystemExit, match="Another command"):
            qnbmf(f"{COMPARE} --seeds 5")
        assert snapshot("compared/runs") == runs
