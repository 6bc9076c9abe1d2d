"""What the estimators share: checks on input and settings, and the seed."""

import numbers
from typing import Any, ClassVar

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_array, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from qnbmf.datamodules import limits
from qnbmf.errors import InputError
from qnbmf.schema import Schema


class Estimator(BaseEstimator):
    """The base of our estimators, each of which keeps its trained LightningModule as `model_`."""

    _takes_missing: ClassVar[bool] = True
    random_state: Any

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse, tags.input_tags.allow_nan = True, self._takes_missing
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def _validated(self, X: Any, *, reset: bool) -> Any:
        """Return `X` as an array or a CSR matrix, after scikit-learn's checks of its values and its columns.

        A data frame with text, categories or dates is read as the commands read a file.
        """
        if reset:
            self.__dict__.pop("model_", None)  # If this fit fails, the earlier model no longer matches the columns.
            self.notes_: list[str] = []
            self._frame_reading: dict[str, Any] | None = {} if _has_other_than_numbers(X) else None
        else:
            check_is_fitted(self)
        checks: dict[str, Any] = {
            "accept_sparse": "csr",
            "dtype": (np.float64, np.float32, np.uint8),
            "ensure_all_finite": "allow-nan" if self._takes_missing else True,
        }
        if self._frame_reading is None:
            X = validate_data(self, X, reset=reset, **checks)
            if reset:
                self._features = tuple(getattr(self, "feature_names_in_", ()))
        else:
            X = check_array(self._read_frame(X, reset=reset), **checks)
        limits.check_shape(X.shape[0], X.shape[1], "X")
        return sparse.csr_array(X) if sparse.issparse(X) else X

    def _read_frame(self, X: Any, *, reset: bool) -> Any:
        from qnbmf.datamodules.table.frames import read_data_frame  # pandas and pyarrow are slow to import.

        if not hasattr(X, "iloc"):
            raise InputError(f"{type(self).__name__} was fitted to a data frame with text in it, and needs one alike.")
        if not reset:
            trained = Schema((len(self._features),), feature_names=self._features, has_missing=True)
            return read_data_frame(X, trained, allow_negative=True, **self._frame_reading or {}).data
        validate_data(self, X, skip_check_array=True)
        table = read_data_frame(X, labelled=False, allow_negative=True)
        self._frame_reading, self._features, self.notes_ = table.reading, tuple(table.features), table.notes
        return table.data

    def _schema(self, X: Any) -> Schema:
        return Schema(X.shape[1:], feature_names=self._features, has_missing=bool(np.isnan(cells(X).min(initial=0))))

    def _seed(self) -> int:
        generator = check_random_state(self.random_state)
        return int(self.random_state if isinstance(self.random_state, numbers.Integral) else generator.randint(2**31))


def _has_other_than_numbers(X: Any) -> bool:
    return hasattr(X, "iloc") and X.ndim == 2 and any(dtype.kind not in "biuf" for dtype in X.infer_objects().dtypes)


def cells(X: Any) -> np.ndarray:
    """Return the values that `X` stores."""
    return X.data if sparse.issparse(X) else X


def check_counts(**settings: Any) -> None:
    """Refuse any of the named `settings` that is neither None nor a positive whole number."""
    for name, value in settings.items():
        if value is not None and (not isinstance(value, numbers.Integral) or int(value) < 1):
            raise InputError(f"{name} must be a whole number of at least 1, not {value!r}.")
