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
_PACE = 0.003  # The fraction of that step by which the parts turn, if an encoder learns through the bare bits.
_GAIN = 4  # On the gradient along directions that the parts hardly span. More spreads the bits over too many.
_DEAD = 0.01  # A part is dead if its bit is 1, or 0, for a smaller fraction of the inputs than this over the rank.
_GRAPH_BREAK: dict[str, Any] = {}
if torch.__version__ >= "2.8":  # Earlier releases take no reason.
    _GRAPH_BREAK["reason"] = "Only with annealer=TensorSearch() is a BinaryCoder one graph."


class BinaryCoder(nn.Module):
    """A bottleneck of `rank` bits, for where you might use a vector quantizer.

    It maps each input x to the binary code h that minimises ‖x − offset − h @ basis‖², and `decode` maps codes back.
    Add `loss` to the network's own loss. An input that is not finite gets a code of NaN.

    Gradients pass through the layer as if it solved ridge least squares, h = xWᵀ(WWᵀ + εI)⁻¹, where W is the basis.

    The layer learns its basis and its offset by itself, as batch normalization learns its statistics, whenever it is
    called in training mode with gradients enabled. It starts from the first batch, follows the least-squares fit to
    recent batches, and replaces parts that are never or always used.

    Args:
        features: The size of an input's last dimension.
        rank: The number of parts, and so of bits in a code.
        annealer: Finds the codes. The default is `AutoAnnealer()`. Tracing and exports need `TensorSearch()`.
        commitment: How strongly `loss` pulls the inputs toward their decoded codes.
        ridge: ε, as a fraction of the mean squared length of the parts.
        sparsity: The cost of a bit that is 1. An input uses a part only if that lowers its squared error by more.
        decay: The factor by which the weight of earlier batches in the fit shrinks at each step.
        sync: True to learn from the batches of all processes in torch's default group, or a process group to learn
            from those of its members. By default the layer exchanges nothing.

    Attributes:
        basis: The parameter W, shape (rank, features). Its entries may be negative.
        offset: What a code of zeros decodes to, shape (features,).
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
        ridge: float = 0.1,
        sparsity: float = 0.0,
        decay: float = 0.8,
        sync: "bool | distributed.ProcessGroup" = False,
    ) -> None:
        super().__init__()
        if not 1 <= rank <= MAX_GPU_RANK or rank != int(rank):
            raise InputError(f"rank must be from 1 to {MAX_GPU_RANK}, not {rank}.")
        if not 0 <= decay < 1:
            raise InputError(f"decay must be at least 0 and below 1, not {decay}.")
        check_at_least(1, features=features)
        check_at_least(0, commitment=commitment, sparsity=sparsity)
        check_at_least(1e-9, ridge=ridge)
        self.annealer: Solver = AutoAnnealer() if annealer is None else annealer
        self.commitment, self.ridge, self.sparsity, self.decay, self.sync = commitment, ridge, sparsity, decay, sync
        self.basis = nn.Parameter(torch.empty(rank, features))
        self.offset = nn.Buffer(torch.empty(features))
        # The parts and the offset for the next step. Until then, `decode` must use those that gave the codes.
        self.upcoming = nn.Buffer(torch.empty(rank + 1, features))
        # The fading mean of hᵀh, where h ends with the offset's bit, which is always 1.
        self.moments = nn.Buffer(torch.empty(rank + 1, rank + 1))
        self.has_started = nn.Buffer(torch.tensor(False))
        self.was_decoded = nn.Buffer(torch.tensor(False))  # Since the last step, in a way that passes a gradient.
        self.solutions: list[Solution] = []
        self.register_load_state_dict_pre_hook(_complete_a_bare_basis)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw random orthogonal parts, and forget all batches."""
        self.basis.detach().copy_(nn.init.orthogonal_(self._widened(torch.empty_like(self.basis))))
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
        learns = has_gradients and self.training and self.basis.requires_grad
        with torch.autocast(inputs.device.type, enabled=False):
            rows = self._widened(inputs).reshape(-1, features)
            if learns:
                self._advance(rows)
            basis, centred = self._widened(self.basis.detach()), rows - self.offset
            codes = self._solve(centred.detach(), basis)
            if learns:
                self._learn(centred, codes, has_encoder=inputs.requires_grad)
            if has_gradients and inputs.requires_grad:
                codes = codes + _gradient_of(centred @ _ridge_inverse(basis, self.ridge).T)
        dtype = inputs.dtype if inputs.is_floating_point() else self.basis.dtype
        return codes.to(dtype).reshape(*inputs.shape[:-1], rank)

    def decode(self, codes: Tensor) -> Tensor:
        """Return `codes` @ basis + offset, shape (..., features).

        Through `decode(coder(x))`, the gradient passes unchanged along the directions in which the parts are long,
        and is amplified, up to four times, along those in which they are short.
        """
        decoded = self._decoded(codes)
        if codes.requires_grad and torch.is_grad_enabled() and not is_recording():
            if self.training and self.basis.requires_grad:
                self.was_decoded.fill_(True)
            # The codes carry nothing along a direction until the encoder's outputs vary there by more than the
            # coding error. Without this push, `loss` keeps them below that, and the direction is never used.
            with torch.autocast(decoded.device.type, enabled=False):
                basis = self._widened(self.basis.detach())
                epsilon = self.ridge * basis.square().sum(dim=1).mean()
                push = _GAIN * epsilon * _ridge_inverse(basis, 0.0)
                decoded = decoded + _gradient_of(codes.to(basis) @ push)
        return decoded.to(self.basis.dtype)

    def loss(self, inputs: Tensor, codes: Tensor) -> Tensor:
        """Return a mean squared error, in at least float32, that pulls `inputs` toward their decoded `codes`."""
        inputs, decoded = self._widened(inputs), self._decoded(codes.detach())
        squares = (decoded - inputs.detach()).square() + self.commitment * (inputs - decoded.detach()).square()
        return squares.sum() / max(1, squares.numel())

    def extra_repr(self) -> str:
        return f"features={self.basis.shape[1]}, rank={len(self.basis)}"

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"solutions": []}  # They may lie on a GPU, even after `cpu()`.

    def _widened(self, values: Tensor) -> Tensor:
        """Return `values` in the precision of the basis, but at least in float32, whose squares do not overflow."""
        return values.to(torch.promote_types(self.basis.dtype, torch.float32))

    def _decoded(self, codes: Tensor) -> Tensor:
        codes, basis = self._widened(codes).to(self.basis.device), self._widened(self.basis)
        with torch.autocast(codes.device.type, enabled=False):
            # A gradient of zero keeps the optimizer off the basis, while `backward` and DDP find it in use.
            return codes @ (basis.detach() + 0 * basis) + self.offset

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
        # The first parts lie along the random directions, with the one length that best fits the rows' signs there.
        projections = centred @ directions.T
        halves = projections.sign() @ directions / 2
        _, (overlap, size) = self._means(rows, projections.abs().sum() / 2, halves.square().sum())
        parts = directions * torch.where(size > 0, overlap / size, mean.square().mean().sqrt())
        first = torch.cat([parts, (mean - parts.sum(dim=0) / 2)[None]])
        factors = torch.where(self.has_started, self.upcoming, first.to(self.upcoming))
        is_usable = overlap.isfinite() & factors.isfinite().all()
        self.basis.copy_(torch.where(is_usable, factors[:-1], self.basis))
        self.offset.copy_(torch.where(is_usable, factors[-1], self.offset))
        self.upcoming.copy_(torch.where(is_usable, factors, self.upcoming))
        self.has_started.logical_or_(is_usable)

    @torch.no_grad()
    def _learn(self, centred: Tensor, codes: Tensor, *, has_encoder: bool) -> None:
        """Take a step of recursive least squares, which is the fit to all batches with weights that fade."""
        rank, factors = len(self.basis), self._widened(self.upcoming)
        bits, residuals = functional.pad(codes, (0, 1), value=1.0), centred - codes @ factors[:-1]
        sums = bits.T @ bits, bits.T @ residuals, len(codes) * _largest(residuals, rank)
        count, (moments, cross, worst) = self._means(codes, *sums)
        rate = (count / (_MEMORY * rank)).clamp_max(1 - self.decay)
        moments = self._widened(self.moments).lerp(moments, rate)
        damping = _DAMPING + math.sqrt(rank) * torch.finfo(self.moments.dtype).eps
        step, usage = rate * _solved(_with_ridge(moments, damping), cross), moments[-1, :-1]
        if has_encoder:  # Layers that read the bare bits need each bit to keep its meaning.
            step = torch.where(self.was_decoded, step, _slowed(step, factors[:-1], usage))
        factors = _revived(factors + step, usage, worst).to(self.upcoming)
        is_usable = self.has_started & factors.isfinite().all()
        self.upcoming.copy_(torch.where(is_usable, factors, self.upcoming))
        self.moments.copy_(torch.where(is_usable, moments, self.moments))
        self.was_decoded.fill_(False)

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


def _slowed(step: Tensor, parts: Tensor, usage: Tensor) -> Tensor:
    """Return a `step` of the `parts` and the offset that changes their scale and mean as much, but little else."""
    growth = (step[:-1] * parts).sum() / parts.square().sum().clamp_min(1e-30)
    slow = (growth * parts).lerp(step[:-1], _PACE)
    return torch.cat([slow, (step[-1] + usage @ (step[:-1] - slow))[None]])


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
        "was_decoded": basis.new_zeros((), dtype=torch.bool),
    }


def _complete_a_bare_basis(_coder: BinaryCoder, state_dict: dict[str, Tensor], prefix: str, *_: Any) -> None:
    if f"{prefix}basis" in state_dict and f"{prefix}upcoming" not in state_dict:
        for name, values in _state_around(state_dict[f"{prefix}basis"].detach()).items():
            state_dict.setdefault(prefix + name, values)
