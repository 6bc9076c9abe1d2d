"""Features and classes in a trained model's order, matched by name."""

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qnbmf.datamodules.samples import Samples, Source
from qnbmf.datamodules.wording import counted, listed
from qnbmf.errors import InputError
from qnbmf.schema import Schema


def class_numbers(labels: NDArray[Any], class_names: tuple[str, ...]) -> NDArray[np.int64]:
    """Return the index of each label's name in `class_names`."""
    values, inverse = np.unique(labels, return_inverse=True)
    numbers = {name: number for number, name in enumerate(class_names)}
    if unknown := [str(value) for value in values if str(value) not in numbers]:
        raise InputError(f"The labels {unknown[:5]} are not among the model's classes, {list(class_names)}.")
    return np.array([numbers[str(value)] for value in values], np.int64)[inverse]


def matched(source: Source, trained: Schema | None, notes: list[str]) -> Source:
    """Return `source` with the features and classes of the `trained` model, where both sides have names for them."""
    if trained is None:
        return source
    own = source.schema
    if own.class_names and trained.class_names and own.class_names != trained.class_names:

        def relabelled(samples: Samples) -> Samples:
            if samples.labels is None:
                return samples
            names = np.array(own.class_names)[samples.labels]
            return dataclasses.replace(samples, labels=class_numbers(names, trained.class_names))

        source = source.changed(relabelled, class_names=trained.class_names)
    if own.feature_names and trained.feature_names and own.feature_names != trained.feature_names and not own.is_image:
        columns = _columns(own.feature_names, trained.feature_names, notes)

        def reordered(samples: Samples) -> Samples:
            observed = None if samples.observed is None else samples.observed[:, columns]
            return dataclasses.replace(samples, data=samples.data[:, columns], observed=observed)

        source = source.changed(reordered, shape=(len(columns),), feature_names=trained.feature_names)
    return source


def _columns(names: tuple[str, ...], wanted: tuple[str, ...], notes: list[str]) -> list[int]:
    """Return the index among `names` of each name that is `wanted`."""
    index, known = {name: column for column, name in enumerate(names)}, set(wanted)
    if len(index) < len(names) or len(known) < len(wanted):
        raise InputError("Features are matched to the model's by name, and some share a name. Give each its own.")
    if lacking := [name for name in wanted if name not in index]:
        raise InputError(f"The data lacks {counted(len(lacking), 'feature')} of the model's: {listed(lacking)}.")
    if extra := [name for name in names if name not in known]:
        notes.append(f"Set features aside since the model was not trained on them: {listed(extra)}.")
    return [index[name] for name in wanted]
