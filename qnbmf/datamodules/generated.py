"""What datamodules of random data share."""

from typing import Any

from qnbmf.datamodules.base import DataModule


class GeneratedDataModule(DataModule):
    """Data that is drawn from the seed. A checkpoint brings back its seed, and with it the data."""

    def generate(self) -> None:
        """Draw the data from `self.seed`."""
        raise NotImplementedError

    def restore(self, state: dict[str, Any]) -> bool:
        other_seed = self.seed != state["seed"]
        changed = super().restore(state)
        if other_seed:
            self.generate()
        return changed or other_seed
