import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from qnbmf.datamodules import ArrayDataModule, TableDataModule
from qnbmf.datamodules.samples import Samples
from qnbmf.datamodules.splitting import take
from qnbmf.errors import InputError
from tests.datamodules.pictures import opened, save_distinct


@given(st.lists(st.integers(5, 40), min_size=1, max_size=4), st.floats(0, 0.4), st.floats(0, 0.4), st.integers(0, 99))
def test_splits_cover_the_data_once_with_the_classes_in_proportion(sizes, val, test, seed):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    datamodule = ArrayDataModule(np.arange(len(labels))[:, None], labels, val_size=val, test_size=test, seed=seed)
    datamodule.setup()
    rows = [datamodule.splits[name][:][0].long().ravel().numpy() for name in ("train", "val", "test")]
    assert sorted(np.concatenate(rows)) == list(range(len(labels)))
    counts = np.bincount(labels[rows[2]], minlength=len(sizes))
    np.testing.assert_allclose(counts, np.array(sizes) * len(rows[2]) / len(labels), atol=1.5)


@given(st.lists(st.integers(1, 6), min_size=2, max_size=30), st.floats(0.1, 0.9), st.integers(0, 99))
def test_a_group_is_never_parted(sizes, fraction, seed):
    groups, rng = np.repeat(np.arange(len(sizes)), sizes), np.random.default_rng(seed)
    samples = Samples(groups[:, None], rng.integers(3, size=len(groups)), groups=groups)
    count = int(np.clip(fraction * len(groups), 1, len(groups) - 1))
    taken, rest = take(samples, count, rng, "test_size")
    assert not set(groups[taken.indices]) & set(groups[rest.indices])
    assert 0 < len(taken) == len(groups) - len(rest) < len(groups)
    assert abs(len(taken) - count) < max(sizes)


def test_a_table_splits_by_its_group_column():
    Path("t.csv").write_text("patient,x\n" + "".join(f"p{row % 5},{row % 5}\n" for row in range(20)), "utf-8")
    table = TableDataModule("t.csv", group="patient", test_size=0.2)
    table.setup()
    assert table.schema.feature_names == ("x",)
    assert len(table.splits["test"][:][0].unique()) == 1
    with pytest.raises(InputError, match="two or more groups"):
        TableDataModule("t.csv", group="patient", test_size=16, val_size=2).setup()


def test_a_checkpoint_brings_back_its_splits():
    first, second = (ArrayDataModule(np.ones((50, 1)), test_size=10, seed=seed) for seed in (1, 2))
    first.setup()
    second.setup()
    assert first.splits["test"].indices.tolist() != second.splits["test"].indices.tolist()
    second.load_state_dict(first.state_dict())
    assert first.splits["test"].indices.tolist() == second.splits["test"].indices.tolist()


@given(st.lists(st.integers(8, 30), min_size=1, max_size=3), st.integers(2, 5), st.integers(0, 99))
def test_folds_cover_what_the_test_leaves_once_with_the_classes_in_proportion(sizes, folds, seed):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    data = ArrayDataModule(np.ones((len(labels), 1)), labels, test_size=2, seed=seed)
    splits = [{name: samples.indices for name, samples in one.splits.items()} for one in data.k_fold(folds)]
    rest = data.splits["train"].indices
    assert sorted(np.concatenate([one["val"] for one in splits])) == rest.tolist()
    for one in splits:
        assert sorted([*one["train"], *one["val"]]) == rest.tolist()
        assert np.abs(np.bincount(labels[one["val"]]) - np.bincount(labels[rest]) / folds).max() < 1


@pytest.mark.parametrize("labels", [None, np.arange(36) // 18])
def test_a_group_lies_in_one_fold(labels):
    settings = {"data": np.ones((36, 1)), "labels": labels, "groups": np.repeat(list("abcdefghijkl"), 3)}
    held_out = [one.splits["val"].indices for one in ArrayDataModule(**settings).k_fold(3)]
    assert [len(set(indices // 3)) for indices in held_out] == [4, 4, 4]
    assert labels is None or all(np.bincount(labels[indices]).tolist() == [6, 6] for indices in held_out)
    last, first = (ArrayDataModule(**settings, folds=3, fold=fold) for fold in (2, 0))
    first.setup()
    first.load_state_dict(last.state_dict())
    assert first.splits["val"].indices.tolist() == held_out[2].tolist()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"folds": 1}, "at least 2"),
        ({"folds": 3, "fold": 3}, "from 0 to folds"),
        ({"fold": 1}, "from 0 to folds"),
        ({"folds": 7}, "too small for 7 folds"),
        ({"folds": 3, "val_size": 1}, "Leave out val_size"),
        ({"folds": 3, "groups": [0, 0, 0, 1, 1, 1], "labels": [0, 1] * 3}, "3 folds"),
    ],
)
def test_impossible_folds_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        ArrayDataModule(np.ones((6, 1)), **settings).setup()


def contents(samples):
    return {image.numpy().tobytes() for image in samples[:][0]}


@pytest.mark.parametrize("group", [None, r"\w/\w+"])
def test_identical_files_stay_on_one_side_of_every_split_and_fold(group):
    save_distinct(*(f"{kind}/{index}.png" for kind in "ab" for index in range(8)))
    for path in list(Path("set").glob("*/*.png")):
        shutil.copy(path, path.with_stem(f"copy{path.stem}"))
    images = opened(test_size=0.25, group=group)
    assert '16 repeats: "a/copy0.png" = "a/0.png"' in images.notes[0]
    for one in images.k_fold(3):
        assert [len(contents(one.splits[name])) for name in ("train", "val", "test")] == [8, 4, 4]
        assert [len(one.splits[name]) for name in ("train", "val", "test")] == [16, 8, 8]


def test_identical_images_of_an_array_stay_together_unless_a_checkpoint_of_format_1_parted_them():
    images = np.random.default_rng(0).random((10, 3, 3)).repeat(2, axis=0)
    data, table = ArrayDataModule(images, test_size=0.5), ArrayDataModule(images.reshape(20, 9), test_size=0.5)
    data.setup()
    table.setup()
    assert not contents(data.splits["train"]) & contents(data.splits["test"])
    data.load_state_dict({"seed": 0})
    assert data.splits["test"].indices.tolist() == table.splits["test"].indices.tolist()


def test_a_copy_of_a_test_image_is_left_out_of_training():
    save_distinct("train/a/1.png", "train/b/2.png", "test/a/3.png", "test/b/4.png")
    shutil.copy("set/test/a/3.png", "set/train/a/5.png")
    images = opened()
    assert (images.splits["train"].names.tolist(), len(images.splits["test"])) == (
        ["train/a/1.png", "train/b/2.png"],
        2,
    )
    assert '"train/a/5.png" = "test/a/3.png"' in images.notes[1]
    Path("set/train/a/1.png").unlink()
    assert "Scores are too high" in opened().notes[1]
