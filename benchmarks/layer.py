"""BinaryCoder as the bottleneck of a convolutional autoencoder, beside vector-quantize-pytorch's FSQ and residual VQ.

An image of 32 × 32 pixels becomes 4 × 4 tokens, and each token passes through the given number of bits.
"""

import argparse
import functools
import itertools
import statistics
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import nn
from torch.nn import functional
from torchvision.datasets import MNIST
from vector_quantize_pytorch import FSQ, ResidualVQ

from qnbmf.nn import BinaryCoder

SIDE, FEATURES, BATCH, RATE = 32, 32, 32, 3e-3
PHOTO_SIDE, CROPS_OF_A_PHOTO, HELD_OUT = 96, 40, 2000


class Parts(nn.Module):
    def __init__(self, bits):
        super().__init__()
        self.coder = BinaryCoder(FEATURES, bits)

    def forward(self, tokens):
        codes = self.coder(tokens)
        return self.coder.decode(codes), self.coder.loss(tokens, codes)


class Scalars(nn.Module):
    """FSQ with four levels, and so two bits, in each dimension. It has no loss of its own."""

    def __init__(self, bits):
        super().__init__()
        self.quantizer = FSQ([4] * (bits // 2), dim=FEATURES, return_indices=False)

    def forward(self, tokens):
        return self.quantizer(tokens)[0], 0.0


class Residuals(nn.Module):
    """Residual VQ with eight bits a stage. It starts from k-means on its first batch, and revives dead codes."""

    def __init__(self, bits):
        super().__init__()
        self.quantizer = ResidualVQ(
            dim=FEATURES, num_quantizers=bits // 8, codebook_size=256, kmeans_init=True, dead_code_threshold_ratio=0.1
        )

    def forward(self, tokens):
        quantized, _, losses = self.quantizer(tokens)
        return quantized, losses.mean()


BOTTLENECKS = {"BinaryCoder": Parts, "FSQ": Scalars, "ResidualVQ": Residuals}
# Of each method's own loss: for both kinds of images the best of 0.001, 0.01 and 0.1 under `--bits 16 --seeds 10`.
WEIGHTS = {"BinaryCoder": 0.1, "FSQ": 0.0, "ResidualVQ": 0.001}


def activated(convolution):
    return nn.Sequential(convolution, nn.LeakyReLU(0.2))


class Autoencoder(nn.Module):
    def __init__(self, channels, make_bottleneck):
        super().__init__()
        self.encoder = nn.Sequential(
            activated(nn.Conv2d(channels, 16, 4, 2, 1)),
            activated(nn.Conv2d(16, 32, 4, 2, 1)),
            activated(nn.Conv2d(32, 64, 4, 2, 1)),
            nn.Conv2d(64, FEATURES, 1),
        )
        self.decoder = nn.Sequential(
            activated(nn.Conv2d(FEATURES, 64, 1)),
            activated(nn.ConvTranspose2d(64, 32, 4, 2, 1)),
            activated(nn.ConvTranspose2d(32, 16, 4, 2, 1)),
            nn.ConvTranspose2d(16, channels, 4, 2, 1),
        )
        self.bottleneck = make_bottleneck()  # Last, so that a seed gives every method the same network.

    def forward(self, images):
        """Return the mean squared error, and the bottleneck's own loss."""
        maps = self.encoder(images)
        tokens, own = self.bottleneck(maps.flatten(2).mT)
        return functional.mse_loss(self.decoder(tokens.mT.reshape(maps.shape)), images), own


def digits(folder):
    """Return MNIST, padded to 32 pixels, as images for training, validation and testing."""
    train, test = (functional.pad(MNIST(folder, train).data[:, None], [2] * 4) for train in (True, False))
    return train[HELD_OUT:], train[:HELD_OUT:2], test[:HELD_OUT]


def flowers(folder):
    """Return random crops of the photos, for training, validation and testing. No photo serves two of those."""
    rng, crops = np.random.default_rng(0), []
    for path in rng.permutation(sorted(folder.glob("photos/flowers/*/*.jpg"))):
        with Image.open(path) as photo:
            pixels = np.asarray(ImageOps.fit(photo.convert("RGB"), (PHOTO_SIDE, PHOTO_SIDE)))
        corners = rng.integers(PHOTO_SIDE - SIDE, size=(CROPS_OF_A_PHOTO, 2))
        crops += [pixels[top : top + SIDE, left : left + SIDE] for top, left in corners]
    images = torch.from_numpy(np.stack(crops)).permute(0, 3, 1, 2)
    return images[2 * HELD_OUT :], images[:HELD_OUT:2], images[HELD_OUT : 2 * HELD_OUT]


IMAGES = {"digits": digits, "flowers": flowers}


def run(make_bottleneck, weight, images, held_out, steps, seed, device="cpu"):
    """Train an autoencoder. Return its mean squared error on `held_out`, and the seconds that a step took."""
    torch.manual_seed(seed)
    network = Autoencoder(images.shape[1], make_bottleneck).to(device, memory_format=torch.channels_last)
    optimizer = torch.optim.Adam(network.parameters(), RATE, betas=(0.9, 0.95), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, RATE, steps, pct_start=0.1, cycle_momentum=False)
    batches = torch.randint(len(images), (steps, BATCH), generator=torch.Generator().manual_seed(seed))
    images, began = images.to(device), time.perf_counter()
    for batch in batches.to(device):
        error, own = network(images[batch] / 255 - 0.5)
        optimizer.zero_grad()
        (error + weight * own).backward()
        optimizer.step()
        schedule.step()
    error.item()  # Waits for the device.
    seconds = (time.perf_counter() - began) / steps
    with torch.no_grad():
        errors = [network.eval()(some.to(device) / 255 - 0.5)[0].item() for some in held_out.split(100)]
    return statistics.mean(errors), seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds MNIST/ and photos/flowers/")
    parser.add_argument("--images", nargs="+", choices=IMAGES, default=list(IMAGES))
    parser.add_argument("--bits", nargs="+", type=int, default=[16, 32], help="multiples of 8")
    parser.add_argument("--methods", nargs="+", choices=BOTTLENECKS, default=list(BOTTLENECKS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--weight", type=float, help="try this weight of a method's own loss, on validation images")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    for kind in options.images:
        images, validation, test = IMAGES[kind](options.data)
        for bits, name in itertools.product(options.bits, options.methods):
            weight, held_out = (WEIGHTS[name], test) if options.weight is None else (options.weight, validation)
            make = functools.partial(BOTTLENECKS[name], bits)
            runs = [run(make, weight, images, held_out, options.steps, seed, options.device) for seed in options.seeds]
            errors, seconds = 1000 * np.array(runs).T
            print(
                f"{kind}, {bits} bits, {name}: error × 1,000 {errors.mean():.2f} {errors.round(2).tolist()}, "
                f"{seconds.min():.1f} ms a step",
                flush=True,
            )


if __name__ == "__main__":
    main()
