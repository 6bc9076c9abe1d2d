"""Defects, rare classes, new classes and small photos, each beside the usual method on the same backbone.

python benchmarks/defects.py DATA [unlabelled] [balanced] [new] [small] [--seeds N ...] [--quick]

DATA/photos holds tiles, tiles_masks, flowers and trashnet. The defaults were chosen on the splits of seeds 100 to 105.
"""

import argparse
import dataclasses
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from sklearn.covariance import LedoitWolf
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from torch.nn import functional

from qnbmf.datamodules import ImageFolderDataModule
from qnbmf.datamodules.samples import Samples
from qnbmf.datamodules.splitting import take
from qnbmf.preprocessing.backbones import Backbone, probe_features
from qnbmf.schema import Schema
from qnbmf.workflows.baselines import linear_probe
from qnbmf.workflows.fitting import batches, labels_of, train_recipe
from qnbmf.workflows.recipes import Request, Shape, recipe_for

GOOD, LABELLED, SMALL = 150, 200, 32


@dataclasses.dataclass
class Bench:
    root: Path
    backbone: Backbone
    seeds: list[int]
    quick: bool

    def read(self, name: str, side: int = 224) -> tuple[Samples, Schema]:
        data = ImageFolderDataModule(self.root / name, image_size=side, train_size=42 if self.quick else None)
        data.setup()
        return data.splits["train"], data.schema

    def split(self, photos: Samples, count: int, seed: int) -> tuple[Samples, Samples]:
        return take(photos, min(count, 2 * len(photos) // 3), np.random.default_rng(seed), "The training set")

    def train(self, photos: Samples, schema: Schema, seed: int, **request):
        recipe = recipe_for(Request(backbone=self.backbone, **request), Shape(schema, len(photos)), seed)
        return train_recipe(recipe, schema, photos)

    def features(self, photos: Samples) -> np.ndarray:
        return torch.cat([probe_features(self.backbone(batch)) for batch in batches(photos)]).numpy()

    def patches(self, photos: Samples) -> torch.Tensor:
        return torch.cat([self.backbone(batch)[:, 1:] for batch in batches(photos)]).float()

    def on_defect(self, photos: Samples, maps: torch.Tensor) -> np.ndarray:
        """Return whether the hottest patch of each photo's map touches the mask of its defect."""
        hits = np.zeros(len(photos), bool)
        for index, name in enumerate(photos.names):
            if (path := (self.root / "tiles_masks" / name).with_suffix(".png")).exists():
                mask = torch.tensor(np.array(Image.open(path).convert("L")) > 127)[None].float()
                hits[index] = functional.adaptive_max_pool2d(mask, self.backbone.grid).flatten()[maps[index].argmax()]
        return hits


def joined(method, photos: Samples) -> dict[str, torch.Tensor]:
    pieces = [method(batch) for batch in batches(photos)]
    return {name: torch.cat([piece[name] for piece in pieces]) for name in pieces[0]}


def without(photos: Samples, others: Samples) -> Samples:
    return photos.subset(np.flatnonzero(~np.isin(photos.indices, others.indices)))


def report(title: str, rows: list[dict[str, float]]) -> None:
    print(f"{title}:", ", ".join(f"{name} {np.mean([row[name] for row in rows]):.3f}" for name in rows[0]), flush=True)


def unlabelled(bench: Bench) -> None:
    """`factorize` on good tiles, against the nearest of all their patches. The times leave out the backbone."""
    photos, schema = bench.read("tiles")
    good, rows = schema.class_names.index("free"), []
    for seed in bench.seeds:
        train = bench.split(photos.subset(np.flatnonzero(labels_of(photos) == good)), GOOD, seed)[0]
        test = without(photos, train)
        model, is_bad = bench.train(train, schema, seed), labels_of(test) != good
        known = bench.patches(train).flatten(0, 1)
        lengths, new = known.square().sum(dim=1), bench.patches(test)
        began = time.process_time()
        bench.patches(test)  # What it takes to read the photos and their cached tokens.
        read = time.process_time()
        ours = joined(model, test)
        middle = time.process_time()
        nearest = new.square().sum(dim=2)
        nearest += torch.stack([torch.addmm(lengths, own, known.T, alpha=-2).amin(dim=1) for own in new])
        ended = time.process_time()
        is_flagged = (ours["errors"][:, 0] > model.familiarity.threshold).numpy()
        rows.append(
            {
                "AUC": roc_auc_score(is_bad, ours["errors"][:, 0]),
                "AUC of nearest patches": roc_auc_score(is_bad, nearest.topk(3).values.mean(dim=1)),
                "on the defect": bench.on_defect(test, ours["error_maps"])[is_bad].mean(),
                "nearest patches on it": bench.on_defect(test, nearest)[is_bad].mean(),
                "CPU ms": 1000 * ((middle - read) - (read - began)) / len(test),
                "CPU ms of nearest patches": 1000 * (ended - middle) / len(test),
                "good flagged": is_flagged[~is_bad].mean(),
                "defects flagged": is_flagged[is_bad].mean(),
            }
        )
    report("Tiles, without labels", rows)


def balanced(bench: Bench) -> None:
    """`classify --balanced` on tiles, against a probe with the same weights."""
    photos, schema = bench.read("tiles")
    good, rows = schema.class_names.index("free"), []
    for seed in bench.seeds:
        train, test = bench.split(photos, LABELLED, seed)
        told = joined(bench.train(train, schema, seed, classify=True, class_weight="balanced").explain, test)
        probe = linear_probe(bench.features(train), labels_of(train), schema.classes, seed, "balanced")
        truth, guesses = labels_of(test), told["predicted"].numpy()
        rows.append(
            {
                "balanced accuracy": balanced_accuracy_score(truth, guesses),
                "of the probe": balanced_accuracy_score(truth, probe(bench.features(test)).argmax(axis=1)),
                "evidence on the defect": bench.on_defect(test, told["evidence"])[
                    (guesses == truth) & (truth != good)
                ].mean(),
            }
        )
    report("Tiles, with balanced classes", rows)


def simple_scores(known: np.ndarray, labels: np.ndarray, new: np.ndarray) -> dict[str, np.ndarray]:
    """Return the usual scores of unfamiliarity on the probe's features."""
    known, new = ((own - known.mean(axis=0)) / known.var(axis=0).mean() ** 0.5 for own in (known, new))
    probe = LogisticRegression(C=100 / known.shape[1], max_iter=200).fit(known, labels)
    means = np.stack([known[labels == label].mean(axis=0) for label in probe.classes_])
    precision = LedoitWolf().fit(known - means[np.searchsorted(probe.classes_, labels)]).precision_
    units, gaps = [functional.normalize(torch.tensor(own)) for own in (new, known)], new[:, None] - means
    return {
        "softmax": -probe.predict_proba(new).max(axis=1),
        "logit": -probe.decision_function(new).max(axis=1),
        "nearest neighbour": torch.cdist(*units).amin(dim=1).numpy(),
        "Mahalanobis": (gaps @ precision * gaps).sum(axis=2).min(axis=1),
    }


def new(bench: Bench) -> None:
    """The AUC with which a class that was left out is told from the known ones. Each split leaves out another."""
    for name in ("flowers", "trashnet"):
        (photos, schema), rows = bench.read(name), []
        for seed in bench.seeds:
            left_out = seed % schema.classes
            train = bench.split(photos.subset(np.flatnonzero(labels_of(photos) != left_out)), LABELLED, seed)[0]
            model, test = bench.train(train, schema, seed, classify=True), without(photos, train)
            errors, is_new = joined(model, test)["errors"][:, 0], labels_of(test) == left_out
            scores = {"ours": errors} | simple_scores(bench.features(train), labels_of(train), bench.features(test))
            is_flagged = (errors > model.familiarity.threshold).numpy()
            flags = {"known flagged": is_flagged[~is_new].mean(), "new flagged": is_flagged[is_new].mean()}
            rows.append({method: roc_auc_score(is_new, own) for method, own in scores.items()} | flags)
        report(f"A new class of {name}", rows)


def small(bench: Bench) -> None:
    """The accuracy on photos that were shrunk to 32 pixels."""
    for name in ("flowers", "trashnet"):
        (photos, schema), rows = bench.read(name, SMALL), []
        for seed in bench.seeds:
            train, test = bench.split(photos, LABELLED, seed)
            ours = joined(bench.train(train, schema, seed, classify=True), test)["probabilities"].numpy()
            probe = linear_probe(bench.features(train), labels_of(train), schema.classes, seed)(bench.features(test))
            found = {"accuracy": ours, "of the probe": probe}
            rows.append({method: (own.argmax(axis=1) == labels_of(test)).mean() for method, own in found.items()})
        report(f"{name} at {SMALL} pixels", rows)


def main() -> None:
    measures = {measure.__name__: measure for measure in (unlabelled, balanced, new, small)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("measures", nargs="*", default=list(measures))
    parser.add_argument("--seeds", type=int, nargs="+", default=list(range(5)))
    parser.add_argument("--quick", action="store_true", help="only check that it runs")
    options = parser.parse_args()
    bench = Bench(options.data / "photos", Backbone(), options.seeds[: 1 if options.quick else None], options.quick)
    with bench.backbone.caching():
        for name in options.measures:
            measures[name](bench)


if __name__ == "__main__":
    main()
