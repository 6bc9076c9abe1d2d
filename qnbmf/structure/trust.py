"""A verdict on each part, from three tests."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from qnbmf.qubo import Floats
from qnbmf.structure.edges import DEEP
from qnbmf.structure.stability import STABLE
from qnbmf.structure.support import Support

TRUSTED, UNSTABLE, NO_EDGE = "trusted", "unstable group", "no clear edge"
CHANCE, TOO_FEW, UNUSED, EVERYWHERE = "no better than chance", "too few rows to tell", "unused", "in every row"
MEANINGS = {
    TRUSTED: "A distinct group: few rows lie between it and the rest, and other fits find it again.",
    UNSTABLE: "A distinct group in this fit, but other fits give it other members.",
    NO_EDGE: "A real pattern, but a matter of degree: the line between rows with and without it is arbitrary.",
    CHANCE: "Its columns go together no more than they would if each column were shuffled.",
    TOO_FEW: "Too few rows have it, or lack it, to tell whether it is a distinct group.",
    UNUSED: "No row has it.",
    EVERYWHERE: "Every row has it, so it shows what all rows have in common.",
}

_FEWEST_ROWS, _FEWEST_ON_A_SIDE = 50, 10


@dataclass(frozen=True)
class Trust:
    """How far each part of a fit can be trusted.

    Attributes:
        stability: From 0 to 1: the mean Jaccard index of a part's samples with those of its partner in each refit.
        support: How strongly each part's columns go together.
        valleys: The depth of the valley between each part's samples and the others.
        sizes: The number of the samples that have each part.
        samples: The number of samples that were looked at.
        refits: The number of refits.
        is_whole: Whether those samples are all that there are.
    """

    stability: Floats
    support: Support
    valleys: Floats
    sizes: NDArray[np.int64]
    samples: int
    refits: int
    is_whole: bool

    @property
    def supported(self) -> NDArray[np.bool_]:
        """Whether each part is better than chance.

        Its columns must rise and fall together, or else it must be a distinct group whose marker is related to others.
        """
        is_real = (self.support.scores > self.support.threshold) | ((self.valleys > DEEP) & self.support.is_related)
        return is_real & (self.sizes > 1) & (self.sizes < self.samples)

    @property
    def verdicts(self) -> list[str]:
        """A few words on each part, which are keys of `MEANINGS`."""
        return list(map(self._verdict, self.supported, self.valleys, self.stability, self.sizes))

    def _verdict(self, is_supported: bool, valley: float, stability: float, size: int) -> str:
        if self.is_whole and size in (0, self.samples):
            return EVERYWHERE if size else UNUSED
        if min(size, self.samples - size) < _FEWEST_ON_A_SIDE or self.samples < _FEWEST_ROWS:
            return TOO_FEW
        if not is_supported:
            return CHANCE
        if valley <= DEEP:
            return NO_EDGE
        return TRUSTED if stability >= STABLE else UNSTABLE
