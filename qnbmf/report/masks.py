"""Photos with a part's mask, or the evidence for a class, drawn on them."""

import base64
import io
import math

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage
from torch import Tensor

from qnbmf.report.pictures import evidence_overlay

_SIDE = 224  # A picture has the area of this square.
_OUTLINE, _VEIL = (1.0, 0.85, 0.0), 0.38


def picture(photo: Tensor, aspect: float) -> NDArray[np.float64]:
    """Return a `photo` (channels, height, width) with pixels from 0 to 1 as RGB, `aspect` times as wide as high."""
    stretch = math.sqrt(min(3, max(1 / 3, aspect)))
    size = round(_SIDE / stretch), round(_SIDE * stretch)
    return _resized(photo[:3].expand(3, -1, -1), size).clip(0, 1).transpose(1, 2, 0)


def with_mask(image: NDArray[np.float64], mask: Tensor) -> NDArray[np.float64]:
    """Outline the cells of `mask` (rows, columns) on an RGB `image`, and darken the others."""
    inside = _resized(mask[None], image.shape[:2], "nearest-exact")[0] > 0
    shown = np.where(inside[..., None], image, _VEIL * image)
    shown[ndimage.binary_dilation(inside, np.ones((3, 3)), iterations=2) & ~inside] = _OUTLINE
    return shown


def with_evidence(image: NDArray[np.float64], evidence: Tensor) -> NDArray[np.float64]:
    """Tint an RGB `image` orange where `evidence` (rows, columns) is positive, and blue where it is negative."""
    return evidence_overlay(image, _resized(evidence[None], image.shape[:2])[0])


def jpeg_uri(image: NDArray[np.float64]) -> str:
    """Return an RGB `image` as a data URI, a tenth the size of a PNG's."""
    Image.fromarray((image * 255).round().astype(np.uint8)).save(file := io.BytesIO(), "JPEG", quality=75)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"


def _resized(planes: Tensor, size: tuple[int, ...], mode: str = "bilinear") -> NDArray[np.float64]:
    planes = planes[None].cpu().float()
    return torch.nn.functional.interpolate(planes, size, mode=mode, antialias=mode == "bilinear")[0].double().numpy()
