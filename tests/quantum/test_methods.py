import math
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from qnbmf.errors import InputError
from qnbmf.quantum import METHODS, Exact, Shots

each_method = pytest.mark.parametrize("method", METHODS.values(), ids=list(METHODS))


def random_vectors(seed, *shape):
    return torch.from_numpy(np.random.default_rng(seed).normal(size=shape))


def simulate(method, features, references, angles):
    """Return the probabilities that Qiskit's Statevector gives the measured circuit, for each row of angles."""
    statevector = pytest.importorskip("qiskit.quantum_info").Statevector
    circuit = method.circuit(features, references)
    assert circuit.num_qubits == method.qubits(features, references)
    wires = {gate.clbits[0]: gate.qubits[0] for gate in circuit if gate.name == "measure"}
    measured = [circuit.find_bit(wires[bit]).index for bit in circuit.clbits]
    bare = circuit.remove_final_measurements(inplace=False)
    states = (statevector(bare.assign_parameters(row)) for row in angles.detach().flatten(0, 1).numpy())
    rows = [state.probabilities(measured)[method.outcomes(references)] for state in states]
    return torch.from_numpy(np.array(rows)).reshape(len(angles), references)


@each_method
@given(seed=st.integers(0, 10**6), features=st.integers(1, 9), count=st.integers(1, 5), zeros=st.booleans())
def test_the_torch_path_matches_the_statevector(method, seed, features, count, zeros):
    features = min(features, 2) if method.alternative else features
    vectors = random_vectors(seed, 2 + count, features)
    if zeros:  # Whole rows and single cells, some of them -0.
        vectors *= random_vectors(seed + 1, *vectors.shape) > 0
        vectors[[0, -1]] = 0
    samples, references = vectors.split([2, count])
    expected = simulate(method, features, count, method.angles(samples, references))
    assert torch.allclose(method.probabilities(samples, references), expected, rtol=0, atol=1e-12)
    assert torch.allclose(method.probabilities(samples.float(), references.float()).double(), expected, 0, 1e-6)
    assert torch.allclose(method.distances(samples, references), method.decode(expected, samples, references))


@each_method
def test_gradients_match_the_parameter_shift_rule(method):
    features = 2 if method.alternative else 3
    vectors = random_vectors(0, 5, features).requires_grad_()
    samples, references = vectors.split([2, 3])
    weights, angles = random_vectors(1, 2, 3), method.angles(samples, references)
    gradients = []
    for shift in torch.eye(angles.shape[2], dtype=torch.float64) * math.pi / 2:
        change = weights * (
            simulate(method, features, 3, angles + shift) - simulate(method, features, 3, angles - shift)
        )
        gradients.append((change.sum(dim=1, keepdim=True) if method.joint else change) / 2)
    (shifted,) = torch.autograd.grad(angles, vectors, torch.stack(gradients, dim=2), retain_graph=True)
    (ours,) = torch.autograd.grad(method.probabilities(samples, references), vectors, weights)
    assert ours.abs().min() > 1e-5
    assert torch.allclose(ours, shifted, rtol=0, atol=1e-10)


@each_method
def test_a_batch_equals_its_rows_one_by_one(method):
    samples, references = random_vectors(0, 7, 2), random_vectors(1, 3, 2)
    for compute in (method.probabilities, method.distances, method.angles):
        rows = torch.cat([compute(sample[None], references) for sample in samples])
        assert torch.allclose(compute(samples, references), rows, rtol=0, atol=1e-12)


@each_method
def test_zero_vectors_have_finite_gradients(method):
    vectors = torch.tensor([[0.0, 0], [0, 2], [0, 0], [1, 0]], requires_grad=True)
    for compute in (method.probabilities, method.distances, method.angles):
        assert torch.autograd.grad(compute(*vectors.chunk(2)).sum(), vectors)[0].isfinite().all()


@pytest.mark.parametrize("name", ["interference", "optimised_interference"])
def test_the_published_queries(name):
    queries, references = torch.tensor([[-0.549, 0.836], [0.053, 0.999]]), torch.tensor([[0, 1], [0.789, 0.615]])
    kept = METHODS[name].probabilities(queries, references)
    assert kept.sum(dim=1).tolist() == pytest.approx([0.729, 0.914], abs=1e-3)
    assert (kept[:, 0] / kept.sum(dim=1)).tolist() == pytest.approx([0.629, 0.547], abs=1e-3)


@each_method
def test_distances_are_those_that_the_method_states(method):
    samples, references = random_vectors(0, 6, 2), random_vectors(1, 4, 2)
    cosines = torch.cosine_similarity(samples[:, None], references[None], dim=2)
    special = {"destructive_interference": torch.cdist(samples, references) ** 2, "swap_test": 1 - cosines**2}
    assert torch.allclose(Exact().distances(method, samples, references), special.get(method.name, 2 - 2 * cosines))


@pytest.mark.parametrize("name", ["negative_rotations", "optimised_interference"])
def test_a_two_feature_method_names_its_alternative(name):
    method = METHODS[name]
    for compute in (method.probabilities, method.angles):
        with pytest.raises(InputError, match=f"two features, and these have 3. Use the method {method.alternative}"):
            compute(torch.ones(1, 3), torch.ones(2, 3))


@each_method
def test_shots_have_the_binomial_mean_and_variance(method):
    samples, references = random_vectors(0, 1, 2).expand(20_000, 2), random_vectors(1, 3, 2)
    exact, fractions = (
        method.probabilities(samples[:1], references)[0],
        Shots(200).probabilities(method, samples, references),
    )
    assert torch.allclose(fractions.mean(dim=0), exact, atol=1.5e-3)
    expected = torch.diag(exact) - (exact.outer(exact) if method.joint else torch.diag(exact**2))
    assert torch.allclose(200 * fractions.T.cov(), expected, atol=0.01)


def test_shots_follow_the_seed_and_pass_exact_gradients():
    method, samples, references = METHODS["swap_test"], random_vectors(0, 9, 3), random_vectors(1, 2, 3)
    references.requires_grad_()
    first, again, other = (Shots(64).probabilities(method, samples, references, seed) for seed in (1, 1, 2))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
    exact = method.probabilities(samples, references)
    assert torch.equal(*(torch.autograd.grad(values.sum(), references)[0] for values in (first, exact)))


def test_too_few_kept_shots_is_an_error_and_exact_probabilities_stay_finite():
    method, sample, references = METHODS["interference"], -torch.ones(1, 2), torch.tensor([[1.0, 1], [2, 2]])
    with pytest.raises(InputError, match="kept 0 of a sample's 100 shots, too few to decide"):
        Shots(100).distances(method, sample, references)
    assert Exact().distances(method, sample, references)[0].tolist() == pytest.approx([4, 4])


def test_the_torch_path_needs_no_qiskit():
    script = """
import sys
sys.modules["qiskit"] = None
import torch
from qnbmf.quantum import METHODS, DistanceLayer, Shots
for name in METHODS:
    DistanceLayer(2, 3, method=name, backend=Shots())(torch.ones(4, 2)).sum().backward()
METHODS["swap_test"].circuit(2, 2)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "MissingExtraError" in result.stderr.splitlines()[-1]
    assert "pip install '.[qiskit]'" in result.stderr
