"""Further fits to a subset of a table, which show how far its parts can be trusted and how k-means compares."""

import copy
import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from qnbmf import cells, distributed
from qnbmf.annealers import AutoAnnealer
from qnbmf.core.first_codes import kmeans_codes
from qnbmf.datamodules.samples import Samples
from qnbmf.models import NBMF
from qnbmf.preprocessing import outliers
from qnbmf.preprocessing.pca import principal_axes
from qnbmf.progress import activity, tracked
from qnbmf.qubo import Codes, derive_seed
from qnbmf.schema import Schema
from qnbmf.structure.edges import valley_depths
from qnbmf.structure.stability import stability
from qnbmf.structure.support import SupportTest
from qnbmf.structure.trust import Trust
from qnbmf.workflows.fitting import at_most, batches, predict, train_recipe
from qnbmf.workflows.recipes import HIGH_RANK, Request, Shape, recipe_for

REFITS, DRAWN = 5, 0.8  # So many further fits, each to this fraction of the rows.

_MOST_SAMPLES, _MOST_FEATURES, _MOST_CELLS = 2**15, 2048, 2**22
_PLAIN_SAMPLES, _PLAIN_FEATURES = 2500, 1024  # A refit of the cells costs more than one of profiles.
_KMEANS_TRIES = 4


@dataclass(frozen=True)
class Refit:
    """The `codes` of all the survey's rows, and the fraction of the variation left `unexplained` in those held out."""

    codes: Codes
    unexplained: float


class Survey:
    """Holds a random subset of `samples`, and fits what `request` asks for to draws from it. It uses the local solver.

    Attributes:
        rows: The subset in the user's units, shape (samples, features), with outliers clipped. Of a very wide table it
            holds the fullest columns, and of large images random pixels.
        drawn: The number of rows in each refit.
    """

    def __init__(self, samples: Samples, shape: Shape, request: Request, seed: int) -> None:
        self.count, self.kind, self.seed, schema = len(samples), request.kind, seed, shape.schema
        self._request = dataclasses.replace(request, annealer=None, starts=None, epochs=None, say=len)
        is_plain = request.kind in {"plain", "ratings"} and not request.exclusive
        most, features = (_PLAIN_SAMPLES, _PLAIN_FEATURES) if is_plain else (_MOST_SAMPLES, _MOST_FEATURES)
        count = min(most, _MOST_CELLS // min(schema.features, features))
        self._samples = at_most(samples, count, count * schema.features, seed)
        features = features if is_plain else max(features, _MOST_CELLS // len(self._samples))
        columns = _columns(self._samples, schema, features, seed)
        exact = self._samples if schema.is_image else self._samples.exact()
        self._values = torch.cat([_cut(batch, columns) for batch in batches(exact.kept_sparse())])
        names = [schema.feature_names[i] for i in columns.tolist()] if schema.feature_names else []
        self._schema = Schema((len(columns),), (), () if schema.is_image else tuple(names), schema.has_missing)
        self._is_image, self._has_all_columns = schema.is_image, len(columns) == schema.features
        self.drawn = max(1, round(DRAWN * len(self._values)))
        self._shape = dataclasses.replace(shape, schema=self._schema, samples=self.drawn)
        self._refitted: dict[int, list[Refit]] = {}

    @functools.cached_property
    def rows(self) -> Tensor:
        if self._is_image:
            return self._values
        return outliers.clamped(
            self._values, outliers.find_limits(lambda: [self._values], self._schema.features, centred=True)
        )

    def refits(self, rank: int) -> list[Refit]:
        """Return the refits at `rank`. Every rank gets the same draws."""
        if rank not in self._refitted:
            runs = tracked(range(REFITS), f"Refitting rank {rank} to resampled rows")
            self._refitted[rank] = [self._refit(rank, derive_seed(self.seed, run)) for run in runs]
        return self._refitted[rank]

    def trust(self, codes: Codes, others: list[Codes]) -> Trust:
        """Judge the parts behind the `codes` of the rows, against the codes of `others`."""
        tests = stability(codes, others), self._support(codes), valley_depths(self._compared, codes)
        return Trust(*tests, codes.sum(axis=0, dtype=np.int64), len(codes), len(others), len(codes) == self.count)

    def judgement(self, model: NBMF) -> "Judgement":
        """Return the judge of a trained model's parts, as they are now."""
        local = copy.deepcopy(model, {id(model.annealer): AutoAnnealer()})
        if self._has_all_columns:
            return Judgement(self, lambda: local(self._values)["codes"].numpy())
        codes = predict(local, self._samples)["codes"].numpy()  # Later, the caller may have changed the data.
        return Judgement(self, lambda: codes)

    def beside_kmeans(self, codes: Codes) -> tuple[float, float]:
        """Return the variation that `codes` leave unexplained in the rows, and that of as many clusters of k-means."""
        rank, everyone = codes.shape[1], torch.arange(len(codes))
        mean, axes = principal_axes(self._compared, min(3 * rank, self._schema.features), self.seed)
        clusters = kmeans_codes((self._compared - mean) @ axes, rank, _KMEANS_TRIES, self.seed)
        ours, theirs = (self._unexplained(own, everyone, everyone) for own in (torch.from_numpy(codes), clusters))
        return ours, theirs

    @functools.cached_property
    def _support(self) -> SupportTest:
        with activity("Shuffling the columns"):
            return SupportTest(self.rows.double().numpy(), self.seed)

    def _refit(self, rank: int, seed: int) -> Refit:
        order = torch.from_numpy(np.random.default_rng(seed).permutation(len(self._values)))
        seen, unseen = order[: self.drawn], order[self.drawn :]
        annealer = AutoAnnealer(width=0, reads=0) if rank > HIGH_RANK else None
        request = dataclasses.replace(self._request, rank=rank, annealer=annealer)
        recipe = recipe_for(request, self._shape, seed, brief=True)
        model = train_recipe(recipe, self._schema, Samples(self._values[seen].numpy()))
        if "_compared" not in vars(self):  # As the first refit's first features have them.
            self._compared = cells.filled(model.features[0](model.rows(self._values)))
        codes = model(self._values)["codes"]
        return Refit(codes.numpy(), self._unexplained(codes, seen, unseen))

    def _unexplained(self, codes: Tensor, seen: Tensor, unseen: Tensor) -> float:
        """Regress the `seen` rows on their `codes`, and return the error on the `unseen` ones over the mean row's."""
        design, values = functional.pad(codes.double(), (0, 1), value=1), self._compared
        weights = torch.linalg.pinv(design[seen].T @ design[seen], hermitian=True) @ (design[seen].T @ values[seen])
        guesses, is_known = (design[unseen] @ weights, values[seen].mean(dim=0)), ~self._values[unseen].isnan()
        error, variation = (float((values[unseen] - guess).square().mul_(is_known).sum()) for guess in guesses)
        return error / variation if variation > 1e-12 * float(values[unseen].square().sum()) else 1.0


class Judgement:
    """Judges the parts behind the codes of a survey's rows, when first asked. A pickle holds only the verdicts."""

    def __init__(self, survey: Survey, find_codes: Callable[[], Codes]) -> None:
        self._survey, self._find_codes = survey, find_codes

    @functools.cached_property
    @distributed.over(None)
    def trust(self) -> Trust:
        """Each part's stability, support and edge."""
        self.codes = self._find_codes()
        trust = self._survey.trust(self.codes, [refit.codes for refit in self._survey.refits(self.codes.shape[1])])
        del self._survey, self._find_codes
        return trust

    def __getstate__(self) -> dict[str, Trust]:
        return {"trust": self.trust}


def _columns(samples: Samples, schema: Schema, count: int, seed: int) -> Tensor:
    """Return the indices of at most `count` columns: random pixels, or else the columns with most entries."""
    order = torch.from_numpy(np.random.default_rng(seed).permutation(schema.features))
    if schema.features > count and not schema.is_image:
        entries = sum(cells.counts(rows, cells.stored(rows).abs() > 0) for rows in batches(samples.kept_sparse()))
        order = order[torch.as_tensor(entries)[order].argsort(descending=True, stable=True)]
    return order[:count].sort().values


def _cut(batch: Tensor, columns: Tensor) -> Tensor:
    rows = batch if batch.is_sparse else batch.flatten(1)
    return (rows if len(columns) == rows.shape[1] else rows.index_select(1, columns)).to_dense()
