"""The training of classifiers that learn by gradient descent."""

from abc import abstractmethod
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from qnbmf import distributed
from qnbmf.errors import InputError
from qnbmf.heads import class_weights
from qnbmf.heads.class_weights import ClassWeight
from qnbmf.models.base import Model, Outputs
from qnbmf.preprocessing.scaling import Scaling
from qnbmf.qubo import derive_seed


class GradientClassifier(Model):
    """The base of neural networks that minimise the cross-entropy over shuffled batches.

    A subclass creates its layers in `build`, and applies them in `logits`. It trains with Adam, unless the subclass
    sets `make_optimizer`.

    Args:
        class_weight: The weight of each class in the cross-entropy: "balanced" to make all classes count alike however
            rare, or a dict from class names to weights.
    """

    needs_labels = True
    takes_autocast = True
    make_optimizer: Any = torch.optim.Adam

    def __init__(self, scaling: Scaling = "max", seed: int | None = None, *, class_weight: ClassWeight = None) -> None:
        super().__init__(scaling, seed)
        self.class_weight = class_weights.checked(class_weight)
        if self.class_weight is not None:
            self.hparams["class_weight"] = self.class_weight

    @abstractmethod
    def logits(self, rows: Tensor) -> Tensor:
        """Return the log-probabilities of `rows` up to a constant, shape (samples, classes)."""

    def logits_and_penalty(self, rows: Tensor) -> tuple[Tensor, Tensor | float]:
        """Return the logits of `rows` in training, and what is added to their mean cross-entropy."""
        return self.logits(rows), 0.0

    def forward(self, samples: Tensor) -> Outputs:
        """Return the outputs for a batch of samples, without dropout even in training mode, in which a fit ends."""
        training = [module for module in self.modules() if module.training]
        self.eval()
        try:
            return super().forward(samples)
        finally:
            for module in training:
                module.training = True

    def infer(self, rows: Tensor) -> Outputs:
        return {"probabilities": self.logits(rows).to(self.dtype).softmax(dim=1)}

    def random_generator(self) -> torch.Generator:
        """Return a generator for this training step, the same again after a resume."""
        seed = derive_seed(self.seed, self.global_step, distributed.rank())
        return torch.Generator(self.device).manual_seed(seed)

    def training_step(self, batch: Any) -> Tensor:
        rows, labels = self.rows_and_labels(batch)
        if labels is None:
            raise InputError(f"{type(self).__name__} needs labels to train.")
        logits, penalty = self.logits_and_penalty(rows)
        self.metrics.add_predictions(logits.detach().to(self.dtype).softmax(dim=1), labels)
        # A process's part of the last batch can be empty, and the mean of nothing is NaN.
        return (
            functional.cross_entropy(logits, labels, self._weights(), reduction="sum") / max(1, len(labels)) + penalty
        )

    def _weights(self) -> Tensor | None:
        if self.class_weight is None:
            return None
        class_weights.check_names(self.class_weight, self.schema.class_names)
        counts = self.training_data.class_counts(self.schema.classes)
        return class_weights.by_class(self.class_weight, self.schema.class_names, counts).to(next(self.parameters()))
