"""The recommended classifier for a kind of data."""

import dataclasses
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import ClassifierMixin
from sklearn.utils import check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import assert_all_finite, check_is_fitted

from qnbmf.annealers import Annealer
from qnbmf.datamodules.arrays import source_of
from qnbmf.datamodules.samples import Samples
from qnbmf.errors import InputError
from qnbmf.estimators import images
from qnbmf.estimators.base import Estimator, NewValues, check_counts, on_host
from qnbmf.heads.class_weights import ClassWeight
from qnbmf.preprocessing.backbones import DEFAULT_BACKBONE, DEFAULT_SIDE
from qnbmf.report.reasons import reason_table
from qnbmf.schema import Schema
from qnbmf.training import quiet
from qnbmf.workflows.fitting import batches
from qnbmf.workflows.recipes import PHOTO_SIDE, Request, are_photos

if TYPE_CHECKING:
    import pandas as pd


class PartsClassifier(ClassifierMixin, Estimator):
    """The best of our classifiers for photos (`ConceptNBMF`), small images (`PatchNBMF`) or a table.

    X is a matrix, a stack of images, or a list of images of any sizes: arrays, tensors or PIL images.

    NaN marks a missing cell. Values may be negative.

    Args:
        image_shape: If each row of X is a flattened image: (height, width), with 1, 3 or 4 channels before or after.
            A stack of images in place of X needs none.
        random_state: A seed, a `RandomState`, or None for NumPy's global one.
        n_components: The number of parts, for each class where classes have their own. By default it suits the data.
        max_iter: The number of epochs. By default it suits the data.
        annealer: Finds the codes. By default, the model's own.
        class_weight: How much a mistake on each class counts: "balanced" to make all classes count alike however rare,
            or a dict from labels to weights, in which a missing label has 1. `predict_proba` includes the weights.
        backbone: The pretrained network for images: a timm name, a file with the default one's weights, an `nn.Module`,
            or None for none. "auto" takes DINOv2-S, an 88 MB download, for colour images of at least 28 pixels a
            side, and for grey ones of at least 96.
        device: Where to run: "cpu", "cuda" or a `torch.device`. By default the CPU, unless X is a CUDA tensor.

    Attributes:
        classes_: The labels, in the order of `predict_proba`'s columns.
        n_iter_: The number of epochs.
        model_: The trained model, whose `parts` and `class_weights` explain it.
    """

    _given_shape: Any  # Of one sample, if samples are images that come as they are.
    _resizing: Any  # Else the size, black and white to which images are brought.

    def __init__(
        self,
        image_shape: Sequence[int] | None = None,
        random_state: Any = None,
        *,
        n_components: int | None = None,
        max_iter: int | None = None,
        annealer: Annealer | None = None,
        class_weight: ClassWeight = None,
        backbone: Any = "auto",
        device: Any = None,
    ) -> None:
        self.image_shape, self.random_state = image_shape, random_state
        self.n_components, self.max_iter, self.annealer = n_components, max_iter, annealer
        self.class_weight, self.backbone, self.device = class_weight, backbone, device

    @quiet(compiling=False)
    def fit(self, X: Any, y: Any) -> Self:
        """Learn the classes `y` of the samples `X`."""
        check_counts(n_components=self.n_components, max_iter=self.max_iter)
        if y is None:
            raise InputError("PartsClassifier requires y to be passed, but the target y is None.")
        device = self._device_for(X)
        (samples, schema), y = self._training_samples(on_host(X)), column_or_1d(on_host(y), warn=True)
        check_consistent_length(samples.data, y)
        assert_all_finite(y, input_name="y")
        check_classification_targets(y)
        classes, labels = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise InputError("PartsClassifier needs samples of two or more classes, and y has only 1 class.")
        schema = dataclasses.replace(schema, class_names=tuple(map(str, classes)))
        network = (DEFAULT_BACKBONE if self._network is None else self._network) if self._has_backbone else None
        rank, epochs = (None if own is None else int(own) for own in (self.n_components, self.max_iter))
        request = Request(
            classify=True,
            rank=rank,
            epochs=epochs,
            annealer=self.annealer,
            backbone=network,
            class_weight=self._weights_by_name(classes),
            device=device,
        )
        result = self._analyse(schema, dataclasses.replace(samples, labels=labels), request)
        self.classes_, self.n_iter_, self.model_ = classes, result.recipe.epochs, result.model
        return self

    @quiet(compiling=False)
    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Return the probability of each class for the samples of `X`, shape (samples, classes)."""
        probabilities = self._predicted(X)[1]["probabilities"].double().numpy()
        return probabilities / probabilities.sum(axis=1, keepdims=True)

    def predict(self, X: Any) -> NDArray[Any]:
        """Return the likeliest class of each sample of `X`."""
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]

    @quiet(compiling=False)
    def explain(self, X: Any) -> "pd.DataFrame":
        """Return the reasons for each prediction, with a row for each sample of `X`. It takes all that `predict` takes.

        The columns are those of the `reasons.csv` that `qnbmf predict` writes. "margin" is the logarithm of how many
        times likelier the "prediction" is than its "rival". "reason_1" to "reason_5" name the columns of a table, or
        the parts of an image, that matter most, each with its value and its amount. The amounts and the "rest" add up
        to the margin. For images, "evidence" holds an array that divides the margin among the places in the image.
        """
        import pandas as pd

        samples, outputs = self._predicted(X, reasons=True)
        rows: list[list[Any]] = []
        done = 0
        for batch in batches(samples.suited_to(self.model_)):
            own = {name: values[done : done + len(batch)] for name, values in outputs.items()}
            header, lines = reason_table(self.model_.schema, self.model_.unscaled_rows(batch), own)
            rows += lines
            done += len(batch)
        table = pd.DataFrame(rows, X.index if hasattr(X, "iloc") else None, header)
        table["prediction"], table["rival"] = (self.classes_[outputs[name].numpy()] for name in ("predicted", "rival"))
        if "evidence" in outputs:
            table["evidence"] = list(outputs["evidence"].numpy())
        return table

    def _new_samples(self, X: Any) -> tuple[Samples, NewValues]:
        check_is_fitted(self)
        if self._resizing is not None:
            return self._resized(on_host(X)), ()
        if self._given_shape is None and not images.holds_images(X):
            return super()._new_samples(X)
        return Samples(self._samples(on_host(X), reset=False)), ()

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy on the samples `X`, whose classes are `y`, with any `sample_weight` for each."""
        return super().score(X, on_host(y), on_host(sample_weight))

    def _weights_by_name(self, classes: NDArray[Any]) -> ClassWeight:
        """Return `class_weight` under the names that the model has for `classes`. The label 1 is also the label 1.0."""
        if not isinstance(self.class_weight, dict):
            return self.class_weight
        names = {label: str(label) for label in classes}
        return {names.get(label, label): weight for label, weight in self.class_weight.items()}

    @property
    def _network(self) -> Any:
        """The backbone that was named, or None for the model's default."""
        return None if self.backbone == "auto" else self.backbone

    def _training_samples(self, X: Any) -> tuple[Samples, Schema]:
        """Return `X` checked, and decide on the backbone. Photos and images of several sizes are brought to one."""
        self.__dict__.pop("model_", None)
        self._has_backbone, self._resizing, self._given_shape, self.notes_ = False, None, None, []
        if not images.holds_images(X):
            X = self._samples(X, reset=True)
            if X.ndim == 2 and self._network is not None:
                raise InputError("A backbone looks at images, and X is a table. Give image_shape, or backbone=None.")
            if X.ndim == 2 or not self._suits_backbone(X):
                return Samples(X), self._schema(X)
        self._has_backbone = self._suits_backbone(X)
        size = self._photo_size(X) if self._has_backbone else images.common_size(X)
        if size is None:
            X = self._samples(X, reset=True)
            return Samples(X), self._schema(X)
        self._resizing = (size, *images.pixel_range(X))
        return Samples(images.stacked(X, *self._resizing), divisor=255), Schema((3, *size), unit_pixels=True)

    def _photo_size(self, X: Any) -> tuple[int, int]:
        """Return the size at which photos are kept. The backbone enlarges small ones itself, which saves memory."""
        side = round(images.typical_side(X))
        return (side, side) if self.backbone == "auto" and side < PHOTO_SIDE else (DEFAULT_SIDE, DEFAULT_SIDE)

    def _suits_backbone(self, X: Any) -> bool:
        if self.backbone != "auto":
            return self.backbone is not None
        is_suited = are_photos(images.typical_side(X), classify=True, have_colour=lambda: images.have_colour(X))
        return is_suited and not images.have_gaps(X)

    def _resized(self, X: Any) -> Samples:
        """Return new images as the training images were made."""
        if not images.holds_images(X):
            if self._given_shape is None:
                raise InputError("This classifier takes images: a stack, or a list. Put a single one in a list.")
            X = self._samples(X, reset=False)
        return Samples(images.stacked(X, *self._resizing), divisor=255)

    def _samples(self, X: Any, *, reset: bool) -> Any:
        """Return `X` checked, with shape (samples, features) or (samples, channels, height, width)."""
        if images.holds_images(X) and getattr(X, "ndim", 1) == 1:
            if images.common_size(X) is not None:
                raise InputError("These images differ in shape, and those in training did not. Resize them.")
            X = np.array([np.asarray(on_host(image)) for image in X])
        stacked = tuple(X.shape[1:]) if len(getattr(X, "shape", ())) > 2 else None
        X = self._validated(X.reshape(len(X), -1) if stacked else X, reset=reset)
        if reset:
            self._given_shape = stacked or (self.image_shape and tuple(self.image_shape))
        if (shape := self._given_shape) is None:
            return X
        if len(shape) not in (2, 3) or math.prod(shape) != X.shape[1] or stacked not in (None, shape):
            raise InputError(f"Samples of shape {stacked or X.shape[1:]} are not images of shape {shape}.")
        stack = (X.toarray() if sparse.issparse(X) else X).reshape(-1, *shape)
        return source_of({"samples": (stack, None)}, None).samples.data
