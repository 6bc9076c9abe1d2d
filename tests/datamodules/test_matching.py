from pathlib import Path

import lightning.pytorch as lightning
import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse

from qnbmf.datamodules import (
    ArrayDataModule,
    ClustersDataModule,
    PlantedDataModule,
    SourceDataModule,
    TableDataModule,
)
from qnbmf.errors import InputError
from qnbmf.schema import Schema
from qnbmf.training import silent_trainer
from tests.datamodules.pictures import opened, save_distinct

TRAINED = Schema((2,), ("x", "y", "z"), ("a", "b"))


class Echo(lightning.LightningModule):
    def __init__(self, schema):
        super().__init__()
        self.schema = schema

    def predict_step(self, batch):
        return [values.tolist() for values in batch]


def received(data, schema=TRAINED):
    data.setup()
    return silent_trainer().predict(Echo(schema), data)[0]


def test_columns_and_classes_match_by_name_after_an_early_setup():
    values, named = np.array([[2, 9, 1], [4, 9, 3]]), {"labels": ["z", "y"], "feature_names": ["b", "new", "a"]}
    Path("t.csv").write_text("b,new,a,kind\n2,9,1,z\n4,9,3,y\n", "utf-8")
    for data in [
        TableDataModule("t.csv", label_column="kind"),
        ArrayDataModule(values, **named),
        ArrayDataModule(sparse.csr_array(values), observed=values != 9, **named),
        ArrayDataModule(pd.DataFrame(values, columns=named["feature_names"]), named["labels"]),
        SourceDataModule(ArrayDataModule(values, **named).read(None)),
    ]:
        assert received(data) == [[[1, 2], [3, 4]], [2, 1]]
        assert '"new"' in " ".join(data.notes)
        assert received(data, None) != [[[1, 2], [3, 4]], [2, 1]]


@pytest.mark.parametrize(("names", "message"), [(["a", "c"], 'lacks 1 feature.*"b"'), (["a", "a"], "share a name")])
def test_columns_that_cannot_be_matched_are_refused(names, message):
    with pytest.raises(InputError, match=message):
        received(ArrayDataModule([[1, 2]], feature_names=names))


def test_folders_match_a_models_classes_and_size_after_an_early_setup():
    save_distinct("y/0.png", "z/0.png")
    images, labels = received(opened(), Schema((3, 2, 2), TRAINED.class_names, unit_pixels=True))
    assert (np.shape(images), labels) == ((2, 3, 2, 2), [1, 2])


@pytest.mark.parametrize("kind", [ClustersDataModule, PlantedDataModule])
def test_a_checkpoint_brings_back_its_generated_data(kind):
    trained, early, late = (kind(seed=seed, test_size=10) for seed in (1, 0, 0))
    early.setup()
    for data in (early, late):
        data.load_state_dict(trained.state_dict())
        assert torch.equal(*(next(iter(each.test_dataloader()))[0] for each in (trained, data)))
