"""What the models that compare points by circuits share."""

from abc import abstractmethod
from typing import Any, ClassVar

from torch import Tensor

from qnbmf.errors import InputError
from qnbmf.integration.paid import Stage
from qnbmf.models.base import Model, Outputs
from qnbmf.preprocessing.projection import Projection
from qnbmf.preprocessing.scaling import Scaling
from qnbmf.quantum import Backend, Exact, MethodName
from qnbmf.quantum.methods import method_named
from qnbmf.qubo import is_recording
from qnbmf.spending import Cost, Meter


class CircuitModel(Model):
    """The base class of models that use a quantum circuit to compare samples with centres or prototypes.

    Before the circuit sees a sample, the sample is scaled, centred, and optionally reduced to its principal components.

    Args:
        method: The circuit that measures the distances. Only the default gives Euclidean ones; the others compare
            directions.
        backend: Where the circuit runs. By default `Exact()`, which computes its probabilities from their formula. The
            backend is not saved in checkpoints.
        components: Reduce the samples to this many principal components of the training data. By default, all features
            are kept.
        centred: Whether to subtract the mean of the training data. Directions are then measured from the mean, and
            Euclidean distances have less shot noise. By default this is on, except for the swap test, which would
            confuse opposite sides of the mean.
        scaling: How the samples are scaled first. By default they are left as they are.
    """

    unsaved: ClassVar[tuple[str, ...]] = (*Model.unsaved, "backend")

    projection: Projection

    def __init__(
        self,
        method: MethodName = "destructive_interference",
        backend: Backend | None = None,
        components: int | None = None,
        centred: bool | None = None,
        scaling: Scaling = "none",
        **settings: Any,
    ) -> None:
        super().__init__(scaling=scaling, **settings)
        self.method, self.backend = method_named(method), backend or Exact()
        self.components, self.centred = components, self.method.sees_sign if centred is None else centred

    @property
    @abstractmethod
    def references(self) -> int:
        """The number of points that each sample is compared with."""

    @property
    def meter(self) -> Meter | None:
        return self.backend.meter

    def forward(self, samples: Tensor) -> Outputs:
        if is_recording():
            raise InputError(f"{type(self).__name__} cannot be traced or exported: a graph cannot hold its circuits.")
        return super().forward(samples)

    def cost(self, samples: int, stage: Stage) -> Cost:
        if stage == "read-out":
            return Cost()
        sizes = (self.projection.width, self.references, samples)
        return self.backend.cost(self.method, *sizes, gradients=stage == "training")

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint["qnbmf"]["backend"] = {"name": type(self.backend).__name__}  # For the record only.

    def build_projection(self, features: int) -> None:
        """Create the projection for rows of `features`, and refuse points that the circuit cannot hold."""
        self.projection = Projection(features, self.components, self.centred)
        self.backend.check(self.method, self.projection.width, self.references)

    def add_resources(self) -> None:
        """Log the size of the circuit, where one is built."""
        for name, value in self.backend.resources(self.method, self.projection.width, self.references).items():
            self.metrics.add_ratio(name, value, 1)

    def on_train_epoch_start(self) -> None:
        super().on_train_epoch_start()
        self.add_resources()

    def on_test_epoch_end(self) -> None:
        self.add_resources()
        super().on_test_epoch_end()
