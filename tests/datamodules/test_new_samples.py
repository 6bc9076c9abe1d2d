"""New samples, read for a trained model without Lightning."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from qnbmf import datamodules
from qnbmf.datamodules import ImageFolderDataModule, NumpyDataModule, TableDataModule
from qnbmf.datamodules.new_samples import data_arguments, read_new
from qnbmf.errors import InputError

SHOP = pd.DataFrame({"id": [*"abcdef"], "plan": ["basic", "gold"] * 3, "spent": [1.5, 2, 3, 4, 5, 7]})


def trained_on(datamodule):
    """Return what a checkpoint keeps of `datamodule`, and its schema."""
    datamodule.setup()
    return {type(datamodule).__name__: datamodule.state_dict()}, datamodule.schema


def test_a_table_is_read_without_the_slow_libraries(tmp_path):
    (path := tmp_path / "new.csv").write_text("spent,plan,id\n2.5,gold,x\n4,basic,y\n")
    program = f"""
import json, sys
from qnbmf.datamodules.new_samples import read_new
from qnbmf.schema import Schema
new = read_new({str(path)!r}, {{}}, Schema((3,), feature_names=("plan=basic", "plan=gold", "spent")), False)
slow = {{"lightning", "torchvision", "sklearn", "matplotlib", "scipy.stats", "PIL"}} & sys.modules.keys()
print(json.dumps([new.samples.data.tolist(), sorted(slow)]))
"""
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert json.loads(printed) == [[[0, 1, 2.5], [1, 0, 4]], []]


def test_a_table_is_read_with_the_options_of_its_training_data(tmp_path):
    (tmp_path / "old.csv").write_text("who,what,n\na,tea,1\na,jam,2\nb,tea,3\n")
    (tmp_path / "new.csv").write_text("n,what,who\n5,tea,c\n")
    old = TableDataModule(tmp_path / "old.csv", id_column="who", feature_column="what", absent="missing")
    new = read_new(tmp_path / "new.csv", *trained_on(old), allow_negative=False)
    np.testing.assert_array_equal(new.samples[:][0], [[np.nan, 5]])
    assert new.samples.names.tolist() == ["c"]
    assert new.schema.has_missing


def test_a_negative_cell_is_named_if_the_model_cannot_take_it(tmp_path):
    SHOP.assign(spent=-SHOP.spent).to_csv(path := tmp_path / "new.csv", index=False)
    checkpoint, schema = trained_on(TableDataModule.from_frame(SHOP))
    assert read_new(path, checkpoint, schema, allow_negative=True).samples.data[0, 2] == -1.5
    with pytest.raises(InputError, match='row 2, column "spent"'):
        read_new(path, checkpoint, schema, allow_negative=False)


def test_new_categories_are_named_with_their_rows_in_files_and_frames_alike(tmp_path):
    frame = SHOP.assign(plan=["tin", "Gold", "premium", None, "premium", "basic"])
    frame.to_csv(path := tmp_path / "new.csv", index=False)
    checkpoint, schema = trained_on(TableDataModule.from_frame(SHOP))
    from_file = read_new(path, checkpoint, schema, allow_negative=False)
    for found in [from_file, TableDataModule.from_frame(frame).read(schema)]:
        (new,) = found.new_categories
        assert (new.column, new.values, new.rows.tolist()) == ("plan", ("premium", "tin"), [0, 2, 4])
        assert new.sentence.startswith('In 3 rows, "plan" has a value that the model never saw: "premium", "tin".')
    assert new.sentence in from_file.notes
    assert not TableDataModule.from_frame(SHOP).read(schema).new_categories


def test_images_are_resized_as_in_training_and_their_folders_name_no_class(tmp_path):
    for name in ["old/cat/a.png", "old/dog/b.png", "new/bird/c.png"]:
        (tmp_path / name).parent.mkdir(parents=True)
        Image.new("L", (8, 4), 255).save(tmp_path / name)
    checkpoint, schema = trained_on(ImageFolderDataModule(tmp_path / "old", image_size=4, resize="pad"))
    padded = torch.tensor([0.0, 1, 1, 0])[:, None].expand(1, 1, 4, 4)
    for path, name in [("new", "bird/c.png"), ("new/bird/c.png", "c.png")]:
        new = read_new(tmp_path / path, checkpoint, schema, allow_negative=False)
        assert new.samples.names.tolist() == [name]
        torch.testing.assert_close(new.samples[:], (padded,))


def test_a_numpy_file_gives_its_test_split_with_missing_cells_as_in_training(tmp_path):
    np.savez(path := tmp_path / "both.npz", x_train=np.ones((4, 2)), x_test=[[np.nan, 3]])
    new = read_new(path, *trained_on(NumpyDataModule(path, nan_is_missing=True)), allow_negative=False)
    np.testing.assert_array_equal(new.samples[:][0], [[np.nan, 3]])


def test_a_checkpoint_sets_only_how_files_are_read(tmp_path):
    (path := tmp_path / "new.csv").touch()
    checkpoint = {"TableDataModule": {"reading": {"sheet": "May", "path": "other.csv", "num_workers": 99}}}
    arguments = data_arguments(path, checkpoint)["init_args"]
    assert (arguments["sheet"], arguments["path"]) == ("May", str(path))
    assert "num_workers" not in arguments


def test_every_public_name_of_the_package_can_be_imported():
    assert [getattr(datamodules, name).__name__ for name in datamodules.__all__] == datamodules.__all__
