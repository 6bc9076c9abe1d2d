"""The search in plain torch, and its exports."""

import numpy as np
import onnxruntime
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from qnbmf.annealers import AutoAnnealer, ExactSolver, TensorSearch, tensor_search
from qnbmf.errors import InputError
from qnbmf.qubo import QuboBatch
from qnbmf.testing import CASES, Conformance, awkward_batch, batch_of, brute_force, problem, tolerance


class TestTensorSearch(Conformance):
    @pytest.fixture
    def annealer(self):
        return TensorSearch()


@given(st.sampled_from(CASES), st.integers(1, 8), st.sampled_from([1e-40, 1, 1e40]), st.integers(0, 999))
def test_a_beam_that_drops_nothing_finds_the_brute_force_minimum(case, rank, scale, seed):
    plain = awkward_batch(case, rank, rows=7, seed=seed)
    batch = QuboBatch(scale * plain.gram, scale * plain.correlation)
    gaps = TensorSearch(width=2**rank)(batch).energies - brute_force(batch)
    assert gaps.max() <= 1e4 * tolerance(batch)  # It works in float32.


@pytest.mark.parametrize("case", ["plain", "zero parts", "missing cells"])
def test_a_narrow_beam_finds_the_optimum_of_thirty_parts_in_any_pieces(case, monkeypatch):
    monkeypatch.setattr(tensor_search, "_CELLS", 20_000)
    batch = awkward_batch(case, rank=30, rows=50)
    codes = TensorSearch()(batch).codes
    np.testing.assert_allclose(batch.energies(codes), ExactSolver()(batch).energies, rtol=1e-5)
    assert case != "zero parts" or not codes[:, ::2].any()


@pytest.mark.parametrize(("name", "share"), [("mnist_k40", 0.99), ("faces_k35", 0.98)])
def test_the_defaults_find_the_known_optima_of_real_fits(real_data, name, share):
    saved = np.load(real_data / "qubo" / f"{name}.npz")
    solution = TensorSearch()(QuboBatch(saved["gram"], saved["correlation"], saved["offset"]))
    assert (solution.energies <= saved["optimum"] * (1 + 1e-6)).mean() >= share


def test_no_value_is_read():
    empty = torch.empty(10, 10, device="meta")  # Such tensors have a shape, and no values.
    assert TensorSearch().traceable_codes(empty, empty[:3]).shape == (3, 10)


@pytest.fixture
def example():
    """Return a module, correlations, and their best codes."""
    batch = batch_of(*problem(rank=6, rows=200, features=12))
    module = TensorSearch(width=16, steps=5).module(batch.tensors.gram.float())
    return module, batch.tensors.correlation.float(), ExactSolver()(batch).tensors.codes


def test_onnx_runtime_and_an_exported_program_give_the_same_codes_at_any_batch_size(example):
    module, correlation, best = example
    program = torch.export.export(module.eval(), (correlation[:3],), dynamic_shapes=[{0: torch.export.Dim("rows")}])
    torch.onnx.export(program, f="search.onnx", input_names=["correlation"], external_data=False, verbose=False)
    session = onnxruntime.InferenceSession("search.onnx")
    for rows in (slice(5, 6), slice(None)):
        assert torch.equal(program.module()(correlation[rows]), best[rows])
        np.testing.assert_array_equal(session.run(None, {"correlation": correlation[rows].numpy()})[0], best[rows])


def test_a_whole_graph_and_autocast_give_the_same_codes(example):
    module, correlation, best = example
    assert torch.equal(torch.compile(module, fullgraph=True, backend="eager")(correlation), best)
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.equal(module(correlation), best)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:.*torch.jit")
def test_tracing_takes_the_module_and_refuses_an_annealer(example):
    module, correlation, best = example
    assert torch.equal(torch.jit.trace(module, correlation[:3])(correlation), best)
    with pytest.raises(InputError, match="cannot be traced"):
        torch.jit.trace(lambda rows: AutoAnnealer()(QuboBatch(torch.eye(6), rows)).tensors.codes, correlation)
