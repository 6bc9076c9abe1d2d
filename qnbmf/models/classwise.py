"""A basis for each class."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from qnbmf import distributed
from qnbmf.core import Batch, State, starts
from qnbmf.core.state import Start
from qnbmf.errors import InputError, check_at_least
from qnbmf.integration.paid import Stage
from qnbmf.models.base import Outputs
from qnbmf.models.calibrated import CalibratedNBMF
from qnbmf.preprocessing.columns import Columns

_FOLDS = 5
_FOLD_SIZE = 200  # At most, in samples that are no copies.


class ClasswiseNBMF(CalibratedNBMF):
    """Factorizes each class on its own. That whose parts fit a new sample best wins, if classes are equally common.

    Class c owns the `rank` parts from c × `rank` on. Outputs are "errors" (samples, classes), the squared error with
    each class's parts; "codes" (samples, classes × rank), set only in the winner's block; and "probabilities". To
    calibrate those, the W step is repeated five times, each without some samples, which are then scored.

    Args:
        rank: The number of parts of one class.
        tabular: Whether columns are straightened, weighted and paired with their complements, as `Columns` describes.
            It needs scaling="minmax". `parts` then shows each part on its own.
        blur: The σ, in pixels, of a Gaussian that smooths images first, so that a slight shift costs less error.
    """

    def __init__(
        self,
        rank: int = 60,
        tabular: bool = False,
        blur: float = 0.0,
        alpha: float = 3.0,
        start: Start = "samples",
        steps: int = 40,
        **settings: Any,
    ) -> None:
        super().__init__(rank, alpha=alpha, start=start, steps=steps, **settings)
        check_at_least(0, blur=blur)
        if tabular and self.scaling != "minmax":
            raise InputError(f'tabular needs scaling="minmax", not {self.scaling!r}.')
        if self.objective.offset:
            raise InputError("ClasswiseNBMF takes no offset. A class has its own parts for what its samples share.")
        self.tabular, self.blur = tabular, blur

    @property
    def width(self) -> int:
        return self.schema.features * (2 if self.tabular else 1)

    @property
    def class_weights(self) -> Tensor:
        """1 for the class that owns each part, shape (classes × rank, classes)."""
        return torch.eye(self.blocks, device=self.device).repeat_interleave(self.rank, dim=0)

    def build(self) -> None:
        if self.blur and not self.schema.is_image:
            raise InputError("blur smooths images, and this is a table. Leave it at 0.")
        self.blocks = self.schema.classes
        super().build()
        self.columns = Columns(self.schema.features) if self.tabular else None

    def initialize(self) -> None:
        if self.columns:
            self.columns.fit(self.training_batches, self.blocks)
        super().initialize()

    @property
    def parts(self) -> Tensor:
        return self.columns.inverse(self.basis.detach()) if self.columns else self.basis.detach()

    def decode(self, outputs: Outputs) -> Tensor:
        rows = outputs["codes"].to(self.basis) @ self.basis.detach()
        return self.columns.inverse(rows) if self.columns else rows

    def qubo_counts(self, samples: int, stage: Stage) -> list[int]:
        if stage == "training":  # The labels decide the split. None takes more calls than this.
            others = max(0, min(samples, self.blocks) - 1)
            return [samples - others] + [1] * others
        if stage == "evaluation":
            return [samples] * self.blocks
        total, views = self.training_data.total, self.training_data.views
        scored = -(-samples * min(-(-total // views), _FOLDS * _FOLD_SIZE) // total)
        return [-(-scored // _FOLDS)] * self.blocks * _FOLDS

    def _prepared(self, rows: Tensor) -> Tensor:
        if self.blur and len(rows):
            from torchvision.transforms.v2.functional import gaussian_blur  # It takes a second to import.

            sizes = [2 * min(math.ceil(2 * self.blur), side - 1) + 1 for side in self.schema.shape[:0:-1]]
            rows = gaussian_blur(rows.unflatten(1, self.schema.shape), sizes, [self.blur]).flatten(1)
        return self.columns(rows) if self.columns else rows

    def training_batch(self, rows: Tensor, labels: Tensor | None, first: int) -> Batch:
        return Batch(self._prepared(rows), first, blocks=labels)

    def _compete(self, rows: Tensor, basis: Tensor) -> tuple[Tensor, Tensor]:
        """Return each class's squared error, shape (samples, classes), and code, shape (samples, classes, rank)."""
        rows = rows.double()
        found = [self.solve(rows, parts) for parts in basis.split(self.rank)]
        errors = torch.stack([torch.from_numpy(own.errors) for own in found], dim=1).to(basis).clamp_min(0)
        return errors, torch.stack([own.codes for own in found], dim=1)

    def _in_blocks(self, codes: Tensor, owners: Tensor) -> Tensor:
        stacked = codes.new_zeros(len(codes), self.blocks, self.rank)
        stacked[torch.arange(len(codes)), owners] = codes
        return stacked.flatten(1)

    def class_scores(self, rows: Tensor, errors: Tensor) -> Tensor:
        """Return what is calibrated, shape (samples, classes), given each class's squared `errors` on `rows`."""
        return distance_scores(errors)

    def infer(self, rows: Tensor) -> Outputs:
        errors, codes = self._compete(self._prepared(rows), self.basis)
        probabilities = self.calibration(self.class_scores(rows, errors))
        winners = probabilities.argmax(dim=1)
        codes = self._in_blocks(codes[torch.arange(len(codes)), winners], winners)
        return {"codes": codes, "errors": errors, "probabilities": probabilities}

    def on_train_epoch_start(self) -> None:
        super().on_train_epoch_start()
        order, groups = self.training_data.shuffled_order(self.seed), self.training_data.groups(self.seed)
        self._folds = torch.where(order < _FOLDS * _FOLD_SIZE, groups % _FOLDS, -1)
        self._held: list[tuple[Tensor, ...]] = []  # The rows, labels, codes and indices of the samples in folds.

    def learn(self, rows: Tensor, labels: Tensor | None, first: int) -> Outputs:
        assert labels is not None
        codes = super().learn(rows, labels, first)["codes"]
        held = (self._folds[first : first + len(rows)] >= 0).nonzero()[:, 0]
        self._held.append((rows[held], labels[held], codes[held], first + held))
        return {"codes": self._in_blocks(codes, labels)}

    def update(self) -> None:
        super().update()
        assert self.state.current is not None
        self._last_epoch = self.state.current.statistics, self._held

    def on_train_end(self) -> None:
        super().on_train_end()
        self._held = []
        vars(self).pop("_last_epoch", None)  # It holds training samples.

    def fit_read_out(self) -> tuple[Tensor, Tensor]:
        statistics, held = self._last_epoch
        rows, labels, codes, indices = map(torch.cat, zip(*held, strict=True))
        rows, folds, scored = self._prepared(rows), self._folds[indices], indices % self.training_data.views == 0
        errors = rows.new_empty(len(rows), self.blocks)
        for fold in range(_FOLDS):
            own, members = self.state.new_statistics(), folds == fold
            for block, chosen in Batch(rows, blocks=labels.where(members, -1)).by_block():
                own.add(rows[chosen], codes[chosen], block)
            # It starts afresh, since the present basis would still remember the fold.
            without = State(nn.Parameter(torch.empty_like(self.basis)), blocks=self.blocks)
            starts.from_statistics(without, self.settings, statistics.plus(own.all_reduce(), -1))
            errors[members & scored] = self._compete(rows[members & scored], without.basis)[0]
        return distributed.joined(distance_scores(errors[scored])), distributed.joined(labels[scored])


def distance_scores(errors: Tensor) -> Tensor:
    """Return minus each class's distance from a sample, as a fraction of the sample's mean distance."""
    distances = errors.double().sqrt()
    return -distances / distances.mean(dim=1, keepdim=True).clamp_min(1e-30)
