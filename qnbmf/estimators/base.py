"""What the estimators share: checks on input and settings, the seed and the device."""

import numbers
import warnings
from typing import Any, ClassVar

import numpy as np
import torch
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_array, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from qnbmf.datamodules import SourceDataModule, TableDataModule, limits
from qnbmf.datamodules.samples import Samples, Source
from qnbmf.errors import InputError
from qnbmf.schema import Schema
from qnbmf.training import has_gpu, named_device
from qnbmf.workflows.analysis import Result, analyse
from qnbmf.workflows.recipes import Request


class Estimator(BaseEstimator):
    """The base of our estimators, each of which keeps its trained LightningModule as `model_`."""

    _takes_missing: ClassVar[bool] = True
    random_state: Any
    device: Any

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse, tags.input_tags.allow_nan = True, self._takes_missing
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def _validated(self, X: Any, *, reset: bool) -> Any:
        """Return `X` as an array or a CSR matrix, after scikit-learn's checks of its values and its columns.

        A data frame is read as the commands read its file.
        """
        if reset:
            self.__dict__.pop("model_", None)  # If this fit fails, the earlier model no longer matches the columns.
            self.notes_: list[str] = []
            self._frame_reading: dict[str, Any] | None = None
        else:
            check_is_fitted(self)
        X = on_host(X)
        checks: dict[str, Any] = {
            "accept_sparse": "csr",
            "dtype": (np.float64, np.float32, np.uint8),
            "ensure_all_finite": "allow-nan" if self._takes_missing else True,
        }
        if (read := self._read_training_frame(X) if reset else self._read_new_frame(X)) is None:
            X = validate_data(self, X, reset=reset, **checks)
            if reset:
                self._features = tuple(getattr(self, "feature_names_in_", ()))
        else:
            X = check_array(read, **checks)
        limits.check_shape(X.shape[0], X.shape[1], "X")
        return sparse.csr_array(X) if sparse.issparse(X) else X

    def _read_training_frame(self, X: Any) -> Any:
        """Return the features of a data frame, or None if `X` is nothing but features or no data frame."""
        if not _is_table(X):
            return None
        table = TableDataModule.from_frame(X, allow_negative=True)
        try:
            source = table.read(None)
        except InputError as error:
            advice = " An estimator has no such options: drop, convert or pivot the columns with pandas instead."
            raise InputError(f"{error}{advice if '--' in str(error) else ''}") from error
        if table.form == "long":
            sample, feature, value = (table.reading.get(f"{role}_column") for role in ("id", "feature", "value"))
            values = f"values={value!r}" if value else "aggfunc='size', fill_value=0"
            raise InputError(
                f"X is a long table, with several rows for each {sample!r}, and an estimator takes one row for each "
                f"sample. Pass X.pivot_table(index={sample!r}, columns={feature!r}, {values}), or X.to_numpy() if each "
                "row is a sample."
            )
        self.notes_ = table.notes
        if _has_only_numbers(X) and len(source.schema.feature_names) == X.shape[1] and not table.category_features:
            return None
        validate_data(self, X, skip_check_array=True)
        self._frame_reading, self._features = table.reading, source.schema.feature_names
        return source.samples.data

    def _read_new_frame(self, X: Any) -> Any:
        """Return the features of the fit, found by name in a data frame, or None if the fit took `X` as it was."""
        if self._frame_reading is None:
            return None
        if not hasattr(X, "iloc"):
            raise InputError(f"{type(self).__name__} chose its features from a data frame, and needs one alike.")
        trained = Schema((len(self._features),), feature_names=self._features, has_missing=True)
        return TableDataModule.from_frame(X, allow_negative=True, **self._frame_reading).read(trained).samples.data

    def _schema(self, X: Any) -> Schema:
        return Schema(X.shape[1:], feature_names=self._features, has_missing=bool(np.isnan(cells(X).min(initial=0))))

    def _analyse(self, schema: Schema, samples: Samples, request: Request) -> Result:
        result = analyse(SourceDataModule(Source(schema, samples), seed=self._seed()), request)
        result.model.missing_allowed |= not schema.is_image  # New rows may have gaps even if these had none.
        self.notes_ = self.notes_ + result.wild_cells
        return result

    def _device_for(self, X: Any) -> torch.device:
        """Return the device that was asked for, or else that of `X`."""
        return named_device(self.device or (X.device if isinstance(X, torch.Tensor) and X.is_cuda else "cpu"))

    def _predicting_device(self, X: Any) -> torch.device:
        """Return the same, but let an estimator that was fitted on another machine work without its GPU."""
        if str(self.device).startswith(("gpu", "cuda")) and not has_gpu():
            warnings.warn('There is no GPU, so this runs on the CPU. Use set_params(device="cpu").', stacklevel=2)
            return torch.device("cpu")
        return self._device_for(X)

    def _seed(self) -> int:
        generator = check_random_state(self.random_state)
        return int(self.random_state if isinstance(self.random_state, numbers.Integral) else generator.randint(2**31))


def on_host(values: Any) -> Any:
    """Return a tensor on any device as an array, and anything else as it is."""
    if not isinstance(values, torch.Tensor):
        return values
    return (values.float() if values.dtype == torch.bfloat16 else values).detach().cpu().numpy()


def _is_table(X: Any) -> bool:
    """Whether `X` is a data frame whose columns may have roles: it is dense, and has names or more than numbers."""
    if not hasattr(X, "iloc") or X.ndim != 2 or hasattr(X, "sparse"):
        return False
    return any(isinstance(name, str) for name in X.columns) or not _has_only_numbers(X)


def _has_only_numbers(frame: Any) -> bool:
    return all(dtype.kind in "biuf" for dtype in frame.infer_objects().dtypes)


def cells(X: Any) -> np.ndarray:
    """Return the values that `X` stores."""
    return X.data if sparse.issparse(X) else X


def check_counts(**settings: Any) -> None:
    """Refuse any of the named `settings` that is neither None nor a positive whole number."""
    for name, value in settings.items():
        if value is not None and (not isinstance(value, numbers.Integral) or int(value) < 1):
            raise InputError(f"{name} must be a whole number of at least 1, not {value!r}.")
