import pytest
import torch

from qnbmf.quantum import METHODS, DistanceLayer, Exact, QiskitExact, Shots

each_method = pytest.mark.parametrize("method", METHODS)


def layer_and_inputs(method, backend):
    torch.manual_seed(0)
    return DistanceLayer(2, 3, 2, method, backend), torch.randn(3, 2).bfloat16().float()


@each_method
@pytest.mark.parametrize("backend", [Exact(), Shots()], ids=repr)
def test_autocast_changes_nothing(method, backend):
    layer, inputs = layer_and_inputs(method, backend)
    with torch.autocast("cpu", torch.bfloat16):
        logits = layer(halved := inputs.bfloat16().requires_grad_(), seed=0)
    logits.sum().backward()
    assert torch.equal(logits, layer(inputs, seed=0))
    assert halved.grad.any()


@each_method
@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16], ids=str)
def test_logits_have_the_precision_of_the_layer(method, dtype):
    layer, inputs = layer_and_inputs(method, Exact())
    expected = layer.bfloat16().float()(inputs)
    torch.testing.assert_close(layer.to(dtype)(inputs), expected.to(dtype), rtol=1e-2, atol=1e-5)


@pytest.mark.parametrize("default", [torch.float32, torch.float64], ids=str)
def test_gradients_through_qiskit_reach_a_float64_layer(default, request):
    pytest.importorskip("qiskit_machine_learning")
    request.addfinalizer(lambda: torch.set_default_dtype(torch.float32))
    torch.set_default_dtype(default)
    gradients = []
    for backend in (Exact(), QiskitExact()):
        layer, inputs = layer_and_inputs("destructive_interference", backend)
        layer.double()(inputs[:1]).sum().backward()
        gradients.append(layer.prototypes.grad)
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-5)
