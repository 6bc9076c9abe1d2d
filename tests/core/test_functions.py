"""`encode` and `factorize`, online learning, and the limits on memory."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import torch
from scipy import sparse
from sklearn.datasets import load_digits

from qnbmf.annealers import GreedyAnnealer
from qnbmf.core import L1Penalty, encode, factorize
from qnbmf.datamodules import ArrayDataModule
from qnbmf.errors import InputError
from qnbmf.estimators import BinaryFactorizer
from qnbmf.models import NBMF
from qnbmf.optim import CoordinateDescent, ProjectedGradient
from qnbmf.qubo import Solution
from qnbmf.testing import all_codes
from qnbmf.training import Trainer, silent_trainer

DIGITS = load_digits().data.astype(np.float32)
GAPPED = np.where(np.random.default_rng(0).random((200, 64)) < 0.2, np.nan, DIGITS[:200]).astype(np.float32)
ALL_OPTIONS = {
    "signed": True,
    "offset": True,
    "prior": 0.45,
    "column_weights": np.linspace(0.5, 2, 64).tolist(),
    "penalty": L1Penalty(0.1),
}


def relative_error(samples, codes, basis, offset=0):
    return np.linalg.norm(samples - codes @ basis - offset) / np.linalg.norm(samples)


@pytest.mark.parametrize("samples", [DIGITS[:200], GAPPED], ids=["whole", "missing"])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        ALL_OPTIONS,
        {"start": "random", "optimizer": ProjectedGradient, "scaling": "auto"},
        {"start": "kmeans", "search_epochs": 3, "restarts": 1, "optimizer": CoordinateDescent},
        {"online": True, "scaling": "minmax"},
    ],
    ids=["defaults", "all options", "random", "search", "online"],
)
def test_the_function_and_the_trainer_give_the_same_factors(samples, settings):
    settings = settings | {"seed": 3, "steps": 10}
    factors = factorize(samples, 6, epochs=6, batch_size=64, **settings)
    data = ArrayDataModule(samples, nan_is_missing=True, batch_size=64)
    silent_trainer(max_epochs=6).fit(model := NBMF(6, **settings), datamodule=data)
    np.testing.assert_array_equal(factors.basis, model.components)
    np.testing.assert_array_equal(factors.offset, model.intercept.float())
    np.testing.assert_array_equal(factors.codes, model(torch.tensor(samples))["codes"])


@pytest.mark.parametrize("settings", [{}, ALL_OPTIONS], ids=["defaults", "all options"])
def test_a_sparse_matrix_gives_the_dense_result(settings):
    dense, other = (factorize(samples, 5, epochs=3, **settings) for samples in (DIGITS, sparse.csr_array(DIGITS)))
    np.testing.assert_allclose(other.basis, dense.basis, atol=1e-3)
    np.testing.assert_allclose(other.losses, dense.losses, rtol=1e-5)


def test_planted_signed_parts_and_an_offset_are_recovered_for_nine_seeds_in_ten():
    recovered = 0
    for seed in range(10):
        rng = np.random.default_rng(seed)
        codes, basis, offset = rng.integers(0, 2, (600, 6)), rng.normal(size=(6, 40)), rng.normal(size=40)
        samples = codes @ basis + offset
        found = factorize(samples, 6, signed=True, offset=True, seed=seed)
        # A part and its complement, with the offset moved, are the same factorization.
        matched = np.abs(np.corrcoef(codes.T, found.codes.T)[:6, 6:]).max(axis=1).min()
        recovered += matched > 0.999 and relative_error(samples, found.codes, found.basis, found.offset) < 0.01
    assert recovered >= 9


@pytest.mark.parametrize("kind", [np.asarray, torch.tensor], ids=["array", "tensor"])
def test_encode_finds_the_nearest_sum_and_answers_in_kind(kind):
    rng = np.random.default_rng(0)
    samples, basis = rng.normal(size=(20, 7)), rng.normal(size=(5, 7))
    codes = encode(kind(samples), kind(basis))
    assert type(codes) is type(kind(samples))
    nearest = ((samples[:, None] - all_codes(5) @ basis) ** 2).sum(axis=2).argmin(axis=1)
    np.testing.assert_array_equal(codes, all_codes(5)[nearest])


def test_encode_does_not_round_large_whole_numbers():
    codes, basis = all_codes(3).astype(np.int64), np.array([[1, 0], [2, 1], [4, 3]])
    offset = np.full(2, 1_700_000_000)
    np.testing.assert_array_equal(encode(codes @ basis + offset, basis, offset=offset), codes)


def test_online_learning_is_ahead_after_one_pass():
    def error(online):
        found = factorize(DIGITS, 12, epochs=1, batch_size=100, start="random", steps=20, online=online)
        return relative_error(DIGITS, found.codes, found.basis)

    assert error(True) < 0.9 * error(False)


def test_online_learning_resumes_exactly():
    def fit(epochs, path=None):
        model, trainer = (
            NBMF(5, online=True, offset=True, steps=5),
            Trainer(max_epochs=epochs, enable_progress_bar=False),
        )
        trainer.fit(model, ArrayDataModule(DIGITS[:200], batch_size=50), ckpt_path=path)
        return model.state_dict(), trainer.checkpoint_callback.path

    torch.testing.assert_close(fit(4, fit(2)[1])[0], fit(4)[0], rtol=0, atol=0)


def test_partial_fit_learns_new_digits_and_keeps_the_old():
    labels = load_digits().target
    old, new = DIGITS[labels < 5], DIGITS[labels >= 5]
    estimator = BinaryFactorizer(12, 0, max_iter=5).partial_fit(old)
    before = estimator.score(new)
    for batch in np.array_split(new, 6):
        estimator.partial_fit(batch)
    forgetful = BinaryFactorizer(12, 0, max_iter=5).fit(new)
    assert estimator.score(new) > 0.8 * before  # Scores are negative errors.
    assert estimator.score(old) > 0.9 * forgetful.score(old)


@pytest.mark.parametrize("settings", [{"start": "random"}, {"start": "rotation", "search_epochs": 4}], ids=str)
def test_no_code_is_kept_that_a_constrained_annealer_did_not_give(settings):
    def two_parts(batch):
        return Solution.of(batch, np.argsort(np.argsort(-batch.correlation, axis=1), axis=1) < 2)

    class Watched(NBMF):
        def learn(self, *arguments):
            counts.extend((outputs := super().learn(*arguments))["codes"].sum(dim=1).tolist())
            return outputs

    counts = []
    silent_trainer(max_epochs=5).fit(Watched(10, two_parts, steps=10, **settings), ArrayDataModule(DIGITS[:100]))
    assert counts == [2] * 500


def test_a_basis_that_no_fit_could_hold_is_refused():
    with pytest.raises(InputError, match=r"160 parts of 1,000,000 values.*limit"):
        factorize(sparse.eye_array(2000, 1_000_000), 160)


def test_missing_cells_at_a_high_rank_take_no_gram_matrix_for_each_sample_at_once():
    sizes = []

    def annealer(batch):
        sizes.append(batch.gram.nbytes)
        return GreedyAnnealer()(batch)

    tracemalloc.start()
    factorize(GAPPED[:100, 20:40], 512, epochs=1, steps=1, start="samples", annealer=annealer)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert max(sizes) <= 2**25
    assert peak < 100 * 512**2 * 8  # What all the samples' matrices would take.


def test_the_maths_imports_no_lightning():
    code = "import sys, qnbmf.core, qnbmf.nn, qnbmf.annealers; sys.exit('lightning' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_a_search_ends_whatever_the_epochs():
    plain, whole, shortened = (
        factorize(DIGITS[:100], 12, steps=40, **options)
        for options in ({}, {"search_epochs": 40}, {"search_epochs": 40, "epochs": 20})
    )
    assert (len(whole.losses), len(shortened.losses)) == (40, 20)
    assert max(whole.losses[-1], shortened.losses[-1]) < plain.losses[-1]
    as_asked = factorize(DIGITS[:100], 12, steps=40, search_epochs=20)
    np.testing.assert_array_equal(shortened.basis, as_asked.basis)
