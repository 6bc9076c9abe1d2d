"""The kernel that takes PatchNBMF from pixels to pooled codes."""

import pytest
import torch

from qnbmf.annealers import GreedyAnnealer
from qnbmf.datamodules import ArrayDataModule
from qnbmf.models import PatchNBMF
from qnbmf.training import quiet, silent_trainer


@pytest.mark.parametrize(
    ("shape", "settings"),
    [
        ((1, 20, 24), {"rank": 19}),
        ((3, 9, 9), {"rank": 8, "patch_size": 3, "cells": 3, "annealer": GreedyAnnealer(4)}),
        ((1, 40, 40), {"rank": 9, "patch_size": 3, "offset": True, "prior": 0.49, "column_weights": [1.0, 3.0] * 9}),
    ],
)
def test_it_answers_as_calls_of_the_annealer_do(shape, settings):
    images = torch.rand(12, *shape, generator=torch.Generator().manual_seed(0))
    images[:, :, :8] = 0.5  # Blank patches.
    model = PatchNBMF(patches_per_epoch=500, steps=10, **settings)
    with quiet():
        silent_trainer(max_epochs=1).fit(model, ArrayDataModule(images.numpy(), torch.arange(12).numpy() % 2))
    quick, annealer = model(images), model.annealer
    model.annealer = lambda batch: annealer(batch)
    plain = model(images)
    assert plain["codes"].mean() > 0.01
    torch.testing.assert_close(quick, plain, atol=1e-4, rtol=0)
