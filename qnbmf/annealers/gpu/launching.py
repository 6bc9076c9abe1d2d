"""Launches the kernels. Nothing waits for the GPU, and a row's result depends on that row alone."""

import torch
import triton
from torch import Tensor
from torch.nn import functional

from qnbmf.annealers.gpu.kernels import _beam, _factor, _frame, _polish, _relax, _sweep
from qnbmf.annealers.gpu.plans import Plan
from qnbmf.qubo import Found

_SCRATCH = 2**27  # Floats in the trees of the rows that are searched at a time.


def search(gram: Tensor, correlation: Tensor, start: Tensor | None, plan: Plan) -> Found:
    """Return for each row a code, its hᵀGh − 2bᵀh, and whether it is proven optimal up to float32's rounding.

    The values are not checked. A row that holds NaN gets some code, and leaves the other rows unharmed.

    Args:
        gram: G, shape (rank, rank), symmetric and positive semidefinite.
        correlation: b, shape (rows, rank).
        start: Codes of that shape. No result is worse.
        plan: How hard to search.
    """
    rows, rank = correlation.shape
    size, targets = _padded(rank), correlation.float().contiguous()
    padded = functional.pad(gram.float(), (0, size - rank, 0, size - rank)).contiguous()
    found = Found(
        targets.new_zeros(rows, rank, dtype=torch.uint8),
        targets.new_full((rows,), torch.inf),
        targets.new_zeros(rows, dtype=torch.bool),
    )
    if start is not None:
        found.codes.copy_(start)
    at_once = _SCRATCH // max([size, *(own.window**2 for own in plan.passes)])
    for first in range(0, rows, at_once):
        span = slice(first, first + at_once)
        some = Found(*(values[span] for values in found))
        with torch.cuda.device_of(gram):  # Triton launches on the current device.
            _improve(padded, targets[span], some, plan, is_warm=start is not None)
    return found


def sweep(couplings: Tensor, terms: Tensor, sweeps: int) -> Tensor:
    """Return in float32 the moves that `optim._moves_in_torch` finds from the same arguments, in one launch."""
    _, rank, features = terms.shape
    couplings, columns = couplings.float().contiguous(), terms.permute(2, 0, 1).float().contiguous()
    moves, size = columns.new_empty(features, rank), _padded(rank)
    with torch.cuda.device_of(couplings):
        _sweep[(features,)](couplings, columns, moves, rank, sweeps, size, num_warps=max(1, size // 512))
    return moves.T


def _padded(rank: int) -> int:
    return max(32, triton.next_power_of_2(rank))


def _improve(gram: Tensor, targets: Tensor, found: Found, plan: Plan, *, is_warm: bool) -> None:
    """Run the passes of `plan`, and keep in `found` what beats it. `gram` is padded."""
    (rows, rank), size, new = targets.shape, len(gram), targets.new_empty
    codes, energies, proven = found
    problem, results = (gram, gram.diagonal().contiguous(), targets), (*found, rank, plan.patience)
    grid, wide = (rows,), {"K": size, "num_warps": max(1, size // 512)}
    floors, trials = new(rows), torch.empty_like(codes)
    relaxed, steps = (new(rows, size), new(rows, size)), 16 * min(rank, 64)
    if is_warm or not plan.passes:
        _polish[grid](*problem, codes, proven, floors, *results, **wide)
    for number, own in enumerate(plan.passes):
        window, afresh = min(own.window, size), own.afresh or number == 0
        depth, ended, scores = min(window, rank), proven.clone(), torch.full_like(energies, torch.inf)
        frame = new(rows, window, dtype=torch.int32), new(rows, window), new(rows, window)
        tree = *frame, new(rows, window, window)
        _relax[grid](*problem, codes, proven, *relaxed, rank, own.bend, steps, plan.tolerance, afresh, **wide)
        _frame[grid](*problem, proven, *relaxed, trials, floors, *frame, rank, own.bend, window, **wide)
        _factor[grid](gram, proven, *tree, depth, window, size, num_warps=1)
        for width in own.widths:
            together, bits, warps = max(1, 32 // width), width.bit_length() - 1, max(1, width // 256)
            beam = _beam[(triton.cdiv(rows, together),)]
            beam(*tree, trials, ended, scores, rows, rank, depth, window, together, width, bits, num_warps=warps)
        _polish[grid](*problem, trials, ended, floors, *results, **wide)
