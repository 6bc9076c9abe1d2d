"""Identical images, which must not lie on both sides of a split."""

import dataclasses
import hashlib
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from qnbmf.datamodules.image_files import ImageFiles
from qnbmf.datamodules.samples import Samples
from qnbmf.datamodules.wording import counted, listed
from qnbmf.progress import activity


def originals(data: Any) -> NDArray[np.int64]:
    """Return, for each image of `data`, the index of the first that has the same bytes."""
    with activity("Looking for identical images"):
        if isinstance(data, ImageFiles):
            fingerprints = data.fingerprints
        else:
            fingerprints = [hashlib.sha256(data[i : i + 1].tobytes()).digest() for i in range(data.shape[0])]
    first: dict[object, int] = {}
    return np.array([first.setdefault(key, index) for index, key in enumerate(fingerprints)], np.int64)


def with_copies_grouped(samples: Samples, notes: list[str]) -> Samples:
    """Return `samples` with identical images in one group, which also takes in the groups that they had."""
    from scipy.sparse.csgraph import connected_components  # It is slow to import.

    original, indices = originals(samples.data), samples.indices
    _, first, member = np.unique(original[indices], return_index=True, return_inverse=True)
    if not len(copies := np.flatnonzero(first[member] != np.arange(len(indices)))):
        return samples
    if len(first) == 1:
        notes.append("All the images are identical, so no split can keep copies on one side.")
        return samples
    pairs = _pairs(samples.names[copies], samples.names[first[member][copies]])
    notes.append(f"Kept identical images on one side of every split. {counted(len(copies), 'repeat')}: {pairs}.")
    if samples.labels is not None:
        labels = samples.labels[indices]
        if len(odd := np.flatnonzero(labels != labels[first[member]])):
            pairs = _pairs(samples.names[odd], samples.names[first[member][odd]])
            notes.append(f"Identical images have different classes, so check their labels: {pairs}.")
    groups = original
    if samples.groups is not None:
        own = np.unique(samples.groups, return_inverse=True)[1]
        links = sparse.coo_array((np.ones(len(own)), (own, own[original])), shape=(own.max() + 1,) * 2)
        groups = connected_components(links, directed=False)[1][own]
    return dataclasses.replace(samples, groups=groups)


def without_leaks(sets: dict[str, Samples], notes: list[str]) -> dict[str, Samples]:
    """Return the splits of one array, with each image left only in the first of test, val and train that has it.

    Copies stay if nothing else would be left of their split, or of their class in training.
    """
    if len(sets) < 2:
        return sets
    original, held, kept = originals(sets["train"].data), dict[int, Any](), dict[str, Samples]()
    for split in (name for name in ("test", "val", "train") if name in sets):
        samples = sets[split]
        keys, names = original[samples.indices], samples.names
        leaked = np.isin(keys, list(held))
        kinds = samples.labels[samples.indices] if samples.labels is not None and split == "train" else 0 * keys
        needed = leaked & ~np.isin(kinds, kinds[~leaked])
        for chosen, sentence in [
            (leaked & ~needed, "Left out of {split} {count} that a held-out split also has: {pairs}."),
            (
                needed,
                "Scores are too high, since {split} and a held-out split share {count}: {pairs}. Leaving them out "
                "would have emptied the split or a class.",
            ),
        ]:
            if chosen.any():
                pairs = _pairs(names[chosen], [held[key] for key in keys[chosen]])
                notes.append(sentence.format(split=split, count=counted(chosen.sum(), "identical image"), pairs=pairs))
        kept[split] = samples.subset(np.flatnonzero(~leaked | needed))
        held = dict(zip(keys.tolist(), names, strict=True)) | held
    return kept


def _pairs(copies: Any, firsts: Any) -> str:
    shown = [f"{listed([copy])} = {listed([first])}" for copy, first in zip(copies[:5], firsts, strict=False)]
    return ", ".join(shown) + (f" and {len(copies) - 5:,} more" if len(copies) > 5 else "")
