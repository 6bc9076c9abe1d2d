"""The Triton kernels. `_sweep` is the W step. The others find for each row b the binary h that minimises hᵀGh − 2bᵀh.

A pass relaxes each row to [0, 1]ᵏ, takes a window of its least decided variables, sends beams down the window's
Cholesky tree, and ends with a short tabu search of all variables. A row that is proven optimal skips what is left.

K is the rank padded to a power of two, and M the size of a window. Other arguments are pointers or scalars. They are
annotated as `tl.tensor`, since Triton would take `int` or `float` as an order to cast. The interpreter shows neither
races nor speed, so change a kernel's body only with a GPU at hand.
"""

import triton
import triton.language as tl

_FAR = tl.constexpr(1e30)
_SHIFT = tl.constexpr(0.02)  # The least d of a tree, as a fraction of G's diagonal.
_OVERSHOOT = tl.constexpr(1.5)  # Of a move in the relaxation, which then needs fewer.
_ROUNDS = tl.constexpr(6)  # Of challenges at each level of a beam.


@triton.jit
def _argmin(values: tl.tensor, N: tl.constexpr) -> tl.tensor:
    """Return where `values` are least, but for their last bits. On integers, a warp does that in one instruction."""
    bits = values.to(tl.int32, bitcast=True)
    keys = tl.where(bits < 0, bits ^ 0x7FFFFFFF, bits) & -N | tl.arange(0, N)
    return tl.min(keys, 0) & (N - 1)


@triton.jit
def _pick(values: tl.tensor, chosen: tl.tensor) -> tl.tensor:
    """Return the one of `values` that is `chosen`."""
    return tl.sum(tl.where(chosen, values.to(tl.int32, bitcast=True), 0), 0).to(tl.float32, bitcast=True)


@triton.jit
def _field(gram: tl.tensor, target: tl.tensor, ones: tl.tensor, K: tl.constexpr) -> tl.tensor:
    """Return Gh − b, by one row of G for each of the `ones`."""
    index, field = tl.arange(0, K), -target
    i = tl.min(tl.where(ones, index, K), 0)
    while i < K:
        field += tl.load(gram + i * K + index)
        i = tl.min(tl.where(ones & (index > i), index, K), 0)
    return field


@triton.jit(do_not_specialize=["steps"])
def _relax(
    gram: tl.tensor,
    diagonals: tl.tensor,
    targets: tl.tensor,
    codes: tl.tensor,
    proven: tl.tensor,
    points: tl.tensor,
    fields: tl.tensor,
    rank: tl.tensor,
    bend: tl.tensor,
    steps: tl.tensor,
    tolerance: tl.tensor,
    AFRESH: tl.constexpr,
    K: tl.constexpr,
) -> None:
    """Descend in [0, 1]ᵏ, always along the coordinate that gains most. Leave the point x, and Gx − b."""
    row, index = tl.program_id(0), tl.arange(0, K)
    if tl.load(proven + row) == 0:
        diagonal, own = tl.load(diagonals + index), row * K + index
        if AFRESH:
            ones = tl.load(codes + row * rank + index, index < rank, 0) != 0
            field = _field(gram, tl.load(targets + row * rank + index, index < rank, 0.0), ones, K)
            point = ones.to(tl.float32)
        else:
            point, field = tl.load(points + own), tl.load(fields + own)
        pace = tl.where(diagonal > 0, -1 / tl.maximum(diagonal * (1 - bend), 1 / _FAR) * _OVERSHOOT, 0.0)
        length, lean, left = tl.sqrt(diagonal), bend / (1 - bend) * _OVERSHOOT, steps
        while left > 0:
            moves = tl.minimum(tl.maximum(field * pace + lean * (point - 0.5), -point), 1 - point)
            i = _argmin(-tl.abs(moves) * length, K)
            move = _pick(moves, index == i)
            point = tl.where(index == i, point + moves, point)
            field += move * tl.load(gram + i * K + index)
            left = tl.where(tl.abs(move) > tolerance, left - 1, 0)
        tl.store(points + own, point)
        tl.store(fields + own, field)


@triton.jit
def _frame(
    gram: tl.tensor,
    diagonals: tl.tensor,
    targets: tl.tensor,
    proven: tl.tensor,
    points: tl.tensor,
    fields: tl.tensor,
    trials: tl.tensor,
    floors: tl.tensor,
    windows: tl.tensor,
    pivots: tl.tensor,
    centres: tl.tensor,
    rank: tl.tensor,
    bend: tl.tensor,
    M: tl.constexpr,
    K: tl.constexpr,
) -> None:
    """Choose the window, round the rest into `trials`, and put a floor under any code that differs from those."""
    row, index = tl.program_id(0), tl.arange(0, K)
    if tl.load(proven + row) == 0:
        diagonal, target = tl.load(diagonals + index), tl.load(targets + row * rank + index, index < rank, 0.0)
        point, field, live = tl.load(points + row * K + index), tl.load(fields + row * K + index), diagonal > 0
        point = tl.where(live, point, (target > 0).to(tl.float32))  # A part that is zero needs no search.
        ones, doubt = point > 0.5, tl.minimum(point, 1 - point)
        pull = tl.where(ones, -field, field)  # Towards the nearer bound.
        if K <= M:
            slots = index
        else:
            firmness = tl.maximum(pull + bend / 2 * diagonal, 0.0) / tl.sqrt(tl.maximum(diagonal, 1 / _FAR))
            firmness = tl.where(live, tl.where(doubt < 1e-4, firmness, -doubt), _FAR)
            slots = tl.full([K], -1, tl.int32)
            for slot in range(M):
                slots = tl.where(index == _argmin(tl.where(slots < 0, firmness, 2 * _FAR), K), slot, slots)
        inside = live & (slots >= 0)

        # The energy is convex, so it lies above its tangent plane at the point.
        plane = tl.sum(2 * tl.minimum(field, 0.0) - point * (field + target), 0)
        tl.store(floors + row, plane + tl.min(tl.where(live & (slots < 0), 2 * tl.maximum(pull, 0.0), _FAR), 0))

        # G + diag(d) and b + d/2 have the same energies. This d centres the tree on the point, and makes it steep.
        shift = tl.maximum(diagonal * _SHIFT, tl.where(doubt < 1e-4, 2 * pull, 0.0))
        ones = ones & (inside == 0)
        field = _field(gram, target, ones, K)
        tl.store(trials + row * rank + index, ones.to(tl.uint8), index < rank)
        tl.store(windows + row * M + slots, tl.where(inside, index, -1), slots >= 0)
        tl.store(pivots + row * M + slots, tl.where(inside, diagonal + shift, _FAR), slots >= 0)
        tl.store(centres + row * M + slots, tl.where(inside, shift / 2 - field, 0.0), slots >= 0)


@triton.jit
def _column(matrix: tl.tensor, i: tl.tensor, M: tl.constexpr) -> tl.tensor:
    """Return column `i` by halving, since registers cannot be indexed."""
    for bit in tl.static_range(6 if M > 32 else 5):
        even, odd = tl.split(tl.reshape(matrix, [M, M >> bit + 1, 2]))
        matrix = tl.where(i >> bit & 1 != 0, odd, even)
    return tl.reshape(matrix, [M])


@triton.jit(do_not_specialize=["depth"])
def _factor(
    gram: tl.tensor,
    proven: tl.tensor,
    windows: tl.tensor,
    pivots: tl.tensor,
    centres: tl.tensor,
    trees: tl.tensor,
    depth: tl.tensor,
    M: tl.constexpr,
    K: tl.constexpr,
) -> None:
    """Eliminate the smallest pivot first, which leaves the best determined variable for the root. Store by level."""
    row, index = tl.program_id(0), tl.arange(0, M)
    if tl.load(proven + row) == 0:
        own = row * M + index
        window, pivot, centre = tl.load(windows + own), tl.load(pivots + own), tl.load(centres + own)
        live = window >= 0
        matrix = tl.load(gram + window[:, None] + window[None, :] * K, live[:, None] & live[None, :], 0.0)
        levels = tl.full([M], -1, tl.int32)
        for done in range(depth):
            i = _argmin(tl.where(levels < 0, pivot, 2 * _FAR), M)
            levels = tl.where(index == i, depth - 1 - done, levels)
            column = _column(matrix, i, M)
            ratios = tl.where(levels < 0, column * (1 / _pick(pivot, index == i)), 0.0)
            matrix -= column[:, None] * ratios[None, :]
            pivot -= ratios * column
            centre -= ratios * _pick(centre, index == i)
        tl.debug_barrier()
        tl.store(windows + row * M + levels, window, levels >= 0)
        tl.store(pivots + row * M + levels, pivot, levels >= 0)
        tl.store(centres + row * M + levels, centre, levels >= 0)
        above = (levels[:, None] >= 0) & (levels[:, None] < levels[None, :])
        tl.store(trees + row * M * M + levels[:, None] + levels[None, :] * M, matrix, above)


@triton.jit
def _swapped(values: tl.tensor, R: tl.constexpr, W: tl.constexpr, STRIDE: tl.constexpr) -> tl.tensor:
    """Return integer `values`, each in the place of the one whose index differs by the bit `STRIDE`."""
    pairs = tl.reshape(values, [R, W // (2 * STRIDE), 2, STRIDE])
    return tl.reshape(tl.sum(pairs, 2, keep_dims=True) - pairs, [R, W])


@triton.jit
def _riffled(values: tl.tensor, R: tl.constexpr, W: tl.constexpr) -> tl.tensor:
    """Interleave the halves of a beam, so that a good node's children do not keep meeting each other."""
    return tl.reshape(tl.permute(tl.reshape(values, [R, 2, W // 2]), [0, 2, 1]), [R, W])


@triton.jit(do_not_specialize=["rows", "rank", "depth"])
def _beam(
    windows: tl.tensor,
    pivots: tl.tensor,
    centres: tl.tensor,
    trees: tl.tensor,
    trials: tl.tensor,
    ended: tl.tensor,
    scores: tl.tensor,
    rows: tl.tensor,
    rank: tl.tensor,
    depth: tl.tensor,
    M: tl.constexpr,
    R: tl.constexpr,
    W: tl.constexpr,
    BITS: tl.constexpr,
) -> None:
    """Go down the trees of R rows with W = 2**BITS nodes each. A row has `ended` if no dropped node could have won."""
    row = tl.program_id(0) * R + tl.arange(0, R)[:, None]
    wanted = tl.load(ended + row, row < rows, 1) == 0
    if tl.max(wanted.to(tl.int32)) > 0:
        first = tl.where(wanted, row, tl.max(tl.where(wanted, row, 0))) * M
        cost = tl.where(tl.arange(0, W)[None, :] == 0, tl.zeros([R, W], tl.float32), _FAR)
        path = tl.zeros([R, W], tl.int64 if M > 32 else tl.int32)
        dropped = tl.full([R, W], _FAR, tl.float32)
        for level in range(depth):
            pivot = tl.load(pivots + first + level)
            miss = tl.broadcast_to(tl.load(centres + first + level), [R, W])
            for top in range(0, level, 8):
                byte = (path >> top).to(tl.int32)
                for i in tl.static_range(8):  # Entries from `level` on were never written, and their bits are 0.
                    miss = tl.where(byte & 1 << i != 0, miss - tl.load(trees + (first + level) * M + top + i), miss)
            on, weight = 2 * miss > pivot, 1 / pivot
            near, far = tl.where(on, miss - pivot, miss), tl.where(on, miss, miss - pivot)
            kept = (cost + near * (near * weight)).to(tl.int32, bitcast=True)  # Positive floats order as integers do.
            other = (cost + far * (far * weight)).to(tl.int32, bitcast=True)
            path, other_path = path | on.to(path.dtype) << level, path | (on == 0).to(path.dtype) << level
            # In place of a sort, each node's dearer child challenges a few cheaper children for their places.
            for turn in tl.static_range(_ROUNDS):
                other = _swapped(other, R, W, 1 << turn % BITS)
                other_path = _swapped(other_path, R, W, 1 << turn % BITS)
                path, other_path = tl.where(other < kept, other_path, path), tl.where(other < kept, path, other_path)
                kept, other = tl.minimum(kept, other), tl.maximum(kept, other)
            cost, path = _riffled(kept, R, W).to(tl.float32, bitcast=True), _riffled(path, R, W)
            dropped = tl.minimum(dropped, other.to(tl.float32, bitcast=True))
        best, before = tl.min(cost, 1, keep_dims=True), tl.load(scores + row, wanted, 0.0)
        path = tl.max(tl.where(cost == best, path, tl.min(path, 1, keep_dims=True)), 1, keep_dims=True)
        levels, better = tl.arange(0, M)[None, :], wanted & (best < before)
        window = tl.load(windows + first + levels, better & (levels < depth), -1)
        tl.debug_barrier()
        tl.store(trials + row * rank + window, (path >> levels & 1).to(tl.uint8), window >= 0)
        tl.store(scores + row, best, better)
        tl.store(ended + row, tl.min(dropped, 1, keep_dims=True) >= tl.minimum(best, before), wanted)


@triton.jit(do_not_specialize=["patience"])
def _polish(
    gram: tl.tensor,
    diagonals: tl.tensor,
    targets: tl.tensor,
    trials: tl.tensor,
    ended: tl.tensor,
    floors: tl.tensor,
    codes: tl.tensor,
    energies: tl.tensor,
    proven: tl.tensor,
    rank: tl.tensor,
    patience: tl.tensor,
    K: tl.constexpr,
) -> None:
    """Descend from the trial, as a tabu search that ends after `patience` idle flips. Keep what beats the `codes`."""
    row, index = tl.program_id(0), tl.arange(0, K)
    if tl.load(proven + row) == 0:
        own, real = row * rank + index, index < rank
        diagonal, target = tl.load(diagonals + index), tl.load(targets + own, real, 0.0)
        ones = tl.load(trials + own, real, 0) != 0
        field, signs = _field(gram, target, ones, K), tl.where(ones, -2.0, 2.0)
        energy = tl.sum(tl.where(ones, field - target, 0.0), 0)
        certain = (tl.load(ended + row) != 0) & (energy <= tl.load(floors + row))
        diagonal = tl.where((diagonal > 0) | (target != 0), diagonal, _FAR)
        best, barred, step, end = energy, tl.zeros([K], tl.int32), 0, tl.where(certain, 0, patience + 1)
        while step < end:
            changes, needed = diagonal + signs * field, best - 1e-6 * tl.abs(best) - energy
            changes = tl.where((barred <= step) | (changes < needed), changes, _FAR)
            i = _argmin(changes, K)
            change = _pick(changes, index == i)
            field += 0.5 * _pick(signs, index == i) * tl.load(gram + i * K + index)
            signs = tl.where(index == i, -signs, signs)
            barred = tl.where(index == i, step + 3 + (5 * step + i) % 7, barred)
            energy, step = energy + change, step + 1
            if change < needed:
                best, ones, end = energy, signs < 0, tl.minimum(step + patience + 1, 8 * (rank + patience))
            end = tl.where(change < _FAR, end, 0)
        better = best < tl.load(energies + row)
        tl.debug_barrier()  # Every warp must have read before any writes.
        if better:
            tl.store(codes + own, ones.to(tl.uint8), real)
            tl.store(energies + row, best)
        tl.store(proven + row, certain)


@triton.jit(do_not_specialize=["rank", "sweeps"])
def _sweep(
    couplings: tl.tensor, columns: tl.tensor, moves: tl.tensor, rank: tl.tensor, sweeps: tl.tensor, K: tl.constexpr
) -> None:
    """Move one part after another to its best value, in one column of the basis. `launching.sweep` has the terms."""
    column, index = tl.program_id(0), tl.arange(0, K)
    own, real = columns + 4 * column * rank + index, index < rank
    alone, rate = tl.load(own, real, 0.0), tl.load(own + rank, real, 0.0)
    lowest, highest = tl.load(own + 2 * rank, real, 0.0), tl.load(own + 3 * rank, real, 0.0)
    move, coupled = tl.zeros([K], tl.float32), tl.zeros([K], tl.float32)
    for _ in range(sweeps):
        for i in range(rank):
            best = tl.minimum(tl.maximum(alone + rate * coupled, lowest), highest)
            coupled += _pick(best - move, index == i) * tl.load(couplings + i * rank + index, real, 0.0)
            move = tl.where(index == i, best, move)
    tl.store(moves + column * rank + index, move, real)
