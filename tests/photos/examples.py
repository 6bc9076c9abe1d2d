"""A tiny untrained backbone, and pictures that it can tell apart."""

import atexit
import functools
import shutil
import tempfile

import numpy as np
import torch
from PIL import Image
from safetensors.torch import save_file

from qnbmf.models import ConceptNBMF
from qnbmf.optim import ClampedRMSprop

TINY = "test_vit.r160_in1k"
COLOURS = {"red&amp;": (220, 30, 30), "blue": (30, 30, 220), "green": (30, 200, 30)}


def tiny_module(seed=0, patch=16):
    """Return a network whose every token depends on its own patch alone."""
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        return torch.nn.Sequential(torch.nn.AvgPool2d(patch), torch.nn.Conv2d(3, 12, 1), torch.nn.Tanh())


def write_weights(path, seed=0):
    import timm

    with torch.random.fork_rng():
        torch.manual_seed(seed)
        save_file(timm.create_model(TINY).state_dict(), path)
    return str(path)


@functools.cache
def shared_weights():
    """Return a file of weights that lasts as long as this process."""
    atexit.register(shutil.rmtree, folder := tempfile.mkdtemp())
    return write_weights(f"{folder}/tiny.safetensors")


def small_concept_model(**settings):
    """Return a `ConceptNBMF` of four tokens an image."""
    own = {"rank": 8, "backbone": TINY, "weights": shared_weights(), "side": 32, "optimizer": ClampedRMSprop}
    return ConceptNBMF(**own | settings)


def pictures(count, side=96, seed=0):
    """Return grey noise with a square of its class's colour, as uint8; the labels; and the squares on a 6×6 grid."""
    rng, labels, cell = np.random.default_rng(seed), np.arange(count) % len(COLOURS), side // 6
    images, squares = rng.integers(110, 146, (count, side, side, 3), np.uint8), np.zeros((count, 6, 6), bool)
    for image, square, label in zip(images, squares, labels, strict=True):
        top, left = rng.integers(5, size=2)
        square[top : top + 2, left : left + 2] = True
        image[square.repeat(cell, axis=0).repeat(cell, axis=1)] = list(COLOURS.values())[label]
    return images, labels, squares


def write_photos(folder, count=18, side=96, seed=0):
    for number, (image, label) in enumerate(zip(*pictures(count, side, seed)[:2], strict=True)):
        (own := folder / list(COLOURS)[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(own / f"{number}.png")
    return folder
