"""Draws the README's picture, sums.png: four of MNIST's test digits, each as a sum of parts."""

from pathlib import Path

import matplotlib.pyplot as plt
import torch

from qnbmf.datamodules import MNISTDataModule
from qnbmf.models import NBMF
from qnbmf.training import silent_trainer

DIGITS = [0, 2, 3, 7]
MOST_PARTS = 6

torch.manual_seed(0)
model = NBMF(rank=48, sparsity=1.2, search_epochs=15)
data = MNISTDataModule(train_size=10_000, test_size=200)
silent_trainer(max_epochs=16).fit(model, datamodule=data)

images, labels = data.splits["test"][:]
codes = model(images)["codes"].bool()
sums = model.reconstruct(images).reshape(-1, 28, 28)
parts = model.components.reshape(-1, 28, 28)

figure, panels = plt.subplots(len(DIGITS), 2 + MOST_PARTS, figsize=(9, 4.3), gridspec_kw={"wspace": 0.4, "hspace": 0.3})
for row, digit in zip(panels, DIGITS, strict=True):
    # The first image of this digit whose parts fit into a row.
    index = ((labels == digit) & (codes.sum(dim=1) <= MOST_PARTS)).nonzero()[0].item()
    shown = {"image": images[index].reshape(28, 28), "sum": sums[index]}
    shown |= {f"part {part}": parts[part] for part in codes[index].nonzero().flatten().tolist()}
    for panel, (title, picture), sign in zip(row, shown.items(), ["", "≈", "=", *"+" * MOST_PARTS], strict=False):
        panel.imshow(picture, cmap="Blues" if title.startswith("part") else "Greys", vmin=0, vmax=picture.max())
        panel.set_title(title, fontsize=10, pad=3)
        panel.text(-0.2, 0.5, sign, transform=panel.transAxes, ha="center", va="center", fontsize=15)
        panel.set(xticks=[], yticks=[])
    for panel in row[len(shown) :]:
        panel.remove()
figure.savefig(Path(__file__).with_name("sums.png"), bbox_inches="tight", dpi=100)
