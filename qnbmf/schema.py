"""What a data set looks like: all that a model needs to size itself."""

import math
import os
from collections import Counter
from dataclasses import dataclass

CHANNELS = (1, 3, 4)  # Of a grey, an RGB and an RGBA image.
WIDE = 32  # From so many columns on, a table is wide.


@dataclass(frozen=True)
class Schema:
    """The form of one sample. Datamodules state it, and checkpoints keep it.

    Attributes:
        shape: (features,) for a table, (channels, height, width) for an image.
        class_names: Label i means `class_names[i]`. Empty without labels.
        feature_names: One for each feature, or empty.
        has_missing: Whether NaN marks a missing cell. Otherwise NaN is an error.
        unit_pixels: Whether the samples are images whose pixels run from 0 to 1.
    """

    shape: tuple[int, ...]
    class_names: tuple[str, ...] = ()
    feature_names: tuple[str, ...] = ()
    has_missing: bool = False
    unit_pixels: bool = False

    @property
    def features(self) -> int:
        """The number of values in one sample."""
        return math.prod(self.shape)

    @property
    def columns(self) -> int:
        """The number of a table's columns. The features of one category, called "column=value", count as one."""
        return len({name.partition("=")[0] for name in self.feature_names}) or self.features

    @property
    def column_features(self) -> dict[str, list[int]]:
        """The indices of each column's features, by its name. A category has a feature for each of its values."""
        names = self.feature_names or [f"feature_{feature}" for feature in range(self.features)]
        sizes = Counter(name.partition("=")[0] for name in names if "=" in name)
        columns: dict[str, list[int]] = {}
        for feature, name in enumerate(names):
            column, is_category, _ = name.partition("=")
            columns.setdefault(column if is_category and sizes[column] > 1 else name, []).append(feature)
        return columns

    @property
    def classes(self) -> int:
        """The number of classes."""
        return len(self.class_names)

    @property
    def is_image(self) -> bool:
        """Whether a sample is an image."""
        return len(self.shape) == 3


def resolve_seed(seed: int | None) -> int:
    """Return `seed`, else the one given to Lightning's `seed_everything`, else 0."""
    return int(os.environ.get("PL_GLOBAL_SEED", 0) if seed is None else seed)


def large_batch(cells: float) -> int:
    """Return the number of samples, of so many `cells` each, in a batch that keeps all threads busy."""
    return min(2**14, max(1, int(2**23 / max(1, cells))))
