"""What `AutoAnnealer` does with a batch that lies on a GPU or another device."""

import functools
import importlib.util

import torch

from qnbmf.annealers.gpu.plans import Plan, plan_for
from qnbmf.annealers.tensor_search import TensorSearch
from qnbmf.qubo import Parts, QuboBatch, Solution, Terms


def solve(batch: QuboBatch, width: int) -> Solution | None:
    """Solve `batch` on its device, with the effort of a beam of `width` nodes. Return None if it needs the host.

    A device takes one shared, positive semidefinite G. Unless `batch.parts` says so, finding that out waits for it.
    """
    if not (batch.is_on_device and batch.shares_gram):
        return None
    terms = batch.tensors
    if (parts := batch.parts or _parts_behind(terms)) is None:
        return None
    if terms.gram.is_cuda and has_triton():
        return _by_kernels(terms, plan_for(batch.rank, parts == "signed", width))
    return TensorSearch().solve(QuboBatch(*terms, parts=parts))


@functools.cache
def has_triton() -> bool:
    """Return whether Triton is installed, without importing it."""
    return importlib.util.find_spec("triton") is not None


def _parts_behind(terms: Terms) -> Parts | None:
    """Return the kind of parts that G can come from. If none, or if a value is not finite, return None."""
    gram = terms.gram
    rounding = 1e-6 * len(gram) * gram.diagonal() + 1e-30
    is_definite = torch.linalg.cholesky_ex(gram + rounding.diag()).info == 0
    is_finite = (gram.sum() + terms.correlation.sum() + terms.offset.sum()).isfinite()
    is_usable, is_signed = torch.stack([is_definite & is_finite, gram.amin() < 0]).tolist()
    if not is_usable:
        return None
    return "signed" if is_signed else "nonnegative"


def _by_kernels(terms: Terms, plan: Plan) -> Solution:
    from qnbmf.annealers.gpu import launching

    # The kernels work in float32, and take 1e30 for infinity. Dividing by a power of two changes no digit.
    largest = terms.gram.amax()
    unit = torch.where(largest > 0, largest, 1.0).log2().floor().exp2()
    codes, _, proven = launching.search(terms.gram / unit, terms.correlation / unit, terms.start, plan)
    return Solution(codes, terms.energies(codes), proven)
