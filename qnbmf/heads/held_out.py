"""What a ridge regression would say of each sample if it had been fitted without that sample's group."""

from collections.abc import Callable

import torch
from torch import Tensor


def held_out_residuals(whitened: Tensor, residuals: Tensor, groups: Tensor) -> Tensor:
    """Return the residuals of fits that each leave out one of the `groups`, given those of the fit to all samples.

    The fit's hat matrix is `whitened` @ `whitenedᵀ`. No further fit is made.
    """
    _, numbers, sizes = groups.unique(return_inverse=True, return_counts=True)
    held_out, small = torch.empty_like(residuals), sizes[numbers] <= whitened.shape[1]
    inputs = whitened[small]

    def identity_less_hat(own: Tensor) -> Tensor:
        return torch.eye(own.shape[1]).to(inputs) - inputs[own] @ inputs[own].mT

    held_out[small] = solve_by_group(identity_less_hat, residuals[small], groups[small])
    for number in numbers[~small].unique():  # For a large group, Woodbury's identity gives a smaller system.
        members = numbers == number
        own, theirs = whitened[members], residuals[members]
        held_out[members] = theirs + own @ torch.linalg.solve(
            torch.eye(own.shape[1]).to(own) - own.T @ own, own.T @ theirs
        )
    return held_out


def solve_by_group(blocks: Callable[[Tensor], Tensor], values: Tensor, groups: Tensor) -> Tensor:
    """Solve a block-diagonal system. `blocks` takes the members of some groups of one size, shape (groups, size)."""
    order, sizes = groups.argsort(stable=True), groups.unique(return_counts=True)[1]
    solution, size_of_each = torch.empty_like(values), sizes.repeat_interleave(sizes)
    for size in sizes.unique().tolist():
        members = order[size_of_each == size].view(-1, size)
        solution[members] = torch.linalg.solve(blocks(members), values[members])
    return solution
