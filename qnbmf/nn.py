"""NBMF as a layer of any network."""

import math
from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.nn import functional

from qnbmf.annealers import Annealer, AutoAnnealer
from qnbmf.core.coding import Solver
from qnbmf.errors import InputError, check_at_least
from qnbmf.qubo import MAX_GPU_RANK, QuboBatch, Solution, is_recording

__all__ = ["BinaryCoder"]

_MEMORY = 32  # The statistics span at least this many inputs for each part, however small the batches are.
_DAMPING = 1e-3  # Of the least-squares step, which is singular while a bit is constant or copies another.
_DEAD = 0.01  # A part is dead if its bit is 1, or 0, for a smaller fraction of the inputs than this over the rank.
_GRAPH_BREAK: dict[str, Any] = {}
if torch.__version__ >= "2.8":  # Earlier releases take no reason.
    _GRAPH_BREAK["reason"] = "Only with annealer=TensorSearch() is a BinaryCoder one graph."


class BinaryCoder(nn.Module):
    """Maps each input x to the binary code h that minimises ‖x − offset − h @ basis‖².

    The basis W is signed. Backward, the layer acts as ridge least squares, h = xWᵀ(WWᵀ + εI)⁻¹, so that an encoder
    learns through it. Add `loss` to the network's own. An input that is not finite gets a code of NaN.

    In training mode, with gradients enabled, the layer learns from each batch by itself. It starts from its first
    batch, fits the basis and the offset to recent batches by least squares, and replaces dead parts.

    Args:
        features: The size of an input's last dimension.
        rank: The number of parts, and so of bits in a code.
        annealer: Finds the codes. `AutoAnnealer()` by default. Tracing and exports need `TensorSearch()`.
        commitment: The weight in `loss` of the pull on the inputs.
        ridge: ε, as a fraction of a part's mean squared length.
        sparsity: An input uses a part only if that lowers its squared error by more.
        decay: The factor by which earlier batches fade at each step. With None the optimizer learns the basis, from a
            random start and without an offset. That suits a network that classifies the bits and never decodes them.
        sync: Whether to learn from the batches of all processes: True for torch's default group, or a process group.

    Attributes:
        basis: The parameter W, shape (rank, features).
        offset: Shape (features,).
        solutions: What the annealer answered in the last call.
    """

    _version = 2  # Of the state_dict. Version 1 holds only the basis.

    def __init__(
        self,
        features: int,
        rank: int,
        annealer: Solver | None = None,
        *,
        commitment: float = 1.0,
        ridge: float = 0.01,
        sparsity: float = 0.0,
        decay: float | None = 0.8,
        sync: "bool | distributed.ProcessGroup" = False,
    ) -> None:
        super().__init__()
        if not 1 <= rank <= MAX_GPU_RANK or rank != int(rank):
            raise InputError(f"rank must be from 1 to {MAX_GPU_RANK}, not {rank}.")
        if decay is not None and not 0 <= decay < 1:
            raise InputError(f"decay must be None, or at least 0 and below 1, not {decay}.")
        check_at_least(1, features=features)
        check_at_least(0, commitment=commitment, sparsity=sparsity)
        check_at_least(1e-9, ridge=ridge)
        self.annealer: Solver = AutoAnnealer() if annealer is None else annealer
        self.commitment, self.ridge, self.sparsity, self.decay, self.sync = commitment, ridge, sparsity, decay, sync
        self.basis = nn.Parameter(torch.empty(rank, features))
        is_stored = decay is not None
        self.offset = nn.Buffer(torch.empty(features), persistent=is_stored)
        # The parts and the offset for the next step. Until then, `decode` must use those that gave the codes.
        self.upcoming = nn.Buffer(torch.empty(rank + 1, features), persistent=is_stored)
        # The fading mean of hᵀh, where h ends with the offset's bit, which is always 1.
        self.moments = nn.Buffer(torch.empty(rank + 1, rank + 1), persistent=is_stored)
        self.has_started = nn.Buffer(torch.tensor(False), persistent=is_stored)
        self.solutions: list[Solution] = []
        self.register_load_state_dict_pre_hook(_complete_a_bare_basis)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw random parts of about unit length, and forget all batches."""
        nn.init.normal_(self.basis, std=1 / math.sqrt(self.basis.shape[1]))
        for name, values in _state_around(self.basis.detach()).items():
            self.get_buffer(name).copy_(values)
        self.has_started.fill_(False)

    def forward(self, inputs: Tensor) -> Tensor:
        """Return the codes of `inputs`: shape (..., features) gives (..., rank), of exactly 0 and 1."""
        rank, features = self.basis.shape
        if inputs.shape[-1:] != (features,):
            raise InputError(
                f"The last dimension of the inputs must be {features}. They have shape {tuple(inputs.shape)}."
            )
        has_gradients = torch.is_grad_enabled() and not is_recording()
        learns = has_gradients and self.training and self.basis.requires_grad and self.decay is not None
        with torch.autocast(inputs.device.type, enabled=False):
            rows = self._widened(inputs).reshape(-1, features)
            if learns:
                self._advance(rows)
            basis, centred = self._widened(self.basis.detach()), rows - self.offset
            codes = self._solve(centred.detach(), basis)
            if learns:
                self._learn(centred, codes)
            if has_gradients and inputs.requires_grad:
                codes = codes + _gradient_of(centred @ _ridge_inverse(basis, self.ridge).T)
        dtype = inputs.dtype if inputs.is_floating_point() else self.basis.dtype
        return codes.to(dtype).reshape(*inputs.shape[:-1], rank)

    def decode(self, codes: Tensor) -> Tensor:
        """Return what `codes` stand for, shape (..., features).

        The gradient for `codes` undoes the ridge of `forward`, so that it passes straight through both, within the
        span of the parts. With `decay=None` it is the plain gradient, and reaches the basis too.
        """
        return self._decoded(codes).to(self.basis.dtype)

    def loss(self, inputs: Tensor, codes: Tensor) -> Tensor:
        """Return a mean squared error, in at least float32, that pulls `inputs` toward their decoded `codes`.

        With `decay=None` it also pulls the basis toward the inputs.
        """
        inputs, decoded = self._widened(inputs), self._decoded(codes.detach())
        squares = (decoded - inputs.detach()).square() + self.commitment * (inputs - decoded.detach()).square()
        return squares.sum() / max(1, squares.numel())

    def extra_repr(self) -> str:
        return f"features={self.basis.shape[1]}, rank={len(self.basis)}"

    def _widened(self, values: Tensor) -> Tensor:
        """Return `values` in the precision of the basis, but at least in float32, whose squares do not overflow."""
        return values.to(torch.promote_types(self.basis.dtype, torch.float32))

    def _decoded(self, codes: Tensor) -> Tensor:
        codes, basis = self._widened(codes).to(self.basis.device), self._widened(self.basis)
        with torch.autocast(codes.device.type, enabled=False):
            if self.decay is None:
                return codes @ basis
            # A gradient of zero keeps the optimizer off the basis, while `backward` and DDP find it in use.
            decoded = codes @ (basis.detach() + 0 * basis) + self.offset
            if not codes.requires_grad or is_recording():
                return decoded
            ridge = self.ridge * basis.detach().square().sum(dim=1).mean()
            return decoded + _gradient_of(codes @ (ridge * _ridge_inverse(basis.detach(), 0.0)))

    def _solve(self, centred: Tensor, basis: Tensor) -> Tensor:
        is_finite = centred.square().sum(dim=1, keepdim=True).isfinite()
        rows = torch.where(is_finite, centred, 0)
        gram, correlation = _with_ridge(basis @ basis.T, self.sparsity), rows @ basis.T  # On binary codes, h² = h.
        codes = None
        if (torch.compiler.is_compiling() or is_recording()) and isinstance(self.annealer, Annealer):
            codes = self.annealer.traceable_codes(gram, correlation)
        if codes is None:
            codes = self._anneal(gram, correlation, rows.square().sum(dim=1))
        return torch.where(is_finite, codes.to(rows), torch.nan)

    @torch.compiler.disable(**_GRAPH_BREAK)
    def _anneal(self, gram: Tensor, correlation: Tensor, squares: Tensor) -> Tensor:
        batch = QuboBatch(gram, correlation, squares, parts="signed")
        self.solutions = [solution := self.annealer(batch)]
        if solution.is_on_device:
            return solution.tensors.codes
        return torch.from_numpy(batch.as_codes(solution.codes, "The annealer's codes"))

    # The methods below choose with `torch.where`, since an `if` on a tensor would wait for the GPU.

    @torch.no_grad()
    def _advance(self, rows: Tensor) -> None:
        """Take up what the last step learnt or, at the first, start from `rows`. A batch with NaN changes nothing."""
        _, (mean,) = self._means(rows, rows.sum(dim=0))
        centred, directions = rows - mean, self._widened(self.basis)
        signs = (centred @ directions.T).sign()
        _, (parts, variance) = self._means(rows, signs.T @ centred, centred.square().sum())
        # Each part is the step between the two halves into which a random direction cuts the rows. Some of that
        # direction keeps the parts apart where the rows are few. The codes then have ¾ of the rows' variance.
        variance = torch.where(variance > 0, variance, mean.square().sum())
        parts = parts + 0.1 * (variance / len(mean)).sqrt() * directions
        parts = parts * (3 * variance / parts.square().sum()).sqrt()
        first = torch.cat([parts, (mean - parts.sum(dim=0) / 2)[None]])
        factors = torch.where(self.has_started, self.upcoming, first.to(self.upcoming))
        is_usable = variance.isfinite() & factors.isfinite().all()
        self.basis.copy_(torch.where(is_usable, factors[:-1], self.basis))
        self.offset.copy_(torch.where(is_usable, factors[-1], self.offset))
        self.upcoming.copy_(torch.where(is_usable, factors, self.upcoming))
        self.has_started.logical_or_(is_usable)

    @torch.no_grad()
    def _learn(self, centred: Tensor, codes: Tensor) -> None:
        """Take a step of recursive least squares, which is the fit to all batches with weights that fade."""
        assert self.decay is not None
        rank, factors = len(self.basis), self._widened(self.upcoming)
        bits, residuals = functional.pad(codes, (0, 1), value=1.0), centred - codes @ factors[:-1]
        sums = bits.T @ bits, bits.T @ residuals, len(codes) * _largest(residuals, rank)
        count, (moments, cross, worst) = self._means(codes, *sums)
        rate = (count / (_MEMORY * rank)).clamp_max(1 - self.decay)
        moments = self._widened(self.moments).lerp(moments, rate)
        damping = _DAMPING + math.sqrt(rank) * torch.finfo(self.moments.dtype).eps
        factors = factors + rate * _solved(_with_ridge(moments, damping), cross)
        factors = _revived(factors, moments[-1, :-1], worst).to(self.upcoming)
        is_usable = self.has_started & factors.isfinite().all()
        self.upcoming.copy_(torch.where(is_usable, factors, self.upcoming))
        self.moments.copy_(torch.where(is_usable, moments, self.moments))

    def _means(self, rows: Tensor, *sums: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Return the number of `rows` in all processes that learn together, and each of `sums` over that number."""
        joined = torch.cat([rows.new_full((1,), len(rows)), *(values.flatten() for values in sums)])
        if self.sync and distributed.is_available() and distributed.is_initialized():
            distributed.all_reduce(joined, group=None if self.sync is True else self.sync)
        means = (joined[1:] / joined[0]).split([values.numel() for values in sums])
        return joined[0], [mean.view_as(values) for mean, values in zip(means, sums, strict=True)]


def _largest(residuals: Tensor, count: int) -> Tensor:
    """Return the `count` longest `residuals`, longest first, and zeros where there are too few."""
    lengths = residuals.square().sum(dim=1)
    longest = residuals[lengths.topk(min(count, len(residuals))).indices]
    return functional.pad(longest, (0, 0, 0, count - len(longest)))


def _revived(factors: Tensor, usage: Tensor, residuals: Tensor) -> Tensor:
    """Replace each dead part with a quarter of one of the `residuals`: short enough for many inputs to gain by it."""
    parts, offset = factors[:-1], factors[-1]
    is_dead = torch.minimum(usage, 1 - usage) < _DEAD / len(parts)
    offset = offset + (is_dead * usage) @ parts  # It takes over a part that is always on.
    parts = torch.where(is_dead[:, None], residuals[is_dead.cumsum(dim=0) - 1] / 4, parts)
    return torch.cat([parts, offset[None]])


def _gradient_of(values: Tensor) -> Tensor:
    """Return zeros that have the gradient of `values`."""
    return values - values.detach()


def _ridge_inverse(basis: Tensor, ridge: float) -> Tensor:
    """Return (WWᵀ + εI)⁻¹W, where ε is `ridge` times a part's mean squared length, or the least that float32 bears."""
    gram = basis @ basis.T
    return _solved(_with_ridge(gram, max(ridge, 1e-6 * len(basis)) * gram.diagonal().mean() + 1e-30), basis)


def _with_ridge(matrix: Tensor, ridge: Tensor | float) -> Tensor:
    return matrix + ridge * torch.eye(matrix.shape[0], dtype=matrix.dtype, device=matrix.device)


def _solved(matrix: Tensor, values: Tensor) -> Tensor:
    return torch.cholesky_solve(values, torch.linalg.cholesky_ex(matrix).L)  # `cholesky` would wait for the GPU.


def _state_around(basis: Tensor) -> dict[str, Tensor]:
    """Return the buffers of a layer that goes on from `basis`, as if its bits had been independent and half on."""
    usage = functional.pad(basis.new_full((len(basis),), 0.5), (0, 1), value=1.0)
    return {
        "offset": torch.zeros_like(basis[0]),
        "upcoming": functional.pad(basis, (0, 0, 0, 1)),
        "moments": usage.outer(usage) + torch.diag(usage * (1 - usage)),
        "has_started": basis.new_ones((), dtype=torch.bool),
    }


def _complete_a_bare_basis(coder: BinaryCoder, state_dict: dict[str, Tensor], prefix: str, *_: Any) -> None:
    if coder.decay is not None and f"{prefix}basis" in state_dict and f"{prefix}upcoming" not in state_dict:
        for name, values in _state_around(state_dict[f"{prefix}basis"].detach()).items():
            state_dict.setdefault(prefix + name, values)
