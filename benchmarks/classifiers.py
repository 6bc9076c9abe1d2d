"""Our classifiers beside common ones, on the same splits and the same augmented images.

    python benchmarks/classifiers.py DATA_FOLDER [--sets mnist-300 breast] [--methods PatchNBMF cnn] [--quick]

Each result is added to --out as it comes, and a second run goes on from there.
"""

import argparse
import csv
import functools
import itertools
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from kymatio.scattering2d.frontend.torch_frontend import ScatteringTorch2D
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.metrics import roc_auc_score
from sklearn.svm import SVC
from torch import nn
from torch.nn import functional
from torchmetrics.functional.classification import multiclass_calibration_error

from qnbmf.datamodules import MNISTDataModule, NumpyDataModule
from qnbmf.features import patch_grid
from qnbmf.heads import KernelRidge, Sizes
from qnbmf.models import FCNN, ClasswiseNBMF, NBMFClassifier, PatchNBMF
from qnbmf.models.gradient import GradientClassifier
from qnbmf.optim import ClampedRMSprop
from qnbmf.qubo import Solution
from qnbmf.training import quiet, silent_trainer
from qnbmf.workflows.recipes import Request, Shape, recipe_for

SETS = {
    "mnist-150": functools.partial(MNISTDataModule, train_size=150, test_size=2000),
    "mnist-300": functools.partial(MNISTDataModule, train_size=300, test_size=2000),
    "mnist-60000": MNISTDataModule,
    "breast": functools.partial(NumpyDataModule, "breastmnist.npz", val_size=0),
}
COLUMNS = ["set", "method", "augmented", "seed", "accuracy", "auc", "calibration_error", "seconds", "cpu_seconds"]


class CNN(GradientClassifier):
    """Two convolutions with pooling, and a linear layer."""

    make_optimizer = functools.partial(torch.optim.Adam, lr=2e-3)

    def build(self):
        first = [nn.Conv2d(self.schema.shape[0], 16, 5), nn.MaxPool2d(2), nn.ReLU()]
        second = [nn.Conv2d(16, 32, 5), nn.MaxPool2d(2), nn.ReLU(), nn.Flatten(), nn.Dropout(0.3)]
        self.layers = nn.Sequential(nn.Unflatten(1, self.schema.shape), *first, *second)
        self.layers.append(nn.Linear(self.layers(torch.zeros(1, self.schema.features)).shape[1], self.schema.classes))

    def logits(self, rows):
        return self.layers(rows)


class NoiseParts(PatchNBMF):
    """Starts from parts that are patches of white noise."""

    def initialize(self):
        super().initialize()
        noise = torch.randn(self.rank, *self.part_schema.shape)
        self.basis.copy_(0.3 * patch_grid.halves(patch_grid.centred(noise), torch.tensor(1.0))[0])


def nearest_part(batch):
    """An annealer that allows exactly one part. With it, the alternation is Lloyd's k-means."""
    nearest = (batch.gram.diagonal() - 2 * batch.correlation).argmin(axis=1)
    return Solution.of(batch, np.eye(batch.rank, dtype=np.uint8)[nearest])


def ours(kind, epochs=None, **arguments):
    """Return a method that trains one of our models. By default, for 1,200 steps and at least three epochs."""

    def method(data, test):
        model = kind(seed=data.seed, **arguments)
        silent_trainer(max_epochs=epochs or max(3, 1200 * 32 // len(data.training_set()))).fit(model, data)
        with torch.no_grad():
            return torch.cat([model.eval()(some)["probabilities"] for some in test.split(1000)]).numpy()

    return method


def scattering(images):
    """Return the square roots of the wavelet scattering coefficients, at J = 3."""
    transform = ScatteringTorch2D(3, images.shape[2:])
    return torch.cat([transform(some).flatten(1).clamp_min(0).sqrt() for some in images.split(64)])


def tuned(make, choices, features=lambda images: images.flatten(1)):
    """Return a method that chooses a scikit-learn model's setting on a fifth of the training images, and refits."""

    def method(data, test):
        images, labels = data.training_set()[:]
        x, y, views = features(images).numpy(), labels.numpy(), data.augment + 1
        turns = np.random.default_rng(data.seed).permutation(len(y) // views).repeat(views)
        held, used = (turns % 5 == 0) & (np.arange(len(y)) % views == 0), (turns % 5 != 0) & (turns < 10_000)
        best = max(choices, key=lambda c: quality(scores(make(c).fit(x[used], y[used]), x[held]), y[held]))
        return scores(make(best).fit(x, y), features(test).numpy())

    return method


def scores(estimator, x):
    values = estimator.predict_proba(x) if hasattr(estimator, "predict_proba") else estimator.decision_function(x)
    return np.stack([-values, values], axis=1) if values.ndim == 1 else values


def quality(values, labels):
    """The AUC for two classes, and the accuracy for more."""
    return roc_auc_score(labels, values[:, 1]) if values.shape[1] == 2 else (values.argmax(axis=1) == labels).mean()


def scattering_with_our_head(data, test):
    images, labels = data.training_set()[:]
    train, test = (functional.normalize(scattering(some)) for some in (images, test))
    head, classes = KernelRidge(), data.schema.classes
    head.build(Sizes(classes, features=0, width=0, rank=0, pooled=train.shape[1]))
    head.regress(train, functional.one_hot(labels).double() - 1 / classes, None, torch.arange(len(train)))
    return (head.kernel(test) @ head.weights).numpy()


FROZEN = {"optimizer": functools.partial(ClampedRMSprop, lr=0.0), "steps": 1, "reseed": False}
METHODS = {
    "PatchNBMF": ours(PatchNBMF, 5),
    "ClasswiseNBMF": ours(ClasswiseNBMF, 3, blur=1.0),
    "classwise-sharp": ours(ClasswiseNBMF, 3),
    "NBMFClassifier": ours(NBMFClassifier, 10),
    "logistic": tuned(lambda c: LogisticRegression(C=c, max_iter=300, tol=1e-3), (0.1, 1.0)),
    "fcnn": ours(FCNN, hidden=(128,)),
    "svm": tuned(lambda c: SVC(C=c), (10.0, 1.0)),
    "cnn": ours(CNN),
    "scattering": tuned(RidgeClassifier, (0.1, 1.0, 0.01, 10.0), scattering),
    "scattering-kernel": scattering_with_our_head,
    "noise-parts": ours(NoiseParts, 1, sparsity=0.0, **FROZEN),
    "patch-parts": ours(PatchNBMF, 1, **FROZEN),
    "kmeans-parts": ours(PatchNBMF, 5, annealer=nearest_part, sparsity=0.0),
}
TOO_LARGE = {("mnist-60000", "svm"), ("mnist-60000", "scattering-kernel")}


def measure(data, method):
    """Return the figures of COLUMNS from the accuracy on. The times cover fitting and predicting."""
    test, labels = data.splits["test"][:]
    torch.manual_seed(data.seed)
    began = time.perf_counter(), time.process_time()
    values = METHODS[method](data, test)
    times = time.perf_counter() - began[0], time.process_time() - began[1]
    auc = quality(values, labels.numpy()) if values.shape[1] == 2 else np.nan
    error = np.nan
    if values.min() >= 0:  # They are probabilities.
        error = float(multiclass_calibration_error(torch.from_numpy(values), labels, values.shape[1], n_bins=15))
    return (values.argmax(axis=1) == labels.numpy()).mean(), auc, error, *times


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", help="The folder that holds MNIST/raw and breastmnist.npz.")
    parser.add_argument("--sets", nargs="+", choices=SETS, default=["mnist-300", "breast"])
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--augmented", nargs="+", choices=["no", "yes"], default=["no", "yes"])
    parser.add_argument("--splits", type=int, default=5)
    parser.add_argument("--out", type=Path, help="By default classifiers.csv, or classifiers_quick.csv.")
    parser.add_argument("--quick", action="store_true", help="Three methods on one small split.")
    options = parser.parse_args()
    if options.quick:
        options.sets, options.methods, options.splits = ["mnist-150"], ["PatchNBMF", "svm", "scattering"], 1
        options.augmented = ["no"]
    out = options.out or Path("classifiers_quick.csv" if options.quick else "classifiers.csv")
    if not out.exists():
        out.write_text(",".join(COLUMNS) + "\n")
    done = set(pd.read_csv(out)[COLUMNS[:4]].itertuples(index=False, name=None))

    for seed, name, augmented in itertools.product(range(options.splits), options.sets, options.augmented):
        data = SETS[name](root=options.data, seed=seed, **({"test_size": 200} if options.quick else {}))
        data.setup()
        if augmented == "yes":
            recipe = recipe_for(Request(classify=True), Shape(data.schema, len(data.splits["train"])), seed)
            data.augment = recipe.data.get("augment", 0)
        for method in options.methods if data.augment or augmented == "no" else ():
            if (key := (name, method, augmented, seed)) not in done and (name, method) not in TOO_LARGE:
                with quiet(), out.open("a", newline="") as file:
                    csv.writer(file).writerow([*key, *measure(data, method)])

    groups = pd.read_csv(out).drop(columns="seed").groupby(COLUMNS[:3])
    summary = groups.mean().assign(accuracy_deviation=groups["accuracy"].std(), splits=groups.size())
    print(summary.round(4).to_string(na_rep=""))


if __name__ == "__main__":
    main()
