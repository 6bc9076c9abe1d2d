import pytest
import torch

from qnbmf.errors import InputError
from qnbmf.quantum import METHODS, DistanceLayer, Exact, FakeDevice, NoisyAer, QiskitExact

runtime = pytest.importorskip("qiskit_ibm_runtime")

each_method = pytest.mark.parametrize("method", METHODS.values(), ids=list(METHODS))
NOISELESS = NoisyAer(2000, 0, 0, 0)
YORKTOWN = FakeDevice()


def vectors(samples, references, features=2):
    values = torch.randn(samples + references, features, generator=torch.Generator().manual_seed(0))
    return values.split([samples, references])


@each_method
def test_transpiled_circuits_without_noise_give_the_exact_probabilities(method):
    samples, references = vectors(4, 3, 2 if method.alternative else 3)  # 12 pairs do not fill 5 lanes evenly.
    fractions = NOISELESS.probabilities(method, samples, references)
    assert torch.allclose(fractions, method.probabilities(samples, references), atol=0.04)


def test_readings_wider_than_a_byte_keep_their_order():
    method, (samples, references) = METHODS["negative_rotations"], vectors(4, 3)
    fractions = NoisyAer(2000, 0, 0, 0, width=11).probabilities(method, samples, references)
    assert torch.allclose(fractions, method.probabilities(samples, references), atol=0.04)


@each_method
def test_circuits_of_the_published_size_fit_yorktown_and_its_noise_shows(method):
    from qiskit_ibm_runtime.fake_provider import FakeYorktownV2
    from qiskit_ibm_runtime.utils import validate_isa_circuits

    validate_isa_circuits([YORKTOWN.transpiled(method.circuit(2, 2, pairs=5))], FakeYorktownV2().target)
    samples, references = vectors(3, 2)
    exact = method.probabilities(samples, references)
    assert torch.allclose(YORKTOWN.probabilities(method, samples, references), exact, atol=0.35)
    if not method.joint:  # An ideal device never tells a vector from itself.
        assert (YORKTOWN.probabilities(method, references, references).diag() > 0).all()


@pytest.mark.parametrize("references", [2, 3, 4])
def test_the_optimised_circuit_is_shallower(references):
    basic, optimised = (
        YORKTOWN.resources(METHODS[name], 2, references) for name in ("interference", "optimised_interference")
    )
    assert optimised["depth"] < basic["depth"]
    assert optimised["two_qubit_gates"] < basic["two_qubit_gates"]


def test_negative_rotations_fill_the_device_without_two_qubit_gates():
    size = YORKTOWN.resources(METHODS["negative_rotations"], 2, 3)
    assert (size["qubits"], size["two_qubit_gates"]) == (5, 0)


def test_readout_errors_come_at_their_rate_and_rows_get_their_own_shots():
    same = torch.ones(40, 2)
    fractions = NoisyAer(500, 0, 0, 0.2).probabilities(METHODS["swap_test"], same, same[:1])
    assert float(fractions.mean()) == pytest.approx(0.2, abs=0.01)
    assert float(fractions.std()) == pytest.approx((0.2 * 0.8 / 500) ** 0.5, rel=0.35)


def test_work_is_split_into_jobs_and_transpiled_once(monkeypatch):
    import qiskit

    transpiled, jobs, transpile, execute = [], [], qiskit.transpile, NoisyAer.execute
    monkeypatch.setattr(qiskit, "transpile", lambda *a, **k: transpiled.append(1) or transpile(*a, **k))
    monkeypatch.setattr(NoisyAer, "execute", lambda *a: jobs.append(len(a[2])) or execute(*a))
    monkeypatch.setattr(NoisyAer, "job_limit", 10_000)
    backend, method, (samples, references) = NoisyAer(2000, 0, 0, 0), METHODS["swap_test"], vectors(4, 3)
    first, again = (backend.probabilities(method, samples, references) for _ in range(2))
    assert (jobs, len(transpiled)) == ([5, 5, 2] * 2, 1)
    assert torch.equal(first, again)
    assert torch.allclose(first, method.probabilities(samples, references), atol=0.04)


@each_method
def test_sampler_qnn_gives_earlier_layers_the_gradients_of_the_torch_path(method):
    def gradients(backend):
        torch.manual_seed(0)
        network = torch.nn.Sequential(torch.nn.Linear(3, 2), DistanceLayer(2, 2, method=method.name, backend=backend))
        torch.nn.functional.cross_entropy(network(torch.randn(2, 3)), torch.tensor([0, 1])).backward()
        return [network[0].weight.grad, network[1].prototypes.grad]

    for found, exact in zip(gradients(QiskitExact()), gradients(Exact()), strict=True):
        assert (found - exact).norm() < 1e-5 * exact.norm()


@each_method
def test_parameter_shift_gradients_from_shots_are_near_the_exact_ones(method):
    points = torch.tensor([[0.6, -0.8], [1.0, 0.3], [-0.9, -0.4]], requires_grad=True)
    found, exact = (
        torch.autograd.grad(backend.probabilities(method, *points.split([1, 2])), points, torch.tensor([[1.0, -1]]))[0]
        for backend in (NoisyAer(10_000, 0, 0, 0), Exact())
    )
    assert exact.abs().max() > 0.15
    assert torch.allclose(found, exact, atol=0.04)


@pytest.mark.parametrize("backend", [NOISELESS, QiskitExact()], ids=["shots", "exact"])
def test_an_empty_batch_runs_no_circuit(backend):
    assert DistanceLayer(2, 3, backend=backend)(torch.ones(0, 2)).shape == (0, 3)


def test_what_cannot_run_is_refused_by_name():
    with pytest.raises(InputError, match=r"swap_test needs 7 qubits for 5 features .* FakeYorktownV2 has 5"):
        DistanceLayer(5, 2, method="swap_test", backend=YORKTOWN)
    with pytest.raises(InputError, match=r"needs 21 qubits .* the simulator has 20"):
        DistanceLayer(784, 2, method="swap_test", backend=NOISELESS)
    with pytest.raises(InputError, match="no device 'Yorktown'"):
        DistanceLayer(2, 2, backend=FakeDevice(device="Yorktown"))
    with pytest.raises(InputError, match="too few to decide"):
        NOISELESS.distances(METHODS["interference"], -torch.ones(1, 2), torch.ones(2, 2))
    with pytest.raises(InputError, match="shots must be"):
        NoisyAer(0)
