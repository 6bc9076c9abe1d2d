"""The binary layer."""

import copy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from qnbmf.annealers import GreedyAnnealer
from qnbmf.cli import main
from qnbmf.errors import InputError
from qnbmf.nn import BinaryCoder
from qnbmf.testing import all_codes


@given(st.lists(st.integers(0, 3), max_size=3), st.integers(0, 100))
def test_codes_are_the_best_ones_over_any_leading_dimensions(leading, seed):
    torch.manual_seed(seed)
    coder, inputs = BinaryCoder(7, 5), torch.randn(*leading, 7, requires_grad=True)
    codes, every = coder(inputs), torch.tensor(all_codes(5)).float()
    best = (inputs[..., None, :] - every @ coder.basis).square().sum(dim=-1).argmin(dim=-1)
    assert torch.equal(codes, every[best])


def test_the_gradient_is_that_of_ridge_least_squares():
    coder, inputs, weights = BinaryCoder(7, 5, ridge=0.2), torch.randn(4, 7, requires_grad=True), torch.randn(4, 5)
    (coder(inputs) * weights).sum().backward()
    basis = coder.basis.detach().numpy()
    gram = basis @ basis.T + 0.2 * (basis**2).sum(axis=1).mean() * np.eye(5)
    np.testing.assert_allclose(inputs.grad, weights.numpy() @ np.linalg.solve(gram, basis), atol=1e-5)


def test_the_loss_pulls_the_basis_and_by_the_commitment_the_inputs():
    coder, inputs = BinaryCoder(7, 5, commitment=0.5), torch.randn(4, 7, requires_grad=True)
    coder.loss(inputs, codes := coder(inputs)).backward()
    residuals = (codes @ coder.basis - inputs).detach() * 2 / 28
    torch.testing.assert_close(coder.basis.grad, codes.detach().T @ residuals)
    torch.testing.assert_close(inputs.grad, -0.5 * residuals)


def test_on_its_own_it_learns_to_explain_its_inputs():
    inputs, coder = torch.rand(300, 3).round() @ torch.randn(3, 10), BinaryCoder(10, 8)
    optimizer = torch.optim.Adam(coder.parameters(), 0.05)
    for _ in range(100):
        optimizer.zero_grad()
        coder.loss(inputs, coder(inputs)).backward()
        optimizer.step()
    assert (coder.decode(coder(inputs)) - inputs).norm() < 0.1 * inputs.norm()


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(6, 8), BinaryCoder(8, 4), nn.Linear(4, 2))


def test_under_autocast_the_codes_stay_binary_and_the_gradient_close():
    plain, mixed, inputs = network(), network(), torch.randn(50, 6)
    plain(inputs).sum().backward()
    with torch.autocast("cpu", torch.bfloat16):
        codes = mixed[1](features := mixed[0](inputs))
        (mixed[2](codes).sum() + 0 * mixed[1].loss(features, codes)).backward()
    assert set(codes.unique().tolist()) == {0, 1}
    torch.testing.assert_close(mixed[0].weight.grad, plain[0].weight.grad, atol=0.1, rtol=0.05)


def test_a_compiled_network_gives_the_same_outputs_and_gradients():
    eager, other, inputs = network(), network(), torch.randn(9, 6)
    outputs = [run(inputs) for run in (eager, torch.compile(other, backend="aot_eager"))]
    sum(outputs).sum().backward()
    torch.testing.assert_close(*outputs)
    torch.testing.assert_close(eager[0].weight.grad, other[0].weight.grad)


def test_it_is_copied_loaded_and_cast_as_any_layer_and_calls_its_annealer():
    calls = []
    coder = BinaryCoder(8, 4, lambda batch: calls.append(len(batch)) or GreedyAnnealer()(batch))
    coder.load_state_dict(network()[1].state_dict())
    assert copy.deepcopy(coder).double()(torch.randn(2, 3, 8).double()).dtype == torch.float64
    assert calls == [6]


@pytest.mark.parametrize(
    ("inputs", "message"), [(torch.ones(3, 5), "must be 8"), (torch.full((8,), torch.nan), "not a")]
)
def test_bad_inputs_are_named(inputs, message):
    with pytest.raises(InputError, match=message):
        BinaryCoder(8, 4)(inputs)


def test_sixteen_bits_classify_mnist_within_three_epochs(real_data, capsys):
    main(["fit", "--config=mnist_coder", "--trainer.enable_progress_bar=false"])
    main(["test", "--config=mnist_coder", "--ckpt_path=runs/mnist_coder/version_0/checkpoints/last.ckpt"])
    printed = dict(line.split(maxsplit=1) for line in capsys.readouterr().out.splitlines())
    assert float(printed["test/accuracy"]) >= 0.97
