"""NBMF as a transformer."""

from typing import Any, Literal, Self

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import check_is_fitted

from qnbmf.annealers import Annealer
from qnbmf.datamodules.samples import Samples
from qnbmf.errors import InputError
from qnbmf.estimators.base import Estimator, NewValues, cells, check_counts, on_host
from qnbmf.preprocessing.scaling import SHIFTING, Scaling
from qnbmf.report.parts import feature_names
from qnbmf.structure.trust import Trust
from qnbmf.training import quiet
from qnbmf.workflows.filling import Guesser
from qnbmf.workflows.fitting import batches
from qnbmf.workflows.recipes import Kind, Request


class BinaryFactorizer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """X ≈ codes @ components_ + intercept_, with codes of 0 and 1. NaN marks a missing cell.

    The model follows from the arguments. An array is taken to have one unit, and each column of a data frame its own.
    The parts are nonnegative, unless X has negative values.

    Args:
        n_components: The number of parts, or "auto" to try several and take the one with the best score.
        random_state: A seed, a `RandomState`, or None for NumPy's global one.
        kind: How rows are compared. "plain" compares the rows' amounts. "counts" fits each row's proportions, so that
            a large row and a small one with the same mix get the same parts. "baskets" finds columns that occur
            together. "ratings" is for a table whose cells are mostly missing. "auto" goes by the width of X, as the
            command does.
        exclusive: Whether each sample has exactly one part, as in k-means.
        n_init: The number of starts, of which the best is kept. By default it suits the kind.
        max_iter: The most epochs, and so the most passes over X that call the annealer. By default it suits the data,
            of which a large set gives a subset.
        scaling: How X is scaled inside the model, for the kind "plain".
        annealer: Finds the codes in the epochs and in `transform`. `AutoAnnealer()` by default. A paid one gets plain
            alternation. The start, the choice of rank and the refits stay on the local solver.
        device: Where to run: "cpu", "cuda" or a `torch.device`. By default the CPU, unless X is a CUDA tensor.

    Attributes:
        components_: The parts in the units of X, shape (n_components_, features).
        intercept_: What every sample has beside its parts, shape (features,). For many tables it is zero.
        stability_, supported_, verdicts_: Which parts to trust. They take further fits, made when one is first read.
        kind_: The kind that was given, or that "auto" chose.
        feature_names_: The name of each column of `components_`. A column of categories has one for each.
        notes_: What was guessed about a data frame's columns, and any outliers.
        n_components_: The number of parts.
        n_iter_: The number of epochs.
        rank_choice_: With "auto", the ranks that were tried, and whether there is any structure. Otherwise None.
        model_: The trained `NBMF`.
    """

    def __init__(
        self,
        n_components: int | Literal["auto"] = 8,
        random_state: Any = None,
        *,
        kind: Kind | Literal["auto"] = "plain",
        exclusive: bool = False,
        n_init: int | None = None,
        max_iter: int | None = None,
        scaling: Scaling = "auto",
        annealer: Annealer | None = None,
        device: Any = None,
    ) -> None:
        self.n_components, self.random_state, self.kind, self.n_init = n_components, random_state, kind, n_init
        self.exclusive, self.max_iter, self.scaling, self.annealer = exclusive, max_iter, scaling, annealer
        self.device = device

    @quiet(compiling=False)
    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the parts of `X`, shape (samples, features). `y` is ignored."""
        rank = None if self.n_components == "auto" else self.n_components or 0
        check_counts(n_components=rank, n_init=self.n_init, max_iter=self.max_iter)
        device = self._device_for(X)
        X = self._validated(X, reset=True)
        starts, epochs, rank = (None if own is None else int(own) for own in (self.n_init, self.max_iter, rank))
        request = Request(
            False, rank, self.kind, bool(self.exclusive), starts, epochs, self.scaling, self.annealer, device=device
        )
        schema, samples = self._schema(X), Samples(X)
        result = self._analyse(schema, samples, request)
        assert result.survey is not None
        model = result.model
        self._judgement = result.survey.judgement(model)
        self._guesser = Guesser.of(result, samples, model.seed, own=True) if schema.has_missing else None
        self.kind_, self.rank_choice_ = result.request.kind, result.rank_choice
        self.feature_names_ = np.array(feature_names(schema), object)
        self.n_components_, self.n_iter_, self.model_ = model.rank, model.state.epoch, model
        self._take_factors(np.float32 if X.dtype == np.float32 else np.float64)
        return self

    @quiet(compiling=False)
    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Learn from one more batch `X`. Earlier batches fade, but are not forgotten. `y` is ignored.

        The first call is a `fit`. It settles the scaling and the verdicts on the parts, so its batch should be a fair
        sample.
        """
        if not hasattr(self, "model_"):
            return self.fit(X)
        samples = Samples(self._validated(X, reset=False)).suited_to(self.model_)
        self.model_.learn_more([self.model_.rows(batch) for batch in batches(samples)])
        self._take_factors(self.components_.dtype)
        self.n_iter_ += 1
        return self

    @property
    def stability_(self) -> NDArray[np.float64]:
        """For each part, from 0 to 1: how well refits to resampled rows find it again."""
        return self._trust().stability

    @property
    def supported_(self) -> NDArray[np.bool_]:
        """For each part, whether it is better than chance: its columns go together more than shuffled ones do."""
        return self._trust().supported

    @property
    def verdicts_(self) -> list[str]:
        """For each part, "trusted" if it is a stable and distinct group, and else a few words on what it lacks."""
        return self._trust().verdicts

    @quiet(compiling=False)
    def _trust(self) -> Trust:
        check_is_fitted(self)
        return self._judgement.trust

    def _take_factors(self, dtype: Any) -> None:
        self.components_ = self.model_.components.numpy().astype(dtype)
        self.intercept_ = self.model_.intercept.numpy().astype(dtype)

    @quiet(compiling=False)
    def transform(self, X: Any) -> NDArray[np.floating]:
        """Return the codes of `X`, shape (samples, n_components_). They are floats, whose products cannot overflow."""
        samples, outputs = self._predicted(X)
        return outputs["codes"].numpy().astype(np.float32 if samples.data.dtype == np.float32 else np.float64)

    def inverse_transform(self, X: Any) -> NDArray[np.floating]:
        """Return the samples that the codes `X` stand for, in the units of the data and with no cell missing.

        After a fit to data with missing cells they are the guesses for such cells: each goes only as far from its
        column's mean as hidden cells bore out, and stays within the column's range.
        """
        check_is_fitted(self)
        codes = check_array(on_host(X), dtype=self.components_.dtype)
        if codes.shape[1] != self.n_components_:
            raise InputError(f"Codes must have {self.n_components_} columns, not {codes.shape[1]}.")
        if self.scaling == "log":  # The parts multiply.
            values = self.model_.scaler.inverse(torch.tensor(codes).float() @ self.model_.parts).numpy()
        else:
            values = codes @ self.components_ + self.intercept_
        if self._guesser is not None:
            values = self._guesser.columns.guesses(torch.from_numpy(values), self._guesser.slopes).numpy()
        return values.astype(self.components_.dtype)

    @quiet(compiling=False)
    def score(self, X: Any, y: Any = None) -> float:
        """Return minus the mean squared error of the known cells of `X`, as reconstructed. `y` is ignored."""
        total = known = 0.0
        for batch in batches(Samples(self._validated(X, reset=False)).exact()):
            total += float((batch - self.model_.reconstruct(batch)).double().square().nansum())
            known += float((~batch.isnan()).sum())
        return -total / max(1.0, known)

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    @property
    def _refuses_negative(self) -> bool:
        return self.scaling not in ("auto", *SHIFTING)

    def _read(self, X: Any, *, reset: bool) -> tuple[Any, NewValues]:
        X, new_categories = super()._read(X, reset=reset)
        if self._refuses_negative and np.fmin.reduce(cells(X), axis=None, initial=0) < 0:
            row, column = (int(indices[0]) for indices in (X < 0).nonzero())
            name = f'"{self._features[column]}"' if self._features else column
            raise InputError(
                f"Negative values in data passed to BinaryFactorizer: row {row}, column {name} is {X[row, column]:g}, "
                f'and scaling="{self.scaling}" takes none. Fix the cell, or leave the scaling to "auto".'
            )
        return X, new_categories

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = self._refuses_negative
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
