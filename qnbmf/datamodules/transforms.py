"""torchvision transforms whose random draws come from the seed, the epoch and the sample's index."""

import dataclasses
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np
import torch
from lightning.pytorch.utilities.seed import isolate_rng
from numpy.typing import NDArray
from torch import Tensor

from qnbmf.datamodules.batching import Draw
from qnbmf.datamodules.image_files import ImageFiles
from qnbmf.datamodules.samples import Samples, Source
from qnbmf.errors import InputError

Transform: TypeAlias = Callable[[Any], Any]

_PROBED = 8  # The images that tell whether transformed pixels run from 0 to 1.
_EVALUATION = -1  # In place of an epoch.


def as_transform(given: Any) -> Transform | None:
    """Return one function of an image tensor for a transform or a list of steps.

    A step is a transform, or as in a config the name of a class in `torchvision.transforms.v2`, or {name: arguments}.
    """
    if given is None:
        return None
    from torchvision import transforms  # It takes a second to import.
    from torchvision.transforms import v2

    steps = given if isinstance(given, Sequence) and not isinstance(given, str) else [given]
    if isinstance(given, transforms.Compose | v2.Compose):
        steps = given.transforms
    steps = [step if callable(step) else _named_step(step) for step in steps]
    # A pipeline that makes a tensor expects a PIL image, as it gets from ImageFolder.
    if any(isinstance(step, transforms.ToTensor | transforms.PILToTensor | v2.PILToTensor) for step in steps):
        steps.insert(0, _to_pil)
    return transforms.Compose(steps)


def _named_step(step: Any) -> Transform:
    from torchvision.transforms import v2

    name, arguments = next(iter(step.items())) if isinstance(step, Mapping) and len(step) == 1 else (step, {})
    kind = getattr(v2, str(name), None)
    if not isinstance(kind, type) or not issubclass(kind, v2.Transform):
        raise InputError(f"{name!r} is neither a transform nor the name of one in torchvision.transforms.v2.")
    try:
        return kind(**arguments or {})
    except (TypeError, ValueError) as error:
        raise InputError(f"The transform {name} cannot take {arguments}: {error}") from error


def _to_pil(image: Tensor) -> Any:
    from torchvision.transforms.functional import to_pil_image

    if image.min() < 0 or image.max() > 1:
        raise InputError("ToTensor needs pixels from 0 to 1, and these are not. Leave it out: images come as tensors.")
    return to_pil_image((image * 255).round().byte())


@dataclass(frozen=True, eq=False)
class Transformed:
    """Acts as a float32 array of `source`'s images after `transform`, and makes those that are asked for.

    Attributes:
        source: Holds all the images as they were read.
        shape: That of the whole array.
        epoch: With the seed and an image's index, decides its random draws. With None, torch's own generator does.
    """

    dtype: ClassVar[np.dtype[Any]] = np.dtype(np.float32)

    source: Samples
    transform: Transform
    shape: tuple[int, ...]
    seed: int
    epoch: int | None = _EVALUATION

    def __getitem__(self, index: slice | NDArray[np.int64]) -> NDArray[np.float32]:
        indices = np.arange(*index.indices(self.shape[0])) if isinstance(index, slice) else index
        batch = np.empty((len(indices), *self.shape[1:]), np.float32)
        for row, image in enumerate(self.images(indices)):
            if image.shape != self.shape[1:]:
                raise InputError(
                    f"A transform gives {self.source.names[indices[row]]} the shape {image.shape}, where "
                    f"{self.shape[1:]} is needed. Give image_size, or end transform and train_transform at one size."
                )
            batch[row] = image
        return batch

    def images(self, indices: NDArray[np.int64]) -> Iterator[NDArray[np.float32]]:
        """Yield the transformed images at `indices`."""
        data = self.source.data
        if isinstance(data, ImageFiles):
            images = (torch.from_numpy(image) for image in data.images(indices))
        else:
            images = (self.source[index][0] for index in indices)
        if self.epoch is None:
            yield from map(self._apply, images)
            return
        with isolate_rng(include_cuda=False):
            for index, image in zip(indices, images, strict=True):
                seed = int(np.random.SeedSequence([self.seed, 4, self.epoch + 1, index]).generate_state(1)[0])
                torch.default_generator.manual_seed(seed)
                random.seed(seed)
                np.random.seed(seed)  # noqa: NPY002  A transform of the user's may draw from it.
                yield self._apply(image)

    def _apply(self, image: Tensor) -> NDArray[np.float32]:
        result = self.transform(image)
        if not isinstance(result, Tensor) or result.ndim != 3:
            found = f"shape {tuple(result.shape)}" if isinstance(result, Tensor) else type(result).__name__
            raise InputError(f"A transform must return a tensor of shape (channels, height, width), not {found}.")
        return (result / 255 if result.dtype == torch.uint8 else result).detach().float().numpy()


class TrainingImages(Samples):
    """Samples under the training transform. A `Draw` repeats an epoch's images; any other index gives new ones."""

    @classmethod
    def of(cls, samples: Samples, transform: Transform, seed: int) -> Self:
        """Return `samples` with `transform` in place of the one that they have, if any."""
        source = samples.data.source if isinstance(samples.data, Transformed) else _whole(samples)
        data = Transformed(source, transform, samples.data.shape, seed, epoch=None)
        return cls(**vars(dataclasses.replace(samples, data=data, divisor=1.0)))

    def __getitem__(self, index: int | slice | NDArray[np.int64] | Draw) -> tuple[Tensor, ...]:
        if isinstance(index, Draw):
            return dataclasses.replace(self, data=dataclasses.replace(self.data, epoch=index.epoch))[index.indices]
        return super().__getitem__(index)


def transformed(source: Source, transform: Transform, seed: int) -> Source:
    """Return `source` with `transform` applied to every image, always with the same random draws."""
    probe = Transformed(_whole(source.samples), transform, (), seed)
    first = list(probe.images(source.samples.indices[:_PROBED]))
    shape = first[0].shape
    unit_pixels = source.schema.unit_pixels and all(-1e-6 <= image.min() <= image.max() <= 1 + 1e-6 for image in first)

    def change(samples: Samples) -> Samples:
        data = Transformed(_whole(samples), transform, (samples.data.shape[0], *shape), seed)
        return dataclasses.replace(samples, data=data, divisor=1.0)

    return source.changed(change, shape=shape, unit_pixels=unit_pixels, feature_names=())


def _whole(samples: Samples) -> Samples:
    return Samples(samples.data, ids=samples.ids, divisor=samples.divisor)
