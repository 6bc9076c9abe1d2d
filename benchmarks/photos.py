"""Photos: accuracy beside the linear probe, our parts beside k-means and NMF, and the cost beside the backbone's.

python benchmarks/photos.py DATA [fit] [command] [accuracy] [parts] [--sets NAME ...] [--quick]

DATA/photos holds a folder of classes for each set. The defaults were chosen on other splits of the three usual sets.
"""

import argparse
import resource
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from sklearn.cluster import KMeans
from sklearn.decomposition import NMF
from torch.nn.functional import normalize, one_hot

from qnbmf.annealers import GreedyAnnealer
from qnbmf.cli import main as qnbmf
from qnbmf.core import encode, factorize
from qnbmf.datamodules import ImageFolderDataModule
from qnbmf.datamodules.splitting import take
from qnbmf.heads.ridge import fit_linear, part_prior
from qnbmf.models import ConceptNBMF
from qnbmf.optim import CoordinateDescent
from qnbmf.preprocessing.backbones import Backbone, probe_features
from qnbmf.workflows.baselines import linear_probe
from qnbmf.workflows.fitting import batches, labels_of, predict, train_recipe
from qnbmf.workflows.recipes import Request, Shape, recipe_for

SPLITS, RANK, TOKENS = 5, 32, 12_000


def read(folder: Path, quick: bool) -> ImageFolderDataModule:
    data = ImageFolderDataModule(folder, image_size=224, train_size=24 if quick else None)
    data.setup()
    return data


def split(data: ImageFolderDataModule, count: int, seed: int):
    photos = data.splits["train"]
    return take(photos, min(count, len(photos) // 2), np.random.default_rng(seed), "The training set")


def trained(data: ImageFolderDataModule, backbone: Backbone, photos, seed: int) -> ConceptNBMF:
    recipe = recipe_for(Request(classify=True, backbone=backbone), Shape(data.schema, len(photos)), seed)
    return train_recipe(recipe, data.schema, photos)


def calibration_error(probabilities: np.ndarray, labels: np.ndarray) -> float:
    """Return the expected calibration error of the likeliest class, in ten bins of equal width."""
    confidence = probabilities.max(axis=1)
    gaps = (probabilities.argmax(axis=1) == labels) - confidence
    return np.abs(np.bincount((confidence * 10).astype(int).clip(max=9), gaps)).sum() / len(labels)


def accuracy(name: str, data: ImageFolderDataModule, backbone: Backbone, quick: bool) -> None:
    for count in (200,) if quick else (200, 50):
        rows = []
        for seed in range(1 if quick else SPLITS):
            train, test = split(data, count, seed)
            known, new = (torch.cat([probe_features(backbone(b)) for b in batches(own)]) for own in (train, test))
            probe = linear_probe(known.numpy(), labels_of(train), data.schema.classes, seed)(new.numpy())
            ours = predict(trained(data, backbone, train, seed), test)["probabilities"].numpy()
            hits = np.stack([ours.argmax(axis=1), probe.argmax(axis=1)]) == labels_of(test)
            rows.append([*hits.mean(axis=1), calibration_error(ours, labels_of(test))])
        print(
            "{}, {} photos: ours {:.1%}, probe {:.1%}; calibration error {:.3f}".format(
                name, len(train), *np.mean(rows, axis=0)
            ),
            flush=True,
        )


def binary_parts(tokens: torch.Tensor, seed: int):
    options = {"annealer": GreedyAnnealer(), "sparsity": 0.015}
    settings = {"signed": True, "start": "kmeans", "optimizer": CoordinateDescent, "steps": 2, "alpha": 1.0}
    basis = factorize(tokens, RANK, epochs=4, scaling="none", seed=seed, **settings, **options).basis
    return basis, lambda new: encode(new, basis, **options)


def kmeans_parts(tokens: torch.Tensor, seed: int):
    model = KMeans(RANK, random_state=seed).fit(tokens.numpy())
    return torch.tensor(model.cluster_centers_), lambda new: torch.eye(RANK)[model.predict(new.numpy())]


def nmf_parts(tokens: torch.Tensor, seed: int):
    """NMF takes no negative values, so it gets each token's positive and negative halves side by side."""

    def halves(values: torch.Tensor) -> np.ndarray:
        return torch.cat([values, -values], dim=1).relu().numpy()

    model = NMF(RANK, random_state=seed).fit(halves(tokens))
    return torch.sub(*torch.tensor(model.components_).chunk(2, dim=1)), lambda new: torch.tensor(
        model.transform(halves(new))
    )


def parts(name: str, data: ImageFolderDataModule, backbone: Backbone, quick: bool) -> None:
    """All three learn from the same uniform draw of tokens, and get one head: ridge on cube roots of mean codes."""
    methods, results = {"binary": binary_parts, "k-means": kmeans_parts, "NMF": nmf_parts}, {}
    for seed in range(1 if quick else SPLITS):
        train, test = split(data, 200, seed)
        known, new = (torch.cat([backbone(b)[:, 1:] for b in batches(own)]).float() for own in (train, test))
        mean = known.mean(dim=(0, 1))
        known, new = (normalize(own - mean, dim=2) for own in (known, new))
        drawn = known.flatten(0, 1)[np.random.default_rng(seed).permutation(known[..., 0].numel())[:TOKENS]]
        targets = one_hot(torch.tensor(labels_of(train)), data.schema.classes).double()
        for method, learn in methods.items():
            began = time.process_time()
            basis, coder = learn(drawn, seed)
            codes = [coder(own.flatten(0, 1)).unflatten(0, own.shape[:2]) for own in (known, new)]
            seconds = time.process_time() - began
            seen, unseen = (own.mean(dim=1).double() ** (1 / 3) for own in codes)
            prior = part_prior(seen, basis.double())
            weights, _ = fit_linear(seen, targets - targets.mean(dim=0), prior, 0.25, torch.arange(len(seen)))
            right = ((unseen @ weights + targets.mean(dim=0)).argmax(dim=1).numpy() == labels_of(test)).mean()
            explained = 1 - (new - codes[1] @ basis).square().sum() / (new - new.mean(dim=(0, 1))).square().sum()
            cosines = (normalize(basis) @ normalize(learn(drawn, seed + 100)[0]).T).numpy()
            agreement = cosines[linear_sum_assignment(cosines, maximize=True)].mean()
            results.setdefault(method, []).append([right, float(explained), agreement, seconds])
    for method, rows in results.items():
        right, explained, agreement, seconds = np.mean(rows, axis=0)
        print(
            f"{name}, rank {RANK}, {method}: accuracy {right:.1%}, R² {explained:.3f}, two seeds' matched cosine "
            f"{agreement:.2f}, {seconds:.1f} CPU s",
            flush=True,
        )


def cost(folder: Path, data: ImageFolderDataModule, backbone: Backbone, job: str) -> None:
    """Compare the CPU time of a "fit", or of the whole "command", with the part of it that is spent in the network."""
    in_network, forward = [], Backbone._maps

    def timed(own: Backbone, images: torch.Tensor):
        began, maps = time.process_time(), forward(own, images)
        in_network.append(time.process_time() - began)
        return maps

    Backbone._maps = timed
    began = time.process_time()
    if job == "fit":
        trained(data, backbone, data.splits["train"], 0)
    else:
        with tempfile.TemporaryDirectory() as out:
            qnbmf(["classify", str(folder), "--out", out])
    Backbone._maps = forward
    seconds, peak = time.process_time() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    ratio = seconds / sum(in_network)
    print(f"{folder.name}, {job}: {seconds:.0f} CPU s, {ratio:.2f} times the network's, {peak:.1f} GB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("measures", nargs="*", default=["fit", "command", "accuracy", "parts"])
    parser.add_argument("--sets", nargs="+", default=["flowers", "trashnet", "elpv"])
    parser.add_argument("--quick", action="store_true", help="only check that it runs")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", message="Maximum number of iterations")
    for name in options.sets:
        data, backbone = read(folder := options.data / "photos" / name, options.quick), Backbone()
        with backbone.caching():
            for job in ("fit", "command"):  # The fit comes first, while the cache is empty.
                if job in options.measures:
                    cost(folder, data, backbone, job)
            for measure in (accuracy, parts):
                if measure.__name__ in options.measures:
                    measure(name, data, backbone, options.quick)


if __name__ == "__main__":
    main()
