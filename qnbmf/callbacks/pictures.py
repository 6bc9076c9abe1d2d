"""Pictures for TensorBoard."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import TensorBoardLogger
from torch import Tensor
from torch.nn import functional

from qnbmf import distributed
from qnbmf.errors import check_at_least
from qnbmf.integration.batches import is_last_epoch, unpack
from qnbmf.models.factorization import Factorization

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Figures = Iterator[tuple[str, "Figure"]]


class Pictures(Callback):
    """Sends figures to TensorBoard. A subclass implements `draw`, and yields nothing for a model that it does not suit.

    Args:
        every: Draw after every so many epochs, as well as after the last.
    """

    def __init__(self, every: int | None = None) -> None:
        check_at_least(1, every=every)
        self.every = every

    def draw(self, model: Any) -> Figures:
        """Yield each figure of `model` with its tag. Every process calls this."""
        raise NotImplementedError

    def is_due(self, trainer: Trainer) -> bool:
        """Whether the present epoch of `trainer` ends with pictures."""
        due = is_last_epoch(trainer) or (self.every is not None and (trainer.current_epoch + 1) % self.every == 0)
        return due and any(isinstance(logger, TensorBoardLogger) for logger in trainer.loggers)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.is_due(trainer) or trainer.should_stop:
            boards = [logger for logger in trainer.loggers if isinstance(logger, TensorBoardLogger)]
            for tag, figure in self.draw(pl_module) if boards else ():
                for board in boards:
                    board.experiment.add_figure(tag, figure, trainer.current_epoch)


class PartPictures(Pictures):
    """Draws the parts, and a classifier's weight on each class for each part."""

    def draw(self, model: Any) -> Figures:
        if isinstance(model, Factorization):
            from qnbmf.report import figures  # matplotlib takes half a second to import.

            yield "parts", figures.parts_figure(model.parts.cpu(), model.part_schema)
            if (weights := model.class_weights) is not None:
                title = "Weight of each part on each class"
                yield "class_weights", figures.table_figure(weights.T.cpu(), model.schema.class_names, "class", title)


class ReconstructionPictures(Pictures):
    """Draws the first training images beside their reconstructions, with the parts that they use framed.

    Args:
        count: The number of images.
    """

    def __init__(self, count: int = 4, every: int | None = None) -> None:
        super().__init__(every)
        check_at_least(1, count=count)
        self.count = count
        self._seen: tuple[Tensor, Tensor] | None = None

    def on_train_batch_end(self, trainer: Trainer, model: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        if batch_idx == 0 and isinstance(model, Factorization) and model.schema.is_image and "codes" in outputs:
            self._seen = unpack(batch)[0][: self.count].clone(), outputs["codes"][: self.count].clone()

    def draw(self, model: Any) -> Figures:
        if self._seen is not None and len(self._seen[0]):
            from qnbmf.report.figures import reconstructions_figure

            samples, codes = self._seen
            shown = (samples, model.reconstruct(samples, {"codes": codes}), codes, model.parts)
            samples, decoded, codes, parts = (values.cpu() for values in shown)
            yield "reconstructions", reconstructions_figure(samples, decoded, codes, parts, model.schema)


class UsagePictures(Pictures):
    """Draws the fraction of each class's training samples that use each part."""

    def __init__(self, every: int | None = None) -> None:
        super().__init__(every)
        self._uses: Tensor | None = None  # Shape (classes, rank + 1); the last column counts the samples.

    def on_train_batch_end(self, trainer: Trainer, model: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        labels = unpack(batch)[1]
        if isinstance(model, Factorization) and "codes" in outputs and labels is not None and model.schema.classes:
            used = functional.pad((outputs["codes"] > 0).float(), (0, 1), value=1)
            if batch_idx == 0 or self._uses is None:
                self._uses = torch.zeros(model.schema.classes, used.shape[1], device=used.device)
            self._uses.index_add_(0, labels, used)

    def draw(self, model: Any) -> Figures:
        if self._uses is not None:
            from qnbmf.report.figures import table_figure

            uses = distributed.all_reduce(self._uses).cpu()
            fractions, title = uses[:, :-1] / uses[:, -1:].clamp_min(1), "Fraction of each class that uses each part"
            yield "usage_by_class", table_figure(fractions, model.schema.class_names, "class", title)
