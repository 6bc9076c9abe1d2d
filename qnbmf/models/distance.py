"""A classifier of trainable prototypes, with distances from a circuit."""

import functools
import math
from typing import Any

import torch
from lightning.pytorch.cli import OptimizerCallable
from torch import Tensor

from qnbmf import checkpoints, distributed
from qnbmf.core.kmeans import EUCLID, Lloyd, plus_plus
from qnbmf.errors import InputError, check_at_least
from qnbmf.models.base import Model
from qnbmf.models.circuit import CircuitModel
from qnbmf.models.factorization import Factorization
from qnbmf.models.gradient import GradientClassifier
from qnbmf.quantum import DistanceLayer, Exact
from qnbmf.qubo import derive_seed

_CHUNK = 4096
_LLOYD_STEPS = 10
_SHARPNESS = 4.0  # At first, the logit that the mean squared distance to the nearest prototype is worth.


class DistanceClassifier(CircuitModel, GradientClassifier):
    """A classifier that learns a few prototypes for each class, and measures distances to them with a quantum circuit.

    A prototype is a vector that stands for typical samples of its class. The prototypes start at the centres that
    classical k-means finds within each class, and are then trained by cross-entropy, as a `DistanceLayer`. They can be
    compared with the samples themselves, with their principal components, or with their codes under a trained NBMF.

    Args:
        prototypes: The number of prototypes for each class.
        encoder: The path of a trained NBMF's checkpoint. The classifier then works on that model's codes instead of the
            samples. The NBMF is not trained further, uses the default annealer, and is copied into this model's
            checkpoint.
        optimizer: A function that takes the parameters and returns an optimizer. By default, Adam with a learning rate
            of 0.01.
    """

    centres_samples = True

    spread: Tensor  # The root mean square of the training points' coordinates, which the layer sees as 1.

    def __init__(
        self,
        prototypes: int = 4,
        encoder: str | None = None,
        optimizer: OptimizerCallable | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(**settings)
        check_at_least(1, prototypes=prototypes)
        if encoder is not None and self.scaling != "none":
            raise InputError(f'The encoder scales the samples itself, so scaling must be "none", not {self.scaling!r}.')
        self.prototypes, self.encoder_path = prototypes, encoder
        self.make_optimizer = optimizer or functools.partial(torch.optim.Adam, lr=0.01)
        self._encoder_checkpoint: dict[str, Any] | None = None

    @property
    def references(self) -> int:
        return self.schema.classes * self.prototypes

    def build(self) -> None:
        self.encoder = None if self.encoder_path is None else self._open_encoder(self.encoder_path)
        self.build_projection(self.schema.features if self.encoder is None else self.encoder.rank)
        sizes = (self.projection.width, self.schema.classes, self.prototypes)
        # Adam magnifies the rounding in a small gradient, and in float32 that varies with the number of threads.
        self.layer = DistanceLayer(*sizes, self.method.name, self.backend).double()
        self.register_buffer("spread", torch.ones((), dtype=torch.float64))

    def _open_encoder(self, path: str) -> Factorization:
        if self._encoder_checkpoint is None:
            whole = checkpoints.read(path)
            self._encoder_checkpoint = {name: whole[name] for name in ("hyper_parameters", "state_dict", "qnbmf")}
            for of_training in ("codes", "annealed", "fingerprints", "statistics"):
                whole["qnbmf"].pop(of_training, None)
        encoder = checkpoints.restore(self._encoder_checkpoint, Model)  # type: ignore[type-abstract]
        if not isinstance(encoder, Factorization):
            raise InputError(
                f"The encoder {path} holds a {type(encoder).__name__}, which gives no codes. Name an NBMF."
            )
        if encoder.schema.features != self.schema.features:
            raise InputError(
                f"The encoder {path} takes {encoder.schema.features} features, and the data has {self.schema.features}."
            )
        return encoder.requires_grad_(False)

    def rows(self, samples: Tensor) -> Tensor:
        if self.scaling != "none":
            return super().rows(samples)
        rows = self.unscaled_rows(samples)  # They keep their digits until the projection has centred them.
        return rows.double() if self.takes_float64 else rows

    def _encoded(self, rows: Tensor) -> Tensor:
        return rows if self.encoder is None else self.encoder(rows)["codes"].to(rows.dtype)

    def logits(self, rows: Tensor) -> Tensor:
        points = self.projection(self._encoded(rows)) / self.spread
        seed = derive_seed(self.seed, self.global_step) if self.training else self.seed
        return self.layer(points, seed).to(self.dtype)

    def initialize(self) -> None:
        batches = list(self.training_batches())
        labels = torch.cat([labels for _, labels in batches if labels is not None])
        chunks = [self._encoded(rows) for rows in torch.cat([rows for rows, _ in batches]).split(_CHUNK)]
        del batches
        self.projection.fit(chunks)
        points = self.projection.whole(chunks)
        counts = distributed.all_reduce(labels.bincount(minlength=self.schema.classes))
        squares = distributed.all_reduce(torch.linalg.vector_norm(points).square())
        self.spread.fill_(math.sqrt(squares / counts.sum() / self.projection.width) or 1.0)
        points /= self.spread
        for label in counts.nonzero()[:, 0].tolist():
            members = points[labels == label]
            run = Lloyd(members, plus_plus(members, self.prototypes, derive_seed(self.seed, label)), EUCLID, Exact())
            for _ in range(_LLOYD_STEPS):
                run.step()
            self.layer.prototypes[label] = run.centres
        self._set_sharpness(points, float(counts.sum()))

    def _set_sharpness(self, points: Tensor, count: float) -> None:
        prototypes, sums = self.layer.prototypes.flatten(0, 1), points.new_zeros(2)
        for chunk in points.split(_CHUNK):
            distances = self.method.distances(chunk, prototypes)
            sums += torch.stack([distances.amin(dim=1).sum(), distances.mean(dim=1).sum()])
        nearest, typical = (distributed.all_reduce(sums) / count).tolist()
        # With few samples the prototypes sit on them, and the nearest distance says nothing about new ones.
        self.layer.log_sharpness.fill_(math.log(_SHARPNESS / max(nearest, typical / 20, 1e-9)))

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint["qnbmf"]["encoder"] = self._encoder_checkpoint

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self._encoder_checkpoint = checkpoints.record(checkpoint).get("encoder")
        super().on_load_checkpoint(checkpoint)
