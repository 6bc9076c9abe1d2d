"""A distance classifier as a torch layer."""

import torch
from torch import Tensor, nn

from qnbmf.errors import InputError, check_at_least
from qnbmf.quantum.backends import Backend, Exact
from qnbmf.quantum.methods import MethodName, method_named


class DistanceLayer(nn.Module):
    """A classification layer that scores each class by how near the input lies to that class's prototypes.

    Prototypes are trainable vectors in the space of the inputs. The logit of a class is log Σ exp(−s·d²), summed over
    its prototypes, where d² is the squared distance that a quantum circuit measures and s is a trainable sharpness.
    Gradients also reach the inputs, so the layer can follow any other.

    The logits have the dtype of the prototypes. They are computed in at least float32, even under autocast.

    Args:
        features: The number of input features.
        classes: The number of classes, and so of outputs.
        prototypes: The number of prototypes for each class.
        method: The circuit that measures the distances. Only the default gives Euclidean ones; the others compare
            directions.
        backend: Where the circuit runs. By default `Exact()`, which computes its probabilities from their formula.
    """

    def __init__(
        self,
        features: int,
        classes: int,
        prototypes: int = 1,
        method: MethodName = "destructive_interference",
        backend: Backend | None = None,
    ) -> None:
        super().__init__()
        check_at_least(1, features=features, classes=classes, prototypes=prototypes)
        self.method, self.backend = method_named(method), backend or Exact()
        self.backend.check(self.method, features, classes * prototypes)
        self.prototypes = nn.Parameter(torch.randn(classes, prototypes, features) / features**0.5)
        self.log_sharpness = nn.Parameter(torch.zeros(()))

    def forward(self, inputs: Tensor, seed: int | None = None) -> Tensor:
        """Return the logits, shape (samples, classes), for `inputs` of shape (samples, features).

        `seed` decides any random shots. Without it, they follow PyTorch's global generator.
        """
        classes, prototypes, features = self.prototypes.shape
        if inputs.ndim != 2 or inputs.shape[1] != features:
            raise InputError(f"The layer takes inputs of shape (samples, {features}), not {tuple(inputs.shape)}.")
        if seed is None:
            seed = 0 if isinstance(self.backend, Exact) else int(torch.randint(2**31, ()))
        # A distance is a difference of squares, which half precision would ruin.
        dtype = torch.promote_types(self.prototypes.dtype, torch.float32)
        with torch.autocast(inputs.device.type, enabled=False):
            references = self.prototypes.flatten(0, 1).to(dtype)
            distances = self.backend.distances(self.method, inputs.to(dtype), references, seed)
            scores = distances * -self.log_sharpness.to(dtype).exp()
            logits = scores if prototypes == 1 else scores.unflatten(1, (classes, prototypes)).logsumexp(dim=2)
        return logits.to(self.prototypes.dtype)
