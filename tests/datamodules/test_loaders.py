import random

import lightning.pytorch as lightning
import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import datasets, transforms
from torchvision.transforms import v2

from qnbmf.datamodules import ArrayDataModule, ImageFolderDataModule
from qnbmf.errors import InputError
from qnbmf.models import FCNN, NBMF
from qnbmf.training import silent_trainer
from tests.datamodules.pictures import save

IMAGES = np.random.default_rng(0).integers(0, 256, (12, 6, 6), np.uint8)
LABELS = np.arange(12) % 2
SHIFT = v2.RandomCrop(6, padding=2)


def whole(loader):
    return torch.cat([batch[0] for batch in loader])


class Recorder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.ones(())), []

    def training_step(self, batch):
        self.seen.append(batch[0])
        return self.weight**2

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())


def test_a_plain_loop_reshuffles_and_repeats_with_the_seed():
    data, again = (ArrayDataModule(np.arange(40.0)[:, None], batch_size=7) for _ in range(2))
    loader = data.train_dataloader()
    orders = [whole(loader).ravel().tolist() for _ in range(3)]
    assert len(set(map(tuple, orders))) == 3
    assert all(sorted(order) == list(range(40)) for order in orders)
    assert [whole(again.train_dataloader()).ravel().tolist() for _ in range(3)] == orders
    loader.sampler.set_epoch(1)
    assert whole(loader).ravel().tolist() == whole(loader).ravel().tolist() == orders[1]


@pytest.mark.filterwarnings("ignore:You requested to overfit")
@pytest.mark.parametrize("as_loader", [False, True])
def test_overfitting_repeats_the_first_whole_batches(as_loader):
    model, data = Recorder(), ArrayDataModule(np.arange(40.0)[:, None], batch_size=5)
    silent_trainer(max_epochs=2, overfit_batches=2).fit(model, data.train_dataloader() if as_loader else data)
    assert [batch.ravel().tolist() for batch in model.seen] == [[0, 1, 2, 3, 4], [5, 6, 7, 8, 9]] * 2


def test_training_images_are_drawn_afresh_whatever_the_batches_and_others_never():
    def noisy(image):
        return SHIFT(image) + random.random() + np.random.rand()  # noqa: NPY002

    def epochs(**settings):
        model = Recorder()
        model.sums_over_epoch = True
        silent_trainer(max_epochs=2).fit(model, ArrayDataModule(IMAGES, LABELS, train_transform=noisy, **settings))
        return torch.cat(model.seen).chunk(2)

    first, second = epochs()
    assert (first != second).flatten(1).any(dim=1).all()
    assert torch.equal(epochs(batch_size=5)[1], second)
    assert not torch.equal(epochs(seed=1)[1], second)
    data = ArrayDataModule(IMAGES, transform=noisy, val_size=4)
    state = torch.get_rng_state()
    assert torch.equal(data.training_set()[:][0], data.training_set()[:][0])
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.equal(whole(data.val_dataloader()), whole(data.val_dataloader()))


def test_a_loader_of_the_users_own_gets_fresh_draws():
    loader = DataLoader(ArrayDataModule(IMAGES, train_transform=SHIFT).training_set(), batch_size=5)
    assert whole(loader).shape == (12, 1, 6, 6)
    assert not torch.equal(whole(loader), whole(loader))


@pytest.mark.parametrize(("make", "workers"), [(FCNN, 1), (lambda: NBMF(3), 0)])
def test_a_resume_with_random_transforms_is_exact(make, workers):
    def fit(epochs, **resume):
        model, trainer = make(), silent_trainer(max_epochs=epochs)
        data = ArrayDataModule(IMAGES, LABELS, train_transform=SHIFT, batch_size=5, num_workers=workers)
        trainer.fit(model, data, **resume)
        trainer.save_checkpoint(f"{epochs}.ckpt")
        return model.state_dict()

    fit(2)
    torch.testing.assert_close(fit(3), fit(3, ckpt_path="2.ckpt"), rtol=0, atol=0)


def test_a_pipeline_for_torchvisions_folder_gives_the_same_tensors_and_classes():
    for index, name in enumerate(["b/1.png", "B/2.png", "a10/3.png", "a9/4.png"]):
        save(f"set/{name}", np.random.default_rng(index).integers(0, 256, (90 + 9 * index, 100, 3), np.uint8))
    save("set/b/5.png", Image.linear_gradient("L"))
    steps = [transforms.Resize(80), transforms.CenterCrop(72), transforms.ToTensor(), transforms.Normalize(0.5, 0.2)]
    theirs = datasets.ImageFolder("set", transforms.Compose(steps))
    ours = ImageFolderDataModule("set", transform=transforms.Compose(steps))
    assert (list(ours.class_names), ours.schema.shape, ours.schema.unit_pixels) == (theirs.classes, (3, 72, 72), False)
    found = dict(zip(ours.splits["train"].names, ours.splits["train"], strict=True))
    for (path, _), (image, label) in zip(theirs.samples, theirs, strict=True):
        torch.testing.assert_close(found[path[4:].replace("\\", "/")], (image, torch.tensor(label)))


def test_a_model_predicts_through_the_transform_that_it_was_trained_with():
    settings = {"transform": [{"CenterCrop": {"size": 4}}, {"Normalize": {"mean": [0], "std": [0.5]}}]}
    model, trainer = NBMF(2), silent_trainer(max_epochs=1)
    trainer.fit(model, ArrayDataModule(IMAGES, **settings))
    (outputs,) = trainer.predict(model, ArrayDataModule(IMAGES, **settings))
    assert torch.equal(outputs["codes"], model(torch.tensor(IMAGES[:, None, 1:5, 1:5]) / 255 * 2)["codes"])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"train_transform": v2.Resize(3)}, r"shape \(1, 3, 3\), where \(1, 6, 6\) is needed"),
        ({"train_transform": SHIFT, "augment": 1}, "only one"),
        ({"transform": "os.system"}, "neither a transform"),
        ({"transform": {"Resize": {"side": 3}}}, "Resize cannot take"),
        ({"transform": v2.ToPILImage()}, "must return a tensor"),
        ({"transform": SHIFT, "data": np.ones((3, 3))}, "this is a table"),
    ],
)
def test_a_transform_that_cannot_work_says_why(settings, message):
    with pytest.raises(InputError, match=message):
        whole(ArrayDataModule(**{"data": IMAGES} | settings).train_dataloader())


def test_batches_stay_float64_for_a_model_that_takes_it():
    values, model = 1.7e9 + np.arange(6.0)[:, None], Recorder()
    model.takes_float64 = model.sums_over_epoch = True
    silent_trainer(max_epochs=1).fit(model, ArrayDataModule(values))
    assert model.seen[0].tolist() == values.tolist()
    assert whole(ArrayDataModule(values).train_dataloader()).dtype == torch.float32
