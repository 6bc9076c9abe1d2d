"""All that a trained model does with new samples, without Lightning."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from qnbmf import cells
from qnbmf.errors import InputError
from qnbmf.preprocessing.checking import check_rows
from qnbmf.schema import Schema


@dataclass(frozen=True)
class Inlet:
    """The samples that a model takes, and the form that it takes them in.

    Attributes:
        schema: The form of a sample.
        nonnegative: Whether a negative value is refused.
        missing: Whether NaN marks a missing cell. Otherwise it is refused.
        takes_sparse: Whether a batch may stay a sparse tensor.
        takes_float64: Whether the model works in float64.
        centres_samples: Whether it subtracts a level from the samples, whose digits must not be rounded away before.
    """

    schema: Schema
    nonnegative: bool = False
    missing: bool = False
    takes_sparse: bool = False
    takes_float64: bool = False
    centres_samples: bool = False

    def __call__(self, samples: Any, device: torch.device) -> Tensor:
        """Check and flatten `samples`, and make them floats on `device`."""
        if hasattr(samples, "iloc"):
            raise InputError(
                "A model takes a tensor of features, and this is a data frame. Give the frame to the estimator's "
                "method, such as PartsClassifier.explain, or read it with TableDataModule.from_frame."
            )
        rows = cells.as_floats(torch.as_tensor(samples).to(device), self.centres_samples or self.takes_float64)
        if rows.is_sparse:
            rows = rows.coalesce() if self.takes_sparse else rows.to_dense()
        rows = rows.flatten(1) if rows.ndim > 1 else rows[None]
        check_rows(rows, self.schema, nonnegative=self.nonnegative, missing=self.missing)
        return rows
