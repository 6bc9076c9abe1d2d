import json
import shutil
from pathlib import Path

import platformdirs
import pytest

from qnbmf.records import Record
from qnbmf.spending import AnswerCache
from tests.spending.format_1 import PURCHASES

STORED = Path(__file__).with_name("format_1_cache")
ANSWERS = json.loads((STORED / "answers.json").read_text("utf-8"))


@pytest.fixture(autouse=True)
def no_ibm(monkeypatch):
    monkeypatch.setattr("qnbmf.quantum.ibm.runtime.connection", lambda device: pytest.fail("It asked the service."))


@pytest.mark.parametrize("name", PURCHASES)
def test_a_cache_of_format_1_still_answers_and_is_left_as_it_is(name):
    shutil.copytree(STORED, "kept")
    assert PURCHASES[name](cache="kept", budget=0) == ANSWERS[name]
    assert Path("kept/answers-v1.sqlite").read_bytes() == (STORED / "answers-v1.sqlite").read_bytes()


def test_it_is_found_where_the_system_has_another_folder_for_caches(monkeypatch, tmp_path):
    monkeypatch.delenv("XDG_CACHE_HOME")
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setattr(platformdirs, "user_cache_path", lambda name, **_: tmp_path / "Library" / "Caches" / name)
    shutil.copytree(STORED, tmp_path / ".cache" / "qnbmf")
    assert PURCHASES["forward"](budget=0) == ANSWERS["forward"]
    assert AnswerCache().path == tmp_path / "Library/Caches/qnbmf/answers-v2.sqlite"
    assert Record("calls.sqlite").problems.reads.tolist() == [0, 0, 0]  # That format kept only the best code.
