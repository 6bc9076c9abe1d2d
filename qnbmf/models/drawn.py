"""What the models share that give a code to each patch of an image."""

from abc import abstractmethod

from torch import Tensor

from qnbmf.errors import InputError
from qnbmf.models.base import Outputs
from qnbmf.models.calibrated import CalibratedNBMF


class DrawnNBMF(CalibratedNBMF):
    """Learns its parts from a draw of the images' patches, without labels, and reconstructs no whole image."""

    takes_missing = False

    @property
    @abstractmethod
    def _draw_size(self) -> int:
        """The number of patches that an epoch draws from the images of all processes."""

    def _drawn_before(self, index: int) -> int:
        """Return the number of patches that an epoch draws from the images before `index`. All give about as many."""
        return -(-index * self._draw_size // max(1, self.training_data.total))

    def learn(self, rows: Tensor, labels: Tensor | None, first: int) -> Outputs:
        super().learn(rows, labels, first)
        return {}  # The codes are those of patches, and not of the batch's samples.

    def decode(self, outputs: Outputs) -> None:
        return None

    def _no_read_out(self) -> InputError:
        return InputError(
            f"This {type(self).__name__} was saved before its last epoch, and has no read-out yet. Let it finish: "
            "qnbmf fit --config CONFIG --ckpt_path CHECKPOINT, with max_epochs above the epochs that it has had."
        )
