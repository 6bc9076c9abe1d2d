"""The H step: from rows and a basis to binary codes, through an annealer."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from qnbmf import cells
from qnbmf.annealers import Annealer
from qnbmf.core.objective import Objective, stacked
from qnbmf.core.products import Rounded, correlate
from qnbmf.core.statistics import outer
from qnbmf.qubo import Codes, Flags, Floats, Parts, QuboBatch, Solution

Solver: TypeAlias = Callable[[QuboBatch], Solution]

_GRAM_CELLS = 2**22  # With missing cells each row has its own Gram matrix: this many entries are built at a time.


@dataclass(frozen=True)
class Coding:
    """The result of an H step.

    Attributes:
        codes: Shape (samples, rank), uint8, on the device of the rows.
        errors: Each sample's weighted squared error.
        solutions: What the annealer answered, for each call.
    """

    codes: Tensor
    errors: Floats
    solutions: list[Solution]


def chunk_sizes(samples: int, rank: int, missing: bool) -> list[int]:
    """Return the size of each `QuboBatch` that `solve` makes of a number of `samples`."""
    chunk = max(1, _GRAM_CELLS // rank**2 if missing else samples)
    return [min(chunk, samples - first) for first in range(0, samples, chunk)]


def quadratic_forms(
    rows: Tensor, basis: Tensor, offset: Tensor | None, objective: Objective, rounded: Rounded | None = None
) -> Iterator[tuple[slice, Tensor, Tensor, Tensor]]:
    """Yield chunks of `rows` as their span, and the float64 G, b and c for which hᵀGh − 2bᵀh + c is a row's loss."""
    (factors,), rank = stacked(basis.detach(), offset), len(basis)
    missing = not rounded and cells.has_missing(rows)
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


def solve(
    rows: Tensor,
    basis: Tensor,
    offset: Tensor | None,
    objective: Objective,
    annealer: Solver,
    *,
    seed: int = 0,
    start: Codes | None = None,
    keep: Flags | None = None,
    noise: Tensor | None = None,
    indices: NDArray[np.int64] | None = None,
    rounded: Rounded | None = None,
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
    """
    codes, errors, solutions = np.empty((rows.shape[0], len(basis)), np.uint8), np.empty(rows.shape[0]), []
    parts: Parts | None = None
    if objective.prior is None:  # A prior above ½ lowers G's diagonal, which can leave G indefinite.
        parts = "signed" if objective.signed else "nonnegative"
    is_trusted = isinstance(annealer, Annealer)
    may_be_worse = keep is not None and not (isinstance(annealer, Annealer) and annealer.never_worse)
    for span, gram, correlation, squares in quadratic_forms(rows, basis, offset, objective, rounded):
        correlation = correlation if noise is None else correlation + noise[span]
        # Rounding removes the last bits, which vary with the batch and the threads, and would break ties anew.
        terms = (term.to(basis.dtype) for term in (gram, correlation, squares))
        own_start, own_indices = (None if values is None else values[span] for values in (start, indices))
        batch = QuboBatch(*terms, own_start, seed, own_indices, parts)  # type: ignore[call-arg,arg-type]
        solutions.append(solution := annealer(batch))
        codes[span] = batch.as_codes(solution.codes, "The annealer's codes")
        errors[span] = solution.energies if is_trusted else batch.energies(codes[span])
        if may_be_worse and keep is not None and batch.start is not None:
            previous = batch.energies(batch.start)
            kept = keep[span] & (previous < errors[span])
            codes[span][kept], errors[span][kept] = batch.start[kept], previous[kept]
    if noise is not None:
        errors += 2 * (noise.cpu().numpy() * codes).sum(axis=1)
    if (costs := objective.bit_costs(len(basis), torch.device("cpu"))).any():
        errors -= np.einsum("ij,j->i", codes, costs.numpy())
    if objective.exclusivity:
        errors -= objective.exclusivity * (codes.sum(axis=1, dtype=np.int64) - 1) ** 2
    return Coding(torch.from_numpy(codes).to(rows.device), errors, solutions)


def decode(codes: Tensor, basis: Tensor, offset: Tensor | None = None) -> Tensor:
    """Return the rows that `codes` stand for: codes @ basis + offset."""
    rows = codes.to(basis) @ basis
    return rows if offset is None else rows + offset


def squared_errors(rows: Tensor, codes: Tensor, basis: Tensor, offset: Tensor | None = None) -> Tensor:
    """Return ‖v − μ − hW‖² for each of the `rows`, which may be sparse, without making them dense."""
    errors = torch.empty(rows.shape[0], dtype=torch.float64)
    for span, *terms in quadratic_forms(rows, basis, offset, Objective()):
        errors[span] = torch.from_numpy(QuboBatch(*terms).energies(codes[span].cpu().numpy()))  # type: ignore[arg-type]
    return errors.clamp_min_(0).to(basis)


def correlated_noise(draws: Tensor, basis: Tensor, objective: Objective) -> Tensor:
    """Turn standard normal `draws`, one for each part, into what such noise on each cell adds to the correlations."""
    gram = (basis.double() * objective.weights(basis)) @ basis.double().T
    gram.diagonal().add_(1e-9 * float(gram.max()) + 1e-30)
    return draws @ torch.linalg.cholesky(gram).T
