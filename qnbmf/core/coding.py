"""The H step: from rows and a basis to binary codes, through an annealer."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from qnbmf import cells
from qnbmf.annealers import Annealer
from qnbmf.core.objective import Objective, stacked
from qnbmf.core.placement import plain_torch
from qnbmf.core.products import Rounded, correlate
from qnbmf.core.statistics import outer
from qnbmf.qubo import Parts, QuboBatch, Solution

Solver: TypeAlias = Callable[[QuboBatch], Solution]

_GRAM_CELLS = 2**22  # With missing cells each row has its own Gram matrix: this many entries are built at a time.


@dataclass(frozen=True)
class Coding:
    """The result of an H step.

    Attributes:
        codes: Shape (samples, rank), uint8, on the device of the rows.
        errors: Each sample's weighted squared error, in float64, on that device.
        solutions: What the annealer answered, for each call.
    """

    codes: Tensor
    errors: Tensor
    solutions: list[Solution]

    @classmethod
    def zeros(cls, samples: int, rank: int, device: torch.device) -> Self:
        """Return a result that is still to be filled in."""
        codes = torch.zeros(samples, rank, dtype=torch.uint8, device=device)
        return cls(codes, codes.new_zeros(samples, dtype=torch.float64), [])


def chunk_sizes(samples: int, rank: int, missing: bool) -> list[int]:
    """Return the size of each `QuboBatch` that `solve` makes of a number of `samples`."""
    chunk = max(1, _GRAM_CELLS // rank**2 if missing else samples)
    return [min(chunk, samples - first) for first in range(0, samples, chunk)]


def quadratic_forms(
    rows: Tensor,
    basis: Tensor,
    offset: Tensor | None,
    objective: Objective,
    rounded: Rounded | None = None,
    is_complete: bool = False,
) -> Iterator[tuple[slice, Tensor, Tensor, Tensor]]:
    """Yield chunks of `rows` as their span, and the float64 G, b and c for which hᵀGh − 2bᵀh + c is a row's loss."""
    (factors,), rank = stacked(basis.detach(), offset), len(basis)
    missing = not is_complete and cells.has_missing(rows)
    roots = None if objective.column_weights is None else objective.weights(basis).sqrt()
    factors = factors if roots is None else factors * roots
    products = outer(factors.T) if missing and not rows.is_sparse else None
    done = 0
    for count in chunk_sizes(rows.shape[0], rank, missing):
        span, done = slice(done, done + count), done + count
        chunk = cells.selected(rows, span)
        if missing and cells.has_missing(chunk):
            gram, chunk = _own_grams(chunk, factors, products), cells.changed(chunk, torch.nan_to_num)
        else:
            gram = factors @ factors.T
        weighted = chunk if roots is None else cells.multiplied(chunk.double(), roots)
        correlation, squares = correlate(weighted, factors, rounded)
        if offset is not None:  # Its bit is always 1.
            squares = squares - 2 * correlation[:, rank] + gram[..., rank, rank]
            correlation, gram = correlation[:, :rank] - gram[..., rank, :rank], gram[..., :rank, :rank]
        gram.diagonal(dim1=-2, dim2=-1).add_(objective.bit_costs(rank, basis.device))  # On binary codes, h² = h.
        if objective.exclusivity:
            gram, correlation, squares = (term + objective.exclusivity for term in (gram, correlation, squares))
        yield span, gram, correlation, squares


def _own_grams(rows: Tensor, factors: Tensor, products: Tensor | None) -> Tensor:
    """Return each row's Gram matrix over its known cells. Dense rows need the `products` of the factors' columns."""
    if products is not None:
        return ((~rows.isnan()).double() @ products).unflatten(1, (len(factors), len(factors)))
    grams = (factors @ factors.T).flatten().repeat(len(rows), 1)
    for samples, columns in cells.missing(rows).indices().split(len(rows), dim=1):
        grams.index_add_(0, samples, outer(factors.T[columns]), alpha=-1)
    return grams.unflatten(1, (len(factors), len(factors)))


@plain_torch
def solve(
    rows: Tensor,
    basis: Tensor,
    offset: Tensor | None,
    objective: Objective,
    annealer: Solver,
    *,
    seed: int = 0,
    start: Tensor | None = None,
    keep: Tensor | None = None,
    noise: Tensor | None = None,
    indices: NDArray[np.int64] | None = None,
    rounded: Rounded | None = None,
    is_complete: bool = False,
) -> Coding:
    """Find the codes of `rows`, shape (samples, features). Every call of an annealer is made here.

    Args:
        rows: Dense, with NaN for a missing cell, or sparse.
        basis: Shape (rank, features). The QUBOs are rounded to its precision.
        offset: Shape (features,), if there is one.
        objective: The loss.
        annealer: Solves the QUBOs.
        seed: Joins the annealer's own.
        start: Codes for the annealer to start from.
        keep: Whether each row keeps its `start` if the annealer's code is worse.
        noise: Is added to the correlations that the annealer sees, shape (samples, rank).
        indices: The index of the sample behind each row, for records.
        rounded: As in `Batch`.
        is_complete: As in `Batch`.
    """
    result = Coding.zeros(rows.shape[0], len(basis), rows.device)
    codes, errors = result.codes, result.errors
    parts: Parts | None = None
    if objective.prior is None:  # A prior above ½ lowers G's diagonal, which can leave G indefinite.
        parts = "signed" if objective.signed else "nonnegative"
    is_trusted = isinstance(annealer, Annealer)
    may_be_worse = keep is not None and not (isinstance(annealer, Annealer) and annealer.never_worse)
    for span, gram, correlation, squares in quadratic_forms(rows, basis, offset, objective, rounded, is_complete):
        correlation = correlation if noise is None else correlation + noise[span]
        # Rounding removes the last bits, which vary with the batch and the threads, and would break ties anew.
        terms = (term.to(basis.dtype) for term in (gram, correlation, squares))
        own_start, own_indices = (None if values is None else values[span] for values in (start, indices))
        batch = QuboBatch(*terms, own_start, seed, own_indices, parts)  # type: ignore[call-arg,arg-type]
        result.solutions.append(solution := annealer(batch))
        codes[span], errors[span] = (values.to(rows.device) for values in _answer(batch, solution, is_trusted))
        if may_be_worse and keep is not None and start is not None:
            previous = _start_energies(batch)
            kept = keep[span] & (previous < errors[span])
            codes[span] = torch.where(kept[:, None], start[span], codes[span])
            errors[span] = torch.where(kept, previous, errors[span])
    if noise is not None:
        errors += 2 * codes.double().mul_(noise).sum(dim=1)
    if objective.sparsity or objective.prior is not None:
        errors -= codes.double() @ objective.bit_costs(len(basis), rows.device)
    if objective.exclusivity:
        errors -= objective.exclusivity * (codes.sum(dim=1, dtype=torch.float64) - 1) ** 2
    return result


def _answer(batch: QuboBatch, solution: Solution, is_trusted: bool) -> tuple[Tensor, Tensor]:
    """Return the codes of a `solution` and their energies. Only what an `Annealer` left on a device goes unchecked."""
    if is_trusted and solution.is_on_device:
        return solution.tensors.codes, solution.tensors.energies
    codes = batch.as_codes(solution.codes, "The annealer's codes")
    return torch.from_numpy(codes), torch.as_tensor(solution.energies if is_trusted else batch.energies(codes))


def _start_energies(batch: QuboBatch) -> Tensor:
    terms = batch.tensors
    assert terms.start is not None
    return terms.energies(terms.start) if batch.is_on_device else torch.from_numpy(batch.energies(terms.start))


def decode(codes: Tensor, basis: Tensor, offset: Tensor | None = None) -> Tensor:
    """Return the samples that `codes` stand for, which are `codes` @ `basis` + `offset`."""
    rows = codes.to(basis) @ basis
    return rows if offset is None else rows + offset


@plain_torch
def squared_errors(rows: Tensor, codes: Tensor, basis: Tensor, offset: Tensor | None = None) -> Tensor:
    """Return ‖v − μ − hW‖² for each of the `rows`, which may be sparse, without making them dense."""
    errors = torch.empty(rows.shape[0], dtype=torch.float64)
    for span, *terms in quadratic_forms(rows, basis, offset, Objective()):
        errors[span] = torch.from_numpy(QuboBatch(*terms).energies(codes[span].cpu().numpy()))  # type: ignore[arg-type]
    return errors.clamp_min_(0).to(basis)


def correlated_noise(draws: Tensor, basis: Tensor, objective: Objective) -> Tensor:
    """Turn standard normal `draws`, one for each part, into what such noise on each cell adds to the correlations."""
    gram = (basis.double() * objective.weights(basis)) @ basis.double().T
    gram.diagonal().add_(1e-9 * gram.max() + 1e-30)
    return draws @ torch.linalg.cholesky_ex(gram).L.T
