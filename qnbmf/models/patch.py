"""An image classifier on the parts of small patches."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from qnbmf import distributed
from qnbmf.annealers import Annealer
from qnbmf.annealers.local import GreedyAnnealer
from qnbmf.annealers.timing import clock
from qnbmf.core import Batch, coding, streams
from qnbmf.core.ridge import KernelRidge
from qnbmf.core.state import Start
from qnbmf.errors import InputError, check_at_least
from qnbmf.integration.paid import Stage
from qnbmf.models.base import Outputs
from qnbmf.models.drawn import DrawnNBMF
from qnbmf.models.explains import Explains, contest
from qnbmf.preprocessing import patches
from qnbmf.qubo import QuboBatch
from qnbmf.schema import Schema

_PATCHES_AT_ONCE = 2**13
_IMAGES_AT_ONCE = 2**10
_BRIGHTNESS = 0.5  # The weight of a window's brightness and darkness, beside parts in patches of typical contrast.
_POSITIONS = 3  # A stream of random numbers.


class PatchNBMF(DrawnNBMF):
    """Gives each small patch of an image a binary code, pools the codes in windows, and reads the class from those.

    A patch is centred, divided by its contrast, and split into what is brighter and what is darker than its mean.
    Each epoch alternates on a new draw of patches, without labels. An image's features are the square roots of how
    much each window uses each part, and of its brightness. Kernel ridge regression turns them into class scores.

    Outputs are "probabilities", and as "codes" the fraction of an image's patches that use each part.

    Args:
        annealer: As in `NBMF`, but `GreedyAnnealer()` by default, since there is a QUBO for every pixel.
        patch_size: The side of a patch, an odd number of pixels.
        patches_per_epoch: The size of each epoch's draw.
        side: Larger images are shrunk to the area of a square of this side.
        cells: The number of windows along each side.
        ridge: The read-out's penalty.
        landmarks: The most training images whose features the read-out keeps. Its memory grows with their square.
    """

    needs_nonnegative = False
    sample_fraction = 0.5
    warm_start = False

    contrast: Tensor  # The root mean square length of the centred training patches.

    def __init__(
        self,
        rank: int = 128,
        annealer: Annealer | None = None,
        sparsity: float = 0.06,
        start: Start = "samples",
        patch_size: int = 7,
        patches_per_epoch: int = 20_000,
        side: int = 32,
        cells: int = 4,
        ridge: float = 0.01,
        landmarks: int = 4096,
        **settings: Any,
    ) -> None:
        annealer = GreedyAnnealer() if annealer is None else annealer
        super().__init__(rank, annealer=annealer, sparsity=sparsity, start=start, **settings)
        check_at_least(1, patches_per_epoch=patches_per_epoch, side=side, cells=cells, landmarks=landmarks)
        check_at_least(1e-3, ridge=ridge)
        if patch_size < 3 or patch_size % 2 == 0:
            raise InputError(f"patch_size must be an odd number from 3 on, not {patch_size}.")
        self.patch_size, self.patches_per_epoch, self.side, self.cells = patch_size, patches_per_epoch, side, cells
        self.ridge, self.landmarks = ridge, landmarks

    @property
    def part_schema(self) -> Schema:
        """The form of one part, which is that of a patch."""
        return Schema((self.schema.shape[0], self.patch_size, self.patch_size))

    @property
    def width(self) -> int:
        return 2 * self.part_schema.features

    @property
    def parts(self) -> Tensor:
        """Each part's brighter half less its darker half, shape (rank, features of a patch)."""
        return torch.sub(*self.basis.detach().chunk(2, dim=1))

    @property
    def class_weights(self) -> Tensor:
        """Each part's weight on each class, to first order and summed over the windows, shape (rank, classes)."""
        weights = self.read_out.landmarks.T @ self.read_out.weights.to(self.basis)
        return weights.unflatten(0, (self.cells**2, -1)).sum(dim=0)[: self.rank]

    def build(self) -> None:
        if not self.schema.is_image:
            raise InputError(f"PatchNBMF takes images, not samples of shape {self.schema.shape}. Use ClasswiseNBMF.")
        super().build()
        self.grid = patches.PatchGrid(self.schema.shape, self.side, self.patch_size, self.cells)
        self._at_once = max(1, _PATCHES_AT_ONCE // self.grid.positions)
        features = self.cells**2 * (self.rank + 2 * self.schema.shape[0])
        self.read_out = KernelRidge(features, self.schema.classes)
        self.register_buffer("contrast", torch.ones(()))

    def qubo_counts(self, samples: int, stage: Stage) -> list[int]:
        """Return upper bounds for a batch of `samples` in `stage`, since blank patches are never solved."""
        if stage == "training":
            return [self._drawn_before(samples)]
        apart = min(1, samples) if stage == "read-out" else 0  # The landmarks and the other images are encoded apart.
        whole, rest = divmod(samples - apart, self._at_once)
        return [images * self.grid.positions for images in [self._at_once] * whole + [rest, apart]]

    @property
    def _draw_size(self) -> int:
        return min(self.patches_per_epoch, self.training_data.total * self.grid.positions)

    def _draw(self, rows: Tensor, first: int) -> tuple[Tensor, Tensor]:
        """Return the centred patches that this epoch draws from a training batch, and the index of each one's image."""
        start, stop = self._drawn_before(first), self._drawn_before(first + len(rows))
        sources = torch.arange(start, stop, device=self.device) * self.training_data.total // max(1, self._draw_size)
        used, images = (sources - first).unique(return_inverse=True)
        keys = (self.current_epoch, _POSITIONS) if self.is_initialized else (0, _POSITIONS, 0)
        spots = streams.uniform(start, (stop - start, 2), self.seed, *keys).to(self.device)
        down, across = (spots * spots.new_tensor(self.grid.extent)).long().T
        return patches.centred(self.grid.patches(self.grid.images(rows[used]))[images, down, across]), sources

    def initialize(self) -> None:
        drawn = (self._draw(rows, first)[0] for rows, _, first in self.indexed_batches())
        squares = sum((rows.double().square().sum() for rows in drawn), self.contrast.new_zeros(()).double())
        self.contrast.copy_((distributed.all_reduce(squares) / max(1, self._draw_size)).sqrt().clamp_min(1e-4))
        super().initialize()
        self.read_out_is_stale = True

    def training_batch(self, rows: Tensor, labels: Tensor | None, first: int) -> Batch:
        drawn, sources = self._draw(rows, first)
        halves, kept, _ = patches.halves(drawn, self.contrast)
        blocks = torch.full_like(sources, -1).index_fill_(0, kept, 0)  # Blank patches are left out.
        rows = halves.new_zeros(len(drawn), self.width).index_copy_(0, kept, halves)
        return Batch(rows, self._drawn_before(first), blocks, sources)

    def update(self) -> None:
        super().update()
        self.read_out.clear()

    def _maps(self, rows: Tensor) -> Iterator[Tensor]:
        """Yield what is pooled, a few images at a time, shape (images, positions, rank + 2 × channels)."""
        for index, some in enumerate(rows.split(self._at_once)):
            images = self.grid.images(some)
            halves, kept, contrasts = patches.halves(patches.centred(self.grid.patches(images)), self.contrast)
            codes = self.solve(halves, sources=index * self._at_once + kept // self.grid.positions).codes
            maps = functional.pad(_levels(images), (self.rank, 0))
            users, used = codes.nonzero().T
            maps.flatten(0, 1)[kept[users], used] = contrasts[users]
            yield maps

    def _pooled(self, rows: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield the windows' sums of the `_maps`, and the fraction of each image's patches that use each part."""
        windows, annealer = self.grid.windows(rows), self.annealer
        if type(annealer) is GreedyAnnealer and rows.is_cpu and rows.dtype == torch.float32:
            for some in rows.detach().split(_IMAGES_AT_ONCE):
                yield self._pooled_greedily(self.grid.images(some), windows, annealer.patience)
        else:
            for maps in self._maps(rows):
                yield windows @ maps, maps[..., : self.rank].sign().mean(dim=1)

    def _pooled_greedily(self, images: Tensor, windows: Tensor, patience: int) -> tuple[Tensor, Tensor]:
        """Do in one kernel what calls of `GreedyAnnealer` would, but for rounding. It is several times as fast."""
        from qnbmf.annealers.kernels.patches import pooled_codes  # numba takes half a second to import.

        began, (basis, offset) = clock(), self.state.block(0)
        _, gram, constant, _ = next(
            coding.quadratic_forms(basis.new_zeros(1, self.width), basis, offset, self.objective)
        )
        sums, uses = pooled_codes(
            self.grid.padded(images).numpy(),
            windows.unflatten(1, self.grid.extent).numpy(),
            (basis * self.objective.weights(basis)).float().numpy(),
            QuboBatch(gram, constant),
            (self.patch_size, float(self.contrast), patches.SOFTNESS, patches.BLANK, patience),
        )
        self.metrics.add_total("solver_seconds", clock() - began)
        pooled = torch.cat([torch.from_numpy(sums).float(), windows @ _levels(images)], dim=2)
        return pooled, torch.from_numpy(uses / self.grid.positions).float()

    def _features(self, rows: Tensor) -> Tensor:
        return torch.cat([_unit_roots(pooled) for pooled, _ in self._pooled(rows)])

    def _check_read_out(self) -> None:
        if not len(self.read_out.landmarks):
            raise self._no_read_out()

    def infer(self, rows: Tensor) -> Outputs:
        self._check_read_out()
        pieces = [(_unit_roots(pooled), fractions) for pooled, fractions in self._pooled(rows)]
        features, fractions = map(torch.cat, zip(*pieces, strict=True))
        scores = torch.cat([self.read_out(some) for some in features.split(_IMAGES_AT_ONCE)])
        return {"codes": fractions, "probabilities": self.calibration(scores)}

    @property
    def explains(self) -> Explains:
        return Explains(samples=False, decisions="by_part", class_weights=self.class_weights)

    @torch.no_grad()
    def explain(self, samples: Tensor, rivals: Tensor | None = None) -> Outputs:
        """Divide each image's margin, the log of its likeliest class's probability over the runner-up's, among causes.

        Each feature gets its term of `KernelRidge.secant_gradients`. What those leave, which holds the classes' biases,
        goes to the features in proportion to their squares, whose sum is 1.

        Args:
            samples: A batch.
            rivals: For each sample, a class to take the runner-up's place, such as the true one.

        Returns:
            "contributions" (samples, rank), by part, and "brightness" (samples,), which together add up to the margin;
            "evidence" (samples, height, width), the same by pixel; "margin"; "rival"; and "probabilities".
        """
        self._check_read_out()
        pieces, done = [], 0
        for maps in self._maps(self.rows(samples)):
            windows = self.grid.windows(maps)
            features = _unit_roots(windows @ maps)
            scores = self.read_out(features)
            asked = None if rivals is None else rivals[done : done + len(maps)]
            done += len(maps)
            predicted, rival, margin = contest(self.calibration.logits(scores), asked)
            gradients = self.read_out.secant_gradients(features, predicted, rival)
            credit = gradients * features * self.calibration.inverse_temperature
            credit += (margin - credit.sum(dim=1))[:, None] * features.square()
            credit = credit.to(maps).unflatten(1, (len(windows), -1))
            by_position = (windows.T @ (credit / (windows @ maps).clamp_min(1e-30)) * maps).sum(dim=2)
            evidence = self.grid.spread(by_position)
            pieces.append((self.calibration(scores), evidence, credit.sum(dim=1), margin.to(maps), rival))
        probabilities, evidence, credit, margin, rival = map(torch.cat, zip(*pieces, strict=True))
        by_part = {"contributions": credit[:, : self.rank], "brightness": credit[:, self.rank :].sum(dim=1)}
        return {"probabilities": probabilities, "evidence": evidence, "margin": margin, "rival": rival} | by_part

    def _labelled_features(self, wanted: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield the features and the target scores of this process's training images that are `wanted`."""
        for rows, labels, first in self.indexed_batches():
            assert labels is not None
            for own in wanted[first : first + len(rows)].nonzero()[:, 0].split(self._at_once * 128):
                targets = functional.one_hot(labels[own], self.schema.classes).double() - 1 / self.schema.classes
                yield self._features(rows[own]), targets

    def fit_read_out(self) -> tuple[Tensor, Tensor]:
        order, views = self.training_data.shuffled_order(self.seed), self.training_data.views
        whole_runs = torch.arange(len(order), device=self.device) < len(order) // views * views
        views = views if whole_runs.any() else 1  # A limit on the batches can cut a run of copies short.
        chosen = (order < max(1, self.landmarks // views)) & (whole_runs | (views == 1))
        ours = [(features.cpu(), targets.cpu()) for features, targets in self._labelled_features(chosen)]
        pieces = [piece for theirs in distributed.all_gather(ours) for piece in theirs]
        order = order[chosen].argsort(stable=True)
        landmarks, targets = (torch.cat(column).to(self.device)[order] for column in zip(*pieces, strict=True))
        del ours, pieces
        rest = None if chosen.all() else self._labelled_features(~chosen)
        groups = self.training_data.groups(self.seed)[chosen][order]
        scores = self.read_out.fit(landmarks, targets, rest, self.ridge, groups)
        return scores[::views], targets[: len(scores) : views].argmax(dim=1)


def _levels(images: Tensor) -> Tensor:
    """Return each pixel's weighted brightness and darkness, shape (images, positions, 2 × channels)."""
    levels = images.flatten(2).mT.clamp(0, 1)
    return _BRIGHTNESS * torch.cat([levels, 1 - levels], dim=2)


def _unit_roots(pooled: Tensor) -> Tensor:
    return functional.normalize(pooled.flatten(1).sqrt(), dim=1)
