"""NBMF as a transformer."""

from typing import Any, Literal, Self

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import check_is_fitted

from qnbmf.annealers import Annealer
from qnbmf.core import alternation
from qnbmf.datamodules.samples import Samples
from qnbmf.errors import InputError
from qnbmf.estimators.base import Estimator, cells, check_counts
from qnbmf.models.recommended import recommended_factorizer
from qnbmf.preprocessing.scaling import Scaling
from qnbmf.training import quiet
from qnbmf.workflows.fitting import adjusted, batches, predict, train_recipe
from qnbmf.workflows.rank import choose_rank


class BinaryFactorizer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """X ≈ codes @ components_, with codes of 0 and 1 and nonnegative components. NaN marks a missing cell.

    Args:
        n_components: The number of parts, or "auto" to choose it from held-out error and stability across seeds.
        random_state: A seed, a `RandomState`, or None for NumPy's global one.
        max_iter: The number of epochs. By default it suits the data.
        scaling: How X is scaled inside the model. "minmax" takes negative values.
        annealer: Finds the codes. `AutoAnnealer()` by default.

    Attributes:
        components_: The parts in the units of X, shape (n_components_, features).
        n_components_: The number of parts.
        n_iter_: The number of epochs.
        rank_choice_: With "auto", the ranks that were tried and how they did. Otherwise None.
        model_: The trained `NBMF`.
    """

    def __init__(
        self,
        n_components: int | Literal["auto"] = 8,
        random_state: Any = None,
        *,
        max_iter: int | None = None,
        scaling: Scaling = "auto",
        annealer: Annealer | None = None,
    ) -> None:
        self.n_components, self.random_state = n_components, random_state
        self.max_iter, self.scaling, self.annealer = max_iter, scaling, annealer

    @quiet(compiling=False)
    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the parts of `X`, shape (samples, features)."""
        check_counts(n_components=None if self.n_components == "auto" else self.n_components or 0)
        check_counts(max_iter=self.max_iter)
        X, seed = self._validated(X, reset=True), self._seed()
        schema, samples = self._schema(X), Samples(X)
        # The search for a rank takes dozens of fits, so it stays on the local annealer.
        choice = choose_rank(schema, samples, seed, self.scaling) if self.n_components == "auto" else None
        rank = choice.rank if choice else int(self.n_components)
        recipe = recommended_factorizer(schema, len(samples), rank, seed)
        recipe = adjusted(recipe, self.max_iter, self.scaling, annealer=self.annealer)
        model = train_recipe(recipe, schema, samples)
        model.missing_allowed = True  # New samples may have gaps even if these had none.
        parts = model.components.numpy()
        self.components_ = parts.astype(np.float32 if X.dtype == np.float32 else np.float64)
        self.n_components_, self.n_iter_, self.rank_choice_, self.model_ = rank, recipe.epochs, choice, model
        return self

    @quiet(compiling=False)
    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Learn from one more batch of samples. Earlier batches fade, but are not forgotten.

        The first call is a `fit`, and also settles the scaling, so its batch should be a fair sample.
        """
        if not hasattr(self, "model_"):
            return self.fit(X)
        model: Any = self.model_
        rows = [model.rows(batch) for batch in batches(Samples(self._validated(X, reset=False)).suited_to(model))]
        alternation.learn_more(model.state, model.settings, rows, model.annealer)
        self.components_ = model.components.numpy().astype(self.components_.dtype)
        self.n_iter_ += 1
        return self

    @quiet(compiling=False)
    def transform(self, X: Any) -> NDArray[np.floating]:
        """Return the codes of `X`, shape (samples, n_components_). They are floats, whose products cannot overflow."""
        X = self._validated(X, reset=False)
        codes = predict(self.model_, Samples(X))["codes"].numpy()
        return codes.astype(np.float32 if X.dtype == np.float32 else np.float64)

    def inverse_transform(self, X: Any) -> NDArray[np.floating]:
        """Return the samples that the codes `X` stand for, in the units of the data and with no cell missing."""
        check_is_fitted(self)
        codes = torch.tensor(check_array(X, dtype=np.float32))
        if codes.shape[1] != self.n_components_:
            raise InputError(f"Codes must have {self.n_components_} columns, not {codes.shape[1]}.")
        return self.model_.scaler.inverse(codes @ self.model_.parts).numpy().astype(self.components_.dtype)

    @quiet(compiling=False)
    def score(self, X: Any, y: Any = None) -> float:
        """Return minus the mean squared error with which the known cells of `X` are rebuilt."""
        total = known = 0.0
        for batch in batches(Samples(self._validated(X, reset=False))):
            total += float((batch - self.model_.reconstruct(batch)).double().square().nansum())
            known += float((~batch.isnan()).sum())
        return -total / max(1.0, known)

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def _validated(self, X: Any, *, reset: bool) -> Any:
        X = super()._validated(X, reset=reset)
        if self.scaling != "minmax" and np.fmin.reduce(cells(X), axis=None, initial=0) < 0:
            row, column = (int(places[0]) for places in (X < 0).nonzero())
            name = f'"{self.feature_names_in_[column]}"' if hasattr(self, "feature_names_in_") else column
            raise InputError(
                f"Negative values in data passed to BinaryFactorizer: row {row}, column {name} is {X[row, column]:g}, "
                'and parts can only be added up. Fix the cell, or set scaling="minmax".'
            )
        return X

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = self.scaling != "minmax"
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
