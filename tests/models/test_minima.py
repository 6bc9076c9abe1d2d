"""Starts, the search, reseeding and the penalty on active parts."""

import itertools
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from lightning.pytorch.callbacks import LambdaCallback
from sklearn.datasets import load_digits

from qnbmf.annealers import AutoAnnealer
from qnbmf.core import Objective, coding
from qnbmf.core.reseeding import reseed
from qnbmf.core.topk import TopK
from qnbmf.datamodules import ArrayDataModule, PlantedDataModule
from qnbmf.errors import InputError
from qnbmf.models import NBMF
from qnbmf.training import Trainer, silent_trainer

DIGITS = load_digits().data[:60]
SEARCH = {"rank": 12, "steps": 30, "search_epochs": 4, "restarts": 2}


def errors(model, epochs, data=DIGITS, **settings):
    """Fit, and return each epoch's training error."""
    seen = []
    watch = LambdaCallback(on_train_batch_end=lambda *_: seen.append(model.metrics.compute().get("relative_error")))
    silent_trainer(max_epochs=epochs, callbacks=watch).fit(model, ArrayDataModule(data, **settings))
    return [error for error in seen if error is not None]


def test_planted_factors_come_back_exactly_for_nine_seeds_in_ten():
    recovered = 0
    for seed in range(10):
        data = PlantedDataModule(500, 50, 8, seed=seed)
        silent_trainer(max_epochs=3).fit(model := NBMF(8, seed=seed), data)
        parts = model.parts.numpy() * model.scaler.unit
        order = np.linalg.norm(data.basis[:, None] - parts, axis=2).argmin(axis=1)
        same_codes = np.array_equal(model(torch.tensor(data.data))["codes"][:, order], data.codes)
        recovered += same_codes and np.allclose(parts[order], data.basis, atol=2e-3)
    assert recovered >= 9


def test_a_search_ends_lower_than_plain_alternation():
    plain, searched = (errors(NBMF(12, steps=40, search_epochs=epochs), 30)[-1] for epochs in (0, 30))
    assert searched < 0.98 * plain


@pytest.mark.parametrize("seed", range(4))
def test_restarts_end_with_the_best_round(seed):
    seen = errors(NBMF(**SEARCH | {"steps": 100}, seed=seed), 12)
    assert seen[3] != seen[7]
    assert seen[-1] <= min(seen[3], seen[7], seen[10]) + 1e-4


def test_a_search_resumes_exactly_and_ignores_the_batch_size():
    errors(whole := NBMF(**SEARCH), 12)
    errors(batched := NBMF(**SEARCH), 12, batch_size=7)
    stop = LambdaCallback(
        on_train_epoch_end=lambda trainer, _: setattr(trainer, "should_stop", trainer.global_step == 6)
    )
    (stopped := Trainer(max_epochs=12, callbacks=stop, logger=False)).fit(NBMF(**SEARCH), ArrayDataModule(DIGITS))
    assert stopped.global_step == 6
    path = stopped.checkpoint_callback.path
    silent_trainer(max_epochs=12).fit(resumed := NBMF(**SEARCH), ArrayDataModule(DIGITS), ckpt_path=path)
    assert torch.equal(resumed.basis, whole.basis)
    torch.testing.assert_close(batched.basis, whole.basis)


@given(st.integers(0, 1000), st.floats(0, 2))
def test_codes_minimise_the_error_plus_the_penalty(seed, sparsity):
    rng = np.random.default_rng(seed)
    basis, rows = rng.random((6, 5)), 3 * rng.random((4, 5))
    found = coding.solve(torch.tensor(rows), torch.tensor(basis), None, Objective(sparsity=sparsity), AutoAnnealer())
    codes, squared = found.codes.numpy(), found.errors.numpy()
    every = np.array(list(itertools.product((0, 1), repeat=6)))
    best = (((rows[:, None] - every @ basis) ** 2).sum(axis=2) + sparsity * every.sum(axis=1)).min(axis=1)
    np.testing.assert_allclose(squared, ((rows - codes @ basis) ** 2).sum(axis=1), atol=1e-4)
    np.testing.assert_allclose(squared + sparsity * codes.sum(axis=1), best, atol=1e-4)


def test_the_penalty_gives_sparser_codes():
    used = []
    for sparsity in (0, 0.5):
        errors(model := NBMF(12, steps=30, sparsity=sparsity), 5)
        used.append(model(torch.tensor(DIGITS))["codes"].float().mean())
    assert used[1] < 0.8 * used[0]


@pytest.mark.parametrize("start", ["rotation", "samples", "random", "random_parts"])
@pytest.mark.parametrize("data", [np.zeros((4, 3)), np.ones((1, 5)), np.arange(6.0)[:, None]], ids=["0", "row", "col"])
def test_every_start_copes_with_more_parts_than_the_data_has(start, data):
    errors(model := NBMF(7, start=start, search_epochs=3), 4, data)
    assert (model.reconstruct(torch.tensor(data)) - torch.tensor(data)).abs().max() <= 0.15 * data.max() + 1e-3


def test_a_weak_part_gives_way_only_to_a_better_one():
    for lack, renewed in [(0.1, []), (0.5, [1])]:
        basis, worst = torch.tensor([[1.0, 0, 0], [0, 0.1, 0]]), TopK(2)
        worst.add(torch.ones(1), torch.tensor([[1, 0, lack]]), torch.tensor([[1, 0]]))
        assert (
            reseed(basis, None, torch.tensor([[9.0, 1], [1, 2]]), worst, (0, math.inf), weak=True)
            .nonzero()[:, 0]
            .tolist()
            == renewed
        )
    assert basis[1].tolist() == [0, 0, 0.5]


@given(st.lists(st.integers(0, 5), min_size=1, max_size=30), st.integers(1, 8), st.integers(1, 8))
def test_the_top_k_is_the_top_of_a_stable_sort(keys, count, size):
    top = TopK(count)
    for indices in torch.arange(len(keys)).split(size):
        top.add(torch.tensor(keys)[indices], indices)
    assert top.all_gather()[0].tolist() == sorted(range(len(keys)), key=lambda i: -keys[i])[:count]


@pytest.mark.parametrize("settings", [{"restarts": 1}, {"start": "svd"}, {"sparsity": -1}, {"noise": -1}], ids=str)
def test_a_bad_setting_is_named(settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        NBMF(**settings)
