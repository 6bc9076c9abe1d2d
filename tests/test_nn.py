"""The binary layer."""

import copy
import os
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_digits
from torch import nn

from qnbmf.annealers import GreedyAnnealer, TensorSearch
from qnbmf.cli import main
from qnbmf.errors import InputError
from qnbmf.nn import BinaryCoder
from qnbmf.testing import all_codes
from tests import layer_job
from tests.test_distributed import LOOPBACK

ignore_tracer = pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:.*torch.jit")


def planted(rows=400, rank=6, features=20):
    generator = torch.Generator().manual_seed(1)
    codes = torch.rand(rows, rank, generator=generator).round()
    return codes @ torch.randn(rank, features, generator=generator) + 0.1 * torch.randn(rows, features)


def train(coder, inputs, steps):
    """Train `coder` on its own, with an optimizer. Return its error over the spread of the `inputs`, and its codes."""
    optimizer = torch.optim.Adam(coder.parameters(), 0.05)
    for _ in range(steps):
        optimizer.zero_grad()
        coder.loss(inputs, coder(inputs)).backward()
        optimizer.step()
    with torch.no_grad():
        codes = coder(inputs)
        return float((coder.decode(codes) - inputs).norm() / (inputs - inputs.mean(dim=0)).norm()), codes


def state_of(module):
    return copy.deepcopy(module.state_dict())


@given(st.lists(st.integers(0, 3), max_size=3), st.sampled_from([0, 0.5]), st.integers(0, 99))
def test_codes_are_the_best_ones_over_any_leading_dimensions_at_each_step(leading, sparsity, seed):
    torch.manual_seed(seed)
    coder, every = BinaryCoder(7, 5, sparsity=sparsity), torch.tensor(all_codes(5)).float()
    for inputs in torch.randn(3, *leading, 7, requires_grad=True):
        codes = coder(inputs)
        losses = (inputs[..., None, :] - coder.decode(every)).square().sum(dim=-1) + sparsity * every.sum(dim=1)
        own = (inputs - coder.decode(codes)).square().sum(dim=-1) + sparsity * codes.sum(dim=-1)
        assert ((codes == 0) | (codes == 1)).all()
        torch.testing.assert_close(own, losses.amin(dim=-1), atol=1e-4, rtol=1e-4)


def test_the_gradient_is_that_of_ridge_least_squares():
    inputs, weights = torch.randn(40, 7, requires_grad=True), torch.randn(40, 5)
    ((coder := BinaryCoder(7, 5, ridge=0.2))(inputs) * weights).sum().backward()
    basis = coder.basis.detach().numpy()
    gram = basis @ basis.T + 0.2 * (basis**2).sum(axis=1).mean() * np.eye(5)
    np.testing.assert_allclose(inputs.grad, weights.numpy() @ np.linalg.solve(gram, basis), atol=1e-5)


def test_through_decode_the_gradient_passes_along_long_parts_and_is_amplified_along_short_ones():
    coder, inputs, weights = BinaryCoder(5, 3).eval(), torch.randn(40, 5, requires_grad=True), torch.randn(40, 5)
    coder.load_state_dict({"basis": torch.tensor([[3.0], [0.3], [0.03]]) * torch.eye(3, 5)})
    (coder.decode(coder(inputs)) * weights).sum().backward()
    squares = torch.tensor([9, 0.09, 0.0009])
    gains = nn.functional.pad((squares + 0.4 * squares.mean()) / (squares + 0.1 * squares.mean()), (0, 2))
    torch.testing.assert_close(inputs.grad, weights * gains, rtol=0.02, atol=1e-5)


def test_the_loss_pulls_the_inputs_by_the_commitment_and_leaves_the_basis_alone():
    coder, inputs = BinaryCoder(7, 5, commitment=0.5), torch.randn(40, 7, requires_grad=True)
    coder.loss(inputs, codes := coder(inputs)).backward()
    residuals = (codes @ coder.basis + coder.offset - inputs).detach() * 2 / 280
    torch.testing.assert_close(inputs.grad, -0.5 * residuals)
    torch.testing.assert_close(coder.basis.grad, torch.zeros(5, 7))


def test_the_basis_is_the_least_squares_fit_to_batches_that_fade():
    coder, inputs, steps = BinaryCoder(20, 4, decay=0.5), planted(6000), []
    for batch in inputs.split(300):
        bits = nn.functional.pad(coder(batch), (0, 1), value=1.0)
        steps = [step * 0.5**0.5 for step in steps] + [torch.cat([bits, batch], dim=1)]
    coder(inputs)  # It takes up what it learnt at the next step.
    weighted = torch.cat(steps).double().numpy()
    expected = np.linalg.lstsq(weighted[:, :5], weighted[:, 5:])[0]
    np.testing.assert_allclose(torch.cat([coder.basis.detach(), coder.offset[None]]), expected, atol=0.02)


@pytest.mark.parametrize(("scale", "mean"), [(1e-3, 0), (1e3, 0), (1e-3, 0.1), (1e3, -1e5)])
def test_it_learns_equally_at_any_scale_and_mean(scale, mean):
    inputs, coder = planted(), BinaryCoder(20, 8)
    other = copy.deepcopy(coder)
    (error, _), (scaled_error, codes) = train(coder, inputs, 60), train(other, scale * inputs + mean, 60)
    assert scaled_error == pytest.approx(error, rel=0.05)
    assert error < 0.3
    assert codes.std(dim=0).min() > 0.2


def test_the_first_batch_puts_every_part_to_use():
    error, codes = train(BinaryCoder(20, 8), 500 + 100 * planted(), 1)
    assert error < 0.9
    assert codes.std(dim=0).min() > 0.4


def test_batches_of_one_input_and_batches_of_zeros_start_it_too():
    coder, inputs = BinaryCoder(20, 4), planted(1000, rank=3)
    coder(torch.zeros(5, 20))
    for row in inputs:
        coder(row)
    assert train(coder, inputs, 0)[0] < 0.6


def test_dead_parts_are_revived():
    coder, inputs = BinaryCoder(20, 6), planted()
    basis = torch.randn(6, 20)
    basis[0], basis[1], basis[2] = 0, 1000 * basis[1], 100
    coder.load_state_dict({"basis": basis})
    assert train(coder, inputs + 100, 0)[1][:, :3].mean(dim=0).tolist() == [0, 0, 1]
    error, codes = train(coder, inputs + 100, 100)
    assert codes.std(dim=0).min() > 0.2
    assert error < 0.5


@pytest.mark.parametrize("is_decoded", [False, True])
def test_under_an_encoder_the_parts_turn_slowly_unless_the_codes_are_decoded(is_decoded):
    coder, inputs = BinaryCoder(20, 6), planted().requires_grad_()
    coder(inputs)
    first = coder.basis.detach().clone()
    for _ in range(30):
        codes = coder(inputs := 1.02 * inputs + 0.05)
        if is_decoded:
            coder.decode(codes)
    assert (torch.cosine_similarity(first, coder.basis).min() < 0.9) == is_decoded
    assert coder.basis.norm() > 1.4 * first.norm()
    assert (coder.decode(codes) - inputs).mean().abs() < 0.2 * inputs.mean()


@pytest.mark.parametrize("scale", [1e-3, 1, 1e3])
def test_a_linear_head_learns_to_classify_the_bits_at_any_scale(scale):
    images, labels = map(torch.tensor, load_digits(return_X_y=True))
    images, labels = images[:600].float() / 16, labels[:600]
    encoder, coder, head = nn.Linear(64, 32), BinaryCoder(32, 12), nn.Linear(12, 10)
    optimizer = torch.optim.Adam(nn.ModuleList([encoder, coder, head]).parameters(), lr=0.01)
    for _ in range(80):
        logits = head(codes := coder(features := scale * encoder(images)))
        optimizer.zero_grad()
        (nn.functional.cross_entropy(logits, labels) + coder.loss(features, codes) / scale**2).backward()
        optimizer.step()
    assert (logits.argmax(dim=1) == labels).float().mean() > 0.9


@pytest.mark.parametrize("way", ["eval", "no_grad", "frozen"])
def test_it_learns_only_where_an_optimizer_would(way):
    train(coder := BinaryCoder(20, 4), planted(), 2)
    before = state_of(coder.train(way != "eval").requires_grad_(way != "frozen"))
    with torch.set_grad_enabled(way != "no_grad"):
        coder(planted() + 1)
    torch.testing.assert_close(coder.state_dict(), before, rtol=0, atol=0)


def test_it_can_be_called_twice_before_one_backward_pass():
    coder, inputs = BinaryCoder(20, 4), planted().requires_grad_()
    sum(coder.decode(coder(half)).square().sum() for half in inputs.chunk(2)).backward()
    assert inputs.grad.abs().sum(dim=1).min() > 0


def test_a_state_dict_resumes_training_exactly():
    whole, resumed, inputs = BinaryCoder(20, 4), BinaryCoder(20, 4), planted()
    train(whole, inputs, 3)
    resumed.load_state_dict(whole.state_dict())
    assert train(whole, inputs, 3)[0] == train(resumed, inputs, 3)[0]


def test_a_stored_bare_basis_gives_its_own_codes_and_is_trained_on():
    basis, inputs, every = torch.randn(5, 7), torch.randn(50, 7), torch.tensor(all_codes(5)).float()
    (model := nn.Sequential(BinaryCoder(7, 5))).load_state_dict({"0.basis": basis})
    assert torch.equal(model(inputs), every[torch.cdist(inputs, every @ basis).argmin(dim=1)])
    model(inputs)
    assert (model[0].basis - basis).norm() < 0.2 * basis.norm()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("is_cast", [False, True])
def test_half_precision_neither_overflows_nor_spoils_the_fit(dtype, is_cast):
    inputs, plain = 1000 * torch.randn(400, 20), BinaryCoder(20, 6)
    mixed = copy.deepcopy(plain).to(dtype if is_cast else torch.float32)
    with torch.autocast("cpu", dtype, enabled=not is_cast):
        for _ in range(20):
            expected, loss = plain.loss(inputs, plain(inputs)), mixed.loss(rows := inputs.to(dtype), mixed(rows))
    assert loss.item() == pytest.approx(expected.item(), rel=0.03)


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
@pytest.mark.parametrize("bad_step", [0, 2])
def test_a_value_that_is_not_finite_lets_a_grad_scaler_skip_the_step(value, bad_step):
    model, scaler = network(), torch.amp.GradScaler("cpu", init_scale=4)
    optimizer = torch.optim.Adam(model.parameters())
    for step, inputs in enumerate(torch.randn(4, 50, 6)):
        before = state_of(model)
        inputs[7, 0] = value if step == bad_step else 0
        with torch.autocast("cpu", torch.float16):
            codes = model[1](model[0](inputs))
        optimizer.zero_grad()
        scaler.scale(model[2](codes.float()).square().mean()).backward()
        scaler.step(optimizer)
        scaler.update()
        assert codes.isnan().any(dim=1).nonzero().tolist() == ([[7]] if step == bad_step else [])
        assert all(map(torch.equal, model.state_dict().values(), before.values())) == (step == bad_step)
    assert scaler.get_scale() == 2


def test_processes_learn_together_only_when_told(pytestconfig):
    environment = os.environ | LOOPBACK | {"PYTHONPATH": str(pytestconfig.rootpath)}
    jobs = [subprocess.Popen([sys.executable, "-m", "tests.layer_job", rank], env=environment) for rank in "01"]
    try:
        assert [job.wait(timeout=240) for job in jobs] == [0, 0]
    finally:
        for job in jobs:
            job.kill()
    whole, shares = layer_job.trained(), [layer_job.trained(rows) for rows in (slice(25), slice(25, None))]
    for rank, share in enumerate(shares):
        expected = {"told": whole, "one share is empty": whole, "not told": share, "own group": share}
        torch.testing.assert_close(torch.load(f"{rank}.pt"), expected | {"not told, under DDP": shares[0]})


def network(annealer=None):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(6, 8), BinaryCoder(8, 4, annealer), nn.Linear(4, 2))


def test_under_autocast_the_codes_stay_binary_and_the_gradient_close():
    plain, mixed, inputs = network(), network(), torch.randn(50, 6)
    for model in (plain, mixed):
        model(inputs)
    plain(inputs).sum().backward()
    with torch.autocast("cpu", torch.bfloat16):
        codes = mixed[1](features := mixed[0](inputs))
        (mixed[2](codes).sum() + 0 * mixed[1].loss(features, codes)).backward()
    assert set(codes.unique().tolist()) == {0, 1}
    torch.testing.assert_close(mixed[0].weight.grad, plain[0].weight.grad, atol=0.1, rtol=0.05)


@pytest.mark.parametrize("annealer", [None, TensorSearch(steps=2)], ids=["with a graph break", "as one graph"])
def test_a_compiled_network_gives_the_same_outputs_and_gradients_and_learns_alike(annealer):
    eager, other = network(), network(annealer)
    compiled = torch.compile(other, backend="aot_eager", fullgraph=annealer is not None)
    for inputs in torch.randn(3, 30, 6):
        outputs = [run(inputs) for run in (eager, compiled)]
        sum(outputs).sum().backward()
        torch.testing.assert_close(*outputs)
    torch.testing.assert_close(eager[0].weight.grad, other[0].weight.grad, atol=1e-3, rtol=1e-3)
    torch.testing.assert_close(eager.state_dict(), other.state_dict())


@ignore_tracer
def test_with_tensor_search_a_trace_and_an_onnx_file_follow_their_input():
    model, inputs = network(TensorSearch(steps=2)), torch.randn(40, 6)
    model(inputs)
    expected = model.eval()(inputs).detach()
    torch.testing.assert_close(torch.jit.trace(model, inputs[:3])(inputs), expected)
    torch.onnx.export(model, (inputs[:3],), "model.onnx", dynamo=True, dynamic_shapes=[{0: "rows"}], verbose=False)
    (outputs,) = onnxruntime.InferenceSession("model.onnx").run(None, {"input": inputs.numpy()})
    np.testing.assert_allclose(outputs, expected, atol=1e-5)


@ignore_tracer
@pytest.mark.parametrize(
    "record",
    [
        torch.jit.trace,
        lambda model, inputs: torch.export.export(model, (inputs,)),
        lambda model, inputs: torch.compile(model, fullgraph=True, backend="eager")(inputs),
    ],
    ids=["trace", "export", "fullgraph"],
)
def test_with_another_annealer_one_graph_is_refused(record):
    torch.compiler.reset()
    advice = r"annealer=TensorSearch\(\)" + ("" if torch.__version__ >= "2.8" else "|BinaryCoder._anneal")
    with pytest.raises((InputError, RuntimeError), match=advice):
        record(network().eval(), torch.randn(3, 6))


def test_it_is_copied_loaded_and_cast_as_any_layer_and_calls_its_annealer():
    calls = []
    coder = BinaryCoder(8, 4, lambda batch: calls.append(len(batch)) or GreedyAnnealer()(batch))
    coder.load_state_dict(network()[1].state_dict())
    assert copy.deepcopy(coder).double()(torch.randn(2, 3, 8).double()).dtype == torch.float64
    assert calls == [6]


def test_bad_inputs_and_settings_are_named():
    with pytest.raises(InputError, match="must be 8"):
        BinaryCoder(8, 4)(torch.ones(3, 5))
    for name, value in {"rank": 5000, "decay": 1, "sparsity": -1}.items():
        with pytest.raises(InputError, match=f"{name} must be .* not {value}"):
            BinaryCoder(**{"features": 8, "rank": 4, name: value})


def test_sixteen_bits_classify_mnist_within_three_epochs(real_data, capsys):
    main(["fit", "--config=mnist_coder", "--trainer.enable_progress_bar=false"])
    main(["test", "--config=mnist_coder", "--ckpt_path=runs/mnist_coder/version_0/checkpoints/last.ckpt"])
    printed = dict(line.split(maxsplit=1) for line in capsys.readouterr().out.splitlines())
    assert float(printed["test/accuracy"]) >= 0.97
