"""A subset that dozens of fits can afford, and what it tells: the kind of data, and which parts to trust."""

import copy
import functools
from collections.abc import Callable
from types import SimpleNamespace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from qnbmf import cells
from qnbmf.annealers import AutoAnnealer
from qnbmf.checks import first_bad_cell
from qnbmf.datamodules.samples import Samples
from qnbmf.errors import InputError
from qnbmf.models import NBMF
from qnbmf.models.recommended import Recipe
from qnbmf.preprocessing import outliers
from qnbmf.preprocessing.checking import check_rows
from qnbmf.preprocessing.scaling import Scaler
from qnbmf.progress import activity, tracked
from qnbmf.qubo import Codes
from qnbmf.report.findings import Trust
from qnbmf.schema import Schema
from qnbmf.structure import refits
from qnbmf.structure.embedding import needs_nonnegative
from qnbmf.structure.kinds import GROUP_KINDS, KINDS, Kind, are_pixels, detect_kind
from qnbmf.structure.refits import GroupRefits, PlainRefits, Refit, Refits
from qnbmf.structure.stability import stability
from qnbmf.structure.support import SupportTest
from qnbmf.workflows.fitting import at_most, batches, predict
from qnbmf.workflows.recipes import cell_settings, factorizer_recipe

MOST_GROUPS = 32  # More parts than this are asked for to reconstruct the cells, and not to be read one by one.

_MOST_SAMPLES, _MOST_FEATURES, _MOST_CELLS = 2**15, 2048, 2**22
_GLANCE_CELLS = 2**18
_PLAIN_SAMPLES, _PLAIN_FEATURES = 2000, 1024  # Refits of the cells cost more than those of a few components.


class Survey:
    """Looks at `samples` before a fit, and judges the fit afterwards. It calls no annealer but the local one.

    Args:
        schema: The form of a sample.
        samples: The training set.
        seed: The source of all randomness.
        rank: The number of parts, if it is given.
        kind: One of `KINDS`, or "auto" to tell it from the values.
        scaling: Any but "auto" asks for the kind "plain", with that scaling.

    Attributes:
        kind: The kind that was given or found.
        is_pixels: Whether the samples are images, flattened or not.
        rows: The subset in the user's units, shape (samples, features), with wild cells tamed.
    """

    def __init__(
        self, schema: Schema, samples: Samples, seed: int, rank: int | None, kind: str = "auto", scaling: str = "auto"
    ) -> None:
        if kind not in ("auto", *KINDS):
            raise InputError(f"kind must be one of {('auto', *KINDS)}, not {kind!r}.")
        if scaling != "auto" and kind not in {"auto", "plain"}:
            raise InputError(f'The kind "{kind}" has a scaling of its own. Choose the kind or the scaling, not both.')
        self.schema, self.count, self.seed, self.scaling = schema, len(samples), seed, scaling
        self._most_parts = rank or MOST_GROUPS
        with activity("Looking at the data"):
            negative = _first_negative(samples, schema)
            self.is_pixels = schema.is_image or (kind in {"auto", "plain"} and _are_flat_images(samples, seed))
            self._samples, self.rows = _reduced(schema, samples, seed, tame=not self.is_pixels)
            is_plain = self.is_pixels or scaling != "auto"
            self.kind: Kind = kind if kind != "auto" else "plain" if is_plain else self._detect()  # type: ignore[assignment]
        if negative and needs_nonnegative(self.kind):
            raise InputError(f'{negative}, and {self.kind} cannot be. Fix the cell, or choose the kind "measurements".')
        self.has_negative = negative is not None
        self._refitted: dict[int, list[Refit]] = {}

    def recipe(
        self,
        rank: int,
        n_init: int | None = None,
        epochs: int | None = None,
        kind: Kind | None = None,
        quick: bool = True,
    ) -> Recipe:
        """Return the recipe for the data, or that which another `kind` would give it. See `factorizer_recipe`."""
        kind = kind or self.kind
        settings = self._cell_settings(kind)
        return factorizer_recipe(kind, settings, self.schema, self.count, rank, self.seed, n_init, epochs, quick)

    @functools.cached_property
    def support(self) -> SupportTest:
        """The test of support for the subset."""
        with activity("Shuffling the columns"):
            return SupportTest(self.rows.numpy(), self.seed, is_whole=len(self.rows) == self.count)

    @functools.cached_property
    def refitter(self) -> Refits:
        """Makes the refits."""
        if self.kind in GROUP_KINDS:
            with activity("Resampling the rows"):
                return GroupRefits(self.rows, self.seed, self.kind, self._most_parts)
        settings, features = self._cell_settings(self.kind), min(self.rows.shape[1], _PLAIN_FEATURES)
        rows = self.rows[:_PLAIN_SAMPLES, _fullest(self.rows, features, self.schema, self.seed)]
        scaler = Scaler(settings.pop("scaling"), Schema((1, 1, features) if self.schema.is_image else (features,)))
        scaler.fit(lambda: [rows])
        return PlainRefits(scaler(rows), self.seed, **settings)

    def refits(self, rank: int) -> list[Refit]:
        """Return the refits at `rank`. Their codes are those of the first of `rows`."""
        if rank not in self._refitted:
            runs = tracked(range(refits.COUNT), f"Refitting rank {rank} to resampled rows")
            self._refitted[rank] = [self.refitter(rank, run) for run in runs]
        return self._refitted[rank]

    def judgement(self, model: NBMF) -> "Judgement":
        """Return the judge of a trained model's parts, as they are now."""
        local = copy.deepcopy(model, {id(model.annealer): AutoAnnealer()})
        if self.rows.shape[1] == self.schema.features:
            return Judgement(self, lambda: local(self.rows)["codes"].numpy())
        codes = predict(local, self._samples)["codes"].numpy()  # Later, the caller may have changed the data.
        return Judgement(self, lambda: codes[_order(len(self.rows), self.seed)])

    def _cell_settings(self, kind: Kind) -> dict:
        return cell_settings("sums" if self.is_pixels else kind, self.has_negative, self.scaling)  # In one unit.

    def _detect(self) -> Kind:
        kind = detect_kind(self.rows.double().numpy())
        return "plain" if kind in GROUP_KINDS and self._most_parts > MOST_GROUPS else kind


class Judgement:
    """Judges the parts behind the `codes` of a survey's rows, when first asked. A pickle holds only the result."""

    def __init__(self, survey: Survey, codes: Callable[[], Codes]) -> None:
        self._survey, self._codes = survey, codes

    @functools.cached_property
    def trust(self) -> Trust:
        """Each part's stability and support."""
        survey, codes = self._survey, self._codes()
        others = [refit.codes for refit in survey.refits(codes.shape[1])]
        trust = Trust(stability(codes[: len(others[0])], others), survey.support(codes), len(others), len(codes))
        del self._survey, self._codes
        return trust

    def __getstate__(self) -> dict[str, Trust]:
        return {"trust": self.trust}


def _first_negative(samples: Samples, schema: Schema) -> str | None:
    """Check every cell, so that a bad one is named before the slow work. Name the first negative one, if any."""
    is_whole_array = isinstance(samples.data, np.ndarray) and samples.chosen is None and not schema.has_missing
    if is_whole_array and not first_bad_cell(samples.data, nonnegative=True, missing=True):  # It needs no copy.
        return None
    found, done = None, 0
    for batch in batches(samples.suited_to(SimpleNamespace(takes_sparse=True))):
        rows = batch if batch.is_sparse else batch.flatten(1)
        check_rows(rows, schema, nonnegative=False, missing=schema.has_missing)
        if found is None and (negative := cells.stored(rows) < 0).any():
            row, column = (rows.indices().T[negative] if rows.is_sparse else negative.nonzero())[0].tolist()
            name = f'"{schema.feature_names[column]}"' if schema.feature_names else column
            found = f"Sample {samples.names[done + row]}, column {name}: {rows[row, column]:g} is negative"
        done += len(rows)
    return found


def _are_flat_images(samples: Samples, seed: int) -> bool:
    return are_pixels(at_most(samples, len(samples), _GLANCE_CELLS, seed)[:][0].double().numpy())


def _reduced(schema: Schema, samples: Samples, seed: int, tame: bool) -> tuple[Samples, Tensor]:
    """Return a random subset, and its rows in a random `_order`, cut to the fullest columns or to random pixels."""
    count = min(_MOST_SAMPLES, _MOST_CELLS // min(schema.features, _MOST_FEATURES))
    samples = at_most(samples, count, count * schema.features, seed)
    features = max(_MOST_FEATURES, _MOST_CELLS // len(samples))
    columns: slice | Tensor = slice(None)
    if schema.features > features:
        entries = sum((batch.flatten(1).abs() > 0).sum(dim=0) for batch in batches(samples))
        columns = _by_entries(torch.as_tensor(entries), features, schema, seed)
    rows = torch.cat([batch.flatten(1)[:, columns] for batch in batches(samples)])[_order(len(samples), seed)]
    limits = outliers.find_limits(lambda: [rows], rows.shape[1], centred=True) if tame else None
    return samples, outliers.clamped(rows, limits)


def _order(count: int, seed: int) -> NDArray[np.int64]:
    return np.random.default_rng(seed).permutation(count)


def _fullest(rows: Tensor, count: int, schema: Schema, seed: int) -> Tensor:
    return _by_entries((rows.abs() > 0).sum(dim=0), count, schema, seed)


def _by_entries(entries: Tensor, count: int, schema: Schema, seed: int) -> Tensor:
    order = torch.from_numpy(_order(len(entries), seed))
    if not schema.is_image:
        order = order[entries[order].argsort(descending=True, stable=True)]
    return order[:count].sort().values
