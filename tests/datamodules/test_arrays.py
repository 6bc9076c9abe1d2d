from pathlib import Path

import lightning.pytorch as lightning
import numpy as np
import pytest
import torch
from scipy import sparse

from qnbmf.datamodules import (
    ArrayDataModule,
    DigitsDataModule,
    IrisDataModule,
    MNISTDataModule,
    NumpyDataModule,
    PlantedDataModule,
    SourceDataModule,
)
from qnbmf.datamodules.numpy_files import data_folder
from qnbmf.datamodules.samples import Samples
from qnbmf.errors import InputError
from qnbmf.training import silent_trainer

DATA = np.arange(24.0).reshape(6, 4)


def batch_of(datamodule, split="train"):
    datamodule.setup()
    return datamodule.splits[split][:]


@pytest.mark.parametrize("form", [np.asarray, np.ndarray.tolist, torch.tensor, sparse.coo_matrix, np.asfortranarray])
def test_any_array_yields_the_same_tensors(form):
    datamodule = ArrayDataModule(form(DATA), list("babcab"))
    samples, labels = batch_of(datamodule)
    assert torch.equal(samples, torch.tensor(DATA).float())
    assert (labels.tolist(), datamodule.schema.class_names) == ([1, 0, 1, 2, 0, 1], ("a", "b", "c"))


def test_images_of_any_depth_and_channel_order_agree():
    images = np.random.default_rng(0).integers(0, 256, (2, 5, 6, 3), dtype=np.uint8)
    expected = torch.tensor(images).permute(0, 3, 1, 2) / 255
    for form in (images, images.astype(np.uint16) * 257, expected):
        assert torch.equal(batch_of(ArrayDataModule(form))[0], expected)


def test_a_batch_is_a_copy_with_nan_for_missing_cells():
    data = DATA.astype(np.float32)
    (samples,) = batch_of(ArrayDataModule(data, observed=data != 5))
    assert samples.isnan().nonzero().tolist() == [[1, 1]]
    assert data[1, 1] == 5
    assert ArrayDataModule(samples, nan_is_missing=True).read(None).schema.has_missing
    assert not ArrayDataModule(samples).read(None).schema.has_missing


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"data": [[1, 2], [3]]}, "one length"),
        ({"data": [["a"]]}, "real numbers"),
        ({"data": [1, 2]}, "must have shape"),
        ({"data": DATA[:0]}, "is empty"),
        ({"data": DATA, "labels": [0, 1]}, "one label each"),
        ({"data": DATA, "labels": DATA[:, 0] / 8}, "neither a whole number"),
        ({"data": DATA, "observed": DATA[:2]}, "observed must have"),
        ({"data": DATA, "feature_names": ["a"]}, "one name each"),
        ({"data": DATA, "test_size": 7}, "only 6 are left"),
        ({"data": sparse.csr_array((2, 2_000_000))}, "needs 2,000,000 features"),
    ],
)
def test_bad_arrays_are_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        ArrayDataModule(**arguments).setup()


def test_numpy_files_of_each_form():
    np.save("a.npy", DATA)
    np.save("y.npy", np.arange(6) % 2)
    np.savez("b.npz", X=DATA, y=np.arange(6) % 2)
    sparse.save_npz("c.npz", sparse.csc_array(DATA))
    for datamodule, classes in [
        (NumpyDataModule("a.npy", "y.npy"), 2),
        (NumpyDataModule("b.npz"), 2),
        (NumpyDataModule("c.npz"), 0),
    ]:
        np.testing.assert_array_equal(batch_of(datamodule)[0], DATA)
        assert datamodule.schema.classes == classes
    assert sparse.issparse(datamodule.splits["train"].data)


def test_an_unused_array_is_noted():
    np.savez("a.npz", x=DATA, classes=np.arange(6))
    (data := NumpyDataModule("a.npz")).setup()
    assert data.notes == ['Did not use 1 array of a.npz: "classes".']


def test_the_splits_of_a_medmnist_file_are_kept():
    counts = {"train": 5, "val": 2, "test": 3}
    images = {f"{split}_images": np.full((count, 4, 4), count, np.uint8) for split, count in counts.items()}
    np.savez("m.npz", **images, **{f"{split}_labels": np.arange(count)[:, None] % 2 for split, count in counts.items()})
    for split, count in counts.items():
        samples, labels = batch_of(NumpyDataModule("m.npz"), split)
        assert torch.equal(samples, torch.full((count, 1, 4, 4), count) / 255)
        assert labels.shape == (count,)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_negative_cell_of_a_numpy_file_is_named(form):
    data = form(np.where(DATA == 14, -2, DATA))
    (sparse.save_npz if sparse.issparse(data) else np.savez)("a.npz", data)
    with pytest.raises(InputError, match=r"a\.npz: sample 3, feature 2 \(both from 0\): -2 is negative"):
        NumpyDataModule("a.npz", allow_negative=False).setup()


def test_a_pickle_is_never_opened():
    np.save("a.npy", np.array([{"a": 1}], object))
    Path("b.npz").write_text("hello", "utf-8")
    for name in ("a.npy", "b.npz"):
        with pytest.raises(InputError, match="plain arrays"):
            NumpyDataModule(name).setup()


def test_the_bundled_sets():
    digits, iris = DigitsDataModule(), IrisDataModule()
    assert batch_of(digits, "predict")[0].shape == (1797, 1, 8, 8)
    assert batch_of(iris, "test")[1].bincount().tolist() == [10, 10, 10]
    assert (iris.schema.class_names[0], iris.schema.feature_names[0]) == ("setosa", "sepal length (cm)")


def test_mnist_keeps_its_own_test_set(real_data):
    mnist = MNISTDataModule(str(real_data), train_size=100)
    assert batch_of(mnist, "test")[1][:5].tolist() == [7, 2, 1, 0, 4]
    assert (len(mnist.splits["train"]), len(mnist.splits["test"])) == (100, 10_000)


def test_planted_samples_are_their_factors():
    planted = PlantedDataModule(20, 7, 3, seed=1)
    np.testing.assert_allclose(batch_of(planted)[0], planted.codes @ planted.basis, rtol=1e-6)
    assert not np.array_equal(planted.data, PlantedDataModule(20, 7, 3, seed=2).data)
    assert len(batch_of(SourceDataModule(planted.read(None), test_size=5), "test")[0]) == 5


class Foreign(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer, self.seen = torch.nn.Linear(4, 3), []

    def training_step(self, batch):
        self.seen.append(batch[0])
        return torch.nn.functional.cross_entropy(self.layer(batch[0]), batch[1])

    def validation_step(self, batch):
        self.layer(batch[0])

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.1)


def test_any_lightning_module_can_learn_from_them():
    model, iris = Foreign(), IrisDataModule()
    silent_trainer(max_epochs=25).fit(model, iris)
    samples, labels = iris.splits["test"][:]
    assert (model.layer(samples).argmax(dim=1) == labels).float().mean() > 0.8
    first, second = torch.cat(model.seen[:3]), torch.cat(model.seen[3:6])
    assert sorted(first.tolist()) == sorted(second.tolist())
    assert not torch.equal(first, second)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("unit", "message"), [(1e-50, "2.3e-49 is the largest value"), (1.5e37, "too large")])
def test_values_that_float32_loses_are_refused(form, unit, message, monkeypatch):
    monkeypatch.setattr("qnbmf.datamodules.bad_cells._BLOCK_CELLS", 8)
    with pytest.raises(InputError, match=rf'sample 5 \(from 0\), feature "d": .*{message}'):
        ArrayDataModule(form(DATA * unit), feature_names=list("abcd")).setup()


def test_a_few_tiny_values_and_huge_ones_in_missing_cells_do_no_harm():
    (samples,) = batch_of(ArrayDataModule([[1e-50, 1, 1e300]], observed=[[1, 1, 0]]))
    np.testing.assert_array_equal(samples, [[0, 1, np.nan]])


def test_the_data_folder_is_the_platforms_unless_downloads_lie_elsewhere(monkeypatch, tmp_path):
    monkeypatch.delenv("QNBMF_DATA", raising=False)
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name, appauthor: tmp_path / "Caches" / name)
    assert data_folder(None) == tmp_path / "Caches/qnbmf/data"
    (earlier := tmp_path / ".cache/qnbmf/data").mkdir(parents=True)
    assert data_folder(None) == earlier


@pytest.mark.parametrize("index", [slice(0, 2), np.array([0, 1]), 0])
def test_changing_a_batch_leaves_the_data_alone(index):
    data = np.ones((3, 2), np.float32)
    Samples(data)[index][0].zero_()
    assert data.all()
