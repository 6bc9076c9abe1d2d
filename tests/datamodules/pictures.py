"""Image files for tests."""

from pathlib import Path

import numpy as np
from PIL import Image

from qnbmf.datamodules import ImageFolderDataModule

GREY = np.random.default_rng(0).integers(0, 256, (6, 9), dtype=np.uint8)


def save(name, pixels=GREY, **options):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(name, **options)


def opened(path="set", **settings):
    images = ImageFolderDataModule(path, **settings)
    images.setup()
    return images


def pixels_of(path="set", **settings):
    return opened(path, **settings).splits["predict"][:][0].numpy()


def save_distinct(*names, root="set"):
    """Save another random image under each name."""
    for name in names:
        save(
            f"{root}/{name}",
            np.random.default_rng(list(name.encode("utf-8", "replace"))).integers(0, 256, (6, 9), "u1"),
        )
