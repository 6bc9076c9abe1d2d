"""Smoothed images."""

import math

from torch import Tensor

from qnbmf.errors import InputError, check_at_least
from qnbmf.features.base import Features
from qnbmf.schema import Schema


class Blur(Features):
    """Smooths images, so that a slight shift costs less error.

    Args:
        sigma: The deviation of the Gaussian, in pixels.
    """

    def __init__(self, sigma: float = 1.0) -> None:
        super().__init__()
        check_at_least(1e-9, blur=sigma)
        self.sigma = sigma

    def build(self, schema: Schema, rank: int) -> Schema:
        if not schema.is_image:
            raise InputError("blur smooths images, and this is a table. Leave it out.")
        self.shape = schema.shape
        return schema

    def forward(self, samples: Tensor) -> Tensor:
        from torchvision.transforms.v2.functional import gaussian_blur  # It takes a second to import.

        sizes = [2 * min(math.ceil(2 * self.sigma), side - 1) + 1 for side in self.shape[:0:-1]]
        return gaussian_blur(samples.unflatten(1, self.shape), sizes, [self.sigma]).flatten(1)

    def inverse(self, rows: Tensor) -> Tensor:
        return rows
