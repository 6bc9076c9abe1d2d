"""Steepest descent for every patch of some images, from the pixels to the pooled codes without leaving the cache."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qnbmf.annealers.kernels.flips import FIELD, SIGN, VECTORS, begin, descend
from qnbmf.annealers.kernels.lanes import device, in_blocks, load, put, scratch, store
from qnbmf.annealers.kernels.running import kernel, over_rows
from qnbmf.qubo import Floats, QuboBatch

_ENTRY = 4e-11  # Seconds, roughly, for a pixel and a part.
_AT_ONCE = 7  # Pixels.


@device
def _centre(images: Any, image: int, top: int, left: int, size: int, values: Any) -> float:
    """Write a patch to `values`, with each channel's mean taken out, and return its length."""
    squares = 0.0
    for channel in range(images.shape[1]):
        first, total = channel * size * size, 0.0
        for down in range(size):
            line = 0.0
            for across in range(size):
                value = load(images, (image, channel, top + down, left + across))
                put(values, first + down * size + across, value)
                line += value
            total += line
        for down in range(size):
            line = 0.0
            for pixel in range(first + down * size, first + (down + 1) * size):
                put(values, pixel, load(values, pixel) - np.float32(total / size**2))
                line += load(values, pixel) ** 2
            squares += line
    return math.sqrt(squares)


@device
def _term(values: Any, patch: int, pixel: int) -> tuple[Any, int]:
    """Return a pixel's magnitude, and its row of the weights: the first of two if it is brighter than the mean."""
    value = load(values, (patch, pixel))
    return abs(value), 2 * pixel + (value < 0)


@device
def _correlate(values: Any, count: int, weights: Any, sums: Any) -> None:
    """Set `sums` to the products of `count` patches' halves with `weights`. Half of the terms are zero, and skipped."""
    for patch in range(count):
        for part in range(sums.shape[1]):
            put(sums, (patch, part), 0)
    for t in range(0, values.shape[1], _AT_ONCE):
        for patch in range(count):
            (a, i), (b, j), (c, k) = _term(values, patch, t), _term(values, patch, t + 1), _term(values, patch, t + 2)
            (d, m), (e, n) = _term(values, patch, t + 3), _term(values, patch, t + 4)
            (f, o), (g, p) = _term(values, patch, t + 5), _term(values, patch, t + 6)
            for part in range(sums.shape[1]):
                some = a * load(weights, (i, part)) + b * load(weights, (j, part))
                more = c * load(weights, (k, part)) + d * load(weights, (m, part))
                rest = e * load(weights, (n, part)) + f * load(weights, (o, part)) + g * load(weights, (p, part))
                put(sums, (patch, part), load(sums, (patch, part)) + (some + more + rest))


@kernel
def patch_descent(first: int, end: int, stop: Any, problem: Any, settings: Any, results: Any, own: Any) -> None:
    images, windows, weights, gram, constant = problem
    size, typical, softness, blank, patience = settings
    (pooled, uses), (values, sums, contrasts, lefts, code, state) = results, own
    begin(gram, constant, code, state)
    for image in range(first, end):
        for top in range(0 if stop[0] else len(windows)):
            count = 0
            for left in range(windows.shape[1]):
                contrasts[count], lefts[count] = _centre(images, image, top, left, size, values[count]) / typical, left
                count += contrasts[count] > blank
            _correlate(values, count, weights, sums)
            for patch in range(count):
                contrast, left = contrasts[patch], lefts[patch]
                stretch = 1 / (typical * math.sqrt(contrast**2 + softness**2))
                for block in range(state.shape[1]):
                    store(state, (SIGN, block), 1.0)
                for part in range(len(code)):
                    put(state, (FIELD, 0, part), -2 * (stretch * load(sums, (patch, part)) + load(constant, part)))
                if descend(gram, state, code, 0.0, 0.0, patience) < 0:  # Otherwise the code has no part.
                    for part in range(len(code)):
                        if load(code, part):
                            uses[image, part] += 1
                            for block in range(windows.shape[2]):
                                added = contrast * load(windows, (top, left, block))
                                store(pooled, (image, part, block), load(pooled, (image, part, block)) + added)


def pooled_codes(
    images: NDArray[np.float32],
    windows: NDArray[np.float32],
    weights: NDArray[np.float32],
    empty: QuboBatch,
    settings: tuple[int, float, float, float, int],
) -> tuple[Floats, Floats]:
    """Return the windows' sums of code × contrast, shape (samples, windows, rank), and the patches that use each part.

    Args:
        images: Padded, shape (samples, channels, height, width).
        windows: Their weights, shape (windows, height, width) without the padding.
        weights: From a patch's halves to its correlations, shape (rank, 2 × pixels).
        empty: The QUBO of a patch of zeros.
        settings: A patch's side; the typical, the softening and the blank contrast, as in `preprocessing.patches`; and
            the patience of the descent.
    """
    rank, pixels, width = len(weights), weights.shape[1] // 2, windows.shape[2]
    by_pixel = np.zeros((-(-pixels // _AT_ONCE) * _AT_ONCE, 2, rank), np.float32)
    by_pixel[:pixels] = weights.reshape(rank, 2, pixels).T
    blocks, gram = in_blocks(windows.transpose(1, 2, 0).astype(np.float64)), in_blocks(empty.gram)
    problem = np.ascontiguousarray(images), blocks, by_pixel.reshape(-1, rank), gram, empty.correlation[0]
    pooled, uses = scratch(len(images), rank, blocks.shape[2]), np.zeros((len(images), rank))

    def arguments() -> tuple[Any, ...]:
        values, sums = np.zeros((width, len(by_pixel)), np.float32), np.zeros((width, rank), np.float32)
        own = values, sums, np.zeros(width), np.zeros(width, np.int64), np.zeros(rank, np.uint8)
        return problem, settings, (pooled, uses), (*own, scratch(VECTORS, gram.shape[1]))

    seconds = _ENTRY * windows[0].size * rank * (pixels + 100)
    over_rows(patch_descent, len(images), arguments, seconds, seconds * (10 + settings[-1]))
    return pooled.reshape(len(images), rank, blocks[0, 0].size)[..., : len(windows)].mT, uses
