"""What all datamodules share: splits, folds, transforms and loaders."""

import copy
import dataclasses
from collections.abc import Iterator
from typing import Any, ClassVar, Self

import numpy as np
from lightning.pytorch import LightningDataModule
from lightning.pytorch.trainer.states import TrainerStatus
from torch.utils.data import DataLoader

from qnbmf.datamodules import limits
from qnbmf.datamodules.augmentation import Augmented
from qnbmf.datamodules.bad_cells import check_source
from qnbmf.datamodules.batching import Batches, Loader, OrderedBatches, Passes
from qnbmf.datamodules.duplicates import with_copies_grouped
from qnbmf.datamodules.image_files import ImageFiles
from qnbmf.datamodules.matching import matched
from qnbmf.datamodules.samples import NewCategories, Samples, Source
from qnbmf.datamodules.splitting import count_of, take, take_fold
from qnbmf.datamodules.transforms import TrainingImages, as_transform, transformed
from qnbmf.datamodules.wording import listed
from qnbmf.errors import InputError, check_at_least
from qnbmf.schema import Schema, resolve_seed

_SHUFFLED_BATCH = 32
_STATE_FORMAT = 2  # In format 1, which states none, splits took no notice of identical images.


class DataModule(LightningDataModule):
    """The base class of every datamodule. It splits the data and makes the loaders, and a subclass implements `read`.

    A batch is `(samples, labels)`, or `(samples,)` if the data has no labels. The training, validation and test splits
    never overlap, and each has the classes in the same proportions. Their sizes are given as a number of samples, such
    as 300, or as a fraction, such as 0.2.

    Args:
        train_size: The size of the training split. By default, it has all samples that the other two leave.
        val_size: The size of the validation split. It is drawn from the data's own validation split if there is one,
            and else from the training data.
        test_size: The size of the test split. It is drawn from the data's own test split if there is one, and else
            from the training data.
        batch_size: The number of samples in a batch. By default, a model that trains by gradients gets 32 shuffled
            samples, and a factorization gets large batches in order.
        seed: Decides the splits, the shuffling and the random transforms. By default, it is the seed that was given to
            Lightning's `seed_everything`, or else 0.
        num_workers: The number of processes that load batches. Data that is in memory and has no transforms is
            fastest with 0.
        augment: The number of slightly distorted copies to add after each training image.
        transform: A torchvision transform, or a list of them, to apply to every image. It gets a float tensor of shape
            (channels, height, width), or a PIL image if it contains `ToTensor`.
        train_transform: A transform for the training images, in place of `transform`. It is drawn afresh each epoch.
        folds: For cross-validation, the number of folds into which the samples outside the test split are cut.
        fold: The fold that serves as the validation split, counted from 0.

    Attributes:
        schema: After `setup`, the shape of a sample and the names of the features and classes.
        splits: After `setup`, the data sets "train", "val", "test" and "predict".
        notes: After `setup`, sentences that say what was assumed, what was dropped, and why.
    """

    # The fractions that go to validation and test when no size is given and the data has no such split.
    default_fractions: ClassVar[tuple[float, float]] = (0.0, 0.0)

    schema: Schema
    splits: dict[str, Samples]

    def __init__(
        self,
        train_size: int | float | None = None,
        val_size: int | float | None = None,
        test_size: int | float | None = None,
        batch_size: int | None = None,
        seed: int | None = None,
        num_workers: int = 0,
        augment: int = 0,
        transform: Any = None,  # Any, so that a config cannot name a class to import.
        train_transform: Any = None,
        folds: int | None = None,
        fold: int = 0,
    ) -> None:
        super().__init__()
        self.train_size, self.val_size, self.test_size = train_size, val_size, test_size
        self.batch_size, self.seed, self.num_workers = batch_size, resolve_seed(seed), num_workers
        self.augment, self.transform, self.train_transform = augment, transform, train_transform
        self.folds, self.fold = folds, fold
        check_at_least(1, batch_size=batch_size)
        check_at_least(0, seed=self.seed, num_workers=num_workers, augment=augment)
        self.notes: list[str] = []
        self.groups_copies = True
        self._source: Source | None = None
        self._read_for: Schema | None = None
        self._passes = Passes()

    def read(self, trained: Schema | None) -> Source:
        """Read the data. `trained` is the schema of a trained model, if any, which the data must then match."""
        raise NotImplementedError

    @property
    def origin(self) -> str:
        """What an error calls the data."""
        return "The data"

    @property
    def class_names(self) -> tuple[str, ...]:
        """Label i means `class_names[i]`. Empty without labels."""
        self.setup()
        return self.schema.class_names

    @property
    def new_categories(self) -> tuple[NewCategories, ...]:
        """Once a table has been read for a trained model, an entry for each column with values that are new to it."""
        return () if self._source is None else self._source.new_categories

    def setup(self, stage: str | None = None) -> None:
        """Read the data and split it, whatever the `stage`. It is read again only for another trained model."""
        trained = getattr(self._module, "schema", None)
        trained = trained if isinstance(trained, Schema) else None
        is_read = self._source is not None
        if not is_read or (
            self._module is not None and _form(trained) not in map(_form, (self._read_for, self.schema))
        ):
            self._read_and_split(trained)
        if stage and hasattr(self._module, "sums_over_epoch"):  # One of our models.
            limits.check(self.schema.features, limits.FEATURES, self.origin, "features", "Choose smaller images.")

    def _read_and_split(self, trained: Schema | None) -> None:
        self._source, self.notes = None, []
        # A trained model's schema describes images after the transform.
        source = self.read(trained if self.transform is None else None)
        check_source(source, self.origin, training=trained is None)
        if self.transform is not None:
            _require_whole_images(source.schema, "transform")
            source = matched(source, trained, self.notes)
        self._split(source)
        self._source, self._read_for = source, trained

    def _split(self, source: Source) -> None:
        """Set `splits` and `schema`."""
        self._check_folds()
        notes: list[str] = []
        draws_splits = self.folds or self.val_size or self.test_size or any(self.default_fractions)
        if (
            self.groups_copies
            and source.schema.is_image
            and (draws_splits or isinstance(source.samples.data, ImageFiles))
        ):
            source = dataclasses.replace(source, samples=with_copies_grouped(source.samples, notes))
        if transform := as_transform(self.transform):
            source = transformed(source, transform, self.seed)
        test, rest = self._held_out("test", source.test, source.samples, len(source.samples))
        if self.folds:
            notes += _fold_notes(source, rest, self.folds)
            val, rest = take_fold(rest, self.folds, self.fold, self._generator("val"))
        else:
            val, rest = self._held_out("val", source.val, rest, len(source.samples))
        count = len(rest) if self.train_size is None else count_of(self.train_size, len(source.samples), "train_size")
        train, _ = take(rest, count, self._generator("train"), "train_size")
        predict = source.samples if source.test is None else test
        self.schema, self.splits = source.schema, {"test": test, "val": val, "train": train, "predict": predict}
        self.notes = self.notes + [note for note in notes if note not in self.notes]

    def shrink_training_split(self, count: int) -> None:
        """Set `train_size` to `count` after `setup`, and draw the training split again. The other splits stay."""
        assert self._source is not None
        self.train_size, splits = count, self.splits
        self._split(self._source)
        self.splits = splits | {"train": self.splits["train"]}

    def _generator(self, split: str) -> np.random.Generator:
        return np.random.default_rng([self.seed, ["test", "val", "train"].index(split)])

    def _held_out(self, split: str, own: Samples | None, rest: Samples, total: int) -> tuple[Samples, Samples]:
        """Return the "val" or "test" split, from the data's `own` or else from the `rest`, and the new rest."""
        option, rng = f"{split}_size", self._generator(split)
        size = getattr(self, option)
        if own is not None:
            return take(own, count_of(1.0 if size is None else size, len(own), option), rng, option)[0], rest
        default = self.default_fractions[["val", "test"].index(split)]
        return take(rest, count_of(default if size is None else size, total, option), rng, option)

    def _check_folds(self) -> None:
        check_at_least(2, folds=self.folds)
        if not 0 <= self.fold < (self.folds or 1):
            raise InputError(f"fold must be from 0 to folds − 1, and is {self.fold} with folds={self.folds}.")
        if self.folds and self.val_size:
            raise InputError("With folds, one fold is the validation split. Leave out val_size.")

    def k_fold(self, folds: int = 5) -> Iterator[Self]:
        """Yield a datamodule for each of `folds` folds, with that fold for validation. The data is read once."""
        check_at_least(2, folds=folds)
        self.setup()
        assert self._source is not None
        for fold in range(folds):
            one = copy.copy(self)
            one.trainer, one.folds, one.fold, one._passes = None, folds, fold, Passes()
            one._split(self._source)
            yield one

    def state_dict(self) -> dict[str, Any]:
        state = {"format": _STATE_FORMAT if self.groups_copies else 1, "seed": self.seed}
        return state | ({"folds": self.folds, "fold": self.fold} if self.folds else {})

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restore the splits that a checkpoint's `state_dict` records, so that no training sample ends up in a test."""
        splitting = self.seed, self.folds, self.fold
        must_read = self.restore(state_dict)
        if self._source is not None and must_read:
            self._read_and_split(self._read_for)
        elif self._source is not None and splitting != (self.seed, self.folds, self.fold):
            self._split(self._source)

    def restore(self, state: dict[str, Any]) -> bool:
        """Take over the settings in a checkpoint's `state`. Return whether the data must then be read again."""
        self.seed = state["seed"]
        if self.folds and "folds" in state:
            self.folds, self.fold = state["folds"], state["fold"]
        grouped, self.groups_copies = self.groups_copies, state.get("format", 1) > 1
        return grouped != self.groups_copies and self._source is not None and self._source.schema.is_image

    @property
    def _module(self) -> Any:
        return self.trainer and self.trainer.lightning_module

    def training_set(self) -> Samples | Augmented:
        """Return what the training loader yields: the training split, with `train_transform` or `augment`'s copies."""
        self.setup()
        samples = self.splits["train"].suited_to(self._module)
        if transform := as_transform(self.train_transform):
            if self.augment:
                raise InputError("augment and train_transform both distort the training images. Give only one.")
            _require_whole_images(self.schema, "train_transform")
            return TrainingImages.of(samples, transform, self.seed)
        if self.augment:
            _require_whole_images(self.schema, "augment")
            return Augmented(samples, self.augment + 1, self.seed)
        return samples

    def _loader(self, split: str) -> DataLoader[Any]:
        self.setup()
        own = self.splits[split].suited_to(self._module)
        samples = self.training_set() if split == "train" else own
        if not len(samples):
            raise InputError(f"The {split} set is empty. Give {split}_size a number of samples, or a fraction.")
        shuffle = split == "train" and not getattr(self._module, "sums_over_epoch", False)
        size = self.batch_size or (_SHUFFLED_BATCH if shuffle else own.large_batch)
        process = (self.trainer.global_rank, self.trainer.world_size) if self.trainer else (0, 1)
        is_driven = self.trainer is not None and self.trainer.state.status == TrainerStatus.RUNNING
        passes = self._passes if split == "train" and not is_driven else None
        kind = Batches if shuffle else OrderedBatches
        batches = kind(samples, size, self.seed, process, isinstance(samples, TrainingImages), passes)
        return Loader(samples, batches, num_workers=self.num_workers)

    def train_dataloader(self) -> DataLoader[Any]:
        """Yield the training set. Outside a Trainer, each pass has a new order and new random transforms."""
        return self._loader("train")

    def val_dataloader(self) -> DataLoader[Any] | list[DataLoader[Any]]:
        if self.trainer and self.trainer.state.fn == "fit" and not len(self.splits["val"]):
            return []
        return self._loader("val")

    def test_dataloader(self) -> DataLoader[Any]:
        return self._loader("test")

    def predict_dataloader(self) -> DataLoader[Any]:
        """Yield the data's own test split if it has one, else all of it."""
        return self._loader("predict")


def _form(schema: Schema | None) -> Schema | None:
    """Return what data must agree on with a model. Either may have missing cells where the other has none."""
    return schema and dataclasses.replace(schema, has_missing=False)


def _require_whole_images(schema: Schema, option: str) -> None:
    if not schema.is_image or schema.has_missing:
        raise InputError(f"{option} changes whole images, and this is a table or has missing cells. Leave it out.")


def _fold_notes(source: Source, folded: Samples, folds: int) -> list[str]:
    notes = [] if source.val is None else ["The folds replace the data's own validation split, which is not used."]
    if folded.labels is not None:
        counts = np.bincount(folded.labels[folded.indices])
        if rare := [source.schema.class_names[i] for i in np.flatnonzero((counts > 0) & (counts < folds))]:
            notes.append(f"Some folds lack a class that has fewer than {folds} samples: {listed(rare)}.")
    return notes
