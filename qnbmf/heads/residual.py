"""A basis for each class."""

import dataclasses

import torch
from torch import Tensor, nn

from qnbmf import cells, distributed
from qnbmf.coder import Coder
from qnbmf.core import Batch, State, Statistics, starts
from qnbmf.features import Encoded, Steps
from qnbmf.heads.base import Encoder, Head, HeldOut, Sizes
from qnbmf.training_set import TrainingSet

FOLDS = 5
_FOLD_SIZE = 200  # At most, in samples that are no copies.


class ClassResidual(Head):
    """Gives each class parts of its own, and classifies a sample by whose parts fit it best.

    Class c owns the `rank` parts from c × `rank` on, and a sample's code uses only those of the winning class. To
    calibrate the probabilities, the parts are fitted five more times, each time without the samples that are scored.
    """

    takes_sparse = True

    # The samples, labels, codes and indices of those in folds: in the epoch under way, and in the last whole one.
    _seen: list[tuple[Tensor, ...]]
    _held: list[tuple[Tensor, ...]]

    def __init__(self) -> None:
        super().__init__()
        self.end_fit()

    def build(self, sizes: Sizes) -> None:
        self.blocks, self.rank = sizes.classes, sizes.rank

    def training_batch(self, batch: Batch, labels: Tensor) -> Batch:
        return dataclasses.replace(
            batch, blocks=labels if batch.blocks is None else labels.where(batch.blocks == 0, -1)
        )

    def begin_epoch(self, data: TrainingSet) -> None:
        order, groups = data.census.shuffled_order(data.seed), data.census.groups(data.seed)
        self.folds = torch.where(order < FOLDS * _FOLD_SIZE, groups % FOLDS, -1)
        self._seen = []

    def observe(self, samples: Tensor, labels: Tensor | None, first: int, codes: Tensor) -> None:
        assert labels is not None
        held = (self.folds[first : first + len(samples)] >= 0).nonzero()[:, 0]
        self._seen.append((cells.selected(samples, held), labels[held], codes[held], first + held))

    def end_epoch(self) -> None:
        self._held = self._seen

    def end_fit(self) -> None:
        self._seen, self._held = [], []
        self.folds = torch.zeros(0, dtype=torch.int64)

    def held(self) -> tuple[Tensor, ...]:
        """Return the samples, labels, codes and indices of this process's samples that are in folds."""
        return tuple(cells.joined(column) for column in zip(*self._held, strict=True))

    def fit(self, data: TrainingSet, encode: Encoder) -> HeldOut:
        samples, labels, codes, indices = self.held()
        rows, coder = encode.features.last(encode.features.before_last(samples)), encode.coder
        folds, scored = self.folds[indices], indices % data.census.views == 0
        errors = coder.basis.new_empty(len(rows), self.blocks)
        assert encode.statistics is not None
        for fold in range(FOLDS):
            own, members = Statistics(coder.basis, self.blocks), folds == fold
            for block, chosen in Batch(rows, blocks=labels.where(members, -1)).by_block():
                own.add(cells.selected(rows, chosen), codes[chosen], block)
            # It starts afresh, since the present basis would still remember the fold.
            without = State(nn.Parameter(torch.empty_like(coder.basis)), blocks=self.blocks)
            starts.from_statistics(without, encode.settings, encode.statistics.plus(own.all_reduce(), -1))
            judged = (members & scored).nonzero()[:, 0]
            errors[judged] = dataclasses.replace(coder, basis=without.basis.detach())(cells.selected(rows, judged))[1]
        return distributed.joined(distance_scores(errors[scored])), distributed.joined(labels[scored])

    def forward(self, encoded: Encoded, coder: Coder) -> Tensor:
        assert encoded.errors is not None
        return distance_scores(encoded.errors)

    def chosen(self, codes: Tensor, classes: Tensor) -> Tensor:
        is_owner = classes[:, None] == torch.arange(self.blocks, device=classes.device)
        return (codes.unflatten(1, (-1, self.rank)) * is_owner[:, :, None]).flatten(1)

    def class_weights(self, coder: Coder) -> Tensor:
        return torch.eye(self.blocks, device=coder.basis.device).repeat_interleave(self.rank, dim=0)

    def qubo_counts(self, samples: int, data: TrainingSet, features: Steps) -> list[int]:
        total, views = data.census.total, data.census.views
        scored = -(-samples * min(-(-total // views), FOLDS * _FOLD_SIZE) // total)
        return [-(-scored // FOLDS)] * self.blocks * FOLDS


def distance_scores(errors: Tensor) -> Tensor:
    """Return minus each class's distance from a sample, as a fraction of the sample's mean distance."""
    distances = errors.double().sqrt()
    return -distances / distances.mean(dim=1, keepdim=True).clamp_min(1e-30)
