"""The model of groups in a table."""

from typing import Literal, TypeAlias, cast, get_args

import torch
from lightning.pytorch.cli import OptimizerCallable
from torch import Tensor

from qnbmf.annealers import Annealer
from qnbmf.core.state import Start
from qnbmf.errors import InputError, check_at_least
from qnbmf.features import Cells, Embedding, Features, Profiles
from qnbmf.heads import LeastSquares
from qnbmf.migrations import EXCLUSIVITY
from qnbmf.models.nbmf import NBMF
from qnbmf.optim import CoordinateDescent
from qnbmf.preprocessing.scaling import Scaling

GroupKind: TypeAlias = Literal["counts", "amounts", "words", "baskets", "measurements", "embeddings"]

_SCALINGS: dict[GroupKind, Scaling] = {"amounts": "columns", "baskets": "columns", "measurements": "standard"}
_BASKET_PRIOR = 0.25  # Without one, a part would cut the baskets near the middle.


class GroupNBMF(NBMF):
    """`NBMF` that finds the codes in a space that suits a table, with the head `LeastSquares`.

    `basis` and `offset` lie in that space. `components` and `intercept` are in the user's units, and are nonnegative
    unless the kind is "measurements" or "embeddings". The first steps are taken on subsets, without noise and with the
    local solver. The epochs that follow call the `annealer`.

    Args:
        rank: The number of parts.
        kind: "counts" and "words" fit the rows' `Profiles`, and "amounts" does so once each column is divided by its
            typical value. "baskets" fits an `Embedding` of standardised square roots, "measurements" one of
            standardised columns, and "embeddings" one of the values as they are.
        n_init: The number of starts. By default 8 in an `Embedding`, and else 1.
        tolerance: Training stops once an epoch changes the loss by less than this fraction. 0 never stops it.
        annealer: Solves the H step in training, validation and prediction. `AutoAnnealer()` by default.
        optimizer: Makes the optimizer of the W step.
        seed: The source of all randomness.
        exclusive: Whether each sample has exactly one part, as in k-means. It implies `embed`.
        embed: Whether counts, words and amounts go through an `Embedding` too.
        prior: The probability that a sample uses a part: one for all parts, or one for each. For baskets it is 0.25.
    """

    def __init__(
        self,
        rank: int = 8,
        kind: GroupKind = "counts",
        n_init: int | None = None,
        tolerance: float = 1e-4,
        annealer: Annealer | None = None,
        optimizer: OptimizerCallable = CoordinateDescent,
        seed: int | None = None,
        exclusive: bool = False,
        embed: bool = False,
        prior: float | list[float] | None = None,
    ) -> None:
        if kind not in get_args(GroupKind):
            raise InputError(f"kind must be one of {get_args(GroupKind)}, not {kind!r}.")
        check_at_least(1, n_init=n_init)
        is_signed, is_baskets = kind in {"measurements", "embeddings"}, kind == "baskets"
        features: list[Features] = [Cells() if is_signed else Profiles("standard" if is_baskets else "idf")]
        if is_embedded := embed or exclusive or is_signed or is_baskets:
            features.append(Embedding(1 if is_baskets else 3, not is_baskets, exclusive, not is_signed))
        prior = _BASKET_PRIOR if prior is None and is_baskets and not exclusive else prior
        # A start, and the steps on subsets in which its codes settle.
        start, steps = ("kmeans", 4) if exclusive else ("rotation", 36) if is_embedded else ("nmf", 12)
        super().__init__(
            rank,
            annealer,
            optimizer,
            start=cast(Start, start),
            noise=0.0,
            momentum=0.0,
            restarts=(n_init or (8 if is_embedded else 1)) - 1,
            steps=10,
            reseed=False,
            signed=is_embedded,
            offset=is_embedded,
            prior=prior,
            subset_steps=steps,
            tolerance=tolerance,
            exclusivity=EXCLUSIVITY if exclusive else 0.0,
            scaling=_SCALINGS.get(kind, "max"),
            seed=seed,
        )
        own = {"rank", "kind", "n_init", "tolerance", "seed", "exclusive", "embed", "prior"}
        for name in self.hparams.keys() - own:
            del self.hparams[name]  # Lightning also collects what was passed on to `NBMF`.
        self.exclusive = exclusive
        self.compose(features, LeastSquares(is_signed, offset=not exclusive))

    @property
    def components(self) -> Tensor:
        return self.scaler.inverse(self.parts.double()) if self.exclusive else super().components  # Groups' means.

    @property
    def intercept(self) -> Tensor:
        return torch.zeros_like(self.parts[0]) if self.exclusive else super().intercept
