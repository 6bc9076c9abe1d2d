"""From labelled data to a classifier, its scores beside the baselines', and a report."""

import dataclasses
import time

import numpy as np

from qnbmf.datamodules import TableDataModule
from qnbmf.errors import InputError
from qnbmf.models import TableNBMF
from qnbmf.models.recommended import recommended_classifier
from qnbmf.report.findings import Evaluation, Findings
from qnbmf.report.listing import answers
from qnbmf.workflows import held_out
from qnbmf.workflows.baselines import score_baselines
from qnbmf.workflows.fitting import labels_of
from qnbmf.workflows.folder import staged
from qnbmf.workflows.results import Job, train, write_report
from qnbmf.workflows.scores import confusion_of, score

HELD_OUT = 0.25


def classify(job: Job) -> Findings:
    """Train the recommended classifier and the baselines on one split of the job's data, and write the result."""
    data = job.data
    data.default_fractions = (0.0, HELD_OUT)  # type: ignore[misc]
    if isinstance(data, TableDataModule):
        data.allow_negative = True
    notes = job.read()
    remarks = held_out.use_validation_split(data) + held_out.check_splits(data)
    samples, test, predicted = (data.splits[name] for name in ("train", "test", "predict"))
    recipe = job.adjusted(recommended_classifier(data.schema, len(samples), data.seed))
    if recipe.model is TableNBMF and job.scaling not in ("auto", "minmax"):
        raise InputError(f"The classifier of tables scales each column itself. Leave out --scale {job.scaling}.")
    job.say(f"Training {recipe.model.__name__} on {len(samples):,} samples, with {len(test):,} held out.")
    with staged(job.out, job.overwrite) as folder:
        began = time.perf_counter()
        sizes = {"test_size": HELD_OUT} if data.test_size is None and predicted is not test else {}
        findings = train(job, recipe, folder, notes, **sizes)
        probabilities = np.reshape(findings.usage.probabilities, (len(predicted), -1))
        tested = np.searchsorted(predicted.indices, test.indices)
        listing = dataclasses.replace(findings.listing, **answers(probabilities, tested))
        probabilities = probabilities[tested]
        labels, guesses = labels_of(test), probabilities.argmax(axis=1)
        ours = score(recipe.model.__name__, labels, probabilities, time.perf_counter() - began)
        job.say("Training the baselines.")
        baselines, more = score_baselines(data)
        for remark in remarks + more:
            job.say(remark)
        evaluation = Evaluation((ours, *baselines), confusion_of(labels, guesses, data.schema.classes), len(samples))
        findings = dataclasses.replace(findings, evaluation=evaluation, listing=listing, notes=notes + remarks + more)
        held_out.write(folder, evaluation, test.names, labels, guesses, data.schema)
        write_report(findings, folder)
    return findings
