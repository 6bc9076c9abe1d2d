"""Which images get a pretrained backbone, and what the report on such photos needs."""

import copy
import dataclasses
import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from qnbmf.datamodules import DataModule, ImageFolderDataModule, NumpyDataModule
from qnbmf.datamodules.image_files import ImageFiles
from qnbmf.errors import InputError
from qnbmf.preprocessing.backbones import DEFAULT_BACKBONE, DEFAULT_SIDE, Backbone, has_colour
from qnbmf.progress import activity
from qnbmf.report.findings import Findings, Photos
from qnbmf.schema import CHANNELS
from qnbmf.workflows.analysis import Result
from qnbmf.workflows.fitting import at_most, batches
from qnbmf.workflows.job import Job
from qnbmf.workflows.recipes import PHOTO_SIDE, are_photos

_SURVEYED, _THUMBNAIL = 120, 48  # The images that tell whether a set has colour or is aligned, and their side.
# Whole-image parts can reproduce only the detail that images share, so they are used where that is most of it: r² > ½.
_ALIGNED = 0.5**0.5


def with_backbone(job: Job) -> Job:
    """Return the job with the backbone that it asks for or that suits its data, if any, in its request."""
    if (backbone := _backbone_for(job)) is None:
        return job
    request = job.request
    if request.kind != "auto" or request.exclusive or request.starts:
        raise InputError(
            "--kind, --exclusive and --n-init do not apply to a backbone. Leave them out, or pass --backbone none."
        )
    if not request.classify:
        job.say(
            "A part is a kind of patch that may lie anywhere in a photo, found with a pretrained network. For parts "
            "that are whole images, as for aligned faces, pass --backbone none."
        )
    return dataclasses.replace(job, request=dataclasses.replace(request, backbone=backbone))


def describe_photos(job: Job, result: Result, findings: Findings) -> Photos:
    """Return what the report shows of the training photos."""
    samples = job.data.splits["train"]
    is_stretched = isinstance(samples.data, ImageFiles) and samples.data.resize == "stretch"
    sizes = [header.size for header in samples.data.headers] if is_stretched else [findings.model.schema.shape[1:]]
    aspect = math.exp(np.median([math.log(width / height) for height, width in sizes]))
    return Photos(samples, aspect, result.metrics["train/features_error"] ** 2)


def _backbone_for(job: Job) -> Backbone | None:
    """Return the backbone, if any, and have a folder read at a size that suits it."""
    data, is_chosen = job.data, job.network != "auto" or job.weights is not None
    if job.network is None:
        return None
    if isinstance(data, ImageFolderDataModule):
        asked = [] if data.image_size is None else np.ravel(data.image_size).tolist()
        own_side = min([data.native_size(), *asked])
    elif isinstance(data, NumpyDataModule) and (schema := data.read(None).schema).is_image:
        asked, own_side = [], min(schema.shape[1:]) if schema.shape[0] in CHANNELS and not schema.has_missing else 0
    elif is_chosen:
        raise InputError(f"A backbone looks at images, and {job.title} is a table. Leave out --backbone and --weights.")
    else:
        return None
    if not is_chosen and not are_photos(own_side, job.request.classify, lambda: _have_colour(data)):
        return None
    if not is_chosen and not job.request.classify and alignment(_thumbnails(job)) > _ALIGNED:
        job.say(
            "The images are aligned, so each part is a whole image. To find small defects, or parts that move, pass "
            f"--backbone {DEFAULT_BACKBONE}"
        )
        return None
    if job.request.scaling != "auto":
        raise InputError(
            f"A backbone takes plain pixels. Leave out --scale {job.request.scaling}, or pass --backbone none."
        )
    is_enlarged = own_side < PHOTO_SIDE and not is_chosen
    side = DEFAULT_SIDE if is_enlarged else max(asked, default=DEFAULT_SIDE)
    if isinstance(data, ImageFolderDataModule) and not asked:
        data.image_size = own_side if is_enlarged else side
    return Backbone(DEFAULT_BACKBONE if job.network == "auto" else job.network, job.weights, side)


def _have_colour(data: DataModule) -> bool:
    """Whether a draw of the images shows colour. Values that are negative are no photo's pixels."""
    data = copy.copy(data)
    if isinstance(data, ImageFolderDataModule):
        data.cache_mb = 0
    images = at_most(data.read(None).samples, _SURVEYED, 2**40, data.seed)[:][0]
    return bool(images.min() >= 0) and has_colour(images)


def alignment(images: Tensor) -> float:
    """Return how well the edges of a typical one of the `images` correlate with those of its three likest others.

    Only then can a few whole-image parts reconstruct them. Light and colour, which all photos share, are left out.
    """
    grey = images.mean(dim=1, keepdim=True)
    edges = functional.normalize((grey - functional.avg_pool2d(grey, 7, 1, 3, count_include_pad=False)).flatten(1))
    likeness = (edges @ edges.T).fill_diagonal_(0)
    return float(likeness.topk(min(3, max(1, len(images) - 1))).values.mean(dim=1).median())


def _thumbnails(job: Job) -> Tensor:
    data = copy.copy(job.data)
    if isinstance(data, ImageFolderDataModule):
        data.image_size, data.cache_mb, data.colour = _THUMBNAIL, 0, False
    with activity("Checking whether the images are aligned"):
        samples = at_most(data.read(None).samples, _SURVEYED, 2**40, data.seed)
        return torch.cat([functional.adaptive_avg_pool2d(batch, _THUMBNAIL) for batch in batches(samples)])
