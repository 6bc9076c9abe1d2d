"""What the estimators share: checks on input and settings, the seed and the device."""

import numbers
import warnings
from typing import Any, ClassVar, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_array, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from qnbmf.chain import Outputs
from qnbmf.datamodules import SourceDataModule, TableDataModule, limits
from qnbmf.datamodules.samples import NewCategories, Samples, Source
from qnbmf.errors import InputError, UnfamiliarDataWarning
from qnbmf.report.unusual import Tally
from qnbmf.schema import Schema
from qnbmf.training import has_gpu, named_device, quiet
from qnbmf.workflows.analysis import Result, analyse
from qnbmf.workflows.fitting import predict
from qnbmf.workflows.recipes import Request

NewValues: TypeAlias = tuple[NewCategories, ...]

_CHECKED = 1000  # Of the samples in a prediction. They tell well enough how many are unusual.


class Estimator(BaseEstimator):
    """The base of our estimators, each of which keeps its trained LightningModule as `model_`."""

    _takes_missing: ClassVar[bool] = True
    random_state: Any
    device: Any = None
    model_: Any

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse, tags.input_tags.allow_nan = True, self._takes_missing
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    @quiet(compiling=False)
    def score_samples(self, X: Any) -> NDArray[np.float64]:
        """Return how familiar each sample of `X` is: higher for one that is more like the training samples.

        It is minus the `unfamiliarity` of `qnbmf predict`, so a sample whose score is below −1 is unusual.
        """
        device, (samples, new_categories) = self._predicting_device(X), self._new_samples(X)
        tally, outputs = Tally(self.model_, new_categories), predict(self.model_, samples, device)
        return -self._assess(tally, samples, np.arange(len(samples)), outputs)

    def _new_samples(self, X: Any) -> tuple[Samples, NewValues]:
        """Return `X` in the form that the model takes, and the categories in it that the model never saw."""
        X, new_categories = self._read(X, reset=False)
        return Samples(X), new_categories

    def _predicted(self, X: Any, reasons: bool = False) -> tuple[Samples, Outputs]:
        """Return the samples of `X` and the model's outputs, with any `reasons`. Warn if the samples are unfamiliar."""
        device, (samples, new_categories) = self._predicting_device(X), self._new_samples(X)
        tally, outputs = Tally(self.model_, new_categories), predict(self.model_, samples, device, reasons)
        if self.model_.familiarity.is_fitted:
            checked = np.linspace(0, len(samples), min(_CHECKED, len(samples)), endpoint=False).astype(np.int64)
            self._assess(tally, samples, checked, outputs)
        sentences = [column.sentence for column in new_categories]
        if tally.is_beyond_chance:
            sentences += [tally.summary, *tally.column_notes()]
            sentences += [f"{tally.count:,} of the samples were checked."] if tally.count < len(samples) else []
        if sentences:
            warnings.warn(" ".join(sentences), UnfamiliarDataWarning, stacklevel=4)
        return samples, outputs

    def _assess(self, tally: Tally, samples: Samples, indices: NDArray[np.int64], outputs: Outputs) -> NDArray[Any]:
        """Add the `samples` at `indices` to the `tally`, and return their unfamiliarity."""
        samples, scores = samples.suited_to(self.model_), []
        for some in np.split(indices, range(samples.large_batch, len(indices), samples.large_batch)):
            own = {name: values[some] for name, values in outputs.items()}
            batch = self.model_.inlet(samples[some][0], torch.device("cpu"))
            scores.append(tally.add(self.model_, batch, own, some).unfamiliarity.numpy())
        return np.concatenate(scores)

    def _validated(self, X: Any, *, reset: bool) -> Any:
        return self._read(X, reset=reset)[0]

    def _read(self, X: Any, *, reset: bool) -> tuple[Any, NewValues]:
        """Return `X` as an array or a CSR matrix, after scikit-learn's checks, and any categories that are new.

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
            X = check_array(read.samples.data, **checks)
        limits.check_shape(X.shape[0], X.shape[1], "X")
        return sparse.csr_array(X) if sparse.issparse(X) else X, read.new_categories if read else ()

    def _read_training_frame(self, X: Any) -> Source | None:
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
        return source

    def _read_new_frame(self, X: Any) -> Source | None:
        """Return the features of the fit, found by name in a data frame, or None if the fit took `X` as it was."""
        if self._frame_reading is None:
            return None
        if not hasattr(X, "iloc"):
            raise InputError(f"{type(self).__name__} chose its features from a data frame, and needs one alike.")
        trained = Schema((len(self._features),), feature_names=self._features, has_missing=True)
        return TableDataModule.from_frame(X, allow_negative=True, **self._frame_reading).read(trained)

    def _schema(self, X: Any) -> Schema:
        return Schema(X.shape[1:], feature_names=self._features, has_missing=bool(np.isnan(cells(X).min(initial=0))))

    def _analyse(self, schema: Schema, samples: Samples, request: Request) -> Result:
        result = analyse(SourceDataModule(Source(schema, samples), seed=self._seed()), request)
        result.model.missing_allowed |= not schema.is_image  # New rows may have gaps even if these had none.
        self.notes_ = self.notes_ + result.outliers + result.giveaways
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
