"""The H step in plain tensor operations: for exports, for whole graphs, and for devices without Triton.

On binary h, hᵢ² = hᵢ, so A = G + diag(d) and a = b + d/2 have the energies of G and b. With any point x and the slope
g = Ax − a, the energy is (h − x)ᵀA(h − x) + 2gᵀh plus a constant. The search takes for x the minimum over [0, 1]ᵏ,
writes the first term as a sum of squares that gains one term for each variable fixed, and sends a beam down that tree.

In that search, shapes depend on the rank alone, no value is read on the host, and nothing calls `torch.linalg`, which
ONNX lacks. Leading dimensions of G, and the same of b, stand for separate problems.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from qnbmf.annealers.base import Annealer
from qnbmf.errors import check_at_least
from qnbmf.qubo import QuboBatch, Solution

_SHIFT = 0.02  # d, as a fraction of G's diagonal. It makes A positive definite where parts repeat each other.
_PENALTY = 0.5  # ADMM's ρ, as a fraction of A's diagonal.
_CELLS = 2**22  # In the beams of the rows that are searched at a time.


class Tree(NamedTuple):
    """What the search needs of G, in units of its mean diagonal. Level 0 is the root."""

    unit: Tensor  # Shape (..., 1, 1).
    is_idle: Tensor  # Whether a variable is coupled to nothing, as that of a part of zeros. Shape (..., 1, rank).
    shift: Tensor  # d, shape (..., 1, rank).
    matrix: Tensor  # A, shape (..., rank, rank).
    penalty: Tensor  # ρ, shape (..., 1, rank).
    inverse: Tensor  # Of A + diag(ρ).
    order: Tensor  # A permutation matrix: row l marks the variable of level l.
    pivots: Tensor  # D, where A in that order is LᵀDL. Shape (..., 1, rank).
    couplings: Tensor  # L, which is lower triangular with a diagonal of ones.


def grow(gram: Tensor, *, is_semidefinite: bool = True) -> Tree:
    """Return the `Tree` of a symmetric `gram`, shape (..., rank, rank), in float32."""
    identity = torch.eye(gram.shape[-1], dtype=torch.float32, device=gram.device)
    lengths = gram.abs().amax(dim=-2, keepdim=True)
    unit = lengths.mean(dim=-1, keepdim=True)
    unit = torch.where(unit > 0, unit, 1.0)
    scaled, is_idle = (gram / unit).float(), lengths == 0
    lift = 0.0 if is_semidefinite else -torch.linalg.eigvalsh(scaled)[..., None, :1].clamp_max(0)
    shift = lift + _SHIFT * (_diagonal(scaled, identity) + lift) + is_idle.float()
    matrix = scaled + shift * identity
    penalty = _PENALTY * _diagonal(matrix, identity)
    inverse = _inverse(matrix + penalty * identity, identity)
    return Tree(unit, is_idle, shift, matrix, penalty, inverse, *_eliminate(matrix, identity))


def search(tree: Tree, correlation: Tensor, width: int, steps: int) -> Tensor:
    """Return boolean codes for the rows b of `correlation`, shape (..., rows, rank)."""
    target = (correlation / tree.unit).float()
    target = torch.where(tree.is_idle, (target > 0).float() * 2 - 1, target) + tree.shift / 2
    point = _relax(tree, target, steps)
    slopes = (point @ tree.matrix - target) @ tree.order.mT
    centres = point @ (tree.couplings @ tree.order).mT
    return _beam(tree, centres, slopes, width) @ tree.order > 0.5


def descend(gram: Tensor, correlation: Tensor) -> Tensor:
    """Return the boolean codes that `GreedyAnnealer()` finds for the rows b of `correlation` and one `gram`.

    From zero, each row takes its best flip while that helps. A flip of hᵢ costs Gᵢᵢ + (1 − 2hᵢ) × 2(Gh − b)ᵢ.
    """
    identity = torch.eye(gram.shape[-1], dtype=gram.dtype, device=gram.device)
    diagonal, doubled = _diagonal(gram, identity), 2 * gram
    most = 20 * len(identity)  # The bound matters only where rounding makes a cycle.

    def flip(left: Tensor, signs: Tensor, fields: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        cost, index = (diagonal + signs * fields).min(dim=1, keepdim=True)
        sign = signs.gather(1, index)
        step = sign * (cost < 0)
        left = (left - 1) * (step.abs().sum() > 0)
        return left, signs.scatter(1, index, sign - 2 * step), fields + step * doubled.index_select(0, index[:, 0])

    return repeat(flip, most, torch.ones_like(correlation), -2 * correlation)[0] < 0


def repeat(step: Callable[..., tuple[Tensor, ...]], count: int, *state: Tensor) -> tuple[Tensor, ...]:
    """Apply `step` to a counter, which starts at `count`, and `state`, until it returns a counter of 0.

    An export holds `step` once, in a loop.
    """
    values = (torch.tensor(count, device=state[0].device), *state)
    if torch.compiler.is_exporting():
        return tuple(torch.while_loop(lambda left, *_: left > 0, step, values)[1:])
    while values[0] > 0:
        values = step(*values)
    return values[1:]


def _diagonal(matrix: Tensor, identity: Tensor) -> Tensor:
    return (matrix * identity).sum(dim=-2, keepdim=True)


def _inverse(matrix: Tensor, identity: Tensor) -> Tensor:
    """Invert A + diag(ρ) by Newton's iteration, which doubles the small eigenvalues of the product at each step."""
    rank = len(identity)
    inverse = identity / (rank * _diagonal(matrix, identity))
    for _ in range(math.ceil(math.log2(rank / _PENALTY)) + 4):
        inverse = 2 * inverse - inverse @ matrix @ inverse
    return inverse


def _eliminate(matrix: Tensor, identity: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the order, D and L. The smallest pivot goes first, which leaves the best determined for the root."""
    diagonal, steps = _diagonal(matrix, identity), []
    for _ in range(len(identity)):
        pivot, index = diagonal.min(dim=-1, keepdim=True)
        chosen = identity[index[..., 0]]
        column = matrix.gather(-2, index.expand_as(diagonal))
        ratios = column / pivot
        matrix = matrix - ratios.mT * column
        diagonal = torch.where(chosen > 0, math.inf, diagonal - ratios * column)
        steps.append((chosen, pivot, ratios))
    order, pivots, ratios = (torch.cat(values[::-1], dim=-2) for values in zip(*steps, strict=True))
    return order, pivots.mT, (ratios @ order.mT).tril()


def _relax(tree: Tree, target: Tensor, steps: int) -> Tensor:
    """Approach the minimum of xᵀAx − 2aᵀx over [0, 1]ᵏ, by ADMM."""
    pulled, feedback = target @ tree.inverse, tree.penalty.mT * tree.inverse
    point, dual = pulled.clamp(0, 1), torch.zeros_like(pulled)
    for _ in range(steps):
        free = pulled + (point - dual) @ feedback + dual
        point = free.clamp(0, 1)
        dual = free - point
    return point


def _beam(tree: Tree, centres: Tensor, slopes: Tensor, width: int) -> Tensor:
    """Return, in the order of the levels, the bits of the best path that a beam of `width` nodes finds."""
    rank = int(tree.order.shape[-1])
    costs = torch.zeros_like(centres[..., :1])  # Shape (..., rows, nodes).
    misses = centres[..., None, :]  # Of the levels to come, if their bits are 0. Shape (..., rows, nodes, levels).
    nodes, history = 1, []
    for level in range(rank):
        pivot, miss = tree.pivots[..., level, None], misses[..., 0]
        off = costs + pivot * miss * miss
        on = off + pivot * (1 - 2 * miss) + 2 * slopes[..., level, None]
        kept = 1 if level == rank - 1 else min(2 * nodes, width)
        costs, children = torch.cat([off, on], dim=-1).topk(kept, largest=False, sorted=False)
        parents, bits, nodes = children % nodes, (children >= nodes).float(), kept
        history.append((parents, bits))
        if later := rank - level - 1:
            inherited = misses[..., 1:].gather(-2, parents[..., None].expand(*[-1] * parents.ndim, later))
            misses = inherited - bits[..., None] * tree.couplings[..., None, None, level + 1 :, level]
    node, path = torch.zeros_like(parents), []
    for parents, bits in reversed(history):
        path.append(bits.gather(-1, node))
        node = parents.gather(-1, node)
    return torch.cat(path[::-1], dim=-1)


@dataclass(frozen=True)
class TensorSearch(Annealer):
    """An annealer in plain torch, which runs on the batch's own device and can be traced and exported.

    It first solves the relaxation, in which each bit may be any number from 0 to 1. A beam search then fixes one bit
    after another, and keeps the most promising partial codes. It never proves that a code is the best, and it is much
    slower than `AutoAnnealer` on the CPU or on a GPU with Triton.

    Args:
        width: How many partial codes the beam keeps. A wider beam finds better codes, in proportionally more time.
        steps: The number of iterations for the relaxation.
    """

    never_worse = True

    width: int = 64
    steps: int = 30

    def __post_init__(self) -> None:
        check_at_least(1, width=self.width, steps=self.steps)

    def solve(self, batch: QuboBatch) -> Solution:
        terms, is_semidefinite = batch.tensors, batch.parts is not None
        size = max(1, _CELLS // (batch.rank * max(self.width, 1 if batch.shares_gram else batch.rank)))
        with torch.autocast(terms.gram.device.type, enabled=False):
            if batch.shares_gram:
                tree = grow(terms.gram, is_semidefinite=is_semidefinite)
                pieces = [search(tree, rows, self.width, self.steps) for rows in terms.correlation.split(size)]
            else:
                trees = (grow(grams, is_semidefinite=is_semidefinite) for grams in terms.gram.split(size))
                pairs = zip(trees, terms.correlation[:, None].split(size), strict=True)
                pieces = [search(tree, rows, self.width, self.steps)[:, 0] for tree, rows in pairs]
        codes = torch.cat(pieces)
        if terms.start is not None:
            is_better = terms.energies(codes) < terms.energies(terms.start)
            codes = torch.where(is_better[:, None], codes, terms.start.bool())
        return Solution.of(batch, codes)

    def traceable_codes(self, gram: Tensor, correlation: Tensor) -> Tensor:
        """Return boolean codes for the rows of `correlation` and a positive semidefinite `gram`."""
        return search(grow(gram), correlation, self.width, self.steps)

    def module(self, gram: Tensor) -> "SearchModule":
        """Return this search for one positive semidefinite `gram`, as a module that torch can export."""
        with torch.autocast(gram.device.type, enabled=False):
            return SearchModule(grow(gram.detach()), self.width, self.steps)


class SearchModule(nn.Module):
    """Maps correlations b, shape (rows, rank), to codes of uint8. The `Tree` of G is held in buffers."""

    def __init__(self, tree: Tree, width: int, steps: int) -> None:
        super().__init__()
        self.width, self.steps = width, steps
        for name, values in zip(Tree._fields, tree, strict=True):
            self.register_buffer(name, values.contiguous())

    def forward(self, correlation: Tensor) -> Tensor:
        tree = Tree(*(getattr(self, name) for name in Tree._fields))
        with torch.autocast(correlation.device.type, enabled=False):
            return search(tree, correlation, self.width, self.steps).to(torch.uint8)
