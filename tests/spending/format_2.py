"""The purchases in answers-v2.sqlite, which qnbmf 0.2 wrote by making them: those of format 1, and some more."""

import numpy as np
from dwave.system import EmbeddingComposite

from qnbmf.annealers import DimodAnnealer, DWaveAnnealer
from tests.spending import format_1
from tests.spending.format_1 import answered, mock

PURCHASES = format_1.PURCHASES | {
    "labelled": lambda **settings: answered(DWaveAnnealer(mock(), parameters={"label": "mine"}, **settings)),
    "transforms": lambda **settings: answered(
        DWaveAnnealer(mock(), spin_reversal_transforms=2, parameters={"flux_biases": np.zeros(144)}, **settings)
    ),
    "composite": lambda **settings: answered(
        DimodAnnealer(EmbeddingComposite(mock()), 2, {"label": "mine", "chain_strength": 2.0}, paid=True, **settings)
    ),
}
