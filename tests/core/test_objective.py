"""The loss, the W step and the H step under each option, against the formula, autograd and brute force."""

import itertools
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize
from sklearn.linear_model import Lasso

from qnbmf.annealers import AutoAnnealer
from qnbmf.core import L1Penalty, Objective, Statistics, coding, factorize
from qnbmf.core.basis import minimise
from qnbmf.errors import InputError
from qnbmf.optim import ClampedRMSprop, CoordinateDescent, ProjectedGradient

RANK, FEATURES = 4, 5
OPTIONS = {
    "alpha": 0.3,
    "sparsity": 0.2,
    "signed": True,
    "offset": True,
    "column_weights": [0.5, 2.0, 1.0, 0.1, 3.0],
    "prior": [0.1, 0.5, 0.8, 0.3],
    "penalty": lambda basis: 0.4 * basis.diff(dim=1).square().sum(),
}
each_option = pytest.mark.parametrize(
    "options", [{}, *({name: value} for name, value in OPTIONS.items()), OPTIONS], ids=["none", *OPTIONS, "all"]
)
each_form = pytest.mark.parametrize("form", ["dense", "missing", "sparse"])


def problem(options, form, seed=0):
    """Return an objective, dense rows, those rows in the given form, codes, a basis and an offset."""
    generator = torch.Generator().manual_seed(seed)
    rows, codes, basis, offset, gaps = (
        torch.rand(shape, generator=generator, dtype=torch.float64)
        for shape in [(30, FEATURES), (30, RANK), (RANK, FEATURES), (1, FEATURES), (30, FEATURES)]
    )
    objective = Objective(**{"shrinkage": 0.0} | options)
    rows = (2 * rows).masked_fill(gaps < 0.3, torch.nan if form == "missing" else 0)
    basis = basis - 0.5 * objective.signed
    given = rows.to_sparse() if form == "sparse" else rows
    return objective, rows, given, codes.round(), basis, offset if objective.offset else None


def row_losses(objective, rows, codes, basis, offset):
    weights = torch.tensor(objective.column_weights or [1.0] * FEATURES, dtype=torch.float64)
    prior = torch.tensor(objective.prior or [0.5] * RANK, dtype=torch.float64)
    residuals = (rows.nan_to_num() - codes @ basis - (0 if offset is None else offset)) * ~rows.isnan()
    return residuals.square() @ weights + codes @ (objective.sparsity + ((1 - prior) / prior).log())


def formula(objective, rows, codes, basis, offset):
    penalty = objective.penalty(basis) if objective.penalty else 0
    return row_losses(objective, rows, codes, basis, offset).sum() + objective.alpha * basis.square().sum() + penalty


def statistics_of(objective, rows, codes, basis):
    (statistics := Statistics(basis, offset=objective.offset)).add(rows, codes)
    return statistics


@each_option
@each_form
def test_the_loss_is_the_formula_and_the_w_step_follows_its_gradient(options, form):
    objective, rows, given, codes, basis, offset = problem(options, form)
    statistics = statistics_of(objective, given, codes, basis)
    expected = formula(objective, rows, codes, basis.requires_grad_(), offset)
    torch.testing.assert_close(objective.loss(statistics, basis, offset), expected)
    (gradient,) = torch.autograd.grad(expected, basis)
    torch.testing.assert_close(2 * objective.half_gradient(statistics, basis, offset), gradient)


@each_option
def test_the_gradient_and_the_best_offset_count_the_pull_on_mostly_missing_columns(options):
    objective, rows, _, codes, basis, _ = problem(options | {"shrinkage": 30.0}, "missing")
    rows[2:, 1] = torch.nan
    statistics = statistics_of(objective, rows, codes, basis)
    offset = objective.best_offset(statistics, basis)
    inputs = [values.requires_grad_() for values in (basis, offset) if values is not None]
    gradient, *of_offset = torch.autograd.grad(objective.loss(statistics, basis, offset), inputs)
    torch.testing.assert_close(2 * objective.half_gradient(statistics, basis, offset), gradient)
    assert len(of_offset) == objective.offset
    assert all(values.abs().max() < 1e-9 for values in of_offset)


@each_option
@each_form
def test_each_w_step_reaches_the_minimum_that_scipy_finds(options, form):
    objective, rows, given, codes, start, offset = problem(options, form)

    def loss_and_gradient(values):
        factors = torch.tensor(values.reshape(-1, FEATURES), requires_grad=True)
        loss = formula(objective, rows, codes, factors[:RANK], factors[RANK:] if objective.offset else None)
        return loss.item(), torch.autograd.grad(loss, factors)[0].flatten().numpy()

    bounds = [(None if objective.signed else 0, None)] * start.numel() + [(None, None)] * FEATURES * objective.offset
    best = minimize(loss_and_gradient, np.zeros(len(bounds)), jac=True, bounds=bounds).fun
    steps = {partial(ClampedRMSprop, lr=0.1): (150, 0.01), ProjectedGradient: (60, 1), CoordinateDescent: (40, 1)}
    for optimizer, schedule in steps.items():
        statistics, basis = statistics_of(objective, given, codes, start), torch.nn.Parameter(start.clone())
        offset = minimise(objective, statistics, basis, optimizer([basis]), *schedule)
        assert objective.signed or basis.min() >= 0
        assert formula(objective, rows, codes, basis, offset).item() == pytest.approx(best, rel=5e-3), optimizer


@each_option
@each_form
@settings(max_examples=4)
@given(seed=st.integers(0, 1000))
def test_the_h_step_finds_the_brute_force_minimum(options, form, seed):
    objective, rows, given, _, basis, offset = problem(options, form, seed)
    codes = coding.solve(given, basis, offset, objective, AutoAnnealer()).codes.double()
    every = torch.tensor(list(itertools.product((0.0, 1.0), repeat=RANK)), dtype=torch.float64)
    best = torch.stack([row_losses(objective, rows, code.expand(30, -1), basis, offset) for code in every]).amin(dim=0)
    torch.testing.assert_close(row_losses(objective, rows, codes, basis, offset), best)


@pytest.mark.parametrize("penalty", [L1Penalty(6.0), lambda basis: 6 * basis.abs().sum()], ids=["ours", "a function"])
def test_the_line_search_reaches_the_lasso_and_never_raises_the_penalised_loss(penalty):
    objective, rows, _, codes, basis, _ = problem({"alpha": 0.0, "penalty": penalty}, "dense")
    statistics, basis = statistics_of(objective, rows, codes, basis), torch.nn.Parameter(basis)
    optimizer, losses = ProjectedGradient([basis]), []
    for _ in range(150):
        minimise(objective, statistics, basis, optimizer, 1)
        losses.append(formula(objective, rows, codes, basis.detach(), None))
    assert (np.diff(losses) <= 1e-12).all()
    lasso = Lasso(6.0 / (2 * 30), fit_intercept=False, positive=True, tol=1e-12).fit(codes.numpy(), rows.numpy())
    np.testing.assert_allclose(basis.detach(), lasso.coef_.T, atol=1e-5)
    assert (basis == 0).any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prior": 1.0}, "between 0 and 1"),
        ({"prior": [0.5, 0.5]}, "each of the 4 parts"),
        ({"column_weights": [1, -1, 1, 1, 1]}, "at least 0"),
        ({"column_weights": [1, 1]}, "each of the 5 columns"),
        ({"penalty": 0.1}, "must be a function"),
        ({"penalty": lambda basis: basis.sum(dim=0)}, "scalar tensor"),
        ({"penalty": lambda basis: basis.detach().sum()}, "differentiable"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(InputError, match=message):
        factorize(np.random.default_rng(0).random((9, FEATURES)), RANK, **options)
