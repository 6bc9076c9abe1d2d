"""ClasswiseNBMF, PatchNBMF and the recipes that choose between them."""

import itertools
from functools import partial

import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback
from sklearn.datasets import load_digits, make_blobs
from torchmetrics.functional.classification import multiclass_calibration_error

from qnbmf.annealers.local import GreedyAnnealer
from qnbmf.datamodules import ArrayDataModule, DigitsDataModule, MNISTDataModule
from qnbmf.errors import InputError
from qnbmf.models import ClasswiseNBMF, Model, PatchNBMF
from qnbmf.spending import Cost
from qnbmf.training import Trainer, silent_trainer
from qnbmf.workflows.recipes import Request, Shape, recipe_for

small_patch = partial(PatchNBMF, rank=16, steps=20, patch_size=3, patches_per_epoch=1000, side=8, cells=2)
small_classwise = partial(ClasswiseNBMF, rank=6, steps=20)
both = pytest.mark.parametrize("make", [small_patch, small_classwise], ids=["patch", "classwise"])


def fitted(model, data, epochs=2, **settings):
    silent_trainer(max_epochs=epochs, **settings).fit(model, data)
    return model


def digits(count=100, **settings):
    return DigitsDataModule(**{"train_size": count, "val_size": 0, "test_size": 300} | settings)


def recommended(samples, labels, **settings):
    """Fit the recommended classifier, with at most one copy of an image."""
    (data := ArrayDataModule(samples, labels, **settings)).setup()
    recipe = recipe_for(Request(classify=True), Shape(data.schema, len(samples)), seed=0)
    data.augment = min(1, recipe.data.get("augment", 0))
    return fitted(recipe.build(steps=30), data)


def accuracy(model, samples, labels):
    return (model(torch.as_tensor(samples))["probabilities"].argmax(dim=1).numpy() == np.asarray(labels)).mean()


def test_the_class_with_the_least_brute_force_error_wins():
    model = fitted(small_classwise(), data := digits())
    samples = data.splits["test"][:20][0]
    every = torch.tensor(list(itertools.product((0.0, 1.0), repeat=6)))
    gaps = [torch.cdist(model.rows(samples), every @ parts).amin(dim=1) ** 2 for parts in model.parts.split(6)]
    least, winners = torch.stack(gaps, dim=1).min(dim=1)
    outputs = model(samples)
    assert torch.equal(outputs["probabilities"].argmax(dim=1), winners)
    assert torch.equal((outputs["codes"].float() @ model.class_weights).argmax(dim=1), winners)
    torch.testing.assert_close(
        (model.rows(samples) - model.decode(outputs)).square().sum(dim=1), least, atol=1e-3, rtol=0
    )


def test_a_class_learns_from_its_own_samples_alone():
    samples, labels = (values[:100] for values in load_digits(return_X_y=True))
    changed = np.where(labels[:, None] == 3, samples, samples[:, ::-1])
    one, other = (fitted(small_classwise(), ArrayDataModule(x, labels)).parts.split(6) for x in (samples, changed))
    assert torch.equal(one[3], other[3])
    assert not torch.equal(one[4], other[4])


@pytest.mark.parametrize(
    ("make", "least"), [(partial(small_patch, side=16, cells=4), 0.9), (partial(ClasswiseNBMF, 20), 0.87)]
)
def test_digits_are_classified_with_calibrated_probabilities(make, least):
    model = fitted(make(), data := digits(200, test_size=1000))
    samples, labels = data.splits["test"][:]
    assert accuracy(model, samples, labels) > least
    assert multiclass_calibration_error(model(samples)["probabilities"], labels, 10) < 0.05


@pytest.mark.parametrize("make", [small_patch, partial(small_patch, landmarks=120), partial(ClasswiseNBMF, 20)])
def test_random_labels_give_no_confidence_even_with_copies(make):
    images = load_digits().images
    model = fitted(make(), ArrayDataModule(images[:100], np.random.default_rng(0).permutation(100) % 2, augment=3))
    assert model.trainer.callback_metrics["train/held_out_accuracy"] < 0.7
    assert model(torch.tensor(images[100:300]))["probabilities"].amax(dim=1).mean() < 0.65


@pytest.mark.parametrize("make", [small_patch, partial(small_patch, landmarks=150), partial(ClasswiseNBMF, 20)])
@pytest.mark.parametrize("augment", [0, 1])
def test_patients_with_random_labels_give_no_confidence(make, augment):
    rng, patients = np.random.default_rng(0), np.arange(200) % 50
    images = load_digits().images[patients] + rng.random((200, 8, 8))
    model = fitted(make(), ArrayDataModule(images, rng.permutation(50)[patients] % 2, groups=patients, augment=augment))
    assert model.trainer.callback_metrics["train/held_out_accuracy"] < 0.75
    assert model(torch.tensor(load_digits().images[100:300]))["probabilities"].amax(dim=1).mean() < 0.7


@both
def test_neither_the_batch_size_nor_validation_changes_the_result(make):
    one, other = fitted(make(), digits(40, augment=1)), fitted(make(), digits(40, augment=1, batch_size=7))
    samples = torch.tensor(load_digits().images[:9])
    torch.testing.assert_close(one(samples), other(samples), atol=1e-3, rtol=0)
    (data := digits(40, augment=1)).setup()
    silent_trainer(max_epochs=2).fit(watched := make(), data.train_dataloader(), data.test_dataloader())
    silent_trainer(max_epochs=2).fit(alone := make(), data.train_dataloader())
    torch.testing.assert_close(watched.state_dict(), alone.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize("make", [partial(small_patch, landmarks=30), small_classwise])
def test_the_stated_qubo_counts_are_close_upper_bounds(make):
    solved, stated = [], []

    def annealer(batch):
        solved.append(len(batch))
        return GreedyAnnealer()(batch)

    def cost(rows, rank):
        stated.append(rows)
        return Cost()

    def estimate(trainer, model):
        for samples, stage in 4 * [(25, "training")] + 2 * [(25, "read-out")] + [(5, "evaluation")]:
            model.cost(samples, stage)

    annealer.cost = cost
    images = np.random.default_rng(0).random((50, 8, 8))
    data = ArrayDataModule(images, np.arange(50) % 3, batch_size=25)
    model = fitted(make(annealer=annealer), data, callbacks=LambdaCallback(on_train_start=estimate))
    model(torch.tensor(images[:5]))
    assert 0.9 * sum(stated) <= sum(solved) <= sum(stated)
    assert len(solved) <= len(stated)


def test_the_evidence_lies_on_the_mark_that_tells_the_class():
    rng, labels = np.random.default_rng(0), np.arange(40) % 2
    images = 0.05 * rng.random((40, 24, 24))
    images[:, 16:22, 16:22] += 0.5 * rng.random((40, 6, 6))
    images[labels == 0, 5, 2:9] = images[labels == 1, 2:9, 5] = 1
    model = fitted(PatchNBMF(24, steps=20, patch_size=5, patches_per_epoch=2000), ArrayDataModule(images, labels))
    told = model.explain(torch.tensor(images))
    assert (told["evidence"][:, :12, :12].sum(dim=(1, 2)) > 0.7 * told["evidence"].sum(dim=(1, 2))).all()
    total = told["contributions"].sum(dim=1) + told["brightness"]
    torch.testing.assert_close(told["evidence"].sum(dim=(1, 2)), total, rtol=1e-3, atol=1e-3)
    torch.testing.assert_close(total, told["probabilities"].amax(dim=1).logit(), atol=1e-3, rtol=0)


@pytest.mark.parametrize("shape", [(3, 8, 8), (3, 128, 128), (1, 9, 70)], ids=str)
def test_images_of_any_size_are_told_apart_by_brightness_or_colour_alone(shape):
    labels = np.arange(30) % 2
    images = 0.3 * np.random.default_rng(0).random((30, *shape))
    images[labels == 1, 0] += 0.5
    model = recommended(images[:20], labels[:20])
    assert isinstance(model, PatchNBMF)
    assert accuracy(model, images[20:], labels[20:]) == 1
    assert model.explain(torch.tensor(images[:2]))["evidence"].shape == (2, *shape[1:])
    assert model.parts.shape == (model.rank, model.part_schema.features)


@pytest.mark.parametrize("shape", [(2, 1), (3, 1, 2, 2), (2, 1, 8, 8), (5, 300)], ids=str)
@pytest.mark.parametrize("level", [0, 1])
def test_tiny_or_constant_data_gives_probabilities(shape, level):
    samples = level * np.random.default_rng(0).normal(size=shape)
    probabilities = recommended(samples, np.arange(len(samples)) > 0)(torch.tensor(samples))["probabilities"]
    torch.testing.assert_close(probabilities.sum(dim=1), torch.ones(len(samples)))


def test_a_table_may_be_skewed_signed_gapped_and_mostly_irrelevant():
    rng = np.random.default_rng(0)
    blobs, labels = make_blobs(400, centers=[[0, 0], [4, 4], [0, 5]], random_state=0)
    table = np.c_[np.exp(blobs[:, 0]), blobs[:, 1] - 9, rng.random((400, 8)) < 0.5]
    observed = rng.random(table.shape) > 0.03
    model = recommended(table[:200], labels[:200], observed=observed[:200])
    assert accuracy(model, np.where(observed, table, np.nan)[200:], labels[200:]) > 0.88
    assert np.abs(model.reconstruct(torch.tensor(table)).numpy() - table)[:, 1].mean() < 0.6


def test_a_wide_table_of_noise_gives_no_confidence():
    table = np.random.default_rng(0).normal(size=(140, 1000))
    assert recommended(table[:40], np.arange(40) % 2)(torch.tensor(table[40:]))["probabilities"].amax(1).mean() < 0.65


def test_a_fit_that_is_told_to_stop_has_a_read_out_and_one_that_broke_off_says_so():
    stop = LambdaCallback(on_train_epoch_end=lambda trainer, _: setattr(trainer, "should_stop", True))
    (trainer := Trainer(max_epochs=9, callbacks=stop, logger=False)).fit(small_patch(), data := digits())
    assert accuracy(Model.load_from_checkpoint(trainer.checkpoint_callback.path), *data.splits["test"][:]) > 0.7

    fail = LambdaCallback(on_train_epoch_start=lambda trainer, _: 1 / (trainer.current_epoch - 1))
    with pytest.raises(ZeroDivisionError):
        (trainer := Trainer(max_epochs=9, callbacks=fail, logger=False)).fit(small_patch(), data)
    with pytest.raises(InputError, match="head is not fitted"):
        Model.load_from_checkpoint(trainer.checkpoint_callback.path)(torch.zeros(1, 64))


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (PatchNBMF, "cut from images"),
        (partial(PatchNBMF, patch_size=4), "odd"),
        (partial(ClasswiseNBMF, blur=1), "is a table"),
        (partial(ClasswiseNBMF, tabular=True), "minmax"),
    ],
)
def test_settings_that_do_not_suit_the_data_are_refused(make, complaint):
    with pytest.raises(InputError, match=complaint):
        fitted(make(), ArrayDataModule(np.eye(4), [0, 1, 0, 1]))


def test_blur_is_a_gaussian_filter():
    from scipy.ndimage import gaussian_filter

    images = np.random.default_rng(0).random((6, 9, 12))
    model = fitted(small_classwise(blur=1, scaling="none"), ArrayDataModule(images, np.arange(6) % 2), 1)
    expected = gaussian_filter(images, (0, 1, 1), mode="mirror", truncate=2).reshape(6, -1)
    np.testing.assert_allclose(
        model.training_batch(model.rows(torch.tensor(images)), None, 0).rows, expected, atol=1e-5
    )


def test_patches_classify_mnist_from_150_images(real_data):
    model = fitted(PatchNBMF(), data := MNISTDataModule(str(real_data), train_size=150, test_size=500), 5)
    assert accuracy(model, *data.splits["test"][:]) > 0.93
