"""What a trained factorization can explain. A report asks for this, and never for the model's type."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor


@dataclass(frozen=True)
class Explains:
    """The explanations that a model offers.

    Attributes:
        samples: Whether a code is one bit for each part, and reconstructs the whole sample. Otherwise it holds the
            fraction of the sample's patches that use each part.
        decisions: Among what the model's `explain` divides the margin of a decision, if it does.
        class_weights: How much each part speaks for each class, shape (parts, classes), if it classifies.
        groups: Whether the codes are found in another space, and the parts are the least-squares fit to those codes.
        exclusive: Whether each sample has exactly one part, unless it is empty.
        counts: Whether the features count things, so that a part is told by what it holds and not by what it lacks.
        noisy_epochs: The first epochs, steps on subsets included, that search with noise. The error may rise in them.
    """

    samples: bool = True
    decisions: Literal["by_feature", "by_part"] | None = None
    class_weights: Tensor | None = None
    groups: bool = False
    exclusive: bool = False
    counts: bool = False
    noisy_epochs: int = 0


def contest(logits: Tensor, rivals: Tensor | None = None) -> tuple[Tensor, Tensor, Tensor]:
    """Return each sample's likeliest class, its rival, and the margin between their `logits`.

    The rival is the runner-up, unless `rivals` names another class than the likeliest.
    """
    predicted, rival = logits.topk(2, dim=1).indices.T
    if rivals is not None:
        rival = torch.where(rivals.to(rival) == predicted, rival, rivals.to(rival))
    each = torch.arange(len(logits), device=logits.device)
    return predicted, rival, logits[each, predicted] - logits[each, rival]
