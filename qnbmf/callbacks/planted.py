"""Pictures of training on planted data."""

from typing import Any

from lightning.pytorch import Trainer

from qnbmf.callbacks.pictures import Figures, Pictures
from qnbmf.models.factorization import Factorization

_SAMPLES = 50


class FactorPictures(Pictures):
    """Draws the basis and the codes after epochs 1, 3, 9 and so on and after the last, beside the true ones.

    It needs a datamodule that holds its true `codes` and `basis`, as `PlantedDataModule` does.
    """

    def __init__(self, every: int | None = None) -> None:
        super().__init__(every)
        self._codes: Any = None
        self._epoch = 0
        self._by_epoch: dict[int, Any] = {}

    def on_train_batch_end(self, trainer: Trainer, model: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        if (
            batch_idx == 0
            and isinstance(model, Factorization)
            and hasattr(getattr(trainer, "datamodule", None), "basis")
        ):
            self._codes = outputs["codes"][:_SAMPLES].double().cpu().numpy()

    def on_train_epoch_end(self, trainer: Trainer, pl_module: Any) -> None:
        self._epoch = trainer.current_epoch + 1
        if self._codes is not None and self._epoch == 3 ** len(self._by_epoch):
            self._by_epoch[self._epoch] = self._factors(pl_module)
        super().on_train_epoch_end(trainer, pl_module)

    def _factors(self, model: Any) -> tuple[Any, Any]:
        return self._codes, model.parts.double().cpu().numpy() * model.scaler.unit

    def draw(self, model: Any) -> Figures:
        if self._codes is not None:
            from qnbmf.report.planted import factors_figure

            data = model.trainer.datamodule
            truth = data.codes[data.splits["train"].indices[: len(self._codes)]], data.basis
            yield "factors", factors_figure(self._by_epoch | {self._epoch: self._factors(model)}, truth)
