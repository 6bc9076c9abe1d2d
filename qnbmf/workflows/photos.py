"""`classify` and `factorize` for photos: parts on a pretrained network's features, and a report of their masks."""

import copy
import dataclasses
import math
import time
from pathlib import Path
from typing import cast

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from qnbmf.callbacks.recording import OutputRecorder
from qnbmf.datamodules import ImageFolderDataModule, NumpyDataModule
from qnbmf.datamodules.image_files import ImageFiles
from qnbmf.datamodules.samples import Samples
from qnbmf.datamodules.splitting import take_fold
from qnbmf.errors import InputError
from qnbmf.models import ConceptNBMF
from qnbmf.models.base import Outputs
from qnbmf.models.recommended import PHOTO_SIDE, Recipe, is_photo, recommended_for_photos
from qnbmf.preprocessing.backbones import DEFAULT_BACKBONE, DEFAULT_SIDE, Backbone
from qnbmf.progress import activity, tracked
from qnbmf.report import photos as report
from qnbmf.report.findings import Evaluation
from qnbmf.report.listing import Listing, answers, in_steps
from qnbmf.report.photos import PhotoFindings
from qnbmf.report.spreadsheet import write_csv
from qnbmf.workflows import held_out
from qnbmf.workflows.fitting import at_most, batches, fit, labels_of, predict
from qnbmf.workflows.folder import staged
from qnbmf.workflows.results import Job, files_in, train_and_write
from qnbmf.workflows.scores import check_scorable, confusion_of, score

_FOLDS, _FEWER_FOLDS, _MANY_PHOTOS = 5, 3, 300
_SURVEYED, _THUMBNAIL = 120, 48  # The images that tell whether a set is aligned, and their side.
_ALIGNED = 0.3  # Snapshots and objects on a plain ground give 0.1, faces 0.5, and a fixed camera 0.9.
_FILES = {
    "codes.csv": "Each photo's ID, then the fraction of it that each part covers.",
    "parts.csv": "One line for each part: what it adds to each of the network's features.",
}


def backbone_for(job: Job, unless_aligned: bool = False) -> Backbone | None:
    """Return the backbone that the job asks for or that suits its data, if any, and have a folder read at its size."""
    data, is_chosen = job.data, job.backbone != "auto" or job.weights is not None
    if job.backbone is None:
        return None
    if isinstance(data, ImageFolderDataModule):
        asked = [] if data.image_size is None else np.ravel(data.image_size).tolist()
        is_large = min([data.native_size(), *asked]) >= PHOTO_SIDE
    elif isinstance(data, NumpyDataModule) and (schema := data.read(None).schema).is_image:
        asked, is_large = [], is_photo(schema)
    elif is_chosen:
        raise InputError(f"A backbone looks at images, and {job.title} is a table. Leave out --backbone and --weights.")
    else:
        return None
    if not is_chosen and not is_large:
        return None
    if not is_chosen and unless_aligned and alignment(_thumbnails(job)) > _ALIGNED:
        job.say("The images are aligned, so each part is a whole image. For parts that move, name a --backbone.")
        return None
    if job.scaling != "auto":
        raise InputError(f"A backbone takes plain pixels. Leave out --scale {job.scaling}, or pass --backbone none.")
    side = max(asked, default=DEFAULT_SIDE)
    if isinstance(data, ImageFolderDataModule) and not asked:
        data.image_size = side
    return Backbone(DEFAULT_BACKBONE if job.backbone == "auto" else job.backbone, job.weights, side)


def alignment(images: Tensor) -> float:
    """Return how well the edges of a typical one of the `images` correlate with those of its three likest others.

    Only then can a few whole-image parts reconstruct them. Light and colour, which all photos share, are left out.
    """
    grey = images.mean(dim=1, keepdim=True)
    edges = functional.normalize((grey - functional.avg_pool2d(grey, 7, 1, 3, count_include_pad=False)).flatten(1))
    likeness = (edges @ edges.T).fill_diagonal_(0)
    return float(likeness.topk(min(3, max(1, len(images) - 1))).values.mean(dim=1).median())


def classify_photos(job: Job, backbone: Backbone) -> PhotoFindings:
    """Score `ConceptNBMF` beside the baselines, train it on all training photos, and write the result.

    The scores are those on the data's test split if it has one, and else come from cross-validation.
    """
    from qnbmf.workflows.baselines import score_photo_baselines  # scikit-learn takes a second to import.

    data, notes = job.data, job.read()
    remarks, splits = _splits(job)
    samples, schema, is_folded = data.splits["train"], data.schema, len(splits) > 1
    recipe = _recipe(job, backbone, classify=True)
    scoring = f"scored by {len(splits)}-fold cross-validation" if is_folded else f"with {len(splits[0][1]):,} held out"
    job.say(f"Training ConceptNBMF on {len(samples):,} photos, {scoring}.")
    with staged(job.out, job.overwrite) as folder, backbone.caching():
        began = time.perf_counter()
        findings, outputs = _train(job, recipe, backbone, folder, notes)
        models = [findings.model]
        if is_folded:
            models = [_fitted(job, recipe, backbone, train) for train, _ in tracked(splits, "Cross-validating")]
        tests = [test for _, test in splits]
        with activity("Classifying the held-out photos"):
            found = [predict(model, test)["probabilities"] for model, test in zip(models, tests, strict=True)]
        labels, probabilities = np.concatenate([labels_of(test) for test in tests]), torch.cat(found).numpy()
        ours, guesses = (
            score("ConceptNBMF", labels, probabilities, time.perf_counter() - began),
            probabilities.argmax(1),
        )
        job.say("Training the baselines.")
        scores = (ours, *score_photo_baselines(backbone, findings.model.rows, schema, splits, data.seed))
        folds = len(splits) if is_folded else 0
        evaluation = Evaluation(scores, confusion_of(labels, guesses, schema.classes), len(samples), folds)
        held_out.write(folder, evaluation, np.concatenate([test.names for test in tests]), labels, guesses, schema)
        for remark in remarks:
            job.say(remark)
        notes += remarks
        tested = np.searchsorted(findings.listed.indices, np.concatenate([test.indices for test in tests]))
        everyone = outputs["probabilities"].numpy()
        everyone[tested] = probabilities
        judges = [model for model, test in zip(models, tests, strict=True) for _ in range(len(test))]
        findings = dataclasses.replace(
            findings,
            evaluation=evaluation,
            listing=dataclasses.replace(findings.listing, **answers(everyone, tested)),
            judges=dict(zip(tested.tolist(), judges, strict=True)),
        )
        _write_report(findings, folder)
    return findings


def factorize_photos(job: Job, backbone: Backbone) -> PhotoFindings:
    """Find parts in the job's photos without their labels, and write the result."""
    notes = job.read()
    notes += job.use_training_split()
    count = len(job.data.splits["train"])
    job.say(f"Training ConceptNBMF on {count:,} photos, for parts that move. --backbone none gives whole-image parts.")
    with staged(job.out, job.overwrite) as folder, backbone.caching():
        findings, _ = _train(job, _recipe(job, backbone, classify=False), backbone, folder, notes)
        _write_report(findings, folder)
    return findings


def _thumbnails(job: Job) -> Tensor:
    data = copy.copy(job.data)
    if isinstance(data, ImageFolderDataModule):
        data.image_size, data.cache_mb, data.colour = _THUMBNAIL, 0, False
    with activity("Checking whether the images are aligned"):
        samples = at_most(data.read(None).samples, _SURVEYED, 2**40, data.seed)
        return torch.cat([functional.adaptive_avg_pool2d(batch, _THUMBNAIL) for batch in batches(samples)])


def _splits(job: Job) -> tuple[list[str], list[tuple[Samples, Samples]]]:
    """Return remarks on the data, and the pairs of training and held-out photos that give the scores."""
    data = job.data
    remarks = held_out.use_validation_split(data)
    if len(data.splits["test"]) or data.test_size is not None:
        return remarks + held_out.check_splits(data), [(data.splits["train"], data.splits["test"])]
    samples, classes = data.splits["train"], data.schema.class_names
    held_out.check_labels(data.schema, samples, len(samples))
    counts = np.bincount(labels_of(samples), minlength=len(classes))
    remarks += check_scorable(classes, counts - 1, counts)
    groups = len(samples) if samples.group_names is None else len(np.unique(samples.group_names))
    folds = max(2, min(_FOLDS if len(samples) <= _MANY_PHOTOS else _FEWER_FOLDS, int(counts.max()), groups))
    pairs = [take_fold(samples, folds, fold, np.random.default_rng(data.seed))[::-1] for fold in range(folds)]
    if any(len(np.unique(labels_of(train))) < 2 for train, _ in pairs):
        raise InputError("Without one fold, the photos are of a single class. Give each class more photos or groups.")
    remarks.append("Each photo was scored by a model that never saw it. The saved model then trained on all.")
    return remarks, pairs


def _recipe(job: Job, backbone: Backbone, classify: bool) -> Recipe:
    recipe = job.adjusted(recommended_for_photos(classify, job.data.seed))
    source = {"backbone": backbone.source, "weights": backbone.weights, "side": backbone.side}
    return dataclasses.replace(recipe, arguments=recipe.arguments | source)


def _fitted(job: Job, recipe: Recipe, backbone: Backbone, samples: Samples) -> ConceptNBMF:
    model = cast(ConceptNBMF, recipe.build(backbone=backbone))
    fit(model, job.data.schema, samples, recipe.epochs)
    return model


def _train(
    job: Job, recipe: Recipe, backbone: Backbone, folder: Path, notes: list[str]
) -> tuple[PhotoFindings, Outputs]:
    """Train on the training split, and write all but the scores and the report. Return the written outputs too."""
    model, recorder = cast(ConceptNBMF, recipe.build(backbone=backbone)), OutputRecorder()
    samples, predicted = job.data.splits["train"], job.data.splits["predict"]
    metrics = train_and_write(job, recipe, model, folder, notes, predict_callbacks=[recorder])
    outputs = recorder.outputs
    if predicted.data is samples.data and np.isin(samples.indices, predicted.indices).all():
        areas = outputs["codes"][np.searchsorted(predicted.indices, samples.indices)]
    else:
        areas = predict(model, samples)["codes"]
    labels = None if predicted.labels is None else labels_of(predicted)
    listing = Listing(predicted.names, in_steps(outputs["codes"]), has_fractions=True, label=labels)
    unexplained, aspect = metrics["train/relative_error"] ** 2, _aspect(job, samples)
    return PhotoFindings(job.title, model, samples, areas, aspect, unexplained, notes, predicted, listing), outputs


def _aspect(job: Job, samples: Samples) -> float:
    """Return a typical photo's width over its height."""
    is_stretched = isinstance(samples.data, ImageFiles) and samples.data.resize == "stretch"
    sizes = [header.size for header in samples.data.headers] if is_stretched else [job.data.schema.shape[1:]]
    return math.exp(np.median([math.log(width / height) for height, width in sizes]))


def _write_report(findings: PhotoFindings, folder: Path) -> None:
    records = report.describe(findings)
    if findings.evaluation:
        write_csv(folder / findings.listing.file, findings.listing.lines(findings.model.schema.class_names))
        write_csv(folder / "evidence.csv", report.evidence_lines(findings, records))
    else:
        write_csv(folder / "patch_fit.csv", [["unexplained"], [round(findings.unexplained, 6)]])
    with activity("Writing the report"):
        (folder / "report.html").write_text(report.render(findings, records, files_in(folder) | _FILES), "utf-8")
