"""NBMF as a layer of any network."""

import math

import torch
from torch import Tensor, nn

from qnbmf.annealers import AutoAnnealer
from qnbmf.core import Objective, coding
from qnbmf.core.coding import Solver
from qnbmf.core.state import check_rank
from qnbmf.errors import InputError, check_at_least
from qnbmf.preprocessing.checking import check_rows
from qnbmf.qubo import Solution
from qnbmf.schema import Schema

__all__ = ["BinaryCoder"]


class BinaryCoder(nn.Module):
    """Maps each input x to the binary code h that minimises ‖x − h @ basis‖², with a straight-through gradient.

    Backward, it acts as ridge least squares, h = xWᵀ(WWᵀ + εI)⁻¹, which passes a gradient to x alone. The basis W is
    signed, and learns from `loss` and from whatever uses `decode`. Add `loss` to the network's own.

    Args:
        features: The size of an input's last dimension.
        rank: The number of parts, and so of bits in a code.
        annealer: Finds the codes. `AutoAnnealer()` by default.
        commitment: The weight in `loss` of the pull on the inputs, beside that on the basis.
        ridge: ε, as a fraction of a part's mean squared length.
        sparsity: An input uses a part only if that lowers its squared error by more.

    Attributes:
        basis: The parameter W, shape (rank, features).
        solutions: What the annealer answered in the last call.
    """

    def __init__(
        self,
        features: int,
        rank: int,
        annealer: Solver | None = None,
        *,
        commitment: float = 1.0,
        ridge: float = 0.1,
        sparsity: float = 0.0,
    ) -> None:
        super().__init__()
        check_rank(rank)
        check_at_least(1, features=features)
        check_at_least(0, commitment=commitment)
        check_at_least(1e-9, ridge=ridge)
        self.annealer: Solver = AutoAnnealer() if annealer is None else annealer
        self.commitment, self.ridge, self.objective = commitment, ridge, Objective(sparsity=sparsity, signed=True)
        self.basis = nn.Parameter(torch.empty(rank, features))
        self.solutions: list[Solution] = []
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw random parts of about unit length."""
        nn.init.normal_(self.basis, std=1 / math.sqrt(self.basis.shape[1]))

    def forward(self, inputs: Tensor) -> Tensor:
        """Return the codes of `inputs`: shape (..., features) gives (..., rank), of exactly 0 and 1."""
        codes = self._solve(inputs)
        if not (torch.is_grad_enabled() and inputs.requires_grad):
            return codes
        relaxed = (inputs @ self._ridge_inverse().to(inputs.dtype)).to(codes.dtype)
        return codes + (relaxed - relaxed.detach())

    def decode(self, codes: Tensor) -> Tensor:
        """Return what `codes` stand for, shape (..., features). Gradients reach both the codes and the basis."""
        return coding.decode(codes, self.basis)

    def loss(self, inputs: Tensor, codes: Tensor) -> Tensor:
        """Return a mean squared error that pulls the basis toward `inputs`, and those toward their decoded `codes`."""
        decoded = self.decode(codes.detach())
        squares = (decoded - inputs.detach()).square() + self.commitment * (inputs - decoded.detach()).square()
        return squares.sum() / max(1, squares.numel())

    def extra_repr(self) -> str:
        return f"features={self.basis.shape[1]}, rank={len(self.basis)}"

    @torch.compiler.disable
    def _solve(self, inputs: Tensor) -> Tensor:
        rank, features = self.basis.shape
        if inputs.shape[-1:] != (features,):
            raise InputError(
                f"The last dimension of the inputs must be {features}. They have shape {tuple(inputs.shape)}."
            )
        rows = inputs.detach().reshape(-1, features).double()
        check_rows(rows, Schema((features,)), nonnegative=False, missing=False)
        found = coding.solve(rows, self.basis.detach().double(), None, self.objective, self.annealer)
        self.solutions = found.solutions
        dtype = inputs.dtype if inputs.is_floating_point() else self.basis.dtype
        return found.codes.to(dtype).reshape(*inputs.shape[:-1], rank)

    @torch.compiler.disable
    def _ridge_inverse(self) -> Tensor:
        """Return Wᵀ(WWᵀ + εI)⁻¹ in float64, which autocast leaves alone."""
        basis = self.basis.detach().double()
        gram = basis @ basis.T
        gram.diagonal().add_(self.ridge * gram.diagonal().mean() + 1e-30)
        return torch.linalg.solve(gram, basis).T
