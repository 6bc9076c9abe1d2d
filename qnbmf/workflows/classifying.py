"""From labelled data to a classifier, its scores beside the baselines', and a report."""

import dataclasses
import time
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from qnbmf.datamodules import DataModule
from qnbmf.errors import InputError
from qnbmf.models.recommended import recommended_classifier
from qnbmf.report.findings import Evaluation, Findings, Score
from qnbmf.report.spreadsheet import write_csv
from qnbmf.workflows.baselines import score_baselines
from qnbmf.workflows.fitting import labels_of
from qnbmf.workflows.folder import staged
from qnbmf.workflows.results import EXAMPLES, Job, examples_of, train, write_report
from qnbmf.workflows.scores import check_scorable, confusion_of, score

HELD_OUT = 0.25


def classify(job: Job) -> Findings:
    """Train the recommended classifier and the baselines on one split of the job's data, and write the result."""
    data = job.data
    data.default_fractions = (0.0, HELD_OUT)  # type: ignore[misc]
    notes = job.read()
    remarks = _use_validation_split(data) + _check_splits(data)
    samples, test, predicted = (data.splits[name] for name in ("train", "test", "predict"))
    recipe = job.adjusted(recommended_classifier(data.schema, len(samples), data.seed))
    if recipe.arguments.get("tabular") and job.scaling not in ("auto", "minmax"):
        raise InputError(f"The classifier of tables scales each column itself. Leave out --scale {job.scaling}.")
    job.say(f"Training {recipe.model.__name__} on {len(samples):,} samples, with {len(test):,} held out.")
    with staged(job.out, job.overwrite) as folder:
        began = time.perf_counter()
        sizes = {"test_size": HELD_OUT} if data.test_size is None and predicted is not test else {}
        findings = train(job, recipe, folder, notes, **sizes)
        probabilities = np.reshape(findings.usage.probabilities, (len(predicted), -1))
        probabilities = probabilities[np.searchsorted(predicted.places, test.places)]
        labels, guesses = labels_of(test), probabilities.argmax(axis=1)
        ours = score(recipe.model.__name__, labels, probabilities, time.perf_counter() - began)
        job.say("Training the baselines.")
        baselines, more = score_baselines(data)
        for remark in remarks + more:
            job.say(remark)
        evaluation = Evaluation((ours, *baselines), confusion_of(labels, guesses, data.schema.classes), len(samples))
        examples = examples_of(test, _right_and_wrong(labels, guesses))
        findings = dataclasses.replace(findings, evaluation=evaluation, examples=examples, notes=notes + remarks + more)
        _write_scores(folder, evaluation.scores)
        names = np.array(data.schema.class_names, object)
        lines = zip(test.names.tolist(), names[labels], names[guesses], strict=True)
        write_csv(folder / "held_out.csv", [("id", "label", "prediction"), *lines])
        write_report(findings, folder)
    return findings


def _use_validation_split(data: DataModule) -> list[str]:
    """If the data's only held-out split is called validation, score on that one. Return a remark on its use."""
    splits = data.splits
    if not len(splits["val"]):
        return []
    if splits["predict"] is splits["test"] or (data.train_size, data.test_size) != (None, None):
        return [f"The data's {len(splits['val']):,} validation samples were not used."]
    splits |= {"train": splits["predict"], "test": splits["val"], "predict": splits["val"]}
    return ["The data has no test split, so its validation split was held out for the scores."]


def _check_splits(data: DataModule) -> list[str]:
    """Refuse splits that give no classifier or no score. Return remarks on classes that one of them lacks."""
    train, test, classes = data.splits["train"], data.splits["test"], data.schema.class_names
    if len(classes) < 2 or train.labels is None:
        raise InputError(
            f"The data has {'only one class' if classes else 'no labels'}. For a table, name the column of classes "
            "with --label; put images in one folder for each class. `qnbmf factorize` needs no labels."
        )
    if not len(test) or test.labels is None:
        raise InputError("No labelled sample is held out to score the classifier. Give more samples, or --test-size.")
    trained, tested = (np.bincount(labels_of(split), minlength=len(classes)) for split in (train, test))
    if np.count_nonzero(trained) < 2:
        raise InputError("The training samples are not of two classes. Give more samples, or a smaller --test-size.")
    if len(classes) > max(10, (len(train) + len(test)) // 2):
        raise InputError(
            f"{len(train) + len(test):,} samples have {len(classes):,} different labels, which look like IDs or "
            "amounts. Labels must name classes that have several samples each."
        )
    return check_scorable(classes, trained, tested)


def _right_and_wrong(labels: NDArray[np.int64], guesses: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return the places of some right answers, then some wrong ones, each taking the classes in turn."""
    order = np.argsort(labels, kind="stable")

    def in_turns(places: NDArray[np.int64]) -> NDArray[np.int64]:
        turns = np.arange(len(places)) - np.searchsorted(labels[places], labels[places])
        return places[np.argsort(turns, kind="stable")]

    right = (labels == guesses)[order]
    wrong = in_turns(order[~right])[: EXAMPLES // 4]
    return np.concatenate([in_turns(order[right])[: EXAMPLES - len(wrong)], wrong])


def _write_scores(folder: Path, scores: tuple[Score, ...]) -> None:
    header = [field.name for field in dataclasses.fields(Score)]
    lines = ([name, *(round(figure, 4) for figure in figures)] for name, *figures in map(dataclasses.astuple, scores))
    write_csv(folder / "scores.csv", [header, *lines])
