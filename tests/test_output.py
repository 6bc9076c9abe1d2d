"""Files and results that appear whole or not at all, and never at the cost of a file of the user's."""

import errno
import hashlib
import json
import shutil
import signal
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from qnbmf.errors import InputError
from qnbmf.output import ResultFolder, replacing
from qnbmf.output.manifest import MANIFEST

OUT = Path("out")
EARLIER = {"model.ckpt": "old", "codes.csv": "old", "figures/a.png": "old"}
NEW = {"model.ckpt": "new", "codes.csv": "new"}


def contents(folder=OUT):
    paths = (path for path in folder.rglob("*") if path.is_file() and path.name != MANIFEST)
    return {path.relative_to(folder).as_posix(): path.read_text() for path in paths}


def fill(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def publish(files, folder=OUT, kind="model", meanwhile=lambda: None, **settings):
    with ResultFolder(folder, kind, **{"overwrite": True} | settings).writing() as stage:
        fill(stage, files)
        meanwhile()


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    (path := tmp_path / "notes.json").write_text("old")

    def write_half():
        with replacing(path) as partial:
            partial.write_text("ne")
            raise OSError("No space left on device")

    with pytest.raises(OSError, match="No space"):
        write_half()
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"notes.json": "old"}


def test_two_writers_at_once_each_leave_a_whole_file(tmp_path):
    path = tmp_path / "new" / "notes.json"
    with replacing(path) as slow:
        slow.write_text("slow")
        with replacing(path) as fast:
            fast.write_text("fast")
        assert path.read_text() == "fast"
    assert {file.name: file.read_text() for file in path.parent.iterdir()} == {"notes.json": "slow"}


@given(st.lists(st.tuples(st.booleans(), st.sets(st.sampled_from(["a.csv", "b.csv", "c/d.png"]))), max_size=6))
def test_a_folder_holds_the_last_result_and_every_file_that_the_user_wrote(turns):
    folder, ours, theirs = Path(tempfile.mkdtemp(dir=".")), {}, {}
    for turn, (by_user, names) in enumerate(turns):
        files = dict.fromkeys(names, f"turn {turn}")
        if by_user:
            fill(folder, files)
            theirs |= files
        elif names & theirs.keys():
            with pytest.raises(InputError, match="your own or edited"):
                publish(files, folder)
        else:
            publish(files, folder)
            ours = files
        assert contents(folder) == ours | theirs


@pytest.mark.parametrize("moves", range(7))
def test_an_interruption_or_a_kill_between_any_two_moves_mixes_nothing(monkeypatch, moves):
    publish(EARLIER)
    replace, calls = Path.replace, iter(range(99))

    def interrupted(path, target):
        if next(calls) == moves:
            shutil.copytree(OUT, "killed")  # What a kill would leave, with no chance to put anything back.
            raise KeyboardInterrupt
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        publish(NEW)
    assert contents() == EARLIER
    left = contents(Path("killed"))
    assert len({left[name] for name in EARLIER if name in left}) <= 1
    publish({"model.ckpt": "next"}, Path("killed"))
    assert contents(Path("killed")) == {"model.ckpt": "next"}


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
@pytest.mark.parametrize("moves", range(-1, 7))
def test_a_signal_during_the_work_or_after_any_move_leaves_the_folder_as_it_was(monkeypatch, name, moves):
    publish(EARLIER)
    before = {path: path.is_file() and path.read_bytes() for path in OUT.rglob("*")}
    replace, calls, number = Path.replace, iter(range(-1, 99)), getattr(signal, name)

    def signal_if_due():
        if next(calls) >= moves:  # And again at each move that puts a file back.
            assert signal.getsignal(number) is not signal.SIG_DFL
            signal.raise_signal(number)

    monkeypatch.setattr(Path, "replace", lambda path, target: (replace(path, target), signal_if_due()))
    handler = signal.signal(number, signal.SIG_DFL)
    with pytest.raises(SystemExit) as stop:
        publish({"model.ckpt": "new", "tables/codes.csv": "new"}, meanwhile=signal_if_due)
    assert signal.signal(number, handler) is signal.SIG_DFL
    assert stop.value.code == 128 + number
    assert {path: path.is_file() and path.read_bytes() for path in OUT.rglob("*")} == before


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP])
def test_a_file_system_without_locks_takes_one_writer_at_a_time(monkeypatch, code):
    def refuse(*_):
        raise OSError(code, "No locks available")

    def intrude():
        with pytest.raises(InputError, match="Another command"):
            publish(EARLIER)

    monkeypatch.setattr("fcntl.flock", refuse)
    publish(EARLIER)
    publish(NEW, meanwhile=intrude)
    assert contents() == NEW


def test_a_failure_leaves_no_new_folder():
    with pytest.raises(ZeroDivisionError):
        publish(NEW, meanwhile=lambda: 1 / 0)
    assert not OUT.exists()


def test_a_second_writer_is_refused_and_disturbs_nothing():
    def intrude():
        with pytest.raises(InputError, match="Another command"):
            publish(EARLIER)

    publish(NEW, meanwhile=intrude)
    assert contents() == NEW


def test_a_file_that_the_user_saved_meanwhile_is_not_replaced():
    with pytest.raises(InputError, match="your own"):
        publish(NEW, meanwhile=lambda: fill(OUT, {"codes.csv": "mine"}))
    assert contents() == {"codes.csv": "mine"}


@pytest.mark.parametrize("source", ["out/codes.csv", "out/figures", "out/figures/../model.ckpt"])
def test_the_input_is_never_replaced_or_removed(source):
    publish(EARLIER)
    with pytest.raises(InputError, match="would replace its input"):
        publish({"other.csv": "new"}, inputs=[source])
    with pytest.raises(InputError, match="would replace its input"):
        publish({"other.csv": "new"}, inputs=[{"rank": 3, "texts": ["x" * 5000, "\0", "~x"], "files": [Path(source)]}])
    publish(NEW, inputs=["."])  # A folder of images may hold the result.


def test_a_list_of_files_from_elsewhere_reaches_nothing_outside_its_folder():
    fill(Path(), {"thesis.tex": "mine"})
    files = [[name, hashlib.sha256(b"mine").hexdigest()] for name in ("../thesis.tex", str(Path.cwd() / "thesis.tex"))]
    fill(OUT, {MANIFEST: json.dumps({"format": 1, "kind": "model", "files": files})})
    publish(NEW)
    assert Path("thesis.tex").read_text() == "mine"


@pytest.mark.parametrize(("text", "complaint"), [('{"format": 2}', "Upgrade qnbmf"), ("[", "damaged")])
def test_a_list_of_files_that_cannot_be_read_is_named(text, complaint):
    fill(OUT, {MANIFEST: text})
    with pytest.raises(InputError, match=complaint):
        publish(NEW)
