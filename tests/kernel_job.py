"""Check the Triton kernels: on a GPU, or with TRITON_INTERPRET=1 on a few small rows in Triton's interpreter."""

import contextlib
import os

import numpy as np
import torch
from scipy.optimize import lsq_linear

from qnbmf import optim
from qnbmf.annealers import AutoAnnealer, ExactSolver
from qnbmf.annealers.gpu import launching
from qnbmf.annealers.gpu.plans import DEFAULT, SPARSE, THOROUGH, Pass, Plan
from qnbmf.qubo import QuboBatch
from qnbmf.testing import awkward_batch, batch_of, brute_force
from tests.pretend_gpu import PretendGpu

ON_GPU = os.environ.get("TRITON_INTERPRET") != "1"
DEVICE, ROWS, RANK = ("cuda", 200, 14) if ON_GPU else ("cpu", 2, 5)
NARROW = Plan((Pass(32, (2,)),), patience=0)  # The most tempted to a false proof.


def search(batch, plan):
    terms = [None if term is None else term.to(DEVICE) for term in batch.tensors]
    return [values.cpu().numpy() for values in launching.search(terms[0], terms[1], terms[3], plan)]


def optimal(batch, plan, least):
    """Return which rows reach the `least` energy, having checked what the kernels claim."""
    codes, energies, proven = search(batch, plan)
    exact, slack = batch.energies(batch.as_codes(codes)), 1e-5 * (np.abs(least) + batch.offset + batch.gram.max())
    assert (np.abs(energies + batch.offset - exact) <= slack).all()
    assert (exact <= least + slack)[proven].all()
    return exact <= least + slack


def check_small_problems():
    for case in ("plain", "duplicate parts", "zero parts", "few features"):
        batch = awkward_batch(case, RANK, ROWS)
        assert optimal(batch, DEFAULT, brute_force(batch)).mean() >= 0.99, case
    optimal(batch, NARROW, brute_force(batch))
    assert optimal(batch, THOROUGH, brute_force(batch)).mean() >= 0.99


def check_a_start_is_kept():
    batch = awkward_batch("few features", RANK, ROWS)
    assert optimal(batch.starting_from(ExactSolver()(batch).codes), Plan((), patience=0), brute_force(batch)).all()


def check_more_variables_than_a_window_holds():
    rng = np.random.default_rng(0)
    basis, planted = rng.normal(size=(40, 200)), rng.random((ROWS // 2, 40)) < 0.2
    plan = SPARSE._replace(passes=(Pass(32, (2,), 0.1),), patience=2)
    np.testing.assert_array_equal(search(batch_of(basis, planted @ basis), plan)[0], planted)


def check_the_default_annealer_beyond_the_range_of_float32():
    batch = awkward_batch("plain", RANK, ROWS)
    with contextlib.nullcontext() if ON_GPU else PretendGpu():
        solution = AutoAnnealer()(QuboBatch(*(1e60 * term.cuda() for term in batch.tensors[:3])))
        assert solution.is_on_device
        assert np.isclose(solution.energies / 1e60, brute_force(batch)).mean() >= 0.99
        assert solution.proven.any()


def check_rows_in_several_pieces():
    batch = awkward_batch("plain", RANK, ROWS)
    launching._SCRATCH = 64**2 * ROWS // 2
    assert optimal(batch, DEFAULT, brute_force(batch)).mean() >= 0.99


def check_the_w_step():
    """Two sweeps take the steps of plain torch, and many reach SciPy's solution of the bounded least squares."""
    rng, rank, features = np.random.default_rng(0), 3, 2
    codes, samples = rng.integers(2, size=(30, rank)), rng.normal(size=(30, features))
    hessian, cross = torch.tensor(codes.T @ codes).double(), torch.tensor(codes.T @ samples)
    couplings, rates = hessian - hessian.diagonal().diag(), (-1 / hessian.diagonal()[:, None]).expand_as(cross)
    for bounds, sweeps in [((-np.inf, np.inf), 2), ((0, 0.1), 2), ((-0.2, np.inf), 20)]:
        terms = torch.stack([-rates * cross, rates, *(torch.full_like(cross, bound) for bound in bounds)])
        moves = launching.sweep(couplings.to(DEVICE), terms.to(DEVICE), sweeps).cpu()
        np.testing.assert_allclose(moves, optim._moves_in_torch(couplings, terms, sweeps), atol=1e-6)
    np.testing.assert_allclose(moves.T, [lsq_linear(codes, column, bounds).x for column in samples.T], atol=1e-4)


if __name__ == "__main__":
    torch.set_num_threads(1)
    check_small_problems()
    check_a_start_is_kept()
    check_more_variables_than_a_window_holds()
    check_the_default_annealer_beyond_the_range_of_float32()
    check_rows_in_several_pieces()
    check_the_w_step()
