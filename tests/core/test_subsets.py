"""The search on subsets, and its exact float32 products."""

import functools

import numpy as np
import pytest
import scipy.sparse
import torch

from qnbmf import core
from qnbmf.annealers import GreedyAnnealer
from qnbmf.annealers.kernels.sweeps import swept
from qnbmf.core import products, subsets
from qnbmf.errors import InputError
from qnbmf.optim import CoordinateDescent


def planted(samples, rank=6, features=40, noise=0.02):
    rng = np.random.default_rng(0)
    codes, parts = (
        rng.random((samples, rank)) < 0.3,
        rng.random((rank, features)) * (rng.random((rank, features)) < 0.4),
    )
    return np.abs(codes @ parts + noise * rng.standard_normal((samples, features))).astype(np.float32), parts


def distance(found, parts):
    return np.abs(found[:, None] - parts).max(axis=2).min(axis=0).max()


@pytest.mark.parametrize(("seed", "scale"), [(0, 1e-12), (1, 1.0), (2, 3e9)])
def test_products_with_rounded_rows_equal_those_in_whole_numbers(seed, scale):
    generator = torch.Generator().manual_seed(seed)
    given = scale * (1 + torch.rand(products.MOST_ROUNDED_ROWS, 300, generator=generator))
    facts = products.rounded(rows := given.clone())
    step = float(rows.unique().diff().min())
    whole = (rows.double() / step).long()
    assert torch.equal(whole * step, rows)
    assert (rows - given).abs().max() <= step / 2 < 0.01 * scale

    codes, cross, squares = torch.ones(len(rows), 3).double(), torch.zeros(3, 300).double(), torch.zeros(300).double()
    products.add_sums(cross, squares, rows, codes, facts)
    assert torch.equal(cross / step, (codes.long().T @ whole).double())
    assert torch.equal(squares / step**2, whole.square().sum(dim=0).double())
    parts = torch.randint(100, 230, (4, 300), generator=generator)  # They lie on their own grid already.
    correlation, lengths = products.correlate(rows, parts / 8, facts)
    assert torch.equal(8 * correlation / step, (whole @ parts.T).double())
    assert torch.equal(lengths / step**2, whole.square().sum(dim=1).double())


@pytest.mark.parametrize("samples", [300, 20_000])
@pytest.mark.parametrize("form", ["dense", "sparse", "missing", "weighted", "offset"])
def test_the_steps_alone_find_planted_parts_in_sorted_rows(form, samples):
    data, parts = planted(samples)
    data = data[np.argsort(data[:, 0] + data[:, 1])]
    if form == "missing":
        data[np.random.default_rng(1).random(data.shape) < 0.1] = np.nan
    options = {"weighted": {"column_weights": [1.0, 2.0] * 20}, "offset": {"offset": True}}.get(form, {})
    data = scipy.sparse.csr_array(data) if form == "sparse" else data
    found = core.factorize(data, 6, epochs=0, subset_steps=12, batch_size=3000, **options)
    assert distance(found.basis, parts) < 0.05


def test_neither_batches_nor_threads_change_the_result():
    data = np.random.default_rng(0).random((18_000, 100), np.float32)
    bases = []
    for count, size in ((1, 700), (3, None)):
        torch.set_num_threads(count)
        bases.append(core.factorize(data, 10, epochs=0, subset_steps=6, batch_size=size).basis)
    np.testing.assert_array_equal(*bases)


def test_the_watcher_ends_on_the_search_that_is_kept():
    rows, seen, errors = torch.rand(60, 30, generator=torch.Generator().manual_seed(0)), [], []
    settings = core.Settings.of(subset_steps=4, restarts=3, reseed=False, alpha=0)
    state = core.State.zeros(settings, 5, 30)

    def watch(step, error, is_leading):
        if step == 4:
            seen.append(state.basis.detach().clone())
            errors.append(error)

    subsets.initialize(state, settings, [core.Batch(rows)], watch)
    assert sorted(seen[-1].tolist()) == sorted(state.basis.tolist())  # The parts have been numbered since.
    assert errors[-1] == min(errors) < max(errors)
    assert float((rows - core.encode(rows, seen[-1]) @ seen[-1]).norm() / rows.norm()) == pytest.approx(
        errors[-1], 0.02
    )


def test_the_optimizers_bound_holds_in_the_steps():
    optimizer = functools.partial(CoordinateDescent, upper=0.1)
    found = core.factorize(planted(100)[0], 22, epochs=0, subset_steps=4, optimizer=optimizer, scaling="none")
    assert found.basis.max() == pytest.approx(0.1)


def test_two_kinds_of_search_are_refused_together():
    with pytest.raises(InputError, match="only one"):
        core.Settings.of(subset_steps=4, search_epochs=4)


@pytest.mark.parametrize("offset", [False, True])
def test_sweeps_from_one_gradient_equal_separate_steps(offset):
    class Stepwise(CoordinateDescent):
        pass

    data, options = planted(200)[0], {"epochs": 1, "steps": 3, "alpha": 1, "offset": offset, "start": "random"}
    one, many = (core.factorize(data, 6, optimizer=kind, **options) for kind in (CoordinateDescent, Stepwise))
    np.testing.assert_allclose(one.basis, many.basis, atol=1e-5)


@pytest.mark.parametrize(("shared", "descents"), [(0, 7), (20, 0)])
def test_the_noisy_steps_take_a_descent_only_where_parts_overlap_little(shared, descents, monkeypatch):
    rng, sizes, solve = np.random.default_rng(0), [], GreedyAnnealer.solve
    parts = np.kron(np.eye(50), np.ones(3)) + shared * rng.random((50, 3)) @ rng.random((3, 150))
    data = (rng.random((1000, 50)) < 0.3) @ parts + 0.3 * rng.random((1000, 150))
    monkeypatch.setattr(GreedyAnnealer, "solve", lambda self, batch: sizes.append(len(batch)) or solve(self, batch))
    core.factorize(data, 50, epochs=0, subset_steps=11)
    assert sizes.count(len(data)) == descents


@pytest.mark.parametrize("is_shared", [True, False])
@pytest.mark.parametrize(("rank", "features"), [(1, 1), (6, 8), (13, 21)])
def test_the_kernels_sweeps_equal_a_loop_over_the_entries(rank, features, is_shared):
    rng = np.random.default_rng(0)
    codes = rng.random((1 if is_shared else features, 40, rank)) < 0.5
    hessians = np.einsum("fni,fnj->fij", codes, codes, dtype=float)
    basis, gradient = rng.random((rank, features)), 20 * rng.normal(size=(rank, features))
    weights, ridges, expected = 0.5 + rng.random(features), rng.random(features), basis.copy()
    for column in range(features):
        hessian = weights[column] * hessians[column % len(hessians)] + ridges[column] * np.eye(rank)
        for part in 3 * list(range(rank)):
            slope = gradient[part, column] + hessian[part] @ (expected - basis)[:, column]
            expected[part, column] = np.clip(expected[part, column] - slope / hessian[part, part], 0, 1.5)
    np.testing.assert_allclose(swept(basis, gradient, hessians, weights, ridges, (0, 1.5), 3), expected, atol=1e-12)
