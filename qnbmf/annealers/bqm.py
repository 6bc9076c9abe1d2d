"""QUBOs as dimod's binary quadratic models, and samples as codes."""

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from qnbmf.errors import InputError, require
from qnbmf.qubo import Codes, Flags, Floats, QuboBatch
from qnbmf.spending import ServiceError


def coefficients(batch: QuboBatch, row: int) -> tuple[Floats, Floats]:
    """Return a, and Q above its diagonal, such that one row's energy is aᵀh + hᵀQh plus its offset."""
    gram = batch.gram_of(row)
    return gram.diagonal() - 2 * batch.correlation[row], 2 * np.triu(gram, 1)


def has_terms(batch: QuboBatch, row: int) -> Flags:
    """Return whether each variable of one row bears on its energy."""
    linear, quadratic = coefficients(batch, row)
    return (linear != 0) | quadratic.any(axis=0) | quadratic.any(axis=1)


def to_bqm(batch: QuboBatch, row: int) -> Any:
    """Return one row as a `dimod.BinaryQuadraticModel`."""
    return require("dimod", "dwave").BinaryQuadraticModel(*coefficients(batch, row), batch.offset[row], "BINARY")


def to_bqms(batch: QuboBatch) -> list[Any]:
    """Convert each QUBO of `batch` to a `dimod.BinaryQuadraticModel`, for use with any dimod sampler.

    The variables are numbered from 0 to rank − 1. Each model includes the QUBO's constant term, so it gives the same
    energies as the batch.
    """
    return [to_bqm(batch, row) for row in range(len(batch))]


def best_read(batch: QuboBatch, row: int, reads: ArrayLike) -> Codes:
    """Return the read of least energy among `reads`, shape (reads, rank). Variables without terms are set to 0."""
    h = np.array(reads, np.float64)
    h[:, ~has_terms(batch, row)] = 0
    if not len(h) or not ((h == 0) | (h == 1)).all():
        raise ServiceError("The solver's answer has no sample, lacks a variable, or holds values other than 0 and 1.")
    linear, quadratic = coefficients(batch, row)
    return h[((h @ quadratic + linear) * h).sum(axis=1).argmin()].astype(np.uint8)


def columns(sampleset: Any, labels: list[Any]) -> Floats:
    """Return a sampleset's samples as bits, shape (reads, labels), with NaN for a variable that it left out."""
    index = {label: column for column, label in enumerate(sampleset.variables)}
    samples = sampleset.record.sample.astype(np.float64)
    bits = (samples + 1) / 2 if sampleset.vartype.name == "SPIN" else samples
    return np.pad(bits, ((0, 0), (0, 1)), constant_values=np.nan)[:, [index.get(label, -1) for label in labels]]


def keywords(sampler: Any) -> set[str]:
    """Return the keywords that a sampler takes. OpenJij lists only some of them in `parameters`."""
    named = inspect.signature(sampler.sample).parameters.values()
    return {*sampler.parameters, *(one.name for one in named if one.default is not one.empty)}


def check_keywords(sampler: Any, given: Mapping[str, Any]) -> None:
    """Refuse keywords that a sampler does not take, since it might ignore them."""
    known = sorted(_keywords_within(sampler))
    if unknown := sorted(given.keys() - known):
        raise InputError(f"{type(sampler).__name__} does not take {', '.join(unknown)}. It takes {', '.join(known)}.")


def _keywords_within(sampler: Any) -> set[str]:
    """A composite passes on the keywords of its children, though it does not list them all."""
    return keywords(sampler).union(*map(_keywords_within, getattr(sampler, "children", ())))
