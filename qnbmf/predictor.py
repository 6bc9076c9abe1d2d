"""All that a trained model does with new samples, without Lightning."""

from dataclasses import dataclass
from typing import Any, Protocol, Self

import torch
from torch import Tensor, nn

from qnbmf import cells, checkpoints
from qnbmf.annealers import AutoAnnealer
from qnbmf.chain import Chain, Outputs, build_pieces
from qnbmf.coder import Coder
from qnbmf.core import Objective
from qnbmf.errors import InputError
from qnbmf.familiarity import Assessment, Familiarity
from qnbmf.features import Steps
from qnbmf.heads import Encoder
from qnbmf.preprocessing.checking import check_rows
from qnbmf.preprocessing.scaling import Scaler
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


class Trained(Protocol):
    """What a report on new samples needs of a model. A `Predictor` has it, and so has every LightningModule of ours."""

    schema: Schema
    familiarity: Familiarity

    @property
    def inlet(self) -> Inlet:
        """The samples that the model takes."""

    def assess(self, samples: Tensor, outputs: Outputs) -> Assessment:
        """Return how familiar `samples` are, given the model's `outputs` for them."""


class Predictor(nn.Module):
    """A trained `NBMF` on the CPU with the default annealer, made from its checkpoint without the model's class.

    Its modules have the names that they have in the model, so the model's weights load into it.

    Args:
        schema: The form of a sample.
        plan: What `describe` returned.
    """

    basis: Tensor
    offset: Tensor | None

    def __init__(self, schema: Schema, plan: dict[str, Any]) -> None:
        super().__init__()
        self.schema, self.inlet, self.seed = schema, Inlet(schema, **plan["inlet"]), plan["seed"]
        self.objective = Objective(**plan["objective"])
        self.scaler, self.familiarity = Scaler(plan["scaling"], schema), Familiarity()
        self.features = Steps(checkpoints.make_pieces(plan["features"]))
        self.head = checkpoints.make_pieces(plan["head"])
        width, self.calibration = build_pieces(self.features, self.head, schema, plan["rank"])
        self.register_buffer("basis", torch.zeros(self.head.blocks * plan["rank"], width + self.head.columns))
        self.register_buffer("offset", torch.zeros(1, width + self.head.columns) if self.objective.offset else None)
        self.to(torch.float64 if self.inlet.takes_float64 else None)

    @staticmethod
    def describe(inlet: Inlet, scaling: str, chain: Chain) -> dict[str, Any] | None:
        """Return a model's plan as plain data, or None if it takes more to predict than a `Predictor` has."""
        pieces, coder = [*chain.features.all, chain.head], chain.coder
        is_ours = all(type(piece).__module__.startswith("qnbmf.") for piece in pieces)
        if not is_ours or chain.features.last.is_local or coder.annealer != AutoAnnealer():
            return None
        return {
            "inlet": {name: value for name, value in vars(inlet).items() if name != "schema"} | {"missing": True},
            "scaling": scaling,
            "features": checkpoints.describe_pieces(pieces[:-1]),
            "head": checkpoints.describe_pieces(chain.head),
            "objective": {name: checkpoints.plain(own) for name, own in vars(coder.objective).items()}
            | {"penalty": None},
            "rank": coder.rank,
            "seed": coder.seed,
        }

    @classmethod
    def restore(cls, checkpoint: dict[str, Any]) -> Self | None:
        """Return the model in `checkpoint`, or None if only the model's own class can open it, or say why not."""
        record, weights = checkpoints.record(checkpoint), checkpoint.get("state_dict", {})
        if not record.get("predictor"):
            return None
        try:
            model = cls(Schema(**record["schema"]), record["predictor"])
            model.load_state_dict({name: weights[name] for name in model.state_dict()})
        except (LookupError, TypeError, RuntimeError):
            return None
        return model if model.familiarity.is_fitted and checkpoints.are_numbers(model) else None

    def chain(self) -> Chain:
        """Return the model after its scaling."""
        coder = Coder(self.basis, self.offset, self.head.blocks, self.objective, seed=self.seed)
        return Chain(Encoder(self.features, coder), self.head, self.calibration, self.schema)

    @torch.no_grad()
    def predict(self, samples: Tensor) -> Outputs:
        """Return the outputs for a batch of `samples`, with the reasons for any decisions."""
        return self.chain().predict(self.scaler(self.inlet(samples, self.basis.device)), reasons=True)

    @torch.no_grad()
    def assess(self, samples: Tensor, outputs: Outputs) -> Assessment:
        """Return how familiar `samples` are, given their `outputs`."""
        values = self.inlet(samples, self.basis.device)
        return self.familiarity(values, self.chain().errors(self.scaler(values), outputs))
