"""A trained model as a module that torch can export."""

import copy
import math

import torch
from torch import Tensor, nn

from qnbmf.annealers import GreedyAnnealer, TensorSearch
from qnbmf.chain import Chain, Outputs
from qnbmf.errors import InputError
from qnbmf.export.coders import recordable
from qnbmf.heads import Encoder
from qnbmf.models import GradientClassifier, Model
from qnbmf.models.base import inference
from qnbmf.models.circuit import CircuitModel
from qnbmf.models.factorization import Factorization

_OUTPUTS = ("codes", "probabilities")
_LARGEST = torch.finfo(torch.float32).max
_FAR = 1000  # From so many units of a column's scale away from zero, float32 rounds it by 10⁻⁴ of one.


class Portable(nn.Module):
    """A copy of a trained model that uses only tensor operations, so that torch can export it.

    It lies on the CPU, and takes samples in the units of the training data. It returns a dict of float32 tensors:
    "codes" if the model has codes, and "probabilities" if it classifies. An exported graph cannot raise an error, so a
    sample that the model would refuse gets outputs of NaN.

    Args:
        model: Any trained model except a quantum one. It is not changed.
        missing: Whether NaN marks a missing cell, even if the training data had none.

    Attributes:
        schema: The form of a sample.
        dtype: The type of the samples. It is float32, unless that would round away the differences in a column.
        takes_missing: Whether NaN marks a missing cell.
    """

    def __init__(self, model: Model, missing: bool = False) -> None:
        super().__init__()
        check_exportable(model, missing)
        annealer = getattr(model, "annealer", None)  # It may hold a connection, which cannot be copied.
        stand_in = annealer if annealer == GreedyAnnealer() and isinstance(model, Factorization) else TensorSearch()
        own = copy.deepcopy(model, {} if annealer is None else {id(annealer): stand_in}).cpu()
        self.schema, self.scaler = own.schema, own.scaler
        self.takes_missing = (missing or own.missing_allowed) and own.takes_missing
        self.lowest = 0.0 if own.needs_nonnegative and not own.scaler.shifts else -_LARGEST
        is_far = (own.scaler.offset.abs() > _FAR * own.scaler.divisor).any()
        self.dtype = torch.float64 if own.takes_float64 or is_far else torch.float32
        self.limits = -math.inf, math.inf  # Of the scaled samples.
        self.network: nn.Module = _Inference(own)
        if isinstance(own, Factorization):
            self.limits = own.features.all[0].limits
            coder = recordable(own.coder(), own.width - own.head.columns, self.takes_missing and _keeps_gaps(own))
            self.network = Chain(Encoder(own.features, coder), own.head, own.calibration, own.schema)
        self.eval().requires_grad_(False)

    def forward(self, samples: Tensor) -> Outputs:
        """Return the outputs for a batch of `samples`, each of which has the schema's shape."""
        if torch.jit.is_tracing():
            raise InputError("A trace would keep the example's shapes and loops. Use `qnbmf.export.export_program`.")
        cells = samples.flatten(1)
        rows = self.scaler(cells)
        is_bad = (cells < self.lowest) | (cells > _LARGEST) | (rows < self.limits[0]) | (rows > self.limits[1])
        is_refused = (is_bad if self.takes_missing else is_bad | cells.isnan()).any(dim=1, keepdim=True)
        outputs = self.network(torch.where(is_refused, 0.0, rows))
        return {name: torch.where(is_refused, math.nan, outputs[name].float()) for name in _OUTPUTS if name in outputs}

    def example(self) -> Tensor:
        """Return a batch of the right form, to export with."""
        return torch.zeros(3, *self.schema.shape, dtype=self.dtype)


class _Inference(nn.Module):
    """A model after its checks and its scaling."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model

    def forward(self, rows: Tensor) -> Outputs:
        return self.model.infer(rows)


def check_exportable(model: Model, missing: bool) -> None:
    """Refuse a `model` that cannot be exported, or not for samples with `missing` cells."""
    name = type(model).__name__
    inference(model)  # It refuses a model that is not trained.
    if isinstance(model, CircuitModel):
        raise InputError(f"{name} cannot be exported: its answers come from quantum circuits. Use `qnbmf predict`.")
    if not isinstance(model, GradientClassifier) and type(model).infer is not Factorization.infer:
        raise InputError(f"{name} has an `infer` of its own. Only features, heads and `logits` can be exported.")
    if missing and not model.takes_missing:
        raise InputError(f"{name} cannot take missing cells.")


def _keeps_gaps(model: Factorization) -> bool:
    """Whether a missing cell is still missing in the rows. Some features fill it."""
    gaps = torch.full((1, model.schema.features), math.nan, dtype=model.basis.dtype)
    return bool(model.features.last(model.features.before_last(gaps)).isnan().any())
