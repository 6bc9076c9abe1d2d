"""A data folder for the configs and the docs, so that no test downloads anything."""

import os
import struct

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import zoom
from sklearn.datasets import load_digits, load_sample_image


@pytest.fixture(scope="module")
def example_data(tmp_path_factory):
    """Keep QNBMF_DATA if it is set. Otherwise point it at enlarged digits in the files of MNIST, CBCL and MedMNIST.

    Yields whether the data is real.
    """
    with pytest.MonkeyPatch.context() as patch:
        if not (real := bool(os.environ.get("QNBMF_DATA"))):
            patch.setenv("QNBMF_DATA", str(_stand_ins(tmp_path_factory.mktemp("data"))))
        yield real


def _stand_ins(folder):
    digits = load_digits()
    images, labels = zoom(digits.images * 15, (1, 3.5, 3.5), order=1).astype(np.uint8), digits.target.astype(np.uint8)
    (raw := folder / "MNIST" / "raw").mkdir(parents=True)
    for prefix in ("train", "t10k"):
        for name, values in [("images-idx3", images), ("labels-idx1", labels)]:
            values = np.concatenate([values, values])
            header = struct.pack(f">{1 + values.ndim}I", 0x800 + values.ndim, *values.shape)
            (raw / f"{prefix}-{name}-ubyte").write_bytes(header + values.tobytes())
    np.savez(folder / "cbcl_faces.npz", images=images[:, 4:23, 4:23])
    spans = {"train": slice(0, 546), "val": slice(546, 624), "test": slice(624, 780)}
    kinds = {"images": images, "labels": labels[:, None] % 2}
    np.savez(folder / "breastmnist.npz", **{f"{s}_{k}": kinds[k][span] for s, span in spans.items() for k in kinds})
    return folder


def write_flowers(folder):
    """Write pieces of scikit-learn's photo of a flower in the folders of TensorFlow's flower_photos."""
    photo = load_sample_image("flower.jpg")
    for kind, name in enumerate(["daisy", "dandelion", "roses", "sunflowers", "tulips"]):
        (folder / name).mkdir(parents=True)
        for number in range(6):
            piece = photo[60 * kind : 60 * kind + 100, 200 + 20 * number : 300 + 20 * number]
            Image.fromarray(piece).save(folder / name / f"{number}.jpg")
