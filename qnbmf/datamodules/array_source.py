"""Arrays of samples and labels as a `Source`."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse

from qnbmf.datamodules import limits
from qnbmf.datamodules.image_formats import WHITE
from qnbmf.datamodules.matching import class_numbers
from qnbmf.datamodules.samples import Samples, Source
from qnbmf.errors import InputError
from qnbmf.schema import CHANNELS, Schema

_GLANCE = 1000  # The samples that tell whether pixels run from 0 to 1.


def source_of(
    arrays: Mapping[str, tuple[Any, Any]],
    trained: Schema | None,
    observed: Any = None,
    class_names: tuple[str, ...] = (),
) -> Source:
    """Make a source of (data, labels) pairs under the names "samples" and, if there are any, "val" and "test".

    Classes are numbered as the `trained` model has them, else as in `class_names`, else in sorted order.
    """
    shaped = {name: _shaped(data, trained) for name, (data, _) in arrays.items()}
    first = shaped["samples"]
    limits.check_shape(first.shape[0], math.prod(first.shape[1:]), "The data")
    if len(shapes := {data.shape[1:] for data in shaped.values()}) > 1:
        raise InputError(f"The splits hold samples of different shapes: {sorted(shapes)}.")
    if observed is not None and (observed := _shaped(observed, trained)).shape != first.shape:
        raise InputError(f"observed must have the data's shape {first.shape}, not {observed.shape}.")

    given = {name: _labels(labels, shaped[name]) for name, (_, labels) in arrays.items() if labels is not None}
    class_names = (trained.class_names if trained else ()) or class_names
    if given and not class_names:
        class_names = tuple(map(str, np.unique(np.concatenate(list(given.values())))))

    unit_pixels = _has_unit_pixels(first, trained, observed)
    sets: dict[str, Any] = {
        name: Samples(
            data,
            class_numbers(given[name], class_names) if name in given else None,
            divisor=WHITE.get(data.dtype.type, 1) if unit_pixels else 1.0,
        )
        for name, data in shaped.items()
    }
    sets["samples"] = dataclasses.replace(sets["samples"], observed=observed)
    return Source(Schema(first.shape[1:], class_names, (), observed is not None, unit_pixels), **sets)


def _shaped(data: Any, trained: Schema | None) -> Any:
    """Return `data` with shape (samples, features) or (samples, channels, height, width)."""
    if sparse.issparse(data):
        return sparse.csr_array(data)
    try:
        data = data.detach().cpu().numpy() if isinstance(data, torch.Tensor) else np.asarray(data)
    except ValueError as error:
        raise InputError("The samples do not all have one length.") from error
    if data.dtype.kind not in "biuf":
        raise InputError(f"The data must hold real numbers, not {data.dtype}.")
    if data.ndim == 3:
        data = data[:, None]
    elif data.ndim == 4 and data.shape[3] in CHANNELS and data.shape[1] not in CHANNELS:
        data = np.moveaxis(data, 3, 1)
    if data.ndim not in (2, 4):
        raise InputError(f"The data must have shape (samples, features) or be a stack of images, not {data.shape}.")
    if trained is None or data.shape[1:] == trained.shape:
        return data
    if np.prod(data.shape[1:]) != trained.features or (data.ndim == 4 and trained.is_image):
        raise InputError(f"The model takes samples of shape {trained.shape}, and these have {data.shape[1:]}.")
    return data.reshape(-1, *trained.shape)


def _labels(labels: Any, data: Any) -> NDArray[Any]:
    labels = np.asarray(labels.cpu() if isinstance(labels, torch.Tensor) else labels)
    if labels.shape not in {(data.shape[0],), (data.shape[0], 1)}:
        raise InputError(f"{data.shape[0]} samples need one label each, and the labels have shape {labels.shape}.")
    if labels.dtype.kind == "f":
        if not (whole := np.isfinite(labels) & (labels == labels.round())).all():
            raise InputError(f"Labels name classes, and {labels[~whole][0]} is neither a whole number nor a name.")
        labels = labels.astype(np.int64)
    return labels.reshape(-1).astype(str) if labels.dtype == object else labels.reshape(-1)


def _has_unit_pixels(data: Any, trained: Schema | None, observed: Any) -> bool:
    if data.ndim != 4 or (trained and not trained.unit_pixels):
        return False
    if data.dtype.type in WHITE:
        return True
    seen = True if observed is None else observed[:_GLANCE] != 0
    peak = np.fmax.reduce(data[:_GLANCE], axis=None, initial=0, where=seen)
    if trained and 2 < peak < np.inf:
        raise InputError(
            f"The model was trained on pixels from 0 to 1, and these reach {peak:g}. Divide them, or use uint8."
        )
    return bool(trained or peak <= 1)
