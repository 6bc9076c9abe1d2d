"""The samples that score a classifier: checks on them, and their files."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qnbmf.datamodules import DataModule
from qnbmf.datamodules.samples import Samples
from qnbmf.errors import InputError
from qnbmf.report.findings import Evaluation, Score
from qnbmf.report.spreadsheet import write_csv
from qnbmf.schema import Schema
from qnbmf.workflows.fitting import labels_of
from qnbmf.workflows.scores import check_scorable

Labels = NDArray[np.int64]


def use_validation_split(data: DataModule) -> list[str]:
    """If the data's only held-out split is called validation, score on that one. Return a remark on its use."""
    splits = data.splits
    if not len(splits["val"]):
        return []
    if splits["predict"] is splits["test"] or (data.train_size, data.test_size) != (None, None):
        return [f"The data's {len(splits['val']):,} validation samples were not used."]
    splits |= {"train": splits["predict"], "test": splits["val"], "predict": splits["val"]}
    return ["The data has no test split, so its validation split was held out for the scores."]


def check_labels(schema: Schema, train: Samples, total: int) -> None:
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


def check_splits(data: DataModule) -> list[str]:
    """Refuse splits that give no classifier or no score. Return remarks on classes that one of them lacks."""
    train, test, schema = data.splits["train"], data.splits["test"], data.schema
    check_labels(schema, train, len(train) + len(test))
    if not len(test) or test.labels is None:
        raise InputError("No labelled sample is held out to score the classifier. Give more samples, or --test-size.")
    trained, tested = (np.bincount(labels_of(split), minlength=schema.classes) for split in (train, test))
    return check_scorable(schema.class_names, trained, tested)


def write(
    folder: Path, evaluation: Evaluation, ids: NDArray[Any], labels: Labels, guesses: Labels, schema: Schema
) -> None:
    """Write scores.csv and held_out.csv."""
    header = [field.name for field in dataclasses.fields(Score)]
    scores = map(dataclasses.astuple, evaluation.scores)
    write_csv(folder / "scores.csv", [header, *([name, *(round(x, 4) for x in figures)] for name, *figures in scores)])
    names = np.array(schema.class_names, object)
    lines = zip(ids.tolist(), names[labels], names[guesses], strict=True)
    write_csv(folder / "held_out.csv", [("id", "label", "prediction"), *lines])
