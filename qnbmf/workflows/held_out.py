"""The samples that score a classifier: how they are chosen and checked, and the scores on them."""

import dataclasses
import time
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from qnbmf.datamodules import DataModule, TableDataModule
from qnbmf.datamodules.samples import Samples
from qnbmf.datamodules.splitting import take_fold
from qnbmf.errors import InputError
from qnbmf.progress import activity, tracked
from qnbmf.report.findings import Evaluation, Findings, Score
from qnbmf.report.listing import answers
from qnbmf.report.spreadsheet import write_csv
from qnbmf.schema import Schema
from qnbmf.workflows.analysis import Result
from qnbmf.workflows.fitting import labels_of, predict, train_recipe
from qnbmf.workflows.job import Job
from qnbmf.workflows.recipes import has_patches
from qnbmf.workflows.scores import check_scorable, confusion_of, score

Labels: TypeAlias = NDArray[np.int64]
Splits: TypeAlias = list[tuple[Samples, Samples]]  # Pairs of training and held-out samples.

_HELD_OUT = 0.25
_RARE = 0.5  # As a fraction of the commonest class.
_FOLDS, _FEWER_FOLDS, _MANY_PHOTOS = 5, 3, 300


def prepare(job: Job) -> None:
    """Before the data is read, have a quarter held out by default. Photos are cross-validated instead."""
    if job.request.backbone is None:
        job.data.default_fractions = (0.0, _HELD_OUT)  # type: ignore[misc]
    if isinstance(job.data, TableDataModule):
        job.data.allow_negative = True


def sizes(job: Job) -> dict[str, float]:
    """Return the size of the split that `prepare` added, as a config has it."""
    data = job.data
    is_added = (
        data.default_fractions[1] and data.test_size is None and data.splits["predict"] is not data.splits["test"]
    )
    return {"test_size": _HELD_OUT} if is_added else {}


def splits(job: Job) -> tuple[Splits, list[str]]:
    """Return the splits that give the scores, and tell and return remarks on them."""
    data, remarks = job.data, _use_validation_split(job.data)
    train, test = data.splits["train"], data.splits["test"]
    if not has_patches(data.schema) and job.request.scaling not in {"auto", "minmax"}:
        raise InputError(
            f"The classifier of tables scales each column itself. Leave out --scale {job.request.scaling}."
        )
    if job.request.backbone is None or len(test) or data.test_size is not None:
        pairs, remarks = [(train, test)], remarks + _check_splits(data)
        job.say(f"Training on {len(train):,} samples, with {len(test):,} held out.")
    else:
        _check_labels(data.schema, train, len(train))
        counts = np.bincount(labels_of(train), minlength=data.schema.classes)
        remarks += check_scorable(data.schema.class_names, counts - 1, counts)
        remarks.append("Each photo was scored by a model that never saw it. The saved model then trained on all.")
        pairs = _folds(train, int(counts.max()), data.seed)
        job.say(f"Training on {len(train):,} photos, scored by {len(pairs)}-fold cross-validation.")
    if job.request.class_weight is None:
        remarks += _rare_class_notes(data.schema, train)
    for remark in remarks:
        job.say(remark)
    return pairs, remarks


def _rare_class_notes(schema: Schema, train: Samples) -> list[str]:
    """Name the rarest class, if it is so rare that the most accurate classifier may seldom predict it."""
    labels, counts = np.unique(labels_of(train), return_counts=True)
    if counts.min() >= _RARE * counts.max():
        return []
    return [
        f'Class "{schema.class_names[labels[counts.argmin()]]}" has only {counts.min():,} of the {len(train):,} '
        "training samples, so it is predicted only on strong evidence. --balanced makes every class count alike."
    ]


def evaluate(job: Job, result: Result, findings: Findings, pairs: Splits, began: float, folder: Path) -> Findings:
    """Score the model, whose training `began` at that time, and the baselines on the `pairs`. Write the scores."""
    from qnbmf.workflows import baselines  # scikit-learn takes a second to import.

    schema, tests, is_folded = job.data.schema, [test for _, test in pairs], len(pairs) > 1
    tested = np.searchsorted(findings.samples.indices, np.concatenate([test.indices for test in tests]))
    everyone, models = np.array(findings.usage.probabilities).reshape(len(findings.samples), -1), [result.model]
    if is_folded:
        models = [train_recipe(result.recipe, schema, train) for train, _ in tracked(pairs, "Cross-validating")]
        with activity("Classifying the held-out photos"):
            everyone[tested] = np.concatenate(
                [predict(*pair, job.request.device)["probabilities"] for pair in zip(models, tests, strict=True)]
            )
    labels, guesses = np.concatenate([labels_of(test) for test in tests]), everyone[tested].argmax(axis=1)
    ours = score(type(result.model).__name__, labels, everyone[tested], time.perf_counter() - began)
    job.say("Training the baselines.")
    weights = job.request.class_weight
    if (backbone := job.request.backbone) is None:
        others, remarks = baselines.score_baselines(job.data, weights)
    else:
        others = baselines.score_photo_baselines(backbone, result.model.rows, schema, pairs, job.data.seed, weights)
        remarks = []
    for remark in remarks:
        job.say(remark)
    confusion, trained = confusion_of(labels, guesses, schema.classes), len(job.data.splits["train"])
    evaluation = Evaluation(
        (ours, *others), confusion, trained, len(pairs) if is_folded else 0, balanced=weights is not None
    )
    _write(folder, evaluation, np.concatenate([test.names for test in tests]), labels, guesses, schema)
    judges = [model for model, test in zip(models, tests, strict=True) for _ in range(len(test))]
    return dataclasses.replace(
        findings,
        evaluation=evaluation,
        listing=dataclasses.replace(findings.listing, **answers(everyone, tested)),
        judges=dict(zip(tested.tolist(), judges, strict=True)),
        notes=findings.notes + remarks,
    )


def _folds(samples: Samples, largest_class: int, seed: int) -> Splits:
    groups = len(samples) if samples.group_names is None else len(np.unique(samples.group_names))
    folds = max(2, min(_FOLDS if len(samples) <= _MANY_PHOTOS else _FEWER_FOLDS, largest_class, groups))
    pairs = [take_fold(samples, folds, fold, np.random.default_rng(seed))[::-1] for fold in range(folds)]
    if any(len(np.unique(labels_of(train))) < 2 for train, _ in pairs):
        raise InputError("Without one fold, the photos are of a single class. Give each class more photos or groups.")
    return pairs


def _use_validation_split(data: DataModule) -> list[str]:
    """If the data's only held-out split is called validation, score on that one. Return a remark on its use."""
    splits = data.splits
    if not len(splits["val"]):
        return []
    if splits["predict"] is splits["test"] or (data.train_size, data.test_size) != (None, None):
        return [f"The data's {len(splits['val']):,} validation samples were not used."]
    splits |= {"train": splits["predict"], "test": splits["val"], "predict": splits["val"]}
    return ["The data has no test split, so its validation split was held out for the scores."]


def _check_labels(schema: Schema, train: Samples, total: int) -> None:
    """Refuse labels that give no classifier. `total` counts the training and the held-out samples."""
    if schema.classes < 2 or train.labels is None:
        raise InputError(
            f"The data has {'only one class' if schema.classes else 'no labels'}. For a table, name the column of "
            "classes with --label; put images in one folder for each class. `qnbmf factorize` needs no labels."
        )
    if len(np.unique(labels_of(train))) < 2:
        raise InputError("The training samples are not of two classes. Give more samples, or a smaller --test-size.")
    if schema.classes > max(10, total // 2):
        raise InputError(
            f"{total:,} samples have {schema.classes:,} different labels, which look like IDs or amounts. Labels must "
            "name classes that have several samples each."
        )


def _check_splits(data: DataModule) -> list[str]:
    """Refuse splits that give no classifier or no score. Return remarks on classes that one of them lacks."""
    train, test, schema = data.splits["train"], data.splits["test"], data.schema
    _check_labels(schema, train, len(train) + len(test))
    if not len(test) or test.labels is None:
        raise InputError("No labelled sample is held out to score the classifier. Give more samples, or --test-size.")
    trained, tested = (np.bincount(labels_of(split), minlength=schema.classes) for split in (train, test))
    return check_scorable(schema.class_names, trained, tested)


def _write(
    folder: Path, evaluation: Evaluation, ids: NDArray[Any], labels: Labels, guesses: Labels, schema: Schema
) -> None:
    """Write scores.csv and held_out.csv."""
    header = [field.name for field in dataclasses.fields(Score)]
    scores = map(dataclasses.astuple, evaluation.scores)
    write_csv(folder / "scores.csv", [header, *([name, *(round(x, 4) for x in figures)] for name, *figures in scores)])
    names = np.array(schema.class_names, object)
    lines = zip(ids.tolist(), names[labels], names[guesses], strict=True)
    write_csv(folder / "held_out.csv", [("id", "label", "prediction"), *lines])
