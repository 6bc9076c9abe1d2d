"""Files that appear whole or not at all."""

import pytest

from qnbmf.output import replacing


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
