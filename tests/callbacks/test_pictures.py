"""What the pictures of a factorization show, read back from their figures."""

import numpy as np
import pytest
import torch
from lightning.pytorch.loggers import TensorBoardLogger
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from qnbmf.callbacks import PartPictures, ReconstructionPictures, UsagePictures
from qnbmf.datamodules import ArrayDataModule
from qnbmf.models import NBMF, NBMFClassifier
from qnbmf.training import silent_trainer

LABELS = np.arange(24) % 2
BARS = np.zeros((2, 4, 4), np.float32)
BARS[0, 0], BARS[1, 2:, 1] = 1, 0.5


def drawn(model, callback, images=BARS[LABELS], **settings):
    """Return the pixels of each panel of each figure."""
    silent_trainer(**{"max_epochs": 4} | settings, callbacks=[callback]).fit(model, ArrayDataModule(images, LABELS))
    figures = callback.draw(model)
    return {tag: [image.get_array().data for axes in figure.axes for image in axes.images] for tag, figure in figures}


def test_each_part_is_drawn_at_full_brightness_beside_its_class():
    panels = drawn(NBMFClassifier(2, label_weight=1), PartPictures())
    (weights,), (grid,) = panels["class_weights"], panels["parts"]
    assert sorted(weights.argmax(axis=0)) == [0, 1]
    for part, label in enumerate(weights.argmax(axis=0)):
        np.testing.assert_allclose(grid[1:5, 7 * part + 1 : 7 * part + 5, 0], BARS[label] > 0, atol=0.02)


def test_a_signed_part_shows_its_negative_side_darker_than_zero():
    images = (BARS[0] - 2 * BARS[1]) * LABELS[:, None, None].astype(np.float32)
    (grid,) = drawn(NBMF(1, signed=True), PartPictures(), images)["parts"]
    np.testing.assert_allclose(grid[1:5, 1:5, 0], (images[1] + 1) / 2, atol=0.02)


def test_an_image_stands_beside_its_reconstruction_and_its_one_framed_part():
    panels = drawn(NBMF(2), ReconstructionPictures(count=2))["reconstructions"]
    assert len(panels) == 6
    for bar, (sample, decoded, parts) in zip(BARS, (panels[:3], panels[3:]), strict=True):
        np.testing.assert_allclose(sample[..., 0], bar)
        np.testing.assert_allclose(decoded[..., 0], bar, atol=0.02)
        (framed,) = [part for part in range(2) if parts[0, 7 * part, 2] < 1]
        np.testing.assert_allclose(parts[1:5, 7 * framed + 1 : 7 * framed + 5, 0], bar > 0, atol=0.02)


def test_usage_is_the_fraction_of_each_class_that_has_each_part():
    images = BARS[LABELS] + BARS[1] * (np.arange(24) % 8 == 0)[:, None, None]
    (usage,) = drawn(model := NBMF(2), UsagePictures(), images)["usage_by_class"]
    codes = model(torch.tensor(images))["codes"].numpy()
    np.testing.assert_allclose(usage, [codes[label == LABELS].mean(axis=0) for label in (0, 1)])
    assert 0.25 in usage[0]  # The three images of its twelve that have both bars.


@pytest.mark.parametrize("limit", [{"max_epochs": 5}, {"max_epochs": None, "max_steps": 5}], ids=str)
def test_pictures_come_every_so_many_epochs_and_after_the_last(limit):
    drawn(NBMF(2, steps=2), PartPictures(every=2), logger=(logger := TensorBoardLogger("runs")), **limit)
    assert [event.step for event in EventAccumulator(logger.log_dir).Reload().Images("parts")] == [1, 3, 4]
