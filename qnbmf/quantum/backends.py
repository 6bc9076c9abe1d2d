"""Where circuits run, and the two places that need torch alone."""

import zlib
from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor

from qnbmf.errors import InputError, check_at_least
from qnbmf.quantum.methods import Method
from qnbmf.qubo import derive_seed
from qnbmf.spending import Cost, Meter, Recorder


class Backend(ABC):
    """The base class of backends, which decide where a distance circuit runs: as a formula, a simulation or a job.

    To write one, make a frozen dataclass whose fields are its settings, and implement `probabilities`. Throughout,
    `samples` has shape (samples, features), and `references` holds the centres or prototypes that they are compared
    with, shape (references, features).
    """

    @abstractmethod
    def probabilities(self, method: Method, samples: Tensor, references: Tensor, seed: int = 0) -> Tensor:
        """Run the circuit of `method` for each pair of a sample and a reference, and return its measured probability.

        The result has shape (samples, references), and gradients must pass through it to `samples` and `references`. An
        ideal backend returns `method.probabilities`. Any random shots must follow from `seed`.
        """

    def distances(self, method: Method, samples: Tensor, references: Tensor, seed: int = 0) -> Tensor:
        """Return the squared distances from `samples` to `references` that `method` measures on this backend.

        The result has shape (samples, references). Noise can make a value slightly negative. `seed` decides the random
        shots.
        """
        return method.decode(self.probabilities(method, samples, references, seed), samples, references)

    def check(self, method: Method, features: int, references: int) -> None:
        """Raise an error if the circuit of `method`, for so many `features` and `references`, cannot run here."""
        method.check(features)

    def resources(self, method: Method, features: int, references: int) -> dict[str, int]:
        """Return the number of qubits, the depth and the number of two-qubit gates of the circuit as it runs here.

        The circuit is that of `method`, for so many `features` and `references`. A backend that builds no circuit
        returns an empty dictionary.
        """
        return {}

    @property
    def meter(self) -> Meter | None:
        """The object that prints the estimate and enforces the budget, or None if the backend costs nothing."""
        return None

    @property
    def recorder(self) -> Recorder | None:
        """The object that writes the record of the backend's jobs, or None if it keeps none."""
        return None

    def cost(self, method: Method, features: int, references: int, samples: int, gradients: bool) -> Cost:
        """Estimate the paid work for a batch of so many `samples`. With `gradients`, include its backward pass.

        The circuit is that of `method`, for so many `features` and `references`.
        """
        return Cost()


@dataclass(frozen=True)
class Exact(Backend):
    """The default backend. It computes a circuit's exact probabilities from their formula, in PyTorch.

    No circuit is built or simulated, so it is fast, needs no Qiskit, and has no noise.
    """

    def probabilities(self, method: Method, samples: Tensor, references: Tensor, seed: int = 0) -> Tensor:
        return method.probabilities(samples, references)

    def distances(self, method: Method, samples: Tensor, references: Tensor, seed: int = 0) -> Tensor:
        return method.distances(samples, references)


@dataclass(frozen=True)
class Shots(Backend):
    """Imitates a perfect quantum computer, whose only error comes from measuring a limited number of times.

    The measurements are drawn in PyTorch from the exact probabilities, so it needs no Qiskit. Gradients are those of
    the exact probabilities.

    Args:
        shots: How many times each circuit is run and measured.
    """

    shots: int = 1024

    def __post_init__(self) -> None:
        check_at_least(1, shots=self.shots)

    def probabilities(self, method: Method, samples: Tensor, references: Tensor, seed: int = 0) -> Tensor:
        exact = method.probabilities(samples, references)
        generator = torch.Generator(exact.device).manual_seed(batch_seed(seed, samples))
        chances = exact.detach().double().clamp(0, 1)
        if method.joint:
            counts = _multinomial(self.shots, chances, generator)
        else:
            counts = torch.binomial(torch.full_like(chances, self.shots), chances, generator)
        fractions = (counts / self.shots).to(exact)
        check_kept(method, fractions, self.shots)
        return fractions + (exact - exact.detach())


def batch_seed(seed: int, samples: Tensor) -> int:
    """Mix a batch into `seed`, so that it gets the same shots each time, and other batches get other shots."""
    return derive_seed(seed, zlib.crc32(samples.detach().double().sum(dim=1).cpu().numpy().tobytes()))


def check_kept(method: Method, fractions: Tensor, shots: int) -> None:
    """Refuse a reading in which post-selection left a sample fewer shots than there are references to choose from."""
    references = fractions.shape[1]
    if method.joint and references > 1 and len(fractions):
        kept = round(float(fractions.detach().sum(dim=1).min()) * shots)
        if kept < references:
            raise InputError(
                f"{method.name} kept {kept} of a sample's {shots} shots, too few to decide among {references} "
                "references. Take more shots, or use the method destructive_interference, which keeps them all."
            )


def _multinomial(shots: int, chances: Tensor, generator: torch.Generator) -> Tensor:
    """Return how often each of a row's exclusive outcomes is drawn. What its `chances` lack to 1 is discarded."""
    left, rest, counts = torch.full_like(chances[:, 0], shots), torch.ones_like(chances[:, 0]), []
    for chance in chances.T:
        counts.append(torch.binomial(left, (chance / rest.clamp_min(1e-300)).clamp(0, 1), generator))
        left, rest = left - counts[-1], rest - chance
    return torch.stack(counts, dim=1)
