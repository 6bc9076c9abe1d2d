"""What the training images look like, in few enough vectors that a new image is quick to compare."""

import torch
from torch import Tensor

from qnbmf.pieces import Piece

CENTRES = 1024
_PER_ROUND = 64  # The rows that become centres at a time.


class Reference(Piece):
    """Up to 1,024 *centres*, of which every row of the training images lies near one. It calls no annealer.

    A row describes one patch, or a whole image. The centres are seeded with the rows that lie farthest from all earlier
    ones, so that what is rare but normal gets a centre too. Each then moves to the mean of its rows.

    Attributes:
        variation: The training rows' mean squared distance from their mean. Errors are fractions of it.
        held_out: For each training image, the errors of its rows against centres that leave out its group.
    """

    resizable = ("mean", "centres", "held_out")

    mean: Tensor
    centres: Tensor  # Less the mean.
    variation: Tensor
    held_out: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(0))
        self.register_buffer("centres", torch.zeros(0, 0))
        self.register_buffer("variation", torch.ones(()))
        self.register_buffer("held_out", torch.zeros(0, 0))

    @property
    def is_fitted(self) -> bool:
        """Whether there are centres."""
        return len(self.centres) > 0

    def fit(self, images: Tensor, groups: Tensor) -> None:
        """Find the centres of `images`, shape (images, rows, width), with the same result in every process.

        Images that share a number in `groups` are held out together, unless all do.
        """
        images, groups = images.cpu(), groups.cpu()
        mean = images.mean(dim=(0, 1), dtype=torch.float64).float()
        images = images.float() - mean
        variation = float(torch.linalg.vector_norm(images, dim=2).double().square().mean()) or 1.0
        owners = _owners(images)
        sums, counts = _totals(images, owners, int(owners.max()) + 1)
        centres, held_out = (sums / counts).float(), images.square().sum(dim=2)
        lengths = centres.square().sum(dim=1)
        groups = groups if len(groups.unique()) > 1 else torch.arange(len(images))
        for group in groups.unique() if len(images) > 1 else []:
            members = groups == group
            own, (touched, places) = images[members], owners[members].unique(return_inverse=True)
            own_sums, own_counts = _totals(own, places, len(touched))
            others = counts[touched] - own_counts
            moved = ((sums[touched] - own_sums) / others.clamp_min(1)).float()
            gaps = _gaps(own, centres, lengths)
            gaps[..., touched] = _gaps(own, moved, moved.square().sum(dim=1).where(others[:, 0] > 0, torch.inf))
            held_out[members] += gaps.amin(dim=2)
        self.mean, self.centres = mean.to(self.mean), centres.to(self.mean)
        self.held_out = (held_out.clamp_min(0) / variation).to(self.mean)
        self.variation.fill_(variation)

    def forward(self, rows: Tensor) -> Tensor:
        """Return the squared difference of each entry of `rows` from the nearest centre. A row's sum is its error."""
        rows = rows - self.mean
        nearest = _gaps(rows, self.centres, self.centres.square().sum(dim=1)).argmin(dim=-1)
        return (rows - self.centres[nearest]).square() / self.variation


def _gaps(rows: Tensor, centres: Tensor, lengths: Tensor) -> Tensor:
    """Return ‖row − centre‖² − ‖row‖² for all pairs, given the centres' squared `lengths`."""
    return torch.addmm(lengths, rows.flatten(0, -2), centres.T, alpha=-2).unflatten(0, rows.shape[:-1])


def _owners(images: Tensor) -> Tensor:
    """Choose the seeds, and return the number of the nearest one for each row of `images`, shape (images, rows)."""
    lengths = images.square().sum(dim=2)
    distances, owners, count = torch.full_like(lengths, torch.inf), torch.zeros_like(lengths, dtype=torch.int64), 0
    while count < min(CENTRES, lengths.numel()):
        # An image's worst rows are mostly alike, so each image offers only one in a round.
        worst, places = (distances if count else lengths).max(dim=1)
        chosen = worst.argsort(descending=True, stable=True)[: min(_PER_ROUND, CENTRES - count)]
        gaps, seeds = _gaps(images, images[chosen, places[chosen]], lengths[chosen, places[chosen]]).min(dim=2)
        owners = torch.where(lengths + gaps < distances, count + seeds, owners)
        distances, count = distances.minimum(lengths + gaps), count + len(chosen)
    # Numbered by their first rows, so that their order does not hang on how distances were rounded.
    firsts = owners.new_full((count,), owners.numel())
    firsts.scatter_reduce_(0, owners.flatten(), torch.arange(owners.numel()), "amin")
    return firsts[owners].unique(return_inverse=True)[1]


def _totals(images: Tensor, owners: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Return the sum and the number of the rows that each of `count` centres owns, in float64."""
    sums = images.new_zeros(count, images.shape[2], dtype=torch.float64)
    for some, theirs in zip(images.split(_PER_ROUND), owners.split(_PER_ROUND), strict=True):
        sums.index_add_(0, theirs.flatten(), some.flatten(0, 1).double())
    return sums, owners.flatten().bincount(minlength=count)[:, None].double()
