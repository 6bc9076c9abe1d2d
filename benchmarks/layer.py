"""BinaryCoder as the bottleneck of an autoencoder on MNIST, beside other discrete bottlenecks of as many bits."""

import argparse
import functools

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from qnbmf.datamodules import MNISTDataModule
from qnbmf.nn import BinaryCoder

WIDTH, BATCH, EPOCHS, RATES = 64, 128, 4, (1e-3, 3e-3)


class Parts(nn.Module):
    def __init__(self, bits):
        super().__init__()
        self.coder = BinaryCoder(WIDTH, bits)

    def forward(self, features):
        codes = self.coder(features)
        return self.coder.decode(codes), self.coder.loss(features, codes)


class SigmoidBits(nn.Module):
    """Rounds a sigmoid, and passes on the sigmoid's gradient."""

    def __init__(self, bits):
        super().__init__()
        self.down, self.up = nn.Linear(WIDTH, bits), nn.Linear(bits, WIDTH)

    def forward(self, features):
        soft = self.down(features).sigmoid()
        return self.up(soft + (soft.round() - soft).detach()), 0.0


class ProductQuantizer(nn.Module):
    """A VQ-VAE's codebook for each slice of the features, with `each` bits. It starts from the first batch."""

    def __init__(self, bits, each):
        super().__init__()
        self.books, self.has_started = nn.Parameter(torch.zeros(bits // each, 2**each, WIDTH * each // bits)), False

    def forward(self, features):
        slices = features.unflatten(1, (len(self.books), -1)).transpose(0, 1)
        if not self.has_started:
            self.books.data, self.has_started = slices[:, : self.books.shape[1]].detach().clone(), True
        nearest = torch.cdist(slices.detach(), self.books.detach()).argmin(dim=2)
        chosen = self.books.gather(1, nearest[..., None].expand_as(slices)).transpose(0, 1).flatten(1)
        loss = functional.mse_loss(chosen, features.detach()) + 0.25 * functional.mse_loss(features, chosen.detach())
        return features + (chosen - features).detach(), loss


BOTTLENECKS = {
    "BinaryCoder": Parts,
    "sigmoid bits": SigmoidBits,
    "product quantizer, 2 bits a book": functools.partial(ProductQuantizer, each=2),
    "product quantizer, 4 bits a book": functools.partial(ProductQuantizer, each=4),
}


def train(make, images, rate, weight, seed):
    """Return a function that gives the trained autoencoder's mean squared error on other images."""
    torch.manual_seed(seed)
    encoder = nn.Sequential(nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, WIDTH))
    decoder = nn.Sequential(nn.Linear(WIDTH, 256), nn.ReLU(), nn.Linear(256, 784), nn.Sigmoid())
    bottleneck = make()
    optimizer = torch.optim.Adam(nn.ModuleList([encoder, bottleneck, decoder]).parameters(), rate, fused=True)

    def losses(batch):
        features, own = bottleneck(encoder(batch))
        return functional.mse_loss(decoder(features), batch), own

    for _ in range(EPOCHS):
        for indices in torch.randperm(len(images)).split(BATCH):
            error, own = losses(images[indices])
            optimizer.zero_grad()
            (error + weight * own).backward()
            optimizer.step()
    return torch.no_grad()(lambda others: float(losses(others)[0]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="The folder that holds MNIST.")
    parser.add_argument("--bits", type=int, default=32)
    parser.add_argument("--quick", action="store_true", help="Train on a few images, to see that it runs.")
    options = parser.parse_args()
    sizes = {"train_size": 256, "val_size": 50, "test_size": 50} if options.quick else {"train_size": 30_000}
    errors = {name: [] for name in BOTTLENECKS}
    for seed in range(1 if options.quick else 5):
        (data := MNISTDataModule(options.data, seed=seed, **{"val_size": 5000} | sizes)).setup()
        images, validation, test = (data.splits[name][:][0].flatten(1) for name in ("train", "val", "test"))
        for name, kind in BOTTLENECKS.items():
            make, weights = functools.partial(kind, options.bits), (1.0,) if kind is SigmoidBits else (0.003, 0.03)
            fits = {(rate, weight): train(make, images, rate, weight, seed) for rate in RATES for weight in weights}
            best = min(fits, key=lambda pair: fits[pair](validation))
            errors[name].append(fits[best](test))
            print(f"Split {seed}, {name}: {errors[name][-1]:.4f} with the rate and weight {best}", flush=True)
    for name, own in errors.items():
        print(f"{name:<34} test error {np.mean(own):.4f} ± {np.std(own):.4f}")


if __name__ == "__main__":
    main()
