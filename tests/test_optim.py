import itertools

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import lsq_linear

from qnbmf.errors import InputError
from qnbmf.optim import ClampedRMSprop, ProjectedGradient


def least_squares(seed):
    rng = np.random.default_rng(seed)
    matrix, target = torch.tensor(rng.normal(size=(12, 4))), torch.tensor(3 * rng.normal(size=12))
    x = torch.full((4,), 0.5, dtype=torch.float64, requires_grad=True)

    def closure():
        x.grad = None
        loss = (matrix @ x - target).square().sum()
        loss.backward()
        return loss

    return matrix.numpy(), target.numpy(), x, closure


def test_rmsprop_follows_the_papers_formula_with_epsilon_inside_the_root():
    matrix, target, x, closure = least_squares(0)
    optimizer = ClampedRMSprop([x], lr=0.05, beta=0.99, eps=0.5, upper=0.6)
    expected, square = np.full(4, 0.5), 0
    for _ in range(8):
        optimizer.step(closure)
        gradient = 2 * matrix.T @ (matrix @ expected - target)
        square = 0.99 * square + 0.01 * gradient**2
        expected = (expected - 0.05 * gradient / np.sqrt(square + 0.5)).clip(0, 0.6)
        np.testing.assert_allclose(x.detach(), expected, atol=1e-12)


@settings(max_examples=6)
@given(st.integers(0, 999), st.sampled_from([None, 1.0]))
def test_projected_gradient_never_rises_and_ends_at_bounded_least_squares(seed, upper):
    matrix, target, x, closure = least_squares(seed)
    optimizer = ProjectedGradient([x], upper=upper)
    losses = [optimizer.step(closure).item() for _ in range(60)]
    assert all(later <= earlier for earlier, later in itertools.pairwise(losses))
    np.testing.assert_allclose(x.detach(), lsq_linear(matrix, target, bounds=(0, upper or np.inf)).x, atol=2e-2)


@pytest.mark.parametrize(("kind", "settings"), [(ClampedRMSprop, {"beta": 1}), (ProjectedGradient, {"shrink": 1})])
def test_settings_that_cannot_work_are_refused(kind, settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        kind([torch.zeros(1, requires_grad=True)], **settings)
