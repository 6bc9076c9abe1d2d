"""Seeded, stratified subsets and folds."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from qnbmf.datamodules.samples import Samples
from qnbmf.errors import InputError
from qnbmf.progress import activity


def count_of(size: float, available: int, name: str) -> int:
    """Return the number of samples that `size` asks for: a count, or as a float a fraction of those available."""
    if size < 0 or (isinstance(size, float) and not size <= 1):
        raise InputError(f"{name} must be a whole number of samples or a fraction from 0 to 1, not {size}.")
    return round(size * available) if isinstance(size, float) else int(size)


def take(samples: Samples, count: int, rng: np.random.Generator, name: str) -> tuple[Samples, Samples]:
    """Return `count` random samples with the classes in proportion, and the rest.

    A group is never parted, so with groups the count is the nearest that whole groups give.
    """
    if count > len(samples):
        raise InputError(f"{name} asks for {count} samples, and only {len(samples)} are left.")
    labels = None if samples.labels is None else samples.labels[samples.indices]
    if not 0 < count < len(samples):
        order = np.arange(len(samples))
    elif samples.group_names is None:
        order = _stratified_order(labels, np.ones(len(samples)), rng)
    else:
        _, member, sizes = np.unique(samples.group_names, return_inverse=True, return_counts=True)
        if len(sizes) < 2:
            raise InputError(
                f"{name} needs samples of two or more groups, and those that are left form one. Identical images "
                "count as one group."
            )
        if labels is not None:  # A group counts toward its most common class.
            labels = sparse.csr_array((np.ones(len(member)), (member, labels))).argmax(axis=1)
        turns = _stratified_order(labels, sizes, rng)
        ends = sizes[turns].cumsum()[:-1]
        order, count = np.argsort(np.argsort(turns)[member], kind="stable"), ends[np.abs(ends - count).argmin()]
    return samples.subset(order[:count]), samples.subset(order[count:])


def take_fold(samples: Samples, folds: int, fold: int, rng: np.random.Generator) -> tuple[Samples, Samples]:
    """Return fold number `fold` of `folds`, and the rest. Folds keep the classes in proportion and groups whole."""
    from sklearn import model_selection  # It takes a second to import.

    labels = None if samples.labels is None else samples.labels[samples.indices]
    groups = samples.group_names
    if groups is None:
        kind = model_selection.KFold if labels is None else model_selection.StratifiedKFold
    else:
        kind = model_selection.GroupKFold if labels is None else model_selection.StratifiedGroupKFold
    splitter = kind(folds, shuffle=True, random_state=int(rng.integers(2**32)))
    try:
        with activity("Making folds"), warnings.catch_warnings(action="ignore"):  # The datamodule notes a rare class.
            held_out = [indices for _, indices in splitter.split(np.empty(len(samples)), labels, groups)]
    except ValueError as error:
        raise InputError(f"The training data is too small for {folds} folds: {error}") from error
    if not all(map(len, held_out)):
        raise InputError(f"The training data has too few groups to fill {folds} folds. Ask for fewer.")
    return samples.subset(held_out[fold]), samples.subset(np.delete(np.arange(len(samples)), held_out[fold]))


def _stratified_order(labels: NDArray[Any] | None, sizes: NDArray[Any], rng: np.random.Generator) -> NDArray[np.int64]:
    """Return a random order of units of `sizes` samples, in any beginning of which the classes are in proportion."""
    order = rng.permutation(len(sizes))
    if labels is None:
        return order
    labels, sizes = labels[order], sizes[order]
    totals, by_class = np.bincount(labels, sizes), np.argsort(labels, kind="stable")
    through = np.empty(len(labels))  # The samples of its class up to and with each unit.
    through[by_class] = sizes[by_class].cumsum() - (totals.cumsum() - totals)[labels[by_class]]
    return order[np.argsort((through - sizes / 2) / totals[labels], kind="stable")]
